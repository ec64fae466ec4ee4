"""The options and the error handling that verbs share."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from privplat.cli import interrupt, render
from privplat.errors import InputError, PrivplatError, printable

Dataset = Annotated[str | None, Option(metavar="PATH|NAME", help="A folder or file, or a name. Default: phantom.")]
Column = Annotated[list[str] | None, Option(metavar="NAME=HEADER", help="Such as subject=MRN. Repeatable.")]
Folders = Annotated[str | None, Option(metavar="LEVELS", help="What folder names are, such as label/subject.")]
Kind = Annotated[list[str] | None, Option(metavar="COLUMN=KIND", help="classes or quantity. Repeatable.")]
Hide = Annotated[list[str] | None, Option(metavar="T", help="pixels, identity, membership or a column. Repeatable.")]
Keep = Annotated[list[str] | None, Option(metavar="T", help="Either option replaces both default lists.")]
Size = Annotated[int | None, Option(metavar="PX", help="The images' side. Default: the dataset's, mostly 64.")]
Limit = Annotated[int | None, Option(metavar="N", help="Use N images, taking whole subjects at random.")]
Seed = Annotated[int | None, Option(metavar="S", help="Default: 0.")]
Device = Annotated[str | None, Option(metavar="D", help="auto, cpu, cuda or cuda:N. Default: CUDA if there is one.")]
Precision = Annotated[str | None, Option(metavar="P", help="Of training: auto, fp32 or bf16. Default: auto.")]
PluginsDir = Annotated[list[Path] | None, Option(metavar="DIR", help="Load, and so run, the Python files in DIR.")]
Store = Annotated[Path | None, Option(metavar="DIR", help="Default: $PRIVPLAT_STORE, or else ./.privplat.")]
Workers = Annotated[int | None, Option(metavar="N", help="Processes to run steps in, each with a GPU if there are.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run steps on this Dask cluster, or scheduler file.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


@contextmanager
def working() -> Iterator[None]:
    """Errors become messages, and what a plugin prints stays out of the output."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        render.message(interrupt.STOPPED)
        raise typer.Exit(interrupt.STATUS) from None
    except PrivplatError as error:
        render.message(f"error: {error}")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


def print_json(value: Any) -> None:
    print(json.dumps(printable(value), indent=2, allow_nan=False))
