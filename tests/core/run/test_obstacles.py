"""What a run must notice before it may rule a leak out."""

from types import SimpleNamespace

import numpy as np
import pytest
from conftest import evaluate, stored
from test_stored_vectors import EVERYONE, NOISE, PEOPLE, SECRET, audit, blocked_by

from privplat import Defense
from privplat.core.data.splits import roles
from privplat.core.run.findings import of_duplicates
from privplat.core.steps.scan import Scan

pytestmark = pytest.mark.quick

SMALL = {"attack": "as-is", "metric": "mse", "folds": 1}


def bars(summary):
    return {one["code"] for one in summary["findings"] if one["blocks"]}


def broken(*arguments):
    raise RuntimeError("broken")


class Unchecked(Defense):
    name = "unchecked"
    doubts = broken

    def release(self, images):
        return images * 0


def test_a_check_that_fails_is_no_check_that_passed(monkeypatch):
    assert "check-failed" in bars(evaluate(defense=Unchecked, **SMALL).summary[0])
    monkeypatch.setattr("privplat.core.steps.sanity._alike", broken)
    assert "check-failed" in bars(evaluate(defense="constant:vectors=false", **SMALL).summary[0])
    monkeypatch.setattr(Scan, "guess", broken)
    study = stored(NOISE[:60], secret=SECRET[:60]) | {"attack": "attribute:linear", "metric": "accuracy", "folds": 1}
    assert "the row order could not be scanned" in evaluate(**study, hide="secret").summary[0]["reason"]


def test_a_split_that_overlaps_the_roles_gives_no_verdict():
    (summary,) = evaluate(
        defense="none", keep=[], hide="eye", split="cv-images", folds=2, attack="attribute:plain"
    ).summary
    assert summary["verdict"] is None and "overlaps the roles" in summary["reason"]


def test_a_table_without_images_is_not_cleared_unless_its_targets_were_named():
    study = stored(NOISE[:60], photos=2) | {"attack": "matcher:plain", "metric": "auc", "folds": 1}
    assert ["no-images" in bars(evaluate(**study, hide=hide).summary[0]) for hide in ([], "identity")] == [True, False]


def test_drawn_members_prove_nothing_about_weights_made_elsewhere():
    class Local(Defense):
        name = "local"

        def fit(self, data):
            self.mean = data.images[:].mean()

        def release(self, images):
            return images.mean((2, 3)) - self.mean

    class Pretrained(Local):
        name, trained_elsewhere = "pretrained", True

    report = evaluate(defense=[Local, Pretrained], hide="membership", attack="membership:threshold", folds=1)
    assert ["members-unknown" in bars(one) for one in report.summary] == [False, True]


def test_a_victims_duplicate_counts_with_the_defender_and_with_the_attacker():
    (fold,) = roles(np.arange(12), 1, seed=0)
    planned, cohort = SimpleNamespace(splits=[fold.hide]), SimpleNamespace(files=list("abcdefghijkl"))
    for rows, flagged in ((fold.fit, 1), (fold.hide.learn, 1), (fold.hide.score, 0)):
        pictures = np.arange(12)
        pictures[rows[0]] = fold.hide.score[1]
        assert len(list(of_duplicates(planned, [fold], cohort, pictures))) == flagged


@pytest.mark.parametrize(("tolerance", "obstacles"), [(0.42, 1), (0.7, 0)])
def test_a_part_of_a_file_that_tells_a_little_bars_none_found_while_it_may_exceed_the_tolerance(tolerance, obstacles):
    told = SECRET ^ (np.random.default_rng(0).random(PEOPLE) < 0.3)  # A score of 0.4.
    summary = audit(NOISE, others={"hint": told}, max_leak=tolerance)
    assert "it can be told from the column hint" in summary["flags"][0]
    assert (
        sum(
            "the column hint" in one["message"] and one["code"] == "part-tells" and one["blocks"]
            for one in summary["findings"]
        )
        == obstacles
    )


def test_a_part_of_a_file_that_tells_of_a_few_people_bars_none_found():
    summary = audit(NOISE, others={"note": np.where(EVERYONE < 60, 2 * SECRET - 1, 0)}, folds=3)
    assert "singled out by the column note" in " ".join(blocked_by(summary))


def test_a_row_order_that_tells_one_bit_of_many_classes_bars_none_found():
    site = np.arange(1500) % 60
    site = site[np.argsort((site < 30) + np.random.default_rng(0).random(1500) / 2)]
    study = stored(np.random.default_rng(1).normal(size=(1500, 1)), site=[f"s{n}" for n in site])
    (summary,) = evaluate(
        **study, hide="site", attack="attribute:plain", metric="accuracy", folds=1, max_leak=0.2
    ).summary
    assert "it can be told from the row order" in summary["reason"]
