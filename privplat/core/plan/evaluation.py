"""What a plan is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from privplat.core.config.chain import Chain
from privplat.core.config.suite import cost
from privplat.core.data.splits import Fold
from privplat.core.data.stored.contents import Contents
from privplat.core.engine.graph import Step
from privplat.core.interface.classes import Attack, Metric
from privplat.core.steps.defense import Stage
from privplat.scoring.scores import Scorer
from privplat.targets import kind_of
from privplat.targets.base import TargetKind, TargetSplit, Victims


@dataclass(frozen=True)
class PlannedChain:
    """A chain's steps for one fold."""

    label: str
    stages: list[Stage]
    states: list[dict[str, Any]]
    images: Step
    """The originals, at the size at which the chain takes them."""
    releases: list[Step]
    """After each link."""
    runnable: bool = True
    """False if it starts from a release that was made elsewhere, which cannot be made for other images."""
    features: list[dict[str, Step]] = field(default_factory=list)
    """Those that each stage is given. The list is empty if `release` is not what the stages make."""

    @property
    def release(self) -> Step:
        return self.releases[-1]

    @property
    def sources(self) -> list[Step]:
        """What each stage is given."""
        return [self.images, *self.releases][not self.runnable : -1]

    def seen_as(self, view: Step) -> Self:
        """The same chain, for attackers who are given this function of its release."""
        return replace(self, releases=[view], features=[])

    def learns(self, from_labels: bool = False) -> bool:
        parts = [part for stage in self.stages for part in stage.plugins]
        return any(part.learns() and (part.reads_labels or not from_labels) for part in parts)


@dataclass(frozen=True)
class Measurement:
    metric: Metric
    step: Step
    floor: Step | None


@dataclass(frozen=True)
class PlannedAttack:
    """One attack on one target of one defense, over all folds."""

    label: str
    """The plugin's, and what it is given if that is not the release as it stands."""
    plugin: Attack
    named: bool
    subjects: int
    """How many the attacker learns from, in a typical fold."""
    guesses: list[Step]
    score: Step
    measurements: list[Measurement]
    limited: Callable[..., "PlannedAttack"]
    """Plans it again, with fewer `subjects` to learn from or fewer `photos` of each victim."""

    @property
    def plain(self) -> bool:
        return self.label == self.plugin.label


@dataclass(frozen=True)
class FilePart:
    """Something that stored files hold beside their vectors or pixels, and the scan of it."""

    what: str
    remedy: str | None
    """None for a way of reading the vectors themselves, which raises no flag."""
    attack: PlannedAttack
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
    folds: Sequence[Fold]
    splits: list[TargetSplit]
    victims: Victims
    scorer: Scorer
    inspection: Step
    checks: list[Step]
    """Each gives the defense's `doubts`."""
    kept_alone: Step | None
    attacks: list[PlannedAttack]
    owed: list[Attack]
    """The standard suite's attacks on this target, for which a verdict waits."""
    file: Contents | None = None
    comparison: Step | None = None
    """Of copies with their originals."""
    parts: list[FilePart] = field(default_factory=list)
    everyone: "Evaluation | None" = None
    """If failed encodings are left out of this one: the scans of all rows, since failing can itself tell."""
    kept: list["Evaluation"] = field(default_factory=list)
    """The kept targets that must show that a release made elsewhere arrived intact."""
    partial: bool = False
    """Whether its attacks were stopped at a proven leak."""

    @property
    def kind(self) -> TargetKind:
        return kind_of(self.victims.target)

    @property
    def releases(self) -> list[Step]:
        return [one.release for one in self.defended]

    @property
    def by_cost(self) -> list[PlannedAttack]:
        return sorted(self.attacks, key=lambda one: cost(one.plugin))

    @property
    def steps(self) -> list[Step]:
        attacks = [*(part.attack for part in self.parts), *self.by_cost]
        return [
            *filter(None, [*self.releases, self.inspection, self.comparison, *self.checks, self.kept_alone]),
            *(attack.score for attack in attacks),
            *(step for attack in attacks for one in attack.measurements for step in (one.step, one.floor) if step),
            *(self.everyone.steps if self.everyone else ()),
            *(attack.score for other in self.kept for attack in other.attacks),
        ]


@dataclass(frozen=True)
class Control:
    """The same attacks on a release that is known to leak."""

    name: str
    attacks: list[PlannedAttack]

    @property
    def steps(self) -> list[Step]:
        return [attack.score for attack in self.attacks]
