"""What to do next: complete the audit, or look for a remedy, and see the evidence."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from privplat.conclusion.commands import Command, on_store, repeating
from privplat.errors import some
from privplat.storage.queries import Row
from privplat.storage.results import OWN_RELEASES, UNDEFENDED, SettingResults

EVIDENCE = "See the evidence"
MOST_NAMED, LARGEST_BUDGET = 3, 0.6
_NOT_FOR_TUNE = ("defense", "attack", "metric", "split", "folds", "seed", "unseen", "stop-at-leak", "max-leak")
_ROOM = 3.5
"""In smallest tolerances: the reserved victims are a third of all, and a score needs room for its interval."""


@dataclass(frozen=True)
class Step:
    why: str
    command: str | None


def next_steps(results: SettingResults, names: Sequence[str]) -> list[Step]:
    """`names` are the defenses that were audited, with the one that the conclusion is about first."""
    pressing = itertools.islice(_steps(results, names), 1)
    steps = [Step(why, str(command) if command else None) for why, command in pressing]
    return [*steps, Step(EVIDENCE, on_store("privplat dashboard", results.reader.path))]


def _steps(results: SettingResults, names: Sequence[str]) -> Iterator[tuple[str, Command | None]]:
    """The most pressing first."""
    hidden = [row for row in results.of_defense(names[0]) if row["role"] == "hide"]
    if not hidden or "choice" in results.tuning() or not (command := _latest(results, hidden[0])):
        return
    whole = _spelled_out(command, results, names[0])
    unfinished = any(row["verdict"] == "inconclusive" and (row["missing"] or row["score"] is None) for row in hidden)
    if unfinished and (command.values("attack") or command.study):
        yield "Run the whole suite", whole.without("attack", "stop-at-leak")
    for row in (row for name in names if len(results.defenses) > 1 for row in results.of_defense(name)):
        if row["handicap"] and (own := _latest(results, row)):
            own = own.without("stop-at-leak")
            attacks = own.without("attack").adding("attack", *row["unfaced"]) if row["unfaced"] else own
            suite = len(row["unfaced"]) > MOST_NAMED and set(row["unfaced"]) <= set(row["missing"])
            yield f"Let {row['name']} meet the others' attackers", own.without("attack") if suite else attacks
    first = hidden[0]["chain"][0]
    source = hidden[0]["source"] if first["name"] in OWN_RELEASES else None
    undefended = UNDEFENDED if results.setting["size"] else source
    if undefended and undefended not in names and results.baseline(names[0]) is None and len(names) > 1:
        alike = command if command.study else whole
        yield "Measure the undefended data, to compare with", alike.without("defense").adding("defense", undefended)
    if not any(row["verdict"] == "leak" for row in hidden) or results.setting["demo"]:
        return
    if not whole.values("keep"):
        yield "To look for a remedy, say with --keep what must stay useful", None
    budget = float(next(iter(command.values("max-leak")), _budget(hidden)))
    if budget > LARGEST_BUDGET and not command.values("max-leak"):
        yield _obstacle(hidden), None
    tune = replace(whole.without(*_NOT_FOR_TUNE), words=("privplat", "tune"))
    tune = tune.adding("defense", *filter(None, [source])).adding("max-leak", f"{budget:g}")
    files = (f"remedy{f'-{n}' * (n > 1)}.safetensors" for n in itertools.count(1))
    out = next(
        file for file in files if not any((folder / file).exists() for folder in (Path(), tune.folder or Path()))
    )
    yield f"Look for a remedy that leaks at most {budget:g}", tune.adding("out", out)


def _latest(results: SettingResults, row: Row) -> Command | None:
    return next(filter(None, reversed(repeating(results, row))), None)


def _spelled_out(command: Command, results: SettingResults, name: str) -> Command:
    """With every target that this defense was run on, in whichever run, and with what a named study fixes."""
    if command.study:
        command = replace(command, words=command.words[:2]).adding("size", results.setting["size"])
    named, command = {one.casefold() for one in command.values("unseen")}, command.without("hide", "keep")
    for row in results.of_defense(name):
        if row["target"].casefold() not in named:
            named.add(row["target"].casefold())
            command = command.adding(row["role"], row["target"])
    return command


def _budget(hidden: Sequence[Row]) -> float:
    """A round one that these subjects can support, above what the kept labels alone reveal."""
    return math.ceil(20 * max(_unavoidable(row) + _ROOM * row["smallest_tolerance"] for row in hidden)) / 20


def _obstacle(hidden: Sequence[Row]) -> str:
    if _ROOM * max(row["smallest_tolerance"] for row in hidden) > LARGEST_BUDGET / 2:
        return "Audit with more subjects: these are too few to prove a remedy"
    row = max(hidden, key=_unavoidable)
    return (
        f"Whatever keeps {some(row['kept_alone']['labels'], 2)} in full leaks about {_unavoidable(row):.2f} of "
        f"{row['target']}. Share less, or let tune look for a remedy with a --max-leak above that"
    )


def _unavoidable(row: Row) -> float:
    return row["kept_alone"]["score"] if row["kept_alone"] else 0
