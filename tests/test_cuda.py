import pytest
import torch
from conftest import evaluate

from privplat.core.context import choose_device


@pytest.mark.parametrize(("available", "expected"), [(True, "cuda"), (False, "cpu")])
def test_cuda_is_chosen_when_there_is_one(monkeypatch, available, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    assert choose_device("auto").type == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu():
    study = {"dataset": "phantom", "defense": ["none", "colorspace:rgb-hsv-lab"], "hide": ["pixels", "eye"], "size": 32}
    cpu, cuda = (evaluate(device=device, **study) for device in ("cpu", "cuda"))
    assert not cuda.failures
    assert all(one["device"].startswith("cuda") for one in cuda.results)
    assert [one["score"] for one in cuda.summary] == pytest.approx([one["score"] for one in cpu.summary], abs=0.05)
