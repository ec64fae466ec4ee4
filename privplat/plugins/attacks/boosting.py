"""The XGBoost member of the attribute family. It has its own module, since XGBoost needs OpenMP to import."""

import sys
from typing import Any, ClassVar

import torch  # First: on macOS, torch crashes if XGBoost's OpenMP runtime was loaded before its own.
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from privplat import Attack, hookimpl
from privplat.toolkit.classifiers import Grid, GridSearched


class _OneThread(XGBClassifier):
    """On macOS, XGBoost's threads crash beside torch's OpenMP runtime. One thread grows the same trees.

    `n_jobs` alone does not reach the code that reads the data.
    """

    def fit(self, *arguments: Any, **options: Any) -> Any:
        self.set_params(n_jobs=1)
        with threadpool_limits(1, "openmp"):
            return super().fit(*arguments, **options)

    def predict_proba(self, *arguments: Any, **options: Any) -> Any:
        with threadpool_limits(1, "openmp"):
            return super().predict_proba(*arguments, **options)


class Boosting(GridSearched):
    """Gradient-boosted trees."""

    variant = "xgboost"
    from_paper = True
    grid: ClassVar[Grid] = {"max_depth": [2, 5], "min_child_weight": [0.5, 5]}

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        return (_OneThread if sys.platform == "darwin" else XGBClassifier)(
            n_estimators=100,
            learning_rate=0.1,
            colsample_bynode=0.5,
            max_bin=32,
            n_jobs=torch.get_num_threads() if final else 1,
            random_state=self.context.seed,
            **settings,
        )


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Boosting]
