"""Attackers that shrink large images must not lose what lies in the fine detail."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import evaluate, scores

from privplat import Dataset, Defense, Listing
from privplat.toolkit.resolution import shrunk, with_coarse

SIDE = 128


class Blocks(Dataset):
    """Each person is four colours, and has two photos. The last pixel shows a coin."""

    name = "blocks"

    def load(self):
        rng, people = np.random.default_rng(0), np.arange(45).repeat(2)
        colours = rng.integers(0, 230, (45, 2, 2, 3))[people] + rng.integers(0, 25, (90, 2, 2, 3))
        images, coin = colours.repeat(SIDE // 2, 1).repeat(SIDE // 2, 2).astype(np.uint8), rng.integers(2, size=90)
        images[:, -1, -1] = 255 * coin[:, None]
        return Listing([f"{n:02}" for n in range(90)], list(images), [*map(str, people)], {"coin": [*map(str, coin)]})


class Modulated(Defense):
    """The picture times a chequerboard, which any shrinking cancels. If `moved`, each pixel is elsewhere too."""

    name = "modulated"
    moved: bool = False

    def release(self, images):
        checks = (torch.arange(SIDE)[:, None] + torch.arange(SIDE)) % 2 * 2 - 1
        images = images.roll(SIDE // 2, 3) if self.moved else images
        return (0.5 + 0.4 * checks * images + 0.02 * self.context.noise(images)).clamp(0, 1)


@pytest.mark.parametrize(
    ("defense", "attack", "hide", "metric"),
    [
        (Modulated(), "inversion:linear", "pixels", "mse"),
        (Modulated(moved=True), "inversion:linear", "pixels", "mse"),
        (Modulated(), "matcher:learned,gallery=released", "identity", "auc"),
        ("none", "attribute:discriminant", "coin", "accuracy"),
    ],
)
def test_fine_detail_is_read(defense, attack, hide, metric):
    report = evaluate(dataset=Blocks(), size=None, defense=defense, attack=attack, hide=hide, metric=metric, folds=1)
    assert report.summary[0]["size"] == SIDE and min(scores(report.summary[0]).values()) > 0.85


def test_a_coarse_picture_replaces_only_what_it_can_hold():
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(with_coarse(images, shrunk(images, 8)), images)
    torch.testing.assert_close(with_coarse(images, F.avg_pool2d(images, 4) + 0.25), images + 0.25)
