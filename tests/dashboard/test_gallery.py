from pathlib import Path

import pytest
from conftest import evaluate

import privplat


@pytest.mark.parametrize(
    ("target", "attack", "kind"),
    [("membership", "membership", []), ("grade", "regression:linear", ["grade=quantity"])],
)
def test_the_worst_leaks_are_pictured_for_targets_that_are_no_plain_label(target, attack, kind):
    study = {"dataset": "phantom:subjects=30,photos=2", "size": 16, "folds": 1, "defense": "pca"}
    assert not evaluate(**study, hide=target, attack=attack, kind=kind).failures
    privplat.report("report.html", images=2)
    assert Path("report.html").read_text().count('<img alt="original"') == 2
