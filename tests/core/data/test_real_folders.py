"""Datasets with no table, archives and DICOM, and what `privplat inspect` says of them."""

import io
import json
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from conftest import cli, evaluate, make_folder
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset

import privplat
from privplat import InputError
from privplat.core.data import archives
from privplat.core.data.images import read_image

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)


def tree(names):
    for name in names:
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PICTURE).save(path)
    for litter in (".DS_Store", "._0.png", "Thumbs.db", "__MACOSX/a/0.png", ".ipynb_checkpoints/0.png", "notes.txt"):
        (path := Path("data", names[0]).parent / litter).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("litter")
    return "data"


def classes(found):
    return {name: column["classes"] for name, column in found["columns"].items()}


def test_a_few_folders_of_many_images_are_classes_also_under_train_and_test():
    names = [f"{part}/{kind}/{n}.PNG" for part in ("train", "test") for kind in ("Sick", "well") for n in range(5)]
    found = privplat.inspect(tree(names))
    assert (found["images"], found["subjects"], found["problems"]) == (20, None, [])
    assert classes(found) == {"label": {"sick": 10, "well": 10}} and "read as label (such as Sick)" in found["notes"][0]


def test_many_folders_of_a_few_images_are_people_also_within_classes():
    found = privplat.inspect(tree([f"{'fm'[who % 2]}/p{who}/{n}.jpg" for who in range(16) for n in range(2)]))
    assert (found["subjects"], found["hide"], classes(found)) == (
        16,
        ["pixels", "identity"],
        {"label": {"f": 16, "m": 16}},
    )
    named = privplat.inspect("data", folders="sex/subject")
    assert (named["subjects"], list(named["columns"]), named["notes"][:-1]) == (16, ["sex"], [])


def test_folders_that_could_be_either_are_not_guessed():
    data = tree([f"x{who}/{n}.png" for who in range(8) for n in range(10)])
    with pytest.raises(InputError, match="could be people or classes"):
        privplat.inspect(data)
    assert privplat.inspect(data, folders="subject")["subjects"] == 8
    assert evaluate(dataset=data, folders="kind", hide="kind", defense="thumb", attack="attribute:linear").summary


def test_a_table_further_down_is_not_passed_over():
    make_folder("outer/inner")
    with pytest.raises(InputError, match=r"there is outer.inner.labels\.csv"):
        privplat.inspect("outer")


def dicom(path, pixels, photometric, bits, **tags):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    file.set_pixel_data(pixels, photometric, bits)
    file.update(tags)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return Path(path)


def test_dicom_is_scaled_by_its_own_bits_and_polarity():
    assert np.array_equal(read_image(dicom("a.dcm", PICTURE, "RGB", 8)), PICTURE)
    grey = PICTURE[..., 0].astype(np.uint16) * 16
    for photometric, expected in (("MONOCHROME2", grey / 4095), ("MONOCHROME1", 1 - grey / 4095)):
        assert read_image(dicom("b", grey, photometric, 12))[..., 1] / 65535 == pytest.approx(expected, abs=1e-4)


def test_dicom_that_cannot_be_read_is_named(monkeypatch):
    path = dicom("a.dcm", PICTURE, "RGB", 8)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"a\.dcm is not a readable DICOM image"):
        read_image(path)
    with pytest.raises(InputError, match="150,000,000 pixels"):
        read_image(dicom("huge.dcm", PICTURE, "RGB", 8, Rows=60_000, Columns=60_000))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match='needs the extra "dicom"'):
        read_image(path)


@pytest.mark.parametrize(
    ("name", "twin"), [("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"), ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm")]
)
def test_jpeg_ls_and_jpeg_lossless_of_other_makers_equal_their_plain_twins(name, twin):
    samples = Path(pydicom.__file__).parent / "data" / "test_files"
    assert np.array_equal(read_image(samples / name), read_image(samples / twin))


@pytest.mark.parametrize("offset", [0, -2048], ids=["unsigned", "signed"])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (pydicom.uid.JPEGLosslessSV1, lambda bits: imagecodecs.jpeg8_encode(bits, lossless=True, bitspersample=12)),
        (pydicom.uid.JPEGLossless, lambda bits: imagecodecs.ljpeg_encode(bits, bitspersample=12)),
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (pydicom.uid.DeflatedExplicitVRLittleEndian, None),
    ],
)
def test_compressed_dicom_is_the_same_picture(syntax, encode, offset):
    grey = (PICTURE[..., 0].astype(np.int16) * 16 + offset).astype(np.int16 if offset else np.uint16)
    file = pydicom.dcmread(plain := dicom("a.dcm", grey, "MONOCHROME2", 12, PatientID="7"))
    file.file_meta.TransferSyntaxUID = syntax
    if encode:
        file.PixelData = pydicom.encaps.encapsulate([bytes(encode(grey.view(np.uint16) & 4095))])
    file.save_as("b.dcm")
    assert np.array_equal(read_image(Path("b.dcm")), read_image(plain))


