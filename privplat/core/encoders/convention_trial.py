"""Notices an encoder that is given its pixels in the wrong way: with another convention it tells far more."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.encoders.conventions import Convention
from privplat.core.interface.data import Examples
from privplat.core.interface.sources import Array

SAMPLE, COPIES, FEWEST = 256, 96, 8
THUMBNAIL = 16
PENALTIES = (1e-3, 1e-2, 1e-1, 1, 10)
ERRORS = 3
"""Any gain must be this many times its standard error."""
GAIN, HUGE_GAIN = 0.15, 0.5
SHARPER, SHARP = 1.15, 3
FAR_SHARPER, LIVELIER = 1.5, 10

Encode = Callable[[Tensor, Convention | None], Tensor]


def sample_of(data: Examples, seed: int) -> Examples:
    """Whole subjects at random, with a few images of each."""
    rng = np.random.default_rng(seed)
    place = rng.permutation(data.subjects.max() + 1)[data.subjects]
    order = np.lexsort([rng.random(len(place)), place])
    nth = np.arange(len(order)) - np.searchsorted(place[order], place[order])
    rows = order[nth < max(4, SAMPLE // (place.max() + 1))][:SAMPLE]
    labels = {name: column[rows] for name, column in data.labels.items() if column.dtype.kind == "i"}
    return Examples(data.images.take(rows), data.subjects[rows], labels)


def better(encode: Encode, others: Mapping[str, Convention], sample: Examples, batch: int) -> dict[str, str]:
    """The conventions that tell far more than the present one, the likeliest first, each with its evidence."""
    if len(sample.images) < FEWEST or not others:
        return {}
    read = partial(Reading.of, encode, sample, batch)
    ours, found = read(None), {}
    for name, convention in others.items():
        try:
            theirs = read(convention)
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) or "alloc" in str(error).lower():
                raise
            continue  # An encoder that rejects a convention does not expect it.
        if evidence := next(_gains(ours, theirs, sample.subjects), None):
            found[name] = theirs.sharpness.mean(), evidence
    # Of several that are about as sharp, the plainest comes first.
    best = max((sharpness for sharpness, _ in found.values()), default=0)
    return {name: found[name][1] for name in sorted(found, key=lambda name: found[name][0] * FAR_SHARPER < best)}


@dataclass(frozen=True)
class Reading:
    """What the sample's vectors tell of their images."""

    scores: Mapping[str, Array]
    """For each image, with a mean of 0 for nothing and 1 for all. NaN where the image has no say."""
    sharpness: Array
    """For some images: by how many standard deviations its altered copy is nearer to it than to other images."""
    variation: float
    """How much the vectors differ, relative to their length."""

    @classmethod
    def of(cls, encode: Encode, sample: Examples, batch: int, convention: Convention | None) -> "Reading":
        draws, some = torch.Generator().manual_seed(0), sample.images.take(np.arange(len(sample.images))[:COPIES])
        vectors = torch.cat([encode(part, convention) for part in sample.images.batches(batch)]).cpu().double()
        copies = torch.cat([encode(_altered(part, draws), convention) for part in some.batches(batch)]).cpu().double()
        if not (vectors.isfinite().all() and copies.isfinite().all()):
            raise OverflowError("the encoder gives NaN or infinity")
        pixels = torch.cat([F.adaptive_avg_pool2d(part, THUMBNAIL) for part in sample.images.batches(batch)])
        (scaled,) = _standardised(vectors)
        kernel = scaled @ scaled.T
        kernel /= kernel.diagonal().mean().clamp(min=1e-30)
        same = torch.from_numpy(sample.subjects[:, None] == sample.subjects)
        scores = {}
        for name, labels in sample.labels.items():
            scores[name], known = np.full(len(labels), np.nan), labels >= 0
            if len(np.unique(labels[known])) > 1:
                classes = F.one_hot(torch.from_numpy(labels[known]).long()).double()
                rows = torch.from_numpy(known)
                scores[name][known] = _explained(kernel[rows][:, rows], classes, same[rows][:, rows])
        scores["identity"] = _linked(F.normalize(scaled) @ F.normalize(scaled).T, same)
        scores["pixels"] = _explained(kernel, pixels.flatten(1).cpu().double(), same)
        variation = (vectors - vectors.mean(0)).norm() / vectors.norm().clamp(min=1e-30)
        return cls(scores, _sharpness(vectors[: len(copies)], copies), variation.item())


