"""Scales scans by the range that their values really use. Left nearly flat, they would look well hidden."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from privplat.core.interface.sources import Array
from privplat.errors import some

WHITE = 65535
REACH = 1 / 4
"""A gap of more than this share of a range parts a stray value from the picture."""
TAIL = 1 / 2
"""What lies beyond either end of the bulk is squeezed into at most this share of the bulk's width."""
ENOUGH = 1 / 4
"""Photos that use more of their format's range than this are left as they are."""
FAINT = 1 / 10
"""A picture that is left with less of the range than this has almost no contrast."""
FEW_LEVELS = 8
_MOST_MARKS = 4
_LEAST_PICTURE = 0.15


@dataclass(frozen=True)
class Picture:
    values: Array
    """[H, W, 1] or [H, W, 3], upright, and larger where brighter. NaN is no part of the picture."""
    white: int | None
    """The largest value of the format, where the values run from 0 to that."""
    unit: str
    """How the values are stored, in words. Only values of one unit can be compared."""


@dataclass(frozen=True)
class Scale:
    """The bulk of the values, `low` to `high`, is scaled linearly. Long tails beyond it are squeezed."""

    lowest: float
    low: float
    high: float
    highest: float
    onto: tuple[float, float] = (0, 1)

    def shares(self, values: Array) -> Array:
        """In 0..1."""
        knots = np.array([self.lowest, self.low, self.high, self.highest])
        if self.high == self.low:
            return np.zeros(np.shape(values))
        widths = np.diff(knots).clip(max=np.array([TAIL, 1, TAIL]) * (self.high - self.low))
        heights = np.interp(np.cumsum([0, *widths]), [0, widths.sum()], self.onto)
        return np.nan_to_num(np.interp(values, knots, heights), copy=False)

    def __call__(self, picture: Picture) -> Array:
        tabled = picture.values.dtype.kind == "u"  # A table needs far less memory than a float for each pixel.
        levels = np.arange(int(picture.values.max()) + 1) if tabled else picture.values
        scaled = (self.shares(levels) * WHITE).round().astype(np.uint16)
        return scaled[picture.values] if tabled else scaled

    def alone(self, start: float, width: float) -> "Scale":
        """Onto a part of the output. A blank picture lands in the middle of that."""
        pad = self.high == self.low
        return Scale(self.lowest - pad, self.low - pad, self.high + pad, self.highest + pad, (start, start + width))


@dataclass(frozen=True)
class Range:
    """What one picture uses, but for hot and dead pixels, padding and burned-in labels."""

    scale: Scale
    unit: str
    white: int | None
    photo: bool
    """Whether its format is made to be shown as it is: it has 8 bits, or colour."""
    shaped: bool
    """Whether the bulk shows more than noise."""
    blank: bool
    framed: bool
    """Whether the bulk is that of its middle, which a far brighter or darker banner or border would flatten."""
    marks: tuple[float, ...]
    """The levels of flat shapes far outside the range, which are neither at the border nor pure white."""


