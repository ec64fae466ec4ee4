"""The steps that run defenses and attacks. Each is a pure function of its arguments and its inputs' results."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.core import checks, state
from privplat.core.context import Context, seeded
from privplat.core.data import BATCH, Array, Examples, Rows, Target, Task
from privplat.core.interfaces import Attack, Defense, Model
from privplat.core.keys import derive_seed, digest
from privplat.errors import ContractError, NotApplicable
from privplat.storage.artifacts import Artifact

Saved = Mapping[str, Artifact | None]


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
            _rows(context, source, self.rows),
            self.subjects.copy(),
            {name: column.copy() for name, column in self.labels.items()},
            self.hide,
            self.keep,
            {name: _rows(context, output, self.rows) for name, output in (features or {}).items()},
        )


@dataclass(frozen=True)
class Stage:
    """One defense of a chain, with the models that it asked for."""

    defense: Defense
    uses: Mapping[str, Model]
    features: Mapping[str, Model]

    def restore(self, context: Context, fitted: Artifact | None, models: Saved) -> Defense:
        return state.restore(self.defense, fitted, context, models=_restore_models(context, self.uses, models))


def fail(context: Context, error: Exception) -> Artifact:
    """Stands for work that could not be planned, so that it is reported like any other failure."""
    raise error


def fit_model(context: Context, model: Model, role: Role, source: Artifact) -> Artifact:
    return state.fit(model.fresh(context), role.examples(context, source))


def apply_model(context: Context, model: Model, source: Artifact, fitted: Artifact | None) -> Artifact:
    model = state.restore(model, fitted, context)
    batches = Rows(source.arrays["values"], context.device).batches()
    values = gather((_apply(model, batch).cpu().numpy() for batch in batches), len(source.arrays["rows"]))
    return Artifact({"rows": source.arrays["rows"], "values": values})


def fit_defense(
    context: Context, stage: Stage, role: Role, source: Artifact, models: Saved, features: Mapping[str, Artifact]
) -> Artifact:
    _require_accepted(stage.defense, source)
    return state.fit(stage.restore(context, None, models), role.examples(context, source, features))


def release(
    context: Context,
    stage: Stage,
    rows: Array,
    source: Artifact,
    fitted: Artifact | None,
    models: Saved,
    features: Mapping[str, Artifact],
) -> Artifact:
    _require_accepted(stage.defense, source)
    own = replace(context)
    defense = stage.restore(own, fitted, models)
    ok = source.arrays["ok"][np.searchsorted(source.arrays["rows"], rows)]

    def release_from(start: int) -> Array:
        batch = rows[start : start + BATCH]
        own.progress = lambda share: context.progress((start + share * len(batch)) / len(rows))
        extra = {name: _rows(context, output, batch)[:] for name, output in features.items()}
        values, batch_ok = _release(defense, _rows(context, source, batch)[:], extra)
        ok[start : start + BATCH] &= batch_ok
        return values

    values = gather(map(release_from, context.track(range(0, len(rows), BATCH))), len(rows))
    return Artifact({"rows": rows, "values": values, "ok": ok}, {"content": digest(rows, values, ok)})


def require_kind(context: Context, kinds: Sequence[str], released: Artifact) -> Artifact:
    """An attack's first input, so that no model is trained for a release that the attack does not fit."""
    if Rows(released.arrays["values"]).kind not in kinds:
        raise NotApplicable
    return Artifact({})


