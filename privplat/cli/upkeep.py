"""`privplat store`: its size, and deleting parts of it."""

import sys
from typing import Annotated

import typer
from typer import Option

from privplat import api
from privplat.cli import render
from privplat.cli.common import Json, Store, print_json, working
from privplat.errors import InputError, some

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def show(context: typer.Context, store: Store = None, as_json: Json = False) -> None:
    """Show the store's size, datasets and runs, or delete some of it."""
    context.obj = store  # --store may stand before the verb too.
    if context.invoked_subcommand is not None:
        return
    with working():
        found = api.overview(store)
    if as_json:
        print_json(found)
    else:
        render.overview(found)


@app.command()
def delete(
    context: typer.Context,
    run: Annotated[list[int] | None, Option(metavar="N", help="As `privplat store` numbers it. Repeatable.")] = None,
    dataset: Annotated[list[str] | None, Option(metavar="NAME|PATH", help="All runs on it. Repeatable.")] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    store: Store = None,
) -> None:
    """Delete runs, with every result, image and model that no other run uses."""
    from privplat.storage.upkeep import runs_named, runs_on_copies

    with working():
        runs = runs_named(store := store or context.obj, run or [], dataset or [])
        which = f"run{'s' * (len(runs) > 1)} {some(runs, 10)}"
        if not yes and not sys.stdin.isatty():
            raise InputError(f"this would delete {which} for good. Add --yes")
        if not yes:
            typer.confirm(f"Delete {which} for good?", abort=True, err=True)
        copies = runs_on_copies(store, runs)
        gone = api.delete(run=runs, store=store)
    render.message(f"Deleted {which}, with {gone['evaluations']} evaluations and {render.size(gone['bytes'])}.")
    if copies:
        render.message(f"The same data is still stored, for runs that read it from elsewhere: {some(copies, 10)}.")
    if gone["reduced"]:
        render.message(f"{gone['reduced']} evaluations that other runs share lost attacks, and may now score too low.")


@app.command()
def drop_cache(context: typer.Context, store: Store = None) -> None:
    """Delete all images, models and guesses, and keep the results."""
    with working():
        freed = api.drop_cache(store or context.obj)
    render.message(f"Freed {render.size(freed)}. The results are kept.")
