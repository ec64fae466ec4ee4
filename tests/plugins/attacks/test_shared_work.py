"""The quick forms of the shallow attackers, against scikit-learn's and against planted leaks."""

import numpy as np
import pytest
from conftest import evaluate
from sklearn import linear_model, neighbors, svm

from privplat.plugins.models.linear_head import LinearHead
from privplat.toolkit import columns, kernels, search
from privplat.toolkit.classifiers import balanced
from privplat.toolkit.logistic import LogisticPath


def sample(classes, rows=300, width=12):
    rng = np.random.default_rng(classes)
    labels = np.minimum(rng.integers(classes + 1, size=rows), classes - 1)
    return rng.normal(size=(rows, width)) * np.geomspace(3, 0.01, width) + 0.3 * labels[:, None] * 0.5 ** np.arange(
        width
    ), labels


@pytest.mark.parametrize("classes", [2, 4])
def test_the_path_of_penalties_gives_scikit_learns_chances(classes):
    (x, y), path = sample(classes), LogisticPath(1)
    for path.C in (0.01, 1, 100):
        theirs = linear_model.LogisticRegression(C=path.C, class_weight="balanced", tol=1e-9, max_iter=5000).fit(x, y)
        assert path.fit(x, y, balanced(y)).predict_proba(x) == pytest.approx(theirs.predict_proba(x), abs=5e-3)


def test_shared_distances_give_scikit_learns_margins_and_neighbours():
    (x, y), settings = sample(3), [(1, 0.1), (10, 0.02)]
    own, labels, unseen = x[:200], y[:200], x[200:]
    found = kernels.svm_margins(own, labels, balanced(labels), unseen, settings, final=True)
    for (strength, gamma), ours in zip(settings, found, strict=True):
        theirs = svm.SVC(C=strength, gamma=gamma, class_weight="balanced").fit(own, labels)
        assert ours == pytest.approx(theirs.decision_function(unseen), abs=1e-2)
    for metric in ("euclidean", "cosine"):
        theirs = neighbors.NearestNeighbors(metric=metric).fit(own).kneighbors(unseen)[1]
        assert (kernels.nearest(unseen, own, 5, metric == "cosine") == theirs).all()


def test_screening_keeps_a_shift_a_spread_a_band_and_a_product_among_thousands_of_columns():
    rng = np.random.default_rng(0)
    y, x = rng.integers(2, size=400), rng.normal(size=(400, 3000)).astype(np.float32)
    x[:, 5] += 0.8 * (y - 0.5)
    x[:, 900] *= np.where(y, 1.3, 0.6)
    x[:, 2000] = np.where(y, rng.uniform(0.4, 1, 400), x[:, 2000])
    x[:, 2900] = np.abs(x[:, 2900]) * np.sign(x[:, 40]) * (2 * y - 1)
    assert {5, 900, 2000} <= set(columns.telling_columns(x, np.eye(2)[y], 6))
    x[:, 2000] = 0
    ((product, _),) = columns.Products()(x, y[:, None], x, [1])
    assert (product[:, 0] == x[:, 40] * x[:, 2900]).all()


def test_a_race_drops_only_the_beaten_and_gives_each_output_its_own_winner():
    rng, met = np.random.default_rng(0), []

    def merits(candidates, rows, held):
        met.append([one["a"] for one in candidates])
        assert not set(rows // 2) & set(held // 2)
        return np.array([[one["a"] == 1, one["a"] == 2] for one in candidates])[:, None] + rng.normal(
            size=(len(held), 1)
        )

    best = search.race({"a": [0, 1, 2]}, np.arange(600) // 2, np.ones(600), 0, merits, outputs=2)
    assert (best, met) == ([{"a": 1}, {"a": 2}], [[0, 1, 2], [1, 2], [1, 2]])


def test_with_a_rare_class_no_setting_drops_out_before_the_last_fold():
    labels, met = (np.arange(3000) < 4).astype(int), []

    def merits(candidates, rows, held):
        met.append(len(candidates))
        return np.stack([labels[held] == 0, (labels[held] == 1) | (held % 20 > 0)])[..., None]

    grid = {"finds_the_rare": [False, True]}
    assert search.race(grid, np.arange(3000), balanced(labels), 0, merits, costly=True) == [{"finds_the_rare": True}]
    assert met == [2, 2, 2]


def test_the_plain_attacker_is_fitted_once_for_all_defenses_that_release_images(monkeypatch):
    fits, fit = [], LinearHead.fit
    monkeypatch.setattr(LinearHead, "fit", lambda self, data: fits.append(data.images.shape[1:]) or fit(self, data))
    study = {"attack": "attribute:plain", "keep": "eye", "folds": 1}
    evaluate(defense=["blur", "noise", "pca:dims=4"], **study)
    evaluate(defense=["jpeg", "pca:dims=4+noise"], **study)
    assert [shape for shape in fits if len(shape) == 3] == [(3, 16, 16)] and (4,) in fits
