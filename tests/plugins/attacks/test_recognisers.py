"""Faces meet a recogniser unasked. The recognisers' weights are made here, and dlib judges the alignment."""

import importlib.util
import os
from pathlib import Path

import dlib
import numpy as np
import onnx
import pooch
import pytest
import torch
from conftest import evaluate
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from second_device import DEVICE, SecondDevice

import privplat
from privplat import Context, Dataset, Defense, Examples, InputError, Listing, Rows, Target, Task
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.config.suite import Suite
from privplat.core.data import faces
from privplat.core.data.cohort import load_cohort
from privplat.core.engine import weights
from privplat.core.engine.keys import digest
from privplat.plugins.attacks.recognisers import ArcFaceMatcher, FaceNetMatcher
from privplat.plugins.models.arcface import ArcFace, Feed
from privplat.toolkit import alignment, files

DLIB = Path(importlib.util.find_spec("face_recognition_models").origin).parent / "models"
STUDY = {"defense": "none", "hide": "identity", "metric": "auc", "folds": 1}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """The downloads that were tried. All fail."""
    tried = []

    def refuse(what, *arguments):
        tried.append(what)
        raise ConnectionError

    monkeypatch.setattr(pooch, "retrieve", refuse)
    monkeypatch.setattr(files.huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(files.huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    return tried


def portraits(real_data, count, pose="neutral"):
    return [Image.open(file) for file in sorted((real_data / f"london/{pose}_front").glob("*.jpg"))[:count]]


def scattered(photos, side, smallest, seed=0):
    """Each photo turned, shrunk and put somewhere on a grey square."""
    rng, scenes = np.random.default_rng(seed), []
    for photo in photos:
        size, scene = round(smallest * rng.uniform(1, 1.3)), Image.new("RGB", (side, side), "grey")
        small = photo.rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC).resize((size, size))
        scene.paste(small, tuple(rng.integers(side - size, size=2)))
        scenes.append(np.asarray(scene))
    return np.stack(scenes)


def rows(pixels):
    return Rows(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)))


def recogniser(path, black=-1, white=1, bgr=False, batch="n", last=False):
    """A face's red channel, at 8 x 8. Values outside the range that it expects are lost."""
    mix = np.zeros((1, 3, 1, 1), np.float32)
    mix[0, 2 * bgr] = 1
    span = white - black
    values = {"low": black + span / 100, "high": white, "mix": mix, "step": span / 32, "middle": black + span / 2}
    nodes = [
        helper.make_node("Transpose", ["in"], ["a"], perm=[0, 3, 1, 2] if last else [0, 1, 2, 3]),
        helper.make_node("Clip", ["a", "low", "high"], ["b"]),
        helper.make_node("Conv", ["b", "mix"], ["c"]),
        helper.make_node("AveragePool", ["c"], ["d"], kernel_shape=[14, 14], strides=[14, 14]),
        helper.make_node("Sub", ["d", "middle"], ["e"]),
        helper.make_node("Div", ["e", "step"], ["f"]),
        helper.make_node("Round", ["f"], ["g"]),
        helper.make_node("Flatten", ["g"], ["out"]),
    ]
    shapes = {"in": [batch, 112, 112, 3] if last else [batch, 3, 112, 112], "out": [batch, 64]}
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in shapes.items()]
    constants = [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in values.items()]
    graph = helper.make_graph(nodes, "recogniser", *ends, constants)
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return Path(path)


class Patterns(Dataset):
    """Stands for aligned faces. Only the red channel tells who it is."""

    name = "patterns"

    people: int = 45

    def load(self):
        rng, subjects = np.random.default_rng(0), np.arange(2 * self.people) // 2
        pixels = rng.integers(40, 216, (len(subjects), 8, 8, 3))
        pixels[..., 0] = pixels[2 * subjects, ..., 0] + rng.integers(-9, 10, (len(subjects), 8, 8))
        images = list(pixels.astype(np.uint8).repeat(2, 1).repeat(2, 2))
        return Listing([f"{n:04}" for n in range(len(images))], images, list(map(str, subjects)), faces=True)


