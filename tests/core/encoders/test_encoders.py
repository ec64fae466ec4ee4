"""A user's own encoder: it is audited as production runs it, or refused."""

import io
import zipfile
from pathlib import Path

import pytest
import timm
import torch
from conftest import cli, evaluate
from torch import nn
from torch.export import Dim
from toy_encoders import (
    STUDY,
    Of,
    colours,
    data_folder,  # noqa: F401  (An autouse fixture.)
    exported,
    loaded,
    onnx_file,
    ordered,
    own_flags,
    pictures,
    released,
)

from privplat import InputError
from privplat.toolkit.programs import joined


def network(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers)


def test_a_timm_model_sees_images_at_its_own_size_whatever_the_studys():
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=0).eval()
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model((pictures(224) - mean) / deviation).detach()
    ours = released("encoder:model=timm/mobilenetv3_small_100.lamb_in1k")
    assert torch.cdist(torch.tensor(ours), expected).amin(0).max() < 1e-3 * expected.norm(dim=1).min()


@pytest.mark.parametrize("batch", [1, 5, "any"])
def test_an_exported_program_runs_whatever_batch_it_was_exported_for(batch):
    model, free = network().eval(), [{0: torch.export.Dim.DYNAMIC}] if batch == "any" else None
    program = torch.export.export(model, (torch.rand(2 if free else batch, 3, 24, 24),), dynamic_shapes=free)
    torch.export.save(program, "model.pt2")
    expected = model((pictures(24) - 0.5) / 0.5)
    assert released("encoder:model.pt2,normalize=half") == pytest.approx(ordered(expected), abs=1e-5)


def test_an_onnx_model_gives_all_its_outputs_and_new_weights_beside_it_are_noticed():
    class Keras(nn.Module):
        def __init__(self, seed):
            super().__init__()
            self.inner = network(seed)

        def forward(self, images):
            return self.inner(images.permute(0, 3, 1, 2)), images.amax((1, 2))

    model = Keras(0).eval()
    torch.onnx.export(model, (torch.rand(1, 20, 20, 3),), "model.onnx", external_data=True, verbose=False)
    expected = torch.cat(model(pictures(20).permute(0, 2, 3, 1)), dim=1)
    assert released("encoder:model=model.onnx") == pytest.approx(ordered(expected), abs=1e-5)
    study = {"dataset": "data", "defense": "encoder:model=model.onnx", "attack": "attribute:linear", "hide": "tone"}
    assert [evaluate(**study).steps["computed"] > 0 for _ in range(2)] == [True, False]
    Path("model.onnx.data").write_bytes(bytes(Path("model.onnx.data").stat().st_size))
    assert evaluate(**study).steps["computed"] > 0


def test_any_callable_is_a_defense_and_a_module_is_audited_in_eval_mode_and_left_alone():
    model = network()
    assert released(model) == pytest.approx(ordered(network().eval()(pictures(16))), abs=1e-5)
    assert model.training
    defenses = [lambda images: images.mean((2, 3), keepdim=True), (lambda images: images[:, 0, 0], "noise:sigma=99")]
    report = evaluate(dataset="data", defense=defenses, attack="attribute:linear", hide="tone")
    assert [(one["defense"], one["verdict"]) for one in report.summary] == [
        ("lambda", "leak"),
        ("lambda-2+noise:sigma=99.0", "inconclusive"),
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet81.a1_in1k", "Did you mean 'resnet18.a1_in1k'"),
        ("gone.onnx", "does not exist"),
        ("page.onnx", "not an ONNX model"),
        ("pickled.pt", "not a program saved by torch.export.save"),
        ("training.pt2", "training mode"),
        ("grey.pt2", "square RGB images, but takes [2, 1, 16, 16]"),
        ("resnet18,normalize=half", "normalises its own input"),
        ("resnet18,channels=bgr", "normalises its own input"),
    ],
)
def test_a_model_that_cannot_be_audited_is_refused_before_any_training(model, message):
    Path("page.onnx").write_text("<html>")
    torch.save(network(), "pickled.pt")
    for name, module, channels in (("training.pt2", network(), 3), ("grey.pt2", nn.Flatten(), 1)):
        if name == model:
            torch.export.save(torch.export.export(module, (torch.rand(2, channels, 16, 16),)), name)
    run = cli("run", "--defense", f"encoder:model={model}", "--dataset", "data")
    assert run.exit_code == 2 and message in run.stderr and not Path(".privplat").exists()


