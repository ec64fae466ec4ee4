"""The frontier: a point for each defense."""

from collections.abc import Sequence

from privplat import text
from privplat.dashboard.board import Board
from privplat.dashboard.charts.style import (
    COLOURS,
    INK,
    SHAPES,
    Figure,
    Spec,
    cycled,
    figure,
    layer,
    name,
    number,
    shortened,
)
from privplat.dashboard.frontier import SCORE, Axis, Frontier, Point

WIDTH, HEIGHT = 1040, 410
PICK = "pick"
MOST_LABELS, MOST_SERIES = 60, 18
_LETTER, _LINE, _GAP = 5.8, 13, 11

Domain = tuple[float, float]


def draw(board: Board, frontier: Frontier) -> Figure:
    domains = [_domain(frontier, place) for place in (0, 1)]
    x, y = (
        number(field, axis.title, scale={"domain": domain, "nice": False, "zero": False}, axis={"tickCount": 8})
        for field, axis, domain in zip("xy", frontier.axes, domains, strict=True)
    )
    rows = [_row(point, frontier.papers) for point in frontier.points]
    series = list(dict.fromkeys(row["series"] for row in rows))
    legend = {
        "columns": 3 if max(map(len, series)) > 28 else 6,
        "symbolLimit": MOST_SERIES,
        "symbolSize": 90,
        "offset": 14,
    }
    colour, shape = cycled("series", series, COLOURS, **legend), cycled("series", series, SHAPES, **legend)
    best = sorted((row for row in rows if row["pareto"]), key=lambda row: row["x"])
    moved = [row for row in rows if (row["x"], row["y"]) != (row["other_x"], row["other_y"])]
    steps = "step-after" if frontier.axes[0].sign < 0 else "step-before"
    whisker = {"type": "rule", "opacity": 0.45, "strokeWidth": 1.2}
    fields = ("defense", "horizontal", "vertical", "attack", "suite")
    points = layer(
        {"type": "point", "filled": True, "size": 110, "opacity": 1, "cursor": "pointer", "strokeWidth": 1.8},
        rows,
        x=x, y=y, shape=shape, color=colour, stroke=colour | {"legend": None},
        fillOpacity={"field": "fill", "type": "quantitative", "scale": None},
        tooltip=[name(field) for field in fields],
    )  # fmt: skip
    points["params"] = [{"name": PICK, "select": {"type": "point", "fields": ["defense"], "toggle": False}}]
    layers = [
        *_references(frontier, x, y),
        layer({"type": "line", "interpolate": steps, "color": INK, "opacity": 0.12, "strokeWidth": 7}, best, x=x, y=y),
        layer(whisker, rows, x=x | {"field": "x_low"}, x2={"field": "x_high"}, y=y, color=colour),
        layer(whisker, rows, y=y | {"field": "y_low"}, y2={"field": "y_high"}, x=x, color=colour),
        layer(
            {"type": "line", "strokeWidth": 1.8},
            [r for r in rows if r["order"] is not None],
            x=x,
            y=y,
            color=colour,
            order=number("order"),
        ),
        layer({"type": "point", "size": 380, "color": INK, "strokeWidth": 1.2, "opacity": 0.8}, best, x=x, y=y),
    ]
    if frontier.papers:
        ends = {"x2": {"field": "other_x"}, "y2": {"field": "other_y"}}
        layers.append(
            layer({"type": "rule", "strokeDash": [3, 3], "strokeWidth": 1.5}, moved, x=x, y=y, color=colour, **ends)
        )
        faint = {"type": "point", "filled": True, "size": 60, "opacity": 0.45}
        layers.append(
            layer(faint, moved, x=x | {"field": "other_x"}, y=y | {"field": "other_y"}, color=colour, shape=shape)
        )
    layers += [*_labels(rows, domains, x, y), points]
    keys = ["Bars: 95% intervals", "rings: the Pareto set"] + ["hollow: part of the suite ran"] * any(
        p.partial for p in frontier.points
    )
    keys += ["dashes lead to the strongest attackers"] * frontier.papers
    who = "the papers' attackers" if frontier.papers else "the strongest attackers"
    data = board.setting["dataset"] + " (demonstration data)" * board.setting["demo"]
    return figure(
        f"{shortened(data, 70)}, against {who}",
        layers,
        WIDTH,
        HEIGHT,
        ["; ".join(keys), shortened(board.caption, 170), *(shortened(one, 170) for one in frontier.warnings)],
        resolve={"scale": {"stroke": "independent"}},
    )


