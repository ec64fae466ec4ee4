"""The XGBoost member of the attribute family."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
import torch  # Before XGBoost: on macOS, torch crashes if XGBoost's OpenMP runtime was loaded before its own.
from threadpoolctl import threadpool_limits

from privplat import Attack, hookimpl
from privplat.toolkit.classifiers import Grid, GridSearched, Settings, balanced
from privplat.toolkit.columns import telling_columns

COLUMNS, SEARCH_COLUMNS = 256, 96


class Boosting(GridSearched):
    """Gradient-boosted trees."""

    variant = "xgboost"
    from_paper = True
    costly = True
    grid: ClassVar[Grid] = {"max_depth": [2, 5], "min_child_weight": [0.5, 5]}

    def answers(
        self, candidates: list[Settings], own: np.ndarray, labels: np.ndarray, unseen: np.ndarray, final: bool
    ) -> Iterator[np.ndarray]:
        import xgboost

        classes, rounds = labels.max() + 1, 100 if final else 40
        columns = telling_columns(own, np.eye(classes)[labels], COLUMNS if final else SEARCH_COLUMNS)
        # On macOS, XGBoost's threads crash beside torch's OpenMP runtime. One thread grows the same trees.
        threads = 1 if sys.platform == "darwin" else torch.get_num_threads()
        fixed: dict[str, Any] = {"eta": 10 / rounds, "colsample_bynode": 0.5, "max_bin": 32, "nthread": threads}
        fixed |= {"objective": "multi:softprob", "num_class": classes} if classes > 2 else {"objective": "reg:logistic"}
        # Its own setting does not reach all the code that reads the data.
        with threadpool_limits(1, "openmp") if sys.platform == "darwin" else nullcontext():
            data = xgboost.QuantileDMatrix(
                own[:, columns], labels, weight=balanced(labels), max_bin=32, nthread=threads
            )
            models = [xgboost.train(fixed | one | {"seed": self.context.seed}, data, rounds) for one in candidates]
            found = [model.inplace_predict(unseen[:, columns]) for model in models]
        return (one if classes > 2 else np.column_stack([1 - one, one]) for one in found)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Boosting]
