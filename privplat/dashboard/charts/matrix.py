"""Defenses by attacks, as a heat map. Only a measured score gets a filled cell."""

from collections.abc import Iterable, Sequence

from privplat import text
from privplat.dashboard.board import Board, Goal
from privplat.dashboard.charts.style import COLOURS, INK, Figure, Spec, figure, layer, name, number, shortened
from privplat.dashboard.wording import VERDICTS, flag_count
from privplat.scoring.scores import counts
from privplat.storage.queries import Row

STRONGEST = "strongest"
CELL_WIDTH, CELL_HEIGHT = 50, 26
_LADDER = ["own-model", "naive", "informed"]
HEAT = {"range": ["#E8F1F8", "#56A0D3", "#08306B"], "clamp": True, "interpolate": "lab"}


def best_first(evaluations: Iterable[Row]) -> list[Row]:
    def rank(row: Row) -> float:
        return 2 if row["score"] is None else row["score"] if row["role"] == "hide" else -row["score"]

    return sorted(evaluations, key=rank)


def draw(board: Board, goal: Goal, evaluations: Sequence[Row]) -> Figure:
    knows = {one["attack"]: one["knows"] for row in evaluations for one in row["attackers"]}
    unrun = sorted({attack for row in evaluations for attack in row["missing"]} - knows.keys())
    attacks = [STRONGEST, *sorted(knows, key=lambda attack: (_LADDER.index(knows[attack]), attack)), *unrun]
    cells = [cell for row in evaluations for cell in _cells(row, attacks)]
    axis = {"title": None, "domain": False, "ticks": False, "labelLimit": 330, "labelPadding": 6}
    x = name("attack", scale={"domain": attacks}, axis=axis | {"orient": "top", "labelAngle": -40})
    # Long names are shortened by the axis, which keeps two that differ in the middle apart.
    short = "length(datum.label) > 52 ? slice(datum.label, 0, 24) + '…' + slice(datum.label, -27) : datum.label"
    y = name("defense", scale={"domain": [row["name"] for row in evaluations]}, axis=axis | {"labelExpr": short})
    place = {"x": x, "y": y, "tooltip": [name(field) for field in ("defense", "attack", "result")]}
    scored, failed, blank = (
        [cell for cell in cells if cell["state"] == state] for state in ("scored", "failed", "blank")
    )
    box = {"type": "rect", "width": CELL_WIDTH - 2, "height": CELL_HEIGHT - 2, "cornerRadius": 2}
    ink = {"condition": {"test": "datum.score > 0.62", "value": "white"}, "value": "#111111"}
    remarks = [{"defense": row["name"], "text": _remark(row)} for row in evaluations]
    layers = [
        layer(box, scored, **place, color=number("score", scale=HEAT | {"domain": [0, 0.5, 1]}, legend=None)),
        layer("text", scored, **place, text=name("text"), color=ink),
        layer(box | {"filled": False, "stroke": COLOURS[3], "strokeWidth": 1.5}, failed, **place),
        layer({"type": "text", "color": COLOURS[3], "fontWeight": "bold"}, failed, **place, text=name("text")),
        layer({"type": "text", "color": INK, "opacity": 0.55, "fontSize": 10}, blank, **place, text=name("text")),
        layer(
            {"type": "text", "align": "left", "fontSize": 12},
            remarks,
            y=y,
            x={"value": CELL_WIDTH * len(attacks) + 10},
            text=name("text"),
        ),
    ]
    what = "Leakage" if goal.role == "hide" else "Utility"
    subtitle = "Scores from 0 (the floor) to 1 (perfect). n/a: the attack does not fit that release"
    return figure(
        f"{what} of {shortened(goal.target)}",
        layers,
        {"step": CELL_WIDTH},
        {"step": CELL_HEIGHT},
        [subtitle, board.caption],
    )


def _cells(row: Row, attacks: Sequence[str]) -> list[Spec]:
    ran = {one["attack"]: one for one in row["attackers"]}
    if row["score"] is not None:
        ran[STRONGEST] = row | {"error": None}
    cells = []
    for attack in attacks:
        if (one := ran.get(attack)) and not counts(one.get("knows", ""), row["role"]):
            cell = {"state": "blank", "text": "n/a", "result": "a defense's own model is no measure of utility"}
        elif one and one["error"] is None:
            result = text.interval(one["score"], one["low"], one["high"], 3)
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
