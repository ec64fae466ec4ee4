"""Finds the dataset that a study names, and lists it."""

import os
import re
from pathlib import Path

from privplat.core.config.registry import Registry, of_type
from privplat.core.config.study import Study
from privplat.core.data import archives
from privplat.core.interface.classes import Dataset
from privplat.core.interface.plugin import expanded
from privplat.core.interface.sources import Listing, check_listing
from privplat.errors import InputError, PrivplatError, describe, some


def load_listing(study: Study, registry: Registry, despite_problems: bool = False) -> tuple[Dataset, Listing]:
    dataset = _told(_find(study.dataset, registry), study)
    try:
        listing = dataset.load()
        if getattr(listing, "problems", None) and not (despite_problems and listing.files):
            raise InputError("\n  ".join(listing.problems))
        check_listing(listing)
        _check_names(listing)
    except PrivplatError as error:
        raise InputError(f"dataset {dataset.name}: {describe(error)}") from None
    except Exception as error:
        raise InputError(f"dataset {dataset.name} could not be loaded: {describe(error)}") from error
    return dataset, listing


def _check_names(listing: Listing) -> None:
    """Python keeps the bytes of a name that is not UTF-8 as lone surrogates, which cannot be stored or printed."""
    if odd := [name for name in map(str, listing.files) if re.search("[\udc80-\udcff]", name)]:
        shown = [os.fsencode(name).decode(errors="backslashreplace") for name in odd]
        raise InputError(f"{len(odd)} file names are not UTF-8: {some(shown, 3)}. Rename them")


def _told(dataset: Dataset, study: Study) -> Dataset:
    """With what the study says of its columns and folders."""
    columns = {name.strip(): header.strip() for name, _, header in (item.partition("=") for item in study.column)}
    if not all(columns) or not all(columns.values()):
        raise InputError("write --column as NAME=HEADER, such as --column subject=MRN")
    if len({name.casefold() for name in columns}) < len(study.column):
        raise InputError("--column gives the same name more than once")
    told = {key: value for key, value in {"columns": columns, "folders": study.folders}.items() if value}
    if told.keys() - dataset.parameters.keys():
        raise InputError(f"the layout {dataset.name} is fixed: --column and --folders are for a folder of your own")
    return type(dataset)(**dataset.parameters | told) if told else dataset


def _find(choice: object, registry: Registry) -> Dataset:
    if isinstance(choice, Dataset):
        return choice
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
        return dataset.label
    name = path.resolve().name
    return dataset.name if name.casefold() == dataset.name else f"{dataset.name}:{name}"
