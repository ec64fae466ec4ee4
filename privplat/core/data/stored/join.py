"""Joins stored vectors, or copies of images, to a dataset's images by file name."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from privplat.core.data.names import Index, part_named, parts_of
from privplat.core.interface.classes import Stored
from privplat.core.interface.sources import Array, Copies, Listing, Vectors
from privplat.errors import ContractError, InputError, PrivplatError, describe, some
from privplat.scoring.findings import Finding, naming

MOST_STRAYS = 0.01

R = TypeVar("R", Vectors, Copies)


@dataclass(frozen=True)
class Joined(Generic[R]):
    release: R
    names: list[str]
    """Of its rows."""
    source: Array
    """For each of the dataset's files, its row of the release, or -1."""
    owners: Array
    """For each row of the release, its file of the dataset, or -1. An image may have several equal vectors."""
    findings: list[Finding]

    @property
    def found(self) -> Array:
        return self.source >= 0


def read(stored: Stored, listing: Listing) -> Joined[Vectors] | Joined[Copies]:
    try:
        release = stored.read()
    except PrivplatError:
        raise
    except Exception as error:
        raise InputError(f"{stored.label} could not be read: {describe(error)}") from error
    if isinstance(release, Copies):
        return join_copies(release, listing, stored.label)
    if not isinstance(release, Vectors):
        raise ContractError(f"{stored.label}: read() must return Vectors or Copies, not {type(release).__name__}")
    return join_vectors(release, listing, stored.label)


def join_vectors(vectors: Vectors, listing: Listing, label: str) -> Joined[Vectors]:
    """A column of the dataset's that has strayed among the vectors' own is taken out of them."""
    vectors, names = _named(vectors, len(np.atleast_1d(vectors.values)), listing, label)
    values = _checked(vectors, names, label)
    strayed = np.isin([name.casefold() for name in vectors.header], [name.casefold() for name in listing.labels])
    if strayed.any() and not strayed.all():
        others = {vectors.header[place]: values[:, place] for place in np.flatnonzero(strayed).tolist()}
        header = [name for name, gone in zip(vectors.header, strayed, strict=True) if not gone]
        vectors, values = replace(vectors, others=others | dict(vectors.others), header=header), values[:, ~strayed]
    matched = _match(
        names, listing.files, label, ("vector", "vectors"), lambda a, b: np.array_equal(values[a], values[b])
    )
    return Joined(replace(vectors, values=values), names, *matched)


def join_copies(copies: Copies, listing: Listing, label: str) -> Joined[Copies]:
    if listing.images is None:
        raise InputError(f"{label} needs the original images, and none of the dataset's files exists. Give --images")
    copies, names = _named(copies, len(copies.images), listing, label)
    if len(names) != len(copies.images):
        raise ContractError(f"{label}: it has {len(names)} file names, but {len(copies.images)} images")
    joined = Joined(copies, names, *_match(names, listing.files, label, ("copy", "copies"), lambda a, b: False))
    bare = [listing.files[row] for row in np.flatnonzero(~joined.found).tolist()]
    if Index(bare).unmarked(names) != names:
        raise InputError(
            f"{label}: the dataset holds the copies too, such as {names[0]}, and takes them for originals. "
            "Move them to a folder of their own, or list the originals in a table"
        )
    return joined


def _named(release: R, count: int, listing: Listing, label: str) -> tuple[R, list[str]]:
    """A wrong order would look like no leak at all, so rows without names join only where the order is plain."""
    if release.files is not None:
        return release, [str(name) for name in release.files]
    if not listing.in_table_order or count != len(listing.files):
        raise InputError(
            f"{label} has {count} rows and no file names, so the dataset must be a table with one image in each of as "
            f"many rows. It has {len(listing.files)} images. Give the names, as in privplat.Vectors(files, values)"
        )
    return replace(release, private=[*release.private, "names"]), list(listing.files)


def _match(
    names: Sequence[str], files: Sequence[str], label: str, nouns: tuple[str, str], equal: Callable[[int, int], bool]
) -> tuple[Array, Array, list[Finding]]:
    """`equal` tells whether two rows of the release may stand for one image."""
    (one, many), index = nouns, Index(files)
    plain = index.unmarked(names)
    stems = Counter(parts_of(name)[-1] for name in plain)
    source, owners = np.full(len(files), -1), np.full(len(names), -1)
    strays, ambiguous, twice, guessed = [], [], [], []
    for number, (name, sought) in enumerate(zip(names, plain, strict=True)):
        rows = index.fitting(sought)
        if not rows and stems[stem := parts_of(sought)[-1]] == len(index.with_stem(stem)) == 1:
            rows = index.with_stem(stem)  # Other folders, but no other file of that name.
            guessed.append(f"{name} = {files[rows[0]]}")
        elif len(rows) == 1 and sought != name and _may_be_another(name, sought):
            guessed.append(f"{name} = {files[rows[0]]}")
        if not rows:
            strays.append(name)
        elif len(rows) > 1:
            ambiguous.append(f"{name} ({some([files[row] for row in rows], 2)})")
        elif source[rows[0]] >= 0 and not equal(source[rows[0]], number):
            twice.append(" and ".join(dict.fromkeys([names[source.item(rows[0])], name])))
        else:
            source[rows[0]], owners[number] = number, rows[0]
    if ambiguous:
        raise InputError(f"{label}: some names fit several images, so give their folders too: {some(ambiguous, 3)}")
    if twice:
        remedy = ". Leave only what you share in the folder, or add a pattern such as only=*_anonymized.*" * (
            one == "copy"
        )
        raise InputError(f"{label}: some images have two different {many}: {some(twice, 3)}{remedy}")
    if (source < 0).all():
        raise InputError(f"{label}: none of its names ({some(names, 3)}) is a file of the dataset ({some(files, 3)})")
    findings = []
    if guessed:
        findings.append(naming("uncertain-join", f"{many} are joined although their folders or names differ", guessed))
    if strays:
        what = f"{many} match no file of the dataset, and are not audited"
        findings.append(naming("not-joined", what, strays, blocks=len(strays) > MOST_STRAYS * len(names)))
    if bare := [files[row] for row in np.flatnonzero(source < 0).tolist()]:
        findings.append(naming("not-joined", f"files of the dataset have no {one}, and are left out", bare))
    return source, owners, findings


def _may_be_another(name: str, unmarked: str) -> bool:
    """As `frame_7` and `7_val` may be other images than `7`."""
    stem, plain = parts_of(name)[-1], parts_of(unmarked)[-1]
    return (plain.isdecimal() and not stem.startswith(plain)) or part_named(stem) != part_named(plain)


def _checked(vectors: Vectors, names: Sequence[str], label: str) -> Array:
    values = np.asarray(vectors.values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{label}: the vectors must be real numbers, not {values.dtype}")
    if values.ndim == 0 or len(values) != len(names) or not values.size:
        raise InputError(f"{label}: it has {len(names)} file names, but vectors of shape {list(values.shape)}")
    values = values.reshape(len(names), -1)
    if uneven := [name for name, column in vectors.others.items() if len(column) != len(names)]:
        raise InputError(f"{label}: {some(uneven)} must have a row for each of its {len(names)} vectors")
    if broken := [names[row] for row in np.flatnonzero(~np.isfinite(values).all(axis=1)).tolist()]:
        raise InputError(f"{label}: {len(broken)} vectors hold NaN or infinity: {some(broken)}")
    return values
