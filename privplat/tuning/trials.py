"""Tries one defense on the development subjects: with the cheap attackers, and with more while it holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from privplat.core.config.chain import Chain
from privplat.core.config.suite import screens, tier
from privplat.core.interface.classes import Attack
from privplat.core.plan.evaluation import Evaluation
from privplat.core.run.results import values_of
from privplat.core.run.runner import Runner
from privplat.scoring.scores import NOTICEABLE

MARGIN = 1.4
"""In half-widths of the interval that the reserved victims will give: one for that interval, and the rest for luck."""
_OF_SAMPLE_SIZE = {"fine-detail"}
"""The margin stands for this condition, since the development victims are fewer."""


@dataclass
class Trial:
    chain: Chain
    utility: float = 0.0
    """The mean score of the kept targets, by the cheap attackers."""
    useful: bool = False
    """Whether every kept target is above its floor."""
    excess: float = 1.0
    """By how much the worst hidden score, with its margin, is over the budget."""
    whole: bool = False
    """Whether it met the whole suite."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Its summary."""
    obstacles: list[str] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        return self.useful and self.excess <= 0 and not self.obstacles

    @property
    def merit(self) -> float:
        """Any that holds is above any that does not."""
        return self.utility if self.holds else min(0, -self.excess) - (not self.useful) - bool(self.obstacles)


class Bench:
    """`reserved` has, for each hidden target, how many subjects the reserved victims are worth.

    `shared` is how many links all chains start with.
    """

    def __init__(self, runner: Runner, reserved: Mapping[str, float], shared: int) -> None:
        self._runner, self._reserved, self._shared = runner, reserved, shared
        self._plans: dict[str, list[Evaluation]] = {}
        self.trials: dict[str, Trial] = {}

    def plan(self, chain: Chain) -> list[Evaluation]:
        if chain.label not in self._plans:
            self._plans[chain.label] = self._runner.prepared.planner.of_chain(chain)
        return self._plans[chain.label]

    def screen(self, chains: Sequence[Chain]) -> list[Trial]:
        """All at once, to fill the workers."""
        new = {chain.label: chain for chain in chains if chain.label not in self.trials}
        plans = {label: [_with(one, screens) for one in self.plan(chain)] for label, chain in new.items()}
        self._runner.compute([step for own in plans.values() for one in own for step in one.steps])
        for label, own in plans.items():
            self.trials[label] = trial = Trial(new[label])
            trial.rows = [self._runner.finish(one, thorough=False) for one in own]
            kept = [row for row in trial.rows if row["role"] == "keep"]
            trial.utility = fmean(row["score"] or 0 for row in kept)
            trial.useful = all((row["low"] or 0) > NOTICEABLE for row in kept)
            trial.excess = self._excess(own)
            self._tell(trial, "quick attackers")
        return [self.trials[chain.label] for chain in chains]

    def confirm(self, trial: Trial, whatever: bool = False) -> None:
        """With the whole suite, a tier at a time. It stops once it is over the budget, unless `whatever`."""
        hidden = [one for one in self.plan(trial.chain) if one.role == "hide"]
        kept = [row for row in trial.rows if row["role"] == "keep"]
        part = [_with(one, lambda attack: screens(attack) or tier(attack) <= 1) for one in hidden]
        self._runner.compute([step for one in part for step in one.steps])
        trial.excess = self._excess(part)
        if trial.excess > 0 and not whatever:
            trial.rows = [*(self._runner.finish(one, thorough=False) for one in part), *kept]
            self._tell(trial, "more attackers")
            return
        whole = [replace(one, kept=own.kept) for one, own in zip(hidden, part, strict=True)]
        trial.rows, trial.whole = [*map(self._runner.finish, whole), *kept], True
        trial.excess = max(
            self._excess(whole),
            *(self._over(row["target"], row, one) for row, one in zip(trial.rows, whole, strict=False)),
        )
        found = (one for row in trial.rows[: len(whole)] for one in row["findings"])
        trial.obstacles = list(
            dict.fromkeys(one["message"] for one in found if one["blocks"] and one["code"] not in _OF_SAMPLE_SIZE)
        )
        self._tell(trial, "whole suite")

    def _tell(self, trial: Trial, attackers: str) -> None:
        own = trial.chain.links[self._shared :]
        scores = ", ".join(f"{row['target']} {row['score']:.2f}" for row in trial.rows if row["score"] is not None)
        name = Chain.of(own).label if own else "none"
        self._runner.heartbeat.tell(f"tried {name}: {scores or 'it failed'} ({attackers})")

    def _excess(self, planned: Sequence[Evaluation]) -> float:
        found = []
        for one in (one for one in planned if one.role == "hide"):
            if not (values := values_of(one.attacks, self._runner.executor)):
                return 1.0
            scorers = filter(None, [one.scorer, one.scorer.finer(next(iter(values.values())))])
            found += [self._over(one.victims.target.name, vars(scorer.strongest(values)), one) for scorer in scorers]
        return max(found)

    def _over(self, target: str, best: Mapping[str, Any], planned: Evaluation) -> float:
        if best["score"] is None:
            return 1.0
        narrower = (planned.victims.effective_subjects / self._reserved[target]) ** 0.5
        return best["score"] + MARGIN * narrower * (best["high"] - best["score"]) - self._runner.study.tolerance


def _with(planned: Evaluation, wanted: Callable[[Attack], bool]) -> Evaluation:
    """Only these attacks' scores. Kept targets meet the cheap ones."""
    attacks = [replace(one, measurements=[]) for one in planned.attacks if wanted(one.plugin)]
    return replace(planned, attacks=attacks, kept=[_with(one, screens) for one in planned.kept])
