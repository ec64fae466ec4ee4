"""All that a file of vectors holds about a study's images."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privplat.core.data.stored import columns, precision
from privplat.core.data.stored.contents import Contents, grouped
from privplat.core.data.stored.failures import failure_kinds
from privplat.core.data.stored.join import Joined
from privplat.core.interface.sources import Array, Vectors
from privplat.errors import some
from privplat.scoring.findings import finding, naming

MOST_BITS = 2**15


@dataclass(frozen=True)
class VectorContents(Contents):
    values: Array
    """The vectors, as float32."""
    header: Sequence[str]
    bits: Array
    """Of their whole numbers."""
    low_bits: Array
    remainders: Array
    order: Array | None
    other_joins: Mapping[str, Array]
    """For each order that the vectors may really be in: the row of `values` that each image would then have."""
    failures: Array
    """0 for a real vector, and otherwise a number that equal failed rows share."""
    rounded: bool
    """Whether `values` lacks bits of their whole numbers."""
    moved: bool
    """Whether a column of `values` had to be centred or scaled to fit float32."""

    def _scored(self) -> list[Array]:
        return [self.bits, self.low_bits, *self.columns.values()]


def contents_of(joined: Joined[Vectors], rows: Sequence[int], files: Sequence[str], subjects: Array) -> VectorContents:
    """For these rows of the dataset. `files` are all of the dataset's."""
    vectors, source = joined.release, joined.source[rows]
    findings, exact = list(joined.findings), vectors.values[source]
    if "columns" in vectors.private:
        vectors = replace(vectors, others={}, left_out=())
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
        what = f"of {len(rows)} vectors are {what}, as after a failed encoding"
        findings.append(naming("failed-rows", what, failed, shown=3))
    names, values = np.array(joined.names)[source], precision.as_float32(exact)
    with np.errstate(over="ignore"):
        moved = not np.array_equal(values, exact.astype(np.float32, copy=False))
    return VectorContents(
        values=values,
        header=vectors.header,
        moved=moved,
        bits=bits[:, :MOST_BITS],
        low_bits=precision.low_bits(exact, codes),
        remainders=precision.remainders(exact),
        columns=grouped(others),
        names=None if "names" in vectors.private else columns.features(names),
        order=None if "order" in vectors.private else source[:, None].astype(np.float32),
        other_joins=_other_joins(joined, np.asarray(rows), files),
        failures=failures,
        rounded=bool((np.abs(codes.astype(np.float64)) > 2**24).any()),
        findings=findings,
    )


def _other_joins(joined: Joined[Vectors], rows: Array, files: Sequence[str]) -> dict[str, Array]:
    """Names that were sorted apart from their vectors look like no leak at all."""
    listed = np.flatnonzero(joined.found).tolist()
    places, row_at = np.sort(joined.source[listed]), np.full(len(joined.names), -1)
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
        join = row_at[place[rows]]
        # A spare one stands in for a vector that the study leaves out. The image's own would tell in any order.
        join[join < 0] = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(rows)), join))
        if not any(np.array_equal(join, other) for other in (np.arange(len(rows)), *found.values())):
            found[name] = join
    return found


def _numerical(name: str) -> list[Any]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name))]
