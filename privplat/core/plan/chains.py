"""Plans the fitting and the releases of a chain of defenses."""

from dataclasses import replace
from typing import Any

import numpy as np

from privplat.core.config.chain import Chain
from privplat.core.data.splits import Fold
from privplat.core.data.stored.copies import CopyContents
from privplat.core.data.stored.vectors import VectorContents
from privplat.core.engine.graph import Step
from privplat.core.engine.keys import derive_seed
from privplat.core.interface.classes import Defense
from privplat.core.interface.sources import Array
from privplat.core.plan.builder import Builder, as_read_by, failing, stage_of
from privplat.core.plan.evaluation import PlannedChain
from privplat.core.steps import draws
from privplat.core.steps.defense import Role, Stage, find_doubts, fit_defense, join, ready_made, release, release_batch
from privplat.targets import kind_of

MOST_DRAWN_ROWS = 20_000
"""In one fold. An attacker who has many images gains little from more draws of them."""


def defend(build: Builder, chain: Chain, folds: list[Fold], members_too: bool = False) -> list[PlannedChain]:
    """For each fold. The defender's own images are released only if `members_too`, since nothing else attacks them."""
    try:
        return [_defend(build, chain, number, fold, members_too) for number, fold in enumerate(folds)]
    except Exception as error:
        return [PlannedChain(chain.label, [], [], build.originals, [failing(chain.label, error)])] * len(folds)


def self_checks(build: Builder, defended: PlannedChain, fold: Fold) -> list[Step]:
    """A step for each stage that can tell when it is not run as in real use."""
    role, found = _role(build, fold.hide.learn), []
    for stage, state, source in zip(defended.stages, defended.states, defended.sources, strict=False):
        if type(stage.defense).doubts is not Defense.doubts:
            arguments = {"stage": stage, "role": role}
            inputs = {"source": source, "fitted": state["fitted"], "models": state["models"]}
            found.append(build.step(f"check {stage.defense.label}", find_doubts, arguments, inputs, "check"))
    return found


def fresh_draws(build: Builder, defended: PlannedChain, rows: Array, count: int) -> list[Step]:
    """More releases of these rows, which every attacker and target shares."""
    if not (count := min(count, MOST_DRAWN_ROWS // len(rows))) or not defended.features:
        return []
    parts = zip(defended.states, defended.sources, defended.features, strict=True)
    inputs = {"links": [{"state": state, "source": source, "features": given} for state, source, given in parts]}
    seeds = [release.seed for release in defended.releases[not defended.runnable :]]
    arguments = {"stages": defended.stages, "seeds": seeds, "rows": np.sort(rows)}
    random = build.step(f"look for randomness in {defended.label}", draws.first_random, arguments, inputs, "random")
    return [
        build.step(
            f"draw {defended.label} again",
            draws.draw,
            arguments | {"number": number},
            {"random": random, **inputs},
            *("draw", number, rows),
            by_row=True,
        )
        for number in range(count)
    ]


def _role(build: Builder, rows: Array) -> Role:
    cohort = build.cohort
    labels = {one.name: cohort.labels[one.name] for one in cohort.hide + cohort.keep if kind_of(one).is_column}
    return replace(build.role(rows, labels), hide=tuple(cohort.hide), keep=tuple(cohort.keep))


def _defend(build: Builder, chain: Chain, number: int, fold: Fold, members_too: bool) -> PlannedChain:
    cohort, role = build.cohort, _role(build, fold.fit)
    images, stages, states, given = build.decode(chain.size or cohort.size), [], [], []
    releases, by_fold = _start(build, chain), False
    for position, defense in enumerate(chain.defenses, len(releases)):
        name, source = Chain.of(chain.links[: position + 1]).label, (releases or [images])[-1]
        stage = stage_of(defense, role.hide, role.keep, build.registry)
        models = build.fit_models(stage.uses, role, source)
        feature_models = build.fit_models(stage.features, role, source)
        features = {key: build.view(model, source, feature_models[key]) for key, model in stage.features.items()}
        inputs = {"source": source, "models": models, "features": features}
        fitted = None
        if defense.learns():
            arguments = {"stage": stage, "role": as_read_by(defense, role)}
            label = f"fit {name}, fold {number + 1}"
            fitted = build.step(label, fit_defense, arguments, inputs, "fit", position, number, reads=role.rows)
        # A release that owes nothing to the fold is made once, of every image.
        by_fold = by_fold or any([fitted, *models.values(), *feature_models.values()])
        rows: Array = np.arange(len(cohort.files))
        if by_fold and position == len(chain.links) - 1 and not members_too:
            rows = np.unique(np.concatenate([fold.hide.learn, fold.hide.score, fold.keep.learn, fold.keep.score]))
        label = f"release {name}" + (f", fold {number + 1}" if by_fold else "")
        releases.append(
            _release(build, label, stage, rows, inputs | {"fitted": fitted}, position, by_fold and number + 1)
        )
        stages.append(stage)
        given.append(features)
        states.append({"fitted": fitted, "models": models, "features": feature_models})
    return PlannedChain(chain.label, stages, states, images, releases, not chain.source, given)


def _start(build: Builder, chain: Chain) -> list[Step]:
    """The step that reads a chain's stored vectors or copies, if it starts from some."""
    file = build.cohort.stored[chain.source.label] if chain.source else None
    if isinstance(file, CopyContents):
        return [build.copies(chain.links[0].label, file, chain.size or build.cohort.size)]
    if isinstance(file, VectorContents):
        return [Step(f"read {chain.links[0].label}", ready_made, {"values": file.values}, by_row=True)]
    return []


def _release(
    build: Builder, label: str, stage: Stage, rows: Array, inputs: dict[str, Any], position: int, fold: int
) -> Step:
    def of(part: Array, label: str) -> Step:
        # Seeds that depend on the victims' own images are beyond an attacker who knows the study's seed.
        keys = build.cohort.keys[part]
        noise = np.column_stack([np.full(len(part), derive_seed(build.seed, "noise", position)), keys])
        arguments = {"stage": stage, "rows": part, "noise": noise}
        seed = ("release", position, fold, keys)
        return build.step(label, release, arguments, inputs, *seed, by_row=True, reads=part)

    size = release_batch(build.hardware.device)
    if not stage.defense.slow or len(rows) <= size:
        return of(rows, label)
    parts = np.split(rows, range(size, len(rows), size))
    chunks = [of(part, f"{label}, chunk {n + 1} of {len(parts)}") for n, part in enumerate(parts)]
    return Step(label, join, {}, {"chunks": chunks}, by_row=True)
