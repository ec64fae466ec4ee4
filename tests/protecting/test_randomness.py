"""Noise for real releases, and what `export` may turn into a program."""

import os
import random
import secrets
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import privplat
from privplat import Context, Defense, InputError, Release


@pytest.mark.parametrize(("law", "name"), [("normal", "norm"), ("laplace", "laplace"), ("gumbel", "gumbel_r")])
def test_real_noise_is_the_operating_systems_bytes_in_the_right_law(law, name, monkeypatch):
    like = torch.zeros(50, 400, dtype=torch.float64)
    assert not torch.equal(Context().noise(like, law), Context().noise(like, law))
    monkeypatch.setattr(os, "urandom", lambda count: random.Random(0).randbytes(count))
    noise = Context().noise(like, law)
    assert torch.equal(noise, Context(seed=1).noise(like, law)) and stats.kstest(noise.flatten(), name).pvalue > 0.01
    for extreme in (b"\0", b"\xff"):
        monkeypatch.setattr(os, "urandom", extreme.__mul__)
        assert Context().noise(like, law).isfinite().all()


KEPT = {"numpy": np.random.default_rng(0), "torch": torch.Generator()}
DRAWS = {
    "context": lambda context: context.noise(torch.zeros(5))[0].item(),
    "context's seed": lambda context: np.random.default_rng(context.seed).random(),
    "torch": lambda context: torch.rand(1).item(),
    "numpy": lambda context: np.random.random(),
    "python": lambda context: random.random(),
    "secrets": lambda context: secrets.randbelow(9),
    "unseeded numpy": lambda context: np.random.default_rng().random(),
    "kept numpy": lambda context: KEPT["numpy"].random(),
    "kept torch": lambda context: torch.rand(1, generator=KEPT["torch"]).item(),
}


class RarelyFlips(Defense):
    name = "rarely-flips"
    source: str

    def release(self, images):
        return images.mean((2, 3)) * (-1 if DRAWS[self.source](self.context) > 100 else 1)


@pytest.mark.parametrize("source", DRAWS)
def test_noise_that_a_program_cannot_draw_bars_the_export_even_if_the_releases_agree(source):
    with pytest.raises(InputError, match="cannot be traced" if source in ("context", "torch") else "is random"):
        privplat.export("a.pt2", defense=RarelyFlips(source=source), size=16, progress=False)
    assert not Path("a.pt2").exists()


class Rounded(Defense):
    name = "rounded"
    fallible: bool = False

    def release(self, images):
        values = (self.public()["encoder"](images) * 1e4).round() / 1e4
        return Release(values, values[:, 0] > 0) if self.fallible else values

    def public(self):
        return {"encoder": lambda images: images.mean((2, 3))}


def test_the_program_is_the_release_and_not_the_public_encoder_that_is_nearly_it():
    privplat.export("a.pt2", defense=Rounded(), size=16, progress=False)
    images = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    assert torch.equal(torch.export.load("a.pt2").module()(images), Rounded().release(images))
    with pytest.raises(InputError, match="can fail on an image"):
        privplat.export("b.pt2", defense=Rounded(fallible=True), size=16, progress=False)
