"""The frontier: a point for each defense."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import altair as alt

from privplat import text
from privplat.dashboard.charts.style import COLOURS, INK, SHAPES, Figure, chart, cycled, shortened
from privplat.dashboard.frontier import Plot, Point, Scale
from privplat.storage.queries import Row

WIDTH, HEIGHT = 1040, 410
PICK = "pick"
MOST_LABELS, MOST_SERIES = 60, 18
_LETTER, _LINE, _GAP = 5.8, 13, 11

Domain = tuple[float, float]


def draw(frontier: Plot) -> Figure:
    domains = [_domain(frontier, place) for place in (0, 1)]
    styles: list[Row] = [
        {"scale": alt.Scale(domain=domain, nice=False, zero=False), "axis": alt.Axis(title=axis.title, tickCount=8)}
        for axis, domain in zip(frontier.axes, domains, strict=True)
    ]
    x: Callable[..., alt.X] = partial(alt.X, **styles[0])
    y: Callable[..., alt.Y] = partial(alt.Y, **styles[1])
    rows = [_row(point, frontier.papers) for point in frontier.points]
    series = list(dict.fromkeys(row["series"] for row in rows))
    columns = 3 if max(map(len, series)) > 28 else 6
    legend = alt.Legend(title=None, columns=columns, symbolLimit=MOST_SERIES, symbolSize=90, offset=14)
    colour = alt.Color("series:N", scale=cycled(series, COLOURS), legend=legend)
    shape = alt.Shape("series:N", scale=cycled(series, SHAPES), legend=legend)
    at = partial(chart, x=x("x:Q"), y=y("y:Q"))

    best = at(sorted((row for row in rows if row["pareto"]), key=lambda row: row["x"]))
    steps: Any = "step-after" if frontier.axes[0].sign < 0 else "step-before"
    whiskers = at(rows, color=colour).mark_rule(opacity=0.45, strokeWidth=1.2)
    swept = [row for row in rows if row["order"] is not None]
    layers = [
        *_references(frontier, x("x:Q"), y("y:Q")),
        best.mark_line(interpolate=steps, color=INK, opacity=0.12, strokeWidth=7),
        whiskers.encode(x("x_low:Q"), x2=alt.X2(field="x_high")),
        whiskers.encode(y("y_low:Q"), y2=alt.Y2(field="y_high")),
        at(swept, color=colour, order="order:Q").mark_line(strokeWidth=1.8),
        best.mark_point(size=380, color=INK, strokeWidth=1.2, opacity=0.8),
    ]
    if each := [one for row, point in zip(rows, frontier.points, strict=True) for one in _seeds(row, point, frontier)]:
        layers.append(at(each, color=colour).mark_point(filled=True, size=18, opacity=0.7))
    if chosen := [row for row in rows if row["chosen"]]:
        layers.append(at(chosen).mark_point(shape="diamond", size=1300, color=INK, strokeWidth=2.2, opacity=1))
    if frontier.papers:
        moved = at([row for row in rows if (row["x"], row["y"]) != (row["other_x"], row["other_y"])], color=colour)
        layers += [
            moved.mark_rule(strokeDash=[3, 3], strokeWidth=1.5).encode(
                x2=alt.X2(field="other_x"), y2=alt.Y2(field="other_y")
            ),
            moved.mark_point(filled=True, size=60, opacity=0.45).encode(x("other_x:Q"), y("other_y:Q"), shape),
        ]
    for (side, level), placed in _labels(rows, domains).items():
        words = at(placed, text="label:N")
        layers.append(words.mark_text(align="left" if side > 0 else "right", dx=side * _GAP, dy=level * _GAP))
    points = at(
        rows,
        shape=shape,
        color=colour,
        stroke=alt.Stroke("series:N", scale=cycled(series, COLOURS), legend=None),
        fillOpacity=alt.FillOpacity("fill:Q", scale=None),
        tooltip=["defense:N", "horizontal:N", "vertical:N", "attack:N", "suite:N"],
    ).mark_point(filled=True, size=110, opacity=1, cursor="pointer", strokeWidth=1.8)
    layers.append(points.add_params(alt.selection_point(PICK, fields=["defense"], toggle=False)))

    keys = ["Bars: 95% intervals", "rings: the Pareto set"]
    if each:
        keys[:1] = ["Points: means over the seeds", "dots: each seed", "bars: all seeds' 95% intervals"]
    keys += ["large diamond: tune's choice"] * bool(chosen)
    keys += ["hollow: part of the suite ran"] * any(point.partial for point in frontier.points)
    keys += ["dashes lead to the strongest attackers"] * frontier.papers
    notes = ["; ".join(keys), *(shortened(one, 170) for one in [frontier.caption, *frontier.warnings])]
    who = "the papers' attackers" if frontier.papers else "the strongest attackers"
    resolve = alt.Resolve(scale={"stroke": "independent"})
    return Figure(f"{shortened(frontier.title, 70)}, against {who}", layers, WIDTH, HEIGHT, notes, resolve=resolve)


def _row(point: Point, papers: bool) -> Row:
    (x, y), (other_x, other_y) = point.at(papers), point.at(not papers)
    return {
        "defense": point.name,
        "series": shortened(point.series, 60),
        "label": shortened(point.label, 30),
        "order": point.order,
        "pareto": point.pareto,
        "chosen": point.chosen,
        "fill": 0.1 if point.partial else 1,
        "suite": "a part ran, so it may leak more" if point.partial else "whole",
        "attack": f"{x.attack}; {y.attack}",
        "horizontal": text.interval(x.value, x.low, x.high, spread=x.spread),
        "vertical": text.interval(y.value, y.low, y.high, spread=y.spread),
        **{"x": x.value, "x_low": x.low, "x_high": x.high, "other_x": other_x.value},
        **{"y": y.value, "y_low": y.low, "y_high": y.high, "other_y": other_y.value},
    }


def _seeds(row: Row, point: Point, frontier: Plot) -> list[Row]:
    x, y = point.at(frontier.papers)
    return [{"series": row["series"], "x": a, "y": b} for a, b in zip(x.seeds, y.seeds, strict=False)]


def _domain(frontier: Plot, place: int) -> Domain:
    """The same with either set of attackers, so that only the points move."""
    axis = frontier.axes[place]
    measurements = [point.at(papers)[place] for point in frontier.points for papers in (False, True)]
    values = [bound for one in measurements for bound in (one.low, one.high)]
    values += [
        value for value in (axis.floor, axis.budget, axis.kept_alone and axis.kept_alone[1]) if value is not None
    ]
    # A leakage axis that stopped at the worst point would make a small leak and a whole one look alike.
    values += [1.0] * axis.leakage
    low, high = min(values), max(values)
    margin = 0.04 * (high - low) or 0.05
    return low - margin, high + margin


def _references(frontier: Plot, x: alt.X, y: alt.Y) -> list[alt.Chart]:
    def marks(axis: Scale, place: int) -> list[Row]:
        undefended = frontier.undefended and frontier.undefended[place].value
        lines = {"floor": axis.floor, "undefended": undefended, "budget": axis.budget} | dict(
            filter(None, [axis.kept_alone])
        )
        found = [(title, value) for title, value in lines.items() if value is not None]
        return [{"xy"[place]: value, "title": title} for title, value in found]

    across, up = marks(frontier.axes[0], 0), marks(frontier.axes[1], 1)
    layers = [one.mark_rule(strokeDash=[5, 4], opacity=0.5) for one in (chart(across, x=x), chart(up, y=y))]
    words: Row = {"opacity": 0.7, "fontStyle": "italic", "align": "left", "baseline": "bottom", "dy": -3}
    for mark in across:  # Two can lie close together, so they are written on different sides.
        side: Row = {} if mark["title"] in ("floor", "undefended", "budget") else {"baseline": "top", "dy": 3}
        layers.append(chart([mark], x=x, y=alt.value(HEIGHT - 50), text="title:N").mark_text(angle=270, **words | side))
    return [*layers, chart(up, y=y, x=alt.value(0.22 * WIDTH), text="title:N").mark_text(**words)]


def _labels(rows: Sequence[Row], domains: Sequence[Domain]) -> dict[tuple[int, int], list[Row]]:
    """As many as fit without touching a point or each other, the Pareto set's first. By the corner they take."""
    (left, right), (bottom, top) = domains
    places = [((row["x"] - left) / (right - left) * WIDTH, (top - row["y"]) / (top - bottom) * HEIGHT) for row in rows]
    taken = [(a - 7, b - 7, a + 7, b + 7) for a, b in places]
    corners: dict[tuple[int, int], list[Row]] = {(-1, -1): [], (1, 1): [], (1, -1): [], (-1, 1): []}
    for row, (a, b) in sorted(
        zip(rows, places, strict=True), key=lambda pair: (not pair[0]["chosen"], not pair[0]["pareto"])
    )[:MOST_LABELS]:
        for (side, level), placed in corners.items():
            start, end = sorted([a + side * _GAP, a + side * (_GAP + _LETTER * len(row["label"]))])
            box = (start, b + level * _GAP - _LINE / 2, end, b + level * _GAP + _LINE / 2)
            clear = not any(box[0] < t[2] and t[0] < box[2] and box[1] < t[3] and t[1] < box[3] for t in taken)
            if clear and start > 0 and end < WIDTH and 0 < box[1] < HEIGHT - _LINE:
                taken.append(box)
                placed.append(row)
                break
    return {corner: placed for corner, placed in corners.items() if placed}