@dataclass
class Scaling:
    scales: dict[int, Scale] = field(default_factory=dict)
    """By row. A picture that has none keeps the range of its format."""
    units: dict[str, Scale | None] = field(default_factory=dict)
    """What the usual pictures of each unit got."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def measure(picture: Picture) -> Range:
    # Most sets are photos, for which a coarse look is enough.
    shallow = picture.values.dtype == np.uint8
    raw, smooth, beside = _sample(picture.values, 48 if shallow else 384)
    known = np.isfinite(raw + smooth + beside)
    colour = bool((known & (raw != raw[..., :1])).any())
    edge = np.concatenate([smooth[[0, -1]].ravel(), smooth[:, [0, -1]].ravel()])
    middle = np.zeros(raw.shape, bool)
    middle[tuple(slice(length // 3, length - length // 3) for length in raw.shape[:2])] = True
    raw, smooth, beside, middle = raw[known], smooth[known], beside[known], middle[known]
    if not raw.size:
        return Range(
            Scale(0, 0, 0, 0), picture.unit, picture.white, shallow, shaped=False, blank=True, framed=False, marks=()
        )
    scale, shaped, framed, marks = _used(raw, smooth, beside, edge, middle, picture.white)
    step = float(np.array_equal(raw, raw.round()))
    blank = not shaped and scale.highest - scale.lowest <= FEW_LEVELS * step
    return Range(scale, picture.unit, picture.white, shallow or colour, shaped, blank, framed, tuple(marks))


def alone(picture: Picture) -> Scale | None:
    """The scale of a picture that belongs to no set."""
    return fit([measure(picture)], ["the picture"]).scales.get(0)


def fit(ranges: Sequence[Range], names: Sequence[str], known: Mapping[str, Scale | None] | None = None) -> Scaling:
    """One scale for all pictures of a unit, so that a brighter one stays brighter. `known` is an earlier set's."""
    scaling, units = Scaling(), defaultdict[str, dict[int, Range]](dict)
    for row, one in enumerate(ranges):
        if not known or one.unit not in known:
            units[one.unit][row] = one
        elif scale := known[one.unit]:
            scaling.scales[row] = scale

    def refuse(rows: Sequence[int], cause: str) -> None:
        scaling.problems.append(
            f"{len(rows)} of {len(ranges)} images have almost no contrast, so any defense would seem to hide them "
            f"({some([names[row] for row in rows], 3)}): {cause}"
        )

    blank = {row: one.scale.low for row, one in enumerate(ranges) if one.blank and one.unit in units}
    # Plain images of different tones still tell something.
    if 2 * len(blank) > len(ranges) and np.ptp(np.quantile(list(blank.values()), [0.1, 0.9])) <= FEW_LEVELS:
        refuse(list(blank), "each is one flat tone, but for a little noise. Check how they were exported")
    for unit, members in units.items():
        (shared, odd), scaling.units[unit] = _shared(members), None
        white = next(iter(members.values())).white
        used = shared.high - shared.low
        if white == 255 and 2 * sum(one.framed for one in members.values()) <= len(members):
            used = _levels_used([one.scale for one in members.values()])
        photos = 2 * sum(one.photo for one in members.values()) > len(members)
        if white and (used == 0 or (photos and used > ENOUGH * white)):
            if white == 255 or used == 0:
                continue
            shared, odd = Scale(0, 0, white, white), {}
        else:
            scaling.notes.append(
                f"The {len(members)} images of {unit} values were scaled from the range that they use, "
                f"{shared.lowest:.10g} to {shared.highest:.10g}."
            )
        faint = _faint({row: one for row, one in members.items() if row not in odd}, shared)
        if 4 * len(faint) > len(members):
            refuse(
                list(faint),
                "their values differ far more between files than within each, as when files of different depths or "
                "offsets are stored alike. Bring them to one scale, or audit each kind alone",
            )
        elif strays := [names[row] for row in sorted(odd | faint)]:
            scaling.notes.append(
                f"{len(strays)} images use a range far from the others', and were each scaled alone: {some(strays, 3)}."
            )
        scaling.units[unit] = shared
        scaling.scales |= dict.fromkeys(members, shared) | odd | faint
    return scaling


def _shared(ranges: dict[int, Range]) -> tuple[Scale, dict[int, Scale]]:
    """The scale of a set, and those of the few odd pictures that would flatten the rest."""
    scales = {row: one.scale for row, one in ranges.items()}
    spare = (len(scales) + 6) // 10
    low = sorted(one.low for one in scales.values())[spare]
    high = sorted(one.high for one in scales.values())[-1 - spare]
    margin = 2 * (high - low)
    # In the lower or the upper half, since being darker or brighter than the rest may be their secret.
    odd = {row: one.alone(0, 1 / 2) for row, one in scales.items() if one.low < low - margin}
    odd |= {row: one.alone(1 / 2, 1 / 2) for row, one in scales.items() if one.high > high + margin}
    usual = [one for row, one in ranges.items() if row not in odd]
    lowest = -_end([-one.scale.lowest for one in usual], [[-mark for mark in one.marks] for one in usual], -high, -low)
    highest = _end([one.scale.highest for one in usual], [one.marks for one in usual], low, high)
    return Scale(lowest, low, high, highest), odd


def _levels_used(scales: Sequence[Scale]) -> float:
    """The span of all pictures but the rare ones, tails included."""
    spare = _rare(len(scales))
    return sorted(one.highest for one in scales)[-1 - spare] - sorted(one.lowest for one in scales)[spare]


def _rare(count: int) -> int:
    """One file in fifty, from ten files on."""
    return (count + 40) // 50


def _end(ends: Sequence[float], marks: Sequence[Sequence[float]], low: float, high: float) -> float:
    """Where a set's upper tail ends, given each picture's end and marks."""
    # Clipping one level loses nothing, but marks of several levels may be small structures whose brightness tells.
    if len({mark for some_marks in marks for mark in some_marks if mark > high}) > 1:
        ends = [max([end, *some_marks]) for end, some_marks in zip(ends, marks, strict=True)]
    # A flaw in a rare file must not take the room of a long tail from all.
    ends, spare = sorted(ends), _rare(len(ends))
    return max([high, *ends[: len(ends) - spare], *(end for end in ends if end <= high + TAIL * (high - low))])


def _faint(ranges: dict[int, Range], shared: Scale) -> dict[int, Scale]:
    """For each picture that the shared scale would flatten, one that gives it a quarter of the range, at its tone."""
    faint = {}
    for row, one in ranges.items():
        start, stop = shared.shares(np.array([one.scale.lowest, one.scale.highest]))
        if one.shaped and stop - start < FAINT:
            faint[row] = one.scale.alone(start * 3 / 4, 1 / 4)
    return faint


