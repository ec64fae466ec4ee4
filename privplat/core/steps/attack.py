"""The step that runs an attack. It decides what an attacker is handed, which never includes the victims' truth."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.engine.keys import derive_seed
from privplat.core.engine.versions import versioned
from privplat.core.interface import checks, memory
from privplat.core.interface.classes import Attack, Model, ThreatModel
from privplat.core.interface.context import Context, seeded
from privplat.core.interface.data import BATCH, Rows, Task
from privplat.core.interface.sources import Array
from privplat.core.steps.defense import LoadedChain, Role, Saved, Stage, applied, gather, restore_models, rows_of
from privplat.errors import NotApplicable
from privplat.storage.artifacts import Artifact
from privplat.targets import kind_of
from privplat.targets.base import Target


@dataclass(frozen=True)
class VictimBatch:
    """Dataset rows, in the random order in which the attacker gets them."""

    rows: Array
    gallery: Array | None
    pseudonyms: Array | None


@versioned("require kind", 1)
def require_kind(context: Context, kinds: Sequence[str], released: Artifact) -> Artifact:
    """An attack's first input, so that no model is trained for a release that the attack does not fit."""
    if Rows(released.arrays["values"]).kind not in kinds:
        raise NotApplicable
    return Artifact({})


@versioned("attack", 2)
def attack(
    context: Context,
    attacker: Attack,
    uses: Mapping[str, Model],
    view: Model | None,
    target: Target,
    role: Role,
    victims: Sequence[VictimBatch],
    stages: Sequence[Stage],
    runnable: bool,
    fits: Sequence[Artifact],
    models: Saved,
    originals: Artifact,
    source: Artifact,
    releases: Sequence[Artifact],
    released: Artifact,
    lessons: Sequence[Artifact],
    plain_view: Artifact | None,
    undefended: Artifact | None,
    defense_states: Sequence[Mapping[str, Any]],
    earlier: Mapping[str, Artifact],
) -> Artifact:
    """`released` is what it gets of the victims, and `lessons` hold the same of its own images, once for each draw.

    `plain_view` is its `view` of the originals. `undefended` stands for those, if it asked for a view in their place.
    """
    attacker = attacker.fresh(context)
    attacker.models = restore_models(context, uses, models)
    membership, shape = kind_of(target).releases_members, released.arrays["values"].shape[1:]
    plain = plain_view if view else _first_like(released, [originals, *releases])
    learn_release, *fresh = (rows_of(context, one, role.rows) for one in lessons if len(one.arrays["rows"]))
    # An attacker who puts suspects or a gallery through the encoder must practise on images of that size.
    encodes = membership or (victims[0].gallery is not None and len(shape) == 1)
    learn = role.examples(context, own := undefended or (source if encodes else originals))
    learn_plain = None if plain is None else learn.images if plain is own else rows_of(context, plain, role.rows)
    access = _access(context, stages, defense_states, [source, *releases][not runnable :], view, runnable)
    gallery_source = released if ThreatModel.of(attacker).released_gallery else undefended or source

    def guess(block: VictimBatch) -> Array:
        gallery = block.gallery
        task = Task(
            target,
            learn,
            learn_release,
            rows_of(context, released, block.rows),
            *access,
            earlier={name: _earlier(context, guessed, block) for name, guessed in earlier.items()},
            gallery=None if gallery is None else rows_of(context, gallery_source, gallery),
            learn_plain=learn_plain,
            pseudonyms=None if block.pseudonyms is None else block.pseudonyms.copy(),
            suspects=rows_of(context, source, block.rows) if membership else None,
            runnable=runnable,
            fresh=fresh,
        )
        values = checks.checked_guess(attacker.guess(task), task, originals.arrays["values"])
        return values if gallery is None else values[:, np.argsort(gallery)]

    rows = np.concatenate([block.rows for block in victims])
    values = gather(map(guess, victims), len(rows))
    return Artifact({"rows": np.sort(rows), "values": memory.taken(values, np.argsort(rows))})


@versioned("take plain rows", 1)
def plain_rows(context: Context, rows: Array, released: Artifact, stages: Sequence[Artifact]) -> Artifact:
    """Equal for all defenses that start from the same data, so that what is fitted on it is fitted once."""
    plain = _first_like(released, stages).arrays
    return Artifact({"rows": rows, "values": memory.taken(plain["values"], np.searchsorted(plain["rows"], rows))})


def _first_like(released: Artifact, stages: Sequence[Artifact]) -> Artifact:
    return next(one for one in stages if one.arrays["values"].shape[1:] == released.arrays["values"].shape[1:])


def _earlier(context: Context, guess: Artifact, victims: VictimBatch) -> Rows:
    """A stored guess, back in the order in which attackers get the victims and the gallery."""
    values = memory.taken(guess.arrays["values"], np.searchsorted(guess.arrays["rows"], victims.rows))
    if victims.gallery is not None and values.ndim == 2:
        values = values[:, np.searchsorted(np.sort(victims.gallery), victims.gallery)]
    return Rows(values, context.device)


def _access(
    context: Context,
    stages: Sequence[Stage],
    saved: Sequence[Mapping[str, Any]],
    inputs: Sequence[Artifact],
    view: Model | None,
    runnable: bool,
) -> tuple[Callable[[Tensor], Tensor], Callable[[], Mapping[str, Any]]]:
    """An attacker's access to the fitted chain. It draws noise of its own, so the victims' cannot be replayed."""
    own = replace(context, seed=derive_seed(context.seed, "query"), curves={})
    shapes = [one.arrays["values"].shape for one in inputs]
    side = shapes[0][-1]
    draws, viewer = np.random.default_rng(own.seed), view and view.fresh(own)

    @functools.cache
    def chain() -> LoadedChain:
        return LoadedChain(own, stages, saved)

    def through(values: Tensor) -> Tensor:
        if values.shape[-1] != side:
            values = F.interpolate(values, side, mode="bicubic", antialias=True).clamp(0, 1)
        values = chain().release(values, draws)[0]
        return values if viewer is None else applied(viewer, values)

    def query(images: Tensor) -> Tensor:
        if not runnable:
            raise NotApplicable("a release that was made elsewhere cannot be made for other images")
        with seeded(int(draws.integers(2**31)), context.device):
            return torch.cat(
                [through(part.to(context.device)) for part in images.detach().split(memory.fitting(BATCH))]
            )

    def public() -> Mapping[str, Any]:
        return {
            name: model
            for defense, shape in zip(chain().defenses, shapes, strict=False)
            for name, model in defense.public().items()
            if name != "encoder" or len(shape) == 4  # An encoder is a function of images.
        }

    return query, public
