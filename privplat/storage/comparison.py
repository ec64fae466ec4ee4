"""Compares two stored defenses on the same victims, so that what makes a person easy or hard cancels out."""

import itertools
from typing import Any

import numpy as np
from sqlalchemy import literal_column, select
from sqlalchemy.orm import Session

from privplat.errors import InputError, some
from privplat.scoring import fairness
from privplat.scoring.scores import Scorer, counts
from privplat.scoring.statistics import Array, Estimate
from privplat.storage import queries, schema, seeds
from privplat.targets import KINDS


def differences(session: Session, first: str, second: str) -> list[dict[str, Any]]:
    """A row for each setting and target that both were scored on. Differences are `first` less `second`."""
    query = select(schema.Evaluation).where(schema.Evaluation.defense.in_([first, second]))
    stored = session.scalars(query.order_by(literal_column("evaluations.rowid"))).all()
    current = queries.current_keys(stored)
    scored = [one for one in stored if one.key in current]
    both = ([one for one in scored if one.defense == name] for name in (first, second))
    rows = [difference(ours, theirs) for ours, theirs in itertools.product(*both) if comparable(ours, theirs)]
    if not rows:
        raise InputError(
            f"{first} and {second} share no target on the same data, size, split, seed and victims. Run both in one "
            "study, and leave out of it any images whose encoding failed"
        )
    return seeds.differences(rows, seeds.repeated(session))


def defenses(session: Session) -> dict[str, Any]:
    """The parameters of each stored defense, by its label."""
    rows = session.execute(select(schema.Evaluation.defense, schema.Evaluation.parameters))
    return {row.defense: row.parameters for row in rows}


def comparable(first: schema.Evaluation, second: schema.Evaluation) -> bool:
    place, other = ((one.setting_key, one.target.casefold(), one.role) for one in (first, second))
    scored = first.score is not None and second.score is not None
    return place == other and scored and np.array_equal(first.victims[:, :2], second.victims[:, :2])


def difference(first: schema.Evaluation, second: schema.Evaluation, each_attacker: bool = True) -> dict[str, Any]:
    """A side that is `handicapped` met fewer attackers, so its lower score shows nothing."""
    paired, flags = scorer(first), []
    if first.tuned_for != second.tuned_for:
        flags += [f"{one.defense} was fitted to {one.tuned_for}" for one in (first, second) if one.tuned_for]
    rows = [_as_attacked(first), _as_attacked(second)]
    lacking = fairness.unfaced(rows)
    for one, other, unfaced in ((first, second, lacking[1]), (second, first, lacking[0])):
        if failed := [attempt.attack for attempt in one.attempts if attempt.error]:
            flags.append(f"{some(failed, 3)} did not finish on {one.defense}, which may score too low")
        if queries.flagged(one)["partial"]:
            flags.append(f"the attacks on {one.defense} stopped at a leak, so it may score far too low")
        if unfaced:
            flags.append(f"{some(unfaced, 3)} ran on {one.defense} only, so {other.defense} may score too low")
    ours, theirs = attackers(first), attackers(second)
    handicaps = zip(("first", "second"), fairness.handicaps(rows), strict=True)
    return {
        "first": first.defense,
        "second": second.defense,
        "tuned_for": [first.tuned_for, second.tuned_for],
        "target": first.target,
        "role": first.role,
        "first_score": first.score,
        "second_score": second.score,
        **_numbers(paired.difference(list(ours.values()), list(theirs.values()))),
        "attackers": [
            {"attack": name} | _numbers(paired.difference([ours[name]], [theirs[name]]))
            for name in ours
            if name in theirs and each_attacker
        ],
        "flags": flags,
        "handicapped": [side for side, why in handicaps if why and first.role == "hide"],
        **queries.setting_row(first.setting),
    }


def _as_attacked(evaluation: schema.Evaluation) -> dict[str, Any]:
    attempts = [{key: getattr(one, key) for key in ("attack", "spec", "score", "error")} for one in evaluation.attempts]
    own = {key: getattr(evaluation, key) for key in ("unfit", "missing", "suite")}
    return own | queries.flagged(evaluation) | {"attackers": attempts}


def scorer(evaluation: schema.Evaluation) -> Scorer:
    setting, rows = evaluation.setting, evaluation.victims[:, 0]
    subjects = rows if setting.subject_names is None else np.array(setting.subject_names)[rows]
    return Scorer(KINDS[evaluation.kind].score, subjects, evaluation.worth, setting.seed, evaluation.smallest_tolerance)


def attackers(evaluation: schema.Evaluation) -> dict[str, Array]:
    attempts = [one for one in evaluation.attempts if counts(one.knows, evaluation.role)]
    return {one.attack: one.values for one in attempts if one.values is not None}


def _numbers(gap: Estimate) -> dict[str, float]:
    return {"difference": gap.value, "low": gap.low, "high": gap.high}
