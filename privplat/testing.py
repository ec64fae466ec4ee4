"""Contract checks for plugin authors. Each takes a class or an instance, and raises `ContractError` with the cause.

    def test_posterize():
        check_defense(Posterize(levels=2))

They run the plugin through the real runner, on a few phantom images, in a store that is then thrown away.
"""

import math
import tempfile
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import api
from privplat.core.interface import checks
from privplat.core.interface.classes import Attack, Dataset, Defense, Metric, Model
from privplat.core.interface.data import Task
from privplat.core.interface.declarations import check_class
from privplat.core.interface.plugin import Plugin
from privplat.errors import ContractError, InputError
from privplat.targets import KINDS, kind_of
from privplat.targets.base import Target

P = TypeVar("P", bound=Plugin)

_STUDY: dict[str, Any] = {
    "dataset": "phantom:subjects=30,photos=2",
    "size": 32,
    "folds": 1,
    "device": "cpu",
    "progress": False,
}
_TARGETS = {"pixels": "pixels", "label": "eye", "quantity": "grade", "identity": "identity", "membership": "membership"}


def check_defense(defense: Defense | type[Defense], **options: Any) -> None:
    """It fits, saves and releases validly, repeats itself for one seed, and treats an image alike in any batch.

    `options` are those of `privplat.run`, for a defense that needs another size, dataset or targets.
    """
    defense = _instance(defense)
    chain = (_Thumbnail(), defense) if "images" not in getattr(defense, "accepts", ["images"]) else (defense,)
    _run_twice(**{"defense": [chain], "attack": _Probe(), "hide": ["pixels", "eye"]} | options)


def check_attack(attack: Attack | type[Attack], **options: Any) -> None:
    """It guesses validly for every kind of release and target that it declares, and repeats itself for one seed."""
    attack = _instance(attack)
    defenses = [{"images": "none", "vectors": _Thumbnail()}[kind] for kind in attack.releases]
    _run_twice(**{"defense": defenses, "attack": attack, **_hidden(attack)} | options)


def check_metric(metric: Metric | type[Metric]) -> None:
    """It gives valid values that do not depend on the batch, and a weight of 2 counts as two copies of an image."""
    metric = _instance(metric)
    targets = _hidden(metric)
    if "label" in metric.targets and not metric.suits(Target("eye", "label", ("left", "right"))):
        targets["hide"].append("grade")
    _run_twice(defense=_Thumbnail(), attack=_Probe(), metric=metric, **targets)
    generator = torch.Generator().manual_seed(0)
    for kind in (kind for kind in metric.targets if not KINDS[kind].paired):
        guess = torch.rand((12, 3, 32, 32) if kind == "pixels" else (12, 3), generator=generator)
        truth = guess.roll(1, 0) if kind == "pixels" else torch.arange(12) % 3
        if kind == "quantity":
            guess, truth = guess[:, :2], guess[:, 2].double()
        values = checks.checked_values(metric.measure(guess.clone(), truth.clone()), 12)
        if not np.allclose(checks.checked_values(metric.measure(guess[:5], truth[:5]), 5), values[:5], atol=1e-5):
            raise ContractError(f"{metric.label}: an image's value depends on the others in its batch")
        if metric.output == "number":
            counts = np.arange(12) % 5
            copies = values.repeat(counts, axis=0)
            weighted = metric.combine(values, counts[None].astype(np.float64))
            if not np.allclose(weighted, metric.combine(copies, np.ones((1, len(copies)))), atol=1e-5):
                raise ContractError(f"{metric.label}: combine() ignores its weights, so its intervals would be wrong")


def check_dataset(dataset: Dataset | type[Dataset]) -> None:
    """It lists readable images and usable default targets, and the same ones each time."""
    try:
        _run_twice(dataset=_instance(dataset), defense=_Thumbnail(), attack=_Probe())
    except InputError as error:
        raise ContractError(str(error)) from None


def check_model(model: Model | type[Model]) -> None:
    """It declares its name and parameters validly and, if it needs no fitting, gives one finite row for each image."""
    model = _instance(model)
    if not model.learns():
        images = torch.rand(5, 3, 32, 32, generator=torch.Generator().manual_seed(0))
        checks.checked_rows(model.apply(images), 5, f"the output of {model.label}")


class _Thumbnail(Defense):
    name = "thumbnail"

    def release(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(images, 4).flatten(1)


class _Probe(Attack):
    """Not a real attack: it queries the defense, and its guess changes whenever a release does."""

    name = "probe"
    targets = tuple(KINDS)
    specialist = True

    def guess(self, task: Task) -> Tensor:
        images = task.learn.images[:8]
        together = task.query(images)
        if torch.equal(together, task.query(images)):  # A randomised defense differs in every batch.
            alone = torch.cat([task.query(image[None]) for image in images[:2]])
            slack = 1.5 / 255 if together.ndim == 4 else 1e-3 * together.abs().max().item()
            if not torch.allclose(alone, together[:2], rtol=0, atol=slack):
                raise ContractError("an image's release depends on the others in its batch")
        release = task.victims[:].flatten(1)
        trace = (release @ torch.randn(release.shape[1])).sin().abs()
        shape = kind_of(task.target).guess_shape(task.target, images.shape[1:], len(task.gallery or ()))
        return (trace[:, None] * torch.arange(1, math.prod(shape) + 1) * 10).sin().abs().view(-1, *shape)


def _hidden(plugin: Attack | Metric) -> dict[str, list[str]]:
    kinds = ["grade=quantity"] if "quantity" in plugin.targets else []
    return {"hide": [_TARGETS[kind] for kind in plugin.targets], "kind": kinds}


def _instance(plugin: P | type[P]) -> P:
    check_class(plugin if isinstance(plugin, type) else type(plugin))
    return plugin() if isinstance(plugin, type) else plugin


def _run_twice(**options: Any) -> None:
    outcomes = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as store:
            report = api.evaluate(**_STUDY | options, store=store)
        if report.failures:
            raise ContractError(report.failures[0])
        outcomes.append([(row["value"], row["table"]) for row in report.results])
    if outcomes[0] != outcomes[1]:
        raise ContractError("two runs with one seed differ: draw from the global generators or `self.context.seed`")
