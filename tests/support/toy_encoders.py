"""Small encoders, and the study in which the tests of encoders audit them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from conftest import evaluate, make_folder
from torch import nn

from privplat import Attack, Context
from privplat.core.config.registry import Registry
from privplat.core.data.images import letterbox, read_image
from privplat.core.interface import state

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
STUDY = {"dataset": "data", "attack": "attribute:linear", "hide": "tone", "folds": 1}


def released(defense, **options):
    """The victims' vectors of all folds, in a fixed order."""
    seen = []

    class Look(Attack):
        name, targets, specialist = "look", ("label",), True

        def guess(self, task):
            seen.append(task.victims[:])
            return torch.zeros(len(task.victims), 2)

    report = evaluate(**{"dataset": "data", "defense": defense, "attack": Look, "hide": "tone"} | options)
    assert not report.failures
    return ordered(torch.cat(seen))


def ordered(vectors):
    return vectors[vectors[:, 0].argsort()].detach().numpy()


def pictures(side):
    return torch.tensor(np.stack([letterbox(read_image(file), side) for file in Path("data/img").iterdir()])) / 255


@pytest.fixture(autouse=True)
def data_folder(isolated):
    return make_folder("data")


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def colours(images):
    return images.mean((2, 3))


def exported(model, sizes=None, example=None, name="model.pt2"):
    model = model if isinstance(model, nn.Module) else Of(model)
    example = torch.rand(4, 3, 16, 16) if example is None else example
    torch.export.save(torch.export.export(model, (example,), dynamic_shapes=sizes and [sizes]), name)
    return f"encoder:{name}"


def onnx_file(body, takes="float[N, 3, 16, 16]"):
    """From ONNX's own text format, which is far quicker than an exporter."""
    header = '<ir_version: 9, opset_import: ["": 17]>'
    onnx.save(onnx.parser.parse_model(f"{header} g ({takes} x) => (float[N, 3, 1, 1] y) {{ {body} }}"), "model.onnx")
    return "encoder:model.onnx"


def loaded(defense):
    """Ready to release, as in a step."""
    defense = Registry().one("defense", defense) if isinstance(defense, str) else defense
    return state.restore(defense, None, Context(), models=defense.uses([], []))


def own_flags(summary):
    return [flag for flag in summary["flags"] if "encoder" in flag or "check of itself" in flag]
