"""Settles steps: from the cache where it holds them, and otherwise by computing them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from privplat.core.engine import weights
from privplat.core.engine.graph import Outcome, Step, Watcher, mapped
from privplat.core.engine.job import Job, compute, remembered
from privplat.core.engine.keys import digest
from privplat.core.interface.data import BATCH
from privplat.core.interface.sources import Array
from privplat.errors import PrivplatError
from privplat.storage.artifacts import Artifact, Cache, Origin

Settled = Iterator[tuple[Step, Outcome]]


class Executor:
    """Runs steps in this process, one at a time. A failure stops only the steps that need its result."""

    def __init__(self, cache: Cache, watcher: Watcher) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._cache = cache
        self._watcher = watcher
        self._row_sums: dict[str, tuple[str, Array, Array]] = {}
        self._lineages: dict[str, Origin] = {}
        self._weights: dict[str, str] = {}

    def expect(self, steps: Iterable[Step]) -> None:
        """Hear of steps that will be asked for later. An executor with idle workers starts on them."""

    def run(self, steps: Iterable[Step]) -> Settled:
        """Settle these steps and the inputs that they need, yielding each that was not settled before."""
        for step in steps:
            if step.key not in self.outcomes:
                for need in step.needs:
                    yield from self.run([need])
                    if self._stops(need):
                        break
                yield self._settled(step, self._known(step) or self._compute(step))

    def result(self, step: Step) -> Artifact:
        return self._cache.read(step.key)

    def done(self, step: Step) -> bool:
        return step.key in self.outcomes and self.outcomes[step.key].done

    def meta(self, step: Step | None) -> dict[str, Any]:
        """Empty for a step that gave no result."""
        return self.result(step).meta if step is not None and self.done(step) else {}

    def _stops(self, need: Step) -> bool:
        return need.key in self.outcomes and self.outcomes[need.key].status in ("failed", "blocked", "skipped")

    def _settled(self, step: Step, outcome: Outcome) -> tuple[Step, Outcome]:
        for name, checksum in outcome.weights.items():
            # timm fetches new weights as it loads. A result of the old ones must not meet a result of the new.
            if self._weights.setdefault(name, checksum) != checksum:
                raise PrivplatError(f"the weights {name} changed during the run, or differ between workers. Run again")
        self.outcomes[step.key] = outcome
        self._watcher.finished(step.label, outcome)
        return step, outcome

    def _known(self, step: Step) -> Outcome | None:
        """What becomes of a step whose inputs are settled, if that takes no computing."""
        for outcome in (self.outcomes[need.key] for need in step.needs if self._stops(need)):
            return outcome if outcome.error is None else Outcome("blocked", outcome.error)
        if not all(map(self.done, step.needs)):
            return None
        # An input that was lost and made again can differ, as on a GPU. Nothing made from the old one may be kept.
        origin = self._cache.origin(step.key)
        if origin and origin["inputs"] == self._inputs(step) and self._same_weights(origin):
            return remembered(origin)
        if step.reads is not None and (found := self._cache.find((lineage := self._lineage(step))["alias"])):
            return self._reuse(step, found[0], found[1] | lineage) if self._same_weights(found[1]) else None
        return None

    def _same_weights(self, origin: Origin) -> bool:
        return all(self._checksums(name) - {""} == {checksum} for name, checksum in origin["weights"].items())

    def _checksums(self, name: str) -> set[str]:
        """Of a file of weights, on each machine that computes."""
        return {weights.checksum(name)}

    def _reuse(self, step: Step, artifact: Artifact, origin: Origin) -> Outcome:
        return remembered(self._cache.write(step.key, artifact, origin))

    def _compute(self, step: Step) -> Outcome:
        self._watcher.started(step.label)
        result = compute(Job.of(step), self._cache.read, self._cache.root, self._watcher.advanced)
        return result.cached(self._cache, step.key, self._lineage(step))

    def _inputs(self, step: Step) -> str:
        return digest([self.outcomes[need.key].content for need in step.needs])

    def _lineage(self, step: Step) -> Origin:
        """The `alias` is a second key, from just the rows that the step reads: it outlasts a change in other rows."""

        def read(need: Step) -> object:
            if not need.by_row:
                return self.outcomes[need.key].content
            if need.key not in self._row_sums:
                self._row_sums[need.key] = _row_sums(self.result(need))
            form, rows, sums = self._row_sums[need.key]
            return [form, sums[np.isin(rows, np.asarray(step.reads))]]

        if step.key not in self._lineages:
            alias = None if step.reads is None else digest("read", step.recipe, mapped(step.inputs, read))
            self._lineages[step.key] = {"inputs": self._inputs(step), "alias": alias}
        return self._lineages[step.key]


class DryExecutor(Executor):
    """Computes and writes nothing."""

    def __init__(self, cache: Cache, watcher: Watcher) -> None:
        super().__init__(cache, watcher)
        self._found: dict[str, Artifact] = {}

    def result(self, step: Step) -> Artifact:
        return self._found.get(step.key) or super().result(step)

    def _reuse(self, step: Step, artifact: Artifact, origin: Origin) -> Outcome:
        self._found[step.key] = artifact
        return remembered(origin)

    def _compute(self, step: Step) -> Outcome:
        return Outcome("due")


def _row_sums(artifact: Artifact) -> tuple[str, Array, Array]:
    """The types and shapes of a row, the dataset rows, and the checksums of each."""
    rows = np.array(artifact.arrays["rows"])
    sums = np.zeros((len(rows), len(artifact.arrays)), np.uint64)
    for column, array in enumerate(artifact.arrays.values()):
        for start in range(0, len(rows), BATCH):
            part = np.ascontiguousarray(array[start : start + BATCH])
            sums[start : start + BATCH, column] = [xxhash.xxh3_64_intdigest(row) for row in part.reshape(len(part), -1)]
    return str([(array.dtype, array.shape[1:]) for array in artifact.arrays.values()]), rows, sums
