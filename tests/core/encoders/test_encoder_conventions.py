import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from conftest import evaluate
from toy_encoders import (
    MEAN,
    STD,
    STUDY,
    colours,
    data_folder,  # noqa: F401  (An autouse fixture.)
    exported,
    loaded,
    onnx_file,
    own_flags,
    pictures,
)

import privplat
from privplat import Context, Examples, InputError, Rows
from privplat.core.config.registry import Registry
from privplat.core.data.images import letterbox, read_image
from privplat.core.encoders.callables import as_defense
from privplat.plugins.defenses.encoder import Encoder
from privplat.protecting import saved_defense

MOBILENET = "mobilenetv3_small_100.lamb_in1k"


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
