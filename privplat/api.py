"""The Python API. Each function imports what it needs, so that reading results never loads torch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privplat.errors import printable, unknown

if TYPE_CHECKING:
    import pandas as pd

    from privplat.core.run.runner import Report
    from privplat.protecting.applying import Applied
    from privplat.protecting.job import Protection
    from privplat.protecting.loaded import LoadedDefense
    from privplat.tuning.job import Tuning

RESULT_COLUMNS = ("defense", "attack", "target", "metric", "value", "low", "high", "floor")
SUMMARY_COLUMNS = ("defense", "target", "role", "score", "low", "high", "attack", "verdict")


def run(study: str | Path | None = None, /, *, progress: bool = True, **options: Any) -> pd.DataFrame:
    """Run a study and store it. Returns one row for each defense, attack, target and metric.

    `study` is a TOML file. `options` are those of `privplat run`, and replace the file's. Plugins are given by name
    or as instances, any callable is a defense, and arrays, tensors and DataFrames stand for files.
    The frame's `attrs` hold the run's `conclusions`, `summary`, `steps`, `failures` and `warnings`.
    """
    found = evaluate(study, progress=progress, **options)
    frame = _frame(found.results, RESULT_COLUMNS)
    frame.attrs.update(summary=found.summary, steps=found.steps, failures=found.failures, warnings=found.warnings)
    frame.attrs["conclusions"] = conclusions_of(found)
    return frame


def evaluate(
    study: str | Path | None = None, /, *, progress: bool = True, brief: bool = False, **options: Any
) -> Report:
    """`run`, with the result as plain lists and dicts. If `brief`, it does not warn of what its conclusion says."""
    from privplat.core.config.study import make_study
    from privplat.core.run.opening import OpenedStudy
    from privplat.progress import ProgressDisplay

    checked = make_study(None if study is None else Path(study), options)
    with ProgressDisplay(not progress, brief) as display:
        reports = []
        for one in checked.for_each_seed():
            opened = OpenedStudy(one, display)
            from privplat.core.run.runner import Report, run_study

            if checked.repeats:
                display.tell(f"seed {one.seed}")
            reports.append(run_study(opened))
        return Report.over_seeds(reports)


def conclusions_of(found: Report) -> list[dict[str, Any]]:
    """That of one run. It is a list, as a store's are."""
    from privplat.conclusion.conclusion import conclude
    from privplat.storage.reader import Reader
    from privplat.storage.results import SettingResults

    return [asdict(conclude(SettingResults.of_run(Reader(found.store), found.each_seed)))]


def conclusions(store: str | Path | None = None) -> list[dict[str, Any]]:
    """For each stored setting, the latest first: what leaks, what stays useful, what to use and what to do next."""
    from privplat.conclusion.conclusion import conclude
    from privplat.storage.reader import Reader
    from privplat.storage.results import SettingResults
    from privplat.storage.store import has_store

    return [asdict(conclude(one)) for one in SettingResults.every(Reader(store))] if has_store(store) else []


def dry_run(study: str | Path | None = None, /, **options: Any) -> dict[str, Any]:
    """The steps of a study that are `cached`, that a run would `compute`, and that it would `if_it_fits`."""
    from privplat.core.config.study import make_study
    from privplat.core.run.dry_run import preview
    from privplat.core.run.opening import OpenedStudy
    from privplat.progress import ProgressDisplay

    checked = make_study(None if study is None else Path(study), options)
    display = ProgressDisplay(quiet=True)
    each = [preview(OpenedStudy(one, display)) for one in checked.for_each_seed()]
    return {name: [label for listed in each for label in listed[name]] for name in each[0]}


def overview(store: str | Path | None = None) -> dict[str, Any]:
    """A store's size in bytes, its datasets and its runs."""
    from privplat.storage import upkeep

    return upkeep.overview(store)


def delete(
    *, run: int | Iterable[int] = (), dataset: str | Path | Iterable[str | Path] = (), store: str | Path | None = None
) -> dict[str, int]:
    """Delete runs, and all runs on datasets, with every result, image and model that no other run uses."""
    from privplat.storage import upkeep

    runs = [run] if isinstance(run, int) else list(run)
    datasets = [str(one) for one in ([dataset] if isinstance(dataset, str | Path) else dataset)]
    return upkeep.delete_runs(store, upkeep.runs_named(store, runs, datasets))


def drop_cache(store: str | Path | None = None) -> int:
    """Delete all images, models and guesses, and keep the results. Returns the bytes freed."""
    from privplat.storage import upkeep

    return upkeep.drop_cache(store)


def results(store: str | Path | None = None, *, superseded: bool = False) -> pd.DataFrame:
    """Every stored result."""
    from privplat.storage import queries

    return _frame(queries.read(store, superseded).results, RESULT_COLUMNS)


def summary(store: str | Path | None = None, *, superseded: bool = False) -> pd.DataFrame:
    """For each stored defense and target, the strongest attacker's score and the verdict."""
    from privplat.storage import queries

    return _frame(queries.read(store, superseded).summary, SUMMARY_COLUMNS)


def per_image(result: Mapping[str, Any] | pd.Series[Any], store: str | Path | None = None) -> pd.DataFrame:
    """The per-image values behind one row of results, with each image's file, subject and fold."""
    import pandas as pd

    from privplat.storage import queries

    return pd.DataFrame(queries.per_image(store, result["evaluation"], result["attack"], result["metric"]))


