import hashlib
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage, signal

from privplat import InputError
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import load_cohort
from privplat.plugins.datasets import medmnist
from privplat.plugins.datasets.phantom import photograph


def cohort(dataset, **options):
    return load_cohort(Study(dataset=dataset, **options), Registry())


def names(targets):
    return [target.name for target in targets]


@pytest.mark.parametrize("inside", ["", "regular_fundus_images"])
def test_deepdrid(real_data, inside):
    data = cohort(real_data / "deepdrid" / inside)
    assert (len(data.files), len(set(data.subjects))) == (1600, 400)
    assert (names(data.hide), names(data.keep)) == (["pixels", "identity"], ["grade"])
    tables = pd.concat(map(pd.read_csv, (real_data / "deepdrid").rglob("*.csv"))).set_index("image_id")
    grades = tables.left_eye_DR_Level.fillna(tables.right_eye_DR_Level)
    assert data.labels["grade"].tolist() == grades[[image.stem for image in data.images]].tolist()


def test_deepdrids_eye_follows_the_file_not_the_grades_column(real_data):
    data = cohort(real_data / "deepdrid", hide=["eye", "quality"])
    eyes = {image.stem: data.hide[0].classes[eye] for image, eye in zip(data.images, data.labels["eye"], strict=True)}
    assert (eyes["1_l1"], eyes["1_r1"], eyes["56_r3"], eyes["56_l3"]) == ("left", "right", "right", "left")
    assert Counter(data.labels["quality"].tolist()) == {0: 842, 1: 758}


def test_deepdrid_files_may_lack_the_patient_prefix(real_data, tmp_path):
    part = real_data / "deepdrid/regular_fundus_images/regular-fundus-validation"
    copy = shutil.copytree(part, tmp_path / "part", copy_function=shutil.copyfile)
    (copy / "Images/265").chmod(0o700)
    (copy / "Images/265/265_l1.jpg").rename(copy / "Images/265/l1.jpg")
    assert cohort(copy).fingerprint == cohort(part).fingerprint
    (copy / "Images/265/l1.jpg").unlink()
    with pytest.raises(InputError, match=r"images are missing: .* line 2 .*265_l1\.jpg"):
        cohort(copy)


def test_rfmid_with_its_official_tables(real_data, tmp_path):
    (tmp_path / "2. Groundtruths").mkdir()
    Image.new("RGB", (6, 4)).save(tmp_path / "blank.png")
    expected = {}
    for letter, part in zip("abc", ["Training", "Validation", "Testing"], strict=True):
        table = real_data / "rfmid-labels" / f"RFMiD_{part}_Labels.csv"
        shutil.copy(table, tmp_path / "2. Groundtruths" / f"{letter}. {table.name}")
        (folder := tmp_path / "1. Original Images" / f"{letter}. {part} Set").mkdir(parents=True)
        for number, risk in pd.read_csv(table)[["ID", "Disease_Risk"]].values:
            (folder / f"{number}.png").hardlink_to(tmp_path / "blank.png")
            expected[folder / f"{number}.png"] = risk
    data = cohort(tmp_path)
    assert len(expected) == 3200
    assert dict(zip(data.images, data.labels["Disease_Risk"], strict=True)) == expected
    assert names(data.keep) == ["Disease_Risk"]
    assert any("roles may share people" in note for note in data.notes)
    assert cohort(tmp_path, hide="DR").hide[0].classes == ("0", "1")


def test_rfmid_without_images_says_where_they_belong(real_data):
    with pytest.raises(InputError, match=r"1\. Original Images/a\. Training Set"):
        cohort(real_data / "rfmid-labels")


@pytest.mark.parametrize("inside", ["", "retinamnist.npz"])
def test_retinamnist(real_data, inside):
    data = cohort(real_data / "retinamnist" / inside)
    assert (len(data.files), data.size, data.keep[0].classes) == (1600, 28, tuple("01234"))
    official = np.load(real_data / "retinamnist/retinamnist.npz")
    position = data.files.index("val/000007")
    assert np.array_equal(data.images[position], official["val_images"][7])
    assert data.labels["grade"][position] == official["val_labels"][7, 0]