def _gains(ours: Reading, theirs: Reading, subjects: Array) -> Iterator[str]:
    """A network that is fed wrongly can keep more of the coarse pixels than one fed rightly, but it is less sharp."""
    was, now = max(0.0, ours.sharpness.mean()), theirs.sharpness.mean()
    for name, before in ours.scores.items():
        if (known := ~np.isnan(before)).sum() >= FEWEST:
            before, after = before[known], theirs.scores[name][known]
            low, high = max(0.0, before.mean()), after.mean()
            if high - low > max(GAIN if now >= was else HUGE_GAIN, ERRORS * _error(after - before, subjects[known])):
                yield f"a quick score for {name} rises from {low:.2f} to {high:.2f}"
    stuck = theirs.variation > LIVELIER * ours.variation and now > FAR_SHARPER * was
    clear = now - was > ERRORS * _error(theirs.sharpness - ours.sharpness, subjects[:COPIES])
    if clear and (stuck or now > max(SHARP, SHARPER * was)):
        yield f"an image's altered copy stands out by {now:.1f} standard deviations, up from {was:.1f}"


def _altered(images: Tensor, draws: torch.Generator) -> Tensor:
    """Mirrored or not, slightly cropped, and in another light."""
    side, copies = images.shape[-1], []
    for image, (left, top, mirror, light, *tint) in zip(
        images, torch.rand(len(images), 7, generator=draws).tolist(), strict=True
    ):
        cut = side // 8
        x, y = round(left * cut), round(top * cut)
        crop = F.interpolate(image[None, :, y : y + side - cut, x : x + side - cut], side, mode="bilinear")
        gain = (0.7 + 0.6 * light) * (0.85 + 0.3 * images.new_tensor(tint).view(3, 1, 1))
        copies.append((gain * (crop.flip(3) if mirror < 0.5 else crop)).clamp(0, 1))
    return torch.cat(copies)


def _standardised(*sets: Tensor) -> list[Tensor]:
    """Each about its own mean. A coordinate that moves by rounding alone becomes zero."""
    centred = [one - one.mean(0) for one in sets]
    spread = torch.cat(centred).std(0)
    return [one / spread.where(spread > 1e-7 * sets[0].abs().amax(0), torch.inf) for one in centred]


def _sharpness(vectors: Tensor, copies: Tensor) -> Array:
    vectors, copies = map(F.normalize, _standardised(vectors, copies))
    cosines = vectors @ copies.T
    others = cosines[~torch.eye(len(cosines), dtype=torch.bool)]
    return ((cosines.diagonal() - others.mean()) / others.std().clamp(min=1e-9)).numpy()


def _explained(kernel: Tensor, truth: Tensor, same: Tensor) -> Array:
    """R squared of ridge regression, with each image's own subject left out of the fit."""
    truth, eye = truth - truth.mean(0), torch.eye(len(kernel))

    def errors(penalty: float) -> Tensor:
        inverse = torch.linalg.inv(kernel + 1 + penalty * eye)
        return torch.linalg.solve(inverse * same, inverse @ truth).square().sum(1)

    blind, least = truth.square().sum(1), min(map(errors, PENALTIES), key=lambda one: one.sum().item())
    return ((blind - least) / blind.mean().clamp(min=1e-30)).numpy()


def _linked(cosines: Tensor, same: Tensor) -> Array:
    """2 AUC - 1, for each image's own subject against the others."""
    rows = zip(cosines, same & ~torch.eye(len(same), dtype=torch.bool), ~same, strict=True)
    return torch.stack([(row[own, None] - row[others]).sign().mean() for row, own, others in rows]).numpy()


def _error(values: Array, subjects: Array) -> float:
    """Of their mean, where one subject's values are alike."""
    return float(np.linalg.norm(np.bincount(subjects, values - values.mean())) / len(values))
