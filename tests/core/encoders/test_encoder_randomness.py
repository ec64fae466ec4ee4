from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import evaluate
from timm.layers import DropPath
from torch import nn
from toy_encoders import (
    STUDY,
    Of,
    colours,
    data_folder,  # noqa: F401  (An autouse fixture.)
    exported,
    onnx_file,
)

from privplat import Attack, InputError
from privplat.core.encoders.determinism import trial_images, unsteadiness


def drops(probability):
    return nn.Sequential(Of(colours), DropPath(probability))


def own_generator():
    rng = np.random.default_rng(0)
    return lambda images: colours(images).numpy() * (rng.random((len(images), 1)) > 0.02)


RARE = "m = GlobalAveragePool(x) u = RandomUniform<shape=[1]>() p = Constant<value_float=0.02>() k = Greater(u, p)"
RANDOM = {
    "stochastic depth": lambda: exported(drops(0.5)),
    "rare drops of a whole batch": lambda: exported(lambda x: colours(x) * (torch.rand(()) > 0.02)),
    "rare drops in ONNX": lambda: onnx_file(f"{RARE} f = Cast<to=1>(k) y = Mul(m, f)"),
    "a lambda": lambda: lambda images, model=drops(0.02): model(images),  # noqa: B008
    "a generator of its own": own_generator,
    "exported batch norm": lambda: exported(nn.Sequential(Of(colours), nn.BatchNorm1d(3))),
}


@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_encoder_is_refused_before_any_training(kind):
    with pytest.raises(InputError, match=r"in training mode.*random"):
        evaluate(defense=RANDOM[kind](), **STUDY)
    assert not Path(".privplat").exists()


def test_a_lambda_around_batch_norm_is_refused_and_its_statistics_are_left_alone():
    norm = nn.BatchNorm2d(3)
    with pytest.raises(InputError, match="depends on its batch"):
        evaluate(defense=lambda images: colours(norm(images)), **STUDY)
    assert norm.running_mean.tolist() == [0, 0, 0] and norm.num_batches_tracked == 0


def test_a_random_link_on_vectors_gives_no_score():
    report = evaluate(defense=[("thumb", lambda vectors: F.dropout(vectors @ torch.ones(48, 48)))], **STUDY)
    assert "different answers" in report.failures[0] and report.summary[0]["score"] is None


@pytest.mark.parametrize(
    "steady",
    [
        lambda x: colours(x) * (1 + 1e-6 * torch.randn(len(x), 3)),
        lambda x: (colours(x) + 1e-4 * torch.randn(len(x), 3)).half().float(),
        lambda x: colours(x) + 0 * torch.rand(()),
    ],
)
def test_rounding_and_unused_draws_are_not_randomness(steady):
    torch.manual_seed(0)
    assert unsteadiness(steady, trial_images(16)) is None


@pytest.mark.parametrize("kind", ["pt2", "onnx", "callable"])
def test_meant_noise_is_fresh_for_each_image_and_query(kind):
    def noise(images):
        return 0 * colours(images) + torch.randn(3)

    class Ask(Attack):
        name, targets, specialist = "ask", ("label",), True

        def guess(self, task):
            draws.extend([task.victims[:], task.learn_release[:], *(task.query(task.learn.images[:]) for _ in "ab")])
            return torch.zeros(len(task.victims), 2)

    draws, noise.random = [], True
    body = "m = GlobalAveragePool(x) z = Sub(m, m) n = RandomNormal<shape=[1, 3, 1, 1]>() y = Add(z, n)"
    defense = noise if kind == "callable" else f"{exported(noise) if kind == 'pt2' else onnx_file(body)},random=true"
    assert not evaluate(defense=defense, **STUDY | {"attack": Ask}).failures
    assert len(torch.cat(draws).unique(dim=0)) == sum(map(len, draws)) > 24


def test_meant_batch_statistics_get_a_batch():
    model = nn.Sequential(Of(colours), nn.BatchNorm1d(3))
    model.random = True
    assert evaluate(defense=model, **STUDY).summary[0]["score"] == 1
