"""A named study's leaderboard as plain data, so that it can be published without the store that it came from."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib import resources
from typing import Self

from pydantic import TypeAdapter

from privplat import text
from privplat.dashboard.formats import Cell, Interval, Table
from privplat.dashboard.frontier import Measurement, Plot, Point, Scale, mark_pareto

PUBLISHED = resources.files("privplat") / "studies" / "leaderboard.json"
PARTIAL, OLDER = "only a part of the suite ran", "by an older suite"


@dataclass(frozen=True)
class Line:
    defense: str
    cells: dict[str, tuple[float, float, float]]
    """By the column's title: the value and its interval."""
    data: str
    """What it was measured on, with the pixels' fingerprint."""
    device: str = ""
    """What it ran on, with the precision of training. Lines from different devices can be of the same `data`."""
    remarks: Sequence[str] = ()
    reference: bool = False
    """It is what the kept labels alone reveal, and no defense."""


@dataclass(frozen=True)
class Standing:
    title: str
    columns: Sequence[str]
    frontiers: Sequence[tuple[str, str]]
    scales: dict[str, Scale]
    """Of the columns that a frontier has."""
    lines: Sequence[Line]
    own: Sequence[Line] = field(default=(), repr=False)
    """Those lines that come from a store."""

    def joined(self, later: Self) -> Self:
        """A later line replaces one of the same defense and data."""
        lines = {(one.defense, one.data): one for one in (*self.lines, *later.lines)}
        return replace(later, scales=self.scales | later.scales, lines=[*lines.values()], own=[*self.own, *later.own])

    def table(self) -> Table:
        def order(line: Line) -> tuple[bool, bool, float]:
            return line.reference, self._is_handicapped(line), line.cells.get(self.columns[0], [2])[0]

        def cell(line: Line, column: str) -> Cell:
            return Interval(*line.cells[column], 2) if column in line.cells else None

        rows = [
            [line.defense, *(cell(line, column) for column in self.columns), "; ".join(self._remarks(line))]
            for line in sorted(self.lines, key=order)
        ]
        usual, unless = self.lines[0].device, ", unless a remark says otherwise"
        device = [f"On {usual}{unless * any(map(self._other_device, self.lines))}."] * bool(usual)
        return Table(self.title, ["defense", *self.columns, "remarks"], rows, [text.SCALE, *self._captions, *device])

    def plots(self) -> Iterator[tuple[str, Plot]]:
        for across, up in self.frontiers:
            lines = [one for one in self.lines if not one.reference and one.cells.keys() >= {across, up}]
            if points := [self._point(line, across, up) for line in lines]:
                mark_pareto(points, (axes := (self.scales[across], self.scales[up])))
                yield f"{up} against {across}", Plot(self.title, " ".join(self._captions), axes, points)

    @property
    def _data(self) -> list[str]:
        return list(dict.fromkeys(line.data for line in self.lines))

    @property
    def _captions(self) -> list[str]:
        return [f"Data {n}: " * (len(self._data) > 1) + data for n, data in enumerate(self._data, 1)]

    def _other_device(self, line: Line) -> list[str]:
        return [f"on {line.device}"] * (line.device not in ("", self.lines[0].device))

    def _remarks(self, line: Line) -> list[str]:
        published = ["published"] * bool(self.own and line not in self.own)
        data = [f"data {self._data.index(line.data) + 1}"] * (len(self._data) > 1)
        return [*line.remarks, *published, *data, *self._other_device(line)]

    def _is_handicapped(self, line: Line) -> bool:
        """By a remark that not all have."""
        others = [one for one in self.lines if not one.reference]
        return any(
            remark in line.remarks and not all(remark in one.remarks for one in others)
            for remark in (PARTIAL, OLDER, text.HANDICAPPED)
        )

    def _point(self, line: Line, across: str, up: str) -> Point:
        x, y = (Measurement(*line.cells[column], attack="") for column in (across, up))
        series = "+".join(link.partition(":")[0] for link in line.defense.split("+"))
        partial, fewer = PARTIAL in line.remarks, self._is_handicapped(line)
        return Point(line.defense, (x, y), None, partial, series=series, label=line.defense, handicapped=fewer)


def published() -> list[Standing]:
    return TypeAdapter(list[Standing]).validate_json(PUBLISHED.read_bytes())


def as_json(standings: Iterable[Standing]) -> str:
    """With a line of text for each line of a table, so that a change shows as one."""

    def one(standing: Standing) -> str:
        head = {name: value for name, value in asdict(standing).items() if name not in ("lines", "own")}
        lines = ",\n".join(f"  {json.dumps(asdict(line))}" for line in standing.lines)
        return f'{json.dumps(head)[:-1]}, "lines": [\n{lines}\n]}}'

    return "[\n" + ",\n".join(map(one, standings)) + "\n]\n"
