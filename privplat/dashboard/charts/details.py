"""The charts of one defense. A metric's table is drawn by its shape, so a third party's needs no change here."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
import numpy as np

from privplat import text
from privplat.dashboard.charts.style import COLOURS, DASHES, Figure, chart, cycled, folded, heat, names_axis, shortened
from privplat.storage.queries import Row

WIDTH, HEIGHT = 310, 210
MOST_POINTS = 400
MOST_NUMBERED_CLASSES = 12


def of_metric(metric: str, tables: Mapping[str, Any]) -> list[Figure]:
    """`tables` has the metric's table before and after the defense, by a name for each. Empty if it is no chart."""
    try:
        return _by_shape(metric, tables)
    except (TypeError, ValueError, AttributeError, IndexError):  # It has a known shape's keys, and another content.
        return []


def _by_shape(metric: str, tables: Mapping[str, Any]) -> list[Figure]:
    shapes = {frozenset(table) if isinstance(table, dict) else None for table in tables.values()}
    if shapes == {frozenset({"classes", "counts"})}:
        return [_confusion(metric, when, table) for when, table in tables.items()]
    if shapes == {frozenset({"edges", "groups"})}:
        return [_histogram(metric, when, table) for when, table in tables.items()]
    if len(shapes) > 1 or not all(map(_is_curve, tables.values())):
        return []
    across, up = next(iter(tables.values()))
    curves = {when: (table[across], table[up]) for when, table in tables.items()}
    if (across, up) == ("far", "tar"):
        smallest = min((far for fars, _ in curves.values() for far in fars if far > 0), default=1)
        smallest = min(smallest, 0.01)
        curves = {when: _from(smallest, *curve) for when, curve in curves.items()}
        curves["chance"] = (rates := np.geomspace(smallest, 1, 40), rates)
        return [lines(metric, curves, "false-accept rate", "true-accept rate", log=True)]
    return [lines(metric, curves, across, "share found" if up == "rate" else up, log=across == "rank")]


def lines(title: str, curves: Mapping[str, Any], across: str, up: str, log: bool = False, dots: bool = False) -> Figure:
    """`curves` has each line's x and y values."""
    rows = [
        {"line": shortened(line), "x": float(xs[n]), "y": float(ys[n]), "order": int(n)}
        for line, (xs, ys) in curves.items()
        for n in _thinned(len(xs))
        if np.isfinite(ys[n])
    ]
    names = list(dict.fromkeys(shortened(line) for line in curves))
    columns = 1 if max(map(len, names), default=0) > 12 else 3
    legend = alt.Legend(title=None, columns=columns, symbolType="stroke", symbolSize=300)
    drawn = chart(
        rows,
        x=alt.X("x:Q")
        .scale(type="log" if log else "linear", nice=False)
        .axis(title=across, tickCount=5, format=".6~g"),
        y=alt.Y("y:Q").scale(zero=False).axis(title=up, tickCount=5, format=".4~g"),
        order="order:Q",
        color=alt.Color("line:N", scale=cycled(names, COLOURS), legend=legend),
        strokeDash=alt.StrokeDash("line:N", scale=cycled(names, DASHES), legend=legend),
    ).mark_line(strokeWidth=2, point=dots or all(len(xs) == 1 for xs, _ in curves.values()))
    return Figure(shortened(title, 60), [drawn], WIDTH, HEIGHT)


def against_data(evaluation: Row) -> Figure | None:
    """Leakage by the number of subjects that an attacker learned from, where that was swept."""
    curves: dict[str, dict[int, float]] = {}
    for one in evaluation["attackers"]:
        if one["score"] is not None:
            settings = {key: value for key, value in one["spec"]["settings"].items() if key != "subjects"}
            attack = text.label_of(one["spec"] | {"settings": settings})
            curve = curves.setdefault(attack, {})  # An earlier version of an attack shares its curve.
            curve[one["subjects"]] = max(one["score"], curve.get(one["subjects"], -np.inf))
    swept = {
        attack: list(zip(*sorted(curve.items()), strict=True)) for attack, curve in curves.items() if len(curve) > 1
    }
    return (
        lines("Score against the attacker's data", swept, "attacker's subjects", "score", True, dots=True)
        if swept
        else None
    )


def growth(evaluation: Row) -> list[Figure]:
    figures = []
    for name, points in (evaluation["growth"] or {}).items():
        counts, bounds = [one["count"] for one in points], {"score": "score", "low": "at least", "high": "at most"}
        curves = {title: (counts, [one[key] for one in points]) for key, title in bounds.items()}
        figures.append(lines(f"Score by {text.GROWTH[name]}", curves, name, "score", True, dots=True))
    return figures


