"""What planning a defense and planning an attack have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from privplat.core.config.registry import Registry, of_type
from privplat.core.data.cohort import Cohort
from privplat.core.data.stored.copies import CopyContents
from privplat.core.engine.graph import Hardware, Step
from privplat.core.engine.keys import derive_seed
from privplat.core.engine.source_code import code_of
from privplat.core.interface.classes import Defense, Model
from privplat.core.interface.fittable import Fittable
from privplat.core.interface.sources import Array
from privplat.core.steps import copies
from privplat.core.steps.decode import decode, nothing
from privplat.core.steps.defense import Role, Stage, apply_model, fail, fit_model
from privplat.core.steps.views import enlarged
from privplat.errors import InputError
from privplat.targets.base import Target


class Builder:
    def __init__(
        self, seed: int, cohort: Cohort, registry: Registry, hardware: Hardware, one_size: bool = False
    ) -> None:
        """With `one_size`, no defense sees more of an image than the study's size holds."""
        self._one_size = one_size
        self.seed, self.cohort, self.registry, self.hardware = seed, cohort, registry, hardware
        self.originals = self.decode(cohort.size)

    def copies(self, label: str, file: CopyContents, size: int) -> Step:
        if self._enlarges(size):
            return _enlarged(label, self.copies(label, file, self.cohort.size), size)
        arguments = {"sources": file.images[: file.count], "size": size}
        return Step(f"read {label}", copies.read, arguments, keyed_by=[file.key, size], by_row=True)

    def decode(self, size: int) -> Step:
        cohort = self.cohort
        if self._enlarges(size):
            return _enlarged(cohort.name, self.originals, size)
        if cohort.images is None:
            return Step(f"list {cohort.name}", nothing, {"count": len(cohort.files)}, by_row=True)
        return Step(
            f"decode {cohort.name}" + ("" if size == cohort.size else f" at {size} px"),
            decode,
            {"sources": cohort.images, "size": size, "crop": cohort.crop},
            keyed_by=[cohort.images_key, size, cohort.crop and code_of(cohort.crop)],
            by_row=True,
        )

    def _enlarges(self, size: int) -> bool:
        return self._one_size and size > self.cohort.size > 0

    def step(
        self, label: str, function: Any, arguments: dict[str, Any], inputs: dict[str, Any], *seed: Any, **traits: Any
    ) -> Step:
        return Step(label, function, arguments, inputs, derive_seed(self.seed, *seed), self.hardware, **traits)

    def role(self, rows: Array, labels: Mapping[str, Array]) -> Role:
        """`labels` cover every row of the dataset."""
        subjects = np.unique(self.cohort.subjects[rows], return_inverse=True)[1]
        return Role(rows, subjects, {name: column[rows] for name, column in labels.items()})

    def models(self, wanted: Mapping[str, str | Model]) -> dict[str, Model]:
        return models_named(wanted, self.registry)

    def view_model(self, name: str | None) -> Model | None:
        model = self.models({"view": name})["view"] if name else None
        if model and model.learns():
            raise InputError(f"a view must be a fixed model, but {model.label} learns")
        return model

    def view(self, model: Model, source: Step, fitted: Step | None = None) -> Step:
        """A model's outputs for some images, computed once for all defenses and attacks that ask for them."""
        inputs = {"source": source, "fitted": fitted}
        # By what it reads, a release that changes nothing shares the view of the originals.
        traits = {"by_row": True, "reads": np.arange(len(self.cohort.files))}
        return self.step(f"apply {model.label}", apply_model, {"model": model}, inputs, "apply", **traits)

    def fit_models(
        self, models: Mapping[str, Model], role: Role, source: Step, one_core: bool = False
    ) -> dict[str, Step | None]:
        def fit(model: Model) -> Step:
            arguments = {"model": model, "role": as_read_by(model, role)}
            traits = {"reads": role.rows, "one_core": one_core}
            return self.step(
                f"fit {model.label}", fit_model, arguments, {"source": source}, "model", role.rows, **traits
            )

        return {name: fit(model) if model.learns() else None for name, model in models.items()}


def _enlarged(name: str, images: Step, size: int) -> Step:
    return Step(f"enlarge {name} to {size} px", enlarged, {"size": size}, {"images": images}, by_row=True)


def models_named(wanted: Mapping[str, str | Model], registry: Registry) -> dict[str, Model]:
    models = [registry.one("model", one) if isinstance(one, str) else one for one in wanted.values()]
    return dict(zip(wanted, of_type(models, Model), strict=True))


def stage_of(defense: Defense, hide: Sequence[Target], keep: Sequence[Target], registry: Registry) -> Stage:
    uses = models_named(defense.uses(hide, keep), registry)
    return Stage(defense, uses, models_named(defense.features(), registry))


def failing(label: str, error: Exception) -> Step:
    """Planning runs a plugin's own code, to ask what it needs. If that fails, this step stands for its work."""
    return Step(label, fail, {"error": error}, keyed_by=[label, repr(error)])


def as_read_by(plugin: Fittable, role: Role) -> Role:
    return role if plugin.reads_labels else Role(role.rows, role.subjects, {})
