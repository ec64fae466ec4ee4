"""Scores each group of victims apart, by the attackers that met them all."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy import special

from privplat.scoring.findings import Finding, finding
from privplat.scoring.scores import Scorer, Strongest
from privplat.scoring.statistics import TAIL, Array
from privplat.scoring.verdicts import Evidence
from privplat.storage import schema
from privplat.targets import KINDS

FEWEST_SUBJECTS = 5


def scores(record: schema.Evaluation, evidence: Evidence) -> list[dict[str, Any]]:
    """A row for each group of each column. Where it has no score, its `note` says why."""
    rows = []
    for column, groups in (record.grouping or {}).items():
        for name in dict.fromkeys(sorted(groups, key=_natural)):
            members = np.array(groups) == name
            count = len(np.unique(evidence.scorer.subjects[members]))
            rows.append({"column": column, "group": name, "subjects": count} | _score(record, evidence, members))
    return rows


def exposed(record: schema.Evaluation, evidence: Evidence) -> Iterator[Finding]:
    """The groups that leak although the whole may not, or far more than the whole."""
    scored, whole = [one for one in record.groups or () if one["score"] is not None], evidence.strongest
    if not scored or record.role != "hide" or whole.low is None or whole.high is None:
        return
    # Among many groups and attackers, some pair is lucky.
    rarity = special.ndtri(TAIL / len(scored) / len(evidence.attackers)) / special.ndtri(TAIL)
    bar = max(record.tolerance, whole.high if whole.low > record.tolerance else 0)
    for one in scored:
        if one["low"] > bar and one["score"] - rarity * one["smallest_tolerance"] > record.tolerance:
            message = "the group {column} = {group} is exposed: it scores {score:.3f}, and at least {low:.3f}"
            yield finding("group-exposed", f"{message.format(**one)}, where all victims score {whole.score:.3f}")


def _score(record: schema.Evaluation, evidence: Evidence, members: Array) -> dict[str, Any]:
    def unscored(note: str) -> dict[str, Any]:
        return asdict(Strongest()) | {"smallest_tolerance": None, "note": note}

    kind, whole, folds = KINDS[record.kind], evidence.scorer, record.victims[:, 1]
    usable = [one for one in evidence.attackers if kind.breaks_down(one.values)]
    if not usable:
        return unscored("no attack finished")
    parts = {one.name: kind.within(one.values[members], folds[members]) for one in usable}
    counted = ~np.isnan(parts[usable[0].name][:, 0])
    subjects, values = whole.subjects[members][counted], {name: part[counted] for name, part in parts.items()}
    if len(np.unique(subjects)) < FEWEST_SUBJECTS:
        return unscored("too few subjects")
    worth = kind.worth(values[usable[0].name], subjects)
    smallest = min(1.0, whole.smallest_tolerance * (kind.worth(usable[0].values, whole.subjects) / worth) ** 0.5)
    try:
        best = Scorer(whole.score, subjects, worth, whole.seed, smallest, whole.looks).strongest(values)
    except ArithmeticError:
        return unscored(f"all have one value of {record.target}")
    # Resampling a few people who were all guessed rightly shows no doubt, though luck can do that.
    best = replace(best, low=0.0) if (best.score or 0) <= smallest else best
    return asdict(best) | {"smallest_tolerance": smallest, "note": None}


def _natural(name: str) -> tuple[float, str]:
    try:
        return float(name.split()[0]), name
    except ValueError:
        return np.inf, name
