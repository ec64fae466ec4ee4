"""Hands Dask each step whose inputs are ready. Dask places them, and repeats those of a worker that dies."""

import pickle
import queue
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from distributed import Future, KilledWorker

from privplat.core.dask.exchange import Exchange
from privplat.core.dask.worker import Interrupted
from privplat.core.engine.executor import Settled
from privplat.core.engine.graph import Outcome, Step, Watcher
from privplat.core.engine.job import JobResult
from privplat.core.engine.parallel import ParallelExecutor
from privplat.errors import PrivplatError, describe
from privplat.storage.artifacts import Cache

MOST_LOSSES = 5


class ClusterExecutor(ParallelExecutor):
    def __init__(self, cache: Cache, watcher: Watcher, exchange: Exchange) -> None:
        super().__init__(cache, watcher)
        self._exchange = exchange
        self._running: dict[str, Future[JobResult]] = {}
        self._ended: queue.SimpleQueue[Step] = queue.SimpleQueue()
        self._losses: Counter[str] = Counter()

    def _submit(self, step: Step) -> Outcome | None:
        with _cluster_errors():
            try:
                future = self._exchange.submit(step, self._lineage(step), self._priority[step.key])
            except (pickle.PicklingError, TypeError) as error:
                return Outcome("failed", f"{step.label}: it cannot be sent to a worker: {describe(error)}")
        self._running[step.key] = future
        future.add_done_callback(lambda _: self._ended.put(step))
        return None

    def _checksums(self, name: str) -> set[str]:
        with _cluster_errors():
            return self._exchange.checksums(name)

    def _collect_one(self) -> Settled:
        try:
            step = self._ended.get(timeout=1)
        except queue.Empty:
            first = self._open[max(self._running, key=self._priority.__getitem__)]
            self._watcher.started(f"{first.label}, and {len(self._running) - 1} more that are ready")
            if any(future.client.status != "running" for future in self._running.values()):
                raise _lost(ConnectionError("the scheduler is gone")) from None
            return
        with _cluster_errors():
            outcome = self._outcome(step)
        if outcome is not None:
            yield from self._close(step, outcome)
            self._exchange.keep_only(lambda: {need.key for one in self._open.values() for need in one.needs})

    def _outcome(self, step: Step) -> Outcome | None:
        """None if the step had to be sent again."""
        try:
            return self._exchange.collect(step, self._lineage(step), self._running.pop(step.key))
        except Interrupted:
            raise KeyboardInterrupt from None
        except KilledWorker:
            return Outcome("failed", f"{step.label}: every worker that took it died, perhaps for lack of memory")
        except CancelledError:  # Its inputs went with a worker.
            self._losses[step.key] += 1
            if self._losses[step.key] > MOST_LOSSES:
                raise
            return self._submit(step)


@contextmanager
def _cluster_errors() -> Iterator[None]:
    try:
        yield
    except PrivplatError:
        raise
    except Exception as error:
        raise _lost(error) from None


def _lost(error: BaseException) -> PrivplatError:
    return PrivplatError(f"the cluster failed ({describe(error)}). What finished is kept: run again to resume")
