"""What a Dask worker runs."""

import shutil
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from distributed import get_worker
from threadpoolctl import threadpool_limits

from privplat.core.dask.shipping import Files, PluginFolders, WorkerSession
from privplat.core.engine import source_code
from privplat.core.engine.job import Job, JobResult, compute
from privplat.errors import PrivplatError
from privplat.storage.artifacts import Cache, Origin

_one_at_a_time = threading.Lock()
"""Steps seed the process's global generators, so two at once would disturb each other."""


class Interrupted(PrivplatError):
    """Stands for KeyboardInterrupt on its way to the driver. Dask would end the worker, and repeat the step."""


@dataclass(frozen=True)
class LocalWorker:
    """For a worker on the driver's machine, which reads and writes the cache itself."""

    cache: Path
    threads: int


def run_locally(
    packed: bytes, plugins: PluginFolders, worker: LocalWorker, lineage: Origin, hashed: dict[Path, int]
) -> JobResult:
    cache, job = Cache(worker.cache), WorkerSession(plugins, None).unpack(packed, [])
    source_code.hashed.update(hashed)  # No fingerprint covers the files that a script's own classes import.
    return JobResult(_compute(job, cache.read, cache.root, worker.threads).cached(cache, job.key, lineage))


def run_remotely(
    packed: bytes, plugins: PluginFolders, shipped: list[Files], keys: list[str], inputs: list[JobResult]
) -> JobResult:
    worker = get_worker()
    artifacts = {key: result.artifact for key, result in zip(keys, inputs, strict=True)}
    with _one_at_a_time:
        (root := _root(worker, plugins.token)).mkdir(mode=0o700, exist_ok=True)
        job = WorkerSession(plugins, root).unpack(packed, shipped)
        return _compute(job, artifacts.__getitem__, root, max(worker.state.nthreads, torch.get_num_threads()))


def clear(token: str, dask_worker: Any) -> None:
    shutil.rmtree(_root(dask_worker, token), ignore_errors=True)


def _compute(job: Job, read: Any, scratch: Path, threads: int) -> JobResult:
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            result = compute(job, read, scratch, lambda share: None)
    except KeyboardInterrupt:
        raise Interrupted(job.label) from None
    if job.hardware.device.type == "cuda":
        torch.cuda.empty_cache()  # Other workers may share the GPU.
    return result


def _root(worker: Any, token: str) -> Path:
    return Path(worker.local_directory, f"privplat-{token}")
