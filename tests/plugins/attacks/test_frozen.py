"""Attackers on frozen features and on reconstructions. Unless a test is marked, thumbnails stand for the features."""

import numpy as np
import pytest
import torch
from conftest import evaluate, row, scores, stored
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale
from test_identity import People

from privplat import Attack, Dataset, Listing, Rows, Stored, Vectors, api
from privplat.toolkit import heads

NEGATIVE = {"defense": lambda images: 1 - images, "folds": 1}


def test_the_head_is_ridge_regression_and_judges_each_row_by_a_fit_without_it(monkeypatch):
    rng = np.random.default_rng(0)
    x = scale(rng.normal(size=(60, 8))).astype(np.float32)
    y = x[:, :1] + rng.normal(size=(60, 1))
    monkeypatch.setattr(heads, "PENALTIES", [0.1])
    _, guessed = heads.ridge_head(Rows(x), y, np.arange(60), Rows(x[:9] / 2), 0)
    np.testing.assert_allclose(guessed[:, 0] + y.mean(), Ridge(6).fit(x, y[:, 0]).predict(x[:9] / 2), atol=1e-4)
    wide, noise = rng.normal(size=(60, 400)).astype(np.float32), rng.normal(size=(60, 1))
    unseen, fitted = heads.ridge_head(Rows(wide), noise, np.arange(60), Rows(wide), 0)
    assert np.corrcoef(fitted.T, noise.T)[0, 1] > 0.95 and abs(np.corrcoef(unseen.T, noise.T)[0, 1]) < 0.35


@pytest.mark.parametrize(("family", "hide"), [("attribute", "tone"), ("regression", "level")])
def test_a_negative_fools_the_naive_head_and_neither_the_informed_one_nor_a_restorer(family, hide):
    class Levels(Dataset):
        name = "levels"

        def load(self):
            rng = np.random.default_rng(0)
            level = rng.integers(20, 200, 90)
            images = (level[:, None, None, None] + rng.integers(0, 20, (90, 16, 16, 3))).astype(np.uint8)
            labels = {"level": [*map(str, level)], "tone": ["light" if one > 110 else "dark" for one in level]}
            return Listing([f"{n:02}" for n in range(90)], list(images), None, labels)

    attacks = [f"{family}:frozen{way},view=pretrained:clip" for way in ("", "-naive")]
    attacks.append(f"{family}:frozen-restored,view=pretrained:clip,restored_by=inversion:linear")
    report = evaluate(dataset=Levels(), attack=attacks, hide=hide, kind="level=quantity", **NEGATIVE)
    informed, naive, restored = scores(report.summary[0]).values()
    assert informed > 0.8 and naive < -0.8 and restored > 0.8


def test_every_frozen_matcher_but_the_naive_one_links_negatives():
    ways = ("frozen", "frozen-naive", "frozen-restored,restored_by=inversion:linear")
    attacks = [f"matcher:{way},view=pretrained:dinov2" for way in ways]
    found = scores(evaluate(dataset=People(), attack=attacks, hide="identity", metric="auc", **NEGATIVE).summary[0])
    original, released, naive, restored = found.values()
    assert min(original, released, restored) > 0.9 and naive < 0


def test_an_informed_attacker_learns_from_reconstructions_of_people_whom_the_restorer_never_saw():
    class Remembers(Attack):
        name = "remembers"
        targets = ("label",)

        def guess(self, task):
            # `nearest` answers with an image that it learned from, so it would give these back exactly.
            assert (task.learn_release[:] - task.learn.images[:]).flatten(1).abs().amax(1).min() > 0
            return torch.zeros(len(task.victims), 2)

    report = evaluate(defense="thumb", attack=Remembers(restored_by="inversion:nearest"), hide="eye", folds=1)
    assert not report.failures and report.summary[0]["attackers"][0]["error"] is None


def test_all_targets_share_one_restorer_and_an_unchanged_release_shares_the_view_of_the_originals():
    attacks = ["inversion:strong", "attribute:frozen-restored", "matcher:frozen-restored"]
    listed = api.dry_run(defense="pca", attack=attacks, hide=["pixels", "eye", "identity"], size=16, folds=1)
    assert sum(step.startswith("inversion:strong on") for step in listed["compute"] + listed["if_it_fits"]) == 1

    study = {"attack": "attribute:frozen-naive,view=pretrained:clip", "hide": "eye", "folds": 1}
    evaluate(defense="blur", **study)
    evaluate(defense="none", attack="attribute:linear", hide="eye", folds=1)
    small = {"dataset": "phantom:subjects=30,photos=2", "size": 16, "device": "cpu"}
    assert "apply pretrained:clip" not in api.dry_run(defense="none", **small, **study)["compute"]


def test_grades_are_read_better_as_an_order_than_as_classes():
    rng = np.random.default_rng(0)
    grade = rng.integers(5, size=450)
    vectors = rng.normal(size=(450, 100)) + 0.12 * grade[:, None]
    report = evaluate(**stored(vectors, grade=grade), attack=["attribute:ordinal", "attribute:svm"], keep="grade")
    ordinal, unordered = (row(report.results, attack=f"attribute:{one}", metric="kappa") for one in ("ordinal", "svm"))
    assert ordinal["value"] > 0.75 and ordinal["value"] > unordered["value"]


def test_a_gallery_is_mapped_to_noisy_vectors_that_the_attacker_cannot_make():
    rng, people = np.random.default_rng(0), np.arange(300).repeat(2)
    colours, files = rng.integers(0, 256, (300, 2, 2, 3), np.uint8)[people], [f"{n:03}" for n in range(600)]

    class Quarters(Dataset):
        name = "quarters"

        def load(self):
            return Listing(files, list(colours.repeat(8, 1).repeat(8, 2)), [*map(str, people)])

    class Noisy(Stored):
        name = "noisy"

        def read(self):
            noise = 1.5 * np.random.default_rng(1).normal(size=(600, 12))
            return Vectors(files, scale(colours.reshape(600, -1).astype(float)) + noise, private=("names", "order"))

    attacks = ["matcher:mapped", "matcher:cosine,gallery=released"]
    study = {"dataset": Quarters(), "attack": attacks, "hide": "identity", "metric": "auc", "folds": 1}
    found = scores(evaluate(defense=Noisy(), **study).summary[0])
    assert found["matcher:mapped"] > found["matcher:cosine,gallery=released"] + 0.05


@pytest.mark.foundation
def test_the_real_models_tell_gender_from_a_few_faces(real_data):
    study = {"dataset": real_data / "fairface", "limit": 150, "size": 64, "folds": 1, "metric": "accuracy"}
    found = scores(evaluate(defense="none", attack="attribute:frozen", keep="gender", **study).summary[0])
    assert found["attribute:frozen,view=pretrained:clip"] > 0.6
    assert found["attribute:frozen,view=pretrained:dinov2"] > 0.25
