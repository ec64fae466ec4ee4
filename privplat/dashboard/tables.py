"""The tables that the dashboard and the report show."""

import json
from collections.abc import Sequence

from privplat import text
from privplat.dashboard import wording
from privplat.dashboard.formats import Cell, Interval, Table
from privplat.dashboard.frontier import SCORE, Frontier
from privplat.dashboard.wording import flag_count
from privplat.scoring.findings import CONDITIONS
from privplat.storage.queries import Row
from privplat.storage.results import SettingResults
from privplat.targets import KINDS
from privplat.text import VERDICTS


def summary(results: SettingResults, rows: Sequence[Row]) -> Table:
    masked = any(row["masked"] for row in rows)
    lines = [
        [
            row["name"],
            str(row["objective"]),
            _score(row),
            row["attack"],
            VERDICTS.get(row["verdict"]),
            *[row["masked"] and row["masked"]["score"]] * masked,
            row["kept_alone"] and row["kept_alone"]["score"],
            ", ".join(filter(None, [wording.coverage(row), flag_count(row)])),
        ]
        for row in rows
    ]
    header = [
        "defense",
        "target",
        "score",
        "strongest attack",
        "verdict",
        *["face masked"] * masked,
        "kept labels alone",
        "flags",
    ]
    return Table("Summary", header, lines, [text.SCALE, *results.notes])


def groups(results: SettingResults, rows: Sequence[Row]) -> Table:
    lines = [
        [
            row["name"],
            str(row["objective"]),
            f"{one['column']} = {one['group']}",
            one["subjects"],
            _score(one) or one["note"],
            one["attack"],
        ]
        for row in rows
        for one in row["groups"] or ()
    ]
    header = ["defense", "target", "group", "subjects", "score", "strongest attack"]
    return Table("By group", header, lines, [text.SCALE, *results.notes])


def exposed(results: SettingResults, row: Row) -> list[Table]:
    """They name people."""
    found, where = results.reader.exposed(row["key"]), f"{row['target']} of {row['name']}"
    if found is None:
        return []
    notes = [f"Worst first, by {found['attack']}."] * bool(found["attack"])
    notes += [f"With seed {row['seed']}, the worst."] * (len(results.members) > 1)
    subjects = [[one["subject"], one["remark"], ", ".join(one["files"])] for one in found["subjects"]]
    files = [[one["file"], one["subject"], one["remark"]] for one in found["files"]]
    both = [
        Table(f"Most exposed subjects: {where}", ["subject", "in their worst image", "files"], subjects, notes),
        Table(f"Most exposed files: {where}", ["file", "subject", "what is lost"], files, notes),
    ]
    return [table for table in both if table.rows]


def frontier(results: SettingResults, chart: Frontier) -> Table:
    x, y = chart.axes
    header, hidden = ["defense"], [axis for axis in chart.axes if axis.objective.role == "hide"]
    header += [f"{axis.objective.target} {axis.measure}" for axis in chart.axes]
    moves = [axis for axis in hidden if not all(point.stand_ins[chart.axes.index(axis)] for point in chart.points)]
    for axis in hidden:
        on = f" on {axis.objective.target}" * (len(hidden) > 1)
        header += [f"attack{on}", f"verdict{on}"] + [f"strongest less papers'{on}"] * (axis in moves)
    lines = []
    for point in sorted(
        chart.points, key=lambda p: (not p.pareto, p.handicapped, -x.sign * p.at(chart.papers)[0].value)
    ):
        measurements = point.at(chart.papers)
        cells: list[Cell] = [point.name]
        for one, axis in zip(measurements, chart.axes, strict=True):
            cells.append(Interval(one.value, one.low, one.high, 3 if axis.measure == SCORE else None, one.spread))
        for axis in hidden:
            place = chart.axes.index(axis)
            cells += [measurements[place].attack, VERDICTS.get(axis.rows[point.name]["verdict"])]
            gap = point.strongest[place].value - point.at(papers=True)[place].value
            cells += [None if point.stand_ins[place] else gap] * (axis in moves)
        flagged = flag_count(*(axis.rows[point.name] for axis in chart.axes))
        remarks = (
            ["tune's choice"] * point.chosen
            + ["Pareto"] * point.pareto
            + [text.HANDICAPPED if point.handicapped else "part of the suite" * point.partial]
            + [flagged]
        )
        lines.append([*cells, ", ".join(filter(None, remarks))])
    title = f"{y.objective.target} against {x.objective.target}" + ", papers" * chart.papers
    who = f"By {chart.plot.attackers}." + " Verdicts are still the strongest's." * chart.papers
    scale = text.SCALE if SCORE in (x.measure, y.measure) else "Brackets are 95% intervals."
    titles = [axis.objective.title + f" ({axis.measure})" * (axis.measure != SCORE) for axis in chart.axes]
    titles += [name.replace("strongest less papers'", "gain on the papers' attackers") for name in header[3:]]
    notes = [who, *chart.warnings, scale, *results.notes]
    return Table(title, [*header, "remarks"], lines, notes, ["defense", *titles, "remarks"])


