"""Against a random defense, attackers get more releases of their own images."""

import functools

import numpy as np
import pytest
import torch
from conftest import evaluate, scores, stored

from privplat import Attack, Defense
from privplat.plugins.attacks.attribute import Logistic


class Counts(Attack):
    """It fails unless it gets so many draws, each a new release of its own rows."""

    name = "counts"
    targets = ("label",)
    specialist = True
    fresh_draws = 3

    expected: int
    within: float = 1.0

    def guess(self, task):
        draws = [one[:] for one in (task.learn_release, *task.fresh)]
        assert len(task.fresh) == self.expected
        for number, draw in enumerate(draws):
            assert all(0 < (draw - other).abs().max() < self.within for other in draws[:number])
        return torch.zeros(len(task.victims), 2)


class SeededKey(Defense):
    name = "seeded-key"

    def release(self, images):
        key = torch.rand(images.shape[1:], generator=torch.Generator().manual_seed(self.context.seed))
        return (key + 0.001 * self.context.noise(images)).flatten(1)


class KeptKey(Defense):
    name = "kept-key"

    @functools.cached_property
    def key(self):
        return torch.rand(768)

    def release(self, images):
        return self.key + torch.randn(len(images), 768)


class Slow(Defense):
    name = "slow"
    slow = True

    def release(self, images):
        return (images + 0.01 * self.context.noise(images)).clamp(0, 1)


@pytest.mark.parametrize(
    ("defense", "attack"),
    [
        ("blur", Counts(expected=0)),
        ("noise:sigma=0.01", Counts(expected=3, within=0.1)),
        ("blur+thumb+add-noise:sigma=0.001", Counts(expected=3, within=0.01)),
        ("noise:sigma=0.01", Counts(expected=3, within=0.02, view="pretrained:clip")),
        (SeededKey(), Counts(expected=3, within=0.01)),
        (KeptKey(), Counts(expected=0)),
        (Slow(), Counts(expected=1, within=0.1)),
    ],
)
def test_only_the_noise_is_drawn_anew(defense, attack):
    report = evaluate(defense=defense, attack=attack, hide="eye", folds=1)
    assert not report.failures and len(report.summary[0]["attackers"]) == 1


def test_fresh_draws_find_a_label_that_one_draw_drowns():
    class Once(Logistic):
        variant = "once"
        fresh_draws = 0

    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=450)
    study = stored(np.outer(secret, rng.choice([-0.16, 0.16], 400)), secret=secret)
    study["defense"] += ",order=private+add-noise"
    found = scores(evaluate(**study, attack=[Logistic(), Once()], hide="secret", metric="accuracy").summary[0])
    assert found["attribute:linear"] > found["attribute:once"] + 0.08
