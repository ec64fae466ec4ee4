"""The verbs. Heavy imports wait until a verb needs them, so that --help and `results` never load torch."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from privplat import api
from privplat.cli import answer, common, interrupt, own_files, remedies, render, repeats, spreadsheet, streams, upkeep
from privplat.cli.common import print_json, study_options, working
from privplat.errors import InputError, unknown

app = typer.Typer(
    cls=repeats.Verbs,
    help="Measure what an image-privacy defense still leaks, beside what stays useful.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def run(
    study: Annotated[
        Path | None, Argument(metavar="[STUDY]", help="Options as a TOML file, or retina, faces or deid.")
    ] = None,
    defense: Annotated[list[str] | None, Option(metavar="D", help="Such as colorspace:rgb-hsv. Repeatable.")] = None,
    attack: Annotated[list[str] | None, Option(metavar="A", help="Repeatable. Default: all that fit.")] = None,
    metric: Annotated[list[str] | None, Option(metavar="M", help="Repeatable. Default: all that fit.")] = None,
    dataset: common.Dataset = None,
    column: common.Column = None,
    images: common.Images = None,
    skip_missing: common.SkipMissing = None,
    subject_pattern: common.SubjectPattern = None,
    folders: common.Folders = None,
    kind: common.Kind = None,
    hide: common.Hide = None,
    keep: common.Keep = None,
    unseen: Annotated[
        list[str] | None, Option(metavar="T", help="Measured as if kept, but no defense is told.")
    ] = None,
    by: common.By = None,
    size: common.Size = None,
    limit: common.Limit = None,
    folds: Annotated[int | None, Option(metavar="K", help="Default: 3.")] = None,
    split: Annotated[
        str | None, Option(metavar="HOW", help="roles (default), development, final, pairs, cv-images, cv-subjects.")
    ] = None,
    seed: Annotated[str | None, Option(metavar="S", help="Default: 0. Several, as in 0/1/2, repeat the study.")] = None,
    device: common.Device = None,
    precision: common.Precision = None,
    max_leak: Annotated[
        float | None, Option(metavar="X", help="The tolerance, 0.05 by default. If given, exit 3 unless none-found.")
    ] = None,
    stop_at_leak: Annotated[
        bool | None, Option("--stop-at-leak", help="End a hidden target's attacks once one proves a leak.")
    ] = None,
    plugins_dir: common.PluginsDir = None,
    store: common.Store = None,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be computed, and what is cached.")] = False,
    verbose: Annotated[bool, Option("--verbose", help="Also print every attacker's scores.")] = False,
    as_json: common.Json = False,
    debug: common.Debug = False,
) -> None:
    """Attack defenses. Say what leaks and what stays useful, and store the evidence."""
    options = study_options(locals(), "study", "dry_run", "verbose")
    if dry_run:
        with working(debug):
            listed = api.dry_run(study, **options)
        (print_json if as_json else render.dry_run)(listed)
        return
    with working(debug):
        found = api.evaluate(study, brief=not as_json, **options)
        conclusions = api.conclusions_of(found)
    if as_json:
        rest = {name: getattr(found, name) for name in ("results", "summary", "steps", "failures", "warnings")}
        print_json({"conclusions": conclusions} | rest)
    else:
        answer.show(conclusions[0], found.summary, found.results if verbose else None)
        if found.exit_status == 3:
            answer.gate(found.summary)
    render.steps(found.steps, found.failures)
    raise typer.Exit(found.exit_status)


@app.command()
def results(
    store: common.Store = None,
    as_json: common.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print one row for each result.")] = False,
    superseded: Annotated[bool, Option("--superseded", help="Include results of a defense's earlier code.")] = False,
) -> None:
    """Show what the store holds: each conclusion, and the evidence."""
    from privplat.conclusion.commands import first_command
    from privplat.storage import queries
    from privplat.storage.store import store_path

    with working():
        if as_json and as_csv:
            raise InputError("choose one of --json and --csv")
        contents = queries.read(store, superseded)
        conclusions = [] if as_csv else api.conclusions(store)
    if as_json:
        print_json({"conclusions": conclusions, "results": contents.results, "summary": contents.summary})
    elif as_csv:
        spreadsheet.write(contents.results, api.RESULT_COLUMNS, sys.stdout)
    else:
        answer.of_store(conclusions, contents.summary, contents.results)
    if not contents.summary:
        render.message(f"No results in {store_path(store)} yet. Try: {first_command(store)}")
    if contents.superseded and not superseded:
        render.message(f"{contents.superseded} evaluations were replaced by later ones. --superseded shows them.")


@app.command()
def compare(
    first: Annotated[str, Argument(metavar="FIRST", help="A defense, as `privplat results` names it.")],
    second: Annotated[str, Argument(metavar="SECOND", help="Another.")],
    store: common.Store = None,
    as_json: common.Json = False,
) -> None:
    """Show the first stored defense's scores less the second's, paired by victim."""
    with working():
        rows = api.differences(first, second, store)
    if as_json:
        print_json({"differences": rows})
    else:
        render.differences(rows)


@app.command()
def dashboard(
    store: common.Store = None,
    port: Annotated[int | None, Option(metavar="N", min=1, max=65535, help="Default: 8501, or the next free.")] = None,
) -> None:
    """Browse the store: frontiers, attacks, and what the attacker saw. Only this machine can connect."""
    from privplat.dashboard import server

    with working():
        server.serve(store, port)


@app.command()
def report(
    out: Annotated[Path, Option(metavar="FILE", help="The HTML page to write.")],
    store: common.Store = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="Only this one, as `results` names it.")] = None,
    images: Annotated[int, Option(metavar="N", min=0, max=100, help="Show the N worst leaks: people's images.")] = 0,
    names: Annotated[bool, Option("--names", help="Name files, and the most exposed people.")] = False,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Also write tables as CSV, Markdown and LaTeX, and figures as SVG.")
    ] = None,
) -> None:
    """Write the store's results as one page that opens offline."""
    with working():
        written = api.report(out, store, dataset=dataset, images=images, names=names, export=export)
    render.message(f"wrote {out}" + (f", and {len(written) - 1} files in {export}" if export else ""))


