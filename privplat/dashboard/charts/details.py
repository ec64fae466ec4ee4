"""The charts of one defense. A metric's table is drawn by its shape, so a third party's needs no change here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from privplat.dashboard.charts.matrix import HEAT
from privplat.dashboard.charts.style import (
    COLOURS,
    DASHES,
    Figure,
    Spec,
    cycled,
    figure,
    layer,
    name,
    number,
    shortened,
)
from privplat.storage.queries import Row

WIDTH, HEIGHT = 420, 240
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


def lines(
    title: str,
    curves: Mapping[str, Any],
    across: str,
    up: str,
    log: bool = False,
    subtitle: str = "",
    dots: bool = False,
) -> Figure:
    """`curves` has each line's x and y values."""
    rows = [
        {"line": shortened(line, 70), "x": float(xs[n]), "y": float(ys[n]), "order": int(n)}
        for line, (xs, ys) in curves.items()
        for n in _thinned(len(xs))
        if np.isfinite(ys[n])
    ]
    names = list(dict.fromkeys(shortened(line, 70) for line in curves))
    legend = {"columns": 1 if max(map(len, names), default=0) > 18 else 4, "symbolType": "stroke", "symbolSize": 300}
    x = number(
        "x", across, scale={"type": "log" if log else "linear", "nice": False}, axis={"tickCount": 5, "format": ".6~g"}
    )
    y = number("y", up, scale={"zero": False}, axis={"tickCount": 5})
    mark = {"type": "line", "strokeWidth": 2, "point": dots or all(len(xs) == 1 for xs, _ in curves.values())}
    style = {"color": cycled("line", names, COLOURS, **legend), "strokeDash": cycled("line", names, DASHES, **legend)}
    return figure(
        shortened(title, 60), [layer(mark, rows, x=x, y=y, order=number("order"), **style)], WIDTH, HEIGHT, subtitle
    )


def against_data(evaluation: Row) -> Figure | None:
    """Leakage by the number of subjects that an attacker learned from, where that was swept."""
    curves: dict[str, dict[int, float]] = {}
    for one in evaluation["attackers"]:
        if one["score"] is not None:
            attack = one["attack"].replace(",subjects=", ":subjects=").partition(":subjects=")[0]
            curves.setdefault(attack, {})[one["subjects"]] = one["score"]
    swept = {
        attack: list(zip(*sorted(curve.items()), strict=True)) for attack, curve in curves.items() if len(curve) > 1
    }
    return (
        lines("Score against the attacker's data", swept, "attacker's subjects", "score", True, dots=True)
        if swept
        else None
    )


def training(curves: Mapping[str, Mapping[str, Sequence[float]]]) -> list[Figure]:
    """`curves` has each step's, by its label. The folds of one training share a chart."""
    charts: dict[tuple[str, str], dict[str, Any]] = {}
    for label, named in curves.items():
        what, _, fold = label.partition(", fold ")
        for curve, values in named.items():
            charts.setdefault((what, curve), {})[f"fold {fold or 1}"] = (np.arange(1, len(values) + 1), values)
    return [lines(what, folds, "epoch or check", curve) for (what, curve), folds in charts.items()]


def differences(rows: Sequence[Row], title: str, first: str, second: str) -> Figure:
    """`rows` have a `name`, and a `difference` with its bounds."""
    rows = [{key: row[key] for key in ("name", "difference", "low", "high")} for row in rows]
    y = name(
        "name", sort=None, axis={"title": None, "labelLimit": 320, "domain": False, "ticks": False, "labelPadding": 8}
    )
    x = number("difference", "score of the first, less the second's", axis={"tickCount": 6})
    layers: list[Spec] = [
        layer({"type": "rule", "strokeDash": [5, 4], "opacity": 0.6}, [{"difference": 0}], x=x),
        layer(
            {"type": "rule", "color": COLOURS[0], "strokeWidth": 2},
            rows,
            y=y,
            x=x | {"field": "low"},
            x2={"field": "high"},
        ),
        layer({"type": "point", "filled": True, "color": COLOURS[0], "size": 80, "opacity": 1}, rows, y=y, x=x),
    ]
    return figure(
        shortened(title),
        layers,
        WIDTH - 90,
        {"step": 26},
        [f"First: {shortened(first)}", f"Second: {shortened(second)}", "With 95% intervals, paired by victim"],
    )


def _confusion(metric: str, when: str, table: Spec) -> Figure:
    classes = list(map(str, table["classes"]))
    rows = [
        {"true": true, "guess": guess, "count": count, "share": count / max(1, sum(line))}
        for true, line in zip(classes, table["counts"], strict=True)
        for guess, count in zip(classes, line, strict=True)
    ]
    axis = {"domain": False, "ticks": False, "labelPadding": 6, "labelLimit": 110}
    turn = 0 if sum(map(len, classes)) < 40 else -40
    x = name("guess", title="guessed", scale={"domain": classes}, axis=axis | {"labelAngle": turn})
    place = {
        "x": x,
        "y": name("true", scale={"domain": classes}, axis=axis),
        "tooltip": [name("true"), name("guess"), number("count")],
    }
    layers = [layer("rect", rows, **place, color=number("share", scale=HEAT | {"domain": [0, 0.5, 1]}, legend=None))]
    if len(classes) <= MOST_NUMBERED_CLASSES:
        ink = {"condition": {"test": "datum.share > 0.62", "value": "white"}, "value": "#111111"}
        layers.append(layer({"type": "text", "fontSize": 13}, rows, **place, text=number("count"), color=ink))
    return figure(
        shortened(f"{metric}: {when}", 60), layers, HEIGHT + 60, HEIGHT, "Shaded by the share of each true class"
    )


def _histogram(metric: str, when: str, table: Spec) -> Figure:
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
