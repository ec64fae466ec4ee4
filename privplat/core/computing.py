"""Computes one step, in whichever process it was given to."""

import gc
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from privplat.core import memory
from privplat.core.context import Context, device_name, seeded, true_fp32
from privplat.core.graph import Hardware, Outcome, Step, mapped
from privplat.errors import FULL, NotApplicable, describe, unwritable
from privplat.storage.artifacts import Artifact, Cache, Origin

SHRINKS = (1, 2, 4, 16, 64)
"""What batches are divided by, in each try."""


@dataclass(frozen=True)
class Job:
    """A step without the graph behind it: its inputs are keys."""

    key: str
    label: str
    function: Callable[..., Artifact]
    arguments: Mapping[str, Any]
    inputs: Mapping[str, Any]
    seed: int
    hardware: Hardware

    @classmethod
    def of(cls, step: Step) -> "Job":
        inputs, hardware = mapped(step.inputs, lambda need: need.key), step.hardware
        hardware = hardware or Hardware(torch.device("cpu"), "fp32")
        return cls(step.key, step.label, step.function, step.arguments, inputs, step.seed, hardware)


@dataclass(frozen=True)
class Product:
    outcome: Outcome
    artifact: Artifact | None = None

    def cached(self, cache: Cache, key: str, lineage: Origin) -> Outcome:
        """That a step does not apply is a result too. A failure may pass, and so may what an attacker says it lacks."""
        if self.outcome.error is not None or (self.artifact is None and self.outcome.note):
            return self.outcome
        origin = {name: getattr(self.outcome, name) for name in _REMEMBERED} | lineage
        standing = cache.write(key, self.artifact or Artifact({}), origin)
        return replace(self.outcome, content=standing["content"])


_REMEMBERED = ("status", "note", "seconds", "device", "finished", "curves")


def remembered(origin: Origin) -> Outcome:
    outcome = Outcome(**{name: origin[name] for name in (*_REMEMBERED, "content")})
    return replace(outcome, status="cached") if outcome.done else outcome


def compute(job: Job, read: Callable[[str], Artifact], scratch: Path, progress: Callable[[float], None]) -> Product:
    """A step is pure, so one that runs out of GPU memory can start again with smaller batches."""
    device, inputs, start = job.hardware.device, mapped(job.inputs, read, str), time.perf_counter()

    def failure(message: str) -> Product:
        seconds = time.perf_counter() - start
        return Product(Outcome("failed", f"{job.label}: {message}", traceback.format_exc(), seconds=seconds))

    for shrink in SHRINKS:
        context = Context(job.seed, device, job.hardware.precision, progress)
        try:
            with seeded(job.seed, device), true_fp32(), memory.within(memory.Room(scratch, shrink)):
                artifact = job.function(context, **job.arguments, **inputs)
            break
        except NotApplicable as reason:
            return Product(Outcome("skipped", note=str(reason) or None))
        except torch.OutOfMemoryError:
            if shrink == SHRINKS[-1]:
                return failure(f"out of GPU memory, even with batches {shrink} times smaller. Lower --size or --limit")
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and error.errno in FULL:
                raise unwritable(scratch, error) from None
            return failure(describe(error))
        gc.collect()
        torch.cuda.empty_cache()
    if time.perf_counter() - start > 1:
        memory.tidy()
    outcome = Outcome(
        "computed",
        note=f"the GPU ran out of memory, so batches were {shrink} times smaller" if shrink > 1 else None,
        seconds=time.perf_counter() - start,
        device=device_name(device),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        curves=context.curves,
    )
    return Product(outcome, artifact)
