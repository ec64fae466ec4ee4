"""A fixed code: each pixel is a function of one number of the release."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import Stage, filled, flat, of_each_channel, sample, squared_error, unit
from privplat.toolkit.decoding.pairing import ROWS, by_pattern, layouts
from privplat.toolkit.decoding.readings import LEVELS, readings
from privplat.toolkit.decoding.values import affine, keyed, own_tables, shared_table

TRIAL_PIXELS = 128
EXACT = 0.002
"""An error below this share of the mean picture's ends the search."""
BINARY_IMAGES = 64
MAPS: dict[Callable[[Array, Array], Stage], float] = {shared_table: 1, keyed: 1.3, affine: 1.5, own_tables: 1.5}
"""Each with a factor on its error. One that treats all pixels alike leaves more for a later filter to gain."""


@dataclass(frozen=True)
class Pairs:
    """Releases [N, D] with the pictures that they show [N, 3, H, W], as bytes. The last `held` rows only judge."""

    release: Array
    pictures: Array
    held: int
    chosen: int = 0
    """How many of the first rows are the `chosen_images`."""

    def learn(self, rows: Array) -> Array:
        return rows[: -self.held]

    def error(self, guess: Array) -> float:
        return squared_error(flat(guess), flat(self.pictures[-self.held :]))

    def floor(self) -> float:
        return self.error(self.mean()[None])

    def mean(self) -> Array:
        return self.learn(self.pictures)[self.chosen :].mean(0, dtype=np.float32)

    def judged(self, decode: Stage) -> Iterator["Plan"]:
        """The plan for a decoder that is already fitted, if it removes much of the error."""
        if (error := self.error(decode(self.release[-self.held :]))) < 0.5 * self.floor():
            yield Plan(error, lambda: decode)


@dataclass(frozen=True)
class Plan:
    """A way to decode, with the error that a trial predicts. Fitting it to all pixels may cost far more."""

    error: float
    fit: Callable[[], Stage]


def best_code(pairs: Pairs) -> Plan:
    """Tries readings, pairings and maps of values on some pixels."""
    some = of_each_channel(pairs.pictures, TRIAL_PIXELS)
    pixels = flat(pairs.pictures)[:, some]
    own, true, mean = pairs.learn(pixels), pixels[-pairs.held :], pairs.mean()
    trials: list[tuple[float, float, Stage, Stage, Callable[[Array, Array], Stage]]] = []
    blind = mean.ravel()[some]
    floor = squared_error(blind, true)
    for reading, pairing in _pairings(pairs, some):
        values = reading(pairs.release[:, pairing(some)])
        for fit, handicap in MAPS.items():
            error = _trial_error(fit(pairs.learn(values), own)(values[-pairs.held :]), true, blind)
            trials.append((error * handicap * (1 + 0.002 * len(trials)), error, reading, pairing, fit))
        if min(trial[1] for trial in trials) <= EXACT * floor:
            break
    _, error, reading, pairing, fit = min(trials, key=lambda trial: trial[0])

    def fit_all() -> Stage:
        sources = pairing(np.arange(mean.size))
        decode = fit(reading(pairs.learn(pairs.release).take(sources, 1)), flat(pairs.learn(pairs.pictures)))

        def stage(release: Array) -> Array:
            return np.stack(
                [filled(row.reshape(mean.shape), mean) for row in decode(reading(release.take(sources, 1)))]
            )

        return stage

    # The sample's error is scaled to the whole picture's.
    return Plan(error * pairs.floor() / max(floor, 1e-9), fit_all)


def _trial_error(guess: Array, true: Array, blind: Array) -> float:
    """Where a table has no entry, neighbours will make up for some of the error, if enough of them are known."""
    unknown = np.isnan(guess)
    return squared_error(np.where(unknown, true + (blind - true) * unknown.mean() ** 0.5, guess), true)


def _pairings(pairs: Pairs, some: Array) -> Iterator[tuple[Stage, Stage]]:
    """Likely readings, each with a pairing, the cheapest first."""
    chosen = pairs.chosen > 0
    rows = BINARY_IMAGES if chosen else ROWS
    release, pictures = pairs.learn(pairs.release)[:rows], pairs.learn(pairs.pictures)[:rows]
    every = readings(pairs.release)
    likely = _by_likeness(every, pairs.learn(pairs.release)[-ROWS:], pairs.learn(pairs.pictures)[-ROWS:])[:2]
    likely = list(dict.fromkeys([every[0], *likely]))
    if release.shape[1] == pictures[0].size:
        orders, pixels = layouts(pictures.shape[1:]), flat(pictures)[:, some]
        wanted, in_place = unit(pixels), release[:, some]
        tabled = min(every, key=lambda one: squared_error(shared_table(one(in_place), pixels)(one(in_place)), pixels))
        for reading in dict.fromkeys([*likely, tabled]):
            yield reading, orders[0].__getitem__
            fits = [np.square((unit(reading(release[:, order[some]])) * wanted).sum(0)).sum() for order in orders]
            if best := int(np.argmax(fits)):
                yield reading, orders[best].__getitem__
    if chosen:
        likely = list(dict.fromkeys([*likely, *_two_valued(every, release)]))
    for reading in likely:
        values = reading(release)
        if chosen or reading is every[0] or reading is likely[1]:
            yield reading, by_pattern(values > values.mean(0) if chosen else values, pictures)


def _by_likeness(every: list[Stage], release: Array, pictures: Array) -> list[Stage]:
    """The readings, starting with that under which some columns follow some pixel most closely."""
    columns = release[:, sample(release.shape[1], 96)]
    pixels = unit(flat(pictures)[:, sample(pictures[0].size, 3072)])

    def likeness(reading: Stage) -> float:
        return float(np.sum(np.abs(unit(reading(columns)).T @ pixels).max(1) ** 4))

    return sorted(every, key=likeness, reverse=True)


def _two_valued(every: list[Stage], release: Array) -> list[Stage]:
    """The last reading under which most columns take two values, as the pixels of the binary images do."""
    columns = release[:, sample(release.shape[1], 96)]
    counts = [(np.diff(np.sort(reading(columns), axis=0), axis=0) != 0).sum(0) for reading in every]
    shares = [np.mean(count == 1) for count in counts]
    return [every[len(every) - 1 - int(np.argmax(shares[::-1]))]] if max(shares) > 0.25 else []


def chosen_images(shape: tuple[int, ...]) -> Array:
    """Noise of black and white, which tells the pairing, and then noise in which each pixel takes each value."""
    draws = np.random.default_rng(0)
    binary = draws.integers(2, size=(BINARY_IMAGES, *shape), dtype=np.uint8) * 255
    steps = draws.permutation(LEVELS).astype(np.uint8).reshape(-1, 1, 1, 1)
    return np.concatenate([binary, steps + draws.integers(LEVELS, size=shape, dtype=np.uint8)])


def is_pointwise(query: Stage, shape: tuple[int, ...]) -> bool:
    """Whether changing half of the pixels changes half as many numbers as changing them all, under some reading."""
    draws = np.random.default_rng(0)
    first, other = draws.integers(LEVELS, size=(2, *shape), dtype=np.uint8)
    release = query(np.stack([first, np.where(draws.random(shape[1:]) < 0.5, first, other), other]))
    release = release[:, sample(release.shape[1], 2048)]
    changes = [(values[1:] != values[0]).sum(1) for values in (reading(release) for reading in readings(release))]
    return any(whole >= 64 and half < 0.6 * whole for half, whole in changes)
