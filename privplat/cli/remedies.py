"""The verbs that find a remedy, and apply it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from privplat import api
from privplat.cli import common, render
from privplat.cli.common import print_json, study_options, working
from privplat.errors import some


def tune(
    out: Annotated[Path, Option(metavar="FILE", help="The .safetensors file to write. It is never overwritten.")],
    max_leak: Annotated[float, Option(metavar="X", help="The budget: every hidden score must be shown below it.")],
    defense: Annotated[
        list[str] | None,
        Option(
            metavar="D", help="Your encoder or stored vectors. Add +NAME, or give NAME, for a candidate. Repeatable."
        ),
    ] = None,
    dataset: common.Dataset = None,
    hide: common.Hide = None,
    keep: common.Keep = None,
    column: common.Column = None,
    images: common.Images = None,
    skip_missing: common.SkipMissing = None,
    subject_pattern: common.SubjectPattern = None,
    folders: common.Folders = None,
    kind: common.Kind = None,
    by: common.By = None,
    size: common.Size = None,
    limit: common.Limit = None,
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
    """Find the most useful defense within a budget, prove it on reserved people, and save it. Exit 3 if none holds."""
    options = study_options(locals())
    with working(debug):
        found = api.tune(**options)
    (print_json if as_json else render.tuning)(asdict(found))
    render.steps(found.steps, found.failures)
    raise typer.Exit(found.exit_status)


def apply(
    given: Annotated[Path, Argument(metavar="INPUT", help="A folder of images, or stored vectors.")],
    defense: Annotated[Path, Option(metavar="FILE", help="A .safetensors file from `tune` or `export`.")],
    out: Annotated[Path, Option(metavar="PATH", help="A new .npz file for vectors, or a new folder for images.")],
    files: Annotated[Path | None, Option(metavar="LIST", help="The names that go with .npy or safetensors.")] = None,
    device: common.Device = None,
    plugins_dir: common.PluginsDir = None,
    as_json: common.Json = False,
    debug: common.Debug = False,
) -> None:
    """Run a saved defense on new images or vectors."""
    options = study_options(locals())
    with working(debug):
        done = api.apply(**options)
    if as_json:
        print_json(asdict(done))
    render.message(f"wrote {done.written:,} releases of {done.defense} to {done.output}")
    if done.failed:
        render.message(f"It failed on {len(done.failed)}, which are left out: {some(done.failed, 10)}")
    raise typer.Exit(1 if done.failed else 0)