def two_sites(pattern, sites=("siteA", "siteB")):
    """Twelve people, or six with four photos each."""
    rows = [(site, f"{who:03}", n) for site in sites for who in range(1, 7) for n in range(2)]
    return [(pattern.format(site=site, who=who, n=n), site, who) for site, who, n in rows]


def says_either(site, header="subject"):
    found = privplat.inspect("data")
    (problem,) = found["problems"]
    assert f"--column subject={site}/{header}, and" in problem and problem.endswith(f"--column subject=-/{header}")
    with pytest.raises(InputError, match="That is ambiguous"):
        evaluate(dataset="data", defense="none")
    for answer, people in ((site, 12), ("-", 6)):
        found = privplat.inspect("data", column=f"subject={answer}/{header}", folds=1)
        assert found["subjects"] == people and not any("ambiguous" in problem for problem in found["problems"])


@pytest.mark.parametrize("sites", [("siteA", "siteB"), ("train/Boston", "train/Paris")])
def test_one_number_in_two_folders_is_ambiguous(sites):
    tree([name for name, _, _ in two_sites("{site}/{who}/{n}.png", sites)])
    says_either("folder")


def test_named_levels_are_taken_at_their_word():
    tree([name for name, _, _ in two_sites("{site}/{who}/{n}.png")])
    assert privplat.inspect("data", folders="label/subject")["problems"] == []
    assert "subject=site/subject" in privplat.inspect("data", folders="site/subject")["problems"][0]
    assert privplat.inspect("data", folders="site/subject", column="subject=site/subject")["subjects"] == 12


@pytest.mark.parametrize(
    ("pattern", "sites"),
    [("{site}/{who}/{n}.png", ("train", "test")), ("{site}/{who}/{n}.png", ("visit1", "visit2")), (None, ("a", "b"))],
)
def test_a_name_or_an_occasion_leaves_no_doubt(pattern, sites):
    names = [name for name, _, _ in two_sites(pattern or "{site}/{who}/{n}.png", sites)]
    found = privplat.inspect(
        tree(names if pattern else [name.translate(str.maketrans("0123456", "zabcdef")) for name in names])
    )
    assert (found["subjects"], found["problems"]) == (6, [])


@pytest.mark.parametrize(
    ("pattern", "sites", "header", "cell", "site"),
    [
        ("img/{site}/{who}_{n}.png", ("hospital_1", "hospital_2"), "note", lambda site: "", "folder"),
        ("{site}/{who}/{n}.png", ("boston", "paris"), "note", lambda site: "", "folder"),
        ("{site}/{who}_{n}.png", ("f", "m"), "Sex", lambda site: site, "folder"),
        ("{site}{who}_{n}.png", ("a", "b"), "Centre", lambda site: site, "centre"),
        ("{site}/{who}_{n}.png", ("boston", "paris"), "note", lambda site: "", "folder"),
        ("{site}/{who}_{n}.png", ("boston", "paris"), "City", lambda site: site, "city"),
        ("{site}/{who}_{n}.png", ("2023-05-01", "2024-06-01"), "note", lambda site: "", None),
        ("{site}/{who}_{n}.png", ("happy", "sad"), "note", lambda site: "", None),
        ("{site}/{who}/{n}.png", ("happy", "sad"), "mood", lambda site: site, None),
    ],
)
def test_one_id_at_two_sites_of_a_table_is_ambiguous(pattern, sites, header, cell, site):
    rows = two_sites(pattern, sites)
    tree([name for name, _, _ in rows])
    lines = [f"file,subject,{header}", *(f"{name},{who},{cell(place)}" for name, place, who in rows)]
    Path("data/labels.csv").write_text("\n".join(lines))
    if site:
        says_either(site)
    else:
        assert privplat.inspect("data")["problems"] == []


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize(("pattern", "site"), [("{site}/{who}{n}", "folder"), ("{site}{who}{n}", "institution")])
def test_one_patient_id_at_two_sites_is_ambiguous(pattern, site, table):
    rows = two_sites(pattern)
    for name, place, who in rows:
        dicom(f"data/{name}", PICTURE, "RGB", 8, PatientID=who, InstitutionName=place * (site == "institution"))
    if table:
        Path("data/labels.csv").write_text("\n".join(["file", *(name for name, _, _ in rows)]))
    says_either(site)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse to make such a name")
