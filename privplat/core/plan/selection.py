"""Which plugins a study runs, and which attacks go with which target."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from privplat.core.config import spec
from privplat.core.config.chain import Chain
from privplat.core.config.registry import Registry, of_type
from privplat.core.config.study import Study
from privplat.core.config.suite import Suite, members, wanted
from privplat.core.encoders.base import OwnEncoder
from privplat.core.encoders.callables import as_defense
from privplat.core.engine.keys import digest
from privplat.core.interface.classes import Attack, Defense, Metric, ThreatModel
from privplat.core.interface.declarations import check_class
from privplat.core.interface.plugin import Plugin
from privplat.errors import InputError
from privplat.scoring.scores import counts
from privplat.targets.base import Target

P = TypeVar("P", bound=Plugin)
MOST_PAIRS = 10_000


@dataclass(frozen=True)
class ChosenAttack:
    """An attack, and the kinds of release on which it is to run."""

    plugin: Attack
    kinds: tuple[str, ...]
    named: bool = False
    """Whether the user asked for this very attack, rather than for its family or the default suite."""

    @classmethod
    def anywhere(cls, plugin: Attack, named: bool = False) -> "ChosenAttack":
        return cls(plugin, ThreatModel.of(plugin).releases, named)


class Selection:
    def __init__(self, study: Study, registry: Registry) -> None:
        self._registry = registry
        self._require_few(study)
        chains: list[tuple[Plugin, ...]] = []
        wrapped: dict[int, Defense] = {}
        for links in map(spec.links_of, study.defense):
            for link in links:
                if callable(link) and not isinstance(link, Plugin) and id(link) not in wrapped:
                    taken = [*(one.name for one in wrapped.values()), *(c.name for c in registry.entries("defense"))]
                    wrapped[id(link)] = as_defense(link, taken)
            stages = (self._create("defense", [wrapped.get(id(link), link)]) for link in links)
            chains += itertools.product(*([_vetted(one, study) for one in stage] for stage in stages))
        self.chains = [Chain.of(links) for links in _once_each(chains)]
        self._named = [of_type(self._create("attack", [choice]), Attack) for choice in study.attack]
        self._fixed = (named := study.named) and Suite(
            named.name, named.version, of_type(self._create("attack", named.suite), Attack)
        )
        self._metrics = _unique(of_type(self._create("metric", study.metric), Metric))

    def _require_few(self, study: Study) -> None:
        def count(kind: str, choice: Any) -> int:
            return self._registry.count(kind, choice) if isinstance(choice, str) else 1

        defenses = sum(math.prod(count("defense", link) for link in spec.links_of(choice)) for choice in study.defense)
        attacks = sum(count("attack", choice) for choice in study.attack)
        spec.require_few(defenses, "defenses")
        spec.require_few(attacks, "attacks")
        spec.require_few(sum(count("metric", choice) for choice in study.metric), "metrics")
        spec.require_few(defenses * attacks, "pairs of a defense and a named attack", MOST_PAIRS)

    def _create(self, kind: str, choices: Iterable[str | Plugin]) -> list[Plugin]:
        plugins = []
        for choice in choices:
            if isinstance(choice, str):
                plugins += self._registry.create(kind, choice)
            else:
                check_class(type(choice))
                if extra := sorted(vars(choice).keys() - vars(choice.fresh(choice.context)).keys()):
                    raise InputError(f"{choice.label}: steps make new instances, so {extra[0]} must be a parameter")
                plugins.append(choice)
        return plugins

    def require_fit(self, targets: Sequence[Target]) -> None:
        """Refuse, before any training, a named attack or metric that has nothing to work on."""
        kinds = {target.kind for target in targets}
        named: list[Attack | Metric] = [*itertools.chain(*self._named), *self._metrics]
        for plugin in named:
            if not kinds & set(plugin.targets):
                raise InputError(
                    f"{plugin.label} needs a target of the kind {' or '.join(plugin.targets)}, but the study has only "
                    f"{', '.join(target.name for target in targets)}. Add one with --hide or --keep"
                )
            if isinstance(plugin, Metric) and not any(plugin in self.metrics(target) for target in targets):
                raise InputError(f"{plugin.label} has no meaning for the study's targets. It is: {plugin.about()}")

    def attacks(self, target: Target, role: str) -> list[ChosenAttack]:
        """The named attacks that fit, or all that fit if none is named.

        A kept target is always measured: all that fit stand in on any kind of release that the named ones miss.
        """
        singled_out = {type(family[0]) for family in self._named if len({type(one) for one in family}) == 1}
        named = itertools.chain(*self._named)
        chosen = _unique(
            members([one for one in named if type(one) in singled_out or wanted(one, target, role)], target)
        )
        found = [ChosenAttack.anywhere(attack, type(attack) in singled_out) for attack in chosen]
        if self._named and role == "hide":
            return found
        covered = {kind for one in found if counts(ThreatModel.of(one.plugin).knows, role) for kind in one.kinds}
        for attack in _unique((self._fixed or self.suite).aimed_at(target, role)):
            if kinds := tuple(kind for kind in ThreatModel.of(attack).releases if kind not in covered):
                found.append(ChosenAttack(attack, kinds))
        return found

    @cached_property
    def suite(self) -> Suite:
        return Suite.standard(self._registry)

    def owed(self, target: Target, role: str) -> list[Attack]:
        """What a verdict waits for. It runs where no attack is named, unless a named study has its own list."""
        return _unique(self.suite.aimed_at(target, role))

    def metrics(self, target: Target) -> list[Metric]:
        """The named metrics that fit the target, or all that fit if no named one does."""

        def fitting(metrics: Iterable[Metric]) -> list[Metric]:
            return [metric for metric in metrics if target.kind in metric.targets and metric.suits(target)]

        return fitting(self._metrics) or fitting(of_type(self._registry.defaults("metric"), Metric))


def _vetted(defense: Plugin, study: Study) -> Plugin:
    return defense.vetted(study.size) if isinstance(defense, OwnEncoder) else defense


def _unique(plugins: list[P]) -> list[P]:
    return [plugin for (plugin,) in _once_each([(plugin,) for plugin in plugins])]


def _once_each(chains: list[tuple[P, ...]]) -> list[tuple[P, ...]]:
    """Results are told apart by label, so different plugins must not share one."""
    by_label: dict[str, tuple[P, ...]] = {}
    for chain in chains:
        first = by_label.setdefault(label := "+".join(plugin.label for plugin in chain), chain)
        if first is not chain and digest(first) != digest(chain):
            raise InputError(f"two different plugins are both called {label}: rename one")
    return list(by_label.values())
