"""The steps that fit and run defenses and models. Each is a pure function of its arguments and its inputs' results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.core.engine.keys import digest
from privplat.core.engine.versions import versioned
from privplat.core.interface import checks, memory, round_trip, state
from privplat.core.interface.classes import Defense, Model
from privplat.core.interface.context import Context
from privplat.core.interface.data import BATCH, Absent, Examples, Rows
from privplat.core.interface.sources import Array
from privplat.errors import ContractError
from privplat.storage.artifacts import Artifact
from privplat.targets.base import Target

Saved = Mapping[str, Artifact | None]

TRIAL_ROWS, SLOW_TRIAL_ROWS = 16, 2
"""How many rows a plugin is tried on, before and after it is saved."""


def release_batch(device: torch.device) -> int:
    return 8 * BATCH if device.type == "cuda" else BATCH


@dataclass(frozen=True)
class Role:
    """The rows that a plugin may learn from, and what it may know about them."""

    rows: Array
    subjects: Array
    labels: Mapping[str, Array]
    hide: tuple[Target, ...] = ()
    keep: tuple[Target, ...] = ()

    def examples(self, context: Context, source: Artifact, features: Mapping[str, Artifact] | None = None) -> Examples:
        return Examples(
            rows_of(context, source, self.rows),
            self.subjects.copy(),
            {name: column.copy() for name, column in self.labels.items()},
            self.hide,
            self.keep,
            {name: rows_of(context, output, self.rows) for name, output in (features or {}).items()},
        )


@dataclass(frozen=True)
class Stage:
    """One defense of a chain, with the models that it asked for."""

    defense: Defense
    uses: Mapping[str, Model]
    features: Mapping[str, Model]

    @property
    def plugins(self) -> list[Defense | Model]:
        return [self.defense, *self.uses.values(), *self.features.values()]

    def restore(self, context: Context, fitted: Artifact | None, models: Saved) -> Defense:
        return state.restore(self.defense, fitted, context, models=restore_models(context, self.uses, models))


class LoadedChain:
    """A fitted chain, loaded and ready to release."""

    def __init__(self, context: Context, stages: Sequence[Stage], states: Sequence[Mapping[str, Any]]) -> None:
        self.context, parts = context, list(zip(stages, states, strict=True))
        self.defenses = [stage.restore(context, saved["fitted"], saved["models"]) for stage, saved in parts]
        self.features = [restore_models(context, stage.features, saved["features"]) for stage, saved in parts]
        self._latest: dict[int, tuple[Tensor, dict[str, Tensor]]] = {}

    def release(
        self, values: Tensor, draws: np.random.Generator | None = None, features: dict[str, Tensor] | None = None
    ) -> tuple[Tensor, Array]:
        """With each image's status. Noise comes from `draws`, or else from the operating system.

        `features` are the first stage's, if they are known already.
        """
        ok = np.ones(len(values), bool)
        if features:
            self._latest[0] = values, features
        for position, defense in enumerate(self.defenses):
            extra = {name: output.clone() for name, output in self._features_of(position, values).items()}
            noise = None if draws is None else draws.integers(2**63, size=(len(values), 2))
            stored, stage_ok = released_by(defense, values.clone(), extra, noise)
            values, ok = Rows(stored, self.context.device)[:], ok & stage_ok
        return values, ok

    def _features_of(self, position: int, values: Tensor) -> dict[str, Tensor]:
        """An attacker who averages a defense's noise away asks about the same images many times in a row."""
        if not (models := self.features[position]):
            return {}
        if position not in self._latest or not torch.equal(self._latest[position][0], values):
            self._latest[position] = values.clone(), {name: applied(model, values) for name, model in models.items()}
        return self._latest[position][1]


@versioned("fail", 1)
def fail(context: Context, error: Exception) -> Artifact:
    """Stands for work that could not be planned, so that it is reported like any other failure."""
    raise error


@versioned("fit model", 1)
def fit_model(context: Context, model: Model, role: Role, source: Artifact) -> Artifact:
    saved = state.fit(fitted := model.fresh(context), role.examples(context, source))
    images = rows_of(context, source, _spread(role.rows, TRIAL_ROWS))
    round_trip.require_whole(
        fitted, lambda own: state.restore(model, saved, own), lambda one: applied(one, images[:]).cpu().numpy()
    )
    return saved


@versioned("apply model", 1)
def apply_model(context: Context, model: Model, source: Artifact, fitted: Artifact | None) -> Artifact:
    model, images = state.restore(model, fitted, context), _all_rows(context, source)
    if not len(images):
        return source
    size = memory.fitting(release_batch(context.device))
    batches = (images[start : start + size] for start in context.track(range(0, len(images), size)))
    values = gather((applied(model, batch).cpu().numpy() for batch in batches), len(images))
    return Artifact({"rows": source.arrays["rows"], "values": values})


