"""For a plugin that takes an array, a tensor or a DataFrame in place of a path."""

from privplat.core.interface.in_memory import InMemory, PathOrData

__all__ = ["InMemory", "PathOrData"]
