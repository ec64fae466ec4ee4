"""Where each defense lies between two measures, and which ones no other beats."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

from privplat import text
from privplat.errors import some
from privplat.scoring.scores import counts
from privplat.storage import seeds
from privplat.storage.queries import Row
from privplat.storage.results import UNDEFENDED, Objective, SettingResults, one_release

SCORE = "score"


@dataclass(frozen=True)
class Measurement:
    value: float
    low: float
    high: float
    attack: str
    seeds: tuple[float, ...] = ()
    """The value with each, if there are several."""

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.seeds) if self.seeds else None

    @staticmethod
    def mean(each: Sequence["Measurement | None"]) -> "Measurement | None":
        if len(known := list(filter(None, each))) < 2:
            return next(iter(known), None)
        joint = seeds.numbers([vars(one) for one in known], "value")
        attack = statistics.mode(one.attack for one in known)
        return Measurement(joint["value"], joint["low"], joint["high"], attack, tuple(one.value for one in known))


@dataclass(frozen=True)
class Scale:
    """What a chart needs of an axis."""

    title: str
    sign: int
    leakage: bool
    floor: float | None = None
    budget: float | None = None
    kept_alone: tuple[str, float] | None = None


class Axis:
    """One target's score, or one of its metrics."""

    def __init__(self, results: SettingResults, objective: Objective, measure: str = SCORE) -> None:
        self.objective, self.measure, self.rows = objective, measure, results.of_objective(objective)
        about = {"floor": 0.0, "lower_is_better": False} if measure == SCORE else results.metrics(objective)[measure]
        self._leakage = measure == SCORE and objective.role == "hide"
        self.budget: float | None = results.tuning(objective).get("budget") if self._leakage else None
        self.floor: float | None = about["floor"]
        self._recovers = -1 if about["lower_is_better"] else 1
        self.sign = self._recovers * (1 if objective.role == "keep" else -1)
        """1 if a defense wants it high, and -1 if low."""
        self._numbers = (
            None if measure == SCORE else results.reader.numbers([m["key"] for m in results.members], measure)
        )

    @property
    def title(self) -> str:
        return f"{self.objective.title}: {self.measure} ({'higher' if self.sign > 0 else 'lower'} is better)"

    @property
    def scale(self) -> Scale:
        return Scale(self.title, self.sign, self._leakage, self.floor, self.budget, self.kept_alone)

    def measurement(self, name: str, papers: bool = False) -> Measurement | None:
        """The attacker's who recovers most by this measure: of all, or of those that the papers use."""
        row = self.rows.get(name)
        if row is None or row["score"] is None:
            return None
        if self._numbers is None and not papers:
            scored = [one for one in row["each"] if one["score"] is not None]
            return Measurement.mean(
                [Measurement(*(one[key] for key in ("score", "low", "high", "attack"))) for one in scored]
            )
        return self.strongest_among(name, lambda one: one["from_paper"] or not papers)

    def strongest_among(self, name: str, chosen: Callable[[Row], bool]) -> Measurement | None:
        return Measurement.mean([self._strongest(row, chosen) for row in self.rows.get(name, {}).get("each", ())])

    def _strongest(self, row: Row, chosen: Callable[[Row], bool]) -> Measurement | None:
        measurements = []
        for one in row["attackers"]:
            if one["score"] is not None and counts(one["knows"], self.objective.role) and chosen(one):
                if self._numbers is None:
                    score, low, high = (max(0, one[key]) for key in ("score", "low", "high"))
                    high = max(high, row["smallest_tolerance"])
                    measurements.append(Measurement(score, low, high, one["attack"]))
                elif numbers := self._numbers.get(one["id"]):
                    measurements.append(Measurement(numbers[0], numbers[1], numbers[2], one["attack"]))
        return max(measurements, key=lambda one: self._recovers * one.value, default=None)

    def partial(self, name: str) -> bool:
        """Whether some attacker of a hidden target did not run, or has no value for this measure."""
        return self.objective.role == "hide" and bool(self.rows[name]["missing"] or self._unmeasured(name))

    def handicapped(self, name: str) -> bool:
        return self.objective.role == "hide" and bool(self.rows[name]["handicap"] or self._unmeasured(name))

    def _unmeasured(self, name: str) -> bool:
        finished = (one for row in self.rows[name]["each"] for one in row["attackers"] if one["score"] is not None)
        return self._numbers is not None and any(one["id"] not in self._numbers for one in finished)

    @property
    def kept_alone(self) -> tuple[str, float] | None:
        """The kept labels, and what they alone reveal, if all defenses were run with the same ones."""
        found = (row["kept_alone"] for row in self.rows.values() if row["kept_alone"])
        lines = {(f"{some(one['labels'], 2)} alone", one["score"]) for one in found}
        return lines.pop() if self.measure == SCORE and len(lines) == 1 else None


