"""The classes that plugins extend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from privplat.core.interface.fittable import Fittable
from privplat.core.interface.plugin import Plugin
from privplat.core.interface.sources import Array, Copies, Listing, Vectors
from privplat.targets.base import Target

if TYPE_CHECKING:
    from torch import Tensor

    from privplat.core.interface.data import Examples, Release, Rows, Task


class Model(Fittable, ABC):
    """A function of images, fixed or trained, that defenses and attacks share."""

    @abstractmethod
    def apply(self, images: Tensor) -> Tensor:
        """Float [N, 3, H, W] in 0..1 -> [N, ...]."""


class UsesModels(Plugin):
    models: Mapping[str, Model]

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, str | Model]:
        """Models to have ready as `self.models[key]`, fitted once on the originals of this plugin's role.

        They are given by name or as instances. An attack is told its own target, as the hidden one.
        """
        return {}


class Defense(Fittable, UsesModels, ABC):
    """Turns images into what gets published."""

    accepts: ClassVar[tuple[str, ...]] = ("images",)
    """What it can follow in a chain: `images`, `vectors` or both."""
    trained_elsewhere: ClassVar[bool] = False
    """Whether it brings weights whose training data the study does not know. Drawn members then prove nothing."""
    slow: ClassVar[bool] = False
    """Whether each batch of a release is worth a step of its own, which workers share and a stopped run keeps."""
    remedies: ClassVar[tuple[str, ...]] = ()
    """The kinds of data on which `tune` tries it without being asked to: `images`, `vectors` or both."""

    if TYPE_CHECKING:
        release: Callable[..., Tensor | Release]  # Its keyword arguments are each defense's own.
    else:

        @abstractmethod
        def release(self, images: Tensor) -> Tensor | Release:
            """Float [N, 3, H, W] in 0..1 -> the same, or vectors [N, D]."""

    def features(self) -> Mapping[str, str]:
        """Models whose outputs are computed once and shared.

        They arrive as `data.features[key]` in `fit`, and as keyword arguments of `release`.
        """
        return {}

    def public(self) -> Mapping[str, Any]:
        """Fitted models that the threat model lets attackers read.

        Built-in attacks use `encoder`, a differentiable function from images to vectors, and `classifiers`, which has
        a function from images to logits for some label targets.
        """
        return {}

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        """The parameters that `tune` searches, each from a weak end to a strong one, both above 0.

        `given` is a sample of its input.
        """
        return {}

    def input_size(self) -> int | None:
        """For an encoder: the side at which it takes images. Its chain gets them decoded at that size."""
        return None

    def hiding_size(self) -> int | None:
        """For a filter with lengths in pixels: the largest side at which it hides a face that fills the picture.

        Unless it is given a size, `protect` shrinks each face to this one first.
        """
        return None

    def cover(self) -> float | None:
        """For a defense that paints over faces: the size of its box, as a multiple of the detected face's.

        `protect` then looks for faces by default, and paints at least that much with its release of a black pixel.
        """
        return None

    def doubts(self, data: Examples) -> Sequence[str]:
        """Reasons to think that it runs differently here than in real use, found by trying it on the attacker's data.

        Each is shown as a flag, and bars `none-found`.
        """
        return ()


class Adversarial(Defense):
    """A faint perturbation against a model. Enlarging its release would not survive, so photos get their own search."""

    slow = True

    @abstractmethod
    def perturb(
        self, original: Tensor, views: Callable[[Tensor], tuple[Tensor, Tensor]], change: Tensor, attempt: int
    ) -> Tensor:
        """Improve `change` [3, S, S] for the crop `original` [1, 3, S, S]. Later attempts should try harder.

        `views(change)` gives crops [V, 3, S, S] of the saved photo, with gradients, and the same crops of the original
        photo. Some of them are drawn anew in each call.
        """

    @abstractmethod
    def verified(self, original: Tensor, seen: Tensor, unchanged: Tensor) -> bool:
        """Whether a stranger's crop of the saved photo meets the goal. `unchanged` is that crop of the original."""

    @abstractmethod
    def claim(self) -> tuple[str, Sequence[str]]:
        """What `verified` shows, as a clause, and the names of the hidden targets that this covers."""


class Stored(Plugin, ABC):
    """A release that was made elsewhere. A chain can start from it, and its hook is that of the defenses."""

    @abstractmethod
    def read(self) -> Vectors | Copies:
        """The platform joins the vectors or images to the dataset by file name."""

    def in_batches(self) -> Iterator[Vectors | Copies]:
        """The same rows, for `apply`. Override it to hold less than all of them in memory."""
        yield self.read()


@dataclass(frozen=True)
class ThreatModel:
    """What an attacker knows, and what it is given. The platform hands it no more."""

    knows: str
    releases: tuple[str, ...]
    """The kinds that it fits. Any can be restored, and a view is taken of images."""
    pseudonyms: bool
    released_gallery: bool

    @classmethod
    def of(cls, attack: Attack) -> Self:
        releases = Attack.releases if attack.restored_by else ("images",) if attack.view else tuple(attack.releases)
        return cls(attack.knows, releases, attack.pools, attack.released_gallery())


