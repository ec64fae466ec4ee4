"""Starts workers on this machine, or connects to a cluster that exists."""

import logging
import os
import queue
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import torch
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from privplat.core.engine.graph import Hardware, Watcher
from privplat.core.interface.context import usable_gpus
from privplat.errors import InputError, PrivplatError, describe

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10


def threads_each(workers: int) -> int:
    return max(1, torch.get_num_threads() // workers)


def gpus_for(workers: int, device: torch.device) -> list[dict[str, str]]:
    """Each worker's environment: a GPU of its own while they last, and then shared in turn."""
    if device.type != "cuda" or device.index is not None:
        return [{}] * workers
    count = torch.cuda.device_count()
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",") if "CUDA_VISIBLE_DEVICES" in os.environ else range(count)
    usable = [str(visible[index]).strip() for index in usable_gpus()]
    return [{"CUDA_VISIBLE_DEVICES": usable[number % len(usable)]} for number in range(workers)]


@contextmanager
def local(workers: int, device: torch.device, folder: Path) -> Iterator[Client]:
    threads = str(threads_each(workers))
    settings = {
        "distributed.nanny.pre-spawn-environ": {
            f"{library}_NUM_THREADS": threads for library in ("OMP", "MKL", "OPENBLAS")
        },
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.scheduler.worker-saturation": 1.0,  # Steps are long: none should queue behind another.
        "distributed.scheduler.worker-ttl": None,
        "distributed.worker.daemon": False,  # A plugin may start processes of its own.
        "distributed.worker.profile.enabled": False,
    }
    # Other users of this machine can reach loopback, and a scheduler runs whatever it is sent. Hence the keys.
    shared = {"host": LOOPBACK, "protocol": "tls", "security": Security.temporary()}
    shared |= {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(mock.patch.dict(os.environ))  # Dask writes the workers' environment into ours.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=folder, prefix=".workers-"))
        options = shared | {"nthreads": 1, "memory_limit": 0, "local_directory": scratch}
        options |= {"silence_logs": logging.CRITICAL}
        specs = [{"cls": Nanny, "options": options | {"env": env}} for env in gpus_for(workers, device)]
        try:
            cluster = SpecCluster(
                dict(enumerate(specs)),
                {"cls": Scheduler, "options": shared | {"port": 0}},
                security=shared["security"],
                silence_logs=logging.CRITICAL,
            )
        except RuntimeError as error:
            raise PrivplatError(
                f"the workers did not start ({describe(error)}). A script that asks for workers must do so under "
                'if __name__ == "__main__"'
            ) from None
        yield stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


@contextmanager
def remote(address: str) -> Iterator[Client]:
    """`address` may also be a scheduler file, which is how a batch job tells its address."""
    where: dict[str, Any] = {"scheduler_file": address} if Path(address).is_file() else {"address": address}
    answers: queue.SimpleQueue[Client | Exception] = queue.SimpleQueue()

    def connect() -> None:
        try:
            answers.put(Client(**where, timeout=CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            answers.put(error)

    # Dask waits for ever on a port that accepts and then says nothing, as its own dashboard's does.
    threading.Thread(target=connect, daemon=True).start()
    try:
        client = answers.get(timeout=2 * CONNECT_SECONDS)
    except queue.Empty:
        client = TimeoutError("something else is listening there")
    if isinstance(client, Exception):
        raise InputError(f"no Dask scheduler answers at {address}: {client}")
    with client:
        yield client


def hardware_of(client: Client, device: str, precision: str, watcher: Watcher) -> Hardware:
    """The workers' own, since the driver often sits on a login node."""
    if not client.nthreads():
        watcher.tell("waiting for the cluster's first worker")
        client.wait_for_workers(1)
    try:
        found = client.run(Hardware.chosen, device, precision).values()
    except PrivplatError as error:
        raise InputError(f"on a worker, {error}") from None
    except Exception as error:
        raise InputError(f"the workers need this version of privplat installed: {describe(error)}") from None
    if len({(one.device, one.precision) for one in found}) > 1:
        kinds = " and ".join(sorted({f"{one.device} in {one.precision}" for one in found}))
        raise InputError(f"the workers would run on {kinds}. Name a --device and a --precision that all have")
    return next(iter(found))
