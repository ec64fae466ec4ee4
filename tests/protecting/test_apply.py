"""A saved defense on new vectors and images."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import cli, make_folder, stored
from PIL import Image
from safetensors.numpy import save_file

import privplat
from privplat import InputError
from privplat.plugins.defenses.embeddings import streams

NEW = np.random.default_rng(1).normal(size=(50, 6)).astype("f")
NAMES = [f"new/{number}.png" for number in range(50)]


@pytest.fixture
def remedy():
    """It projects on two principal components, and the vectors that it was fitted on are gone."""
    old = np.random.default_rng(0).normal(size=(200, 6)) * [1, 1, 9, 1, 4, 1]
    study = stored(old, sex=np.arange(200) % 2)
    privplat.export(
        "r.safetensors", **study | {"defense": study["defense"] + "+pca:dims=2"}, hide="sex", progress=False
    )
    Path("vectors.npz").unlink()
    return np.abs((NEW - old.mean(0)) @ np.linalg.svd(old - old.mean(0))[2][:2].T)


def save(name):
    Path("new.txt").write_text("\n".join(NAMES))
    writers = {
        "new.npz": lambda: np.savez(name, files=NAMES, embeddings=NEW, sex=np.arange(50)),
        "packed.npz": lambda: np.savez_compressed(name, Files=NAMES, Embeddings=np.asfortranarray(NEW, "f8")),
        "new.npy": lambda: np.save(name, NEW),
        "new.safetensors": lambda: save_file({"embeddings": NEW}, name),
        "new.parquet": lambda: pd.DataFrame({"file": NAMES, "embedding": list(NEW), "sex": 1}).to_parquet(name),
        "new.csv": lambda: pd.DataFrame(NEW, NAMES).add_prefix("e").to_csv(name, index_label="file"),
    }
    writers[name]()
    return name


@pytest.mark.parametrize("name", ["new.npz", "packed.npz", "new.npy", "new.safetensors", "new.parquet", "new.csv"])
def test_new_vectors_of_any_format_become_files_and_embeddings_and_nothing_else(remedy, name, monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 400)
    done = cli("apply", save(name), "--defense", "r.safetensors", "--out", "shared.npz", "--json")
    assert done.exit_code == 0 and json.loads(done.stdout)["written"] == 50
    with np.load("shared.npz") as shared:
        assert shared.files == ["files", "embeddings"] and shared["files"].tolist() == NAMES
        assert np.abs(shared["embeddings"]) == pytest.approx(remedy, abs=1e-3)


def test_load_gives_the_same_defense_as_a_callable(remedy):
    defense = privplat.load("r.safetensors")
    assert np.abs(defense(NEW)) == pytest.approx(remedy, abs=1e-3)
    assert torch.equal(defense(torch.from_numpy(NEW)), torch.from_numpy(defense(NEW.tolist())))
    with pytest.raises(InputError, match="fitted on vectors of 6 numbers, and is given images"):
        defense(np.zeros((2, 8, 8, 3), np.uint8))
    for wrong in ("new.npz", None, [NEW[0], NEW[0, :3]]):
        with pytest.raises(InputError, match="takes an array of vectors of 6 numbers"):
            defense(wrong)


def test_an_image_that_is_listed_twice_is_not_released_twice(remedy, monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 400)
    np.savez("new.npz", files=[*NAMES, NAMES[0]], embeddings=[*NEW, NEW[0]])
    with pytest.raises(InputError, match=r"listed twice: new/0\.png"):
        privplat.apply("new.npz", "shared.npz", defense="r.safetensors")
    assert not Path("shared.npz").exists()


@pytest.mark.parametrize(
    ("given", "out", "message"),
    [
        ({"embeddings": NEW[:, :5]}, "o.npz", "fitted on vectors of 6 numbers, and is given vectors of 5"),
        ({"embeddings": np.vstack([NEW[:49], np.full(6, np.nan)])}, "o.npz", "are not: new/49.png"),
        ({"embeddings": NEW[:49]}, "o.npz", "50 file names"),
        ({"embeddings": NEW}, "o.csv", "must end in .npz"),
        ({"embeddings": NEW}, "in.npz", "never overwritten"),
        ("photos", "o.npz", "holds images"),
    ],
)
def test_wrong_input_is_refused_and_leaves_nothing_behind(remedy, given, out, message, monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 400)
    source = make_folder(given) if given == "photos" else np.savez("in.npz", files=NAMES, **given) or "in.npz"
    before = {path: path.stat().st_mtime_ns for path in Path().glob("*.*")}
    done = cli("apply", source, "--defense", "r.safetensors", "--out", out)
    assert done.exit_code == 2 and message in " ".join(done.stderr.split())
    assert {path: path.stat().st_mtime_ns for path in Path().glob("*.*")} == before


def test_memory_does_not_grow_with_the_vectors(monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 2**18)
    study = stored(np.random.default_rng(0).normal(size=(40, 2000)), sex=np.arange(40) % 2)
    privplat.export("r.safetensors", **study | {"defense": study["defense"] + "+none"}, hide="sex", progress=False)
    np.savez("new.npz", files=np.arange(5000).astype(str), embeddings=np.ones((5000, 2000), "f"))
    tracemalloc.start()
    privplat.apply("new.npz", "shared.npz", defense="r.safetensors", progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("shared.npz").stat().st_size / 5


def test_noise_is_fresh_in_each_call_whatever_seed_the_caller_has_set():
    study = stored(NEW, sex=np.arange(50) % 2)
    privplat.export("r.safetensors", **study | {"defense": study["defense"] + "+noise"}, hide="sex", progress=False)
    releases = []
    for _ in range(2):
        torch.manual_seed(0)
        releases.append(privplat.load("r.safetensors")(NEW))
    assert (releases[0] != releases[1]).all()


def test_a_folder_of_images_keeps_its_paths_and_none_of_its_metadata():
    privplat.export("r.safetensors", defense="pixelate:block=8", size=16, progress=False)
    folder, exif = make_folder("photos", 2), Image.Exif()
    exif[0x013B] = "Ada"
    Image.new("RGB", (16, 16), "red").save(folder / "img" / "ada.jpg", exif=exif)
    assert privplat.apply(folder, "shared", defense="r.safetensors", progress=False).written == 5
    made = sorted(Path("shared").rglob("*.*"))
    assert len(made) == 5 and not any(b"Ada" in path.read_bytes() for path in made)
    blocks = np.asarray(Image.open(folder / "img" / "1_1.png")).reshape(2, 8, 2, 8, 3).mean((1, 3))
    assert np.asarray(Image.open("shared/img/1_1.png"))[::8, ::8] == pytest.approx(blocks, abs=1)

    (folder / "img" / "ada.jpg").rename(folder / "img" / "0_0.jpg")
    with pytest.raises(InputError, match=r"would both become 0_0\.png"):
        privplat.apply(folder, "again", defense="r.safetensors", progress=False)
    assert not Path("again").exists()


def test_an_encoder_gives_new_images_the_vectors_that_a_study_of_them_would():
    folder, fitting = make_folder("photos"), {"defense": "pca:dims=3", "hide": "tone", "size": 16, "progress": False}
    privplat.export("r.safetensors", dataset=folder, **fitting)
    privplat.apply(folder, "shared.npz", defense="r.safetensors", progress=False)
    with np.load("shared.npz") as shared:
        images = np.stack([Image.open(folder / name) for name in shared["files"]])
        assert privplat.load("r.safetensors")(images) == pytest.approx(shared["embeddings"], abs=1e-5)
    flat = images.reshape(24, -1) / 255
    first = np.linalg.svd(flat - flat.mean(0), full_matrices=False)[0][:, 0]
    assert abs(np.corrcoef(first, np.load("shared.npz")["embeddings"][:, 0])[0, 1]) > 0.999
    with pytest.raises(InputError, match="fitted on images"):
        privplat.apply("shared.npz", "again.npz", defense="r.safetensors", progress=False)


def test_named_columns_are_found_by_their_names_and_a_label_among_them_is_left_out():
    table = pd.DataFrame(NEW, NAMES, ["radius", "area", "tone", "d", "e", "f"]).assign(sex=np.arange(50) % 2)
    table.to_csv("old.csv", index_label="file")
    table[["sex"]].to_csv("labels.csv", index_label="file")
    privplat.export("r.safetensors", dataset="labels.csv", defense="embeddings:file=old.csv+none", hide="sex")
    table[sorted(table)].to_csv("new.csv", index_label="file")
    privplat.apply("new.csv", "shared.npz", defense="r.safetensors")
    assert np.load("shared.npz")["embeddings"] == pytest.approx(NEW)
    table.rename(columns={"area": "size"}).to_csv("new.csv", index_label="file")
    with pytest.raises(InputError, match="lacks columns that the defense was fitted on: area"):
        privplat.apply("new.csv", "other.npz", defense="r.safetensors")


def fitted_on(columns):
    table = pd.DataFrame(NEW, NAMES, columns).reset_index(names="file")
    table.to_parquet("old.parquet")
    pd.DataFrame({"sex": np.arange(50) % 2}, NAMES).to_csv("labels.csv", index_label="file")
    privplat.export("r.safetensors", dataset="labels.csv", defense="embeddings:file=old.parquet+none", hide="sex")
    return table


def test_a_frames_columns_are_found_by_their_names():
    table, defense = fitted_on(["radius", "area", "tone", "d", "a", "A"]), privplat.load("r.safetensors")
    assert np.array_equal(defense(table.iloc[:, ::-1]), NEW)
    assert np.array_equal(defense(pd.DataFrame(NEW)), NEW)


def test_the_table_of_a_wider_encoder_is_refused():
    fitted_on([f"e{number}" for number in range(6)]).assign(e6=0.5).to_parquet("wide.parquet")
    with pytest.raises(InputError, match="also has e6"):
        privplat.apply("wide.parquet", "shared.npz", defense="r.safetensors")


def test_names_whose_folders_are_the_hidden_classes_are_not_written(remedy):
    np.savez("new.npz", files=[f"{number % 2}/{number}.png" for number in range(50)], embeddings=NEW)
    with pytest.raises(InputError, match="they tell sex"):
        privplat.apply("new.npz", "shared.npz", defense="r.safetensors")


@pytest.mark.parametrize("name", ["{sex}_{n}.png", "scans/{n}-{sex}.png", "{sex}{n}.png", "all {sex}/{n}.png"])
def test_names_that_spell_out_the_hidden_classes_are_not_written(name):
    sex = np.resize(["Male", "Female"], 50)
    np.savez("old.npz", files=NAMES, embeddings=NEW)
    pd.DataFrame({"sex": sex}, NAMES).to_csv("labels.csv", index_label="file")
    privplat.export("r.safetensors", dataset="labels.csv", defense="embeddings:file=old.npz+none", hide="sex")
    np.savez("new.npz", files=[name.format(sex=one.lower(), n=n) for n, one in enumerate(sex)], embeddings=NEW)
    with pytest.raises(InputError, match="they tell sex"):
        privplat.apply("new.npz", "shared.npz", defense="r.safetensors")
    assert not Path("shared.npz").exists()
    np.savez("new.npz", files=[name.format(sex="female", n=n) for n in range(50)], embeddings=NEW)
    assert privplat.apply("new.npz", "shared.npz", defense="r.safetensors").written == 50


def test_a_scan_gets_the_scale_of_the_fitted_set_whatever_it_comes_with():
    Path("scans").mkdir()
    ramp = np.add.outer(np.arange(16), np.arange(16)) * 10
    for number in range(12):
        Image.fromarray((1000 + 90 * number + ramp).astype(np.uint16)).save(f"scans/{number}.png")
    privplat.export("r.safetensors", dataset="scans", defense="none", size=16, progress=False)
    for given, out in [("scans", "all"), ("scans/3.png", "one")]:
        privplat.apply(given, out, defense="r.safetensors", progress=False)
    among, alone = (np.asarray(Image.open(f"{out}/3.png")) for out in ("all", "one"))
    called = privplat.load("r.safetensors")(np.asarray(Image.open("scans/3.png"))[None, ..., None].repeat(3, 3))
    assert np.array_equal(among, alone) and 50 < np.ptp(alone) < 70
    assert 255 * called[0, 0] == pytest.approx(alone[..., 0], abs=1)


def test_a_remedy_is_refused_after_another_encoder_than_its_own():
    def encoder(seed):
        torch.manual_seed(seed)
        network, free = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 4)), {0: torch.export.Dim.DYNAMIC}
        torch.export.save(torch.export.export(network, (torch.rand(2, 3, 16, 16),), dynamic_shapes=[free]), "m.pt2")

    encoder(0)
    privplat.export("r.safetensors", dataset=make_folder("photos"), defense="encoder:m.pt2+erase", hide="tone")
    assert privplat.load("r.safetensors").takes == "images"
    encoder(1)
    with pytest.raises(InputError, match=r"fitted with another m\.pt2"):
        privplat.load("r.safetensors")


def test_a_defense_after_another_tools_copies_is_not_saved_without_that_tool():
    with pytest.raises(InputError, match="could not repeat the tool"):
        privplat.export("r.safetensors", dataset=make_folder("a"), defense=f"copies:{make_folder('b')}/img+blur")
