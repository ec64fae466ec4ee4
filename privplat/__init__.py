"""Measure what an image-privacy defense still leaks, beside what stays useful."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privplat.api import (
        apply,
        compare,
        conclusions,
        delete,
        drop_cache,
        dry_run,
        export,
        inspect,
        leaderboard,
        load,
        overview,
        per_image,
        protect,
        report,
        results,
        run,
        summary,
        tune,
    )
    from privplat.core.interface.classes import Adversarial, Attack, Dataset, Defense, Metric, Model, Stored
    from privplat.core.interface.context import Context
    from privplat.core.interface.data import Examples, Release, Rows, Task
    from privplat.core.interface.hooks import hookimpl
    from privplat.core.interface.sources import Copies, Listing, Vectors
    from privplat.errors import ContractError, InputError, NotApplicable, PrivplatError, some, unknown
    from privplat.targets.base import Target
    from privplat.targets.pairs import Pairs

__all__ = [
    "Adversarial",
    "Attack",
    "Context",
    "ContractError",
    "Copies",
    "Dataset",
    "Defense",
    "Examples",
    "InputError",
    "Listing",
    "Metric",
    "Model",
    "NotApplicable",
    "Pairs",
    "PrivplatError",
    "Release",
    "Rows",
    "Stored",
    "Target",
    "Task",
    "Vectors",
    "apply",
    "compare",
    "conclusions",
    "delete",
    "drop_cache",
    "dry_run",
    "export",
    "hookimpl",
    "inspect",
    "leaderboard",
    "load",
    "overview",
    "per_image",
    "protect",
    "report",
    "results",
    "run",
    "some",
    "summary",
    "tune",
    "unknown",
]

_HOMES = (
    "errors",
    "core.interface.hooks",
    "api",
    "core.interface.sources",
    "targets.base",
    "targets.pairs",
    "core.interface.classes",
    "core.interface.context",
    "core.interface.data",
)


def __getattr__(name: str) -> Any:
    # Names load on first use, lightest module first, so that reading results never imports torch.
    if name in __all__:
        for home in _HOMES:
            module = import_module(f"privplat.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'privplat' has no attribute {name!r}")
