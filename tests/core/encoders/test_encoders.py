"""A user's own encoder: it is audited as production runs it, or refused."""

import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import timm
import torch
import torch.nn.functional as F
from conftest import cli, evaluate, make_folder
from timm.layers import DropPath
from torch import nn
from torch.export import Dim

import privplat
from privplat import Attack, Context, Examples, InputError, Rows
from privplat.core.config.registry import Registry
from privplat.core.data.images import letterbox, read_image
from privplat.core.encoders.callables import as_defense
from privplat.core.encoders.determinism import trial_images, unsteadiness
from privplat.core.interface import state
from privplat.plugins.defenses.encoder import Encoder
from privplat.protecting import saved_defense
from privplat.toolkit.backbones import Backbone
from privplat.toolkit.programs import joined

MOBILENET = "mobilenetv3_small_100.lamb_in1k"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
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


def network(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers)


@pytest.fixture(autouse=True)
def data(isolated):
    return make_folder("data")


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


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("normalize=255", [51, 102, 204]),
        ("channels=bgr", [0.8, 0.4, 0.2]),
        ("mean=0.2,std=0.5", [0, 0.4, 1.2]),
        ("std=0.1/0.2/0.4", [2, 2, 2]),
        ("normalize=255,mean=4/2/1,std=2,channels=BGR", [100, 50, 25]),
        ("normalize=imagenet,channels=bgr", [0.394 / 0.225, -0.056 / 0.224, -0.285 / 0.229]),
    ],
)
def test_a_file_gets_its_pixels_as_the_options_say(options, expected):
    image = torch.tensor([0.2, 0.4, 0.8]).view(1, 3, 1, 1).expand(1, 3, 16, 16)
    for file in (exported(colours), onnx_file("y = GlobalAveragePool(x)")):
        assert loaded(f"{file},{options}").release(image)[0].tolist() == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_a_file_of_bytes_gets_0_to_255_once():
    body, images = "f = Cast<to=1>(x) y = GlobalAveragePool(f)", pictures(16)
    program = exported(lambda x: colours(x.float()), example=torch.zeros(4, 3, 16, 16, dtype=torch.uint8))
    for file in (program, onnx_file(body, "uint8[N, 3, 16, 16]")):
        for options in ("", ",normalize=255"):
            assert torch.allclose(loaded(file + options).release(images), 255 * colours(images))
        with pytest.raises(InputError, match="cannot be normalised"):
            evaluate(defense=f"{file},normalize=half", **STUDY)


@pytest.mark.parametrize("typed", ["0.5/0.4/0.3", "0.5,0.4,0.3", "[0.5, 0.4, 0.3]", "(.5,.4,.3)", "0.5 0.4 3e-1"])
def test_three_channel_values_are_one_setting_however_they_are_typed(typed):
    Path("m.pt2").touch()
    registry = Registry()
    one, other = registry.create("defense", f"encoder:m.pt2,mean={typed},std={typed},size=32/64")
    assert (one.mean, one.std, other.size) == ((0.5, 0.4, 0.3), (0.5, 0.4, 0.3), 64)
    assert one.label == "encoder:m.pt2,mean=0.5/0.4/0.3,size=32,std=0.5/0.4/0.3"
    assert registry.one("defense", one.label).parameters == one.parameters


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("mean=0.4/0.5", "one number or three"),
        ("mean=0.4,bgr", "must be numbers"),
        ("mean=nan", "finite"),
        ("std=0", "above 0"),
        ("mean=127.5,std=128", "add normalize=255"),
        ("normalize=255,mean=0.5,std=0.25", "in 0..255 too"),
        ("normalize=imagenet,mean=0.5", "one or the other"),
    ],
)
def test_a_convention_that_cannot_be_meant_is_refused(options, message):
    Path("m.pt2").touch()
    with pytest.raises(InputError, match=message):
        Registry().one("defense", f"encoder:m.pt2,{options}")


def test_channel_values_survive_the_label_the_store_and_a_saved_defense():
    file = exported(colours)
    given = Encoder(model="model.pt2", normalize=255, mean=np.array([1, 2, 3]), std=2)
    first, _ = evaluate(defense=[given, file], **STUDY).summary
    assert first["defense"] == "encoder:model.pt2,mean=1/2/3,normalize=255,std=2"
    assert len(privplat.compare(f"{file},std=2.0,normalize=255,mean=[1,2,3]", file)) == 1
    evaluate(defense=first["defense"], **STUDY)
    assert len(privplat.summary()) == 2
    privplat.export("saved.safetensors", defense=given)
    saved = saved_defense.load(Path("saved.safetensors"), Registry()).live(Context())
    images = pictures(16)
    expected = (255 * colours(images) - torch.tensor([1, 2, 3])) / 2
    assert torch.allclose(saved.release(images)[0], expected, atol=1e-3)


def expects_255(images):
    return F.adaptive_avg_pool2d((images - 127.5).relu(), 2).flatten(1)


