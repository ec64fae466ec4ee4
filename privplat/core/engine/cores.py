"""Keeps this machine's cores busy: steps that gain little from threads run side by side, in forked processes."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
from collections import defaultdict, deque
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil  # type: ignore[import-untyped]
import torch
from threadpoolctl import threadpool_limits

from privplat.core.engine import source_code
from privplat.core.engine.executor import Settled
from privplat.core.engine.graph import Outcome, Step, Watcher
from privplat.core.engine.job import Job, compute
from privplat.core.engine.parallel import ParallelExecutor
from privplat.errors import PrivplatError
from privplat.storage.artifacts import Cache

SPARE_BYTES = 2**30
"""Must be free for each step that runs, before one more starts."""
_PR_SET_PDEATHSIG = 1


def can_fork() -> bool:
    """A fork has its libraries loaded already. It is safe on Linux alone, and not once torch has threads for a GPU."""
    return sys.platform == "linux" and torch.get_num_threads() > 1 and not torch.cuda.is_available()


class CoresExecutor(ParallelExecutor):
    """`one_core` steps go to the forks. Any other runs here, with all threads, while the forks rest."""

    def __init__(self, cache: Cache, watcher: Watcher, stack: ExitStack) -> None:
        super().__init__(cache, watcher)
        self._stack, self._cores = stack, torch.get_num_threads()
        self._ready: dict[tuple[int, bool], deque[Step]] = defaultdict(deque)
        """By priority, and by whether they go to a fork."""
        self._idle: list[Connection] = []
        self._running: dict[Any, Step] = {}
        self._side_by_side = False

    def _submit(self, step: Step) -> None:
        self._ready[self._priority[step.key], step.one_core].append(step)

    def _collect_one(self) -> Settled:
        while step := self._next():
            # A twin with the same inputs may have ended since it became ready.
            if (outcome := self._known(step)) or not self._side_by_side:
                yield from self._close(step, outcome or self._compute(step))
                return
            self._send(step)
        for connection in wait(list(self._running), timeout=1):
            yield from self._receive(connection)
        if self._running:
            self._watcher.started(next(iter(self._running.values())).label)

    def _next(self) -> Step | None:
        """It keeps to one kind of step for as long as it can, since each change leaves cores idle."""
        if not self._ready or len(self._running) == self._cores:
            return None
        place = max(self._ready, key=lambda place: (place[0], place[1] == self._side_by_side))
        if self._running and not (
            place[1] and psutil.virtual_memory().available > SPARE_BYTES * (len(self._running) + 1)
        ):
            return None
        step, self._side_by_side = self._ready[place].popleft(), place[1]
        if not self._ready[place]:
            del self._ready[place]
        return step

    def _send(self, step: Step) -> None:
        try:
            message = pickle.dumps((Job.of(step), self._lineage(step), source_code.hashed), pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError, TypeError):  # Such as a Python callable, which may hold threads.
            return self._keep_here(step)
        connection = self._idle.pop() if self._idle else self._fork()
        self._running[connection] = step
        try:
            connection.send_bytes(message)
        except OSError:
            connection.close()
            self._keep_here(self._running.pop(connection))

    def _receive(self, connection: Any) -> Settled:
        step = self._running.pop(connection)
        try:
            answer = connection.recv()
        except (EOFError, OSError):  # Most likely for lack of memory, of which it has more alone.
            return self._keep_here(step)
        self._idle.append(connection)
        if isinstance(answer, BaseException):
            raise answer
        if "MemoryError" in (answer.trace or ""):
            return self._keep_here(step)
        yield from self._close(step, answer)

    def _keep_here(self, step: Step) -> None:
        self._ready[self._priority[step.key], False].append(step)

    def _fork(self) -> Connection:
        ours, theirs = multiprocessing.Pipe()
        if not (child := os.fork()):
            try:
                _serve(theirs, self._cache)
            finally:
                os._exit(1)
        theirs.close()
        self._stack.enter_context(ours)
        self._stack.callback(os.waitpid, child, 0)
        self._stack.callback(os.kill, child, signal.SIGKILL)
        return ours


def _serve(connection: Connection, cache: Cache) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver hears it too, and ends this process.
    signal.set_wakeup_fd(-1)
    sys.stdout = sys.stderr = open(2, "w", 1, closefd=False)  # noqa: SIM115  (A progress bar may hold the old ones' lock.)
    # The driver's threads are not here: a library that counted on them would wait for ever.
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")})
    torch.set_num_threads(1)
    threadpool_limits(1)
    while True:
        job, lineage, hashed = connection.recv()
        source_code.hashed.update(hashed)
        answer: Outcome | BaseException
        try:
            answer = compute(job, cache.read, cache.root, lambda share: None).cached(cache, job.key, lineage)
        except (PrivplatError, KeyboardInterrupt) as error:
            answer = error
        connection.send(answer)
