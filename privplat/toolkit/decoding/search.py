"""The search over stages: a fixed code, and a pose for each image before or after it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from privplat.core.interface.sources import Array
from privplat.errors import NotApplicable
from privplat.toolkit.decoding.arrays import Stage, chained, flat, most_natural, sample, shrunk, unit
from privplat.toolkit.decoding.codes import EXACT, Pairs, Plan, best_code, chosen_images, is_pointwise
from privplat.toolkit.decoding.exact import exact_codes, same_code
from privplat.toolkit.decoding.hidden_poses import poses_after_code, poses_before_code, registrations, smoothest
from privplat.toolkit.decoding.poses import Aligner, Pose, by_angle, by_shift, by_turn, misfit
from privplat.toolkit.decoding.previews import previews
from privplat.toolkit.decoding.readings import as_it_is, bytes_of
from privplat.toolkit.decoding.upright import Upright
from privplat.toolkit.decoding.values import affine

SMALLEST_SIDE = 8
"""Of a picture whose pose is looked for."""
TRIAL_ROWS = 8


def decoder(pairs: Pairs, query: Stage, to_beat: float) -> Stage | None:
    """The stages with the lowest error on the held-out rows, if that is below `to_beat`."""
    best = None
    for part in [*_images_within(pairs.release[:16], pairs.pictures[0].size), as_it_is]:
        decode, error = _search(replace(pairs, release=part(pairs.release)), chained(query, part), to_beat)
        if decode is not None:
            best, to_beat = chained(part, decode), error
            if error <= 10 * EXACT * pairs.floor():
                break
    return best


def _images_within(release: Array, size: int) -> list[Stage]:
    """Both ends of a vector that is a little wider than an image, starting with that whose values are more alike."""
    ends: list[Stage] = [lambda rows: rows[:, :size], lambda rows: rows[:, -size:]]
    return sorted(ends, key=lambda end: len(np.unique(end(release)))) if size < release.shape[1] <= 1.1 * size else []


def _search(pairs: Pairs, query: Stage, to_beat: float) -> tuple[Stage | None, float]:
    enough = EXACT * pairs.floor()
    hidden = to_beat > 0.4 * pairs.floor()  # A release that shows the picture is worth less searching, and no queries.
    plans = _until(enough, _exact_plans(pairs, hidden))
    promising = len(plans) > 1
    if plans[-1].error > enough:
        plans += _until(enough, _inexact_plans(pairs))
    least = min(plan.error for plan in plans)
    if least > enough and (more := _with_queries(pairs, query, hidden, promising or least < 0.6 * to_beat)):
        plans += _until(enough, _exact_plans(more, hidden))
    decode, error = _best(plans, pairs, to_beat)
    if decode is None or error <= 10 * enough or pairs.pictures.shape[-1] < SMALLEST_SIDE:
        return decode, error
    # A pose that commutes with the code may be left in the decoded pictures.
    rounded = chained(decode, lambda pictures: flat(pictures).clip(0, 255).round().astype(np.uint8))
    decoded = np.concatenate([rounded(part) for part in np.array_split(pairs.release, len(pairs.release) // 8)])
    upright, lower = _best(list(_visible_poses(replace(pairs, release=decoded))), pairs, 0.7 * error, rounded)
    return (upright, lower) if upright else (decode, error)


def _best(plans: list[Plan], pairs: Pairs, to_beat: float, *first: Stage) -> tuple[Stage | None, float]:
    """Fits the plans that promise most, and judges them on the held-out rows."""
    best = None
    for plan in sorted(plans, key=lambda plan: plan.error)[:3]:
        if plan.error >= to_beat * (1 if best is None else 0.7):
            break
        decode = chained(*first, plan.fit())
        if (error := pairs.error(decode(pairs.release[-pairs.held :]))) < to_beat:
            best, to_beat = decode, error
    return best, to_beat


def _until(enough: float, plans: Iterator[Plan]) -> list[Plan]:
    found = []
    for plan in plans:
        found.append(plan)
        if plan.error <= enough:
            break
    return found


def _inexact_plans(pairs: Pairs) -> Iterator[Plan]:
    """Those that need natural pictures, but put up with noise."""
    release, shape = pairs.release, pairs.pictures.shape[1:]
    if (split := bytes_of(release)) and split(release[:1]).size > release.shape[1]:
        yield _stage_then_code(split, pairs)
    if shape[-1] >= SMALLEST_SIDE and release.shape[1] == pairs.pictures[0].size:
        yield from _visible_poses(pairs)
        if release.dtype == np.uint8 and _smoothness(shown := release.reshape(-1, *shape)) < 0.5:
            yield from (_stage_then_code(register, pairs) for register in registrations(shown))


def _exact_plans(pairs: Pairs, hidden: bool) -> Iterator[Plan]:
    """A code alone, and then with poses or keys that can be told exactly. These work on pictures of noise too."""
    yield best_code(pairs)
    if hidden:
        yield from exact_codes(pairs)
    if pairs.pictures.shape[-1] < SMALLEST_SIDE:
        return
    if _vary(poses := poses_before_code(pairs.release, pairs.pictures)):
        yield _code_then_poses(pairs, poses or [])
    if pairs.release.dtype == np.uint8:
        shown = pairs.release.reshape(pairs.pictures.shape)
        if _vary(poses := poses_after_code(shown, pairs.pictures)):
            yield _poses_then_code(pairs, shown, poses or [])
    yield from _several_codes(pairs)


def _several_codes(pairs: Pairs) -> Iterator[Plan]:
    """One of several fixed codes is drawn for each image. A victim's is that which decodes it to a picture."""

    def fitted(rows: Array) -> Stage:
        group = Pairs(pairs.release[rows], pairs.pictures[rows], max(1, len(rows) // 8))
        return (next(exact_codes(group), None) or best_code(group)).fit()

    def decode(release: Array) -> Array:
        return np.stack([most_natural(np.concatenate([code(row[None]) for code in codes]), mean) for row in release])

    if len(groups := same_code(pairs.learn(pairs.release), flat(pairs.learn(pairs.pictures)))) > 1:
        codes, mean = [fitted(rows) for rows in groups], pairs.mean()
        yield from pairs.judged(decode)


def _vary(poses: Sequence[Pose] | None) -> bool:
    return len(set(poses or ())) > 1


def _with_queries(pairs: Pairs, query: Stage, hidden: bool, promising: bool) -> Pairs | None:
    """Chosen images are simply more pairs. They are asked for only if the defense seems to be a code."""
    try:
        if not (promising or (hidden and is_pointwise(query, pairs.pictures.shape[1:]))):
            return None
        images = chosen_images(pairs.pictures.shape[1:])
        release = np.concatenate([query(images), pairs.release])
    except NotApplicable:  # The defense cannot be run.
        return None
    return Pairs(release, np.concatenate([images, pairs.pictures]), pairs.held, len(images))


def _stage_then_code(first: Stage, pairs: Pairs) -> Plan:
    code = best_code(replace(pairs, release=first(pairs.release)))
    return Plan(code.error, lambda: chained(first, code.fit()))


def _poses_then_code(pairs: Pairs, shown: Array, poses: Sequence[Pose]) -> Plan:
    """Learns the code from releases in one pose. A victim's pose is that in which it decodes to a picture."""
    code = best_code(replace(pairs, release=flat(_posed(shown, poses))))
    return Plan(code.error, lambda: smoothest(code.fit(), poses, pairs.mean()))


def _code_then_poses(pairs: Pairs, poses: Sequence[Pose]) -> Plan:
    """Learns the code from the originals in their poses, and then to undo the poses."""
    code, own = best_code(replace(pairs, pictures=_posed(pairs.pictures, poses))), slice(pairs.chosen, -pairs.held)

    def fit() -> Stage:
        decode = code.fit()
        return chained(decode, Upright(decode(pairs.release[own]), poses[own]))

    return Plan(code.error, fit)


def _posed(pictures: Array, poses: Sequence[Pose]) -> Array:
    return np.stack([pose.apply(one).round().astype(np.uint8) for pose, one in zip(poses, pictures, strict=True)])


def _visible_poses(pairs: Pairs) -> Iterator[Plan]:
    """Aligns a preview with the originals. It is then set upright as it is, or gives way to a learned code."""
    few, least, best = pairs.release[:TRIAL_ROWS], 0.8, None
    for preview in previews(pairs.release, pairs.pictures):
        if _smoothness(shown := preview(few)) > 0.1 and (fit := _best_aligner(shown, pairs.pictures, 32))[0] < least:
            least, best = fit[0], preview
    if best is None or (align := _best_aligner(best(few), pairs.pictures, 112)[1]) is None:
        return
    shown = best(pairs.release)
    poses = [align(one, original) for one, original in zip(shown, pairs.pictures, strict=True)]
    if not _vary(poses):
        return
    # A map for each pixel also learns where poses tend to put things, which does not survive undoing them.
    coded = _code_then_poses(pairs, poses)
    yield replace(coded, error=1.3 * coded.error)

    def upright() -> Stage:
        undone = np.stack([pose.undo(one.astype(np.float32)) for pose, one in zip(poses, shown[:32], strict=False)])
        some = (known := np.flatnonzero(~np.isnan(undone)))[sample(len(known), 4096), None]
        line = affine(undone.ravel()[some], pairs.pictures.ravel()[some])
        undo = Upright(pairs.learn(shown), poses[: -pairs.held])
        return chained(best, undo, lambda rows: line(flat(rows)).reshape(rows.shape))

    yield Plan(least * float(flat(pairs.pictures[:TRIAL_ROWS]).var(1).mean()), upright)


def _smoothness(shown: Array) -> float:
    """The correlation of each pixel with the one below it."""
    return float(unit(shown[:2, :, 1:].ravel()) @ unit(shown[:2, :, :-1].ravel()))


def _best_aligner(shown: Array, pictures: Array, side: int) -> tuple[float, Aligner | None]:
    """The simplest kind of pose that fits about as well as any, with its misfit. None stands for no pose."""
    small = [(shrunk(one, side), shrunk(original, side)) for one, original in zip(shown, pictures, strict=False)]
    best: tuple[float, Aligner | None] = float(np.mean([misfit(Pose(), *pair) for pair in small])), None
    for align in (by_turn, by_shift, by_angle):
        if (error := float(np.mean([misfit(align(*pair), *pair) for pair in small]))) < 0.85 * best[0] - 1e-4:
            best = error, align
    return best
