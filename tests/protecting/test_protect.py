"""Defenses on a user's own files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PLANTED, ROOT, cli, evaluate, python
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from torch import nn

import privplat
from privplat.core.data.images import letterbox, read_image
from privplat.protecting.scene import Scene
from privplat.toolkit.faces import Box, crop_face, find_faces

PICTURE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)


def photo(name, pixels=PICTURE, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name, **options)
    return name


def protect(*arguments):
    run = cli("protect", *arguments, "--json")
    assert run.stdout, run.stderr
    return run.exit_code, json.loads(run.stdout)


def statuses(output):
    return [one["status"] for one in output["files"]]


@pytest.mark.parametrize("format", ["png", "jpeg"])
def test_output_is_upright_and_carries_nothing_but_pixels(format):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112], exif[0x010F] = 6, "SECRET camera"
    exif.get_ifd(0x8825)[1] = "SECRET place"
    text.add_itxt("XML:com.adobe.xmp", "SECRET")
    smooth = np.asarray(Image.fromarray(PICTURE[:2, :3]).resize((60, 40)))
    photo("a.jpg", np.rot90(smooth), exif=exif, xmp=b"SECRET", comment=b"SECRET", quality=98)
    photo("b.png", np.rot90(smooth), exif=exif, pnginfo=text)
    code, output = protect("a.jpg", "b.png", "--out", "out", "--defense", "none", "--format", format)
    assert (code, statuses(output)) == (0, ["applied"] * 2) and "Not checked: that it hides anything" in output[
        "checked"
    ]
    for file in Path("out").iterdir():
        with Image.open(file) as image:
            assert image.format == format.upper() and all(key.startswith("jfif") for key in image.info)
            assert b"SECRET" not in file.read_bytes() and np.abs(np.asarray(image) - smooth.astype(int)).mean() < 4
    assert not Path(".privplat").exists()


def test_nothing_is_overwritten_names_do_not_collide_and_a_bad_file_costs_only_itself():
    for number, name in enumerate(["in/a.png", "in/sub/a.png", "in/a.bmp"]):
        photo(name, np.full_like(PICTURE, number))
    Path("in/cut.png").write_bytes(Path(photo("whole.png")).read_bytes()[:300])
    for litter in ("in/Thumbs.db", "in/._a.png", "in/raw.dng"):
        Path(litter).write_text("litter")
    before = {file: file.read_bytes() for file in Path("in").rglob("*.*")}
    code, output = protect("in", "in/a.png", "in/Thumbs.db", "gone.jpg", "--out", "in", "--defense", "none")
    assert output["skipped"] == ["in/raw.dng"]
    assert (code, statuses(output)) == (1, ["applied", "applied", "error", "applied", "error"])
    assert all(file.read_bytes() == data for file, data in before.items())
    written = {one["input"]: one["output"] for one in output["files"] if one["output"]}
    assert set(Path("in").rglob("*.*")) - before.keys() == {Path(f"in/a-{n}.png") for n in (2, 3, 4)}
    assert all(np.array_equal(*map(read_image, map(Path, pair))) for pair in written.items())


def test_what_was_transparent_or_had_12_bits_comes_out_as_a_viewer_shows_it():
    alpha = np.where(np.arange(60) < 30, 0, 255).astype(np.uint8)
    photo("cut-out.png", np.dstack([PICTURE, np.tile(alpha, (40, 1))]))
    photo("scan.png", PICTURE[..., 0].astype(np.uint16) * 16 + 8)
    privplat.protect(["cut-out.png", "scan.png"], "out", defense="none")
    result = read_image(Path("out/cut-out.png"))
    assert (result[:, :30] == 255).all() and np.array_equal(result[:, 30:], PICTURE[:, 30:])
    assert np.abs(read_image(Path("out/scan.png"))[..., 0] - PICTURE[..., 0].astype(int)).max() <= 1


def test_a_plugin_works_at_full_size_or_at_the_size_that_was_measured_and_one_that_fails_writes_nothing():
    options = {"plugins_dir": PLANTED, "out": "out"}
    privplat.protect(photo("a.png"), defense="negative", **options)
    assert np.array_equal(read_image(Path("out/a.png")), 255 - np.roll(PICTURE, 1, axis=2))
    privplat.protect("a.png", defense="none", size=16, **options)
    assert read_image(Path("out/a-2.png")).shape == PICTURE.shape and read_image(Path("out/a-2.png")).std() < 30
    done = privplat.protect(photo("light.png", np.full_like(PICTURE, 200)), defense="fails-on-light", **options)
    assert (done.exit_status, done.files[0]["status"], len(list(Path("out").iterdir()))) == (1, "not-verified", 2)


@pytest.mark.parametrize("defense", ["noise", "static:vectors=false"])
def test_real_noise_does_not_follow_from_the_seed(defense):
    for _ in range(2):
        torch.manual_seed(0)
        privplat.protect(photo("a.png"), "out", defense=defense, plugins_dir=PLANTED, seed=0)
    assert Path("out/a.png").read_bytes() != Path("out/a-2.png").read_bytes()


def test_the_stores_strongest_attacker_is_quoted_with_the_size_that_it_holds_for():
    assert "no evaluation" in privplat.protect(photo("a.png"), "out", defense="blur").checked
    (summary,) = evaluate(defense="blur", attack=["as-is", "inversion:linear"]).summary
    line = privplat.protect("a.png", "out", defense="blur:sigma=4").checked
    assert f"{summary['score']:.2f} on pixels (inversion:linear, leak, on demonstration data at 16 px" in line
    assert "--size 16 applies what was measured" in line and "\n" not in line
    assert "no evaluation of it at this size: `privplat run --size 32`" in line and "not applied here" in line
    assert "no evaluation" in privplat.protect("a.png", "out", defense="blur:sigma=3").checked
    (applied,) = evaluate(defense="blur", attack=["as-is"], size=32).summary
    done = privplat.protect("a.png", "out", defense="blur")
    assert [one["evaluation"] for one in done.evaluations] == [applied["evaluation"]]
    assert "at no more than 32 px" in done.checked and "retrained" in done.checked and "16 px" not in done.checked


def test_an_evaluation_at_another_size_never_reassures():
    (summary,) = evaluate(defense="pixelate:block=16", attack=["as-is"]).summary
    assert summary["verdict"] != "leak"
    assert not privplat.protect(photo("a.png"), "out", defense="pixelate:block=16").evaluations
    assert privplat.protect("a.png", "out", defense="pixelate:block=16", size=16).evaluations


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--defense", "k-attribute", "--hide", "gender"], "must be trained: give --dataset"),
        (["--defense", "blur", "--hide", "a", "--keep", "A"], "both hidden and kept"),
        (["--defense", "k-attribute+jpeg", "--dataset", "phantom"], "cannot be in a chain"),
        (["--defense", "k-same"], "must be trained"),
        (["--defense", "pca", "--dataset", "phantom:subjects=6", "--size", 16], "releases vectors"),
        (["--defense", "blur:sigma=1/2"], "name one defense"),
        (["--defense", "page.safetensors"], "page.safetensors is not a defense that privplat saved"),
        (["--defense", "gone.safetensors"], "does not exist"),
        (["--defense", "blur", "--quality", 80], "needs --format jpeg"),
        (["--defense", "blur", "--save", "page.safetensors"], "never overwritten"),
        (["--defense", "blur", "--out", "a.png"], "not a folder"),
    ],
)
def test_what_cannot_work_is_refused_and_writes_nothing(arguments, message):
    Path("page.safetensors").write_text("<html>" * 9)
    out = [] if "--out" in arguments else ["--out", "out"]
    run = cli("protect", photo("a.png"), *out, *arguments)
    assert run.exit_code == 2 and message in run.stderr and not Path("out").exists()


def test_a_saved_defense_gives_the_same_pictures_without_its_data_or_store():
    fitting = {"defense": "blur:sigma=1+k-same:k=3", "dataset": "phantom:subjects=9", "size": 16}
    privplat.protect(photo("a.png"), "out", save="mine.safetensors", **fitting)
    shutil.rmtree(".privplat")
    assert (
        protect("a.png", "--out", "out", "--defense", "mine.safetensors")[1]["defense"] == "blur:sigma=1.0+k-same:k=3"
    )
    assert Path("out/a.png").read_bytes() == Path("out/a-2.png").read_bytes()
    assert Path("mine.safetensors").stat().st_mode & 0o077 == 0 and not Path(".privplat").exists()


def test_a_defense_that_learns_nothing_is_saved_with_its_size():
    privplat.protect(photo("a.png"), "out", defense="pixelate", size=16, save="mine.safetensors")
    privplat.protect("a.png", "out", defense="mine.safetensors")
    assert Path("out/a.png").read_bytes() == Path("out/a-2.png").read_bytes()


@pytest.mark.parametrize("number", [1, 2])
def test_a_defense_saved_in_every_released_format_still_loads(number):
    privplat.protect(photo("a.png"), "out", defense=str(ROOT / "tests" / "saved" / f"k-same-{number}.safetensors"))
    red, _, blue = read_image(Path("out/a.png"))[20, 30]
    assert red > 2 * blue  # The average of some phantom retinas.


def test_an_exported_encoder_runs_with_torch_alone_gives_the_audited_codes_and_holds_no_decoder():
    fitting = ["--defense", "colorspace:rgb-hsv-lab,epochs=1", "--dataset", "phantom:subjects=6", "--size", 16]
    assert cli("export", *fitting, "--out", "all.safetensors").exit_code == 0
    assert cli("export", "--defense", "all.safetensors", "--out", "encoder.pt2").exit_code == 0
    code = """import sys, torch
