"""Names each step's function, with a version that is raised whenever its output changes."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

STEPS: dict[Callable[..., Any], tuple[str, int]] = {}


def versioned(name: str, version: int) -> Callable[[F], F]:
    def register(function: F) -> F:
        STEPS[function] = name, version
        return function

    return register
