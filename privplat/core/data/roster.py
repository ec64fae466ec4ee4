"""Checks that a dataset is the one that a named study was fixed on."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from privplat.core.config.named import FOLDER, NamedStudy
from privplat.core.data.labels import clean_label
from privplat.core.engine.keys import digest
from privplat.core.interface.sources import Listing
from privplat.errors import InputError


def rows_of(study: NamedStudy, listing: Listing) -> list[int]:
    """The dataset's rows that the study is made of, once they are known to be the right ones."""
    stems = [str(PurePosixPath(file).with_suffix("")) for file in listing.files]
    chosen = FOLDER / f"{study.name}.txt"
    wanted = set(chosen.read_text().split() if chosen.is_file() else stems)
    rows = sorted((row for row, stem in enumerate(stems) if stem in wanted), key=stems.__getitem__)
    if len(rows) < len(wanted):
        raise InputError(f"{study.name} needs {study.data}, and {len(wanted) - len(rows)} of its images are missing")
    names = {name.casefold() for role in ("hide", "keep", "unseen") for name in study.fixed.get(role, ())}
    labels = {name.casefold(): column for name, column in listing.labels.items() if name.casefold() in names}
    if roster(rows, stems, listing.subjects, labels) != study.roster:
        raise InputError(f"{study.name} needs {study.data}. This dataset has other files, subjects or labels")
    return rows


def roster(
    rows: Sequence[int], stems: Sequence[str], subjects: Sequence[str] | None, labels: Mapping[str, Sequence[Any]]
) -> str:
    columns = [stems, subjects or stems, *(labels[name] for name in sorted(labels))]
    return digest([[clean_label(column[row]) for row in rows] for column in columns])[:16]