class Attack(UsesModels, ABC):
    """Recovers a target from releases. Aimed at a kept target, it measures utility."""

    targets: ClassVar[tuple[str, ...]]
    """The kinds of target that it fits: `pixels`, `label`, `quantity`, `identity`, `membership`."""
    releases: ClassVar[tuple[str, ...]] = ("images", "vectors")
    knows: ClassVar[str] = "informed"
    """`informed` learns on the defense's output, `naive` on undefended data, and `own-model` is the model that the
    defense was tuned against, which never counts as utility."""
    utility: ClassVar[bool] = True
    """Whether it measures kept targets without being named. False for tricks that no honest user would need."""
    from_paper: ClassVar[bool] = False
    """Whether a defense's own paper judges it by this attack. The dashboard can show those alone."""
    specialist: ClassVar[bool] = False
    """Whether it looks for one rare kind of leak, which a control would not show."""
    pools: ClassVar[bool] = False
    """Whether it is told which of the victims' releases are of one person, as `task.pseudonyms`."""
    relays: ClassVar[bool] = False
    """Whether it only combines the guesses that it builds on. Its `view` and `restored_by` then go to those attacks."""
    reads_plain: ClassVar[bool] = True
    """Whether it reads `task.learn_plain`. If not, its `view` need not be taken of the originals too."""
    models_learn_plain: ClassVar[bool] = False
    """Whether the models that it `uses` are fitted on `task.learn_plain`, and not always on the originals."""
    fresh_draws: ClassVar[int] = 0
    """How many more releases of its own images it wants, as `task.fresh`, if the defense is random."""

    subjects: Annotated[int, Field(ge=2)] | None = None
    """A parameter of every attack: how many subjects it learns from. By default, all of its role."""
    view: str | None = None
    """A parameter of every attack: a fixed model of images, whose cached outputs it gets in place of the release."""
    restored_by: str | None = None
    """A parameter of every attack: an attack on pixels, whose reconstructions it gets in place of the release."""

    @abstractmethod
    def guess(self, task: Task) -> Tensor:
        """For each victim: an image [N, 3, H, W] in 0..1, class scores [N, C] of which the largest is the answer,
        or similarities [N, G] to the gallery. Membership has two classes. For a quantity it is [N, 2]: the value,
        and how far that is from the middle.

        Many victims of `identity` come as several lineups, in one call each to the same instance."""

    def suits(self, target: Target) -> bool:
        """Whether it belongs to the default suite, and to its family, for this target. Naming it runs it anyway."""
        return True

    def expand(self) -> Sequence[Self]:
        """The attacks that this one stands for, each with results of its own."""
        return [self]

    def released_gallery(self) -> bool:
        """For `identity`: whether the gallery is of releases, rather than of undefended images."""
        return False

    def view_of_originals(self) -> str | None:
        """A fixed model whose cached outputs it gets in place of `task.learn.images` and of an undefended gallery."""
        return None

    def builds_on(self) -> Mapping[str, str]:
        """Attacks to run first. Their guesses arrive as `task.earlier[key]`."""
        return {}


class Metric(Plugin, ABC):
    """Compares guesses with the truth, image by image, so that subjects can be resampled."""

    targets: ClassVar[tuple[str, ...]]
    output: ClassVar[str] = "number"
    """`number`, or `table` for a table or a curve."""

    @abstractmethod
    def measure(self, guess: Tensor, truth: Any) -> Tensor | Array:
        """A batch of guesses and their truth (images, or class indices [N]) -> per-image values [N] or [N, K].

        For `identity` and `membership` the batch is a fold: scores [M], and their `Pairs`. A table may then have any
        rows.
        """

    def suits(self, target: Target) -> bool:
        """Whether it has a meaning for this target, which is of one of its kinds."""
        return True

    def combine(self, values: Array, weights: Array) -> Array:
        """The metric [B], with image n counted `weights[b, n]` times. By default, the mean."""
        return weights @ values / weights.sum(axis=1)

    def floor(self, values: Array) -> float:
        """The best result with no release, given the values of the mean image or the class prior as the guess."""
        return float(self.combine(values, np.ones((1, len(values))))[0])

    def table(self, values: Array, target: Target) -> Any:
        """The result as JSON values, where `output` is `table`."""
        raise NotImplementedError(f"{self.name} declares a table but has no table()")


class Dataset(Plugin, ABC):
    """Lists images with their subjects and labels. One that reads from disk declares a `path` parameter."""

    fallback: ClassVar[bool] = False
    """Whether it is tried only after the more specific layouts."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Whether `--dataset PATH` means this layout."""
        return False

    @abstractmethod
    def load(self) -> Listing:
        """List the images. The platform decodes them."""
