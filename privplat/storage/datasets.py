"""Which stored runs read the same dataset, and which dataset a user means by a name or a path."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from sqlalchemy import select
from sqlalchemy.orm import Session

from privplat.errors import InputError, printable, some, unknown
from privplat.storage.schema import Run, Setting, Use

PATHS = "dataset_paths"
"""The key, in a run's study, of the absolute paths that its dataset named. Runs from before 0.4 lack it."""


@dataclass
class StoredDataset:
    name: str
    paths: tuple[str, ...] | None
    """None if its runs recorded only a relative path, and not the folder that it was typed in."""
    given_as: set[str] = field(default_factory=set)
    fingerprints: set[str] = field(default_factory=set)
    runs: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{some(self.paths or sorted(self.given_as))} (--run {' --run '.join(map(str, sorted(self.runs)))})"


def absolute(path: str | Path) -> str:
    """One spelling for each place."""
    return printable(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111  (Path's own methods can raise.)


def stored_datasets(session: Session) -> list[StoredDataset]:
    """A dataset is known by its name and place. Where the place was not recorded, its content stands in."""
    query = select(Setting.dataset, Setting.fingerprint, Setting.demo, Run.id, Run.study)
    rows = session.execute(query.join(Use, Use.key == Setting.key).join(Run).order_by(Run.id)).all()
    found: dict[tuple[str, object], StoredDataset] = {}
    for name, fingerprint, demo, run, study in sorted(rows, key=lambda row: _paths(row.study, row.demo) is None):
        paths = _paths(study, demo)
        place: object = paths
        if paths is None:
            same = [one for one in found.values() if one.name == name and fingerprint in one.fingerprints]
            place = same[0].paths if len(same) == 1 and same[0].paths is not None else fingerprint
        dataset = found.setdefault((name, place), StoredDataset(name, paths))
        dataset.given_as.add(str(study["dataset"]))
        dataset.fingerprints.add(fingerprint)
        dataset.runs.add(run)
    return sorted(found.values(), key=lambda one: min(one.runs))


def meant(session: Session, typed: str) -> StoredDataset:
    """The one dataset that `typed` can mean. Deleting cannot be undone, so a doubt is an error."""
    stored, place, typed = stored_datasets(session), absolute(typed) if typed else "", printable(typed)
    unplaced = [one for one in stored if one.paths is None and any(_could_be(text, place) for text in one.given_as)]
    found = [one for one in stored if place in (one.paths or ())] + unplaced
    if unplaced == found and len(found) == 1 and typed != found[0].name and not _lies_at(session, found[0], place):
        raise InputError(
            f"an earlier privplat recorded the dataset {found[0]} without the folder that it was typed in, and it "
            f"may not be {place}. To delete it, give those runs"
        )
    found = found or [one for one in stored if typed == one.name]
    # A relative path names what lies there from here, and never what it once named from another folder.
    found = found or [one for one in stored if typed in one.given_as and not one.paths]
    if not found:
        known = {name for one in stored for name in (one.name, *(one.paths or ()))}
        raise unknown("stored dataset", typed, known)
    if len(found) > 1:
        cause = "Give one's path, or its runs"
        if any(one.paths is None for one in found):
            cause = "An earlier privplat did not record the folder that a path was typed in. Give the runs you mean"
        raise InputError(f"{typed} could be any of several datasets: {some(found, 20)}. {cause}")
    return found[0]


def _paths(study: dict[str, object], demo: bool) -> tuple[str, ...] | None:
    if isinstance(paths := study.get(PATHS), list):
        return tuple(paths)
    typed = str(study["dataset"])
    return (absolute(typed),) if typed.startswith("~") or PurePath(typed).is_absolute() else () if demo else None


def _could_be(relative: str, place: str) -> bool:
    """Whether this path, typed in some folder, leads to `place`."""
    parts = tuple(part for part in PurePath(os.path.normpath(relative)).parts if part != "..")
    return absolute(relative) == place or (bool(parts) and PurePath(place).parts[-len(parts) :] == parts)


def _lies_at(session: Session, dataset: StoredDataset, place: str) -> bool:
    """Whether its path leads to `place` from here, and a folder there holds files of the names that it had."""
    if not any(absolute(text) == place for text in dataset.given_as):
        return False
    if not Path(place).is_dir():
        return True
    there = {file.stem for file in Path(place).rglob("*")}
    lists = session.scalars(select(Setting.files).where(Setting.fingerprint.in_(dataset.fingerprints)))
    return all(PurePath(file).stem in there for files in lists for file in files)
