"""Names each step's function, with a version. These stand for the core's source in the step's key.

Raise the version whenever the output changes, be it through the function or through any core code that it reaches.
"""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

STEPS: dict[Callable[..., Any], tuple[str, int]] = {}


def versioned(name: str, version: int) -> Callable[[F], F]:
    def register(function: F) -> F:
        STEPS[function] = name, version
        return function

    return register
