"""Starts each step as soon as its inputs are ready, so that several can run at once."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable

from privplat.core.engine.executor import Executor, Settled
from privplat.core.engine.graph import Outcome, Step, Watcher
from privplat.storage.artifacts import Cache

_NOW = 1


class ParallelExecutor(Executor, ABC):
    def __init__(self, cache: Cache, watcher: Watcher) -> None:
        super().__init__(cache, watcher)
        self._expected: list[list[Step]] = []
        self._priority: dict[str, int] = {}
        self._open: dict[str, Step] = {}
        """Steps that are running, or waiting for others."""
        self._waiting: dict[str, dict[str, Step]] = defaultdict(dict)

    @abstractmethod
    def _submit(self, step: Step) -> Outcome | None:
        """Have it computed. It gives an outcome only if that cannot be done."""

    @abstractmethod
    def _collect_one(self) -> Settled:
        """Wait a while for a step to end, and `_close` it."""

    def expect(self, steps: Iterable[Step]) -> None:
        self._expected.append(list(steps))

    def run(self, steps: Iterable[Step]) -> Settled:
        """It also yields the expected steps that end meanwhile."""
        wanted, expected, self._expected = list(steps), self._expected, []
        for priority, group in [(_NOW, wanted), *((-number, group) for number, group in enumerate(expected))]:
            for step in group:
                yield from self._schedule(step, priority)
        for step in wanted:
            while step.key not in self.outcomes:
                yield from self._collect_one()

    def _schedule(self, step: Step, priority: int) -> Settled:
        if step.key not in self._priority:
            self._priority[step.key], self._open[step.key] = priority, step
            yield from self._advance(step)

    def _advance(self, step: Step) -> Settled:
        pending = []
        for need in step.needs:
            yield from self._schedule(need, self._priority[step.key])
            if need.key not in self.outcomes:
                pending.append(need)
            if self._stops(need) or (need.gate and pending):
                break
        if pending:
            self._waiting[pending[0].key][step.key] = step
        elif outcome := self._known(step) or (self._submit(step) if step.hardware else self._compute(step)):
            yield from self._close(step, outcome)

    def _close(self, step: Step, outcome: Outcome) -> Settled:
        del self._open[step.key]
        yield self._settled(step, outcome)
        for waiting in self._waiting.pop(step.key, {}).values():
            yield from self._advance(waiting)
