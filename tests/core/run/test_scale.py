"""What changes for large data, with the thresholds lowered, against the exact answers."""

import numpy as np
import pytest
import torch
from conftest import evaluate, row, stored
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition, linear_model, metrics, svm

from privplat import Attack, Examples, Rows, Target, Task
from privplat.core.interface import memory
from privplat.plugins.attacks.discriminant import Discriminant
from privplat.targets import pairs
from privplat.toolkit import kernels, linear, principal
from privplat.toolkit.batches import each


def test_large_arrays_lie_in_files_and_change_no_result(monkeypatch):
    study = {"defense": ["pca:dims=4", "k-same:k=2"], "hide": ["pixels", "eye", "membership"], "folds": 1}
    study["attack"] = ["inversion:linear", "inversion:decoder,epochs=1", "attribute:linear", "membership:threshold"]
    small = evaluate(store="small", **study)
    monkeypatch.setattr(memory, "LARGE_BYTES", 1000)
    assert isinstance(memory.blank([1000], np.uint8).base, np.memmap)
    assert [one["value"] for one in evaluate(**study).results] == [one["value"] for one in small.results]
    images = torch.rand(300, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    assert torch.equal(joined := each(torch.clone, images), images) and joined.stride() == images.stride()


@pytest.mark.parametrize("shape", [(40, 90), (90, 40), (400, 90)])
def test_principal_axes_agree_with_scikit_learn_also_where_rows_are_mixed(shape, monkeypatch):
    monkeypatch.setattr(principal, "EXACT_ROWS", 50)
    monkeypatch.setattr(principal, "EXACT_COLUMNS", 60)
    x = np.random.default_rng(0).normal(size=shape) * 0.8 ** np.arange(shape[1])
    span = principal.Span(Rows(x := x - x.mean(0)), torch.Tensor.double, 5)
    oracle = decomposition.PCA(5, svd_solver="full").fit(x)
    assert np.abs(oracle.components_ @ span.axes.numpy()) == pytest.approx(np.eye(5), abs=1e-3)
    assert span(Rows(x)).std(0, correction=0).tolist() == pytest.approx(span.spread.tolist(), rel=1e-5)


def test_ridge_on_many_rows_is_exact_but_for_its_estimate_of_the_error(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 20))
    y = x @ rng.normal(size=(20, 400)) + 6 * rng.normal(size=(300, 400))
    masks = [torch.tensor(mask) for mask in linear.subject_folds(np.arange(300), 5, 0)]
    exact = linear.Ridge(torch.tensor(x), torch.tensor(y), masks)
    monkeypatch.setattr(linear, "EXACT_ROWS", 100)
    ours = linear.Ridge(torch.tensor(x), torch.tensor(y), masks)
    assert (ours.penalty, ours.error) == (exact.penalty, pytest.approx(exact.error, rel=0.03))
    assert ours(torch.tensor(x)).numpy() == pytest.approx(
        linear_model.Ridge(ours.penalty).fit(x, y).predict(x), abs=1e-4
    )


def test_the_landmark_svm_is_as_good_as_libsvm_on_rings_with_a_rare_class(monkeypatch):
    monkeypatch.setattr(kernels, "EXACT_ROWS", 100)
    monkeypatch.setattr(kernels, "LANDMARKS", 150)
    x = np.random.default_rng(0).normal(size=(4000, 3))
    y = np.digitize(np.linalg.norm(x, axis=1), [1.5, 3])
    weights = 1000 / 3 / np.bincount(y[:1000])[y[:1000]]
    (ours,) = kernels.svm_margins(x[:1000], y[:1000], weights, x[1000:], [(10, 0.1)], final=True)
    theirs = svm.SVC(C=10, gamma=0.1).fit(x[:1000], y[:1000], weights).decision_function(x[1000:])
    ours, theirs = (metrics.balanced_accuracy_score(y[1000:], one.argmax(1)) for one in (ours, theirs))
    assert ours > theirs - 0.02 > 0.85


def test_a_label_in_one_coordinate_of_many_is_found_as_well_as_by_the_exact_attacker(monkeypatch):
    rng = np.random.default_rng(0)
    truth, vectors = rng.integers(2, size=2400), rng.normal(size=(2400, 600))
    vectors[:, 7] += 3 * truth
    study = stored(vectors, t=truth) | {"hide": "t", "size": None, "folds": 1, "metric": "accuracy"}
    study["attack"] = ["attribute:linear", "attribute:discriminant"]
    (exact,) = evaluate(store="exact", **study).summary[0]["attackers"]
    monkeypatch.setattr(principal, "EXACT_ROWS", 64)
    monkeypatch.setattr(principal, "EXACT_COLUMNS", 128)
    large = evaluate(**study).summary[0]
    assert large["attack"] == "attribute:discriminant" and large["score"] > exact["score"] - 0.03 > 0.5


