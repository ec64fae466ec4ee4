"""Real data is audited at its own size, and a study at a smaller one says so."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from conftest import cli, evaluate, make_folder, row
from PIL import Image
from pydicom import examples

import privplat
from privplat import Dataset, Defense, Listing
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data import resolution
from privplat.core.data.cohort import load_cohort
from privplat.papers import colorspace
from privplat.protecting import saved_defense


def sizes(dataset, **options):
    cohort = load_cohort(Study(dataset=dataset, hide="pixels", **options), Registry())
    return cohort.size, cohort.own_size


def own_size(*images, **options):
    return resolution.own_size(Listing([str(n) for n in range(len(images))], images, **options))


def folder_with(side):
    """Of small images, and one of this width."""
    make_folder("data")
    Image.new("RGB", (side, 10)).save("data/img/3_1.png")
    return "data"


@pytest.mark.parametrize(("side", "audited"), [(100, 100), (900, 224)])
def test_the_largest_image_sets_the_size_whichever_rows_a_study_takes(side, audited):
    assert sizes(folder_with(side)) == sizes("data", limit=6) == (audited, side)
    assert sizes("data", size=32) == (32, side)
    assert privplat.inspect("data")["audit_size"] == audited
    assert f"It would be audited at {audited} px" in cli("inspect", "data").stdout


def test_every_kind_of_image_is_measured():
    tifffile.imwrite("deep.tif", np.zeros((70, 30, 3), np.float32), photometric="rgb")
    examples.ct.save_as("scan")
    Path("broken.png").write_text("not an image")
    assert own_size(Path("deep.tif"), Path("broken.png")) == 70
    assert own_size(Path("scan")) == 128
    assert own_size(np.zeros((20, 50), np.uint16)) == 50
    assert own_size(np.zeros((20, 50), np.uint8), lambda: np.zeros((90, 20, 3), np.uint8)) == 90


def test_a_cropped_datasets_size_is_that_of_its_crops():
    def half(pixels):
        return pixels[: len(pixels) // 2, : len(pixels) // 2] if len(pixels) < 500 else None

    small, middle, missed = (np.zeros((side, side, 3), np.uint8) for side in (100, 140, 600))
    assert own_size(small, small, missed, crop=half) == 50
    assert own_size(small, middle, crop=half) == 80
    assert own_size(missed, crop=half) == 600


class Tiles(Dataset):
    name = "tiles"

    side: int
    size: int | None = None

    def load(self):
        return Listing(list("abc"), [np.zeros((self.side, self.side), np.uint8)] * 3, size=self.size)


def test_a_datasets_own_choice_holds_and_tiny_images_are_enlarged():
    assert sizes(Tiles(side=100, size=48)) == (48, 100)
    assert sizes(Tiles(side=4)) == (16, 4)
    assert sizes("phantom:subjects=6") == (64, 0)


@pytest.mark.parametrize("side", [128, 224])
def test_medmnists_larger_files_are_audited_at_their_size(side):
    arrays = {"images": np.zeros((2, side, side), np.uint8), "labels": np.array([[0], [1]])}
    np.savez("x.npz", **{f"{part}_{kind}": one for part in ("train", "val", "test") for kind, one in arrays.items()})
    assert sizes("x.npz") == (side, side)


class Sized(Defense):
    name = "sized"

    def input_size(self):
        return 20

    def release(self, images):
        return images.mean((2, 3))


def test_a_smaller_study_says_so_on_the_hidden_targets_that_depend_on_its_size():
    def flagged(summary):
        return {(one["defense"][:5], one["target"]) for one in summary if found(one)}

    def found(one):
        return [finding for finding in one["findings"] if finding["code"] == "reduced-size"]

    files = sorted(file.relative_to("data").as_posix() for file in Path(folder_with(24)).rglob("*.png"))
    np.savez("e.npz", files=files, embeddings=np.random.default_rng(0).normal(size=(len(files), 3)))
    study = {"dataset": "data", "attack": ["inversion:nearest", "attribute:discriminant"], "folds": 1}
    study["metric"] = ["mse", "balanced-accuracy"]
    summary = evaluate(defense=["thumb", Sized(), "embeddings:e.npz"], hide=["pixels", "tone"], **study).summary
    assert flagged(summary) == {("thumb", "pixels"), ("thumb", "tone"), ("sized", "pixels"), ("embed", "pixels")}
    (finding,) = found(row(summary, defense="thumb", target="tone"))
    assert "16 px" in finding["message"] and "24 px" in finding["message"] and not finding["blocks"]
    assert flagged(evaluate(defense="thumb", hide="pixels", keep="tone", **study).summary) == {("thumb", "pixels")}
    assert not flagged(evaluate(defense="thumb", hide=["pixels", "tone"], size=None, **study).summary)


def test_real_use_and_reproductions_train_at_a_fixed_size(monkeypatch):
    privplat.export("saved.safetensors", defense="k-same:k=2", dataset=folder_with(300))
    assert saved_defense.load(Path("saved.safetensors"), Registry()).origin.size == 64

    def stop(size, **study):
        raise StopIteration(size)

    monkeypatch.setattr("privplat.api.evaluate", stop)
    for given, used in (({}, "64"), ({"size": 100}, "100")):
        with pytest.raises(StopIteration, match=used):
            colorspace.reproduce(dataset="data", **given)
