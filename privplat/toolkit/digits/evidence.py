"""How much each of many features tells about a target, on one scale, so that the best of millions can be picked."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.fft

from privplat.core.interface.sources import Array

MOST_CONTRASTS, FFT_CONTRASTS = 8, 2


def surprise(chi_square: Array, freedom: float) -> Array:
    """At least minus the log of the chance of so large a statistic, by Chernoff's bound."""
    ratio = np.maximum(chi_square / freedom, 1)
    return np.asarray(freedom / 2 * (ratio - 1 - np.log(ratio)))


def standardised(features: Array) -> Array:
    """Columns that barely move become zeros."""
    with np.errstate(over="ignore", invalid="ignore"):
        # The mean of a constant is rounded, and what that left would look like perfect agreement.
        centred = features - features[0].astype(np.result_type(features, np.float32))
        centred -= centred.mean(axis=0)
        spread = np.sqrt(np.einsum("nd,nd->d", centred, centred) / len(features))
    if features.dtype == np.float32 and not np.isfinite(spread).all():
        return standardised(features.astype(np.float64))
    return np.asarray(centred / np.where(spread > 1e-7 * np.abs(features[0]) + 1e-18, spread, np.inf), np.float32)


class Evidence(ABC):
    """About some rows of the attacker's. Features [n, D] may cover only the first n of them."""

    freedom: int

    @abstractmethod
    def chi_square(self, features: Array) -> Array:
        """[D], with `freedom` degrees where a feature tells nothing."""

    @abstractmethod
    def spectrum(self, places: Array, bins: int) -> Array:
        """[D, bins / 2 + 1]: the same for each whole number of cycles over the bins, in which `places` [n, D] lie."""

    @abstractmethod
    def contingency(self, codes: Array, count: int) -> Array:
        """[count, count]: a quadratic form that is large for a table of the codes that tells in many coordinates."""

    def of(self, *features: Array) -> Array:
        """The surprise [D] of features that belong together, such as a cosine and a sine."""
        return surprise(np.sum([self.chi_square(one) for one in features], axis=0), self.freedom * len(features))

    def plain(self, values: Array) -> Array:
        """The surprise of a trend, a threshold or a distance from the middle, which other attackers find."""
        centred = values - np.median(values, axis=0)
        return np.asarray(np.max([self.of(one) for one in (centred, np.sign(centred), np.abs(centred))], axis=0))

    def gain(self, features: Array, plain: Array, fitted: float = 0) -> float:
        """Of all columns together, over their `plain` values. What was `fitted` to the same rows is taken off."""
        freedom = self.freedom * features.shape[1]
        excess = self.chi_square(features).sum() - max(fitted, self.chi_square(plain).sum() - freedom)
        return float(surprise(excess, freedom)) - 2


class Numbers(Evidence):
    """The target is a few numbers [N, K] for each row, such as one-hot classes or a rank."""

    def __init__(self, numbers: Array, subjects: Array) -> None:
        self._numbers, self._subjects, self._made = numbers, subjects, dict[int, Array]()
        self.freedom = self.contrasts(len(numbers)).shape[1]

    def contrasts(self, count: int) -> Array:
        """Orthonormal, centred mixtures of the first rows' numbers. Each mixes all, so that a few stand for many."""
        if count not in self._made:
            numbers = self._numbers[:count] - self._numbers[:count].mean(axis=0)
            axes, spread, _ = np.linalg.svd(numbers, full_matrices=False)
            axes = axes[:, spread > 1e-6 * spread[0]] if spread[0] > 1e-9 else np.zeros((count, 1))
            turn = np.linalg.qr(np.random.default_rng(0).standard_normal((axes.shape[1],) * 2))[0]
            self._made[count] = (axes @ turn[:, :MOST_CONTRASTS]).astype(np.float32)
        return self._made[count]

    def chi_square(self, features: Array) -> Array:
        return np.asarray(np.square(self.contrasts(len(features)).T @ standardised(features)).sum(axis=0))

    def spectrum(self, places: Array, bins: int) -> Array:
        contrasts = self.contrasts(len(places)).T[:FFT_CONTRASTS]
        power = sum(np.square(np.abs(scipy.fft.rfft(histograms(places, bins, one)))) for one in contrasts)
        return np.asarray(power * (2 * self.freedom / len(contrasts)))

    def contingency(self, codes: Array, count: int) -> Array:
        tables = (histograms(codes, count, one) for one in self.contrasts(len(codes)).T)
        return np.asarray(sum(table.T @ table for table in tables) * len(codes))

    def neighbours(self, values: Array) -> Array:
        """The surprise of how alike other people's rows with the next value are. Any table of values shows in it."""
        mixed = np.random.default_rng(0).permutation(len(values))
        order = mixed[np.argsort(values[mixed].T, axis=1)]
        people = self._subjects[order]
        others = people[:, 1:] != people[:, :-1]
        ordered = (one[order] for one in self.contrasts(len(values)).T)
        agreement = sum((one[:, 1:] * one[:, :-1] * others).sum(axis=1) for one in ordered) * len(values)
        return surprise(np.maximum(agreement, 0) ** 2 / (others.sum(axis=1).clip(1) * self.freedom), 1)


class Agreement(Evidence):
    """The target is identity: a feature tells if one person's rows agree in it. Those rows must be adjacent."""

    freedom = 1

    def __init__(self, subjects: Array) -> None:
        self._firsts = np.flatnonzero(subjects[1:] == subjects[:-1])

    def _pairs(self, rows: Array) -> tuple[Array, Array]:
        firsts = self._firsts[self._firsts < len(rows) - 1]
        return rows[firsts], rows[firsts + 1]

    def chi_square(self, features: Array) -> Array:
        first, second = self._pairs(standardised(features))
        return np.asarray(np.einsum("nd,nd->d", first, second).clip(0) ** 2 / max(1, len(first)))

    def spectrum(self, places: Array, bins: int) -> Array:
        first, second = self._pairs(places)
        strangers = np.roll(second, len(second) // 2, axis=0)
        signs = np.repeat([1.0, -1.0], len(first))
        gaps = histograms(np.vstack([first - second, first - strangers]) % bins, bins, signs)
        return np.asarray(scipy.fft.rfft(gaps).real.clip(0) ** 2 * (2 / max(1, len(first))))

    def contingency(self, codes: Array, count: int) -> Array:
        first, second = self._pairs(codes)
        together = np.bincount((first * count + second).ravel(), minlength=count**2).reshape(count, count)
        return np.asarray(together + together.T, np.float64)


def histograms(places: Array, bins: int, weights: Array) -> Array:
    """[D, bins]: a histogram of each column."""
    counts = np.zeros(places.shape[1] * bins, np.float32)
    flat = (places + bins * np.arange(places.shape[1])).ravel()
    np.add.at(counts, flat, np.repeat(weights.astype(np.float32), places.shape[1]))
    return counts.reshape(-1, bins)
