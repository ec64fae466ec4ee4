"""What all charts share. Their ink is the page's text colour, so one specification serves light and dark.

Users' names are data, or the text of a title. They never name a field, and never give a channel its `title`, which
Vega-Lite copies into an expression: use the axis's.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import altair as alt

from privplat.storage.queries import Row

COLUMN, SCREEN = 390, 980
"""Whole widths, in pixels."""
INK = "currentColor"
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#8C8C8C"]
"""Okabe and Ito's, with grey for their black and yellow, which each vanish on one of the two backgrounds."""
SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross"]
DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3]]

_FOLD, _LETTERS, _LINE = "¦", 32, 12

_HEAT = alt.Scale(domain=[0, 0.5, 1], range=["#E8F1F8", "#56A0D3", "#08306B"], clamp=True, interpolate="lab")

_TEXT: Row = {"labelColor": INK, "titleColor": INK, "labelFontSize": 12, "titleFontSize": 13, "titleFontWeight": 500}
_CONFIG = alt.Config(
    font="Helvetica, Arial, Liberation Sans, sans-serif",
    view=alt.ViewConfig(stroke=None),
    axis=alt.AxisConfig(domainColor=INK, tickColor=INK, gridColor=INK, gridOpacity=0.08, titlePadding=10, **_TEXT),
    legend=alt.LegendConfig(labelLimit=0, symbolOpacity=1, orient="bottom", **_TEXT),
    title=alt.TitleConfig(color=INK, subtitleColor=INK, anchor="start", fontSize=14, subtitleFontSize=11, offset=10),
    text=alt.MarkConfig(color=INK, fontSize=11),
    rule=alt.MarkConfig(color=INK),
)


class Figure:
    """A `narrow` one is at most COLUMN wide in all, so that its words are legible in a paper's column."""

    def __init__(
        self,
        title: str,
        layers: Sequence[alt.Chart],
        width: Any,
        height: Any,
        notes: Sequence[str] = (),
        narrow: bool = True,
        **more: Any,
    ) -> None:
        room = (COLUMN if narrow else SCREEN) - 20
        lines = [line for note in notes for line in wrapped(note, room, 11)]
        top = wrapped(title, room, 15)  # Bold letters are as wide as larger ones.
        heading = alt.Title(top[0] if len(top) == 1 else top, subtitle=lines or alt.Undefined, frame="bounds")
        frame: Row = {"autosize": {"type": "pad"}, "padding": dict.fromkeys(("left", "top", "right", "bottom"), 4)}
        whole = alt.layer(
            *layers, title=heading, width=width, height=height, background="transparent", config=_CONFIG, **frame | more
        )
        # The tests check each chart against Vega-Lite's schema, which would double the time here.
        self.title, self.spec = title, _printable(whole.to_dict(validate=False))

    def svg(self, inline: bool = False) -> str:
        """Unless it is `inline`, no page gives it a colour, and so it is black on white."""
        import vl_convert

        spec = self.spec if inline else self.spec | {"background": "white"}
        drawn = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        return drawn if inline else drawn.replace(f'="{INK}"', '="black"')


def text_width(words: str, size: float) -> float:
    """In pixels, and rather too much than too little."""

    def share(sign: str) -> float:
        if sign in " .,:;'!|()[]/-fijlrt":
            return 0.34
        return 1.02 if sign in "mwMW@%" or sign > "\u024f" else 0.78 if sign.isupper() or sign == "&" else 0.59

    return size * sum(map(share, words))


def wrapped(words: str, width: float, size: float) -> list[str]:
    letters = int(len(words) * width / max(1, text_width(words, size)))
    while any(text_width(line, size) > width for line in textwrap.wrap(words, max(1, letters))):
        letters -= 1
    return textwrap.wrap(words, max(1, letters)) or [""]


def folded(name: str) -> str:
    """With marks where an axis of `names_axis` goes on in a new line."""
    lines = [""]
    for piece in re.findall(r"[^ :,+]{1,20}[ :,+]?|[ :,+]", name.replace(_FOLD, "|")):
        lines += [""] * (len(lines[-1] + piece) > _LETTERS)
        lines[-1] += piece
    return _FOLD.join(lines)


def names_axis(names: Sequence[str]) -> tuple[Row, int]:
    """The style of a vertical axis of `folded` names, and the height that each needs."""
    style = {
        "labelExpr": f"split(datum.label, '{_FOLD}')",
        "labelOffset": alt.ExprRef(f"{_LINE / 2} * (1 - length(split(datum.value, '{_FOLD}')))"),
        "labelLineHeight": _LINE,
    }
    plain = {"title": None, "domain": False, "ticks": False, "labelPadding": 6, "labelFontSize": 11, "labelLimit": 0}
    return plain | style, max(22, 4 + _LINE * max(name.count(_FOLD) + 1 for name in names))


def _printable(value: Any) -> Any:
    """A control character has no place in SVG, and the converter aborts the process on one."""
    if isinstance(value, str):
        return value if value.isprintable() else "".join(sign if sign.isprintable() else " " for sign in value)
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    return [_printable(item) for item in value] if isinstance(value, list | tuple) else value


def chart(rows: Sequence[Row], tooltip: Sequence[str] = (), **encoding: Any) -> alt.Chart:
    """The rows go in as a tuple, since Altair copies a list deeply whenever it layers charts."""
    tips = [alt.Tooltip(field) for field in tooltip] or alt.Undefined
    return alt.Chart({"values": tuple(rows)}).encode(tooltip=tips, **encoding)


def heat(field: str) -> tuple[alt.Color, Any]:
    """The colour of a cell whose field runs from 0 to 1, and that of the text on it."""
    ink = alt.when(alt.datum[field] > 0.62).then(alt.value("white")).otherwise(alt.value("#111111"))
    return alt.Color(f"{field}:Q", scale=_HEAT, legend=None), ink


def cycled(domain: Sequence[str], styles: Sequence[Any]) -> alt.Scale:
    """Colour never stands alone: give the same field a shape or a dash too."""
    return alt.Scale(domain=domain, range=[styles[n % len(styles)] for n in range(len(domain))])


def shortened(label: str, most: int = 48) -> str:
    """The end of a defense's name holds its parameters, so the middle goes."""
    return label if len(label) <= most else f"{label[: most // 2 - 1]}…{label[-(most // 2) :]}"
