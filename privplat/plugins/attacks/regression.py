"""Attacks that read a quantity from a release. They learn its rank, which no outlier can sway."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt
from torch import Tensor

from privplat import Attack, Examples, Model, Rows, Target, Task, hookimpl
from privplat.plugins.attacks.attribute_images import Components as LabelComponents
from privplat.plugins.attacks.plain import Plain
from privplat.plugins.attacks.pooled import PoolingGuesses, Sources
from privplat.plugins.models.finetuned import MOBILENET, RESNET, RESNET_SIDE, Classifier
from privplat.targets.quantity import PLANTED_GROUPS, Quantity
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.batches import Data, each
from privplat.toolkit.columns import WIDE, Products, telling_columns
from privplat.toolkit.draws import DRAWS, MOST_ROWS, on_releases, with_fresh_draws
from privplat.toolkit.kernels import LANDMARKS, SEARCH_LANDMARKS, nearest
from privplat.toolkit.linear import Scaler, exact_ridge, group_means
from privplat.toolkit.principal import in_own_span
from privplat.toolkit.search import SEARCH_FOLDS, Grid, Settings, race
from privplat.toolkit.views import VIEWS

Array = NDArray[Any]
TREE_COLUMNS = 256


def _numbers(data: Examples, target: Target) -> Array:
    return Quantity().as_numbers(target, data.labels[target.name])[0]


class Regression(Attack):
    name = "regression"
    targets: ClassVar[tuple[str, ...]] = ("quantity",)

    @abstractmethod
    def regress(self, task: Task) -> Array:
        """[M, 2]: each victim's rank and its distance from the middle, both standardised."""

    def guess(self, task: Task) -> Tensor:
        return torch.from_numpy(
            Quantity().as_guess(task.target, task.learn.labels[task.target.name], self.regress(task))
        )


class Searched(Regression):
    """Each of the two numbers gets the settings with the least squared error on held-out subjects."""

    releases: ClassVar[tuple[str, ...]] = ("vectors",)
    grid: ClassVar[Grid]
    costly: ClassVar[bool] = True

    def features(self, task: Task) -> tuple[Data, Data]:
        scale = Scaler(task.learn_release)
        return each(scale.single, task.learn_release), each(scale.single, task.victims)

    def search_folds(self, own: Data) -> int:
        return SEARCH_FOLDS

    def estimator(self, settings: Settings, own: Array, numbers: Array, final: bool) -> Any:
        """An unfitted regressor of two outputs, for this data."""
        raise NotImplementedError

    def predict(self, candidates: list[Settings], own: Data, numbers: Array, unseen: Data, final: bool) -> Array:
        """[candidates, M, 2]"""
        x, new = own[:].cpu().numpy(), unseen[:].cpu().numpy()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*converge")  # The search judges such a fit like any other.
            return np.stack([self.estimator(one, x, numbers, final).fit(x, numbers).predict(new) for one in candidates])

    def regress(self, task: Task) -> Array:
        task = with_fresh_draws(task, MOST_ROWS if task.victims.kind == "vectors" else 0)
        (own, victims), numbers = self.features(task), _numbers(task.learn, task.target)

        def merits(candidates: list[Settings], rows: Array, held: Array) -> Array:
            rest, unseen = (own.take(one) if isinstance(own, Rows) else own[torch.tensor(one)] for one in (rows, held))
            return -np.square(self.predict(candidates, rest, numbers[rows], unseen, final=False) - numbers[held])

        subjects, folds = task.learn.subjects, self.search_folds(own)
        best = race(self.grid, subjects, np.ones(len(subjects)), self.context.seed, merits, self.costly, folds, 2)
        guessed = self.predict(best[: 1 + (best[0] != best[1])], own, numbers, victims, final=True)
        return guessed[[0, -1], :, [0, 1]].T