@dataclass
class Point:
    name: str
    strongest: tuple[Measurement, Measurement]
    papers: tuple[Measurement, Measurement] | None
    """None if no paper's attacker ran. On an axis where none did, the strongest stands in."""
    partial: bool
    """Whether a hidden target met only a part of the suite, so that it may leak more than is shown."""
    stand_ins: tuple[bool, bool] = (False, False)
    series: str = ""
    label: str = ""
    order: float | None = None
    """Its place in a sweep."""
    pareto: bool = False
    chosen: bool = False
    """By `tune`."""
    handicapped: bool = False
    """Whether it met fewer attackers than another. It then neither joins the Pareto set nor keeps one out of it."""

    def at(self, papers: bool) -> tuple[Measurement, Measurement]:
        return self.papers if papers and self.papers else self.strongest


@dataclass(frozen=True)
class Plot:
    """What a chart needs of a frontier."""

    title: str
    caption: str
    axes: tuple[Scale, Scale]
    points: Sequence[Point]
    papers: bool = False
    warnings: Sequence[str] = ()
    baseline: str = UNDEFENDED

    @property
    def undefended(self) -> tuple[Measurement, Measurement] | None:
        return next((point.at(self.papers) for point in self.points if point.name == self.baseline), None)

    @property
    def attackers(self) -> str:
        if not self.papers or not any(point.papers for point in self.points):
            return "the strongest attackers"
        return "the papers' attackers" + ", where they ran" * any(any(point.stand_ins) for point in self.points)


class Frontier:
    def __init__(self, results: SettingResults, x: Axis, y: Axis, papers: bool = False) -> None:
        self.axes, self.papers = (x, y), papers
        points = [point for name in results.defenses if (point := self._point(name))]
        self.points = [point for point in points if one_release(x.rows[point.name], y.rows[point.name])]
        absent = sorted(set(results.defenses) - {point.name for point in points})
        changed = sorted({point.name for point in points} - {point.name for point in self.points})
        reasons = {"for want of a result on both axes": absent}
        reasons["since the two targets were run on different versions"] = changed
        self.warnings = [f"Not drawn, {why}: {some(names)}." for why, names in reasons.items() if names]
        if fewer := [point.name for point in self.points if point.handicapped]:
            self.warnings.append(f"No ring for those that {text.HANDICAPPED}: {some(fewer, 3)}.")
        for place, axis in enumerate(self.axes if papers else ()):
            if fixed := some([point.name for point in self.points if point.stand_ins[place]], 3):
                self.warnings.append(
                    f"No paper's attacker ran on {axis.objective.target} of {fixed}: the strongest stands in."
                )
        _group(self.points, x.rows)
        for point in self.points:
            point.chosen = x.rows[point.name]["defense"] == results.tuning(x.objective, y.objective).get("choice")
        mark_pareto(self.points, scales := (x.scale, y.scale), papers)
        data = results.setting["dataset"] + " (demonstration data)" * results.setting["demo"]
        baselines = {results.baseline(point.name) or point.name for point in self.points}
        baseline = baselines.pop() if len(baselines) == 1 and results.baselines else UNDEFENDED
        self.plot = Plot(data, results.caption, scales, self.points, papers, self.warnings, baseline)

    def _point(self, name: str) -> Point | None:
        x, y = (axis.measurement(name) for axis in self.axes)
        if x is None or y is None:
            return None
        paper_x, paper_y = (axis.measurement(name, papers=True) for axis in self.axes)
        papers = (paper_x or x, paper_y or y) if paper_x or paper_y else None
        partial, fewer = (any(test(axis, name) for axis in self.axes) for test in (Axis.partial, Axis.handicapped))
        return Point(name, (x, y), papers, partial, (not paper_x, not paper_y), handicapped=fewer)


def mark_pareto(points: Sequence[Point], axes: tuple[Scale, Scale], papers: bool = False) -> None:
    for point in pareto_set([one for one in points if not one.handicapped], axes[0].sign, axes[1].sign, papers):
        point.pareto = True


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
    """Defenses that differ in one number form a sweep. The rest are grouped by their plugins' names."""
    sweeps: dict[tuple[int, str, str], list[tuple[Point, float]]] = defaultdict(list)
    for point in points:
        row = rows[point.name]
        point.series, point.label = "+".join(link["name"] for link in row["chain"]), point.name
        plugins = [(link["name"], link["variant"]) for link in row["chain"]]
        for place, parameters in enumerate(row["parameters"]):
            for key, value in parameters.items():
                if isinstance(value, int | float) and not isinstance(value, bool):
                    others = [one | {key: None} if n == place else one for n, one in enumerate(row["parameters"])]
                    rest = json.dumps([plugins, row["tuned_for"], others], sort_keys=True)
                    sweeps[place, key, rest].append((point, value))
    refitted = len({row["tuned_for"] for row in rows.values()} - {None}) > 1
    for (place, key, _), members in sorted(sweeps.items(), key=lambda sweep: -len(sweep[1])):
        members = [(point, value) for point, value in members if point.order is None]
        if len(members) < 2:
            continue
        row = rows[members[0][0].name]
        chain = deepcopy(row["chain"])
        chain[place]["settings"][key] = "*"
        series = text.chain_label(chain) + f" ({row['tuned_for']})" * bool(refitted and row["tuned_for"])
        for point, value in members:
            point.series, point.label, point.order = series, f"{key}={value:g}", value
