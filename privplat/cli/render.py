"""Results as text. Cells are never cut short, and names are never read as markup or terminal codes."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.filesize import decimal

from privplat import text
from privplat.errors import printable, some
from privplat.text import grouped

Row = Mapping[str, Any]

_EXPOSED = (("subject", 5), ("file", 3))
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def say(line: str = "") -> None:
    print(_CONTROL.sub("?", printable(line)))


def message(line: str) -> None:
    print(_CONTROL.sub("?", printable(line)), file=sys.stderr)


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], notes: Iterable[str] = ()) -> None:
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    say(title)
    for line in lines:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    for note in notes:
        say(f"  {note}")
    say()


def evidence(results: Sequence[Row], summary: Sequence[Row], said: str = "") -> None:
    """Of one setting: every attacker's scores, and the findings that have not been `said`."""
    from privplat.storage import seeds  # Not at the top, so that --help needs no SQLAlchemy.

    by_evaluation, rows = grouped(results, lambda row: row["evaluation"]), _told_apart(summary)
    for row in rows:
        measured = [one for seed in row.get("seeds", [row]) for one in by_evaluation.get(seed["evaluation"], [])]
        _details(row, seeds.results(measured))
    _summary(rows, said)


def breakdowns(summary: Sequence[Row], only: str | None) -> None:
    """The groups, and the most exposed people of `only` one defense or of all."""
    _groups(rows := _told_apart(summary))
    _exposed([row for row in rows if only in (None, row["defense"], _defense(row))])


def _told_apart(summary: Sequence[Row]) -> list[Row]:
    """A defense that was fitted for other targets is another defense, though it has the same name."""
    several = len({row["tuned_for"] for row in summary} - {None}) > 1
    return [{**row, "fitted_to": row["tuned_for"] if several else None} for row in summary]


def differences(rows: Sequence[Row]) -> None:
    for group in grouped(rows, lambda row: row["setting"]).values():
        heading(group[0])
        lines = []
        for row in group:
            scores = [f"{row[side]:.3f}" for side in ("first_score", "second_score")]
            lines.append([row["role"], row["target"], *scores, _interval(row, "difference", 3), text.finding(row)])
        notes = [f"! {row['target']}: {flag}" for row in group for flag in row["flags"]]
        title = "{first} (first) against {second} (second), by each one's strongest attacker".format(**group[0])
        table(title, ["role", "target", "first", "second", "difference", ""], lines, notes)


def survey(found: Row) -> None:
    people = (
        "no subjects"
        if found["subjects"] is None
        else "{} subjects, with {} to {} each".format(found["subjects"], *found["images_per_subject"])
    )
    say(f"{found['dataset']}: {found['images']} images, {people}")
    sizes = some([f"{size} ({count})" for size, count in found["sizes"].items()], 3)
    hint = ". --every-image decodes all" * (0 < found["checked"] < found["images"])
    say(f"Decoded {found['checked']} of them: {sizes}{hint}")
    hide, keep = (", ".join(found[role]) or "nothing" for role in ("hide", "keep"))
    say(f"By default it hides {hide}, and keeps {keep}.")
    for note in found["notes"]:
        say(note)
    say()
    rows = [
        [
            name,
            str(column["unlabelled"]),
            some([f"{value} ({count})" for value, count in column["classes"].items()], 10),
            column["note"] or "",
        ]
        for name, column in found["columns"].items()
    ]
    if rows:
        table("Columns", ["name", "unlabelled", "classes", ""], rows)
    for label, release in found["releases"].items():
        say(f"{label}: {release['holds']}, joined to {release['joined']} of the images.")
        for finding in release["findings"]:
            say(f"  ! {finding['message']}")
    for problem in found["problems"]:
        say(f"problem: {problem}")
    if not found["problems"]:
        say("No problem was found.")
    if found["command"]:
        say(f"{'These options would read it' if found['problems'] else 'To audit it'}:\n{found['command']}")


