import numpy as np
import pytest
import torch

from privplat import Attack, ContractError, Dataset, Defense, Listing, Metric, Model, testing
from privplat.core.config.registry import Registry

REGISTRY = Registry()
# These need weights or a defense with a classifier, or are slow to train. They have tests of their own.
ELSEWHERE = ("facenet", "k-attribute", "own-model", "naive", "recalibrated", "informed", "trained")
ELSEWHERE += (
    "arcface",
    "purified",
    "purified-own-model",
    "restored",
    "pooled",
    "bottleneck",
    "obfuscator",
    "redraw",
    "likelihood",
    "discriminant",
)
BUILT_IN = [
    (kind, plugin)
    for kind in ("defense", "attack", "metric", "model")
    for plugin in REGISTRY.defaults(kind)
    if plugin.name not in ELSEWHERE and plugin.variant not in ELSEWHERE
]


@pytest.mark.parametrize(
    ("kind", "plugin"), [*BUILT_IN, ("dataset", REGISTRY.one("dataset", "phantom:subjects=15"))], ids=str
)
def test_the_built_ins_keep_the_contract(kind, plugin, brief_training):
    getattr(testing, f"check_{kind}")(plugin)


class BatchNormalised(Defense):
    name = "batch"

    def release(self, images):
        return (images - images.mean(0)).flatten(1)


class Unseeded(Defense):
    name = "unseeded"

    def release(self, images):
        return np.random.default_rng().random(images.shape)


class SeededNoise(Defense):
    name = "seeded"
    accepts = ("vectors",)

    def release(self, vectors):
        return vectors + torch.randn_like(vectors)


class ImagesOnly(Attack):
    name = "images-only"
    targets = ("pixels",)

    def guess(self, task):
        return task.victims[:]


class Median(Metric):
    name = "median"
    targets = ("pixels",)

    def measure(self, guess, truth):
        return (guess - truth).abs().mean((1, 2, 3))

    def combine(self, values, weights):
        return np.full(len(weights), np.median(values))


class Ragged(Dataset):
    name = "ragged"

    def load(self):
        return Listing(["a", "b"], [np.zeros((4, 4), np.uint8)])


class Pooled(Model):
    name = "pooled"

    def apply(self, images):
        return images.mean(0)


@pytest.mark.parametrize(
    ("check", "plugin", "message"),
    [
        (testing.check_defense, BatchNormalised, "depends on the others in its batch"),
        (testing.check_defense, Unseeded, "two runs with one seed differ"),
        (testing.check_attack, ImagesOnly, "has shape"),
        (testing.check_metric, Median, "ignores its weights"),
        (testing.check_dataset, Ragged, "2 files but 1 entries"),
        (testing.check_model, Pooled, "one row for each"),
    ],
)
def test_a_broken_contract_is_caught(check, plugin, message):
    with pytest.raises(ContractError, match=message):
        check(plugin)


def test_seeded_noise_on_vectors_is_allowed():
    testing.check_defense(SeededNoise)