@pytest.mark.parametrize("shape", [(700, 40), (40, 700), (600, 700)])
def test_exact_ridge_agrees_with_scikit_learn(shape):
    rng = np.random.default_rng(0)
    x, y = (one - one.mean(0) for one in (rng.normal(size=shape), rng.normal(size=(shape[0], 3))))
    unit = (x**2).sum() / min(shape)
    found = linear.exact_ridge(torch.tensor(x), torch.Tensor.double, torch.tensor(y), [1, 1e-4])
    for penalty, weights in zip([1, 1e-4], found.numpy(), strict=True):
        assert weights == pytest.approx(linear_model.Ridge(penalty * unit).fit(x, y).coef_.T, abs=1e-6)


@pytest.mark.parametrize("leak", ["faint coordinate", "faint difference", "under a low rank", "one pixel", "none"])
def test_a_plain_leak_outside_the_linear_attackers_directions_is_found(leak, monkeypatch):
    monkeypatch.setattr(principal, "EXACT_ROWS", 32)
    monkeypatch.setattr(principal, "EXACT_COLUMNS", 64)
    rng, (rows, width) = np.random.default_rng(0), (500, 300) if leak == "faint difference" else (300, 1200)
    truth, x = rng.choice(3, 2 * rows, p=[0.6, 0.3, 0.1]), rng.normal(size=(2 * rows, width))
    if leak == "faint coordinate":
        x[:, 7] = 1e-4 * (x[:, 7] + 6 * (truth == 1) - 6 * (truth == 2))
        x[:, 8] = 1e-4 * (x[:, 8] + 6 * (truth == 0))
    elif leak == "faint difference":
        x[:, 7:9] = x[:, 9:11] + 0.01 * np.eye(3)[truth, 1:]
    elif leak == "under a low rank":
        x = x[:, :150] @ rng.normal(size=(150, width))
        x[:, 7:9] += 0.1 * np.eye(3)[truth, 1:]
    elif leak == "one pixel":
        x = rng.integers(256, size=x.shape)
        x[:, 7:9] = np.eye(3)[truth, 1:]
    x = x.astype(np.uint8).reshape(-1, 3, 20, 20) if leak == "one pixel" else x.astype("f")
    learn = Examples(Rows(x[:rows]), np.arange(rows), {"t": truth[:rows]})
    task = Task(Target("t", "label", tuple("abcd")), learn, learn.images, Rows(x[rows:]), None, None)
    accuracy = metrics.balanced_accuracy_score(truth[rows:], Discriminant().guess(task).argmax(1))
    assert accuracy < 0.45 if leak == "none" else accuracy > 0.95


@given(st.lists(st.integers(0, 30), min_size=40, max_size=90), st.integers(2, 12))
def test_every_probe_meets_its_own_person_once_in_a_gallery_of_bounded_size(subjects, most):
    subjects = np.array(subjects)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "MOST_GALLERY", most)
        lineup = pairs.gallery_lineup(np.random.default_rng(0).permutation(len(subjects)), subjects)
        found, blocks = lineup.pairs(subjects[lineup.rows]), lineup.blocks()
    assert found.gallery_size <= most and (found.same.reshape(-1, found.gallery_size).sum(1) == 1).all()
    assert sorted(np.concatenate([probes for probes, _ in blocks])) == sorted(lineup.probes)


def test_matching_in_lineups_finds_what_one_whole_matrix_does(monkeypatch):
    class Sizes(Attack):
        name, targets, specialist = "sizes", ("identity",), True

        def guess(self, task):
            sizes.append(len(task.gallery))
            return torch.zeros(len(task.victims), len(task.gallery))

    rng, sizes = np.random.default_rng(0), []
    vectors = rng.normal(size=(900, 6)).repeat(3, 0) + rng.normal(size=(2700, 6))
    study = stored(vectors, 3, group=np.arange(2700) // 3 % 2) | {"hide": "identity", "keep": "group", "size": None}
    study |= {"attack": ["matcher:learned", "matcher:pooled,of=learned", "attribute:linear", Sizes], "folds": 1}
    whole = evaluate(store="whole", **study).summary[0]
    monkeypatch.setattr(pairs, "MOST_GALLERY", 90)
    report = evaluate(**study)
    blocks = report.summary[0]
    assert sizes == [300, 75, 75, 75, 75] and blocks["gallery"] == 75
    assert row(report.results, attack="sizes", metric="rank-1")["value"] == pytest.approx(1 / 75)
    for ours, theirs in zip(*([*one["attackers"], one["kept_alone"]] for one in (blocks, whole)), strict=True):
        assert ours["score"] == pytest.approx(theirs["score"], abs=0.025)