def protection(defense: str, files: Sequence[Row], checked: str) -> None:
    rows = [
        [
            one["input"],
            one["status"],
            "" if one["faces"] is None else str(one["faces"]),
            one["output"] or one["message"],
        ]
        for one in files
    ]
    written = sum(one["output"] is not None for one in files)
    table(
        f"{defense}: {written} of {len(files)} photos written",
        ["photo", "status", "faces", "output, or why there is none"],
        rows,
    )
    say(checked)


def tuning(found: Row) -> None:
    budget, rows = f"{found['budget']:g}", found["summary"]
    if found["saved"]:
        say(f"Saved {found['saved']}: {found['defense']}")
        say(f"On people whom the search never saw, no attacker here reached the budget of {budget}.")
    else:
        say(f"Nothing is saved: no defense was shown to hold the budget of {budget}.")
        for cause in found["causes"]:
            say(f"  ! {cause['message']}")
        if rows:
            say(f"The best that it reached: {found['defense']}")
    say(f"It tried {len(found['trials'])} defenses. Audits of the reserved victims so far: {found['victims_used']}.")
    if found["victims_used"] > 1:
        say("If earlier ones steered this search, its result looks better than new people would make it.")
    if rows:
        say()
        heading(rows[0])
        _groups(rows := _told_apart(rows))
        _summary(rows, " ".join(cause["message"] for cause in found["causes"]))
    if found["saved"]:
        say(f"Next: {found['next']}")


def steps(counts: Mapping[str, int], failures: Sequence[str]) -> None:
    sys.stdout.flush()
    for failure in failures:
        message(f"failed: {failure}")
    message("steps: {computed} computed, {cached} cached, {failed} failed".format(**counts))


def dry_run(listed: Mapping[str, Sequence[str]]) -> None:
    words = {"cached": "cached", "compute": "compute", "if_it_fits": "if it fits"}
    for name, word in words.items():
        for label in listed[name]:
            say(f"{word:10}  {label}")
    cached, due, doubtful = (len(listed[name]) for name in words)
    more = f", and up to {doubtful} more that depend on the kind of a release" * bool(doubtful)
    message(f"{cached} steps are cached. A run would compute at most {due}{more}.")
    if due or doubtful:
        message("Their results can call for controls and growth curves, which are not listed yet.")


def overview(found: Row) -> None:
    say(f"{found['path']}: {size(found['database'])} of results, {size(found['cache'])} of cache\n")
    datasets = [
        [
            one["dataset"],
            some(one["paths"] or one["given_as"], 2),
            size(one["cache"]),
            some(one["runs"], 10),
            str(one["victims_used"]),
        ]
        for one in found["datasets"]
    ]
    table("Datasets", ["dataset", "read from", "cache", "runs", "audits of reserved victims"], datasets)
    runs = [
        [str(run["run"]), run["started"], run["ended"] or "not ended", run["dataset"] or "", some(run["defenses"], 3)]
        for run in found["runs"]
    ]
    table("Runs", ["run", "started", "state", "dataset", "defenses"], runs)


def size(count: int) -> str:
    return decimal(max(0, count))


def plugins(kinds: Mapping[str, Sequence[Row]]) -> None:
    for kind, entries in kinds.items():
        rows = []
        for entry in entries:
            parameters = [f"{name}={info.get('default', '(required)')}" for name, info in entry["parameters"].items()]
            rows.append([entry["name"], entry["about"]])
            if parameters:
                rows.append(["", f"  {', '.join(parameters)}"])
        table(kind.capitalize(), ["name", "what it is, and its parameters"], rows)


def heading(row: Row) -> None:
    say(text.data_of(row))
    say(f"{text.split_of(row)}. Ranges are 95% intervals that resample subjects.")
    for note in [text.OVER_SEEDS] * ("repeats" in row) + row["notes"]:
        say(note)
    say()