def attackers(results: SettingResults, evaluation: Row, measured: Sequence[Row]) -> Table:
    numbers = {(row["attack"], row["metric"]): row for row in measured if row["table"] is None}
    floors = {metric: row["floor"] for (_, metric), row in numbers.items()}

    def cell(row: Row | None) -> Cell:
        return row and (row["note"] or Interval(row["value"], row["low"], row["high"], None, row.get("spread")))  # type: ignore[return-value]

    lines: list[list[Cell]] = [
        [one["attack"], one["knows"], _score(one) or "failed", *(cell(numbers.get((one["attack"], m))) for m in floors)]
        for one in sorted(evaluation["attackers"], key=lambda one: (one["score"] is None, -(one["score"] or 0)))
    ]
    lines.append(["floor", "no release", 0.0, *(floor and text.number(floor) for floor in floors.values())])
    notes = [f"The gallery holds {evaluation['gallery']} people."] if evaluation["gallery"] else []
    if fine := evaluation["detail"]:
        notes.append(f"{KINDS[evaluation['kind']].score.finer_words.capitalize()} the score is {text.score(fine)}.")
    notes += text.remarks(evaluation)
    title = f"Attacks on {evaluation['target']} of {evaluation['name']}"
    return Table(title, ["attack", "knows", "score", *floors], lines, [*notes, *results.notes])


def flags(rows: Sequence[Row]) -> Table:
    lines = []
    for row in rows:
        entries = [(flag["message"], flag["remedy"]) for flag in wording.flags(row)]
        if row["reason"] and row["verdict"] not in ("leak", "none-found"):
            remedies = dict.fromkeys(one["remedy"] for one in row["findings"] if one["code"] in CONDITIONS)
            entries.insert(0, (row["reason"], ". ".join(remedies)))
        entries += dict.fromkeys((one["error"], "") for one in row["attackers"] if one["error"])
        lines += [[row["name"], row["target"], *entry] for entry in entries]
    return Table("Flags", ["defense", "target", "why to trust it less", "remedy"], lines)


def differences(results: SettingResults, rows: Sequence[Row], first: str, second: str) -> Table:
    lines = [[row["target"], row["first_score"], row["second_score"], _gap(row), text.finding(row)] for row in rows]
    notes = [f"{row['target']}: {flag}." for row in rows for flag in row["flags"]]
    header = ["target", f"first: {first}", f"second: {second}", "first less second", "finding"]
    return Table("Paired differences", header, lines, [*notes, *results.notes])


def provenance(results: SettingResults, evaluations: Sequence[Row], measured: Sequence[Row]) -> Table:
    def every(key: str) -> str:
        return ", ".join(sorted({row[key] for row in measured}))

    versions = sorted({f"{name} {version}" for row in measured for name, version in row["versions"].items()})
    times = sorted(row["created"] for row in measured)
    lines = [
        ["data", text.data_of(results.setting)],
        ["fingerprint", results.setting["fingerprint"]],
        ["split", text.split_of(results.setting)],
        ["attack suite", ", ".join(sorted({_suite(row["suite"]) for row in evaluations}))],
        ["device", every("device")],
        ["precision of training", every("precision")],
        ["computed", " to ".join(dict.fromkeys(times[:1] + times[-1:]))],
        ["versions", ", ".join(versions)],
    ]
    parameters = {row["name"]: json.dumps(row["parameters"], ensure_ascii=False) for row in evaluations}
    lines += [[f"parameters of {name}", values] for name, values in parameters.items()]
    fitted_to = {row["name"]: row["tuned_for"] for row in evaluations}
    lines += [[f"{name} was fitted to", targets] for name, targets in fitted_to.items() if targets]
    return Table("Provenance", ["what", "value"], lines)


def _suite(suite: Row | None) -> str:
    return "from before suites had versions" if suite is None else "{name}, version {version}".format(**suite)


def _score(row: Row) -> Interval | None:
    return None if row["score"] is None else Interval(row["score"], row["low"], row["high"], spread=row.get("spread"))


def _gap(row: Row) -> Interval:
    return Interval(row["difference"], row["low"], row["high"], spread=row.get("spread"))
