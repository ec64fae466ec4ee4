"""Joins stored vectors to a dataset's images by file name."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privplat.core.interface.sources import Array, Vectors
from privplat.errors import InputError, some
from privplat.scoring.findings import Finding, finding

_PICTURE_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp|gif|ppm|heic|dcm)$")

MOST_STRAYS = 0.01

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Joined:
    vectors: Vectors
    source: Array
    """For each of the dataset's files, its row of the vectors, or -1."""
    owners: Array
    """For each row of the vectors, its file of the dataset, or -1. An image may have several equal rows."""
    findings: list[Finding]

    @property
    def found(self) -> Array:
        return self.source >= 0


def join(vectors: Vectors, files: Sequence[str], label: str, columns: Collection[str] = ()) -> Joined:
    """Letter case, the kind of slash, leading folders and a missing image suffix make no difference.

    `columns` are the dataset's. One that has strayed among the vectors' own is taken out of them.
    """
    names, values = _checked(vectors, label)
    strayed = np.isin([name.casefold() for name in vectors.header], [name.casefold() for name in columns])
    if strayed.any() and not strayed.all():
        others = {vectors.header[place]: values[:, place] for place in np.flatnonzero(strayed).tolist()}
        vectors, values = replace(vectors, others=others | dict(vectors.others)), values[:, ~strayed]
    listed, stored = _by_last_part(files), _by_last_part(names)
    source, owners = np.full(len(files), -1), np.full(len(names), -1)
    strays, ambiguous, twice, guessed = [], [], [], []
    for last, entries in stored.items():
        images = listed.get(last, [])
        exact = {files[row]: row for row, _ in images}
        by_tail: dict[Parts, list[int]] = defaultdict(list)
        by_path: dict[Parts, list[int]] = defaultdict(list)
        for row, parts in images:
            by_path[parts].append(row)
            for start in range(len(parts)):
                by_tail[parts[start:]].append(row)
        for number, parts in entries:
            within = (by_path[parts[start:]] for start in range(len(parts)) if parts[start:] in by_path)
            rows = [exact[names[number]]] if names[number] in exact else next(within, by_tail.get(parts, []))
            if not rows and len(images) == len(entries) == 1:  # Other folders, but no other file of that name.
                rows = [images[0][0]]
                guessed.append(f"{names[number]} = {files[rows[0]]}")
            if not rows:
                strays.append(names[number])
            elif len(rows) > 1:
                ambiguous.append(f"{names[number]} ({some([files[row] for row in rows], 2)})")
            elif source[rows[0]] >= 0 and not np.array_equal(values[source[rows[0]]], values[number]):
                twice.append(files[rows[0]])
            else:
                source[rows[0]], owners[number] = number, rows[0]
    if ambiguous:
        raise InputError(f"{label}: some names fit several images, so give their folders too: {some(ambiguous, 3)}")
    if twice:
        raise InputError(f"{label}: some images have two different vectors: {some(twice)}")
    if (source < 0).all():
        raise InputError(f"{label}: none of its names ({some(names, 3)}) is a file of the dataset ({some(files, 3)})")
    findings = []
    if guessed:
        message = f"{len(guessed)} vectors are joined although their folders differ: {some(guessed, 2)}"
        findings.append(finding("uncertain-join", message))
    if strays:
        message = f"{len(strays)} vectors match no file of the dataset, and are not audited: {some(strays, 10)}"
        findings.append(finding("not-joined", message, blocks=len(strays) > MOST_STRAYS * len(names)))
    if bare := [files[row] for row in np.flatnonzero(source < 0).tolist()]:
        message = f"{len(bare)} files of the dataset have no vector, and are left out: {some(bare, 10)}"
        findings.append(finding("not-joined", message))
    return Joined(replace(vectors, files=names, values=values), source, owners, findings)


def _checked(vectors: Vectors, label: str) -> tuple[list[str], Array]:
    names, values = [str(name) for name in vectors.files], np.asarray(vectors.values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{label}: the vectors must be real numbers, not {values.dtype}")
    if values.ndim == 0 or len(values) != len(names) or not values.size:
        raise InputError(f"{label}: it has {len(names)} file names, but vectors of shape {list(values.shape)}")
    values = values.reshape(len(names), -1)
    if uneven := [name for name, column in vectors.others.items() if len(column) != len(names)]:
        raise InputError(f"{label}: {some(uneven)} must have a row for each of its {len(names)} vectors")
    if broken := [names[row] for row in np.flatnonzero(~np.isfinite(values).all(axis=1))]:
        raise InputError(f"{label}: {len(broken)} vectors hold NaN or infinity: {some(broken)}")
    return names, values


def _by_last_part(names: Sequence[str]) -> dict[str, list[tuple[int, Parts]]]:
    groups = defaultdict(list)
    for number, name in enumerate(names):
        path = posixpath.normpath(unicodedata.normalize("NFC", name).strip().replace("\\", "/")).casefold()
        parts = tuple(_PICTURE_SUFFIX.sub("", path).strip("/").split("/"))
        groups[parts[-1]].append((number, parts))
    return groups
