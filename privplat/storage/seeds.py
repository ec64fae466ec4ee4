"""Joins the results of a study that was repeated with several seeds: the mean, the spread and the worst verdict."""

import hashlib
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from privplat.errors import some
from privplat.scoring.findings import finding, flags
from privplat.storage.schema import Run, Setting, Use
from privplat.text import grouped

Row = dict[str, Any]
Repeats = Mapping[str, int]
"""The seed of each setting of one repeated study, by the setting's key."""

SEVERITY = {"leak": 3, "inconclusive": 2, "none-found": 1, None: 0}
_OF_EACH = ("seed", "score", "low", "high", "attack", "verdict", "evaluation")


def repeated(session: Session) -> list[Repeats]:
    """Studies that share a setting are one, so that no choice of seeds can leave a bad one out."""
    query = select(Setting.key, Setting.seed, Run.study).join(Use, Use.key == Setting.key).join(Run)
    studies: dict[str, dict[str, int]] = defaultdict(dict)
    for key, seed, study in session.execute(query):
        if study.get("repeats"):
            studies[study["repeats"]["id"]][key] = seed
    joined: list[dict[str, int]] = []
    for study in studies.values():
        for other in [one for one in joined if one.keys() & study.keys()]:
            joined.remove(other)
            study |= other
        joined.append(study)
    return [study for study in joined if len(study) > 1]


def as_setting(repeats: Repeats) -> Row:
    """What replaces a single setting's own fields."""
    return {
        "setting": hashlib.sha256("".join(sorted(repeats)).encode()).hexdigest(),
        "repeats": sorted(repeats.values()),
    }


def summaries(rows: Sequence[Row], studies: Sequence[Repeats]) -> list[Row]:
    return _over(rows, studies, lambda row: row["defense"], summary)


def differences(rows: Sequence[Row], studies: Sequence[Repeats]) -> list[Row]:
    return _over(rows, studies, lambda row: None, lambda own, seeds: difference(own))


def summary(rows: Sequence[Row], seeds: Collection[int]) -> Row:
    """Of one defense and target, in a study with these seeds. What cannot be averaged is the worst seed's."""
    sign = 1 if rows[0]["role"] == "hide" else -1
    worst, *_ = ordered = sorted(rows, key=lambda row: (-SEVERITY[row["verdict"]], -sign * (row["score"] or 0)))
    # A finding that comes back with other numbers is the same finding.
    every = [one for row in ordered for one in row["findings"]]
    findings = [own[0] for own in _grouped(every, lambda one: (one["blocks"], re.sub(r"\d+\.\d+", "", one["message"])))]
    verdict, reason = worst["verdict"], worst["reason"] and f"with seed {worst['seed']}, {worst['reason']}"
    if lacking := sorted(set(seeds) - {row["seed"] for row in rows}):
        findings.append(dict(finding("seeds-missing", message := f"it was not run with seed {some(lacking)}")))
        verdict, reason = ("inconclusive", f"{reason}; {message}") if verdict == "none-found" else (verdict, reason)
    attackers = _grouped((one for row in ordered for one in row["attackers"]), lambda one: one["attack"])
    groups = _grouped(
        (one for row in ordered for one in row["groups"] or ()), lambda one: (one["column"], one["group"])
    )
    return (
        numbers(ordered, "score")
        | {name: _optional([row[name] for row in ordered]) for name in ("kept_alone", "detail", "masked")}
        | {
            "attack": next(filter(None, (row["attack"] for row in ordered)), None),
            "verdict": verdict,
            "reason": reason,
            "seeds": [{name: row[name] for name in _OF_EACH} for row in rows],
            "findings": findings,
            "flags": flags(findings),
            "missing": list(dict.fromkeys(name for row in rows for name in row["missing"])),
            "partial": any(row["partial"] for row in rows),
            "attackers": [numbers(sorted(own, key=lambda one: not one["error"]), "score") for own in attackers],
            "groups": [numbers(sorted(own, key=lambda one: one["score"] is None), "score") for own in groups] or None,
        }
    )


def difference(rows: Sequence[Row]) -> Row:
    attackers = _grouped((one for row in rows for one in row["attackers"]), lambda one: one["attack"])
    return (
        numbers(rows, "difference")
        | {side: statistics.fmean(row[side] for row in rows) for side in ("first_score", "second_score")}
        | {"attackers": [numbers(own, "difference") for own in attackers]}
        | {name: list(dict.fromkeys(one for row in rows for one in row[name])) for name in ("flags", "handicapped")}
    )


def results(rows: Iterable[Mapping[str, Any]]) -> list[Row]:
    """One for each attack and metric. A table or a curve is that of the first."""
    own_rows = _grouped(map(dict, rows), lambda row: (row["attack"], row["metric"]))
    floors = [[row["floor"] for row in own if row["floor"] is not None] for own in own_rows]
    return [
        numbers(own, "value") | {"floor": statistics.fmean(floor) if floor else None}
        for own, floor in zip(own_rows, floors, strict=True)
    ]


def numbers(rows: Sequence[Row], name: str) -> Row:
    """The first row, with the mean as `name`, the standard deviation as `spread`, and bounds that hold every seed's."""
    if not (known := [row for row in rows if row[name] is not None]):
        return rows[0] | {"spread": None}
    values = [row[name] for row in known]
    return rows[0] | {
        name: statistics.fmean(values),
        "spread": statistics.stdev(values) if len(values) > 1 else None,
        "low": min(row["low"] for row in known),
        "high": max(row["high"] for row in known),
    }


def _over(
    rows: Sequence[Row],
    studies: Sequence[Repeats],
    key: Callable[[Row], Hashable],
    join: Callable[[list[Row], list[int]], Row],
) -> list[Row]:
    """The rows of other settings stay as they are."""
    settings = {key: as_setting(study) for study in studies for key in study}

    def place(row: Row) -> Hashable:
        if row["setting"] not in settings:
            return id(row)
        return (
            settings[row["setting"]]["setting"],
            key(row),
            str(row["tuned_for"]),
            row["target"].casefold(),
            row["role"],
        )

    return [
        join(sorted(own, key=lambda row: row["seed"]), whole["repeats"]) | whole
        if (whole := settings.get(own[0]["setting"]))
        else own[0]
        for own in _grouped(rows, place)
    ]


def _optional(rows: Sequence[Row | None]) -> Row | None:
    return numbers(known, "score") if (known := list(filter(None, rows))) else None


def _grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    return list(grouped(rows, key).values())
