"""Computes one step, in whichever process it was given to."""

import gc
import re
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from privplat.core.engine import interrupts, source_code, weights
from privplat.core.engine.graph import Hardware, Outcome, Step, mapped
from privplat.core.interface import memory
from privplat.core.interface.context import Context, device_name, seeded, true_fp32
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
class JobResult:
    outcome: Outcome
    artifact: Artifact | None = None

    def cached(self, cache: Cache, key: str, lineage: Origin) -> Outcome:
        """That a step does not apply is a result too. A failure may pass, and so may a reason to skip."""
        if self.outcome.error is not None or (self.artifact is None and self.outcome.note):
            return self.outcome
        origin = {name: getattr(self.outcome, name) for name in _REMEMBERED} | lineage
        standing = cache.write(key, self.artifact or Artifact({}), origin)
        return replace(self.outcome, content=standing["content"])


_ON_GPU = ". Its inputs are on the GPU: put your own tensors and networks there too, or give --device cpu"
_REMEMBERED = ("status", "note", "seconds", "device", "finished", "curves", "weights")


def remembered(origin: Origin) -> Outcome:
    outcome = Outcome(**{name: origin[name] for name in (*_REMEMBERED, "content")})
    return replace(outcome, status="cached") if outcome.done else outcome


def compute(job: Job, read: Callable[[str], Artifact], scratch: Path, progress: Callable[[float], None]) -> JobResult:
    """A step is pure, so one that runs out of GPU memory can start again with smaller batches."""
    device, inputs, start = job.hardware.device, mapped(job.inputs, read, str), time.perf_counter()

    def failure(message: str) -> JobResult:
        seconds = time.perf_counter() - start
        return JobResult(Outcome("failed", f"{job.label}: {message}", traceback.format_exc(), seconds=seconds))

    used: dict[str, str] = {}
    for shrink in SHRINKS:
        context = Context(job.seed, device, job.hardware.precision)
        try:
            with memory.within(memory.Allowance(scratch, shrink)), weights.recorded(used):
                artifact = _call(job, context, inputs, progress)
            break
        except NotApplicable as reason:
            return JobResult(Outcome("skipped", note=str(reason) or None, weights=used))
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and error.errno in FULL:
                raise unwritable(scratch, error) from None
            if not memory.ran_out(error):
                mixed = device.type != "cpu" and re.search("same device|to host memory|should be the same", str(error))
                return failure(describe(error) + _ON_GPU * bool(mixed))
            if shrink == SHRINKS[-1]:
                advice = f"Lower --size or --limit ({describe(error).splitlines()[0]})"
                return failure(f"out of GPU memory, even with batches {shrink} times smaller. {advice}")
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
        weights=used,
    )
    return JobResult(outcome, artifact)


def _call(job: Job, context: Context, inputs: Mapping[str, Any], progress: Callable[[float], None]) -> Artifact:
    """It gives a result only if the step ran undisturbed, and on the code that its key names."""
    with interrupts.unswallowed() as stop_if_interrupted, seeded(job.seed, context.device), true_fp32():

        def advance(share: float) -> None:
            stop_if_interrupted()
            progress(share)

        context.progress = advance
        try:
            return job.function(context, **job.arguments, **inputs)
        finally:
            source_code.require_as_hashed()
