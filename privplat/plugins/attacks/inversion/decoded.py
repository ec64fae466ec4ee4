"""Undoes simple encodings of the picture: moved bits, sums, keys, tables, permutations, and turns."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task
from privplat.plugins.attacks.inversion.linear import LinearInverse
from privplat.toolkit.batches import batches, each
from privplat.toolkit.decoding.arrays import Stage, flat, sample, squared_error
from privplat.toolkit.decoding.codes import Pairs
from privplat.toolkit.decoding.search import decoder
from privplat.toolkit.decoding.values import affine
from privplat.toolkit.linear import Ridge, Scaler, subject_folds
from privplat.toolkit.principal import Span

FEWEST_ROWS, MOST_ROWS, MOST_NUMBERS = 10, 1024, 2**25
"""How much it learns from. A simple encoding shows in few rows."""
CLOSE = 0.01
"""An error below this share of the mean image's leaves nothing worth undoing."""


class Decoded(Attack):
    """Searches for an exact or nearly exact inverse, and gives up unless that beats the release as it stands."""

    name = "inversion"
    variant = "decoded"
    targets = ("pixels",)
    specialist = True
    utility = False

    def guess(self, task: Task) -> Tensor:
        rows = _rows_by_subject(task, self.context.seed)
        if len(rows) < FEWEST_ROWS:
            raise NotApplicable
        images, kind, device = task.learn.images, task.victims.kind, task.victims.device
        pairs = Pairs(
            _read(task.learn_release, rows), _read(images, rows).reshape(-1, *images.shape[1:]), len(rows) // 5
        )
        floor = pairs.floor()
        to_beat = _error_to_beat(pairs, floor, kind)

        def query(pictures: NDArray[np.uint8]) -> NDArray[np.generic]:
            parts = batches(Rows(pictures, device), 32)
            return np.concatenate([_numbers(task.query(part)) for part in parts])

        decode = decoder(pairs, query, to_beat) if to_beat > 0 else None
        if decode is None:
            raise NotApplicable

        def decoded(release: Tensor) -> Tensor:
            return torch.from_numpy(decode(_numbers(release)) / 255).to(device).float().clamp(0, 1)

        learn, held = rows[: -pairs.held], rows[-pairs.held :]
        guesses = each(decoded, task.learn_release.take(held), size=32)
        if (error := _error(guesses, images[held])) * 255**2 > CLOSE * floor / 2:
            own = each(decoded, task.learn_release.take(learn), size=32)
            linear = LinearInverse(own, images.take(learn), task.learn.subjects[learn], self.context.seed)
            if _error(linear.guess(guesses), images[held]) < error:
                return each(lambda batch: linear.guess(decoded(batch)), task.victims, size=32)
        return each(decoded, task.victims, size=32)


def _error(guess: Tensor, truth: Tensor) -> float:
    return (guess - truth).square().mean().item()


def _rows_by_subject(task: Task, seed: int) -> NDArray[np.intp]:
    """Subjects in random order, so that the last rows, which are held out, are of other people than the first."""
    _, subject = np.unique(task.learn.subjects, return_inverse=True)
    draws = np.random.default_rng(seed)
    width = max(int(np.prod(rows.shape[1:])) for rows in (task.learn.images, task.learn_release))
    order = np.lexsort((draws.random(len(subject)), draws.permutation(len(subject))[subject]))
    return order[: min(MOST_ROWS, max(64, MOST_NUMBERS // width))]


def _numbers(rows: Tensor) -> NDArray[np.generic]:
    """[N, D]: vectors as they are, and images as bytes."""
    return (rows if rows.ndim == 2 else (rows * 255).round_().byte().flatten(1)).cpu().numpy()


def _read(data: Rows, rows: NDArray[np.intp]) -> NDArray[np.generic]:
    return np.concatenate([_numbers(batch) for batch in batches(data.take(rows), 32)])


def _error_to_beat(pairs: Pairs, floor: float, kind: str) -> float:
    """Well below the error of the release as it stands, so that shrinking its noise does not count as decoding."""
    some = sample(pairs.pictures[0].size, 4096)
    pixels = flat(pairs.pictures)[:, some]
    own, true = pairs.learn(pixels), pixels[-pairs.held :]
    share, scale = 1.0, max(squared_error(own.mean(0), true), 1e-9)
    if kind == "images":
        values = pairs.release[:, some]
        share = squared_error(affine(pairs.learn(values), own, rising=True)(values[-pairs.held :]), true) / scale
        # A faint picture under a fixed pattern is plain to a straight line, but not to the eye.
        if share < 0.1 and squared_error(values[-pairs.held :], true) > scale:
            return 0.2 * floor
    elif pairs.release.shape[1] < pairs.pictures[0].size / 3:
        share = squared_error(_ridge(pairs.learn(pairs.release), own)(pairs.release[-pairs.held :]), true) / scale
    return (0.8 * min(share, 1) - CLOSE) * floor


def _ridge(release: NDArray[np.generic], pixels: NDArray[np.generic]) -> Stage:
    given, true = (torch.from_numpy(one).float() for one in (release, pixels))
    span = Span(given, Scaler(given))
    ridge = Ridge(span(given), true, subject_folds(np.arange(len(given)) * 5 // len(given), 5, 0))
    return lambda rows: ridge(span(torch.from_numpy(rows))).numpy()
