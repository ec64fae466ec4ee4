"""What all charts share. Their ink is the page's text colour, so one specification serves light and dark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Spec = dict[str, Any]

INK = "currentColor"
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#8C8C8C"]
"""Okabe and Ito's, with grey for their black and yellow, which each vanish on one of the two backgrounds."""
SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross"]
DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3]]

_TEXT = {"labelColor": INK, "titleColor": INK, "labelFontSize": 12, "titleFontSize": 13, "titleFontWeight": 500}
_CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": {"domainColor": INK, "tickColor": INK, "gridColor": INK, "gridOpacity": 0.08, "titlePadding": 10, **_TEXT},
    "legend": {"labelLimit": 420, "symbolOpacity": 1, **_TEXT},
    "title": {
        "color": INK,
        "subtitleColor": INK,
        "anchor": "start",
        "fontSize": 14,
        "subtitleFontSize": 11,
        "offset": 10,
    },
    "text": {"color": INK, "fontSize": 11},
    "rule": {"color": INK},
}


@dataclass(frozen=True)
class Figure:
    title: str
    spec: Spec

    def svg(self) -> str:
        import vl_convert

        return vl_convert.vegalite_to_svg(self.spec, allowed_base_urls=[])


def figure(
    title: str, layers: Sequence[Spec], width: Any, height: Any, subtitle: str | list[str] = "", **more: Any
) -> Figure:
    heading = {"text": title, **({"subtitle": subtitle} if subtitle else {})}
    spec = {"layer": list(layers), "width": width, "height": height, "title": heading, **more}
    frame = {"autosize": {"type": "pad"}, "padding": dict.fromkeys(("left", "top", "right", "bottom"), 4)}
    return Figure(title, _printable(spec) | frame | {"background": "transparent", "config": _CONFIG})


def _printable(value: Any) -> Any:
    """A control character has no place in SVG, and the converter aborts the process on one."""
    if isinstance(value, str):
        return value if value.isprintable() else "".join(sign if sign.isprintable() else " " for sign in value)
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    return [_printable(item) for item in value] if isinstance(value, list | tuple) else value


def layer(mark: str | Spec, rows: Sequence[Any], **encoding: Any) -> Spec:
    """Users' names go into `rows` only, never into a field's name or an expression."""
    return {"data": {"values": list(rows)}, "mark": mark, "encoding": encoding}


def number(field: str, title: str | None = None, **more: Any) -> Spec:
    """The title is the axis's: Vega-Lite would copy a field's into an expression."""
    return {"field": field, "type": "quantitative", **more} | (
        {"axis": more["axis"] | {"title": title}} if title else {}
    )


def name(field: str, **more: Any) -> Spec:
    return {"field": field, "type": "nominal", **more}


def cycled(field: str, domain: Sequence[str], styles: Sequence[Any], **legend: Any) -> Spec:
    """Colour never stands alone: give the same field a shape or a dash too."""
    scale = {"domain": list(domain), "range": [styles[n % len(styles)] for n in range(len(domain))]}
    return name(field, scale=scale, legend={"title": None, "orient": "bottom", **legend})


def shortened(label: str, most: int = 48) -> str:
    """The end of a defense's name holds its parameters, so the middle goes."""
    return label if len(label) <= most else f"{label[: most // 2 - 1]}…{label[-(most // 2) :]}"
