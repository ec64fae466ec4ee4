import json
from pathlib import Path

import pytest
import safetensors.numpy
import timm
import torch
from conftest import cli
from torch.export import Dim
from toy_encoders import (
    colours,
    data_folder,  # noqa: F401  (An autouse fixture.)
    exported,
    loaded,
    onnx_file,
    pictures,
    released,
)

import privplat
from privplat import Context
from privplat.core.config.registry import Registry
from privplat.core.encoders.determinism import trial_images
from privplat.plugins.defenses.encoder import Encoder
from privplat.protecting import saved_defense
from privplat.toolkit.backbones import Backbone

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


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