@pytest.mark.parametrize("kind", ["pt2", "onnx", "callable"])
def test_an_encoder_that_is_silent_in_the_wrong_range_is_never_found_private(kind):
    body = "c = Constant<value_float=127.5>() d = Sub(x, c) r = Relu(d) y = GlobalAveragePool(r)"
    defense = {"pt2": lambda: exported(expects_255), "onnx": lambda: onnx_file(body)}.get(kind, lambda: expects_255)()
    (summary,) = evaluate(defense=defense, **STUDY | {"dataset": "tones"}).summary
    assert summary["score"] == 0 and "with normalize=255 it tells far more" in summary["reason"]
    if kind != "callable":
        options = [f"{defense},normalize={name}" for name in ("255", "none")]
        right, meant = evaluate(defense=options, **STUDY | {"dataset": "tones"}).summary
        assert right["score"] > 0.9 and not own_flags(right) and not own_flags(meant)


@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_naming_the_channels_leaves_every_range_to_be_tried(channels):
    others = Encoder(model=exported(colours).removeprefix("encoder:"), channels=channels).untried().values()
    assert {one.bgr for one in others} == {channels == "bgr"}
    assert any(one.mean[0] == 103.939 for one in others) == (channels == "bgr") and len(others) >= 3


def test_a_callable_can_reject_a_convention_or_declare_its_own():
    def strict(images):
        assert images.max() <= 1
        return colours(images)

    def declared(images):
        return expects_255(images)

    declared.normalize = "none"
    assert not any(map(own_flags, evaluate(defense=[strict, declared], **STUDY | {"dataset": "tones"}).summary))


@pytest.mark.parametrize(
    ("expects", "named"),
    [(lambda x: (x - MEAN) / STD, None), (lambda x: (x / 255 - MEAN) / STD, "255"), (lambda x: x, "(imagenet|half)")],
)
def test_a_real_network_shows_that_it_is_fed_wrongly_with_no_label_or_subject(real_data, expects, named):
    model = timm.create_model(MOBILENET, pretrained=True, num_classes=0).eval()
    files = sorted((real_data / "fairface").rglob("*.jpg"))[:64]
    data = Examples(Rows(np.stack([letterbox(read_image(file), 96) for file in files])), np.arange(64))
    doubts = as_defense(lambda images: model(expects(images)), []).doubts(data)
    assert len(doubts) == bool(named)
    assert not named or re.search(f"with normalize={named} it tells far more", doubts[0])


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


def side_of(images):
    return colours(images) * 0 + images.shape[-1]


@pytest.mark.parametrize(
    ("side", "options", "size", "expected"),
    [
        (Dim("s", min=8), "", 16, 224),
        (Dim("s", min=8), "", 256, 256),
        (Dim("s", min=8), ",size=48", 256, 48),
        (Dim("s", min=8, max=100), "", 16, 100),
        (30 * Dim("s", min=2, max=20), "", 16, 240),
    ],
)
def test_a_file_that_takes_several_sizes_gets_a_realistic_one(side, options, size, expected):
    file = exported(side_of, {2: side, 3: side}, torch.rand(4, 3, 60, 60))
    assert (released(file + options, size=size, folds=1) == expected).all()


def test_the_run_says_which_size_and_a_size_out_of_bounds_is_refused():
    run = ("run", "--dataset", "data", "--hide", "tone", "--attack", "attribute:linear", "--folds", 1, "--defense")
    assert "at 224 px" in cli(*run, onnx_file("y = GlobalAveragePool(x)", "float[N, 3, H, W]")).stderr
    side = Dim("s", min=32, max=100)
    refused = cli(*run, exported(side_of, {2: side, 3: side}, torch.rand(4, 3, 60, 60)) + ",size=128")
    assert refused.exit_code == 2 and "32 to 100 px only" in refused.stderr


def test_a_saved_defense_keeps_the_size_at_which_it_was_fitted():
    exported(side_of, {2: Dim.DYNAMIC, 3: Dim.DYNAMIC})
    saved = Encoder(model="model.pt2", size=None, normalize="none")  # All that 0.3.0 wrote.
    assert (loaded(saved).release(pictures(64)) == 64).all()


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


def test_a_transformer_sees_its_border_and_one_saved_without_it_is_restored_as_it_was(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, depth=1, **options))
    images = trial_images(64, 1)
    marked = torch.cat([images[..., :-3], 1 - images[..., -3:]], 3)
    whole, cut = (Backbone(DINOV2, 0, 64, False, flag).frozen(images.device) for flag in (True, False))
    assert torch.equal(cut(images), cut(marked)) and not torch.equal(whole(images), whole(marked))
    for backbone in (whole, cut):
        assert torch.equal(Backbone.restored(backbone.saved(), images.device)(images), backbone(images))


def test_a_transformer_saved_in_the_first_format_keeps_the_view_that_it_was_fitted_on():
    privplat.export("new.safetensors", defense="encoder:vit_small_patch14_dinov2.lvd142m,size=32")
    with safetensors.safe_open("new.safetensors", "numpy") as file:
        about = json.loads(file.metadata()["privplat"])
    del about["origin"]["whole_patches"]
    safetensors.numpy.save_file({}, "old.safetensors", {"privplat": json.dumps(about | {"format": 1})})
    images = torch.rand(1, 3, 32, 32).repeat(2, 1, 1, 1)
    images[1, :, 30:] = 0
    old, new = (
        saved_defense.load(Path(f"{n}.safetensors"), Registry()).live(Context()).release(images)[0]
        for n in ("old", "new")
    )
    assert torch.allclose(*old, atol=1e-4) and not torch.allclose(*new, atol=1e-2)
