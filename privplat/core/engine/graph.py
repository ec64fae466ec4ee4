"""Steps, their keys, and what can become of one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

import torch

from privplat.core.engine.keys import digest
from privplat.core.engine.source_code import code_of
from privplat.core.engine.versions import STEPS
from privplat.core.interface.context import choose_device, choose_precision, device_name
from privplat.core.interface.sources import Array
from privplat.storage.artifacts import Artifact


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    name: str = "cpu"

    @classmethod
    def chosen(cls, device: str, precision: str) -> "Hardware":
        return cls(found := choose_device(device), choose_precision(precision, found), device_name(found))


@dataclass(eq=False)
class Step:
    """A pure call: `function(context, **arguments, **inputs)`, with each step among the inputs replaced by its result.

    Inputs are steps, or lists and dicts of them. The first that fails or is skipped decides what becomes of this one.
    """

    label: str
    function: Callable[..., Artifact]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    hardware: Hardware | None = None
    """None for work that the driving process does itself, on the CPU and in full precision."""
    keyed_by: Any = None
    """What stands for the arguments in the key, where hashing them would be wrong or slow."""
    gate: bool = False
    """Whether the inputs listed after it are not even started until it has passed."""
    one_core: bool = False
    """Whether it gains more from running beside other steps than from threads of its own."""
    by_row: bool = False
    """Whether each array of its result has one entry for each of the dataset's rows that its `rows` lists."""
    reads: Array | None = None
    """The only dataset rows that it reads from inputs that are `by_row`. A change in others leaves its result valid."""

    @cached_property
    def key(self) -> str:
        return digest(self.recipe, mapped(self.inputs, lambda step: step.key))

    @cached_property
    def recipe(self) -> str:
        """Covers all but its inputs."""
        hardware = self.hardware and (self.hardware.device.type, self.hardware.precision)
        arguments = self.arguments if self.keyed_by is None else self.keyed_by
        code = code_of(self.function)
        version = STEPS.get(self.function) if code.identified else None
        return digest(version or code.digest, code.versions, arguments, self.seed, hardware)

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
    """`blocked` is a step whose input failed: it carries that input's error. `due` is one that a dry run left."""

    status: Literal["computed", "cached", "failed", "blocked", "skipped", "due"]
    error: str | None = None
    trace: str | None = None
    note: str | None = None
    """Why it was skipped, or what was unusual about computing it."""
    seconds: float = 0.0
    device: str = ""
    finished: str = ""
    curves: Mapping[str, list[float]] = field(default_factory=dict)
    content: str = ""
    """The checksum of its result."""
    weights: Mapping[str, str] = field(default_factory=dict)
    """The checksum of each file of pretrained weights that it used."""

    @property
    def done(self) -> bool:
        return self.status in ("computed", "cached")


class Watcher(Protocol):
    """Hears how a run is going."""

    def planned(self, steps: int, anew: bool = False) -> None: ...
    def started(self, label: str) -> None: ...
    def advanced(self, share: float) -> None: ...
    def finished(self, label: str, outcome: Outcome) -> None: ...
    def warn(self, message: str, in_conclusion: bool = False) -> None: ...
    def tell(self, message: str) -> None: ...