@pytest.mark.parametrize("verb", [["inspect"], ["run", "--defense", "none", "--dataset"]])
@pytest.mark.parametrize("name", [b"caf\xe9.png", b"caf\xe9/a.png"])
def test_a_name_that_is_not_utf_8_is_refused(verb, name):
    run = cli(*verb, tree([os.fsdecode(name)]))
    assert run.exit_code == 2 and "not UTF-8" in run.stderr and "caf\\xe9" in run.stderr


def test_the_patient_id_is_the_subject_with_a_table_or_without():
    for number in range(12):
        patient = ["007", "7", "a", "b", "c", "d"][number // 2]
        dicom(
            f"data/c{number % 6}/1.2.{number}", PICTURE, "RGB", 8, PatientID=patient, ImageLaterality="LR"[number % 2]
        )
    found = privplat.inspect("data")
    assert (found["subjects"], classes(found)["eye"], len(classes(found)["label"])) == (6, {"l": 6, "r": 6}, 6)
    Path("data/labels.csv").write_text("file,grade\n" + "".join(f"c{n % 6}/1.2.{n},{n % 3}\n" for n in range(12)))
    assert privplat.inspect("data")["subjects"] == 6


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_the_same_data_as_its_folder(kind, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # Before Python 3.11.4, it has no safe form.
    study = {"defense": "thumb", "attack": "inversion:linear"}
    evaluate(dataset=make_folder("data"), **study)
    assert evaluate(dataset=shutil.make_archive("packed", kind, ".", "data"), **study).steps["computed"] == 0


def zipped(name):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("fine.txt", "x")
        archive.writestr(name, "x" * 100)
    return "a.zip"


def linked():
    link = tarfile.TarInfo("out")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    with tarfile.open("a.tar", "w") as archive:
        archive.addfile(link, io.BytesIO())
    return "a.tar"


def page(name):
    Path(name).write_text("<html>Quota exceeded</html>")
    return name


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: zipped("../escaped.png"), "../escaped.png is a link, or a path that leaves its folder"),
        (lambda: zipped("a\\..\\..\\escaped.png"), "leaves its folder"),
        (lambda: zipped(str(Path("escaped.png").absolute())), "leaves its folder"),
        (linked, "out is a link"),
        (lambda: zipped("large.png"), "holds more than"),
        (lambda: page("a.zip"), "a.zip cannot be unpacked"),
        (lambda: page("a.tar.gz"), "a.tar.gz cannot be unpacked"),
    ],
)
def test_a_bad_archive_is_refused_before_anything_is_written(make, message, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("scratch").absolute()))
    monkeypatch.setattr(archives, "MAX_BYTES", 50)
    name = make()
    run = cli("run", "--defense", "none", "--dataset", name)
    assert run.exit_code == 2 and message in run.stderr
    assert [path.name for path in Path().rglob("*") if path.is_file()] == [name]


def test_inspect_counts_what_it_understood_and_lists_every_problem_at_once():
    table = make_folder("data") / "labels.csv"
    run = cli("inspect", "data")
    assert run.exit_code == 0 and "24 images, 12 subjects" in run.stdout and "dark (12), light (12)" in run.stdout

    table.write_text(table.read_text().replace("s3,dark", "s3,") + "img/gone.png,s1,dark\nimg/0_0.png,s0,light\n")
    Path("data/img/5_1.png").write_bytes(Path("data/img/5_1.png").read_bytes()[:200])
    Image.new("L", (30, 20)).save("data/img/6_0.png")
    run = cli("inspect", "data", "--json")
    found = json.loads(run.stdout)
    assert (run.exit_code, found["images"], found["checked"]) == (2, 24, 24)
    assert found["sizes"] == {"16 x 16, 8 bits": 22, "30 x 20, 8 bits": 1}
    tone = found["columns"]["tone"]
    assert (tone["classes"], tone["unlabelled"]) == ({"dark": 10, "light": 12}, 2) and "listed twice" in tone["note"]
    for problem, part in zip(found["problems"], ["img/gone.png", "5_1.png"], strict=True):
        assert part in problem
    assert not Path(".privplat").exists()


def test_inspect_says_when_there_are_too_few_subjects_or_one_class():
    table = make_folder("data", subjects=4) / "labels.csv"
    table.write_text(table.read_text().replace("light", "dark"))
    found = privplat.inspect("data")
    assert "too few subjects" in found["problems"][0] and "one class only" in found["columns"]["tone"]["note"]
