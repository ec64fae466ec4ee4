"""Face datasets, in their owners' layouts but filled with London's faces, and the matchers that judge them."""

import hashlib
import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, cli, evaluate, row
from facenet_pytorch import InceptionResnetV1
from PIL import Image

from privplat import InputError
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import load_cohort
from privplat.core.data.images import read_image
from privplat.plugins.models import facenet
from privplat.toolkit.faces import crop_face, square

DLIB = ROOT / "examples" / "dlib_matcher"
DLIB_WEIGHTS = Path(importlib.util.find_spec("face_recognition_models").origin).parent / "models"


def cohort(dataset, **options):
    return load_cohort(Study(dataset=dataset, **options), Registry())


def labels(data, target):
    (classes,) = [one.classes for one in data.hide + data.keep if one.name == target]
    return {file: classes[n] if n >= 0 else None for file, n in zip(data.files, data.labels[target], strict=True)}


def blank(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 50), "grey").save(path)


@pytest.fixture(scope="module")
def london(real_data):
    """Each person's gender and two photos."""
    people = {}
    for line in (real_data / "london/labels.csv").read_text().splitlines()[1:]:
        file, subject, gender, _ = line.split(",")
        people.setdefault(subject, (gender, []))[1].append(real_data / "london" / file)
    return people


def test_celeba_is_joined_by_name_in_the_official_and_kaggles_form():
    rows = [("000004.jpg", "1", "-1"), ("000002.jpg", "-1", "-1"), ("000003.jpg", "1", "1"), ("000001.jpg", "-1", "1")]
    for number in (1, 3, 4):
        blank(f"official/Img/img_align_celeba/00000{number}.jpg")
        blank(f"kaggle/img_align_celeba/img_align_celeba/00000{number}.jpg")
    Path("official/Img/img_align_celeba/._000001.jpg").touch()
    Path("official/Anno").mkdir()
    Path("official/Anno/list_attr_celeba.txt").write_text(
        "4\r\nMale Smiling \r\n" + "".join("  ".join(r) + "\r\n" for r in rows)
    )
    Path("official/Anno/identity_CelebA.txt").write_text("000001.jpg 7\n000002.jpg 8\n000003.jpg 9\n000004.jpg 7\n")
    Path("kaggle/list_attr_celeba.csv").write_text("image_id,Male,Smiling\n" + "\n".join(map(",".join, rows)) + ".0")
    official, kaggle = cohort("official"), cohort("kaggle")
    for data in (official, kaggle):
        assert labels(data, "Male") == {"000001.jpg": "no", "000003.jpg": "yes", "000004.jpg": "yes"}
        assert list(labels(data, "Smiling").values()) == ["yes", "yes", "no"]
    assert (official.subject_names, kaggle.subject_names) == (["7", "9", "7"], None)

    Path("official/Anno/list_attr_celeba.txt").write_text("4\nMale Smiling\n000001.jpg 1\n")
    with pytest.raises(InputError, match="line 3: expected a file name and 2 values"):
        cohort("official")


def test_mucts_labels_come_from_its_names():
    for name in ("i000qa-fn", "i000rb-fn", "i001se-m2", "i002qa-mg"):
        blank(f"muct/jpg/{name}.jpg")
    data = cohort("muct", hide=["gender", "glasses"])
    assert data.subject_names == ["000", "000", "001", "002"]
    assert list(labels(data, "gender").values()) == ["female", "female", "male", "male"]
    assert list(labels(data, "glasses").values()) == ["no", "no", None, "yes"]


def test_lfw_reads_its_pairs_and_leaves_unclear_genders_out():
    for name in ("Ann_0001", "Ann_0002", "Bo_0001", "Cy_0001", "Di_0001"):
        blank(f"set/lfw/{name[:-5]}/{name}.jpg")
    Path("set/female_names.txt").write_bytes(b"Ann_0001.jpg\r\nAnn_0002.jpg\r\n\r\nCy_0001.jpg\r\n")
    Path("set/male_names.txt").write_bytes(b"Bo_0001.jpg\r\nCy_0001.jpg\r\n")
    Path("set/pairs.txt").write_text("1\t2\nAnn\t2\t1\nAnn\t1\tBo\t1\nAnn\t1\tGone\t1\n")
    for path in ("set", "set/lfw"):
        data = cohort(path, split="pairs")
        assert list(labels(data, "gender").values()) == ["female", "female", "male", None, None]
        assert data.pairs.tolist() == [[1, 0], [0, 2]]
        assert [note.split()[0] for note in data.notes] == ["2", "1"]
    Path("set/male_names.txt").unlink()
    with pytest.raises(InputError, match="needs both"):
        cohort("set")


def test_fairface(real_data):
    data = cohort(real_data / "fairface", hide=["gender", "race"])
    assert (len(data.files), data.subject_names, len(data.hide[1].classes)) == (3000, None, 7)
    assert (labels(data, "gender")["train/1.jpg"], labels(data, "race")["val/3.jpg"]) == ("male", "white")