def _row(point: Point, papers: bool) -> Spec:
    (x, y), (other_x, other_y) = point.at(papers), point.at(not papers)
    return {
        "defense": point.name,
        "series": shortened(point.series, 60),
        "label": shortened(point.label, 30),
        "order": point.order,
        "pareto": point.pareto,
        "fill": 0.1 if point.partial else 1,
        "suite": "a part ran, so it may leak more" if point.partial else "whole",
        "attack": f"{x.attack}; {y.attack}",
        "horizontal": text.interval(x.value, x.low, x.high),
        "vertical": text.interval(y.value, y.low, y.high),
        **{"x": x.value, "x_low": x.low, "x_high": x.high, "other_x": other_x.value},
        **{"y": y.value, "y_low": y.low, "y_high": y.high, "other_y": other_y.value},
    }


def _domain(frontier: Frontier, place: int) -> Domain:
    """The same with either set of attackers, so that only the points move."""
    axis = frontier.axes[place]
    readings = [point.at(papers)[place] for point in frontier.points for papers in (False, True)]
    values = [bound for one in readings for bound in (one.low, one.high)]
    values += [value for value in (axis.floor, axis.kept_alone and axis.kept_alone[1]) if value is not None]
    # A leakage axis that stopped at the worst point would make a small leak and a whole one look alike.
    values += [1.0] * (axis.measure == SCORE and axis.goal.role == "hide")
    low, high = min(values), max(values)
    margin = 0.04 * (high - low) or 0.05
    return low - margin, high + margin


def _references(frontier: Frontier, x: Spec, y: Spec) -> list[Spec]:
    def marks(axis: Axis, place: int) -> list[Spec]:
        undefended = frontier.undefended and frontier.undefended[place].value
        lines = {"floor": axis.floor, "undefended": undefended} | dict(filter(None, [axis.kept_alone]))
        found = [(title, value) for title, value in lines.items() if value is not None]
        return [{"xy"[place]: value, "title": title} for title, value in found]

    rule, words = (
        {"type": "rule", "strokeDash": [5, 4], "opacity": 0.5},
        {"type": "text", "opacity": 0.7, "fontStyle": "italic"},
    )
    across, up = marks(frontier.axes[0], 0), marks(frontier.axes[1], 1)
    layers = [layer(rule, across, x=x), layer(rule, up, y=y)]
    for mark in across:  # Two can lie close together, so they are written on different sides.
        side = {"baseline": "top", "dy": 3} if mark["title"].endswith(" alone") else {"baseline": "bottom", "dy": -3}
        turned = {"angle": 270, "align": "left", **side}
        layers.append(layer(words | turned, [mark], x=x, y={"value": HEIGHT - 50}, text=name("title")))
    return [
        *layers,
        layer(
            words | {"align": "left", "baseline": "bottom", "dy": -3},
            up,
            y=y,
            x={"value": 0.22 * WIDTH},
            text=name("title"),
        ),
    ]


def _labels(rows: Sequence[Spec], domains: Sequence[Domain], x: Spec, y: Spec) -> list[Spec]:
    """As many as fit without touching a point or each other, the Pareto set's first."""
    (left, right), (bottom, top) = domains
    places = [((row["x"] - left) / (right - left) * WIDTH, (top - row["y"]) / (top - bottom) * HEIGHT) for row in rows]
    taken = [(a - 7, b - 7, a + 7, b + 7) for a, b in places]
    corners: dict[tuple[int, int], list[Spec]] = {(-1, -1): [], (1, 1): [], (1, -1): [], (-1, 1): []}
    for row, (a, b) in sorted(zip(rows, places, strict=True), key=lambda pair: not pair[0]["pareto"])[:MOST_LABELS]:
        for (side, level), placed in corners.items():
            start, end = sorted([a + side * _GAP, a + side * (_GAP + _LETTER * len(row["label"]))])
            box = (start, b + level * _GAP - _LINE / 2, end, b + level * _GAP + _LINE / 2)
            clear = not any(box[0] < t[2] and t[0] < box[2] and box[1] < t[3] and t[1] < box[3] for t in taken)
            if clear and start > 0 and end < WIDTH and 0 < box[1] < HEIGHT - _LINE:
                taken.append(box)
                placed.append(row)
                break
    return [
        layer(
            {"type": "text", "align": "left" if side > 0 else "right", "dx": side * _GAP, "dy": level * _GAP},
            placed,
            x=x,
            y=y,
            text=name("label"),
        )
        for (side, level), placed in corners.items()
        if placed
    ]