class Grey(Defense):
    name = "all-grey"

    def release(self, images):
        return torch.full_like(images, 0.5)


def study(**options):
    report = evaluate(**STUDY | {"dataset": Patterns()} | options)
    assert not report.failures
    return report.summary[0], {one["code"]: one for one in report.summary[0]["findings"]}


def test_a_plain_folder_of_faces_is_noticed_and_not_cropped(real_data):
    def cohort(name, audit=True, **options):
        return load_cohort(Study(dataset=real_data / name, limit=60, **options), Registry(), audit=audit)

    london = cohort("london", hide="identity")
    suite = {one.full_name() for one in Suite.standard(Registry()).aimed_at(london.hide[0], "hide")}
    assert {"matcher:facenet", "matcher:arcface"} <= suite
    plain = cohort("london", audit=False, hide="identity")
    assert (london.crop, london.faces, london.fingerprint) == (None, False, plain.fingerprint)
    assert not plain.hide[0].faces
    assert not cohort("deepdrid", hide="identity").hide[0].faces


def test_small_faces_count_and_small_retinas_do_not(real_data):
    def noticed(images):
        return faces.shows_faces(Listing([f"{n:04}" for n in range(len(images))], list(images)))

    assert noticed(scattered(portraits(real_data, 6), 800, 90))
    assert not noticed(np.load(real_data / "retinamnist/retinamnist.npz")["val_images"])


def test_dlib_finds_aligned_faces_on_the_template(real_data):
    images = rows(scattered(portraits(real_data, 5), 224, 130))[:]
    found = alignment.aligned(images, alignment.Landmarks(images)(images))
    predictor = dlib.shape_predictor(str(DLIB / "shape_predictor_68_face_landmarks.dat"))
    for face in (255 * found).byte().permute(0, 2, 3, 1).contiguous().numpy():
        marks = np.array([(one.x, one.y) for one in predictor(face, dlib.rectangle(12, 26, 100, 114)).parts()])
        points = [marks[36:42].mean(0), marks[42:48].mean(0), marks[30], marks[48], marks[54]]
        assert np.linalg.norm(points - alignment.TEMPLATE, axis=1).mean() < 4


def test_alignment_undoes_a_known_turn_exactly():
    face = torch.rand(1, 3, 112, 112, generator=torch.Generator().manual_seed(0))
    scene = face.rot90(1, (2, 3))
    x, y = alignment.WHOLE.T
    assert torch.allclose(alignment.aligned(scene, np.stack([y, 1 - x], 1)), face, atol=1e-4)


def test_faces_stay_on_their_device():
    with SecondDevice():
        images = torch.rand(2, 3, 32, 32, device=DEVICE)
        found = alignment.aligned(images, alignment.Landmarks(images)(images))
        assert ArcFace(file=recogniser("own.onnx")).apply(found).device == images.device