class Linear(Searched):
    """Ridge regression, on vectors or on pixels."""

    variant = "linear"
    fresh_draws = DRAWS
    releases: ClassVar[tuple[str, ...]] = ("images", "vectors")
    grid: ClassVar[Grid] = {"penalty": [1e3, 100, 10, 1, 0.1, 0.01, 1e-3, 1e-5, 1e-7, 1e-9]}
    costly = False

    def features(self, task: Task) -> tuple[Data, Data]:
        return task.learn_release, task.victims

    def predict(self, candidates: list[Settings], own: Data, numbers: Array, unseen: Data, final: bool) -> Array:
        scale, mean = Scaler(own), numbers.mean(axis=0)
        centred = torch.as_tensor(numbers - mean, device=own.device)
        weights = exact_ridge(own, scale, centred, [one["penalty"] for one in candidates])
        guessed = each(lambda batch: torch.einsum("nd,cdk->nck", scale(batch), weights), unseen)
        return guessed.transpose(0, 1).cpu().numpy() + mean


class PlainQuantity(Plain, Linear):
    """Ridge regression, learned on undefended pixels, or on the vectors before the rest of the chain."""

    releases = ("images", "vectors")

    def guess(self, task: Task) -> Tensor:
        assert task.learn_plain is not None
        return Linear.guess(self, replace(task, learn_release=task.learn_plain))


class Kernel(Searched):
    """Ridge regression with a Gaussian kernel."""

    variant = "kernel"
    grid: ClassVar[Grid] = {"alpha": [3, 0.3, 0.01], "reach": [1, 0.1]}
    costly = False

    def estimator(self, settings: Settings, own: Array, numbers: Array, final: bool) -> Any:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer

        width = own[:, : settings.get("count")].shape[1]
        landmarks = min(len(own), LANDMARKS if final else SEARCH_LANDMARKS)
        kernel = Nystroem(gamma=settings["reach"] / width, n_components=landmarks, random_state=self.context.seed)
        return make_pipeline(
            FunctionTransformer(lambda rows: rows[:, :width].astype(float)), kernel, Ridge(settings["alpha"])
        )


class Components(Kernel):
    """The same on the releases' first principal components, whitened."""

    variant = "components"
    releases = ("images",)
    grid: ClassVar[Grid] = {"alpha": [3, 0.1], "reach": [1], "count": LabelComponents.grid["count"]}

    def features(self, task: Task) -> tuple[Data, Data]:
        return LabelComponents().features(task)


class Forest(Searched):
    """A random forest."""

    variant = "forest"
    grid: ClassVar[Grid] = {"min_samples_leaf": [20, 5, 1]}

    def estimator(self, settings: Settings, own: Array, numbers: Array, final: bool) -> Any:
        from sklearn.ensemble import RandomForestRegressor

        trees = 200 if final else 25
        return RandomForestRegressor(trees, max_features="sqrt", random_state=self.context.seed, **settings)


class Boosting(Searched):
    """Gradient-boosted trees."""

    variant = "boosting"
    grid: ClassVar[Grid] = {"max_depth": [2, 5]}

    def predict(self, candidates: list[Settings], own: Data, numbers: Array, unseen: Data, final: bool) -> Array:
        columns = telling_columns(own[:].cpu().numpy(), numbers, TREE_COLUMNS).tolist()
        return super().predict(candidates, own[:, columns], numbers, unseen[:, columns], final)

    def estimator(self, settings: Settings, own: Array, numbers: Array, final: bool) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor
        from sklearn.multioutput import MultiOutputRegressor

        fixed = {"min_samples_leaf": 3, "max_features": 0.5, "max_bins": 64, "early_stopping": False}
        return MultiOutputRegressor(HistGradientBoostingRegressor(random_state=self.context.seed, **fixed, **settings))


class Neighbours(Searched):
    """The mean of the attacker's nearest releases."""

    variant = "nearest"
    grid: ClassVar[Grid] = {"count": [1, 5, 20, 80], "metric": ["euclidean", "cosine"]}
    costly = False

    def predict(self, candidates: list[Settings], own: Data, numbers: Array, unseen: Data, final: bool) -> Array:
        x, new, most = own[:].cpu().numpy(), unseen[:].cpu().numpy(), max(one["count"] for one in candidates)
        near = {name: nearest(new, x, most, name == "cosine") for name in {one["metric"] for one in candidates}}
        return np.stack([numbers[near[one["metric"]][:, : one["count"]]].mean(axis=1) for one in candidates])


