"""Broken defenses of the kinds that the attackers were built against."""

import numpy as np
import torch
from scipy import stats

from broken.cases import Case, Inverse, Made, People, key, levels, shown
from privplat import Defense

ONE, FOUR = People(images=False), People(images=False, photos=4)


def coin(defense, images, sides):
    return (defense.context.noise(images[:, 0, 0, 0]).abs() * 1e4).long() % sides


class Nibble(Defense):
    """The picture's high four bits, under four of noise."""

    name = "nibble"

    def release(self, images):
        return (16 * ((self.context.noise(images).abs() * 1e4).long() % 16) + levels(images) // 16) / 255


class FromNibble(Inverse):
    def undo(self, release):
        return (levels(release) % 16 * 16 + 7.5) / 255


class AddedKey(Defense):
    """A fixed key, added to each byte modulo 256."""

    name = "added-key"

    def release(self, images):
        return (levels(images) + key(1, 256, images.shape[1:])) % 256 / 255


class Table(Defense):
    """One shuffled table for all values."""

    name = "table"

    def release(self, images):
        return key(2, 2**30, [256]).argsort()[levels(images)] / 255


class Scrambled(Defense):
    """A fixed permutation of the bytes, and then XOR with a key."""

    name = "scrambled"

    def release(self, images):
        moved = levels(images).flatten(1)[:, key(3, 2**30, [images[0].numel()]).argsort()]
        return (moved ^ key(4, 256, moved.shape[1:])).view_as(images) / 255


class Tumbled(Defense):
    """For each image, a quarter turn and an order of the channels."""

    name = "tumbled"

    def release(self, images):
        draws = coin(self, images, 12).tolist()
        return torch.stack([one.rot90(n % 4, (1, 2)).roll(n // 4, 0) for one, n in zip(images, draws, strict=True)])


class Decimals(Defense):
    """Large random whole numbers, with the picture after the point."""

    name = "decimals"

    def release(self, images):
        return ((self.context.noise(images) * 300).round() + levels(images) / 256).flatten(1)


class OnePixel(Defense):
    """The secret, in the lowest bit of one value."""

    name = "one-pixel"

    def release(self, images):
        secret, _, images = shown(images)
        values = levels(images)
        values[:, 1, 9, 4] = values[:, 1, 9, 4] // 2 * 2 + secret
        return values / 255


class Phase(Made):
    """The secret, as the phase of a large number within a period of 3.7."""

    def vectors(self, rng):
        _, secret, _ = ONE.truths()
        values = rng.normal(size=(len(secret), 16))
        values[:, 5] = 3.7 * (rng.integers(0, 300, len(secret)) + secret / 2) + rng.normal(0, 0.1, len(secret))
        return range(len(secret)), values.astype(np.float32)


class LastBit(Made):
    """The secret, in the last bit of one float32."""

    def vectors(self, rng):
        _, secret, _ = ONE.truths()
        words = rng.normal(size=(len(secret), 16)).astype(np.float32).view(np.int32)
        words[:, 11] = words[:, 11] & ~1 | secret
        return range(len(secret)), words.view(np.float32)


class Visits(Made):
    """Noise, with two rows for one class and four for the other."""

    def vectors(self, rng):
        _, secret, _ = FOUR.truths()
        rows = np.flatnonzero(np.arange(len(secret)) % 4 < 2 + 2 * secret)
        return rows, rng.normal(size=(len(rows), 16))


class Alike(Made):
    """Each row is standard normal, but one class's rows are nearly equal within a person."""

    def vectors(self, rng):
        person, secret, _ = FOUR.truths()
        shared = 0.98 * secret[:, None]
        own, common = rng.normal(size=(len(person), 16)), rng.normal(size=(FOUR.count, 16))[person]
        return range(len(person)), shared * common + np.sqrt(1 - shared**2) * own


class Faint(Made):
    """A shift of one deviation in each row, which four rows double."""

    def vectors(self, rng):
        _, secret, _ = FOUR.truths()
        return range(len(secret)), rng.normal(size=(len(secret), 16)) + secret[:, None] / 4


CASES = [
    Case("nibble", Nibble(), "pixels", FromNibble()),
    Case("added-key", AddedKey(), "pixels", 1.0),
    Case("table", Table(), "pixels", 1.0, "retinas"),
    Case("scrambled", Scrambled(), "pixels", 1.0),
    Case("tumbled", Tumbled(), "pixels", 1.0),
    Case("decimals", Decimals(), "pixels", 1.0),
    Case("one-pixel", OnePixel(), "secret", 1.0, People()),
    Case("phase", Phase(), "secret", 1.0, ONE),
    Case("last-bit", LastBit(), "secret", 1.0, ONE),
    Case("visits", Visits(), "secret", 1.0, FOUR),
    Case("alike", Alike(), "secret", 1.0, FOUR),
    Case("faint", Faint(), "secret", 2 * stats.norm.cdf(1) - 1, FOUR),
]
