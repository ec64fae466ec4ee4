"""Attacks by defenses, as a heat map. Only a measured score gets a filled cell."""

from collections.abc import Mapping, Sequence

import altair as alt

from privplat import text
from privplat.dashboard.charts.style import COLOURS, INK, Figure, chart, folded, heat, names_axis, shortened
from privplat.scoring.scores import counts
from privplat.storage.queries import Row
from privplat.storage.results import Objective, SettingResults

STRONGEST = "strongest"
ON_SCREEN, IN_COLUMN = 12, 4
"""How many defenses fit abreast."""
_LADDER = ["own-model", "naive", "informed"]
_BLANKS = {"n/a": "n/a: does not fit that release", "-": "-: did not run"}


def best_first(evaluations: Mapping[str, Row]) -> list[Row]:
    """One that met fewer attackers comes after all that did not."""

    def rank(row: Row) -> tuple[bool, bool, float]:
        return row["score"] is None, bool(row["handicap"]), (row["score"] or 0) * (1 if row["role"] == "hide" else -1)

    return sorted(evaluations.values(), key=rank)


def parts(evaluations: Sequence[Row], size: int) -> dict[str, Sequence[Row]]:
    """By the places that each covers."""
    starts = range(0, len(evaluations), size)
    return {f"{n + 1} to {min(n + size, len(evaluations))}": evaluations[n : n + size] for n in starts}


def draw(results: SettingResults, objective: Objective, evaluations: Sequence[Row], narrow: bool = False) -> Figure:
    """A `narrow` one fits a paper's column: it numbers the defenses, and names them in a key."""
    knows = {one["attack"]: one["knows"] for row in evaluations for one in row["attackers"]}
    unrun = {attack for row in evaluations for attack in row["missing"]} - knows.keys()
    attacks = [STRONGEST, *sorted(knows, key=lambda attack: (_LADDER.index(knows[attack]), attack))]
    names = [row["name"] + "*" * bool(row["handicap"]) for row in evaluations]
    columns = [f"({number})" for number in range(1, len(names) + 1)] if narrow else names
    lines = {attack: folded(attack) if narrow else attack for attack in attacks}
    cells = [
        cell | {"column": column, "line": lines[cell["attack"]]}
        for row, column in zip(evaluations, columns, strict=True)
        for cell in _cells(row, attacks)
    ]
    axis, height = names_axis([*lines.values()])
    width, turned = (40, 0) if narrow else (42, -40)
    # Long names are shortened by the axis, which keeps two that differ in the middle apart.
    short = "length(datum.label) > 56 ? slice(datum.label, 0, 27) + '…' + slice(datum.label, -28) : datum.label"
    top: Row = {"orient": "top", "labelAngle": turned, "labelExpr": short, "labelOffset": 0}
    x = alt.X("column:N").scale(domain=columns).axis(**axis | top)
    y = alt.Y("line:N").scale(domain=[*lines.values()]).axis(**axis)
    scored, failed, blank = (
        chart([one for one in cells if one["state"] == state], x=x, y=y, tooltip=["defense:N", "attack:N", "result:N"])
        for state in ("scored", "failed", "blank")
    )
    fill, ink = heat("score")
    box: Row = {"width": width - 2, "height": height - 2, "cornerRadius": 2}
    layers = [
        scored.mark_rect(**box).encode(fill),
        scored.mark_text().encode(text="text:N", color=ink),
        failed.mark_rect(filled=False, stroke=COLOURS[3], strokeWidth=1.5, **box),
        failed.mark_text(color=INK).encode(text="text:N"),
        blank.mark_text(color=INK, opacity=0.7).encode(text="text:N"),
    ]
    shown = {cell["text"] for cell in cells}
    keys = ["Scores from 0 (guessing) to 1 (perfect)", *(words for sign, words in _BLANKS.items() if sign in shown)]
    keys += [f"*: {text.HANDICAPPED}"] * any(row["handicap"] for row in evaluations)
    keys += [f"{len(unrun)} more of the suite's attacks ran on none of these"] * bool(unrun)
    key = [f"{column} {name}" for column, name in zip(columns, names, strict=True) if narrow]
    title = Objective(objective.role, shortened(objective.target)).title
    notes = [*key, "; ".join(keys), results.caption]
    return Figure(title, layers, alt.Step(width), alt.Step(height), notes, narrow=narrow)


def _cells(row: Row, attacks: Sequence[str]) -> list[Row]:
    ran = {one["attack"]: one for one in row["attackers"]}
    if row["score"] is not None:
        ran[STRONGEST] = row | {"error": None}
    cells = []
    for attack in attacks:
        if (one := ran.get(attack)) and not counts(one.get("knows", ""), row["role"]):
            cell = {"state": "blank", "text": "n/a", "result": "a defense's own model is no measure of utility"}
        elif one and one["error"] is None:
            result = text.score(one)
            cell = {"state": "scored", "score": one["score"], "text": f"{one['score']:z.2f}", "result": result}
        elif one:
            cell = {"state": "failed", "text": "failed", "result": one["error"]}
        elif attack in row["unfit"] and not row["unfit"][attack]:
            cell = {"state": "blank", "text": "n/a", "result": "does not fit this release"}
        else:
            cell = {"state": "blank", "text": "-", "result": row["unfit"].get(attack) or "not run"}
        cells.append(cell | {"defense": row["name"], "attack": attack})
    return cells
