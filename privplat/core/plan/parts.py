"""What a plan is made of."""

from dataclasses import dataclass
from typing import Any

from privplat.core.graph import Step
from privplat.core.interfaces import Attack, Metric
from privplat.core.measuring import Victims
from privplat.core.selection import Chain
from privplat.core.splits import Sides
from privplat.core.steps import Stage


@dataclass(frozen=True)
class Defended:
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

    attack: Attack
    named: bool
    subjects: int
    """How many the attacker learns from, in a typical fold."""
    guesses: list[Step]
    score: Step
    measurements: list[Measurement]


@dataclass(frozen=True)
class Evaluation:
    """One target of one defense: a row of the summary."""

    chain: Chain
    defended: list[Defended]
    tuned_for: str | None
    """The study's targets, if the chain's fitting reads them: with others it would be another defense."""
    role: str
    sides: list[Sides]
    victims: Victims
    inspection: Step
    checks: list[Step]
    """Each gives the defense's `doubts`."""
    kept_alone: Step | None
    cells: list[Cell]
    suite: list[Attack]
    """All attacks that a run with none named would try."""

    @property
    def releases(self) -> list[Step]:
        return [one.release for one in self.defended]

    @property
    def steps(self) -> list[Step]:
        measured = [step for cell in self.cells for m in cell.measurements for step in (m.step, m.floor) if step]
        scores = [cell.score for cell in self.cells]
        return [*self.releases, self.inspection, *self.checks, *filter(None, [self.kept_alone]), *scores, *measured]


@dataclass(frozen=True)
class Control:
    """The same attacks on a release that is known to leak."""

    name: str
    cells: list[Cell]

    @property
    def steps(self) -> list[Step]:
        return [cell.score for cell in self.cells]
