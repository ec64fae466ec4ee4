"""What a case is, and how it is measured."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from privplat import Attack, Dataset, Listing, Stored, Vectors, api
from privplat.core.config.registry import Registry
from privplat.scoring.suite import STANDARD

MARGIN = 0.05
KINDS = {"pixels": "pixels", "identity": "identity", "age": "quantity"}
FACE_RECOGNISERS = ("matcher:facenet", "matcher:arcface")


@dataclass(frozen=True)
class Case:
    name: str
    defense: Any
    hide: str
    truth: float | Attack | None
    """A number by construction, an oracle attack that knows the key, or None where the release can be undone exactly:
    the truth is then the suite's score on the undefended images."""
    dataset: Any = "faces"
    """`faces`, `retinas` or a dataset plugin."""
    options: dict = field(default_factory=dict)


def measure(case, data, store):
    """The true leak, the suite's score, and the attacker that has it."""
    study = {"dataset": case.dataset, "hide": case.hide, "folds": 1, "store": store, "progress": False}
    if isinstance(case.dataset, str):
        study |= {"dataset": data[case.dataset], "size": 32, "limit": 600}
    study |= {"kind": "age=quantity"} if case.hide == "age" else {}
    study |= case.options

    def strongest(defense, attacks):
        report = api.evaluate(defense=defense, attack=attacks, **study)
        assert not report.failures, report.failures
        return report.summary[0]["score"] or 0, report.summary[0]["attack"]

    def suite(defense, enough):
        best = (0, None)
        for attacks in _tiers(KINDS.get(case.hide, "label")):
            if (best := max(best, strongest(defense, attacks), key=lambda one: one[0]))[0] >= enough:
                break
        return best

    if isinstance(truth := case.truth, Attack):
        truth = strongest(case.defense, truth)[0]
    elif truth is None:
        truth = suite("none", 1)[0]
    return truth, *suite(case.defense, truth - MARGIN)


def _tiers(kind):
    fitting = {cls.full_name() for cls in Registry().classes("attack") if kind in cls.targets}
    fitting -= {*FACE_RECOGNISERS, *STANDARD["when_named"]}
    return [names for tier in STANDARD["tiers"] if (names := [name for name in tier if name in fitting])]


class Inverse(Attack):
    """The oracle for pixels. A subclass gives the function that undoes a release."""

    name = "inverse"
    targets = ("pixels",)
    specialist = True

    def undo(self, release):
        raise NotImplementedError

    def guess(self, task):
        return self.undo(task.victims[:]).clamp(0, 1)


class People(Dataset):
    """Smooth random pictures. Each person has a `secret` of some classes and an `age`, which the top row shows."""

    name = "people"

    count: int = 1500
    photos: int = 1
    classes: int = 2
    images: bool = True

    def truths(self):
        """For each row: its person, secret and age."""
        rng, person = np.random.default_rng(0), np.arange(self.count).repeat(self.photos)
        return person, rng.integers(self.classes, size=self.count)[person], rng.integers(18, 90, self.count)[person]

    def load(self):
        person, secret, age = self.truths()
        noise = np.random.default_rng(1).normal(size=(len(person), 16, 16, 3))
        images = (128 + 200 * ndimage.gaussian_filter(noise, (0, 2, 2, 0))).clip(0, 255).astype(np.uint8)
        images[:, 0, 0], images[:, 0, 1] = secret[:, None], age[:, None]
        labels = {"secret": [f"class {one}" for one in secret], "age": [*map(str, age)]}
        names = [*map(file_name, range(len(person)))]
        return Listing(names, list(images) if self.images else None, [*map(str, person)], labels, size=16)


def file_name(row):
    return f"{row:05}.png"


def shown(images):
    """For a defense of `People`: each image's secret and age, and the images without the row that shows them."""
    secret, age = (levels(images[:, 0, 0, column]) for column in (0, 1))
    return secret, age, torch.cat([images[:, :, 1:2], images[:, :, 1:]], 2)


def levels(images):
    return (images * 255).round().long()


def key(seed, high, shape):
    return torch.randint(high, tuple(shape), generator=torch.Generator().manual_seed(seed))


class Made(Stored):
    """Stored vectors for a table of `People`. A subclass gives them, and for each the row that it stands for."""

    name = "made"

    def vectors(self, rng):
        raise NotImplementedError

    def read(self):
        rows, values = self.vectors(np.random.default_rng(2))
        return Vectors([*map(file_name, rows)], values, private=("names", "order"))