def test_no_output_of_a_program_is_dropped():
    assert joined([torch.ones(5), torch.ones(1, 2)], 1).shape == (1, 7)
    assert joined([torch.tensor([[1 + 2j]])], 1).tolist() == [[[1, 2]]]
    with pytest.raises(InputError, match="a row for each of 3 images"):
        joined([torch.ones(5, 3), torch.ones(3, 2)], 3)


@pytest.mark.parametrize("batch", [Dim("n", max=6), Dim("n", min=4, max=5), 2 * Dim("n", max=3)])
def test_a_bounded_batch_runs(batch):
    encoder, images = loaded(exported(colours, {0: batch})), pictures(16)
    assert all(torch.allclose(encoder.release(images[:n]), colours(images[:n])) for n in (1, 3, 7, 24))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_program_runs_in_its_own_precision(dtype):
    file = exported(network().eval().to(dtype), example=torch.rand(4, 3, 16, 16, dtype=dtype))
    assert torch.allclose(loaded(file).release(pictures(16)), network().eval()(pictures(16)), atol=0.02)


def rewritten(change):
    with zipfile.ZipFile(io.BytesIO(Path("model.pt2").read_bytes())) as old, zipfile.ZipFile("model.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))


def test_a_program_that_names_a_gpu_runs_on_the_cpu(monkeypatch):
    model = nn.Sequential(network().eval(), Of(lambda x: x.float() + torch.ones(64, device=x.device)))
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        file = exported(model)
    rewritten(lambda name, data: data.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 7'))
    with pytest.raises((RuntimeError, AssertionError)):
        torch.export.load("model.pt2")
    assert torch.allclose(loaded(file).release(pictures(16)), model(pictures(16)), atol=1e-5)


def test_a_program_that_cannot_run_is_refused_with_the_cause():
    file = exported(colours)
    rewritten(lambda name, data: data.replace(b"aten.mean.dim", b"theirs.kernel.default"))
    with pytest.raises(InputError, match=r"cannot load .*theirs.kernel"):
        evaluate(defense=file, **STUDY)
    body = "s = Constant<value_ints=[-1, 3, 17, 17]>() r = Reshape(x, s) y = GlobalAveragePool(r)"
    with pytest.raises(InputError, match=r"(?s)fails on images of 224 px.*reshape.*give size="):
        evaluate(defense=onnx_file(body, "float[N, 3, H, W]"), **STUDY)


def test_outputs_never_lose_their_secret_in_float32_unnoticed():
    def light(images):
        return images.mean((1, 2, 3))[:, None] > 0.5

    for wide in (exported(lambda x: light(x).long() + 2**30), lambda x: light(x).double() + 1.7e9):
        with pytest.raises(InputError, match="low bits"):
            evaluate(defense=wide, **STUDY)
    defenses = [lambda x: 1 + 1e-9 * light(x).double(), lambda x: colours(x.double()), lambda x: light(x).long()]
    faint, *kept = evaluate(defense=defenses, **STUDY).summary
    assert "float32 loses digits" in faint["reason"]
    assert [(one["score"], own_flags(one)) for one in kept] == [(1, []), (1, [])]


def test_descent_says_why_it_cannot_follow_an_encoder():
    defenses = [
        exported(lambda x: colours((255 * x).round())),
        lambda x: colours(x.detach()),
        torch.no_grad()(lambda x: colours(x)),
        lambda x: colours(x).softmax(1),
    ]
    *blind, smooth = evaluate(dataset="data", defense=defenses, attack="inversion:optimise", folds=1).summary
    for summary, cause in zip(blind, ["gradients of zero", "no gradients", "no gradients"], strict=True):
        assert not summary["attackers"] and f"did not run: the encoder gives {cause}" in str(summary["flags"])
    assert smooth["attackers"]
