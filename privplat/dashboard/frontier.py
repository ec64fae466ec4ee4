"""Where each defense lies between two measures, which ones no other beats, and which to choose."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from privplat.dashboard.board import UNDEFENDED, Board, Goal, one_release
from privplat.errors import some
from privplat.scoring.scores import counts
from privplat.storage.queries import Row

SCORE = "score"
_NUMERIC_ITEM = re.compile(r"[:,]\w+=-?[\d.]+(e[-+]?\d+)?(?=[,+]|$)")


@dataclass(frozen=True)
class Reading:
    value: float
    low: float
    high: float
    attack: str


class Axis:
    """One target's score, or one of its metrics."""

    def __init__(self, board: Board, goal: Goal, measure: str = SCORE) -> None:
        self.goal, self.measure, self.rows = goal, measure, board.of_goal(goal)
        about = {"floor": 0.0, "lower_is_better": False} if measure == SCORE else board.metrics(goal)[measure]
        self.floor: float | None = about["floor"]
        self._recovers = -1 if about["lower_is_better"] else 1
        self.sign = self._recovers * (1 if goal.role == "keep" else -1)
        """1 if a defense wants it high, and -1 if low."""
        self._numbers = None if measure == SCORE else board.reader.numbers(board.setting["key"], measure)

    @property
    def title(self) -> str:
        what = "Leakage" if self.goal.role == "hide" else "Utility"
        return f"{what} of {self.goal.target}: {self.measure} ({'higher' if self.sign > 0 else 'lower'} is better)"

    def reading(self, name: str, papers: bool = False) -> Reading | None:
        """The attacker's who recovers most by this measure: of all, or of those that the papers use."""
        row = self.rows.get(name)
        if row is None or row["score"] is None:
            return None
        if self._numbers is None and not papers:
            return Reading(row["score"], row["low"], row["high"], row["attack"])
        return self.among(name, lambda one: one["from_paper"] or not papers)

    def among(self, name: str, chosen: Callable[[Row], bool]) -> Reading | None:
        readings = []
        for one in self.rows[name]["attackers"] if name in self.rows else ():
            if one["score"] is not None and counts(one["knows"], self.goal.role) and chosen(one):
                if self._numbers is None:
                    score, low, high = (max(0, one[key]) for key in ("score", "low", "high"))
                    high = max(high, self.rows[name]["smallest_tolerance"])
                    readings.append(Reading(score, low, high, one["attack"]))
                elif numbers := self._numbers.get(one["id"]):
                    readings.append(Reading(numbers[0], numbers[1], numbers[2], one["attack"]))
        return max(readings, key=lambda reading: self._recovers * reading.value, default=None)

    def partial(self, name: str) -> bool:
        """Whether some attacker of a hidden target did not run, or has no value for this measure."""
        row, numbers = self.rows[name], self._numbers
        unmeasured = numbers is not None and any(
            a["score"] is not None and a["id"] not in numbers for a in row["attackers"]
        )
        return self.goal.role == "hide" and bool(row["missing"] or unmeasured)

    @property
    def kept_alone(self) -> tuple[str, float] | None:
        """The kept labels, and what they alone reveal, if all defenses were run with the same ones."""
        found = (row["kept_alone"] for row in self.rows.values() if row["kept_alone"])
        lines = {(f"{some(one['labels'], 2)} alone", one["score"]) for one in found}
        return lines.pop() if self.measure == SCORE and len(lines) == 1 else None


@dataclass
class Point:
    name: str
    strongest: tuple[Reading, Reading]
    papers: tuple[Reading, Reading] | None
    """None if no paper's attacker ran. On an axis where none did, the strongest stands in."""
    partial: bool
    """Whether a hidden target met only a part of the suite, so that it may leak more than is shown."""
    stand_ins: tuple[bool, bool] = (False, False)
    series: str = ""
    label: str = ""
    order: float | None = None
    """Its place in a sweep."""
    pareto: bool = False

    def at(self, papers: bool) -> tuple[Reading, Reading]:
        return self.papers if papers and self.papers else self.strongest


class Frontier:
    def __init__(self, board: Board, x: Axis, y: Axis, papers: bool = False) -> None:
        self.axes, self.papers = (x, y), papers
        points = [point for name in board.defenses if (point := self._point(name))]
        self.points = [point for point in points if one_release(x.rows[point.name], y.rows[point.name])]
        absent = sorted(set(board.defenses) - {point.name for point in points})
        changed = sorted({point.name for point in points} - {point.name for point in self.points})
        self.warnings = [f"Not drawn, for want of a result on both axes: {some(absent)}."] * bool(absent)
        self.warnings += [f"Not drawn, since the two targets were run on different versions: {some(changed)}."] * bool(
            changed
        )
        _group(self.points, x.rows)
        for point in pareto_set(self.points, x.sign, y.sign, papers):
            point.pareto = True

    @property
    def undefended(self) -> tuple[Reading, Reading] | None:
        return next((point.strongest for point in self.points if point.name == UNDEFENDED), None)

    def _point(self, name: str) -> Point | None:
        x, y = (axis.reading(name) for axis in self.axes)
        if x is None or y is None:
            return None
        paper_x, paper_y = (axis.reading(name, papers=True) for axis in self.axes)
        papers = (paper_x or x, paper_y or y) if paper_x or paper_y else None
        return Point(name, (x, y), papers, any(axis.partial(name) for axis in self.axes), (not paper_x, not paper_y))


def pareto_set(points: Sequence[Point], x_sign: int, y_sign: int, papers: bool = False) -> list[Point]:
    """The points that no other beats on one axis while matching on the other."""

    def merit(point: Point) -> tuple[float, float]:
        x, y = point.at(papers)
        return x_sign * x.value, y_sign * y.value

    best: list[Point] = []
    for point in sorted(points, key=merit, reverse=True):
        if not best or merit(point)[1] > merit(best[-1])[1] or merit(point) == merit(best[-1]):
            best.append(point)
    return best


def _group(points: Sequence[Point], rows: dict[str, Row]) -> None:
    """Defenses that differ in one number form a sweep. The rest are grouped by their plugin's name."""
    sweeps: dict[tuple[str, str, str], list[tuple[Point, float]]] = defaultdict(list)
    for point in points:
        point.series, point.label = point.name.partition(":")[0], point.name
        flat = {f"{n} {key}": v for n, link in enumerate(rows[point.name]["parameters"]) for key, v in link.items()}
        stem = _NUMERIC_ITEM.sub("", point.name).replace(",", ":")
        for key, value in flat.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                sweeps[stem, key, json.dumps(flat | {key: None}, sort_keys=True)].append((point, value))
    for (_, place, _), members in sorted(sweeps.items(), key=lambda sweep: -len(sweep[1])):
        members = [(point, value) for point, value in members if point.order is None]
        if len(members) < 2:
            continue
        key = place.partition(" ")[2]
        spelled = next(((p.name, f"{key}={value}") for p, value in members if f"{key}={value}" in p.name), None)
        series = f"{key}=*".join(spelled[0].rsplit(spelled[1], 1)) if spelled else members[0][0].name
        for point, value in members:
            point.series, point.label, point.order = series, f"{key}={value:g}", value
