"""Plans one attacker's guess in one fold: what it is given, and the attacks that it builds on."""

from dataclasses import dataclass, replace

import numpy as np

from privplat.core.config.registry import of_type
from privplat.core.config.suite import threaded
from privplat.core.engine.graph import Step
from privplat.core.engine.keys import derive_seed
from privplat.core.interface.classes import Attack, ThreatModel
from privplat.core.interface.sources import Array
from privplat.core.plan.builder import Builder
from privplat.core.plan.chains import fresh_draws
from privplat.core.plan.evaluation import PlannedChain
from privplat.core.plan.selection import ChosenAttack
from privplat.core.steps.attack import VictimBatch, attack, plain_rows, require_kind
from privplat.errors import InputError
from privplat.targets.base import Target, TargetSplit
from privplat.targets.pixels import PIXELS

_DEEPEST = 8


@dataclass(frozen=True)
class GuessPlanner:
    build: Builder
    chain: PlannedChain
    fold: int
    target: Target
    split: TargetSplit
    roles: TargetSplit
    """The fold's, before they were narrowed to this target. Work that is done on these is shared by all targets."""
    drawn: Array
    """The rows of which fresh draws are made: all of the attacker's, so that one with fewer subjects shares them."""
    photos: int | None = None
    """The most victims' releases that one pseudonym joins."""
    depth: int = 0

    def plan(self, chosen: ChosenAttack) -> Step:
        build, plugin, target = self.build, chosen.plugin, self.target
        if self.depth > _DEEPEST:
            raise InputError(f"{plugin.label} builds on itself")
        restores = plugin.restored_by and not plugin.relays
        seen = self._restored(plugin) if restores else self
        chain, split = seen.chain, seen.split
        naive_on_restored = restores and ThreatModel.of(plugin).knows != "informed"
        lessons = [build.originals if naive_on_restored else chain.release]
        lessons += fresh_draws(build, chain, self.drawn, plugin.fresh_draws)
        released, gates = chain.release, [self._gate(chosen.kinds, self.chain.release)]
        if view := build.view_model(None if plugin.relays else plugin.view):
            released, *lessons = (build.view(view, one) for one in (released, *lessons))
        if released is not self.chain.release:
            gates.append(self._gate(tuple(plugin.releases), released))
        in_place, uses = build.view_model(plugin.view_of_originals()), build.models(plugin.uses([target], []))
        role = build.role(split.learn, {} if split.labels is None else {target.name: split.labels})
        batches = split.lineup.blocks() if split.lineup else [(split.score, None)]
        arguments = {
            "attacker": plugin,
            "uses": uses,
            "view": view,
            "target": target,
            "role": role,
            "victims": [VictimBatch(rows, gallery, self._pseudonyms(rows, plugin)) for rows, gallery in batches],
            "stages": chain.stages,
            "runnable": chain.runnable,
        }
        plain_view = build.view(view, build.originals) if view and plugin.reads_plain else None
        source = build.originals
        if plugin.models_learn_plain:
            stages = {"released": released, "stages": [plain_view] if plain_view else [source, *chain.releases]}
            source = Step("take the plain data", plain_rows, {"rows": np.sort(role.rows)}, stages, by_row=True)
        inputs = {
            "fits": gates,
            "earlier": {name: self._earlier(plugin, text) for name, text in plugin.builds_on().items()},
            "models": build.fit_models(uses, replace(role, hide=(target,)), source, one_core=not threaded(plugin)),
            "originals": build.originals,
            "source": chain.images,
            "releases": chain.releases,
            "released": released,
            "lessons": lessons,
            "plain_view": plain_view,
            "undefended": in_place and build.view(in_place, build.originals),
            "defense_states": chain.states,
        }
        traits = {"reads": np.union1d(split.learn, split.score), "one_core": not threaded(plugin)}
        label = f"{plugin.label} on {target.name} of {chain.label}, fold {self.fold + 1}"
        return build.step(label, attack, arguments, inputs, "attack", plugin.full_name(), self.fold, **traits)

    def with_subjects(self, most: int | None) -> "GuessPlanner":
        """The attacker has the first of its subjects in one random order, so that more data always includes less."""
        if most is None:
            return self
        subjects = self.build.cohort.subjects
        place = np.random.default_rng(derive_seed(self.build.seed, "fewer")).permutation(subjects.max() + 1)[subjects]
        rows = self.split.learn
        kept = np.unique(place[rows])[:most]
        others = self.roles.learn
        return replace(
            self,
            split=replace(self.split, learn=rows[np.isin(place[rows], kept)]),
            roles=replace(self.roles, learn=others[np.isin(place[others], kept)]),
        )

    def subjects(self) -> int:
        return len(np.unique(self.build.cohort.subjects[self.split.learn]))

    def _gate(self, kinds: tuple[str, ...], released: Step) -> Step:
        label = f"look at the release of {self.chain.label}"
        return Step(label, require_kind, {"kinds": kinds}, {"released": released}, gate=True)

    def _earlier(self, plugin: Attack, text: str) -> Step:
        other = self._named(text)
        if self.target.kind not in other.targets:
            return self._on_pixels(plugin, other, self.roles)
        alike = plugin.relays or plugin.name == other.name  # Its own family must see what it sees.
        given = {name: value for name in ("view", "restored_by") if alike and (value := getattr(plugin, name))}
        return replace(self, depth=self.depth + 1).plan(ChosenAttack.anywhere(type(other)(**other.parameters | given)))

    def _restored(self, plugin: Attack) -> "GuessPlanner":
        """Reconstructions stand for the release. A naive attacker takes them for originals.

        An informed one learns from those of its own images, which the restorer must not have seen. Each gets half.
        """
        roles, split = self.roles, self.split
        if ThreatModel.of(plugin).knows == "informed":
            taught = self.with_subjects(self.subjects() // 2).roles.learn
            split = replace(split, learn=split.learn[~np.isin(split.learn, taught)])
            roles = TargetSplit(taught, np.concatenate([split.learn, roles.score]))
        restored = self._on_pixels(plugin, self._named(str(plugin.restored_by)), roles)
        return replace(
            self, split=split, chain=PlannedChain(self.chain.label, [], [], self.build.originals, [restored])
        )

    def _on_pixels(self, plugin: Attack, other: Attack, roles: TargetSplit) -> Step:
        if PIXELS.kind not in other.targets:
            raise InputError(f"{plugin.label} needs {other.label} to rebuild images, which it does not do")
        roles = TargetSplit(roles.learn, roles.score)
        planner = replace(self, target=PIXELS, split=roles, roles=roles, photos=None, depth=self.depth + 1)
        return planner.plan(ChosenAttack.anywhere(other))

    def _named(self, text: str) -> Attack:
        return of_type([self.build.registry.one("attack", text)], Attack)[0]

    def _pseudonyms(self, rows: Array, plugin: Attack) -> Array | None:
        """Numbers in order of first appearance, which is random, so that they say who is who and nothing more."""
        if not ThreatModel.of(plugin).pseudonyms:
            return None
        people = self.build.cohort.subjects[rows]
        if self.photos:
            order = np.argsort(people, kind="stable")
            place = np.empty(len(rows), int)
            place[order] = np.arange(len(rows)) - np.searchsorted(people[order], people[order])
            people = people * len(rows) + place // self.photos
        _, first, person = np.unique(people, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[person]