def test_the_recorded_checksum_is_the_official_files(real_data):
    official = (real_data / "retinamnist/retinamnist.npz").read_bytes()
    assert hashlib.md5(official).hexdigest() == medmnist.RETINAMNIST_MD5[28]


def test_london_is_a_plain_folder(real_data):
    data = cohort(real_data / "london", hide="gender", keep="expression")
    assert (len(data.files), len(set(data.subjects)), data.hide[0].classes) == (204, 102, ("female", "male"))


def write_npz(path, **changes):
    arrays = {f"{part}_images": np.zeros((4, 28, 28), np.uint8) for part in medmnist.PARTS}
    arrays |= {f"{part}_labels": np.arange(4)[:, None] % 2 for part in medmnist.PARTS}
    np.savez(path, **{name: array for name, array in (arrays | changes).items() if array is not None})
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"val_labels": np.array([{"a": 1}] * 4)}, "not a MedMNIST file"),
        ({"val_labels": None}, "val_labels"),
        ({"val_labels": np.zeros((3, 1))}, "4 images but 3 labels"),
        ({"val_images": np.zeros((4, 28, 28, 28), np.uint8)}, "2D images"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        cohort(write_npz(tmp_path / "a.npz", **changes))


@pytest.fixture
def mirror(served, monkeypatch):
    """Stands for RetinaMNIST's host."""
    folder, address = served
    file = write_npz(folder / "retinamnist.npz")
    monkeypatch.setattr(medmnist, "RETINAMNIST_URL", address + "/{name}")
    monkeypatch.setitem(medmnist.RETINAMNIST_MD5, 28, hashlib.md5(file.read_bytes()).hexdigest())
    return file


def test_retinamnist_downloads_once(mirror):
    first = cohort("retinamnist")
    mirror.unlink()
    assert (len(first.files), names(first.keep)) == (12, ["grade"])
    assert cohort("retinamnist").fingerprint == first.fingerprint


@pytest.mark.parametrize(("page", "message"), [("<html>Quota</html>", "checksum"), (None, "HTTPError")])
def test_a_bad_download_is_not_kept(mirror, tmp_path, page, message):
    mirror.write_text(page) if page else mirror.unlink()
    with pytest.raises(InputError, match=message):
        cohort("retinamnist")
    assert not list((tmp_path / "downloads").glob("*"))


def test_phantom_photos_of_one_subject_share_their_vessels():
    def vessels(subject, photo):
        red = photograph(subject, photo)[40:152, 40:152, 0].astype(float)
        detail = ndimage.gaussian_filter(red, 2) - ndimage.gaussian_filter(red, 5)
        return detail / np.linalg.norm(detail)

    healthy = range(0, 40, 5)  # No lesions, so only vessels tell them apart.
    gallery = [vessels(subject, 0) for subject in healthy]
    matches = [np.argmax([signal.correlate(vessels(one, 2), known).max() for known in gallery]) for one in healthy]
    assert np.mean(matches == np.arange(8)) >= 0.75


def test_phantom_lesions_grow_with_the_grade():
    def yellow(subject):
        pixels = photograph(subject, 0).astype(float)
        return (pixels[..., 1] > 0.8 * pixels[..., 0] + 1).sum()

    areas = [np.mean([yellow(grade + 5 * n) for n in range(4)]) for grade in range(5)]
    assert areas == sorted(areas)


def test_an_unknown_dataset_gets_a_useful_message(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'phantom'"):
        cohort("fantom")
    with pytest.raises(InputError, match="does not exist"):
        cohort(tmp_path / "gone")
    with pytest.raises(InputError, match=r"(?s)no known layout.*a table of their labels"):
        cohort(tmp_path)
