"""Audits of a folder that another tool has written."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import cli, evaluate, make_folder, row, scores
from PIL import ExifTags, Image, ImageFilter
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import privplat
from privplat import InputError

COPIES = "copies:folder=out,names=private"


@pytest.fixture
def table():
    """Its copies are noise, which tells nothing."""
    table = pd.read_csv(make_folder("data", subjects=45) / "labels.csv").assign(subject=lambda t: "pat" + t["subject"])
    table.to_csv("data/labels.csv", index=False)
    Path("out").mkdir()
    for number in table.index:
        write(table, number)
    return table


def write(table, number, image=None, suffix="png", **options):
    noise = Image.fromarray(np.random.default_rng(number + 1).integers(0, 256, (24, 24, 3), np.uint8))
    for old in Path("out").glob(stem := f"{Path(table['file'][number]).stem}_anon.*"):
        old.unlink()
    (image or noise).save(name := f"out/{stem[:-1]}{suffix}", **options)
    return Path(name).name


def exif(**tags):
    block = Image.Exif()
    block.update({getattr(ExifTags.Base, name): value for name, value in tags.items()})
    return block


def audit(hide="tone", defense=COPIES, **options):
    attack = {"tone": "attribute:linear", "identity": "matcher:learned", "pixels": "inversion:linear"}[hide]
    return evaluate(dataset="data", defense=defense, hide=hide, attack=attack, **options).summary[0]


def blocking(summary):
    return {one["code"]: one for one in summary["findings"] if one["blocks"] and one["message"] in summary["flags"]}


def test_clean_copies_have_no_finding_and_their_names_tell_only_if_shared(table):
    found = audit("identity")
    assert found["low"] == 0 and not blocking(found) and found["exposed"] is None and found["size"] == 16
    assert "audited at 16 px, but the images have up to 24 px" in " ".join(found["flags"])
    assert "the file names" in blocking(audit("identity", "copies:folder=out"))["part-tells"]["message"]


def test_missing_and_unchanged_copies_are_counted_and_named(table):
    Path("out", write(table, 0)).unlink()
    names = [write(table, n, Image.open(f"data/{table['file'][n]}"), "bmp") for n in (4, 7)]
    found = audit()
    assert found["images"] == 89 and row(found["findings"], code="not-joined")["files"] == [table["file"][0]]
    assert blocking(found)["copies-unchanged"]["files"] == names
    assert [one["subject"] for one in found["exposed"]["subjects"][:2]] == ["pats2", "pats3"]
    assert found["exposed"]["subjects"][0]["files"] == ["img/2_0.png", "img/2_1.png"]
    assert "copies-unchanged" not in blocking(audit(defense=f"{COPIES}+noise:sigma=1"))


def test_a_copy_that_the_study_leaves_out_is_still_checked_or_bars_none_found(table):
    shutil.copytree("out", "other")
    Path("other", name := write(table, 4, Image.open(f"data/{table['file'][4]}"))).unlink()
    found = audit(defense=[COPIES, "copies:folder=other"])
    assert found["images"] == 89 and blocking(found)["copies-unchanged"]["files"] == [name]
    assert blocking(audit(limit=60))["copies-unchecked"]["message"].startswith("30 copies")


def test_a_counter_joins_only_with_a_doubt():
    table = pd.DataFrame({"file": [f"{number}.png" for number in range(9)]})
    for form, doubts in (("{}_anon", []), ("frame_{}", ["uncertain-join"]), ("{}_val", ["uncertain-join"])):
        vectors = privplat.Vectors([form.format(number) for number in range(9)], np.eye(9))
        (found,) = privplat.inspect(table, defense=vectors)["releases"].values()
        assert [one["code"] for one in found["findings"]] == doubts


def test_a_tag_is_a_finding_and_a_leak_only_of_what_it_tells(table):
    for number, subject in enumerate(table["subject"]):
        home = exif(Software="anonymiser 2", GPSInfo={ExifTags.GPS.GPSLatitude: (51.0, float(subject[4:]), 0.0)})
        write(table, number, suffix="jpg", exif=home)
    identity, tone = audit("identity"), audit("tone")
    assert (identity["verdict"], identity["attack"]) == ("leak", "scan of the GPS Latitude")
    assert [one["message"].partition(":")[0] for one in tone["findings"] if one["code"] == "metadata"] == [
        "90 copies carry EXIF Software",
        "90 copies carry GPS Latitude",
    ]
    assert tone["verdict"] != "leak" and not blocking(tone)


def test_a_name_that_is_left_in_one_file_bars_none_found(table):
    for number, counter in enumerate(np.random.default_rng(0).permutation(90)):  # A counter is not a name.
        write(table, number, exif=exif(ImageDescription=f"pats{counter}"))
    name = write(table, 9, exif=exif(Artist="taken for PATS4, ward 2"))
    found = [one for one in audit("identity")["findings"] if one["code"] == "part-tells"]
    assert [(one["files"], one["blocks"]) for one in found] == [([name], True)] and "EXIF Artist" in found[0]["message"]


def test_a_thumbnail_of_the_original_bars_none_found(table):
    def with_preview(number, preview):
        name = write(table, number, Image.new("RGB", (24, 24), "red"), "jpg")
        preview.save(small := io.BytesIO(), "JPEG", quality=100, subsampling=0)
        Path("out", name).write_bytes(Path("out", name).read_bytes() + small.getvalue())
        return name

    with_preview(1, Image.new("RGB", (8, 8), "red"))
    name = with_preview(2, Image.open(f"data/{table['file'][2]}"))
    found = blocking(audit())
    assert list(found) == ["preview-shows-original"] and found["preview-shows-original"]["files"] == [name]


def test_what_is_under_or_in_the_transparency_is_attacked(table):
    for number, file in enumerate(table["file"]):
        (clear := Image.open(f"data/{file}").transpose(Image.Transpose.ROTATE_180)).putalpha(0)
        write(table, number, clear)
    found = audit()
    assert found["score"] == 1 and row(found["findings"], code="under-transparency")["message"].startswith("90 copies")
    for number, file in enumerate(table["file"]):
        (black := Image.new("RGB", (16, 16))).putalpha(Image.open(f"data/{file}").convert("L"))
        write(table, number, black)
    found = audit(store="other")
    assert (found["score"], found["attack"]) == (1, "scan of the transparency")


def test_a_folder_that_cannot_be_audited_gets_its_cause(table):
    Path("out/key.csv").write_text("who is who")
    Path("out/.originals").mkdir()
    shutil.copy("data/img/0_0.png", "out/.originals")
    Path("out/.DS_Store").touch()
    assert blocking(audit())["not-audited"]["files"] == [".originals/0_0.png", "key.csv"]
    shutil.copytree("data/img", "out", dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"two different copies: 0_0.png and 0_0_anon.png.*only="):
        audit()
    assert not blocking(audit(defense=f"{COPIES},only=*_anon.*"))
    with pytest.raises(InputError, match="the dataset holds the copies too"):
        evaluate(dataset="out", defense=f"{COPIES},only=*_anon.*")
    Path("out/0_0_anon.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"1 of 90 copies cannot be read: out.0_0_anon\.png"):
        audit(defense=f"{COPIES},only=*_anon.*")
    for folder, message in (("nowhere", "does not exist"), ("data,only=*.jpg", "holds no images called")):
        run = cli("run", "--dataset", "data", "--defense", f"copies:folder={folder}")
        assert run.exit_code == 2 and message in run.stderr


def test_the_report_names_nobody_unless_it_is_asked(table):
    Path("out", write(table, 0)).unlink()
    write(table, 4, Image.open(f"data/{table['file'][4]}"), exif=exif(Artist="pats2"))
    shutil.copy("out/3_0_anon.png", "out/stranger.png")
    Path("data", table["file"][20]).unlink()
    audit("identity", skip_missing=True, store="s")
    names = ["0_0.png", "2_0_anon", "stranger", "10_0"]
    page = "".join(file.read_text() for file in privplat.report("r.html", "s", export="tables", images=2))
    assert "1 copies look just like their originals" in page and not any(name in page for name in [*names, "pats"])
    page = privplat.report("named.html", "s", names=True)[0].read_text()
    assert all(name in page for name in [*names, "pats2"])


def test_an_attacker_learns_the_tool_and_a_masked_control_stands_beside_it(real_data):
    london = real_data / "london"
    for file in london.glob("*/*.jpg"):
        photo, box = Image.open(file), (110, 90, 274, 310)
        photo.paste(photo.crop(box).filter(ImageFilter.GaussianBlur(30)), box)
        Path("out", file.parent.name).mkdir(parents=True, exist_ok=True)
        photo.resize((100, 100)).save(Path("out", file.parent.name, f"{file.stem}.png"))
    study = {"dataset": london, "hide": "identity", "attack": "matcher:correlation", "size": 48, "folds": 1}
    report = evaluate(defense=[COPIES, "mask"], store="s", **study)
    found, masked = report.summary
    victims = sorted(set(privplat.per_image(report.results[0], "s")["subject"]))

    def pixels(folder, sigma=0):
        images = [np.asarray(Image.open(next(folder.glob(f"{one}_*"))).resize((48, 48)), float) for one in victims]
        return ndimage.gaussian_filter(images, (0, sigma, sigma, 0)).reshape(len(victims), -1)

    by_hand = max(
        2 * roc_auc_score(np.eye(34).ravel(), np.corrcoef(pixels(Path("out/smiling_front")), gallery)[:34, 34:].ravel())
        - 1
        for gallery in (pixels(london / "neutral_front", sigma) for sigma in (0, 1, 2, 4))
    )
    assert scores(found)["matcher:correlation,gallery=original"] >= by_hand > 0.5
    assert found["masked"]["score"] == masked["score"] > 0.5 and masked["masked"] is None
    assert "face masked" in cli("results", "--store", "s").stdout
