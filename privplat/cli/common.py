"""The options and the error handling that verbs share."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from privplat.cli import interrupt, render
from privplat.errors import InputError, PrivplatError, authors_line, describe, printable, tracebacks

Dataset = Annotated[str | None, Option(metavar="PATH|NAME", help="A folder or file, or a name. Default: phantom.")]
Column = Annotated[list[str] | None, Option(metavar="NAME=HEADER", help="Such as subject=MRN. Repeatable, file= too.")]
Images = Annotated[Path | None, Option(metavar="DIR", help="Where a table's images are. Default: beside it.")]
SkipMissing = Annotated[bool | None, Option("--skip-missing", help="Leave out listed images that do not exist.")]
SubjectPattern = Annotated[str | None, Option(metavar="REGEX", help=r"The subject within a file's name, as in (\d+)_")]
Folders = Annotated[str | None, Option(metavar="LEVELS", help="What folder names are, such as label/subject.")]
Kind = Annotated[list[str] | None, Option(metavar="COLUMN=KIND", help="classes, ranges or quantity. Repeatable.")]
Hide = Annotated[list[str] | None, Option(metavar="T", help="pixels, identity, membership or a column. Repeatable.")]
Keep = Annotated[list[str] | None, Option(metavar="T", help="Either option replaces both default lists.")]
By = Annotated[list[str] | None, Option(metavar="COLUMN", help="Score each of its groups too. Repeatable.")]
Size = Annotated[int | None, Option(metavar="PX", help="The images' side. Default: their own, up to 224.")]
Limit = Annotated[int | None, Option(metavar="N", help="Use N images, taking whole subjects at random.")]
Seed = Annotated[int | None, Option(metavar="S", help="Default: 0.")]
Device = Annotated[str | None, Option(metavar="D", help="auto, cpu, cuda or cuda:N. Default: CUDA if there is one.")]
Precision = Annotated[str | None, Option(metavar="P", help="Of training: auto, fp32 or bf16. Default: auto.")]
PluginsDir = Annotated[list[Path] | None, Option(metavar="DIR", help="Load, and so run, the Python files in DIR.")]
Store = Annotated[Path | None, Option(metavar="DIR", help="Default: $PRIVPLAT_STORE, or else ./.privplat.")]
Workers = Annotated[int | None, Option(metavar="N", help="Processes to run steps in, each with a GPU if there are.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run steps on this Dask cluster, or scheduler file.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Debug = Annotated[bool, Option("--debug", help="Print the whole traceback of each error.")]


class _EachOnce(logging.Handler):
    """A plugin's mistake is met again in every fold."""

    def __init__(self) -> None:
        super().__init__()
        self._shown = {""}

    def emit(self, record: logging.LogRecord) -> None:
        if record.msg not in self._shown:
            self._shown.add(record.msg)
            for line in record.msg.splitlines():
                render.message(line)


@contextmanager
def working(debug: bool = False) -> Iterator[None]:
    """Errors become messages, and what a plugin prints stays out of the output."""
    if debug:
        tracebacks.handlers = [_EachOnce()]
        tracebacks.setLevel(logging.DEBUG)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        render.message(interrupt.STOPPED)
        raise typer.Exit(interrupt.STATUS) from None
    except Exception as error:
        if not isinstance(error, PrivplatError) and not authors_line(error):
            raise
        render.message(f"error: {describe(error)}")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    finally:
        tracebacks.handlers = []
        tracebacks.setLevel(logging.NOTSET)


def study_options(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """Those that a verb was given, less the ones that only choose what it prints."""
    return {k: value for k, value in arguments.items() if value is not None and k not in ("as_json", "debug", *others)}


def print_json(value: Any) -> None:
    print(json.dumps(printable(value), indent=2, allow_nan=False))