@app.command()
def leaderboard(
    out: Annotated[Path | None, Option(metavar="FILE", help="A .md page with its frontiers, or .json.")] = None,
    store: Annotated[list[Path] | None, Option(metavar="DIR", help="Repeatable. Default: as for `run`.")] = None,
) -> None:
    """Show the published results on the named studies, with the store's beside them."""
    from privplat.dashboard.leaderboard import standings

    with working():
        found = [] if out else standings(store or [None])
        if out:
            figures = len(api.leaderboard(out, *store or [])) - 1
            render.message(f"wrote {out}" + f", and {figures} figures beside it" * bool(figures))
    for table in (standing.table() for standing in [one for one in found if one.own] or found):
        render.table(table.title, table.header, table.plain(), table.notes)


@app.command()
def plugins(plugins_dir: common.PluginsDir = None, as_json: common.Json = False, debug: common.Debug = False) -> None:
    """List the defenses, attacks, metrics, datasets and models, with their parameters."""
    with working(debug):
        listing = api.list_plugins(plugins_dir or [])
    if as_json:
        print_json(listing)
    else:
        render.plugins({kind: entries for kind, entries in listing.items() if kind != "problems"})
    for problem in listing["problems"]:
        render.message(f"warning: {problem}")


@app.command()
def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="colorspace or k-attribute")],
    dataset: common.Dataset = None,
    size: common.Size = None,
    limit: common.Limit = None,
    folds: Annotated[int | None, Option(metavar="K", help="Default: 10 for colorspace, 1 for k-attribute.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Train the defense for N epochs, for a trial.")] = None,
    keep: Annotated[str | None, Option(metavar="T", help="colorspace: the label. Default: the dataset's.")] = None,
    matcher: Annotated[
        list[str] | None, Option(metavar="A", help="k-attribute: the judges of identity. Default: facenet and trained.")
    ] = None,
    seed: common.Seed = None,
    device: common.Device = None,
    precision: common.Precision = None,
    plugins_dir: common.PluginsDir = None,
    store: common.Store = None,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
    as_json: common.Json = False,
    debug: common.Debug = False,
) -> None:
    """Run a paper's protocol, and print our figures beside the published ones."""
    options = study_options(locals(), "paper")
    with working(debug):
        from privplat.papers import colorspace, k_attribute

        papers: dict[str, Callable[..., Any]] = {
            "colorspace": colorspace.reproduce,
            "k-attribute": k_attribute.reproduce,
        }
        if (paper := paper.lower()) not in papers:
            raise unknown("paper", paper, papers)
        if (foreign := "matcher" if paper == "colorspace" else "keep") in options:
            raise InputError(f"--{foreign} is not an option of {paper}")
        reproduction = papers[paper](**options)
    if as_json:
        print_json(asdict(reproduction))
    else:
        for section in reproduction.sections:
            render.table(section.title, section.header, section.rows, section.notes)
    render.steps(reproduction.steps, reproduction.failures)
    raise typer.Exit(1 if reproduction.failures else 0)


for verb in (own_files.inspect, remedies.tune, remedies.apply, own_files.protect, own_files.export):
    app.command()(verb)
app.add_typer(upkeep.app, name="store")


def main() -> None:
    # Batches of large images otherwise spend a third of their time in page faults. torch reads this as it starts.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Loading torch makes a million objects that all stay, and which the collector would walk again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with streams.guarded():
        interrupt.watch()
        app(prog_name="privplat")
