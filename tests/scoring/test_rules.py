"""The verdict's rules at their edges, on bounds that are given exactly."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from privplat.scoring.exposure import Claims, Exposure, exposure
from privplat.scoring.findings import REMEDIES, finding
from privplat.scoring.scores import Score, Scorer
from privplat.scoring.statistics import Estimate
from privplat.scoring.verdicts import Attacker, Evidence, judge
from privplat.storage.judging import evidence_of
from privplat.targets import KINDS

pytestmark = pytest.mark.quick

CLEAR = (0, -0.02, 0.02)
BARS = """attack-deleted check-failed control-silent defense-doubt fine-detail kept-at-floor low-bits-tell
    members-unknown minority-exposed no-face-recogniser no-images no-informed-attacker not-audited part-tells
    partial-suite plugin-broken read-backwards released-unchanged rises-with-data rises-with-photos
    small-batches uncertain-join copies-unchanged copies-unchecked subjects-unnamed group-exposed
    preview-shows-original seeds-missing"""


class Given(Scorer):
    """An attacker's values are its score with its bounds, and then the same for the finer score."""

    def together(self, attackers):
        return [Estimate(*values[self.score.terms]) for values in attackers]


SCORER = Given(Score(0, None, finer=lambda values: Score(1, None)), None, 1000, 0)


def attacker(name="a", bounds=CLEAR, finer=CLEAR, chance=1.0, control=0.5):
    return Attacker(name, "informed", np.array([bounds, finer]), Exposure(9, 1.0, chance), control)


def verdict(*attackers, tolerance=0.05, scorer=SCORER, **rest):
    return judge(Evidence(scorer, attackers or [attacker()], 1000, **rest), tolerance).verdict


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        ({"bounds": (0.1, 0.051, 0.15)}, "leak"),
        ({"bounds": (0.1, 0.05, 0.15)}, "inconclusive"),
        ({"bounds": (0, -0.05, 0.05)}, "inconclusive"),
        ({"bounds": (0, -0.05, 0.049)}, "none-found"),
        ({"bounds": (-0.1, -0.15, -0.049)}, "none-found"),
        ({"bounds": (-0.1, -0.15, -0.051)}, "inconclusive"),
        ({"finer": (0, -0.05, 0.049)}, "none-found"),
        ({"finer": (0, -0.05, 0.05)}, "inconclusive"),
        ({"chance": 0.051}, "none-found"),
        ({"chance": 0.049}, "inconclusive"),  # One false alarm in ten, shared between two attackers.
    ],
    ids=str,
)
def test_one_attacker_of_two_decides_as_soon_as_it_crosses_a_line(one, expected):
    assert verdict(attacker(), attacker("b", **one)) == expected


@pytest.mark.parametrize(("tolerance", "needed"), [(0.03, 0.03), (0.5, 0.05)])
def test_the_control_must_exceed_the_tolerance_or_the_default_one_if_that_is_lower(tolerance, needed):
    verdicts = [verdict(attacker(control=needed + more), tolerance=tolerance) for more in (0, 0.001)]
    assert verdicts == ["inconclusive", "none-found"]


def test_fewer_than_thirty_subjects_rule_nothing_out_however_wide_the_tolerance():
    verdicts = [verdict(tolerance=0.9, scorer=replace(SCORER, effective_subjects=count)) for count in (29, 30)]
    assert verdicts == ["inconclusive", "none-found"]


def test_these_findings_bar_none_found_and_the_others_only_warn():
    assert {code for code in REMEDIES if verdict(findings=[finding(code, "")]) != "none-found"} == set(BARS.split())
    assert verdict(findings=[finding("part-tells", "", blocks=False)]) == "none-found"


def test_a_stored_result_waits_for_any_attack_that_failed_and_reads_the_controls_simultaneous_bound():
    def stored(*attempts):
        return judge(evidence_of(SimpleNamespace(role="hide", attempts=attempts), SCORER, 1000, ["a"], []), 0.05)

    def attempt(name, simultaneous_low=0.1, values=(CLEAR, CLEAR)):
        control = {"score": 0.3, "low": 0.2, "simultaneous_low": simultaneous_low}
        exposure = {"found": 0, "expected": 1, "chance": 1}
        return SimpleNamespace(attack=name, knows="informed", values=values, exposure=exposure, control=control)

    assert stored(attempt("a")).verdict == "none-found"
    assert "no leak in the control" in stored(attempt("a", simultaneous_low=0.04)).reason
    assert "mine left no result" in stored(attempt("a"), attempt("mine", values=None)).reason


def test_more_photos_of_each_victim_do_not_tighten_a_scores_bounds():
    values = np.column_stack([np.random.default_rng(0).random(100), np.ones(100)])
    once, often = (
        Scorer(KINDS["pixels"].score, np.arange(100).repeat(n), 100, 0).strongest({"a": values.repeat(n, 0)})
        for n in (1, 9)
    )
    assert (often.low, often.high) == pytest.approx((once.low, once.high))


@pytest.mark.parametrize(("exposed", "flagged"), [(0, range(2)), (20, range(19, 21))])
def test_a_few_wholly_exposed_people_are_not_excused_by_an_even_leak_within_the_tolerance(exposed, flagged):
    def chance(seed):
        (true, false), people = np.random.default_rng(seed).normal(size=(2, 2000)), np.arange(2000)
        claims = Claims(true + 0.3 + 9 * (people < exposed), people, false, people + 2000)
        return exposure([[claims]]).beyond(0.15).chance

    assert sum(chance(seed) < 0.1 / 20 for seed in range(20)) in flagged
