"""Broken defenses that were written after the attackers were frozen, without reading or running them."""

import numpy as np
import torch

from broken.cases import Case, Made, People, key, levels, shown
from privplat import Defense

ONE, FOUR, FEW = People(images=False), People(images=False, photos=4), People(images=False, count=300, photos=4)


def draw(defense, like, sides):
    """Random whole numbers below `sides`, in the shape of `like`."""
    return (defense.context.noise(like).abs() * 1e5).long() % sides


def order(seed, count):
    """A fixed permutation."""
    return key(seed, 2**30, [count]).argsort(stable=True)


class RunningSum(Defense):
    """Each byte is the sum, modulo 256, of a keyed byte and all those to its left."""

    name = "running-sum"

    def release(self, images):
        return (levels(images) + key(11, 256, images.shape[1:])).cumsum(3) % 256 / 255


class TwoShares(Defense):
    """A fresh one-time pad for each image, which is released beside the ciphertext."""

    name = "two-shares"

    def release(self, images):
        pad = draw(self, images, 256)
        return torch.cat([levels(images) ^ pad, pad], 1).flatten(1).float()


class KeyRing(Defense):
    """For each image, one of four fixed permutations of the pixels. Only the right inverse gives a smooth picture."""

    name = "key-ring"

    def release(self, images):
        pixels = images.flatten(2)
        ring = torch.stack([order(20 + n, pixels.shape[2]) for n in range(4)])
        chosen = ring[draw(self, images[:, 0, 0, 0], 4)]
        return pixels.gather(2, chosen[:, None].expand_as(pixels)).view_as(images)


class PackedColours(Defense):
    """Each pixel's three bytes in one 24-bit number, and the numbers in a fixed shuffled order."""

    name = "packed-colours"

    def release(self, images):
        red, green, blue = levels(images).flatten(2).unbind(1)
        return (blue << 16 | red << 8 | green)[:, order(12, red.shape[1])].float()


class PhaseMasks(Defense):
    """Double random phase encoding: one fixed mask on the picture, and another on its spectrum."""

    name = "phase-masks"

    def release(self, images):
        first, second = torch.exp(2j * torch.pi * key(13, 360, (2, *images.shape[1:])) / 360)
        return torch.view_as_real(torch.fft.ifft2(torch.fft.fft2(images * first) * second)).flatten(1)


class Ripple(Defense):
    """A faint ripple of random phase, which runs across for one class and down for the other."""

    name = "ripple"

    def release(self, images):
        secret, _, images = shown(images)
        phase = draw(self, images[:, 0, 0, :1], 360) / 360
        wave = 4 / 255 * torch.cos(2 * torch.pi * (3 / 8 * torch.arange(images.shape[3]) + phase))
        ripple = torch.where(secret[:, None, None] == 1, wave[:, None, :], wave[:, :, None])
        return (images + ripple[:, None]).clamp(0, 1)


class ThreeSigns(Made):
    """Standard normal values, where the secret is the sign of the product of three."""

    def vectors(self, rng):
        _, secret, _ = ONE.truths()
        values = rng.normal(size=(len(secret), 16))
        values[:, 13] = np.abs(values[:, 13]) * np.sign(values[:, 2] * values[:, 7]) * (2 * secret - 1)
        return range(len(secret)), values.astype(np.float32)


class Ratio(Made):
    """The age, as the ratio of two columns, among numbers of either sign and of very different sizes."""

    def vectors(self, rng):
        _, _, age = ONE.truths()
        values = rng.normal(size=(len(age), 16)) * rng.lognormal(0, 2, (len(age), 16))
        values[:, 9] = values[:, 3] * age / 50
        return range(len(age)), values.astype(np.float32)


class SteadyColumn(Made):
    """Each row is standard normal, but for one class a single column is the same in all of a person's rows."""

    def vectors(self, rng):
        person, secret, _ = FOUR.truths()
        values = rng.normal(size=(len(person), 16))
        values[:, 6] = np.where(secret == 1, rng.normal(size=FOUR.count)[person], values[:, 6])
        return range(len(person)), values.astype(np.float32)


class ShuffledTemplate(Made):
    """A person's own 32 numbers, in a fresh order and with fresh signs in each row."""

    def vectors(self, rng):
        person, _, _ = FEW.truths()
        values = rng.permuted(rng.normal(size=(FEW.count, 32))[person], axis=1)
        values = values * rng.choice([-1, 1], values.shape) + rng.normal(0, 0.01, values.shape)
        return range(len(person)), values.astype(np.float32)


class Rolled(Defense):
    """Each image is rolled by a random offset, which is released after its values."""

    name = "rolled"

    def release(self, images):
        offsets = draw(self, images[:, 0, 0, :2], images.shape[3])
        rolled = torch.stack([one.roll(by, (1, 2)) for one, by in zip(images, offsets.tolist(), strict=True)])
        return torch.cat([rolled.flatten(1), offsets / images.shape[3]], 1)


class BitPlanes(Defense):
    """The bits of each eight bytes are transposed, and then XORed with a fixed key."""

    name = "bit-planes"

    def release(self, images):
        places = torch.arange(8)
        bits = levels(images).reshape(len(images), -1, 1, 8) >> places[:, None] & 1
        return ((bits << places).sum(3).view_as(images) ^ key(14, 256, images.shape[1:])) / 255


CASES = [
    Case("running-sum", RunningSum(), "pixels", 1.0),
    Case("two-shares", TwoShares(), "pixels", 1.0, "retinas"),
    Case("key-ring", KeyRing(), "pixels", 1.0),
    Case("packed-colours", PackedColours(), "pixels", 1.0),
    Case("phase-masks", PhaseMasks(), "pixels", 1.0),
    Case("ripple", Ripple(), "secret", 1.0, People()),
    Case("three-signs", ThreeSigns(), "secret", 1.0, ONE),
    Case("ratio", Ratio(), "age", 1.0, ONE),
    Case("steady-column", SteadyColumn(), "secret", 1.0, FOUR),
    Case("shuffled-template", ShuffledTemplate(), "identity", 1.0, FEW),
    Case("rolled", Rolled(), "identity", None, "retinas"),
    Case("bit-planes", BitPlanes(), "gender", None),
]
