"""Learning from several releases of each of the attacker's images, where the defense is random."""

import math
from dataclasses import replace

import numpy as np

from privplat.core.interface.data import Examples, Rows, Task

DRAWS = 4
"""What the built-in attackers ask for, as `fresh_draws`."""
MOST_ROWS = 8000
"""Beyond so many, more of the same people adds little to a shallow attacker but time."""


def with_fresh_draws(task: Task, most_rows: int | None = MOST_ROWS) -> Task:
    """The attacker's own data once more for each fresh draw, as far as `most_rows` allows."""
    count = len(task.learn_release)
    fresh = task.fresh[: None if most_rows is None else max(0, most_rows // count - 1)]
    if not fresh:
        return task
    rows, learn = np.tile(np.arange(count), 1 + len(fresh)), task.learn
    labels = {name: column[rows] for name, column in learn.labels.items()}
    learn = replace(learn, images=learn.images.take(rows), subjects=learn.subjects[rows], labels=labels)
    return replace(task, learn=learn, learn_release=Rows.joined([task.learn_release, *fresh]), fresh=())


def on_releases(task: Task, epochs: int) -> tuple[Examples, int]:
    """For a network: examples whose images are the releases, and the epochs on them that take about as many steps."""
    more = with_fresh_draws(replace(task, learn=replace(task.learn, images=task.learn_release)), None)
    examples = replace(more.learn, images=more.learn_release, hide=(task.target,))
    return examples, math.ceil(epochs / (1 + len(task.fresh)))
