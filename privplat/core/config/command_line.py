"""Writes options as they are typed."""

import shlex
from collections.abc import Mapping
from typing import Any


def typed(options: Mapping[str, Any]) -> str:
    words = []
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            words += [f"--{name.replace('_', '-')}", *([] if item is True else [str(item)])]
    return shlex.join(words)