encode = torch.export.load("encoder.pt2").module()
images = torch.rand(7, 3, 16, 16, generator=torch.Generator().manual_seed(1))
assert encode(images[:1]).shape == (1, 64) and "privplat" not in sys.modules
torch.save(encode(images).detach(), "codes.pt")"""
    assert python("-c", code).returncode == 0

    from privplat.core.config import registry
    from privplat.protecting import saved_defense

    live = saved_defense.load(Path("all.safetensors"), registry.Registry()).live(privplat.Context())
    images = torch.rand(7, 3, 16, 16, generator=torch.Generator().manual_seed(1))
    assert torch.allclose(torch.load("codes.pt", weights_only=True), live.release(images)[0], atol=1e-4)
    program, network = torch.export.load("encoder.pt2"), live.defenses[0].network
    held = sum(tensor.numel() for tensor in [*program.state_dict.values(), *program.constants.values()])
    assert 0 <= held - sum(p.numel() for p in network.encoders.parameters()) < 200


@given(st.integers(-15, 50), st.integers(-15, 30), st.integers(17, 70))
def test_the_differentiable_crop_is_the_real_one(left, top, side):
    box, soft = Box(left, top, side), 64 + PICTURE // 2
    scene = Scene(soft.shape, box, 16, True, torch.device("cpu"))
    seen, _ = scene.viewer(soft, soft.astype(np.float32), None)(scene.change)
    assert np.abs(seen[0].numpy() * 255 - letterbox(box.cut(soft), 16)).max() <= 0.6


class Redness(nn.Module):
    """Its answer is a face's colour, with a faint shortcut in a pattern that survives small shifts."""

    def __init__(self, shortcut):
        super().__init__()
        self.pattern = shortcut * torch.linspace(-1, 1, 32)[:, None] * torch.tensor([1, -2, 1]).view(3, 1, 1)

    def forward(self, images):
        lead = 3 + ((images - images.mean(1, keepdim=True)) * self.pattern).mean((1, 2, 3))
        return torch.stack([lead, -lead], 1)