def test_a_face_is_cropped_alike_wherever_it_lies(london):
    photo = read_image(london["001"][1][0])
    scene = np.full((600, 900, 3), 128, np.uint8)
    scene[150:534, 480:864] = photo
    crops = [np.asarray(Image.fromarray(crop_face(image)).resize((16, 16)), float) for image in (photo, scene)]
    assert 100 < len(crop_face(photo)) < 300
    assert np.abs(crops[0] - crops[1]).mean() < 15
    assert crop_face(scene[:140]) is None and crop_face(photo[:8, :8]) is None


def test_a_square_that_leaves_the_image_is_padded_not_stretched():
    crop = square(np.ones((4, 6, 3), np.uint8), x=1, y=3, side=4)
    assert crop[..., 0].tolist() == [[0, 1, 1, 1]] * 3 + [[0] * 4]


@pytest.fixture
def muct(london):
    for subject, (gender, photos) in list(london.items())[:36]:
        for lighting, photo in zip("qr", photos, strict=True):
            Path("muct").mkdir(exist_ok=True)
            shutil.copyfile(photo, f"muct/i{subject}{lighting}a-{gender[0]}n.jpg")
    blank("muct/i999qa-fn.jpg")
    return "muct"


def test_the_papers_experiment_runs_with_dlib_as_a_black_box_judge(muct, brief_training):
    command = ["reproduce", "k-attribute", "--dataset", muct, "--size", 48, "--plugins-dir", DLIB]
    run = cli(*command, "--matcher", f"matcher:dlib,gallery=original,weights={DLIB_WEIGHTS}", "--json")
    output = json.loads(run.stdout)
    outcome, table_4, figure_8, attackers = output["sections"]
    assert run.exit_code == 0 and "No face was found in 1 images" in " ".join(outcome["notes"])

    # Filtered or not, the own model's answers all flipped.
    before, after = (
        np.array(
            row(output["results"], defense=name, attack="attribute:own-model", metric="confusion")["table"]["counts"]
        )
        for name in ("k-attribute:off", "k-attribute")
    )
    assert np.array_equal(before, after[:, ::-1])
    male = row([dict(zip("abcdef", line, strict=True)) for line in table_4["rows"]], b="male")
    assert male["c"].endswith(f"({before[1, 1]}/{before[1].sum()})") and male["d"] == "95.24%"
    assert male["e"] in (f"0.00% (0/{before[1, 1]})", "no images")
    assert f"leaves out {before.sum() - before.trace()} of {before.sum()}" in table_4["notes"][-1]

    assert [line[:2] for line in figure_8["rows"]] == [["matcher:dlib,gallery=original", "before"], ["", "after"]]
    assert all(one["value"] > 0.97 for one in output["results"] if one["metric"] == "auc")
    assert {"naive", "informed"} < set(attackers["header"])


@pytest.fixture(scope="module")
def made_weights(tmp_path_factory):
    """FaceNet's architecture with weights of our own, saved as the published files are."""
    torch.manual_seed(0)
    network = InceptionResnetV1().eval()
    path = tmp_path_factory.mktemp("weights") / facenet.FILES["vggface2"]
    torch.save(network.state_dict() | {"logits.weight": torch.zeros(8631, 512), "logits.bias": torch.zeros(8631)}, path)
    return network, path


def test_facenet_loads_the_named_weights_and_standardises_as_it_was_trained(made_weights):
    network, path = made_weights
    pixels = torch.randint(256, (2, 3, 160, 160), generator=torch.Generator().manual_seed(0))
    seen = []
    model = facenet.FaceNet(folder=path.parent)
    model.network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    assert torch.allclose(model.apply(pixels / 255), network((pixels - 127.5) / 128), atol=1e-5)
    assert torch.allclose(seen[0], (pixels - 127.5) / 128, atol=1e-5)


def test_facenet_downloads_only_what_matches_its_checksum(made_weights, served, monkeypatch):
    (network, path), (folder, address) = made_weights, served
    (folder / path.name).symlink_to(path)
    monkeypatch.setattr(facenet, "URL", address + "/{name}")
    with pytest.raises(InputError, match="checksum"):
        facenet.FaceNet().apply(torch.zeros(1, 3, 32, 32))
    monkeypatch.setitem(facenet.SHA256, "vggface2", hashlib.sha256(path.read_bytes()).hexdigest())
    assert torch.equal(facenet.FaceNet().network.last_linear.weight, network.last_linear.weight)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: path.write_text("<html>Quota</html>"),
        lambda path: torch.save({"a": torch.ones(1)}, path),
        lambda path: torch.save(Path("code"), path),
    ],
)
def test_a_file_that_is_not_facenets_weights_is_refused(tmp_path, save):
    save(tmp_path / "x-vggface2.pt")
    with pytest.raises(InputError, match="does not hold FaceNet's weights"):
        facenet.FaceNet(folder=tmp_path).apply(torch.zeros(1, 3, 32, 32))


def test_weights_that_cannot_be_had_fail_that_attack_alone(made_weights):
    folder = made_weights[1].parent
    attacks = [f"matcher:facenet,gallery=released,folder={folder},weights={name}" for name in facenet.FILES]
    report = evaluate(dataset="phantom:subjects=15,photos=2", defense="none", attack=attacks, hide="identity", folds=1)
    (failure,) = report.failures
    assert "Save https://" in failure and "casia-webface" in failure
    assert [one["error"] is None for one in report.summary[0]["attackers"]] == [True, False]
