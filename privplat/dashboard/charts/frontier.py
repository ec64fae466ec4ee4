"""The frontier: a point for each defense."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import altair as alt

from privplat import text
from privplat.dashboard.charts.labels import LINE, Labels
from privplat.dashboard.charts.style import COLOURS, INK, SHAPES, Figure, chart, cycled, shortened, text_width, wrapped
from privplat.dashboard.frontier import Plot, Point
from privplat.storage.queries import Row

WIDE, NARROW = (900, 400), (300, 240)
PICK = "pick"
_GAP = 11
_CORNERS = [(-1, -1), (1, 1), (1, -1), (-1, 1), (1, 0), (-1, 0)]

Domain = tuple[float, float]


def draw(frontier: Plot, narrow: bool = False) -> Figure:
    """A `narrow` one fits a paper's column. Its legend names each point, for which there is no room beside it."""
    size = NARROW if narrow else WIDE
    domains = [_domain(frontier, place) for place in (0, 1)]
    styles: list[Row] = [
        {
            "scale": alt.Scale(domain=domain, nice=False, zero=False),
            "axis": alt.Axis(title=wrapped(axis.title, side, 13), tickCount=side // 70, labelFlush=False),
        }
        for axis, domain, side in zip(frontier.axes, domains, size, strict=True)
    ]
    x: Callable[..., alt.X] = partial(alt.X, **styles[0])
    y: Callable[..., alt.Y] = partial(alt.Y, **styles[1])
    start = _shared_start(frontier.points)
    rows = [_row(point, frontier.papers, bool(start)) for point in frontier.points]
    references = _references(frontier)
    labels = _labels(rows, references, domains, size, narrow)
    series = list(dict.fromkeys(row["series"] for row in rows))
    columns = max(1, int(size[0] // (30 + max(text_width(one, 11) for one in series))))
    legend = alt.Legend(title=None, columns=columns, symbolLimit=0, symbolSize=90, offset=14, labelFontSize=11)
    colour = alt.Color("series:N", scale=cycled(series, COLOURS), legend=legend)
    shape = alt.Shape("series:N", scale=cycled(series, SHAPES), legend=legend)
    at = partial(chart, x=x("x:Q"), y=y("y:Q"))

    best = at(sorted((row for row in rows if row["pareto"]), key=lambda row: row["x"]))
    steps: Any = "step-after" if frontier.axes[0].sign < 0 else "step-before"
    whiskers = at(rows, color=colour).mark_rule(opacity=0.45, strokeWidth=1.2)
    swept = [row for row in rows if row["order"] is not None]
    layers = [
        chart(references[0], x=x("x:Q")).mark_rule(strokeDash=[5, 4], opacity=0.5),
        chart(references[1], y=y("y:Q")).mark_rule(strokeDash=[5, 4], opacity=0.5),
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
    moves = [row for row in rows if frontier.papers and (row["x"], row["y"]) != (row["other_x"], row["other_y"])]
    if moves:
        moved = at(moves, color=colour)
        layers += [
            moved.mark_rule(strokeDash=[3, 3], strokeWidth=1.5).encode(
                x2=alt.X2(field="other_x"), y2=alt.Y2(field="other_y")
            ),
            moved.mark_point(filled=True, size=60, opacity=0.45).encode(x("other_x:Q"), y("other_y:Q"), shape),
        ]
    layers += labels.layers()
    points = at(
        rows,
        shape=shape,
        color=colour,
        stroke=alt.Stroke("series:N", scale=cycled(series, COLOURS), legend=None),
        fillOpacity=alt.FillOpacity("fill:Q", scale=None),
        tooltip=["defense:N", "horizontal:N", "vertical:N", "attack:N", "suite:N"],
    ).mark_point(filled=True, size=110, opacity=1, cursor="pointer", strokeWidth=1.8)
    layers.append(points.add_params(alt.selection_point(PICK, fields=["defense"], toggle=False)))

    keys = {
        "Points: means over the seeds; dots: each seed; bars: all seeds' 95% intervals": each,
        "Bars: 95% intervals": not each,
        "rings: those that no other beats on both axes": any(row["pareto"] for row in rows),
        "large diamond: tune's choice": chosen,
        "hollow: part of the suite ran": any(point.partial for point in frontier.points),
        "dashes lead to the strongest attackers": moves,
    }
    notes = ["; ".join(words for words, drawn in keys.items() if drawn), frontier.caption]
    notes += [f"All start from {start}."] * bool(start)
    notes += [one.replace(f"{start}+", "+") if start else one for one in frontier.warnings]
    resolve = alt.Resolve(scale={"stroke": "independent"})
    title = f"{shortened(frontier.title, 70)}, against {frontier.attackers}"
    return Figure(title, layers, *size, notes, narrow, resolve=resolve)


def _shared_start(points: Sequence[Point]) -> str | None:
    """The first link of several chains, which would crowd out what tells them apart."""
    starts = {point.name.partition("+")[0] for point in points}
    return starts.pop() if len(starts) == 1 and sum("+" in point.name for point in points) > 1 else None


def _row(point: Point, papers: bool, without_start: bool) -> Row:
    def short(name: str, most: int = 48) -> str:
        return shortened("".join(name.partition("+")[1:]) or name if without_start else name, most)

    (x, y), (other_x, other_y) = point.at(papers), point.at(not papers)
    return {
        "defense": point.name,
        "series": short(point.series),
        "own_series": short(point.name),
        "label": short(point.label, 36),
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


def _references(frontier: Plot) -> list[list[Row]]:
    """The dashed lines across each axis. Those that coincide share a title."""
    found = []
    for place, axis in enumerate(frontier.axes):
        undefended = frontier.undefended and frontier.undefended[place].value
        lines = {"floor": axis.floor, "undefended": undefended, "budget": axis.budget}
        lines |= dict(filter(None, [axis.kept_alone]))
        titles = text.grouped((title for title in lines if lines[title] is not None), lines.__getitem__)
        found.append([{"xy"[place]: value, "title": " = ".join(own)} for value, own in titles.items()])
    return found


def _labels(
    rows: Sequence[Row], references: Sequence[Sequence[Row]], domains: Sequence[Domain], size: Domain, narrow: bool
) -> Labels:
    """The lines' titles, and then as many points' as fit. A point that gets none gets its own entry in the legend."""
    (left, right), (bottom, top), (width, height) = *domains, size

    def across(value: float) -> float:
        return (value - left) / (right - left) * width

    def down(value: float) -> float:
        return (top - value) / (top - bottom) * height

    labels = Labels(width, height, [(across(row["x"]), down(row["y"])) for row in rows])
    heights = range(int(height) - 3 * LINE, 0, -LINE)
    for line in references[0]:
        beside = [(across(line["x"]) + 4 * side, level, side) for level in heights for side in (1, -1)]
        labels.add(shortened(line["title"], 30), beside, faint=True)
    for line in references[1]:
        starts = range(int(0.2 * width), int(width), 20)
        labels.add(line["title"], [(start, down(line["y"]) + level, 1) for level in (-8, 8) for start in starts], True)
    crowded = set()
    for row in sorted(rows, key=lambda row: (not row["chosen"], not row["pareto"])):
        places = [(across(row["x"]) + side * _GAP, down(row["y"]) + level * _GAP, side) for side, level in _CORNERS]
        swept = row["order"] is not None
        if not ((swept or not narrow) and labels.add(row["label"], places)) and not swept:
            crowded.add(row["series"])
    # The rest of that series too: beside a full name, the series' own would read as one more defense.
    for row in (row for row in rows if row["series"] in crowded and row["order"] is None):
        row["series"] = row["own_series"]
    return labels