class Perceptron(Searched):
    """A network with one hidden layer."""

    variant = "mlp"
    fresh_draws = DRAWS
    grid: ClassVar[Grid] = {"alpha": [0.01, 3]}

    def features(self, task: Task) -> tuple[Data, Data]:
        own, victims = super().features(task)
        return in_own_span(own[:], victims[:])

    def estimator(self, settings: Settings, own: Array, numbers: Array, final: bool) -> Any:
        from sklearn.neural_network import MLPRegressor

        fixed = {"hidden_layer_sizes": [128], "learning_rate_init": 5e-3, "max_iter": 150, "tol": 1e-3}
        return MLPRegressor(random_state=self.context.seed, **fixed, **settings)


class Quadratic(Searched):
    """Ridge regression on the most telling products of two coordinates, out of all pairs."""

    variant = "quadratic"
    utility = False
    specialist = True
    grid: ClassVar[Grid] = {"pairs": [1, 8, 64]}
    costly = False

    @cached_property
    def _products(self) -> Products:
        return Products()

    def search_folds(self, own: Data) -> int:
        return 1 if own.shape[1] > WIDE else SEARCH_FOLDS

    def predict(self, candidates: list[Settings], own: Data, numbers: Array, unseen: Data, final: bool) -> Array:
        from sklearn.linear_model import Ridge

        x, new = own[:].cpu().numpy(), unseen[:].cpu().numpy()
        products = self._products(x, numbers, new, [one["pairs"] for one in candidates])
        return np.stack([Ridge().fit(known.astype(float), numbers).predict(others) for known, others in products])


class Fifths(Classifier):
    """Logits for the fifth in which the hidden quantity lies. A network learns those sooner than a squared error."""

    name = "fifths"

    def fit(self, data: Examples) -> None:
        target = Target(data.hide[0].name, "label", tuple(map(str, range(PLANTED_GROUPS))))
        fifths = Quantity().planted_groups(data.labels[target.name])
        super().fit(replace(data, labels={target.name: fifths}, hide=(target,)))


def _expected(network: Model, task: Task) -> Array:
    """The mean numbers of each fifth, weighted by its chance."""
    members = np.eye(PLANTED_GROUPS)[Quantity().planted_groups(task.learn.labels[task.target.name])].T
    means = members @ _numbers(task.learn, task.target) / members.sum(axis=1, keepdims=True).clip(1)
    return outputs_of(network.apply, task.victims).double().softmax(1).cpu().numpy() @ means


class Informed(Regression):
    """A network trained on the attacker's released images."""

    variant = "informed"
    releases = ("images",)
    fresh_draws = DRAWS

    backbone: str = RESNET
    epochs: PositiveInt = Fifths.epochs
    size: PositiveInt | None = RESNET_SIDE

    def regress(self, task: Task) -> Array:
        examples, epochs = on_releases(task, self.epochs)
        network = Fifths(backbone=self.backbone, epochs=epochs, size=self.size).fresh(self.context)
        network.fit(examples)
        return _expected(network, task)


class Naive(Informed):
    """A network of another architecture, trained on the attacker's undefended images."""

    variant = "naive"
    knows = "naive"
    fresh_draws = 0

    backbone: str = MOBILENET
    size: PositiveInt | None = None

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"network": Fifths(backbone=self.backbone, epochs=self.epochs, size=self.size)}

    def regress(self, task: Task) -> Array:
        return _expected(self.models["network"], task)


class Pooled(PoolingGuesses):
    """Another attack's guesses, averaged over a person's releases as far as one person's values agree."""

    name = "regression"
    targets = ("quantity",)
    sources: ClassVar[Sources] = {of: [{}] for of in ("linear", "mlp", "informed", "components")} | {"frozen": VIEWS}

    def guess(self, task: Task) -> Tensor:
        alone, numbers = task.earlier["alone"][:].double(), _numbers(task.learn, task.target)
        sizes = np.bincount(task.learn.subjects)
        # The mean product of two images of one person: the correlation within a person.
        products = np.array([np.square(np.bincount(task.learn.subjects, one)).sum() - one @ one for one in numbers.T])
        agreement = products / (sizes @ (sizes - 1)) if sizes.max() > 1 else np.ones(2)
        return alone.lerp(group_means(alone, self.groups(task)), alone.new_tensor(agreement.clip(0, 1)))


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    searched = [Linear, PlainQuantity, Kernel, Components, Forest, Boosting, Neighbours, Perceptron, Quadratic]
    return [*searched, Informed, Naive, Pooled]
