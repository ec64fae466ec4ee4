"""Defenses by attacks, as a heat map. Only a measured score gets a filled cell."""

from collections.abc import Mapping, Sequence

import altair as alt

from privplat import text
from privplat.dashboard.charts.style import COLOURS, INK, Figure, chart, heat, shortened
from privplat.dashboard.results import Objective, SettingResults
from privplat.dashboard.wording import VERDICTS, flag_count
from privplat.scoring.scores import counts
from privplat.storage.queries import Row

STRONGEST = "strongest"
CELL_WIDTH, CELL_HEIGHT = 50, 26
_LADDER = ["own-model", "naive", "informed"]


def best_first(evaluations: Mapping[str, Row]) -> list[Row]:
    def rank(row: Row) -> float:
        return 2 if row["score"] is None else row["score"] if row["role"] == "hide" else -row["score"]

    return sorted(evaluations.values(), key=rank)


def draw(results: SettingResults, objective: Objective, evaluations: Sequence[Row]) -> Figure:
    knows = {one["attack"]: one["knows"] for row in evaluations for one in row["attackers"]}
    unrun = sorted({attack for row in evaluations for attack in row["missing"]} - knows.keys())
    attacks = [STRONGEST, *sorted(knows, key=lambda attack: (_LADDER.index(knows[attack]), attack)), *unrun]
    cells = [cell for row in evaluations for cell in _cells(row, attacks)]
    axis: Row = {"title": None, "domain": False, "ticks": False, "labelLimit": 330, "labelPadding": 6}
    x = alt.X("attack:N").scale(domain=attacks).axis(orient="top", labelAngle=-40, **axis)
    # Long names are shortened by the axis, which keeps two that differ in the middle apart.
    short = "length(datum.label) > 52 ? slice(datum.label, 0, 24) + '…' + slice(datum.label, -27) : datum.label"
    y = alt.Y("defense:N").scale(domain=[row["name"] for row in evaluations]).axis(labelExpr=short, **axis)
    scored, failed, blank = (
        chart([one for one in cells if one["state"] == state], x=x, y=y, tooltip=["defense:N", "attack:N", "result:N"])
        for state in ("scored", "failed", "blank")
    )
    fill, ink = heat("score")
    box: Row = {"width": CELL_WIDTH - 2, "height": CELL_HEIGHT - 2, "cornerRadius": 2}
    remarks = chart([{"defense": row["name"], "text": _remark(row)} for row in evaluations], y=y, text="text:N")
    layers = [
        scored.mark_rect(**box).encode(fill),
        scored.mark_text().encode(text="text:N", color=ink),
        failed.mark_rect(filled=False, stroke=COLOURS[3], strokeWidth=1.5, **box),
        failed.mark_text(color=COLOURS[3], fontWeight="bold").encode(text="text:N"),
        blank.mark_text(color=INK, opacity=0.55, fontSize=10).encode(text="text:N"),
        remarks.mark_text(align="left", fontSize=12).encode(x=alt.value(CELL_WIDTH * len(attacks) + 10)),
    ]
    notes = ["Scores from 0 (the floor) to 1 (perfect). n/a: the attack does not fit that release", results.caption]
    title = Objective(objective.role, shortened(objective.target)).title
    return Figure(title, layers, alt.Step(CELL_WIDTH), alt.Step(CELL_HEIGHT), notes)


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
            cell = {"state": "blank", "text": "not run", "result": row["unfit"].get(attack) or "not run"}
        cells.append(cell | {"defense": row["name"], "attack": attack})
    return cells


def _remark(row: Row) -> str:
    return ", ".join(filter(None, [VERDICTS.get(row["verdict"]), flag_count(row)]))
