"""Finds the dataset that a study names, and lists it."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from privplat.core.config.registry import Registry, of_type
from privplat.core.config.study import Study
from privplat.core.data import archives, subjects
from privplat.core.interface.classes import Dataset
from privplat.core.interface.in_memory import InMemory
from privplat.core.interface.plugin import expanded
from privplat.core.interface.sources import Listing, check_listing
from privplat.errors import InputError, PrivplatError, describe, some


def load_listing(study: Study, registry: Registry) -> tuple[Dataset, Listing]:
    dataset, listing = read_listing(study, registry)
    if listing.problems:
        raise refusal(dataset, listing)
    return dataset, listing


def read_listing(study: Study, registry: Registry) -> tuple[Dataset, Listing]:
    """With its `problems`, if it has any. It may then list no files."""
    dataset = _told(_find(study.dataset, registry), study)
    try:
        listing = dataset.load()
        if not isinstance(listing, Listing) or listing.files or not (listing.problems or listing.absent):
            check_listing(listing)
        _check_names(listing)
    except PrivplatError as error:
        raise InputError(f"dataset {dataset.name}: {describe(error)}") from None
    except Exception as error:
        raise InputError(f"dataset {dataset.name} could not be loaded: {describe(error)}") from error
    if study.subject_pattern:
        people, notes = subjects.by_pattern(list(map(str, listing.files)), study.subject_pattern)
        listing = replace(listing, subjects=people, notes=[*listing.notes, *notes])
    return dataset, _with_absent(listing, study.skip_missing)


def refusal(dataset: Dataset, listing: Listing) -> InputError:
    return InputError(f"dataset {dataset.name}: " + "\n  ".join(listing.problems))


def _with_absent(listing: Listing, skip: bool) -> Listing:
    if not listing.absent:
        return listing
    count = f"{len(listing.absent)} of {len(listing.absent) + len(listing.files)} listed images are missing"
    if skip and listing.files:
        return replace(listing, notes=[*listing.notes, f"{count}, and are left out: {some(listing.absent, 3)}."])
    problem = f"{count}: {some(listing.absent, 10)}" + ". --skip-missing leaves them out" * bool(listing.files)
    options = {"skip_missing": True} if listing.files else {}
    return replace(listing, problems=[*listing.problems, problem], options=listing.options or options)


def _check_names(listing: Listing) -> None:
    """Python keeps the bytes of a name that is not UTF-8 as lone surrogates, which cannot be stored or printed."""
    if odd := [name for name in map(str, listing.files) if re.search("[\udc80-\udcff]", name)]:
        shown = [os.fsencode(name).decode(errors="backslashreplace") for name in odd]
        raise InputError(f"{len(odd)} file names are not UTF-8: {some(shown, 3)}. Rename them")


def _told(dataset: Dataset, study: Study) -> Dataset:
    """With what the study says of its columns and folders."""
    columns: dict[str, Any] = {}
    for name, header in (
        (name.strip(), header.strip()) for name, _, header in (i.partition("=") for i in study.column)
    ):
        if not name or not header:
            raise InputError("write --column as NAME=HEADER, such as --column subject=MRN")
        if name.casefold() == "file":
            columns["file"] = [*columns.get("file", ()), header]
        elif name.casefold() in map(str.casefold, columns):
            raise InputError(f"--column gives the same name more than once: {name}. Only file can be repeated")
        elif name.casefold() == "subject" and study.subject_pattern:
            raise InputError("choose one of --column subject=... and --subject-pattern")
        else:
            columns[name] = header
    given = {"columns": columns, "folders": study.folders, "images": study.images}
    told = {key: value for key, value in given.items() if value}
    if told.keys() - dataset.parameters.keys():
        raise InputError(
            f"the layout {dataset.name} is fixed: --column, --folders and --images are for your own folder or table"
        )
    return type(dataset)(**dataset.parameters | told) if told else dataset


def _find(choice: object, registry: Registry) -> Dataset:
    if isinstance(choice, Dataset):
        return choice
    if isinstance(choice, InMemory):
        return of_type([registry.one("dataset", choice)], Dataset)[0]
    text = str(choice)
    classes = [cls for cls in registry.classes("dataset") if issubclass(cls, Dataset)]
    path = expanded(text)
    named = text.partition(":")[0].casefold() in {cls.name for cls in classes}
    if text and path.exists():
        path = archives.unpacked(path) if archives.is_archive(path) else path
        for cls in sorted(classes, key=lambda cls: cls.fallback):
            try:
                recognised = cls.recognises(path)
            except Exception as error:
                registry.problems.append(f"dataset {cls.name} failed to look at {path}: {describe(error)}")
                continue
            if recognised:
                return cls(path=path)
        if not named:
            layouts = [f"{cls.name} ({cls.about()})" for cls in classes if "recognises" in vars(cls)]
            raise InputError(f"{path} is in no known layout:\n  " + "\n  ".join(layouts))
    if not named and (len(path.parts) > 1 or path.suffix):
        raise InputError(f"the dataset {path} does not exist")
    return of_type([registry.one("dataset", text)], Dataset)[0]


def display_name(dataset: Dataset) -> str:
    path = dataset.parameters.get("path")
    if not isinstance(path, Path):
        return str(path) if isinstance(path, InMemory) else dataset.label
    name = path.resolve().name
    return dataset.name if name.casefold() == dataset.name else f"{dataset.name}:{name}"
