"""Steps, their keys, and the executor that computes whichever are not cached."""

import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Protocol

import torch

from privplat.core.context import Context, choose_device, choose_precision, device_name, seeded, true_fp32
from privplat.core.keys import digest
from privplat.core.sources import code_of
from privplat.errors import NotApplicable, describe
from privplat.storage.artifacts import Artifact, Cache


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def chosen(cls, device: str, precision: str) -> "Hardware":
        return cls(found := choose_device(device), choose_precision(precision, found))


@dataclass(eq=False)
class Step:
    """A pure call: `function(context, **arguments, **inputs)`, with each step among the inputs replaced by its result.

    Inputs are steps, or lists and dicts of them. They are settled in order, up to the first that fails or is skipped.
    """

    label: str
    function: Callable[..., Artifact]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    hardware: Hardware | None = None
    """None for work that runs on the CPU, in full precision, wherever the study runs."""
    keyed_by: Any = None
    """What stands for the arguments in the key, where hashing them would be wrong or slow."""

    @cached_property
    def key(self) -> str:
        hardware = self.hardware and (self.hardware.device.type, self.hardware.precision)
        arguments = self.arguments if self.keyed_by is None else self.keyed_by
        return digest(
            code_of(self.function), arguments, mapped(self.inputs, lambda step: step.key), self.seed, hardware
        )

    @cached_property
    def needs(self) -> list["Step"]:
        found: list[Step] = []
        mapped(self.inputs, found.append)
        return found


def ancestry(steps: Iterable[Step]) -> list[Step]:
    """These steps and all that they need, each once, and each after its inputs."""
    ordered: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.key not in ordered:
            for need in step.needs:
                visit(need)
            ordered[step.key] = step

    for step in steps:
        visit(step)
    return list(ordered.values())


def mapped(inputs: Any, function: Callable[[Any], Any], leaf: type = Step) -> Any:
    """The same lists and dicts, with the function applied to each step."""
    if isinstance(inputs, leaf):
        return function(inputs)
    if isinstance(inputs, Mapping):
        return {name: mapped(value, function, leaf) for name, value in inputs.items()}
    return None if inputs is None else [mapped(value, function, leaf) for value in inputs]


@dataclass(frozen=True)
class Outcome:
    """`blocked` is a step whose input failed: it carries that input's error. A `skipped` one may have a `note`."""

    status: Literal["computed", "cached", "failed", "blocked", "skipped"]
    error: str | None = None
    trace: str | None = None
    note: str | None = None
    seconds: float = 0.0
    device: str = ""
    finished: str = ""
    curves: Mapping[str, list[float]] = field(default_factory=dict)

    @property
    def done(self) -> bool:
        return self.status in ("computed", "cached")


class Watcher(Protocol):
    """Hears how a run is going."""

    def planned(self, steps: int) -> None: ...
    def started(self, label: str) -> None: ...
    def advanced(self, share: float) -> None: ...
    def finished(self, label: str, outcome: Outcome) -> None: ...
    def warn(self, message: str) -> None: ...
    def tell(self, message: str) -> None: ...


class Executor:
    """Runs steps in this process. A failure stops only the steps that need its result."""

    def __init__(self, cache: Cache, watcher: Watcher) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._cache = cache
        self._watcher = watcher

    def run(self, steps: Iterable[Step]) -> Iterator[tuple[Step, Outcome]]:
        """Settle these steps and the inputs that they need, yielding each that was not settled before."""
        for step in steps:
            if step.key not in self.outcomes:
                outcome = self.outcomes[step.key] = yield from self._settle(step)
                self._watcher.finished(step.label, outcome)
                yield step, outcome

    def result(self, step: Step) -> Artifact:
        return self._cache.read(step.key)

    def done(self, step: Step) -> bool:
        return step.key in self.outcomes and self.outcomes[step.key].done

    def meta(self, step: Step | None) -> dict[str, Any]:
        """Empty for a step that gave no result."""
        return self.result(step).meta if step is not None and self.done(step) else {}

    def _settle(self, step: Step) -> Generator[tuple[Step, Outcome], None, Outcome]:
        for need in step.needs:
            yield from self.run([need])
            if not (outcome := self.outcomes[need.key]).done:
                return outcome if outcome.error is None else Outcome("blocked", outcome.error)
        origin = self._cache.origin(step.key)
        return self._compute(step) if origin is None else Outcome("cached", **origin)

    def _compute(self, step: Step) -> Outcome:
        hardware = step.hardware or Hardware(torch.device("cpu"), "fp32")
        context = Context(step.seed, hardware.device, hardware.precision, self._watcher.advanced)
        inputs = mapped(step.inputs, self.result)
        self._watcher.started(step.label)
        start = time.perf_counter()
        try:
            with seeded(step.seed, hardware.device), true_fp32():
                artifact = step.function(context, **step.arguments, **inputs)
        except NotApplicable as reason:
            return Outcome("skipped", note=str(reason) or None)
        except (Exception, SystemExit) as error:
            message = f"{step.label}: {describe(error)}"
            return Outcome("failed", message, traceback.format_exc(), seconds=time.perf_counter() - start)
        origin: dict[str, Any] = {
            "seconds": time.perf_counter() - start,
            "device": device_name(hardware.device),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "curves": context.curves,
        }
        self._cache.write(step.key, artifact, origin)
        return Outcome("computed", **origin)
