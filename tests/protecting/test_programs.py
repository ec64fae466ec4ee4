"""Exported programs, run as a receiver would: with PyTorch or an ONNX runtime alone."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import stored
from scipy import stats

import privplat
from privplat import Defense, InputError

MOBILENET = "mobilenetv3_small_100.lamb_in1k"
PHANTOM = {"dataset": "phantom:subjects=12", "hide": "eye", "keep": "grade", "size": 32, "progress": False}
SUFFIXES = pytest.mark.parametrize("suffix", [".pt2", ".onnx"])


def program(path):
    if path.endswith(".pt2"):
        module = torch.export.load(path).module()
        return lambda rows: module(torch.from_numpy(rows)).detach().numpy()
    rng = np.random.default_rng(0)

    def run(rows):
        session = onnxruntime.InferenceSession(path)
        noise = {one.name: rng.standard_normal((len(rows), one.shape[1]), "f") for one in session.get_inputs()[1:]}
        return session.run(["embeddings"], {"inputs": rows, **noise})[0]

    return run


def both(suffix, **options):
    """A defense as privplat loads it, and as a program."""
    privplat.export("saved.safetensors", **options)
    privplat.export(f"program{suffix}", defense="saved.safetensors", progress=False)
    return privplat.load("saved.safetensors"), program(f"program{suffix}")


def labelled_vectors(after):
    rng = np.random.default_rng(0)
    sex, grade = rng.integers(2, size=(2, 300))
    study = stored(rng.normal(size=(300, 6)) + 9 * np.outer(grade, np.arange(6) == 0), sex=sex, grade=grade)
    return study | {"defense": f"{study['defense']}+{after}", "hide": "sex", "keep": "grade", "progress": False}


@SUFFIXES
@pytest.mark.parametrize("defense", [f"encoder:{MOBILENET},size=32+erase+pca:dims=4", "blur+random-projection"])
def test_a_program_gives_the_defenses_vectors_for_any_number_of_images(defense, suffix):
    loaded, exported = both(suffix, defense=defense, **PHANTOM)
    for count in (1, 5):
        images = np.random.default_rng(count).integers(256, size=(count, 3, 32, 32)).astype("f") / 255
        expected = loaded(images)
        assert exported(images) == pytest.approx(expected, abs=2e-3 * np.abs(expected).max().item())
    assert str(Path(privplat.__file__).parent).encode() not in Path(f"program{suffix}").read_bytes()


@SUFFIXES
@pytest.mark.parametrize("defense", ["noise:sigma=3", "erase:nonlinear,steps=5"])
def test_a_random_program_draws_the_defenses_noise_afresh_for_every_row_and_call(defense, suffix):
    loaded, exported = both(suffix, **labelled_vectors(defense))
    rows = np.ones((4000, 6), "f")
    first, second = exported(rows), exported(rows)
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.1
    assert stats.ks_2samp(first[:, 0], loaded(rows)[:, 0]).statistic < 0.07


@SUFFIXES
def test_an_exported_bottleneck_lies_as_often_as_epsilon_says(suffix):
    _, exported = both(suffix, **labelled_vectors("bottleneck:vectors,epsilon=1"))
    assert exported(np.zeros((20_000, 6), "f"))[:, 0].mean() == pytest.approx(np.e / (1 + np.e), abs=0.02)


@pytest.mark.parametrize(("own", "suffix"), [(".pt2", ".pt2"), (".pt2", ".onnx"), (".onnx", ".onnx")])
def test_a_users_own_program_goes_in_whole_with_its_remedy(own, suffix):
    privplat.export(f"own{own}", defense="random-projection:dims=6", **PHANTOM)
    loaded, exported = both(suffix, defense=f"encoder:own{own},normalize=none+pca:dims=2", **PHANTOM)
    images = np.random.default_rng(0).integers(256, size=(3, 3, 32, 32)).astype("f") / 255
    assert exported(images) == pytest.approx(loaded(images), abs=1e-3)
    assert b"own." not in Path(f"program{suffix}").read_bytes()


class Scaled(Defense):
    name = "scaled"

    def release(self, images):
        return (colours := images.mean((2, 3))) + torch.empty_like(colours).normal_(15, 7)


@SUFFIXES
def test_noise_that_is_scaled_as_it_is_drawn_keeps_its_strength(suffix):
    privplat.export(f"a{suffix}", defense=Scaled(), size=16, progress=False)
    noise = program(f"a{suffix}")(np.zeros((2000, 3, 16, 16), "f"))
    assert stats.kstest(noise.ravel(), stats.norm(15, 7).cdf).statistic < 0.04


class Noisy(torch.nn.Module):
    def __init__(self, shared=False):
        super().__init__()
        self.shared = shared

    def forward(self, images):
        colours = images.mean((2, 3))
        return colours + 3 * torch.randn_like(colours[0] if self.shared else colours)


def own_encoder(model, free=True):
    shapes = [{0: torch.export.Dim.DYNAMIC}] if free else None
    torch.export.save(torch.export.export(model, (torch.rand(4, 3, 32, 32),), dynamic_shapes=shapes), "own.pt2")
    return {"defense": "encoder:own.pt2,normalize=none,random=true", "size": 32, "progress": False}


@SUFFIXES
def test_a_users_random_encoder_keeps_its_noise(suffix):
    privplat.export(f"a{suffix}", **own_encoder(Noisy()))
    assert program(f"a{suffix}")(np.zeros((1000, 3, 32, 32), "f")).std(0) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize(("shared", "message"), [(True, "rows of a batch would share"), (False, "batches of 4 only")])
def test_an_encoder_that_cannot_take_each_row_on_its_own_is_refused(shared, message):
    with pytest.raises(InputError, match=message):
        privplat.export("a.pt2", **own_encoder(Noisy(shared), free=shared))


class Changes(Defense):
    name = "changes"

    def release(self, images):
        return images.mean((2, 3)) * (1 if torch.compiler.is_exporting() else 2)


@pytest.mark.parametrize(("defense", "message"), [(Changes(), "gives other vectors"), ("blur", "releases images")])
def test_what_would_mislead_as_a_program_is_not_exported(defense, message):
    with pytest.raises(InputError, match=message):
        privplat.export("a.pt2", defense=defense, size=16, progress=False)
    assert not Path("a.pt2").exists()
