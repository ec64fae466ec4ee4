"""Standard output and error that survive a full disk, a closed pipe, and text that they cannot encode."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

CLOSED_PIPE = 141
"""What a shell reports of a program that SIGPIPE ended."""


class _Guarded:
    """After its first `failure` it discards what is written, so that the verb still reaches its own exit status."""

    def __init__(self, stream: Any) -> None:
        self.failure: OSError | None = None
        self._closed = stream is None  # As after `>&-`.
        self._stream = stream or open(os.devnull, "w")  # noqa: PTH123, SIM115
        self._stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if self._closed and text:
            self.failure = OSError(errno.EBADF, "it is closed")
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.failure = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextmanager
def guarded() -> Iterator[None]:
    """For the whole process. Output that was lost turns the status 0 into another, and leaves any other as it is."""
    output: Any = _Guarded(sys.stdout)
    messages: Any = _Guarded(sys.stderr)
    sys.stdout, sys.stderr = output, messages
    try:
        yield
    except SystemExit as ending:
        output.flush()
        if isinstance(output.failure, BrokenPipeError):
            sys.exit(ending.code or CLOSED_PIPE)
        if output.failure:
            print(f"error: cannot write to standard output: {output.failure.strerror}", file=sys.stderr)
            sys.exit(ending.code or 1)
        raise
