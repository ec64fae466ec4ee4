"""What a plan is made of."""

from dataclasses import dataclass, field
from typing import Any

from privplat.core.data.splits import TargetSplit
from privplat.core.engine.graph import Step
from privplat.core.interface.classes import Attack, Metric
from privplat.core.plan.selection import Chain
from privplat.core.steps.defense import Stage
from privplat.core.steps.measure import Victims


@dataclass(frozen=True)
class PlannedChain:
    """A chain, fitted for one fold."""

    label: str
    stages: list[Stage]
    states: list[dict[str, Any]]
    source: Step
    """The originals, at the size at which the chain takes them."""
    releases: list[Step]
    """After each stage."""

    @property
    def release(self) -> Step:
        return self.releases[-1]

    def learns(self, from_labels: bool = False) -> bool:
        parts = [part for one in self.stages for part in (one.defense, *one.uses.values(), *one.features.values())]
        return any(part.learns() and (part.reads_labels or not from_labels) for part in parts)


@dataclass(frozen=True)
class Measurement:
    metric: Metric
    step: Step
    floor: Step | None


@dataclass(frozen=True)
class Cell:
    """One attack on one target of one defense, over all folds."""

    label: str
    """The attack's, and what it is given if that is not the release as it stands."""
    attack: Attack
    named: bool
    subjects: int
    """How many the attacker learns from, in a typical fold."""
    guesses: list[Step]
    score: Step
    measurements: list[Measurement]

    @property
    def plain(self) -> bool:
        return self.label == self.attack.label

    @property
    def steps(self) -> list[Step]:
        return [self.score, *(step for one in self.measurements for step in (one.step, one.floor) if step)]


@dataclass(frozen=True)
class Part:
    """Something that a stored file holds beside its vectors, and the quick attack on it."""

    what: str
    remedy: str | None
    """None for a way of reading the vectors themselves, which is no finding of its own."""
    cell: Cell
    scored: bool = False
    """Whether what it tells counts in the score. Names and order may not be shared, so they only bar `none-found`."""
    speculative: bool = False
    """Whether it is a guess at how the file is broken, which only a clear leak bears out."""


@dataclass(frozen=True)
class Evaluation:
    """One target of one defense: a row of the summary."""

    chain: Chain
    defended: list[PlannedChain]
    tuned_for: str | None
    """The study's targets, if the chain's fitting reads them: with others it would be another defense."""
    role: str
    sides: list[TargetSplit]
    victims: Victims
    inspection: Step
    checks: list[Step]
    """Each gives the defense's `doubts`."""
    kept_alone: Step | None
    cells: list[Cell]
    suite: list[Attack]
    """All attacks that a run with none named would try."""
    parts: list[Part] = field(default_factory=list)
    everyone: "Evaluation | None" = None
    """If failed encodings are left out of this one: the scans of all rows, since failing can itself tell."""
    kept: list["Evaluation"] = field(default_factory=list)
    """The kept targets that must show that a release made elsewhere arrived intact."""

    @property
    def releases(self) -> list[Step]:
        return [one.release for one in self.defended]

    @property
    def steps(self) -> list[Step]:
        cells = [*(part.cell for part in self.parts), *self.cells]
        return [
            *self.releases,
            self.inspection,
            *self.checks,
            *filter(None, [self.kept_alone]),
            *(cell.score for cell in cells),
            *(step for cell in cells for step in cell.steps),
            *(self.everyone.steps if self.everyone else ()),
            *(cell.score for other in self.kept for cell in other.cells),
        ]


@dataclass(frozen=True)
class Control:
    """The same attacks on a release that is known to leak."""

    name: str
    cells: list[Cell]

    @property
    def steps(self) -> list[Step]:
        return [cell.score for cell in self.cells]
