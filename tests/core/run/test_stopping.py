from dataclasses import replace

import numpy as np
import pytest
from conftest import cli, evaluate, scores, stored

from privplat import InputError, api
from privplat.scoring.scores import Score, Scorer


def study(shift, rows=240):
    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=rows)
    vectors = (rng.normal(size=(rows, 6)) + shift * secret[:, None]).astype(np.float32)
    return stored(vectors, secret=secret) | {"hide": "secret", "metric": "accuracy", "folds": 1, "size": None}


def test_a_proven_leak_ends_the_attacks_and_a_whole_run_replaces_the_partial_score():
    (early,) = evaluate(**study(1.5), stop_at_leak=True).summary
    assert (early["verdict"], early["partial"], early["high"]) == ("leak", True, 1)
    assert list(scores(early)) == ["attribute:linear"] and "partial" in early["flags"][0]
    assert ", partial" in cli("results").stdout
    evaluate(**study(1.5), attack="attribute:nearest")
    assert api.summary()[["partial", "high"]].values.tolist() == [[True, 1]]
    (whole,) = evaluate(**study(1.5)).summary
    assert not whole["partial"] and len(scores(whole)) > 5
    assert 0.05 < early["low"] < whole["low"]
    evaluate(**study(1.5), stop_at_leak=True)
    (kept,) = api.summary().to_dict("records")
    assert (kept["partial"], kept["low"], kept["high"]) == (False, whole["low"], whole["high"])


def test_a_stopped_run_keeps_what_a_whole_one_found_and_is_flagged_in_a_comparison():
    options = study(1.5)
    np.savez("vectors.npz", **np.load("vectors.npz"), twice=np.load("vectors.npz")["embeddings"][:, 0] * 2)
    evaluate(**options)
    evaluate(**options | {"defense": [options["defense"], options["defense"] + "+noise"]}, stop_at_leak=True)
    whole, stopped = api.summary().to_dict("records")
    assert "part-tells" in {one["code"] for one in whole["findings"]}
    assert "stopped at a leak" in " ".join(api.compare(whole["defense"], stopped["defense"])["flags"][0])


def test_without_a_leak_the_whole_suite_runs():
    stopping, whole = (evaluate(**study(0), stop_at_leak=stop, store=str(stop)).summary[0] for stop in (True, False))
    assert not stopping["partial"] and stopping["verdict"] == "inconclusive"
    assert [stopping[key] for key in ("attackers", "low", "high")] == [
        whole[key] for key in ("attackers", "low", "high")
    ]


def test_a_leak_is_told_before_the_attacks_end():
    options = study(1.5)
    done = cli("run", *(f"--{key}={value}" for key, value in options.items() if value), "--max-leak=0.05")
    assert done.exit_code == 3 and "by attribute:linear. Attacks go on" in done.stderr


def test_stopping_at_the_first_of_many_proofs_raises_no_more_false_alarms():
    mean = Score(lambda values: np.column_stack([values, np.ones(len(values))]), lambda sums: sums[:, 0] / sums[:, 1])
    rng, alone = np.random.default_rng(0), Scorer(mean, np.arange(60), 60, seed=0)
    careful, alarms = replace(alone, looks=10), np.zeros(2)
    for attackers in rng.choice([-1.0, 1.0], (150, 10, 60)):
        best = max(attackers, key=np.mean)
        alarms += [scorer.together([best])[0].low > 0 for scorer in (alone, careful)]
    assert alarms[0] > 15 and alarms[1] <= 5


def test_a_named_study_is_never_partial():
    with pytest.raises(InputError, match="compares whole scores"):
        api.run("retina", dataset="anything", stop_at_leak=True)