def training(steps: Sequence[Row]) -> list[Figure]:
    """The folds of one training share a chart."""
    charts: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for one in steps:
        for curve, values in one["curves"].items():
            charts[one["step"], curve][f"fold {one['fold']}"] = (np.arange(1, len(values) + 1), values)
    return [lines(what, folds, "epoch or check", curve) for (what, curve), folds in charts.items()]


def differences(rows: Sequence[Row], title: str, first: str, second: str) -> Figure:
    """`rows` have a `name`, and a `difference` with its bounds."""
    rows = [{key: row[key] for key in ("difference", "low", "high")} | {"name": folded(row["name"])} for row in rows]
    style, height = names_axis([row["name"] for row in rows])
    y = alt.Y("name:N", sort=None).axis(**style)
    axis = alt.Axis(title="first less second", tickCount=4)
    x = alt.X("difference:Q", axis=axis)
    layers = [
        chart([{"difference": 0}], x=x).mark_rule(strokeDash=[5, 4], opacity=0.6),
        chart(rows, y=y, x=alt.X("low:Q", axis=axis), x2=alt.X2(field="high")).mark_rule(
            color=COLOURS[0], strokeWidth=2
        ),
        chart(rows, y=y, x=x).mark_point(filled=True, color=COLOURS[0], size=80, opacity=1),
    ]
    notes = [f"First: {shortened(first)}", f"Second: {shortened(second)}", "With 95% intervals, paired by victim"]
    return Figure(shortened(title), layers, WIDTH - 130, alt.Step(height), notes)


def _confusion(metric: str, when: str, table: Row) -> Figure:
    classes = list(map(str, table["classes"]))
    rows = [
        {"true": true, "guess": guess, "count": count, "share": count / max(1, sum(line))}
        for true, line in zip(classes, table["counts"], strict=True)
        for guess, count in zip(classes, line, strict=True)
    ]
    axis: Row = {"domain": False, "ticks": False, "labelPadding": 6, "labelLimit": 110}
    turn = 0 if sum(map(len, classes)) < 40 else -40
    cells = chart(
        rows,
        x=alt.X("guess:N", title="guessed").scale(domain=classes).axis(labelAngle=turn, **axis),
        y=alt.Y("true:N").scale(domain=classes).axis(**axis),
        tooltip=["true:N", "guess:N", "count:Q"],
    )
    fill, ink = heat("share")
    layers = [cells.mark_rect().encode(fill)]
    if len(classes) <= MOST_NUMBERED_CLASSES:
        layers.append(cells.mark_text(fontSize=13).encode(text="count:Q", color=ink))
    notes = ["Shaded by the share of each true class"]
    return Figure(shortened(f"{metric}: {when}", 60), layers, HEIGHT + 20, HEIGHT, notes)


def _histogram(metric: str, when: str, table: Row) -> Figure:
    """Each group as a share of itself, since impostor pairs far outnumber genuine ones."""
    groups = table["groups"]
    if len(groups) > 2:  # A label has two groups for each class.
        pooled = {kind: [counts for key, counts in groups.items() if key.startswith(kind)] for kind in ("is ", "not ")}
        if all(pooled.values()):
            groups = {"true class": np.sum(pooled["is "], axis=0), "other classes": np.sum(pooled["not "], axis=0)}
    edges = np.repeat(table["edges"], 2)
    outlines = {key: (edges, np.pad(np.repeat(counts, 2) / max(1, sum(counts)), 1)) for key, counts in groups.items()}
    return lines(f"{metric}: {when}", outlines, "attacker's score", "share of the group")


def _is_curve(table: Any) -> bool:
    columns = list(table.values()) if isinstance(table, dict) else []
    numbers = all(isinstance(column, list) and all(isinstance(v, int | float) for v in column) for column in columns)
    return len(columns) == 2 and numbers and len(columns[0]) == len(columns[1]) > 0


def _from(smallest: float, far: Sequence[float], tar: Sequence[float]) -> tuple[Any, Any]:
    """A log axis has no zero, so the curve starts at the smallest rate. Ties are straight only on a linear axis."""
    rates = np.geomspace(smallest, 1, MOST_POINTS)
    return rates, np.interp(rates, far, tar)


def _thinned(count: int) -> Any:
    return (
        np.arange(count)
        if count <= MOST_POINTS
        else np.unique(np.geomspace(1, count, MOST_POINTS).round().astype(int)) - 1
    )