def rank_1(originals, releases):
    """Of an attacker who learns from the first half of the people, each of whom has two photos in a row."""
    half, attack = len(originals) // 2, ArcFaceMatcher(file=recogniser("own.onnx"), gallery="original")
    attack.context, attack.models = Context(), attack.uses([], [])
    learn = Examples(rows(originals[:half]), np.arange(half) // 2)
    probes, gallery = rows(releases[half + 1 :: 2]), rows(originals[half::2])
    task = Task(Target("identity", "identity"), learn, rows(releases[:half]), probes, None, None, gallery=gallery)
    return (attack.guess(task).argmax(1) == torch.arange(half // 2)).float().mean()


def test_faces_are_linked_wherever_they_lie(real_data):
    scenes = scattered([photo for photo in portraits(real_data, 10) for _ in range(2)], 160, 100)
    assert rank_1(scenes, scenes) == 1


def test_a_release_that_defeats_the_detector_is_linked_all_the_same(real_data):
    photos = [photo.resize((96, 96)) for photo in portraits(real_data, 10) for _ in range(2)]
    originals = np.pad(np.stack(photos), ((0, 0), (0, 64), (64, 0), (0, 0)))
    # The made recogniser reads only red. The face drowns in the other colours, and the rest of the picture changes.
    rng, releases = np.random.default_rng(0), originals.copy()
    releases[..., 1:] = rng.integers(2, size=(20, 20, 20, 2)).repeat(8, 1).repeat(8, 2) * 255
    releases[:, 96:, :, 0] = rng.integers(256, size=(20, 1, 1))
    landmarks = alignment.Landmarks(rows(originals[:6])[:])
    assert (landmarks(rows(releases[:6])[:]) == landmarks.usual).all((1, 2)).any()
    assert rank_1(originals, releases) == 1


@pytest.mark.parametrize(
    ("feed", "layout"),
    [(Feed(-1, 1, False), {}), (Feed(0, 255, True), {"batch": 1}), (Feed(0, 1, True), {"last": True})],
)
def test_a_file_is_fed_as_it_expects(feed, layout):
    file = recogniser("own.onnx", *feed, **layout)
    summary, _ = study(attack=f"matcher:arcface,gallery=original,file={file}")
    assert summary["score"] > 0.99


def test_without_weights_the_verdict_says_so_until_a_file_is_placed(offline):
    attacks = ["matcher:facenet", "matcher:arcface", "matcher:learned,gallery=released"]
    summary, found = study(attack=attacks, defense=Grey(), folds=2)
    assert len(offline) == 2
    assert found["no-face-recogniser"]["blocks"] and "no face recogniser" in summary["reason"]
    assert "arcface.onnx" in found["no-face-recogniser"]["remedy"]

    recogniser(Path(os.environ["PRIVPLAT_DOWNLOADS"]) / "arcface.onnx")
    summary, found = study(attack=attacks, defense=Grey(), folds=2)
    assert "no-face-recogniser" not in found and "matcher:facenet" in found["attack-lacked-input"]["message"]
    assert "matcher:arcface,gallery=original" in {one["attack"] for one in summary["attackers"]}
    assert "arcface" not in str(privplat.summary()["flags"][0])


def test_recognisers_that_were_left_out_are_named_once():
    summary, found = study(attack="matcher:learned,gallery=released", defense=Grey())
    assert "partial-suite" in found and "no-face-recogniser" not in found
    assert "matcher:arcface,gallery=original" in summary["missing"]


def test_one_recogniser_is_enough_for_none_found(monkeypatch):
    suite = [FaceNetMatcher(), ArcFaceMatcher(gallery="original"), Registry().one("attack", "matcher:learned")]
    monkeypatch.setattr(Suite, "standard", lambda registry: Suite("standard", 1, suite))
    options = {"dataset": Patterns(people=120), "defense": Grey(), "max_leak": 0.5}
    summary, found = study(**options)
    assert summary["verdict"] == "inconclusive"
    assert [code for code, one in found.items() if one["blocks"]] == ["no-face-recogniser"]
    recogniser(Path(os.environ["PRIVPLAT_DOWNLOADS"]) / "arcface.onnx")
    assert study(**options)[0]["verdict"] == "none-found"


def test_the_default_comes_from_the_hub_and_its_content_is_tracked(monkeypatch):
    file, asked, used = recogniser("hub.onnx"), [], {}
    monkeypatch.setattr(files.huggingface_hub, "hf_hub_download", lambda *name: asked.append(name) or str(file))
    monkeypatch.setattr(weights.huggingface_hub, "try_to_load_from_cache", lambda *name, revision: str(file))
    with weights.recorded(used):
        assert ArcFace().apply(torch.ones(3, 3, 50, 50)).tolist() == [[16] * 64] * 3
    assert asked == [("fal/AuraFace-v1", "glintr100.onnx")]
    assert used == {"fal/AuraFace-v1:glintr100.onnx": digest(file)}


def test_a_bad_file_that_the_user_names_is_an_error():
    with pytest.raises(InputError, match=r"gone\.onnx does not exist"):
        study(attack="matcher:arcface,file=gone.onnx")
    Path("bad.onnx").write_text("<html>")
    report = evaluate(**STUDY | {"dataset": Patterns()}, attack="matcher:arcface,gallery=original,file=bad.onnx")
    assert "bad.onnx is not an ONNX model" in report.failures[0]
