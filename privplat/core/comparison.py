"""Compares two stored defenses on the same victims, so that what makes a person easy or hard cancels out."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from privplat.core.scores import Scorer, counts
from privplat.core.statistics import Array, Estimate
from privplat.errors import InputError, some, unknown
from privplat.storage import queries, schema
from privplat.storage.store import Store


def compare(first: str, second: str, store: str | Path | None) -> list[dict[str, Any]]:
    """A row for each setting and target that both were scored on. Differences are `first` less `second`."""
    with Store(store) as opened, opened.session() as session:
        scored = [one for one in queries.current_evaluations(session) if one.score is not None]
        sides = []
        for name in (first, second):
            sides.append([one for one in scored if one.defense.casefold() == name.strip().casefold()])
            if not sides[-1]:
                raise unknown("stored defense", name, {one.defense for one in scored})
        rows = [_row(ours, theirs) for ours, theirs in itertools.product(*sides) if _comparable(ours, theirs)]
    if not rows:
        raise InputError(
            f"{first} and {second} share no target on the same data, size, split and seed. Run both in one study"
        )
    return rows


def _comparable(first: schema.Evaluation, second: schema.Evaluation) -> bool:
    place, other = ((one.setting_key, one.target.casefold(), one.role) for one in (first, second))
    aims = {first.tuned_for, second.tuned_for} - {None}
    return place == other and len(aims) < 2 and np.array_equal(first.victims[:, :2], second.victims[:, :2])


def _row(first: schema.Evaluation, second: schema.Evaluation) -> dict[str, Any]:
    setting, rows = first.setting, first.victims[:, 0]
    subjects = rows if setting.subject_names is None else np.array(setting.subject_names)[rows]
    scorer = Scorer(first.kind, subjects, first.worth, setting.seed)
    ours, theirs = _attackers(first), _attackers(second)
    flags = []
    for one, other in ((first, second), (second, first)):
        if only := sorted(_attackers(one).keys() - _attackers(other).keys() - other.unfit.keys()):
            flags.append(f"{some(only, 3)} ran on {one.defense} only, so {other.defense} may score too low")
    return {
        "first": first.defense,
        "second": second.defense,
        "target": first.target,
        "role": first.role,
        "first_score": first.score,
        "second_score": second.score,
        **_numbers(scorer.difference(list(ours.values()), list(theirs.values()))),
        "attackers": [
            {"attack": name} | _numbers(scorer.difference([ours[name]], [theirs[name]]))
            for name in ours
            if name in theirs
        ],
        "flags": flags,
        **queries.setting_row(setting),
    }


def _attackers(evaluation: schema.Evaluation) -> dict[str, Array]:
    attempts = [one for one in evaluation.attempts if counts(one.knows, evaluation.role)]
    return {one.attack: one.values for one in attempts if one.values is not None}


def _numbers(gap: Estimate) -> dict[str, float]:
    return {"difference": gap.value, "low": gap.low, "high": gap.high}