@versioned("fit defense", 1)
def fit_defense(
    context: Context, stage: Stage, role: Role, source: Artifact, models: Saved, features: Mapping[str, Artifact]
) -> Artifact:
    _require_accepted(stage.defense, source)
    saved = state.fit(fitted := stage.restore(context, None, models), role.examples(context, source, features))
    rows = _spread(role.rows, SLOW_TRIAL_ROWS if fitted.slow else TRIAL_ROWS)

    def output(defense: Defense) -> Array:
        extra = {name: rows_of(context, one, rows)[:] for name, one in features.items()}
        return released_by(defense, rows_of(context, source, rows)[:], extra, np.column_stack([rows, rows]))[0]

    def restore(own: Context) -> Defense:
        # With the very same models, a slow defense whose own attributes came back need not be run at all.
        shared = fitted.models if fitted.slow else restore_models(own, stage.uses, models)
        return state.restore(stage.defense, saved, own, models=shared)

    round_trip.require_whole(fitted, restore, output)
    return saved


@versioned("release", 1)
def release(
    context: Context,
    stage: Stage,
    rows: Array,
    noise: Array,
    source: Artifact,
    fitted: Artifact | None,
    models: Saved,
    features: Mapping[str, Artifact],
) -> Artifact:
    _require_accepted(stage.defense, source)
    own = replace(context)
    defense = stage.restore(own, fitted, models)
    ok = source.arrays["ok"][np.searchsorted(source.arrays["rows"], rows)]
    size = memory.fitting(release_batch(context.device))

    def release_from(start: int) -> Array:
        batch = rows[start : start + size]
        own.progress = lambda share: context.progress((start + share * len(batch)) / len(rows))
        extra = {name: rows_of(context, output, batch)[:] for name, output in features.items()}
        values, batch_ok = released_by(defense, rows_of(context, source, batch)[:], extra, noise[start : start + size])
        ok[start : start + size] &= batch_ok
        return values

    values = gather(map(release_from, context.track(range(0, len(rows), size))), len(rows))
    return _release(rows, values, ok)


@versioned("find doubts", 1)
def find_doubts(
    context: Context, stage: Stage, role: Role, source: Artifact, fitted: Artifact | None, models: Saved
) -> Artifact:
    doubts = stage.restore(context, fitted, models).doubts(role.examples(context, source))
    return Artifact({}, {"doubts": [str(doubt) for doubt in doubts]})


@versioned("join chunks", 1)
def join(context: Context, chunks: Sequence[Artifact]) -> Artifact:
    rows, ok = (np.concatenate([chunk.arrays[name] for chunk in chunks]) for name in ("rows", "ok"))
    return _release(rows, gather((chunk.arrays["values"] for chunk in chunks), len(rows)), ok)


@versioned("read vectors", 1)
def ready_made(context: Context, values: Array) -> Artifact:
    return _release(np.arange(len(values)), values, np.ones(len(values), bool))


def gather(batches: Iterable[Array], count: int) -> Array:
    """Join batches without holding them twice."""
    result, filled = None, 0
    for batch in batches:
        if result is None:
            result = memory.blank((count, *batch.shape[1:]), batch.dtype)
        if batch.shape[1:] != result.shape[1:]:
            raise ContractError(f"its rows change shape between batches: {result.shape[1:]}, then {batch.shape[1:]}")
        result[filled : filled + len(batch)] = batch
        filled += len(batch)
    assert result is not None and filled == count
    return result


def rows_of(context: Context, artifact: Artifact, rows: Array) -> Rows:
    """A copy of some dataset rows of an artifact, so that a plugin holds no path to the others."""
    return _all_rows(context, artifact).take(np.searchsorted(artifact.arrays["rows"], rows))


def _all_rows(context: Context, artifact: Artifact) -> Rows:
    return (Absent if artifact.meta.get("absent") else Rows)(artifact.arrays["values"], context.device)


def released_by(
    defense: Defense, inputs: Tensor, features: Mapping[str, Tensor], noise: Array | None
) -> tuple[Array, Array]:
    """`noise` [N, 2] seeds each image's generator."""
    defense.context.generators = None if noise is None else [np.random.default_rng(seed) for seed in noise]
    return checks.checked_release(defense.release(inputs, **features), inputs)


def applied(model: Model, images: Tensor) -> Tensor:
    with torch.no_grad():
        return checks.checked_rows(model.apply(images), len(images), f"the output of {model.label}")


def restore_models(context: Context, models: Mapping[str, Model], saved: Saved) -> dict[str, Model]:
    return {name: state.restore(model, saved[name], context) for name, model in models.items()}


def _release(rows: Array, values: Array, ok: Array) -> Artifact:
    return Artifact({"rows": rows, "values": values, "ok": ok}, {"content": digest(rows, values, ok)})


def _spread(rows: Array, count: int) -> Array:
    return rows[:: max(1, len(rows) // count)][:count]


def _require_accepted(defense: Defense, source: Artifact) -> None:
    kind = Rows(source.arrays["values"]).kind
    if kind not in defense.accepts:
        raise ContractError(f"{defense.name} takes {' or '.join(defense.accepts)}, but is given {kind}")
