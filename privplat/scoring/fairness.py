"""A defense that met fewer attackers looks more private than it is. This says which did, so that none gains by it."""

from collections.abc import Mapping, Sequence
from typing import Any

from privplat import text
from privplat.errors import some
from privplat.scoring.scores import NOTICEABLE
from privplat.scoring.suite import is_older

Row = Mapping[str, Any]
"""A result on a hidden target, with its `attackers`, `unfit`, `missing`, `partial`, `suite` and `findings`."""


def finished(row: Row) -> dict[str, float]:
    """Each attack's best score. The scans of a stored file are left out: they are recorded only if they find a leak."""
    scores: dict[str, float] = {}
    for one in row["attackers"]:
        if one["score"] is not None and one["spec"]["name"] != "scan":
            label = text.label_of(one["spec"])
            scores[label] = max(one["score"], scores.get(label, one["score"]))
    return scores


def faced(row: Row) -> set[str]:
    """An attack that does not fit a release has had its turn."""
    return finished(row).keys() | {label for label, lack in row["unfit"].items() if not lack}


def unfaced(rows: Sequence[Row]) -> list[list[str]]:
    """For each, the attacks that it did not face, though another did, or though they broke an earlier version of it.

    One that can never run on it, as when it needs the encoder behind stored vectors, counts only where another's score
    rests on it.
    """
    each = list(map(faced, rows))
    every, found = set().union(*each), []
    for row, own in zip(rows, each, strict=True):
        impossible = (every - own) & (row["unfit"].keys() - set(row["missing"]))
        decisive = {label for other in (rows if impossible else ()) for label in _rests_on(other, impossible)}
        earlier = {one["attack"] for one in row["findings"] if "attack" in one} - own - row["unfit"].keys()
        found.append(sorted(every - own - impossible | decisive | earlier))
    return found


def handicaps(rows: Sequence[Row]) -> list[str | None]:
    """For each, why its score may be low beside the others' for no merit of its own, or None."""
    current = not all(is_older(row["suite"]) for row in rows)

    def handicap(row: Row, lacking: list[str]) -> str | None:
        if row["partial"]:
            return "its attacks stopped at the first leak"
        if failed := [one["attack"] for one in row["attackers"] if one["error"]]:
            return f"{some(failed, 2)} did not finish on it"
        if current and is_older(row["suite"]):
            return "an older suite measured it"
        return f"it did not meet {some(lacking, 2)}" if lacking else None

    return list(map(handicap, rows, unfaced(rows)))


def _rests_on(row: Row, attacks: set[str]) -> set[str]:
    scores = finished(row)
    without = max((score for label, score in scores.items() if label not in attacks), default=0)
    return {label for label in attacks & scores.keys() if scores[label] > max(0, without) + NOTICEABLE}
