"""The verbs that work on a user's own files, outside a study."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from privplat import api
from privplat.cli import common, render
from privplat.cli.common import print_json, study_options, working

Defense = Annotated[str, Option(metavar="D", help="A defense's name, or a .safetensors file that holds a fitted one.")]
Training = Annotated[str | None, Option(metavar="PATH|NAME", help="The data to fit the defense on, if it learns.")]


def inspect(
    dataset: Annotated[str, Argument(metavar="PATH", help="A folder, a table, an archive or a name.")],
    column: common.Column = None,
    images: common.Images = None,
    skip_missing: common.SkipMissing = None,
    subject_pattern: common.SubjectPattern = None,
    folders: common.Folders = None,
    kind: common.Kind = None,
    defense: Annotated[list[str] | None, Option(metavar="D", help="Also read its stored vectors or copies.")] = None,
    hide: common.Hide = None,
    keep: common.Keep = None,
    every_image: Annotated[bool, Option("--every-image", help="Decode all, not what five seconds allow.")] = False,
    plugins_dir: common.PluginsDir = None,
    as_json: common.Json = False,
    debug: common.Debug = False,
) -> None:
    """Show what is understood of a dataset, what would stop a run, and the command that runs it."""
    options = study_options(locals())
    with working(debug):
        found = api.inspect(**options)
    if as_json:
        print_json(found)
    else:
        render.survey(found)
    raise typer.Exit(2 if found["problems"] else 0)


def protect(
    photos: Annotated[list[Path], Argument(metavar="PHOTOS...", help="Files, or folders of them.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the results go. Nothing there is overwritten.")],
    defense: Defense,
    hide: common.Hide = None,
    keep: common.Keep = None,
    dataset: Training = None,
    faces: Annotated[
        bool | None, Option("--faces/--whole", help="Each face, or the whole picture. Default: as the dataset is.")
    ] = None,
    format: Annotated[str, Option(metavar="F", help="png or jpeg.")] = "png",
    quality: Annotated[int | None, Option(metavar="Q", help="Of JPEG. Default: 90.")] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Also save the fitted defense, as .safetensors.")] = None,
    size: Annotated[
        int | None, Option(metavar="PX", help="The side to work at. Default: one at which a filter hides a face.")
    ] = None,
    column: common.Column = None,
    images: common.Images = None,
    skip_missing: common.SkipMissing = None,
    subject_pattern: common.SubjectPattern = None,
    folders: common.Folders = None,
    kind: common.Kind = None,
    limit: common.Limit = None,
    seed: Annotated[int | None, Option(metavar="S", help="Of training only. Noise never follows from it.")] = None,
    device: common.Device = None,
    precision: common.Precision = None,
    plugins_dir: common.PluginsDir = None,
    store: common.Store = None,
    as_json: common.Json = False,
    debug: common.Debug = False,
) -> None:
    """Apply a defense to your own photos. One that fails gets no output."""
    options = study_options(locals())
    with working(debug):
        done = api.protect(**options)
    if as_json:
        print_json(asdict(done))
    else:
        render.protection(done.defense, done.files, done.checked)
    raise typer.Exit(done.exit_status)


def export(
    out: Annotated[Path, Option(metavar="FILE", help=".pt2 or .onnx for a program, .safetensors for privplat.")],
    defense: Defense,
    hide: common.Hide = None,
    keep: common.Keep = None,
    dataset: Training = None,
    size: common.Size = None,
    column: common.Column = None,
    images: common.Images = None,
    skip_missing: common.SkipMissing = None,
    subject_pattern: common.SubjectPattern = None,
    folders: common.Folders = None,
    kind: common.Kind = None,
    limit: common.Limit = None,
    seed: common.Seed = None,
    device: common.Device = None,
    precision: common.Precision = None,
    plugins_dir: common.PluginsDir = None,
    store: common.Store = None,
    debug: common.Debug = False,
) -> None:
    """Fit a defense on a whole dataset, and save it for use without that data."""
    options = study_options(locals())
    with working(debug):
        api.export(**options)
    render.message(f"wrote {out}")
