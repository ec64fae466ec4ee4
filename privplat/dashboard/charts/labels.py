"""Places words in a chart where they touch neither a point nor each other. Positions are in pixels."""

from collections.abc import Iterable

import altair as alt

from privplat.dashboard.charts.style import chart, text_width
from privplat.storage.queries import Row

SIZE, LINE = 11, 14
_POINT = 7

Box = tuple[float, float, float, float]
Place = tuple[float, float, int]
"""Where the words start or end, the height of their middle, and 1 if they lie to the right or -1 to the left."""


class Labels:
    def __init__(self, width: float, height: float, points: Iterable[tuple[float, float]]) -> None:
        self._width, self._height = width, height
        self._taken: list[Box] = [(x - _POINT, y - _POINT, x + _POINT, y + _POINT) for x, y in points]
        self._placed: list[Row] = []

    def add(self, words: str, places: Iterable[Place], faint: bool = False) -> bool:
        """At the first place that is free. False if none is."""
        length = text_width(words, SIZE)
        for x, y, side in places:
            left, top, right, bottom = box = (
                min(x, x + side * length),
                y - LINE / 2,
                max(x, x + side * length),
                y + LINE / 2,
            )
            inside = left >= 0 and right <= self._width and top >= 0 and bottom <= self._height
            if inside and not any(left < t[2] and t[0] < right and top < t[3] and t[1] < bottom for t in self._taken):
                self._taken.append(box)
                self._placed.append({"words": words, "x": x, "y": y, "side": side, "faint": faint})
                return True
        return False

    def layers(self) -> list[alt.Chart]:
        layers = []
        for side, faint in dict.fromkeys((one["side"], one["faint"]) for one in self._placed):
            rows = [one for one in self._placed if (one["side"], one["faint"]) == (side, faint)]
            style: Row = {"fontStyle": "italic", "opacity": 0.8} if faint else {}
            placed = chart(rows, x=alt.X("x:Q", scale=None), y=alt.Y("y:Q", scale=None), text="words:N")
            layers.append(placed.mark_text(align="left" if side > 0 else "right", baseline="middle", **style))
        return layers
