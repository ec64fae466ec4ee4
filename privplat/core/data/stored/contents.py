"""All that a file of vectors holds about a study's images."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privplat.core.data.stored import columns, precision
from privplat.core.data.stored.failures import failure_kinds
from privplat.core.data.stored.join import Joined
from privplat.core.engine.keys import digest
from privplat.core.interface.sources import Array
from privplat.errors import some
from privplat.scoring.findings import Finding, finding

MOST_BITS = 2**15
MOST_SCANS = 50
"""More columns than this are scanned in groups."""


@dataclass(frozen=True)
class Contents:
    """Every array has a row for each of the study's images."""

    values: Array
    """The vectors, as float32."""
    bits: Array
    """Of their whole numbers."""
    low_bits: Array
    remainders: Array
    columns: Mapping[str, Array]
    """The features of the file's other columns, by name."""
    names: Array | None
    """The features of its file names, unless they are not shared."""
    order: Array | None
    other_joins: Mapping[str, Array]
    """For each order that the vectors may really be in: the row of `values` that each image would then have."""
    failures: Array
    """0 for a real vector, and otherwise a number that equal failed rows share."""
    rounded: bool
    """Whether `values` lacks bits of their whole numbers."""
    findings: list[Finding]

    @cached_property
    def extras(self) -> list[str]:
        """The digests of what is scored beside `values`. A file that has lost one of these is another release."""
        return [digest(part) for part in (self.bits, self.low_bits, *self.columns.values()) if part.size]


def contents_of(joined: Joined, rows: Sequence[int], files: Sequence[str], subjects: Array) -> Contents:
    """For these rows of the dataset. `files` are all of the dataset's."""
    vectors, source = joined.vectors, joined.source[rows]
    findings, exact = list(joined.findings), vectors.values[source]
    unread, others = list(vectors.left_out), {}
    joined_rows = np.flatnonzero(joined.owners >= 0)
    repeats = joined_rows[joined.source[joined.owners[joined_rows]] != joined_rows]
    copies = np.bincount(joined.owners[joined_rows], minlength=len(files))[joined.owners]
    for name, column in {**vectors.others, "(how often an image is listed)": copies}.items():
        column = np.asarray(column)
        if column[repeats].tobytes() != column[joined.source[joined.owners[repeats]]].tobytes():
            unread.append(f"several values of {name} for one image")
        if (features := columns.features(column[source])) is None:
            unread.append(name)
        elif features.size:
            others[name] = features
    codes = precision.codes(exact)
    if (bits := precision.bits(codes)).shape[1] > MOST_BITS:
        message = f"the vectors hold {bits.shape[1]:,} bits, of which the whole suite can read {MOST_BITS:,}"
        findings.append(finding("not-audited", message, "Share fewer"))
    if unread:
        findings.append(finding("not-audited", f"the file also holds {some(unread)}, which is not audited"))
    failures = failure_kinds(exact, subjects)
    if failed := [files[rows[row]] for row in np.flatnonzero(failures).tolist()]:
        what = "zeros" if not exact[failures > 0].any() else "zeros or one repeated value"
        message = f"{len(failed)} of {len(rows)} vectors are {what}, as after a failed encoding: {some(failed, 3)}"
        findings.append(finding("failed-rows", message))
    names = np.array(vectors.files)[source]
    return Contents(
        values=precision.as_float32(exact),
        bits=bits[:, :MOST_BITS],
        low_bits=precision.low_bits(exact, codes),
        remainders=precision.remainders(exact),
        columns=_grouped(others),
        names=None if "names" in vectors.private else columns.features(names),
        order=None if "order" in vectors.private else source[:, None].astype(np.float32),
        other_joins=_other_joins(joined, np.asarray(rows), files),
        failures=failures,
        rounded=bool((np.abs(codes.astype(np.float64)) > 2**24).any()),
        findings=findings,
    )


def _grouped(others: Mapping[str, Array]) -> dict[str, Array]:
    groups = np.array_split(np.array(list(others), object), min(len(others), MOST_SCANS)) if others else []
    return {some(list(group)): np.hstack([others[name] for name in group]) for group in groups}


def _other_joins(joined: Joined, rows: Array, files: Sequence[str]) -> dict[str, Array]:
    """Names that were sorted apart from their vectors look like no leak at all."""
    listed = np.flatnonzero(joined.found).tolist()
    places, row_at = np.sort(joined.source[listed]), np.full(len(joined.vectors.files), -1)
    row_at[joined.source[rows]] = np.arange(len(rows))
    orders = {
        "the dataset's order": listed,
        "the names' alphabetical order": sorted(listed, key=files.__getitem__),
        "the names' numerical order": sorted(listed, key=lambda row: _numerical(files[row])),
    }
    found: dict[str, Array] = {}
    for name, order in orders.items():
        place = np.zeros(len(files), int)
        place[order] = places
        # A vector that the study leaves out is stood in for by the image's own.
        join = np.where(row_at[place[rows]] < 0, np.arange(len(rows)), row_at[place[rows]])
        if not any(np.array_equal(join, other) for other in (np.arange(len(rows)), *found.values())):
            found[name] = join
    return found


def _numerical(name: str) -> list[Any]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name))]
