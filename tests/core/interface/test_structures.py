"""Networks in attributes come back whole with no `state` or `load`, and a saved file reaches nothing but layers."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from conftest import evaluate, python, write_plugin
from torch import nn

import privplat
from privplat import Context, Defense, InputError
from privplat.core.config.registry import Registry
from privplat.core.interface import state
from privplat.protecting import saved_defense
from privplat.storage.artifacts import Artifact


class Tied(nn.Module):
    built = 0

    def __init__(self):
        super().__init__()
        Tied.built += 1
        self.first, self.second, self.memory = nn.Linear(32, 32), nn.Linear(32, 32), nn.LSTM(32, 4, batch_first=True)
        self.second.weight = self.first.weight
        self.steps, self.settings = {"a": [F.gelu, torch.tanh], 2: (self.first,)}, SimpleNamespace(gain=np.float32(2))
        self.register_buffer("shift", torch.randn(32), persistent=False)
        self.scale, self.drop, self.device = torch.rand(()), nn.Dropout(0.5), torch.device("cpu")

    def forward(self, images):
        values = self.steps[2][0](images.flatten(1, 2).to(self.device)) * self.settings.gain + self.shift
        for step in self.steps["a"]:
            values = step(self.second(self.drop(values))) * self.scale
        return self.memory(values)[0][:, -1]


class Keeps(Defense):
    name = "keeps"
    layer = Tied

    def release(self, images):
        return self.net(images).flatten(1)


def saved(**attributes):
    vars(plugin := Keeps()).update(attributes)
    artifact = state.fit(plugin, None)
    return Artifact(artifact.arrays, json.loads(json.dumps(artifact.meta)))


def restored(artifact, device="cpu"):
    return state.restore(Keeps(), artifact, Context(device=torch.device(device)))


NETWORKS = {
    "own": Tied,
    "transformer": lambda: nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(32, 2, 8, batch_first=True)),
    "transforms": lambda: nn.Sequential(torchvision.transforms.Resize(8), nn.LazyConv2d(2, 3), nn.BatchNorm2d(2)),
    "torchvision": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=4),
    "timm resnet": lambda: timm.create_model("test_resnet"),
    "timm vit": lambda: timm.create_model("test_vit", img_size=32),
    "timm efficientnet": lambda: timm.create_model("test_efficientnet", drop_rate=0.5),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_comes_back_in_eval_mode_for_any_batch_and_with_gradients(name):
    network = NETWORKS[name]()
    network(torch.rand(4, 3, 32, 32))
    twin = restored(saved(net=network, optimiser=torch.optim.Adam(network.parameters()))).net
    assert type(twin) is type(network) and not any(layer.training for layer in twin.modules())
    for count in (1, 3):
        images = torch.rand(count, 3, 32, 32, requires_grad=True)
        ours, theirs = twin(images), network.eval()(images)
        assert torch.equal(ours, theirs)
        assert torch.equal(*(torch.autograd.grad(one.square().sum(), images)[0] for one in (ours, theirs)))


def test_ties_and_types_are_kept_on_the_steps_device_and_no_constructor_runs():
    network = Tied()
    odd = [torch.ones(3, 2).bfloat16().T, torch.empty(0, 2), torch.tensor(True), torch.arange(6)[::2]]
    artifact, built = saved(net=network, parts={"again": [network.first]}, odd=odd), Tied.built
    twin = restored(artifact)
    assert twin.parts["again"][0] is twin.net.first and twin.net.second.weight is twin.net.first.weight
    assert all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(twin.odd, odd, strict=True))
    assert Tied.built == built and len(artifact.arrays) == 1
    moved = restored(artifact, "meta").net
    assert moved.device.type == "meta" and all(one.is_meta for one in (*moved.parameters(), moved.shift, moved.scale))


def test_what_cannot_be_rebuilt_fails_the_fit_with_its_attribute_and_the_remedy():
    class Odd(Keeps):
        way: str

        def fit(self, data):
            class Local(nn.Identity):
                pass

            self.net = nn.Sequential(Local() if self.way == "local" else nn.Identity())
            if self.way == "hook":
                self.net[0].register_forward_hook(lambda *arguments: None)
            if self.way == "lambda":
                self.net.forward = lambda images: images
            self.draws = torch.Generator() if self.way == "generator" else None

        def release(self, images):
            return self.net(images) * torch.rand((), generator=self.draws)

    expected = {
        "local": ("self.net.0 could not be saved", "at the top level", "self.net.state_dict()"),
        "hook": ("self.net.0 could not be saved", "Remove them"),
        "lambda": ("self.net.forward could not be saved", "nn.Module class"),
        "generator": ("self.draws, which could not be saved", "state()"),
    }
    failures = evaluate(defense=[Odd(way=way) for way in expected], attack="as-is", folds=1).failures
    for failure, parts in zip(failures, expected.values(), strict=True):
        assert failure.startswith("fit") and all(part in failure for part in parts)


@pytest.mark.parametrize(
    "tree",
    [
        ["module", ["this", "Anything"], {}],
        ["module", ["timm.models.absent", "Anything"], {}],
        ["module", ["pathlib", "Path"], {}],
        ["module", ["torch.fx.graph_module", "GraphModule"], {}],
        ["module", ["torchvision.models.feature_extraction", "DualGraphModule"], {}],
        ["module", ["torch.nn.modules.module", "OrderedDict"], {}],
        ["module", [__name__, "Keeps"], {}],
        ["enum", ["torch.nn.modules.linear", "Linear"], "weight"],
        ["constant", "torch.load"],
        ["array", [0, 8], "O", [1]],
        ["tensor", [0, 8], "torch.float32", [10**9], None],
        ["same", 7],
        {"no": "kind"},
    ],
    ids=str,
)
def test_a_file_that_names_anything_else_is_refused(tree):
    artifact = saved(net=nn.Linear(2, 2))
    artifact.meta["structures"]["net"] = tree
    with pytest.raises(InputError, match="saved state"):
        restored(artifact)
    assert "this" not in sys.modules


def test_a_notebooks_class_is_found_where_no_module_holds_it():
    cell = """