def _details(evaluation: Row, results: Sequence[Row]) -> None:
    numbers = {(row["attack"], row["metric"]): row for row in results if row["table"] is None}
    floors = {metric: row["floor"] for (_, metric), row in numbers.items()}
    notes = [f"The gallery holds {evaluation['gallery']} people."] if evaluation["gallery"] else []
    if fine := evaluation["detail"]:
        from privplat.targets import KINDS  # Not at the top, so that --help needs no NumPy.

        how = KINDS[evaluation["kind"]].score.finer_words.capitalize()
        notes.append(f"{how} the score is {_interval(fine, 'score', 3)}, by {fine['attack']}.")
    notes += text.remarks(evaluation)
    rows = []
    for attacker in evaluation["attackers"]:
        name = attacker["attack"]
        cells = [_interval(numbers[name, m], "value") if (name, m) in numbers else "-" for m in floors]
        rows.append([name, *cells, "failed" if attacker["error"] else _mean(attacker)])
    if rows:
        rows.append(["floor (no release)", *("-" if v is None else text.number(v) for v in floors.values()), "0"])
        what = "Leakage" if evaluation["role"] == "hide" else "Utility"
        table(
            f"{what} of {evaluation['target']} from {_defense(evaluation)}", ["attack", *floors, "score"], rows, notes
        )
    for row in results:
        if isinstance(row["table"], dict) and row["table"].keys() == {"classes", "counts"} and not numbers:
            classes = row["table"]["classes"]
            counts = [[name, *map(str, line)] for name, line in zip(classes, row["table"]["counts"], strict=True)]
            table(f"{row['metric']} of {row['attack']}", ["true \\ guessed", *classes], counts)


def _summary(evaluations: Sequence[Row], said: str = "") -> None:
    rows, notes, any_masked = [], [], any(row["masked"] for row in evaluations)
    for row in evaluations:
        score = "-" if row["score"] is None else _interval(row, "score", 3) + ", partial" * row["partial"]
        alone = f"{row['kept_alone']['score']:.3f}" if row["kept_alone"] else ""
        masked = [f"{row['masked']['score']:.3f}" if row["masked"] else ""] * any_masked
        cells = [row["role"], row["target"], score, row["attack"] or "-", row["verdict"] or "", *masked, alone]
        rows.append([_defense(row), *cells])
        remarks = [text.bound(row)] if row["verdict"] == "inconclusive" else []
        remarks += [f"{one['message']}. {one['remedy']}." for one in row["findings"] if one["message"] not in said]
        notes += [f"! {_defense(row)}, {row['target']}: {remark}" for remark in remarks if remark not in said]
    demo = " on demonstration data" if evaluations[0]["demo"] else ""
    title = f"Summary{demo}: the strongest attacker's score, from 0 (the floor) to 1 (perfect)"
    alone_title = "kept labels alone" if any(row["kept_alone"] for row in evaluations) else ""
    header = ["defense", "role", "target", "score", "attack", "verdict", *["face masked"] * any_masked, alone_title]
    table(title, header, rows, notes)


def _groups(evaluations: Sequence[Row]) -> None:
    rows = [
        [
            _defense(row),
            row["role"],
            row["target"],
            f"{one['column']} = {one['group']}",
            str(one["subjects"]),
            _interval(one, "score", 3),
            one["attack"] or "",
        ]
        for row in evaluations
        for one in row["groups"] or ()
    ]
    if rows:
        table("By group", ["defense", "role", "target", "group", "subjects", "score", "attack"], rows)


def _exposed(evaluations: Sequence[Row]) -> None:
    rows = [
        [
            _defense(row),
            row["target"],
            *(some([one[key] for one in row["exposed"][f"{key}s"][:most]]) for key, most in _EXPOSED),
        ]
        for row in evaluations
        if row["exposed"] and row["defense"] != "none" and not row["demo"]
    ]
    if rows:
        table("Most exposed, worst first. --json lists more", ["defense", "target", "subjects", "files"], rows)


def _mean(row: Row) -> str:
    return f"{row['score']:.3f}" + ("" if row.get("spread") is None else f" ± {row['spread']:.3f}")


def _defense(row: Row) -> str:
    remarks = [row["fitted_to"], row.get("superseded") and "superseded"]
    return row["defense"] + "".join(f" ({remark})" for remark in remarks if remark)


def _interval(row: Row, name: str, digits: int | None = None) -> str:
    return (
        row["note"]
        if row[name] is None
        else text.interval(row[name], row["low"], row["high"], digits, row.get("spread"))
    )