def _sample(values: Array, side: int) -> tuple[Array, Array, Array]:
    """A grid of about `side` pixels each way: as they are, without specks under 2 x 2, and a neighbour of each."""

    def around(length: int) -> list[Array]:
        centres = np.arange(0, length, max(1, length // side))
        return [np.abs(centres - 1) % length, centres, (length - 1 - np.abs(length - 2 - centres)) % length]

    def median(a: Array, b: Array, c: Array) -> Array:
        return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))

    lines = [values[rows] for rows in around(values.shape[0])]
    near = np.array([[line.take(columns, axis=1) for columns in around(values.shape[1])] for line in lines])
    blocks = [near[top : top + 2, left : left + 2] for top in (0, 1) for left in (0, 1)]
    opened = np.max([block.min(axis=(0, 1)) for block in blocks], axis=0)
    closed = np.min([block.max(axis=(0, 1)) for block in blocks], axis=0)
    smooth = median(opened, closed, median(*median(*near)))
    return near[1, 1].astype(float), smooth.astype(float), median(near[0, 1], near[1, 0], near[2, 2]).astype(float)


def _used(
    raw: Array, smooth: Array, beside: Array, edge: Array, middle: Array, white: int | None
) -> tuple[Scale, bool, bool, Array]:
    """The `scale`, `shaped`, `framed` and `marks` of a Range."""

    def around(low: float, high: float) -> tuple[Array, bool]:
        """The bulk, and whether it is shaped: in a picture a pixel is like its neighbours, and in noise it is not."""
        bulk = real & _within(smooth, low, high, 1) & _within(raw, low, high, 2)
        pairs = bulk & _within(beside, low, high, 2)
        return bulk, bool(pairs.any() and (raw - beside)[pairs].var() < 0.6 * (raw[pairs].var() + beside[pairs].var()))

    def without(marks: Array) -> Array:
        rest = ~np.isin(smooth, marks) & ~np.isin(raw, marks)
        return rest | (rest.mean() < _LEAST_PICTURE)  # Otherwise the flat level is the ground of small things.

    real = without(marks := _marks(smooth))
    # The soft edges of white text take many levels, and can cover more than a twentieth of a scan.
    lettered = white == WHITE and raw.max() == WHITE
    low, high = np.quantile(smooth[real], [0.05, 0.75 if lettered else 0.95])
    (bulk, shaped), framed = around(low, high), False
    if bulk.any() and (real & middle).any():
        inner_low, inner_high = np.quantile(smooth[real & middle], [0.05, 0.95])
        if inner_high - inner_low < FAINT * np.ptp(np.quantile(smooth[bulk], [0.005, 0.995])):
            inner, inner_shaped = around(inner_low, inner_high)
            if framed := bool(inner_shaped and inner.mean() > 1 / 3):
                bulk, shaped = inner, True
    surely = np.isin(marks, edge) | (marks == white)
    if not shaped:  # On an empty ground, a flat shape is the picture.
        real = without(marks[surely])
    values, lowest, highest = raw[real], smooth[real].min(), smooth[real].max()
    if not shaped and bulk.any() and _within(np.array([lowest, highest]), raw[bulk].min(), raw[bulk].max(), 1).all():
        # With nothing wider, points are the picture, if there are more than two.
        ordered = np.sort(values)
        lowest, highest = min(lowest, ordered[:3][-1]), max(highest, ordered[-3:][0])
    kept = np.append(values[_within(values, lowest, highest, REACH)], [lowest, highest])
    low, high = np.quantile(raw[bulk], [0.005, 0.995]) if shaped else (kept.min(), kept.max())
    if low == high:
        low, high = kept.min(), kept.max()
    return (
        Scale(float(min(low, kept.min())), float(low), float(high), float(max(high, kept.max()))),
        shaped,
        framed,
        marks[~surely],
    )


def _marks(values: Array) -> Array:
    """The few levels that a wide gap parts from all others: padding, borders and burned-in labels."""
    levels = np.unique(values)
    most = min(_MOST_MARKS, (len(levels) - FEW_LEVELS) // 2)
    if most < 1:
        return levels[:0]
    wide = np.flatnonzero(np.diff(levels) > max(REACH, 1 / (len(levels) - 2 * most - 6)) * np.ptp(levels[most:-most]))
    start, stop = wide[wide < most].max(initial=-1), wide[wide >= len(levels) - 1 - most].min(initial=len(levels))
    return np.concatenate([levels[: start + 1], levels[stop + 1 :]])


def _within(values: Array, low: float, high: float, margin: float) -> Array:
    return (values >= low - margin * (high - low)) & (values <= high + margin * (high - low))
