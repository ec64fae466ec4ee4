"""Defenses and data whose leakage is known in advance."""

import numpy as np
import torch
import torch.nn.functional as F

from privplat import Dataset, Defense, Listing, Release, hookimpl


class Constant(Defense):
    name = "constant"
    vectors: bool = True

    def release(self, images):
        return torch.ones(len(images), 4) if self.vectors else torch.full_like(images, 0.5)


class Static(Defense):
    name = "static"
    vectors: bool = True

    def release(self, images):
        return torch.randn(len(images), 8) if self.vectors else torch.rand_like(images)


class Thumbnail(Defense):
    name = "thumb"
    side: int = 4

    def release(self, images):
        return F.adaptive_avg_pool2d(images, self.side).flatten(1)


class Negative(Defense):
    name = "negative"

    def release(self, images):
        return 1 - images.roll(1, dims=1)


class Noise(Defense):
    name = "add-noise"
    accepts = ("vectors",)
    sigma: float = 1.0

    def release(self, vectors):
        return vectors + self.sigma * torch.randn_like(vectors)


class Faint(Defense):
    """Brightness, in a coordinate a million times fainter than the noise beside it."""

    name = "faint"

    def release(self, images):
        return torch.cat([1e3 * torch.randn(len(images), 3), 1e-3 * images.mean((1, 2, 3))[:, None]], dim=1)


class Product(Defense):
    """Brightness, in the sign of a product: neither coordinate alone says anything."""

    name = "product"

    def release(self, images):
        coin = torch.randint(2, (len(images),)) * 2.0 - 1
        signs = torch.stack([coin, coin * (images.mean((1, 2, 3)) - 0.5).sign()], dim=1)
        return signs + 0.1 * torch.randn_like(signs)


class FailsOnLight(Defense):
    name = "fails-on-light"

    def release(self, images):
        ok = images.mean((1, 2, 3)) < 0.5
        return Release(torch.where(ok.view(-1, 1, 1, 1), 0.0, images), ok)


class Shuffle(Defense):
    """One fixed permutation of the pixels."""

    name = "shuffle"

    def release(self, images):
        order = torch.randperm(images[0].numel(), generator=torch.Generator().manual_seed(0))
        return images.flatten(1)[:, order].view_as(images)


class Few(Defense):
    """Publishes a share of the images, with `sigma` of noise, and grey for the rest."""

    name = "few"
    share: float = 0.04
    sigma: float = 0.0

    def release(self, images):
        chosen = torch.rand(len(images), 1, 1, 1) < self.share
        return torch.where(chosen, (images + self.sigma * torch.randn_like(images)).clamp(0, 1), 0.5)


class Detail(Defense):
    name = "detail"

    def release(self, images):
        return 0.5 + images - F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)


class Tones(Dataset):
    """Dark or light noise. `coin` is a label that no image shows, and `rare` has a class of one subject."""

    name = "tones"
    subjects: int = 120
    every: int = 2
    photos: int = 1

    def load(self):
        rng = np.random.default_rng(0)
        people = np.arange(self.subjects).repeat(self.photos)
        light = people % self.every == 0
        images = [(rng.integers(0, 60, (16, 16, 3)) + 190 * lit).astype(np.uint8) for lit in light]
        names = [f"{number:04}" for number in range(len(people))]
        labels = {
            "tone": ["light" if lit else "dark" for lit in light],
            "coin": [str(side) for side in rng.integers(2, size=self.subjects)[people]],
            "rare": ["a", *("b" if lit else "c" for lit in light[1:])],
        }
        return Listing(names, images, [f"{one:04}" for one in people], labels, size=16)


@hookimpl
def privplat_defenses():
    return [Constant, Static, Thumbnail, Negative, Noise, Faint, Product, FailsOnLight, Shuffle, Few, Detail]


@hookimpl
def privplat_datasets():
    return [Tones]