import torch
from privplat import Defense
class Block(torch.nn.Linear): pass
def build(): return torch.nn.Sequential(*[Block(2, 2) for _ in range(2)])
class Mine(Defense):
    name = "mine"
    @torch.no_grad()
    def fit(self, data): self.net = build()
    def release(self, images): return images
"""
    exec(cell, notebook := {"__name__": "__main__"})
    sent = cloudpickle.loads(cloudpickle.dumps(notebook["Mine"]))
    artifact = state.fit(fitted := sent(), None)
    assert torch.equal(state.restore(sent(), artifact, Context()).net[1].weight, fitted.net[1].weight)


MINE = """
    import _layers
    class Block(torch.nn.Sequential): pass
    class Mine(Defense):
        name = "mine"
        def fit(self, data):
            import timm
            self.net = Block(_layers.Block(3, 3, 1), timm.layers.LayerNorm2d(3), torch.nn.Sigmoid())
        def release(self, images): return self.net(images)
    @hookimpl
    def privplat_defenses(): return [Mine]
"""


def test_a_saved_defense_opens_in_a_new_process_after_its_plugin_has_moved():
    write_plugin("here", "_layers", "class Block(torch.nn.Conv2d): pass")
    folder = write_plugin("here", "mine", MINE)
    privplat.export("mine.safetensors", defense="mine", dataset="phantom:subjects=30", size=16, plugins_dir=folder)
    images = torch.linspace(0, 1, 768).view(1, 3, 16, 16)
    expected = saved_defense.load(Path("mine.safetensors"), Registry([folder])).live(Context()).release(images)[0]
    del sys.modules["_layers"]
    shutil.move("here", "there")
    script = """
import pathlib, torch, privplat
from privplat.protecting.saved_defense import Registry, load
chain = load(pathlib.Path("mine.safetensors"), Registry([pathlib.Path("there")])).live(privplat.Context())
print(chain.release(torch.linspace(0, 1, 768).view(1, 3, 16, 16))[0].tolist())
"""
    assert expected.std() > 0 and json.loads(python("-c", script, check=True).stdout) == expected.tolist()
