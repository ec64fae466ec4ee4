"""How numbers, settings and users' names are written, wherever they are shown."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

NAME = r"[A-Za-z][\w-]*"
"""Of a plugin."""

GROWTH = {"photos": "photos of each person", "subjects": "subjects that the attacker learns from"}

SCALE = "Scores run from 0 (guessing) to 1 (perfect), with 95% intervals."
OVER_SEEDS = (
    "Figures are means over the seeds ± their standard deviation. A range holds every seed's interval, and a verdict "
    "is the worst."
)
HANDICAPPED = "met fewer attackers"
VERDICTS = {"leak": "▲ leak", "inconclusive": "◆ inconclusive", "none-found": "● none-found"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SPLITS = {
    "roles": "of subject-disjoint roles",
    "development": "of subject-disjoint roles, without the reserved subjects",
    "final": "with the reserved subjects as victims",
    "pairs": "of subject-disjoint roles, with the dataset's fixed pairs",
    "cv-images": "by image",
    "cv-subjects": "by subject",
}


def label_of(spec: Mapping[str, Any]) -> str:
    """The one spelling of a plugin and its settings."""
    settings, bare = dict(spec["settings"]), spec["positional"]
    items = [spec["variant"]] if spec["variant"] else [str(settings.pop(bare))] if bare else []
    items += [f"{key}={value}" for key, value in sorted(settings.items())]
    return f"{spec['name']}:{','.join(items)}" if items else spec["name"]


def chain_label(chain: Iterable[Mapping[str, Any]]) -> str:
    return "+".join(map(label_of, chain))


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def percent(share: float) -> str:
    """Rounding makes nothing look impossible or certain."""
    return f"{share:.1%}" if 0 < share < 0.0095 or 0.995 <= share < 1 else f"{share:.0%}"


def tries(rate: float, chance: float) -> str:
    return f"in {percent(rate)} of tries; guessing gets {percent(chance)}"


def grouped(rows: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def number(value: float, digits: int | None = None) -> str:
    return f"{value:.{_digits(value) if digits is None else digits}f}"


def interval(value: float, low: float, high: float, digits: int | None = None, spread: float | None = None) -> str:
    digits = _digits(value) if digits is None else digits
    across = "" if spread is None else f" ± {number(spread, digits)}"
    return f"{number(value, digits)}{across} [{number(low, digits)}, {number(high, digits)}]"


def score(row: Mapping[str, Any]) -> str:
    return interval(row["score"], row["low"], row["high"], 3, row.get("spread"))


def data_of(setting: Mapping[str, Any]) -> str:
    people = "" if setting["subjects"] is None else f" of {setting['subjects']} subjects"
    data = f"images{people} at {setting['size']} px" if setting["size"] else f"rows{people}"
    return f"{setting['dataset']} ({setting['fingerprint'][:8]}): {setting['images']} {data}"


def split_of(setting: Mapping[str, Any]) -> str:
    return f"{setting['folds']} fold{'s' * (setting['folds'] > 1)} {_SPLITS[setting['split']]}, {seeds_of(setting)}"


def seeds_of(setting: Mapping[str, Any]) -> str:
    return f"seeds {'/'.join(map(str, setting['repeats']))}" if "repeats" in setting else f"seed {setting['seed']}"


def remarks(row: Mapping[str, Any]) -> list[str]:
    """On a summary row's score: its seeds, its galleries, its masked control and its growth."""
    found = []
    if scored := [one for one in row.get("seeds", ()) if one["score"] is not None]:
        found.append("By seed: " + ", ".join("{score:.3f} with {seed}".format(**one) for one in scored) + ".")
    galleries = {
        name: max(scores)
        for name, released in (("the originals", False), ("other releases", True))
        if (scores := [one["score"] for one in row["attackers"] if _meets(one, released)])
    }
    if row["kind"] == "identity" and len(galleries) == 2:
        found.append("By gallery: " + ", ".join(f"{best:.3f} against {name}" for name, best in galleries.items()) + ".")
    if row["masked"]:
        found.append(
            f"With each face painted over, the photos still score {score(row['masked'])}, "
            "from hair, clothes and the background."
        )
    return found + growth(row["growth"])


def _meets(attacker: Mapping[str, Any], released: bool) -> bool:
    model = attacker["threat_model"]
    return attacker["score"] is not None and model is not None and model["released_gallery"] == released


def bound(row: Mapping[str, Any]) -> str:
    """A verdict's reason, less its findings, for where those are listed apart."""
    reason = row["reason"]
    for one in row["findings"]:
        reason = reason.replace(f"; {one['message']}", "")
    return reason


def finding(difference: Mapping[str, Any]) -> str:
    higher = "first" if difference["low"] > 0 else "second" if difference["high"] < 0 else None
    if higher and (lower := "second" if higher == "first" else "first") in difference["handicapped"]:
        return f"undecided, since the {lower} {HANDICAPPED}"
    more = "leaks more" if difference["role"] == "hide" else "is more useful"
    return f"the {higher} {more}" if higher else "no difference shown"


def growth(curves: Mapping[str, Any] | None) -> list[str]:
    return [
        f"By {GROWTH[name]}: {', '.join('{score:.3f} with {count}'.format(**point) for point in points)}."
        for name, points in (curves or {}).items()
    ]


def spreadsheet_cell(value: Any) -> Any:
    """A CSV cell that a spreadsheet opens as data, never as a formula."""
    if isinstance(value, dict | list):
        return json.dumps(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value


def _digits(value: float) -> int:
    size = abs(value)
    return 1 if size >= 10 else 3 if size >= 0.1 or size == 0 else 4 if size >= 0.01 else 5