def k_attribute(shortcut=800):
    program = torch.export.export(
        Redness(shortcut), (torch.rand(2, 3, 32, 32),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    torch.export.save(program, "mine.pt2")
    return [
        "--defense",
        "k-attribute:classifier=mine.pt2",
        "--dataset",
        "phantom:subjects=6",
        "--hide",
        "eye",
        "--size",
        32,
    ]


def answer(pixels):
    return Redness(800)(torch.tensor(letterbox(pixels, 32))[None] / 255).argmax().item()


@pytest.fixture
def two_faces(real_data):
    wall = np.full((400, 900, 3), 225, np.uint8)
    for (name, side), left in zip((("001_03", 384), ("004_03", 200)), (0, 650), strict=True):
        wall[:side, left : left + side] = Image.open(real_data / f"london/neutral_front/{name}.jpg").resize(
            (side, side)
        )
    return wall


@pytest.mark.parametrize("format", ["png", "jpeg"])
def test_every_face_is_changed_so_that_a_strangers_crop_of_the_saved_file_fools_the_classifier(two_faces, format):
    photos = photo("two.png", two_faces), photo("wall.png", two_faces[:, 400:640])
    code, output = protect(*photos, "--out", "out", *k_attribute(), "--faces", "--format", format)
    assert (code, statuses(output), output["files"][0]["faces"]) == (1, ["verified", "no-face"], 2)
    assert "not hiding from a retrained one" in output["checked"]
    (file,) = Path("out").iterdir()
    saved = read_image(file)
    for half in (np.s_[:, :400], np.s_[:, 600:]):
        assert answer(crop_face(saved[half])) != answer(crop_face(two_faces[half]))
    untouched = np.ones(two_faces.shape[:2], bool)
    for box in find_faces(two_faces):
        untouched[box.within(untouched.shape)] = False
    change = np.abs(saved.astype(int) - two_faces)
    assert change[untouched].mean() <= (0 if format == "png" else 1) and change.mean() < 3


def test_a_face_that_does_not_verify_gets_no_file(two_faces, monkeypatch):
    monkeypatch.setattr("privplat.protecting.pictures.ROUNDS", 1)
    code, output = protect(photo("two.png", two_faces), "--out", "out", *k_attribute(shortcut=1), "--faces")
    assert (code, output["files"][0]["message"]) == (1, "2 of 2 faces did not verify in the saved file")
    assert not Path("out").exists()


def test_a_turned_face_is_not_passed_off_as_verified(two_faces):
    small = np.array(Image.fromarray(two_faces).resize((256, 114)))
    small[:, :114] = np.rot90(small[:, :114], 2).copy()
    code, output = protect(photo("two.png", small), "--out", "out", *k_attribute(), "--faces")
    assert (code, statuses(output)) == (1, ["not-verified"]) and "1 of 2 faces are turned" in str(output["files"])


def test_a_picture_that_is_no_face_is_perturbed_whole():
    grey = np.full((50, 70, 3), 128, np.uint8)
    code, output = protect(photo("a.png", grey), "--out", "out", *k_attribute(), "--hide", "identity")
    assert "answer for eye has changed. Not checked: identity, which it does not hide;" in output["checked"]
    again = protect("out", "--out", "twice", *k_attribute())[1]["files"]
    assert "is an earlier output" in again[0]["message"] and not Path("twice").exists()
    saved = read_image(Path("out/a.png"))
    assert (code, statuses(output), answer(Box(0, -10, 70).cut(saved)), answer(grey)) == (0, ["verified"], 1, 0)


def test_any_defense_can_be_applied_to_the_faces_alone(two_faces):
    done = privplat.protect(photo("two.png", two_faces), "out", defense="pixelate:block=40", faces=True)
    saved = read_image(Path("out/two.png"))
    assert done.files[0]["faces"] == 2 and not find_faces(saved)
    assert np.array_equal(saved[:, 400:640], two_faces[:, 400:640])
