"""Known answers for the attackers that are built around a network. A fixed function stands in for a borrowed one."""

import pytest
import torch
import torch.nn.functional as F
from conftest import evaluate, scores
from test_identity import People

from privplat import Defense, Model
from privplat.plugins.attacks.attribute_images import Naive
from privplat.plugins.attacks.matcher import Trained
from privplat.plugins.models.facenet import FaceNet

CHECKS = (torch.arange(16)[:, None] + torch.arange(16)) % 2 * 2.0 - 1


class Sampled(Model):
    """One pixel of each block, so that the finest detail can mislead it."""

    name = "sampled"

    def apply(self, images):
        pixels = images[:, :, 1::4, 1::4].flatten(1)
        return pixels - pixels.mean(1, keepdim=True)


class Lightness(Model):
    name = "lightness"

    def apply(self, images):
        lightness = 200 * (images[:, :, 1::4, 1::4].mean((1, 2, 3)) - 0.5)
        return torch.stack([-lightness, lightness], 1)


class Chequered(Defense):
    """A faint copy, under a fine pattern of random strength."""

    name = "chequered"

    def release(self, images):
        strength = F.interpolate(2 * torch.rand(len(images), 3, 4, 4) - 1, 16)
        return 0.5 + 0.05 * (images - 0.5) + 0.45 * strength * CHECKS


def found(attack, hide, **study):
    report = evaluate(attack=attack, hide=hide, folds=1, metric="auc" if hide == "identity" else "accuracy", **study)
    assert not report.failures
    return list(scores(report.summary[0]).values())


def test_a_matcher_that_is_misled_links_everyone_once_the_release_is_purified_or_restored(monkeypatch):
    monkeypatch.setattr(Trained, "uses", lambda *_: {"embedder": Sampled()})
    study = {"dataset": People(), "hide": "identity"}
    misled, purified = found(["matcher:trained,gallery=original", "matcher:purified"], defense=Chequered, **study)
    assert misled < 0.4 and purified > 0.85
    assert found("matcher:restored", defense="thumb", **study)[0] > 0.95


def test_a_classifier_that_is_misled_reads_the_label_once_the_release_is_purified(monkeypatch):
    monkeypatch.setattr(Naive, "uses", lambda *_: {"classifier": Lightness()})
    misled, purified = found(["attribute:naive", "attribute:purified"], "tone", dataset="tones", defense=Chequered)
    assert misled < 0.6 and purified > 0.9


def test_facenet_links_whom_its_network_tells_apart(monkeypatch):
    monkeypatch.setattr(FaceNet, "network", staticmethod(lambda faces: F.adaptive_avg_pool2d(faces, 4).flatten(1)))
    assert found("matcher:facenet", "identity", dataset=People(), defense="none") == [1, 1, 1]  # And restored.


def test_the_plain_cosine_links_vectors_that_nothing_disturbed():
    assert found("matcher:plain", "identity", dataset=People(), defense="thumb") == [1]


@pytest.mark.parametrize("attack", ["attribute:components", "attribute:informed"])
def test_an_informed_classifier_reads_a_label_that_the_release_inverts(attack):
    assert found(attack, "tone", dataset="tones", defense="negative")[0] > 0.9


def test_a_release_that_is_taken_as_it_is_scores_by_its_distance_from_the_original():
    same, opposite = evaluate(dataset="tones", defense=["none", "negative"], attack="as-is", folds=1).summary
    # A negative lies twice as far from the original as the mean image does, for four times the floor's error.
    assert [scores(same)["as-is"], scores(opposite)["as-is"]] == pytest.approx([1, -3], abs=0.15)


def test_a_briefly_tuned_network_reads_a_plain_label_once_its_batch_norm_is_frozen():
    attack = "attribute:informed,backbone=mobilenetv3_small_100.lamb_in1k"
    assert evaluate(dataset="tones", defense="negative", hide="tone", folds=1, attack=attack).summary[0]["score"] > 0.9
