"""The steps that run a random defense again on an attacker's own images, so that it can learn from fresh noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.context import Context, seeded
from privplat.core.interface.sources import Array
from privplat.core.steps import defense
from privplat.core.steps.defense import LoadedChain, Stage, gather, rows_of
from privplat.storage.artifacts import Artifact

Link = Mapping[str, Any]
"""Of one stage: its saved `state`, its `source`, and the `features` of that."""


@versioned("find randomness", 1)
def first_random(
    context: Context, stages: Sequence[Stage], seeds: Sequence[int], rows: Array, links: Sequence[Link]
) -> Artifact:
    """The place of the first stage that answers the same rows differently. What precedes it need not be rerun.

    It is None too if that stage or a later one keeps a random key: draws under another would teach the wrong thing.
    """
    first = None
    for place, stage in enumerate(stages):
        few = rows[: defense.SLOW_TRIAL_ROWS if stage.defense.slow else defense.TRIAL_ROWS]
        trial = partial(_trial, context, stage, seeds[place], links[place], few)
        before, after = trial(1)
        if first is None and torch.equal(before, after):
            continue
        if not torch.allclose(after, trial(2)[1], atol=1e-5):
            return Artifact({}, {"place": None})
        first = place if first is None else first
    return Artifact({}, {"place": first})


def _trial(context: Context, stage: Stage, seed: int, link: Link, rows: Array, start: int) -> tuple[Tensor, Tensor]:
    """Two releases by one instance. The luck of the first depends on `start`, and that of the second does not."""
    with seeded(start, context.device):
        again = _Rerun(context, [stage], [seed], [link])
        before = again(rows)
    with seeded(0, context.device):
        return before, again(rows)


@versioned("draw again", 1)
def draw(
    context: Context,
    stages: Sequence[Stage],
    seeds: Sequence[int],
    rows: Array,
    number: int,
    random: Artifact,
    links: Sequence[Link],
) -> Artifact:
    """It has no rows if nothing is random. A slow defense is drawn once more only."""
    first = random.meta["place"]
    if first is None or (number > 0 and any(stage.defense.slow for stage in stages[first:])):
        return Artifact({"rows": rows[:0], "values": np.zeros(0)})
    again = _Rerun(context, stages[first:], seeds[first:], links[first:])
    size = memory.fitting(defense.release_batch(context.device))
    batches = (again(rows[start : start + size]) for start in context.track(range(0, len(rows), size)))
    stored = ((one * 255).round().byte() if one.ndim == 4 else one for one in batches)
    return Artifact({"rows": rows, "values": gather((one.cpu().numpy() for one in stored), len(rows))})


class _Rerun:
    def __init__(self, context: Context, stages: Sequence[Stage], seeds: Sequence[int], links: Sequence[Link]) -> None:
        self._context, self._start, self._noise = context, links[0], np.random.default_rng(context.seed)
        self._chain = LoadedChain(context, stages, [link["state"] for link in links])
        # A defense may take a fixed key from its seed.
        for one, seed in zip(self._chain.defenses, seeds, strict=False):
            one.context = replace(context, seed=seed, progress=lambda share: None, curves={})

    def __call__(self, rows: Array) -> Tensor:
        features = {name: rows_of(self._context, one, rows)[:] for name, one in self._start["features"].items()}
        return self._chain.release(rows_of(self._context, self._start["source"], rows)[:], self._noise, features)[0]
