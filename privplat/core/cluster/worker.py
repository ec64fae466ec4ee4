"""What a Dask worker runs."""

import shutil
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from distributed import get_worker
from threadpoolctl import threadpool_limits

from privplat.core import sources
from privplat.core.cluster.shipping import Berth, Files, Site
from privplat.core.computing import Job, Product, compute
from privplat.errors import PrivplatError
from privplat.storage.artifacts import Cache, Origin

_one_at_a_time = threading.Lock()
"""Steps seed the process's global generators, so two at once would disturb each other."""


class Interrupted(PrivplatError):
    """Stands for KeyboardInterrupt on its way to the driver. Dask would end the worker, and repeat the step."""


@dataclass(frozen=True)
class Beside:
    """For a worker on the driver's machine, which reads and writes the cache itself."""

    cache: Path
    threads: int


def work_beside(packed: bytes, site: Site, beside: Beside, lineage: Origin, hashed: dict[Path, int]) -> Product:
    cache, job = Cache(beside.cache), Berth(site, None).unpack(packed, [])
    sources.hashed.update(hashed)  # No stamp covers the files that a script's own classes import.
    return Product(_compute(job, cache.read, cache.root, beside.threads).cached(cache, job.key, lineage))


def work_apart(packed: bytes, site: Site, shipped: list[Files], keys: list[str], inputs: list[Product]) -> Product:
    worker = get_worker()
    artifacts = {key: product.artifact for key, product in zip(keys, inputs, strict=True)}
    with _one_at_a_time:
        (root := _root(worker, site.token)).mkdir(mode=0o700, exist_ok=True)
        job = Berth(site, root).unpack(packed, shipped)
        return _compute(job, artifacts.__getitem__, root, max(worker.state.nthreads, torch.get_num_threads()))


def clear(token: str, dask_worker: Any) -> None:
    shutil.rmtree(_root(dask_worker, token), ignore_errors=True)


def _compute(job: Job, read: Any, scratch: Path, threads: int) -> Product:
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            product = compute(job, read, scratch, lambda share: None)
    except KeyboardInterrupt:
        raise Interrupted(job.label) from None
    if job.hardware.device.type == "cuda":
        torch.cuda.empty_cache()  # Other workers may share the GPU.
    return product


def _root(worker: Any, token: str) -> Path:
    return Path(worker.local_directory, f"privplat-{token}")
