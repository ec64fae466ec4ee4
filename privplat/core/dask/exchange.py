"""How a step's inputs reach a worker, and its result the cache."""

import uuid
from collections.abc import Callable, Collection, Hashable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from distributed import Client, Future

from privplat.core.config.registry import Registry
from privplat.core.dask import clients, shipping, worker
from privplat.core.engine import source_code, weights
from privplat.core.engine.graph import Outcome, Step
from privplat.core.engine.job import Job, JobResult
from privplat.storage.artifacts import Artifact, Cache, Origin


class Exchange(Protocol):
    def submit(self, step: Step, lineage: Origin, priority: int) -> Future[JobResult]: ...

    def collect(self, step: Step, lineage: Origin, future: Future[JobResult]) -> Outcome:
        """Leaves the result in the cache."""

    def keep_only(self, keys: Callable[[], Collection[str]]) -> None:
        """Free the workers' memory of all other results."""

    def checksums(self, name: str) -> set[str]:
        """Of the workers' copies of a file of weights."""


def _plugin_folders(registry: Registry) -> shipping.PluginFolders:
    return shipping.PluginFolders(uuid.uuid4().hex, registry.folders, registry.modules)


def _options(priority: int) -> dict[str, Any]:
    # One prefix for all, so that Dask queues them by priority. It would otherwise prefer what was sent first.
    return {"key": f"privplat-{uuid.uuid4().hex}", "priority": priority, "fifo_timeout": "1000 days"}


class SharedCache:
    """Workers on this machine. They start when the first step needs them."""

    def __init__(self, workers: int, device: torch.device, registry: Registry, cache: Cache, stack: ExitStack) -> None:
        self._start = lambda: stack.enter_context(clients.local(workers, device, cache.root))
        self._plugins = _plugin_folders(registry)
        self._worker = worker.LocalWorker(cache.root.absolute(), clients.threads_each(workers))

    @cached_property
    def _client(self) -> Client:
        return self._start()

    def submit(self, step: Step, lineage: Origin, priority: int) -> Future[JobResult]:
        arguments = (shipping.pack(Job.of(step))[0], self._plugins, self._worker, lineage, dict(source_code.hashed))
        return self._client.submit(worker.run_locally, *arguments, **_options(priority))

    def collect(self, step: Step, lineage: Origin, future: Future[JobResult]) -> Outcome:
        return future.result().outcome

    def keep_only(self, keys: Callable[[], Collection[str]]) -> None:
        pass

    def checksums(self, name: str) -> set[str]:
        return {weights.checksum(name)}


class Network:
    """Workers that see none of this machine's files. Inputs stay in their memory while steps wait for them."""

    def __init__(self, client: Client, registry: Registry, cache: Cache, stack: ExitStack) -> None:
        self._client, self._plugins, self._cache = client, _plugin_folders(registry), cache
        self._results: dict[Hashable, Future[Any]] = {}
        self._files: dict[Hashable, Future[Any]] = {}
        stack.callback(self._clear)

    def submit(self, step: Step, lineage: Origin, priority: int) -> Future[JobResult]:
        packed, paths = shipping.pack(Job.of(step))
        shipped = [self._sent(self._files, "code", lambda _: shipping.Files.of(self._plugins.sources()))]
        shipped += [self._sent(self._files, path, lambda one: shipping.Files.of([one])) for path in sorted(paths)]
        keys = list(dict.fromkeys(need.key for need in step.needs))
        inputs = [self._sent(self._results, key, self._read) for key in keys]
        return self._client.submit(
            worker.run_remotely, packed, self._plugins, shipped, keys, inputs, **_options(priority)
        )

    def collect(self, step: Step, lineage: Origin, future: Future[JobResult]) -> Outcome:
        # The worker's copy is let go: Dask would remake a lost one by itself, and that could differ from the cache's.
        return future.result().cached(self._cache, step.key, lineage)

    def keep_only(self, keys: Callable[[], Collection[str]]) -> None:
        for key in self._results.keys() - keys():
            del self._results[key]

    def checksums(self, name: str) -> set[str]:
        return set(self._client.run(weights.checksum, name).values())

    def _read(self, key: str) -> JobResult:
        artifact = self._cache.read(key)
        arrays = {name: np.asarray(array) for name, array in artifact.arrays.items()}
        return JobResult(Outcome("cached"), Artifact(arrays, artifact.meta))

    def _sent(self, held: dict[Hashable, Future[Any]], name: Any, load: Callable[[Any], object]) -> Future[Any]:
        """Sent once, and again if it went with a worker that died."""
        if name not in held or held[name].status != "finished":
            self._client.wait_for_workers(1)
            held[name] = self._client.scatter([load(name)], hash=False)[0]
        return held[name]

    def _clear(self) -> None:
        with suppress(Exception):  # The cluster may be why the run is ending.
            if self._client.status == "running":
                self._client.run(worker.clear, self._plugins.token)
