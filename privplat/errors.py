"""Errors that are shown to users as a message, without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    """An error as one message. Its type is named unless the message was written for users."""
    return str(error) if isinstance(error, PrivplatError) else f"{type(error).__name__}: {error}"
