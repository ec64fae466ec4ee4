"""The search over stages: a fixed code, and a pose for each image before or after it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from privplat.core.interface.data import Array
from privplat.errors import NotApplicable
from privplat.toolkit.decoding.arrays import Stage, flat, shrunk, unit
from privplat.toolkit.decoding.codes import EXACT, Pairs, Plan, best_code, chosen_images, is_pointwise
from privplat.toolkit.decoding.hidden_poses import poses_by_counts, previews, registration
from privplat.toolkit.decoding.poses import Aligner, Pose, by_angle, by_shift, by_turn, misfit
from privplat.toolkit.decoding.readings import unpacked
from privplat.toolkit.decoding.upright import Upright
from privplat.toolkit.decoding.values import affine

SMALLEST_SIDE = 8
"""Of a picture whose pose is looked for."""
TRIAL_ROWS = 8


def decoder(pairs: Pairs, query: Stage, to_beat: float) -> Stage | None:
    """The stages with the lowest error on the held-out rows, if that is below `to_beat`."""
    exact, plans = EXACT * pairs.error(pairs.mean()[None]), []
    for plan in _plans(pairs, query, to_beat):
        plans.append(plan)
        if plan.error <= exact:
            break
    best = None
    for plan in sorted(plans, key=lambda plan: plan.error)[:3]:
        if plan.error >= to_beat * (1 if best is None else 0.8):
            break
        decode = _chained(plan.fit())
        if (error := pairs.error(decode(pairs.release[-pairs.held :]))) < to_beat:
            best, to_beat = decode, error
    return best


def _plans(pairs: Pairs, query: Stage, to_beat: float) -> Iterator[Plan]:
    release, shape = pairs.release, pairs.pictures.shape[1:]
    yield (code := best_code(pairs))
    if release.dtype != np.uint8 and np.abs(release[:16]).max() > 256 and not (release[:16] % 1).any():
        yield _after(unpacked, pairs)
    if shape[-1] >= SMALLEST_SIDE and release.shape[1] == pairs.pictures[0].size:
        yield from _visible_poses(pairs)
        if (poses := poses_by_counts(release, pairs.pictures)) and len(set(poses)) > 1:
            yield _before_code(pairs, poses)
        if release.dtype == np.uint8 and (register := registration(release.reshape(-1, *shape))):
            yield _after(register, pairs)
    try:
        if code.error < to_beat or is_pointwise(query, shape):
            images = chosen_images(shape)
            more = np.concatenate([query(images), release]), np.concatenate([images, pairs.pictures])
            yield best_code(Pairs(*more, pairs.held), chosen=True)
    except NotApplicable:  # The defense cannot be run.
        return


def _after(first: Stage, pairs: Pairs) -> Plan:
    code = best_code(replace(pairs, release=first(pairs.release)))
    return Plan(code.error, lambda: [first, *code.fit()])


def _visible_poses(pairs: Pairs) -> Iterator[Plan]:
    """Aligns previews with their originals. A preview is then set upright as it is, or gives way to a learned code."""
    few = pairs.release[:TRIAL_ROWS]
    seen = [(preview, shown) for preview in previews(pairs.release, pairs.pictures) if _smooth(shown := preview(few))]
    if not seen:
        return
    preview, shown = min(seen, key=lambda one: _best_aligner(one[1], pairs.pictures, 32)[0])
    error, align = _best_aligner(shown, pairs.pictures, 64)
    if align is None or error > 0.8:
        return
    shown = preview(pairs.release)
    poses = [align(one, original) for one, original in zip(shown, pairs.pictures, strict=True)]
    yield _before_code(pairs, poses)

    def fit() -> list[Stage]:
        upright = Upright(pairs.learn(shown), poses[: -pairs.held])
        known = [pose.undo(one.astype(np.float32)) for pose, one in zip(poses[:64], pairs.learn(shown), strict=False)]
        known = np.where(np.isnan(known), upright.mean, known)
        line = affine(known.reshape(-1, 1)[::97], pairs.pictures[: len(known)].reshape(-1, 1)[::97])
        return [preview, upright, lambda rows: line(flat(rows)).reshape(rows.shape)]

    yield Plan(error * float(flat(pairs.pictures[:TRIAL_ROWS]).var(1).mean()), fit)


def _smooth(shown: Array) -> bool:
    return all(float(unit(one[..., 1:, :].ravel()) @ unit(one[..., :-1, :].ravel())) > 0.1 for one in [shown[:2]])


def _best_aligner(shown: Array, pictures: Array, side: int) -> tuple[float, Aligner | None]:
    """The simplest kind of pose that fits about as well as any, with its misfit. None stands for no pose."""
    small = [(shrunk(one, side), shrunk(original, side)) for one, original in zip(shown, pictures, strict=False)]
    best: tuple[float, Aligner | None] = float(np.mean([misfit(Pose(), *pair) for pair in small])), None
    for align in (by_turn, by_shift, by_angle):
        if (error := float(np.mean([misfit(align(*pair), *pair) for pair in small]))) < 0.85 * best[0] - 1e-4:
            best = error, align
    return best


def _before_code(pairs: Pairs, poses: Sequence[Pose]) -> Plan:
    """Learns the code from the originals in their poses, and then to undo the poses."""
    posed = np.stack(
        [np.rint(pose.apply(one)).astype(np.uint8) for pose, one in zip(poses, pairs.pictures, strict=True)]
    )
    code = best_code(replace(pairs, pictures=posed))

    def fit() -> list[Stage]:
        decode = _chained(code.fit())
        return [decode, Upright(decode(pairs.learn(pairs.release)), poses[: -pairs.held])]

    return Plan(code.error, fit)


def _chained(stages: Sequence[Stage]) -> Stage:
    return lambda release: reduce(lambda rows, stage: stage(rows), stages, release)
