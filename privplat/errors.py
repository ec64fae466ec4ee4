"""Errors that are shown to users as a message, without a traceback."""

import difflib
import errno
import logging
import sys
import traceback
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

tracebacks = logging.getLogger("privplat.tracebacks")
"""Gets the traceback behind each message, at the level DEBUG."""


class PrivplatError(Exception):
    """Something went wrong, and the message says what."""


class InputError(PrivplatError):
    """A name, option or file that the user gave cannot be used."""


class ContractError(PrivplatError):
    """A plugin returned something that its interface does not allow."""


class NotApplicable(Exception):
    """Raised by an attack that turns out not to fit the defense, which is then skipped, or by a metric that cannot be
    measured on this data, whose result then carries the message in place of a number. An attack gives a message if a
    real attacker could do what it cannot: that becomes a flag."""


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest valid one."""
    choices = {choice.casefold(): choice for choice in sorted(valid)}
    if not choices:
        return InputError(f"unknown {what} {name!r}: there are none to choose from")
    (nearest,) = difflib.get_close_matches(name.casefold(), choices, n=1, cutoff=0)
    return InputError(
        f"unknown {what} {name!r}. Did you mean {choices[nearest]!r}? Choose from: {some(list(choices.values()), 20)}"
    )


def unwritable(folder: Path, error: OSError) -> PrivplatError:
    # NumPy reports a short write with no number.
    if error.errno not in (*FULL, None):
        return PrivplatError(f"cannot write to {folder}: {error.strerror}")
    return PrivplatError(
        f"the disk or quota that holds {folder} is full. What finished is kept: free some space, as "
        "`privplat store drop-cache` does, and run again"
    )


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def printable(value: Any) -> Any:
    """Text, or JSON values, with a backslash escape for each byte of a file name that is not UTF-8."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {printable(key): printable(item) for key, item in value.items()}
    return [printable(item) for item in value] if isinstance(value, list | tuple) else value


def describe(error: BaseException) -> str:
    """An error as one message, with the plugin author's line. Its type is named unless it was written for users."""
    tracebacks.debug("".join(traceback.format_exception(error)))
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    message = text if isinstance(error, PrivplatError) else f"{type(error).__name__}: {text}"
    first, newline, rest = message.partition("\n")
    return f"{first} ({where}){newline}{rest}" if (where := authors_line(error)) else message


def authors_line(error: BaseException) -> str:
    """The last line of a third party's plugin that ran, and the first if that is another. Empty if none did."""
    installed = {entry.module.partition(".")[0] for entry in entry_points(group="privplat")}
    places: list[tuple[str, int | None]] = [
        # A script's class reaches a worker without its file's name. A notebook's has none, so its function is named.
        ((code := frame.f_code).co_filename.replace("<dynamic-code>", frame.f_globals.get("__file__", code.co_name)), n)
        for frame, n in traceback.walk_tb(error.__traceback__)
        if is_own_code(frame.f_globals, installed) and frame.f_globals["__name__"].partition(".")[0] != "privplat"
    ]
    if isinstance(error, SyntaxError) and (error.filename or "").endswith(".py"):
        places.append((str(error.filename), error.lineno))
    return ", called from ".join(dict.fromkeys(f"{Path(file).name}:{line}" for file, line in places[-1:] + places[:1]))


def is_own_code(namespace: Mapping[str, Any], packages: Collection[str]) -> bool:
    """Whether these are the globals of a script, of one of `packages`, or of a module that is no installed library."""
    package = str(namespace.get("__name__", "builtins")).partition(".")[0]
    installed = {"site-packages", "dist-packages"} & set(Path(namespace.get("__file__") or "").parts)
    return package in ("__main__", *packages) or not (installed or package in sys.stdlib_module_names)