def compare(first: str, second: str, store: str | Path | None = None) -> pd.DataFrame:
    """The first stored defense's score less the second's, paired by victim, for each target that they share."""
    import pandas as pd

    return pd.DataFrame(differences(first, second, store))


def differences(first: str, second: str, store: str | Path | None = None) -> list[dict[str, Any]]:
    """`compare`, with the result as plain lists and dicts."""
    from privplat.core.config.spec import spells
    from privplat.storage import comparison
    from privplat.storage.store import Store

    with Store(store) as opened, opened.session() as session:
        known = comparison.defenses(session)

        def label(typed: str) -> str:
            for found in [typed] if typed in known else (name for name in known if spells(typed, name, known[name])):
                return found
            raise unknown("stored defense", typed, known)

        return comparison.differences(session, label(first), label(second))


def report(
    out: str | Path,
    store: str | Path | None = None,
    *,
    dataset: str | None = None,
    images: int = 0,
    names: bool = False,
    export: str | Path | None = None,
) -> list[Path]:
    """Write the store's results as one HTML page, and return the files written. The options are `privplat report`'s."""
    from privplat.dashboard.report import write

    return write(Path(out), store, dataset, images, None if export is None else Path(export), names)


def leaderboard(out: str | Path, *stores: str | Path) -> list[Path]:
    """Write the published and the stores' results on the named studies, as .md or .json. Returns the files."""
    from privplat.dashboard.leaderboard import write

    return write(Path(out), stores or [None])


def inspect(dataset: Any, *, every_image: bool = False, **options: Any) -> dict[str, Any]:
    """What is understood of a dataset, and the `problems` that would stop a run. Options are the verb's."""
    from privplat.core.config.study import make_study
    from privplat.core.data.inspection import survey

    return survey(make_study(None, {"defense": "none"} | options | {"dataset": dataset}), every_image)


def protect(
    photos: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    faces: bool | None = None,
    format: str = "png",
    quality: int | None = None,
    save: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Protection:
    """Apply a defense to photos, or folders of them. The options are `privplat protect`'s."""
    from privplat.core.config.study import make_study
    from privplat.progress import ProgressDisplay
    from privplat.protecting import job

    paths = [Path(photos)] if isinstance(photos, str | Path) else [Path(photo) for photo in photos]
    study, saved = make_study(None, options), None if save is None else Path(save)
    with ProgressDisplay(quiet=not progress) as display:
        return job.protect(paths, Path(out), study, display, faces, format, quality, saved)


def export(out: str | Path, *, progress: bool = True, **options: Any) -> Path:
    """Fit a defense on a whole dataset, and write it as .safetensors, .pt2 or .onnx. Options are the verb's."""
    from privplat.core.config.study import make_study
    from privplat.progress import ProgressDisplay
    from privplat.protecting import exporting

    study = make_study(None, options)
    with ProgressDisplay(quiet=not progress) as display:
        exporting.export(study, Path(out), display)
    return Path(out)


def tune(out: str | Path, *, progress: bool = True, **options: Any) -> Tuning:
    """Save the most useful defense that is shown to hold `max_leak`. The options are `privplat tune`'s."""
    from privplat.core.config.study import make_study
    from privplat.progress import ProgressDisplay

    study = make_study(None, {"defense": "none"} | {key: one for key, one in options.items() if one is not None})
    with ProgressDisplay(quiet=not progress) as display:
        from privplat.tuning import job

        return job.tune(study, Path(out).expanduser(), display)


def load(path: str | Path, *, device: str = "auto", plugins_dir: Any = ()) -> LoadedDefense:
    """A saved defense as a callable, from images or vectors to their releases."""
    from privplat.core.config.registry import Registry
    from privplat.core.config.study import make_study
    from privplat.core.engine.graph import Hardware
    from privplat.protecting import saved_defense
    from privplat.protecting.loaded import LoadedDefense

    study = make_study(None, {"defense": "none", "device": device, "plugins_dir": plugins_dir})
    saved = saved_defense.load(Path(path).expanduser(), Registry(study.plugins_dir))
    return LoadedDefense(saved, Hardware.chosen(study.device, study.precision))


def apply(
    given: str | Path,
    out: str | Path,
    *,
    defense: str | Path,
    files: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Applied:
    """Run a saved defense on a folder of images or on stored vectors. The other options are `load`'s."""
    from privplat.core.config.registry import Registry
    from privplat.progress import ProgressDisplay
    from privplat.protecting import applying

    loaded, names = load(defense, **options), None if files is None else Path(files)
    with ProgressDisplay(quiet=not progress) as display:
        return applying.apply(Path(given).expanduser(), names, loaded, Path(out).expanduser(), Registry(), display)


def list_plugins(folders: Iterable[Path] = ()) -> dict[str, Any]:
    """Each kind's plugins with their parameters, and under `problems` those that could not be loaded."""
    from privplat.core.config.registry import KINDS, Registry

    registry = Registry(folders)
    listing: dict[str, Any] = {
        f"{kind}s": [
            {"name": one.full_name, "about": one.about, "origin": one.origin, "parameters": deepcopy(one.parameters)}
            for one in registry.entries(kind)
        ]
        for kind in KINDS
    }
    return listing | {"problems": registry.problems}


def _frame(rows: list[dict[str, Any]], columns: tuple[str, ...]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(printable(rows)) if rows else pd.DataFrame(columns=list(columns))
