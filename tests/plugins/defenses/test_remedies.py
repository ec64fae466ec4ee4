"""The defenses that are meant to hold against attackers who are not linear, judged by scikit-learn's."""

import numpy as np
import pytest
import torch
from conftest import evaluate
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from test_defenses import GOALS, fitted, label

from privplat import Context, Examples, Rows, Target, testing
from privplat.core.interface.context import seeded
from privplat.plugins.defenses.bottleneck import Decorrelated, OfVectors
from privplat.plugins.defenses.erase import Erase, Nonlinear
from privplat.plugins.defenses.redraw import Redraw


def released(defense, values, **features):
    defense.context.generators = [np.random.default_rng(0)] * len(values)
    return defense.release(Rows(values)[:], **features).numpy()


def read(values, truth):
    """The best held-out score of two attackers, from 0 for a coin to 1."""
    half, values = len(values) // 2, values.reshape(len(values), -1)
    attackers = HistGradientBoostingClassifier(max_iter=40), QuadraticDiscriminantAnalysis(reg_param=1e-3)
    return max(2 * one.fit(values[:half], truth[:half]).score(values[half:], truth[half:]) - 1 for one in attackers)


SECRETS = {
    "means": lambda noise, secret: noise + 3 * secret,
    "variances": lambda noise, secret: noise * (1 + 4 * secret),
    "signs": lambda noise, secret: np.abs(noise) * np.sign(noise[:, :1]) * np.hstack([secret**0, 2 * secret - 1]),
}


@pytest.mark.parametrize("where", SECRETS)
def test_nonlinear_erasure_takes_out_a_secret_that_linear_erasure_may_leave(where):
    rng = np.random.default_rng(0)
    (hidden, kept), x = rng.integers(2, size=(2, 4000)), rng.normal(size=(4000, 6))
    x[:, :2], x[:, 2] = SECRETS[where](x[:, :2], hidden[:, None]), x[:, 2] + 4 * kept
    x = (x @ np.linalg.qr(rng.normal(size=(6, 6)))[0]).astype("f")
    known = {"hidden": hidden[:2000], "kept": kept[:2000]}
    linear, bent = (released(fitted(one, x[:2000], known, *GOALS), x[2000:]) for one in (Erase(), Nonlinear(steps=250)))
    assert read(bent, hidden[2000:]) < 0.15 and read(bent, kept[2000:]) > 0.85
    assert where == "means" or read(linear, hidden[2000:]) > 0.45


def test_nonlinear_erasure_keeps_identity_apart_from_the_label():
    rng, subjects = np.random.default_rng(0), np.arange(2000).repeat(2)
    hidden = subjects % 2
    x = rng.normal(size=(2000, 8))[subjects] + 0.3 * rng.normal(size=(4000, 8))
    x[:, 0] += 5 * hidden
    x, defense = x.astype("f"), Nonlinear(steps=150, dims=5).fresh(Context())
    goals = (label("hidden", 2),), (Target("identity", "identity"),)
    with seeded(0, defense.context.device):
        defense.fit(Examples(Rows(x[:2000]), subjects[:2000], {"hidden": hidden[:2000]}, *goals, {}))
    code = released(defense, x[2000:])
    apart = [np.linalg.norm(code[::2] - np.roll(code[1::2], shift, 0), axis=1) for shift in (0, 1)]
    assert roc_auc_score(np.arange(2).repeat(1000), np.concatenate(apart)) > 0.95 and read(code, hidden[2000:]) < 0.15


def test_a_redrawn_image_keeps_its_label_and_brightness_but_neither_the_hidden_mean_nor_spread():
    rng, ramp = np.random.default_rng(0), np.linspace(-1, 1, 16)
    (hidden, kept), light = rng.integers(2, size=(2, 2400)), rng.uniform(0.4, 0.6, 2400)
    bowl = 0.1 * hidden + 0.02 * (1 + 3 * hidden) * rng.normal(size=2400)
    patterns = np.stack(np.broadcast_arrays(1, ramp**2 - 0.4, 0.1 * ramp[:, None]))
    images = np.tensordot(np.column_stack([light, bowl, 2 * kept - 1]), patterns, 1)[:, None].repeat(3, 1)
    images = (255 * (images + rng.normal(0, 0.01, images.shape))).clip(0, 255).astype(np.uint8)
    view = (np.column_stack([hidden, kept]) + rng.normal(0, 0.1, (2400, 2))).astype("f")
    known = {"hidden": hidden[:1200], "kept": kept[:1200]}
    defense = fitted(Redraw(dims=2, steps=30), images[:1200], known, *GOALS, view=Rows(view[:1200]))
    shown = released(defense, images[1200:], view=torch.tensor(view[1200:]))
    before, after = (np.tensordot(one.mean(1), patterns, ([1, 2], [1, 2])) for one in (images[1200:] / 255, shown))
    assert read(before, hidden[1200:]) > 0.7 and read(after, hidden[1200:]) < 0.15
    assert read(after, kept[1200:]) > 0.95 and np.corrcoef(after[:, 0], light[1200:])[0, 1] > 0.85


def test_a_decorrelated_heads_mistakes_do_not_follow_brightness():
    rng = np.random.default_rng(0)
    kept, light = rng.integers(2, size=3000), rng.uniform(0.2, 0.8, 3000)
    images = (255 * light[:, None, None, None] + rng.normal(0, 3, (3000, 3, 8, 8))).astype(np.uint8)
    pooled = np.column_stack([kept + 3 * light + rng.normal(0, 0.4, 3000), rng.normal(size=3000)]).astype("f")
    told = []
    for share in (0, 1):
        defense = Decorrelated(share=share, epsilon=50)
        defense = fitted(defense, images[:1500], {"kept": kept[:1500]}, keep=GOALS[1], pooled=Rows(pooled[:1500]))
        answers = released(defense, images[1500:], pooled=torch.tensor(pooled[1500:]))[:, 1]
        both = np.column_stack([answers, kept[1500:]])
        told.append(LinearRegression().fit(both, light[1500:]).score(both, light[1500:]))
        assert (answers == kept[1500:]).mean() > 0.7
    assert told[0] > 0.2 and told[1] < 0.02


@pytest.mark.parametrize("defense", [Nonlinear(steps=3), OfVectors(), Redraw(steps=3)], ids=lambda one: one.full_name())
def test_they_keep_the_contract(defense):
    testing.check_defense(defense, keep="grade")


@pytest.mark.parametrize("defense", ["pca+erase:nonlinear", "pca+bottleneck:vectors", "redraw"])
def test_each_says_which_column_it_lacks(defense):
    (failure,) = evaluate(defense=defense, attack="inversion:linear").failures
    assert "so the study must" in failure