def attack(
    context: Context,
    attacker: Attack,
    uses: Mapping[str, Model],
    target: Target,
    role: Role,
    victims: Array,
    gallery: Array | None,
    stages: Sequence[Stage],
    fits: Artifact,
    originals: Artifact,
    released: Artifact,
    models: Saved,
    defense_states: Sequence[Mapping[str, Any]],
    earlier: Mapping[str, Artifact],
) -> Artifact:
    attacker = attacker.fresh(context)
    attacker.models = _restore_models(context, uses, models)
    query, public = _access(context, stages, defense_states)
    task = Task(
        target,
        role.examples(context, originals),
        _rows(context, released, role.rows),
        _rows(context, released, victims),
        query,
        public,
        {name: _earlier(context, guess, victims, gallery) for name, guess in earlier.items()},
        None if gallery is None else _rows(context, released if attacker.released_gallery() else originals, gallery),
    )
    order = np.argsort(victims)
    guess = checks.checked_guess(attacker.guess(task), task, originals.arrays["values"])[order]
    return Artifact({"rows": victims[order], "values": guess if gallery is None else guess[:, np.argsort(gallery)]})


def _earlier(context: Context, guess: Artifact, victims: Array, gallery: Array | None) -> Rows:
    """A stored guess, back in the order in which attackers get the victims and the gallery."""
    values = guess.arrays["values"][np.searchsorted(guess.arrays["rows"], victims)]
    if gallery is not None and values.ndim == 2:
        values = values[:, np.searchsorted(np.sort(gallery), gallery)]
    return Rows(np.asarray(values), context.device)


def _access(
    context: Context, stages: Sequence[Stage], saved: Sequence[Mapping[str, Any]]
) -> tuple[Callable[[Tensor], Tensor], Callable[[], Mapping[str, Any]]]:
    """An attacker's access to the fitted chain. It draws noise of its own, so the victims' cannot be replayed."""
    own = replace(context, seed=derive_seed(context.seed, "query"), curves={})
    draws = np.random.default_rng(own.seed)

    @functools.cache
    def chain() -> list[tuple[Defense, dict[str, Model]]]:
        return [
            (stage.restore(own, part["fitted"], part["models"]), _restore_models(own, stage.features, part["features"]))
            for stage, part in zip(stages, saved, strict=True)
        ]

    def through(values: Tensor) -> Tensor:
        for defense, features in chain():
            extra = {name: _apply(model, values) for name, model in features.items()}
            values = Rows(_release(defense, values, extra)[0], context.device)[:]
        return values

    def query(images: Tensor) -> Tensor:
        with seeded(int(draws.integers(2**31)), context.device):
            return torch.cat([through(batch.clone()) for batch in images.detach().to(context.device).split(BATCH)])

    def public() -> Mapping[str, Any]:
        return {name: model for defense, _ in chain() for name, model in defense.public().items()}

    return query, public


def gather(batches: Iterable[Array], count: int) -> Array:
    """Join batches without holding them twice."""
    result, filled = None, 0
    for batch in batches:
        if result is None:
            result = np.empty((count, *batch.shape[1:]), batch.dtype)
        if batch.shape[1:] != result.shape[1:]:
            raise ContractError(f"its rows change shape between batches: {result.shape[1:]}, then {batch.shape[1:]}")
        result[filled : filled + len(batch)] = batch
        filled += len(batch)
    assert result is not None and filled == count
    return result


def _rows(context: Context, artifact: Artifact, rows: Array) -> Rows:
    """A copy of some dataset rows of an artifact, so that a plugin holds no path to the others."""
    return Rows(artifact.arrays["values"], context.device).take(np.searchsorted(artifact.arrays["rows"], rows))


def _release(defense: Defense, inputs: Tensor, features: Mapping[str, Tensor]) -> tuple[Array, Array]:
    return checks.checked_release(defense.release(inputs, **features), inputs)


def _apply(model: Model, images: Tensor) -> Tensor:
    with torch.no_grad():
        return checks.checked_rows(model.apply(images), len(images), f"the output of {model.label}")


def _restore_models(context: Context, models: Mapping[str, Model], saved: Saved) -> dict[str, Model]:
    return {name: state.restore(model, saved[name], context) for name, model in models.items()}


def _require_accepted(defense: Defense, source: Artifact) -> None:
    kind = Rows(source.arrays["values"]).kind
    if kind not in defense.accepts:
        raise ContractError(f"{defense.name} takes {' or '.join(defense.accepts)}, but is given {kind}")
