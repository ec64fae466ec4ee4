from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from privplat import Metric, Pairs, Target, hookimpl


class Histogram(Metric):
    """Counts of scores: of genuine and impostor pairs, or of each class's score on its own images and on the others."""

    name = "histogram"
    targets = ("label", "identity", "membership")
    output = "table"

    bins: Annotated[int, Field(ge=2, le=1000)] = 20

    def measure(self, guess: Tensor, truth: Tensor | Pairs) -> Tensor:
        """The truth, and then the scores."""
        first = torch.from_numpy(truth.same) if isinstance(truth, Pairs) else truth
        return torch.column_stack([first.to(guess), guess])

    def table(self, values: NDArray[Any], target: Target) -> dict[str, Any]:
        truth, scores = values[:, 0], values[:, 1:].astype(np.float64)
        probabilities = scores.min() >= 0 and scores.max() <= 1
        edges = np.histogram_bin_edges(scores, self.bins, (0, 1) if probabilities else None)
        groups = {}
        if target.kind != "label":
            no, yes = target.classes or ("impostor", "genuine")
            groups = {yes: scores[truth == 1], no: scores[truth == 0]}
        for index, name in enumerate(() if groups else target.classes):
            groups |= {f"is {name}": scores[truth == index, index], f"not {name}": scores[truth != index, index]}
        counts = {name: np.histogram(group, edges)[0].tolist() for name, group in groups.items()}
        return {"edges": edges.tolist(), "groups": counts}


@hookimpl
def privplat_metrics() -> list[type[Metric]]:
    return [Histogram]
