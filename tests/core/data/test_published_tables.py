"""Tables in the forms in which public datasets ship them are read with no editing."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import cli, evaluate, make_folder, row
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import privplat
from privplat import InputError
from privplat.core.config.registry import Registry
from privplat.core.config.study import make_study
from privplat.core.data.cohort import load_cohort
from privplat.core.data.subjects import by_pattern, likely_pattern

PEOPLE = range(10, 22)
EYES = ("left", "right")


def save(*names, side=16):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(list(Path(name).stem.encode())).integers(0, 256, (side, side, 3), np.uint8)
        Image.fromarray(pixels).save(name)


def cohort(dataset, **options):
    return load_cohort(make_study(None, {"dataset": dataset, "defense": "none"} | options), Registry())


def pasted(*arguments):
    """The exit status of `inspect`, and the cohort of the command that it ends with."""
    run = cli("inspect", *arguments)
    words = shlex.split((run.stdout or run.stderr).splitlines()[-1])
    assert words[:2] == ["privplat", "run"]
    assert cli(*words[1:], "--dry-run", "--attack", "inversion:linear").exit_code == 0
    return run.exit_code, words[2:]


@pytest.fixture
def eyepacs():
    names = [f"{person}_{eye}" for person in PEOPLE for eye in EYES]
    save(*(f"photos/train/{name}.jpeg" for name in names))
    Path("meta").mkdir()
    pd.DataFrame({"image": names, "level": np.arange(24) % 3}).to_csv("meta/trainLabels.csv", index=False)
    return "meta/trainLabels.csv"


@pytest.fixture
def chexpert():
    names = [f"train/patient{person:05}/study{n}/view1_frontal.jpg" for person in PEOPLE for n in (1, 2)]
    save(*(f"chexpert/{name}" for name in names))
    table = {"Path": [f"CheXpert-v1.0-small/{name}" for name in names], "Sex": ["Male", "Male", "Female", "Female"] * 6}
    pd.DataFrame(table).to_csv("chexpert/train.csv", index=False)
    return "chexpert/train.csv"


@pytest.fixture
def odir():
    """Each patient has a row for each eye, and both rows name both photos."""
    save(*(f"odir/Training Images/{person}_{eye}.jpg" for person in PEOPLE for eye in EYES))
    rows = [
        {"ID": person, "Patient Sex": ["Male", "Female"][person % 2]}
        | {"Left-Fundus": f"{person}_left.jpg", "Right-Fundus": f"{person}_right.jpg", "labels": f"['{eye[0]}']"}
        | {"filepath": f"../input/ODIR-5K/Training Images/{person}_{eye}.jpg", "filename": f"{person}_{eye}.jpg"}
        for person in PEOPLE
        for eye in EYES
    ]
    pd.DataFrame(rows).to_csv("odir/full_df.csv", index=False)
    return "odir/full_df.csv"


def test_names_without_a_suffix_are_found_under_images(eyepacs):
    found = cohort(eyepacs, images="photos", subject_pattern=r"^(\d+)_(left|right)$", hide="level")
    assert found.files[:2] == ["10_left.jpeg", "10_right.jpeg"] and found.subject_names[:3] == ["10", "10", "11"]
    assert found.images[0] == Path("photos/train/10_left.jpeg")
    assert found.labels["level"].tolist() == (np.arange(24) % 3).tolist()


def test_a_foreign_root_is_dropped_and_the_command_names_the_subjects(chexpert):
    status, words = pasted(chexpert)
    found = cohort(chexpert, subject_pattern=words[words.index("--subject-pattern") + 1])
    assert status == 0 and found.files[0] == "train/patient00010/study1/view1_frontal.jpg"
    assert set(found.subject_names) == {f"patient{person:05}" for person in PEOPLE}


def test_names_that_hold_subjects_are_a_warning_and_bar_none_found(chexpert):
    options = {"dataset": chexpert, "defense": "thumb", "attack": "attribute:linear", "hide": "Sex", "folds": 1}
    found = evaluate(**options)
    assert "--subject-pattern" in found.warnings[0] and "--subject-pattern" in privplat.inspect(chexpert)["notes"][-2]
    assert row(found.summary[0]["findings"], code="subjects-unnamed")["blocks"]
    assert not evaluate(**options, subject_pattern=".*").warnings


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("{p}_{eye}.jpeg", "{p}"),
        ("train/patient{p:05}/study{n}/view1_frontal.jpg", "patient{p:05}"),
        ("files/p1{tens}/p100{p}/s5{n}/x.jpg", "p100{p}"),
        ("images_001/{p:08}_00{n}.png", "{p:08}"),
        ("sub-{p}/anat/sub-{p}_run-{n}.png", "sub-{p}"),
        ("Ann_{letters}_000{n}.jpg", "ann_{letters}"),
        ("IMG_{p}{n}.jpg", None),
        ("202401{p}_12000{n}.jpg", None),
        ("{n}_{p}.png", None),
        ("{p}{n}_left.png", None),
    ],
)
def test_which_names_seem_to_hold_subjects(name, subject):
    cases = [
        {"p": p, "n": n, "eye": EYES[n], "tens": p // 10, "letters": "e" * p} for p in range(10, 30) for n in (0, 1)
    ]
    pattern = likely_pattern(files := [name.format(**case) for case in cases])
    assert (pattern and by_pattern(files, pattern)[0]) == (subject and [subject.format(**case) for case in cases])


def test_one_odd_name_does_not_hide_the_others_pattern():
    files = [f"{person}_{eye}.jpg" for person in PEOPLE for eye in EYES] + ["sample.jpg"]
    subjects, notes = by_pattern(files, likely_pattern(files))
    assert subjects[-3:] == ["21", "21", "sample.jpg"] and notes[0].startswith("1 names do not fit")


def test_a_row_can_name_both_eyes_and_only_a_used_column_must_agree(odir):
    both = ["file=Left-Fundus", "file=Right-Fundus"]
    found = cohort(odir, column=both, hide="Patient Sex")
    assert len(found.files) == 24 and np.bincount(found.subjects).tolist() == [2] * 12
    assert found.labels["Patient Sex"].tolist() == [1 - person % 2 for person in PEOPLE for _ in EYES]
    assert cohort(odir, column=[*both, "subject=ID"]).subject_names[:2] == ["10", "10"]
    for option in ("hide", "by"):
        with pytest.raises(InputError, match=r"listed twice, with different values of labels: line 2"):
            cohort(odir, column=both, **{option: "labels"})
    assert "cannot be used" in privplat.inspect(odir, column=both)["columns"]["labels"]["note"]


def test_inspect_finds_the_options_that_read_a_table(odir):
    table = pd.read_csv(odir).drop(columns=["filepath", "filename", "labels"]).drop_duplicates()
    table.loc[2, "Left-Fundus"] = None
    Path("odir/data.csv").write_text("ODIR, as published\n\n" + table.to_csv(index=False, sep=";"))
    save(*(f"odir/small/{person}_{eye}.jpg" for person in PEOPLE for eye in EYES), side=4)
    Path("odir/Training Images/20_left.jpg").unlink()
    Path("odir/small/20_left.jpg").unlink()
    status, words = pasted("odir/data.csv")
    assert status == 2 and words == [
        *("--dataset", "odir/data.csv", "--images", "odir/Training Images", "--skip-missing"),
        *("--column", "file=Left-Fundus", "--column", "file=Right-Fundus", "--defense", "none"),
    ]
    assert "file=file" in " ".join(pasted(odir, "--images", "odir/Training Images")[1])


def test_a_column_that_the_user_names_wins_over_a_common_name(tmp_path):
    table = pd.read_csv(make_folder(tmp_path / "data") / "labels.csv")
    table = table.rename(columns={"file": "scan", "subject": "MRN"}).assign(image="x", person="ann", subject="maths")
    table.to_csv("data/labels.csv", index=False)
    found = privplat.inspect("data", column=["file=scan", "subject=MRN"])
    assert (found["subjects"], list(found["columns"])) == (12, ["tone", "image", "person"])
    table.drop(columns="subject").rename(columns={"MRN": "patient"}).to_csv("data/labels.csv", index=False)
    assert privplat.inspect("data", column=["file=scan", "grader=person"])["subjects"] == 12


def test_missing_images_are_refused_or_left_out_and_counted(eyepacs):
    Path("photos/train/11_left.jpeg").unlink()
    with pytest.raises(InputError, match=r"1 of 24 listed images are missing: trainLabels.csv line 4 \(11_left\)"):
        cohort(eyepacs, images="photos")
    found = cohort(eyepacs, images="photos", skip_missing=True)
    assert len(found.files) == 23 and any(note.startswith("1 of 24 listed images") for note in found.notes)
    Path("empty").mkdir()
    with pytest.raises(InputError, match="24 of 24 listed images are missing"):
        cohort(eyepacs, images="empty", skip_missing=True)


@pytest.mark.parametrize(
    ("listed", "on_disk", "images", "message"),
    [
        (["1"], ["d/1.png", "d/1.jpg"], "d", "1 could be .* Give the names their suffix"),
        (["1.png"], ["d/a/1.png", "d/b/1.png"], "d", "Say where the images are"),
        (["train/1.png", "test/1.png"], ["d/1.png"], "d", "would both be"),
        (["test/1.png"], ["train/1.png"], "train", "1 of 1 listed images are missing"),
        (["test/1.png"], ["Training Images/1.png"], "Training Images", "1 of 1 listed images are missing"),
        (["1.png", "2.png"], ["d/1.png", "d/masks/2.png"], "d", r"missing: t.csv line 3 \(2.png\)"),
    ],
)
def test_a_name_is_never_given_to_a_doubtful_file(listed, on_disk, images, message):
    save(*on_disk)
    Path("t.csv").write_text("\n".join(["file", *listed]))
    with pytest.raises(InputError, match=message):
        cohort("t.csv", images=images)


def test_a_study_file_takes_the_same_options_from_its_own_folder(eyepacs):
    Path("meta/study.toml").write_text(
        "dataset = 'trainLabels.csv'\nimages = '../photos'\nskip-missing = true\nsubject-pattern = '(\\d+)_'\n"
        "defense = 'none'\nattack = 'inversion:linear'\nhide = 'pixels'\nfolds = 1\nseed = [0, 1]\nby = 'level'\n"
    )
    (summary,) = json.loads(cli("run", "meta/study.toml", "--json").stdout)["summary"]
    assert (summary["subjects"], summary["repeats"], len(summary["groups"])) == (12, [0, 1], 3)


def test_parquet_and_a_dataframe_are_the_same_data_as_csv(tmp_path):
    table = pd.read_csv(make_folder(tmp_path / "data") / "labels.csv").assign(age=[None, *range(23)])
    table.to_csv("data/labels.csv", index=False)
    table.set_index("file").to_parquet("t.parquet")
    expected = cohort("data").fingerprint
    for dataset in (
        "t.parquet",
        table,
        table.set_index("file").rename_axis(None),
        table.sample(frac=1, random_state=0),
    ):
        assert cohort(dataset, images="data").fingerprint == expected


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(["a", "A ", "b", ""])), min_size=1, max_size=12))
def test_a_repeated_file_is_one_image_with_the_label_that_its_rows_agree_on(rows):
    frame = pd.DataFrame(rows, columns=["file", "label"])
    study = make_study(None, {"dataset": frame, "defense": "none"})
    listing = Registry().one("dataset", study.dataset).load()
    said = frame.groupby("file", sort=False)["label"].agg(lambda own: {one.strip().lower() for one in own} - {""})
    assert listing.files == list(map(str, said.index)) and bool(listing.conflicts) == any(said.map(len) > 1)
    assert [one.lower() for one in listing.labels["label"]] == [min(own) if len(own) == 1 else "" for own in said]
