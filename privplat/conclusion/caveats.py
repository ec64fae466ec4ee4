"""What stands beside a conclusion: the findings that bear on it, each once, and what was not tested."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from privplat.errors import some
from privplat.storage.queries import Row
from privplat.storage.results import SettingResults
from privplat.text import grouped

MOST_ALIKE = 3
_UNTESTED = {"attack-lacked-input", "attack-unfit", "reduced-size", "stopped-at-leak"}
_OF_ATTACKERS = {"attacker-silent", "informed-below-naive", "rises-with-data", "rises-with-photos"}
"""They say that a better attacker may exist, which does not change a leak."""
_USUAL = {"pixels": "whether the images can be rebuilt", "identity": "whether people can be told apart"}


@dataclass(frozen=True)
class Caveat:
    code: str
    message: str
    remedy: str
    where: str
    """The defenses and targets that it is about. Empty if it is about all."""


def findings(rows: Sequence[Row]) -> list[Caveat]:
    """Where many defenses have one that differs only in its figures, the first stands for them."""
    tested = (one for one in _once_each(rows) if one.code not in (*_UNTESTED, "partial-suite"))
    alike = grouped(tested, lambda one: re.sub(r"\d+\.\d+", "", one.message))
    shown = []
    for first, *others in alike.values():
        if len({one.where for one in others} - {first.where}) < MOST_ALIKE:
            shown += [first, *others]
        else:
            where = f"{first.where}, and likewise {some([one.where for one in others], 2)}"
            shown.append(Caveat(first.code, first.message, first.remedy, where))
    return shown


def not_tested(results: SettingResults, name: str, rows: Sequence[Row]) -> list[str]:
    """`name` is the defense that the conclusion is about."""
    hidden, lines = [row for row in rows if row["role"] == "hide"], []
    own = results.of_defense(name)
    kinds, keys = {row["kind"] for row in own}, {row["objective"].key for row in own}
    others = (one for key, one in results.objectives.items() if key not in keys and one.target not in _USUAL)
    lines += [f"{one.target} of {name}" for one in others if one.role == "hide"]
    if usual := [question for kind, question in _USUAL.items() if kind not in kinds]:
        lines.append(", and ".join(usual))
    for target in dict.fromkeys(row["target"] for row in hidden):
        if short := [row for row in hidden if row["target"] == target and row["missing"] and not row["partial"]]:
            count = max(len(row["missing"]) for row in short)
            lines.append(f"{count} of the suite's attacks on {_where(short, rows, target)}, so it may leak more")
    for one in (one for one in _once_each(hidden) if one.code in _UNTESTED):
        remedy = one.remedy[0].lower() + one.remedy[1:]
        lines.append(f"{one.where}: " * bool(one.where) + one.message + f" ({remedy})" * (remedy not in one.message))
    return [*lines, "other targets, and attackers with more data or better methods"]


def _once_each(rows: Sequence[Row]) -> Iterator[Caveat]:
    found: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        for one in row["findings"]:
            if one["code"] not in _OF_ATTACKERS or row["verdict"] in ("none-found", "inconclusive"):
                found.setdefault((one["code"], one["message"], one["remedy"]), []).append(row)
    for finding, own in found.items():
        yield Caveat(*finding, _where(own, rows))


def _where(own: Sequence[Row], rows: Sequence[Row], target: str = "") -> str:
    def part(key: str) -> str:
        values = list(dict.fromkeys(row[key] for row in own))
        return some(values, 2) if len(values) < len({row[key] for row in rows}) else ""

    return " of ".join(filter(None, [target or part("target"), part("name")]))
