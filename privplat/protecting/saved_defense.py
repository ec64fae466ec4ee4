"""A defense outside a study: fitted on a whole dataset, and saved as one safetensors file."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core
import safetensors
import safetensors.numpy
import torch
from torch import Tensor

from privplat.core.config.chain import Chain
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import Cohort, load_cohort
from privplat.core.data.splits import Fold
from privplat.core.data.stored.vectors import VectorContents
from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import Hardware, Step, Watcher, ancestry, mapped
from privplat.core.engine.keys import file_digest, named_paths
from privplat.core.interface.classes import Defense
from privplat.core.interface.context import Context
from privplat.core.interface.plugin import expanded
from privplat.core.plan.builder import Builder, stage_of
from privplat.core.plan.chains import defend
from privplat.core.plan.selection import Selection
from privplat.core.run.heartbeat import Heartbeat
from privplat.core.steps.defense import LoadedChain, Stage
from privplat.errors import InputError, PrivplatError, describe, unknown
from privplat.storage.artifacts import Artifact
from privplat.targets.base import Target, TargetSplit

SUFFIX = ".safetensors"
FORMAT = 2


@dataclass(frozen=True)
class Origin:
    """What it was fitted on and for, and how it is applied. A defense that learns nothing may have no dataset."""

    dataset: str | None
    size: int | None
    faces: bool
    hide: Sequence[Target] = ()
    keep: Sequence[Target] = ()
    whole_patches: bool = True
    """False in format 1, whose frozen transformers were fitted without seeing an image's border."""
    width: int | None = None
    """Of the vectors that it takes. None if it takes images."""
    header: Sequence[str] = ()
    """The names of their columns, if they have names."""
    crop: str | None = None
    """The name of the function that cut a part from each image."""
    scales: Mapping[str, Any] = field(default_factory=dict)
    """By unit, the fields of the scale that its images got."""

    @classmethod
    def of(cls, chain: Chain, cohort: Cohort) -> "Origin":
        file = cohort.stored[chain.source.label] if chain.source else None
        if file is None:
            size, crop = chain.size or cohort.size, cohort.crop.__name__ if cohort.crop else None
            return cls(cohort.name, size, cohort.faces, cohort.hide, cohort.keep, crop=crop)
        if not isinstance(file, VectorContents):
            raise InputError(
                f"a saved defense could not repeat the tool that made {chain.links[0].label}, and would release what "
                "that hides. Give the copies as --dataset, and apply the defense to new copies"
            )
        if file.moved:
            raise InputError(
                f"{chain.links[0].label} has a column that float32 cannot hold as it is, such as 1.7e9 plus a little. "
                "A saved defense takes float32: centre or scale that column first"
            )
        return cls(cohort.name, None, False, cohort.hide, cohort.keep, width=file.values.shape[1], header=file.header)

    def scaled_as(self, images: Mapping[str, Any]) -> "Origin":
        """With the scales in the meta of the decoded images."""
        return self if self.width else replace(self, scales=images.get("scales", {}))


@dataclass(frozen=True)
class Fitted:
    stages: list[Stage]
    states: list[dict[str, Any]]
    origin: Origin

    @property
    def chain(self) -> Chain:
        return Chain(tuple(stage.defense for stage in self.stages))

    @property
    def label(self) -> str:
        return self.chain.label

    def live(self, context: Context) -> LoadedChain:
        return LoadedChain(context, self.stages, self.states)

    def trial_inputs(self, count: int) -> Tensor:
        """Made-up rows of the shape that it takes."""
        generator, size = torch.Generator().manual_seed(0), self.origin.size or 64
        if self.origin.width:
            return torch.randn(count, self.origin.width, generator=generator)
        return torch.rand(count, 3, size, size, generator=generator)

    def as_bytes(self) -> bytes:
        arrays: dict[str, Any] = {}

        def entry(artifact: Artifact) -> dict[str, Any]:
            names = {name: str(len(arrays) + n) for n, name in enumerate(artifact.arrays)}
            arrays.update({names[name]: np.array(array, order="C") for name, array in artifact.arrays.items()})
            return {"arrays": names, "meta": artifact.meta}

        about = {
            "format": FORMAT,
            "chain": [
                [one.defense.full_name(), pydantic_core.to_jsonable_python(one.defense.parameters)]
                for one in self.stages
            ],
            "states": mapped(self.states, entry, Artifact),
            "origin": asdict(self.origin),
            "files": _model_files(self.stages),
        }
        try:
            return safetensors.numpy.save(arrays, {"privplat": json.dumps(about)})
        except safetensors.SafetensorError as error:
            raise PrivplatError(
                f"{self.label} cannot be saved: its state must be arrays of numbers ({error})"
            ) from None


def obtain(
    study: Study,
    registry: Registry,
    hardware: Hardware,
    watcher: Watcher,
    vet: Callable[[Chain], None] = lambda chain: None,
) -> Fitted:
    """The study's one defense: from a file that it names, fitted on its dataset, or as it is if it learns nothing.

    `vet` can refuse a chain before it is trained.
    """
    (choice, *others), has_data = study.defense, "dataset" in study.model_fields_set
    if study.repeats:
        raise InputError("a defense is fitted once: give one seed")
    if not others and isinstance(choice, str) and choice.lower().endswith(SUFFIX) and "=" not in choice:
        if has_data or study.hide or study.keep:
            raise InputError(f"{choice} is already fitted, for its own targets: leave out --dataset, --hide and --keep")
        saved = load(expanded(choice), registry)
        if study.size not in (None, saved.origin.size):
            raise InputError(f"{choice} was saved with its own size: leave out --size")
        vet(saved.chain)
        return saved
    chain, *more = Selection(study, registry).chains
    if more or not chain.defenses:
        raise InputError("name one defense: not several, a sweep, or a release that was made elsewhere alone")
    if chain.source and not has_data:
        raise InputError(f"{chain.source.label} must be joined to its labels: give --dataset")
    vet(chain)
    if has_data:
        made = _fit(study, chain, registry, hardware, watcher)
        # A dataset's size is chosen for studies. A filter that learned nothing at it need not hide a face at it.
        if not (study.size or chain.size or chain.source or _learns(made.stages)) and hiding_size(chain.defenses):
            return replace(made, origin=replace(made.origin, size=None))
        return made
    learns = any(defense.learns() for defense in chain.defenses)
    if learns or _learns(stages := [stage_of(one, (), (), registry) for one in chain.defenses]):
        raise InputError(f"{chain.label} must be trained: give --dataset, or a saved {SUFFIX} file as --defense")
    states = [{"fitted": None, "models": dict.fromkeys(s.uses), "features": dict.fromkeys(s.features)} for s in stages]
    return Fitted(stages, states, Origin(None, chain.size or study.size, False))


def hiding_size(chain: Sequence[Defense]) -> int | None:
    """The largest side at which some defense of the chain hides a face."""
    return max(filter(None, (defense.hiding_size() for defense in chain)), default=None)


def load(path: Path, registry: Registry) -> Fitted:
    def artifact(entry: dict[str, Any] | None) -> Artifact | None:
        return Artifact({name: arrays[key] for name, key in entry["arrays"].items()}, entry["meta"]) if entry else None

    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["privplat"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (It is no dict.)
        if about["format"] > FORMAT:
            raise InputError(f"{path} was saved by a newer privplat. Upgrade to use it")
        states = [
            {"fitted": artifact(state["fitted"])}
            | {part: {name: artifact(entry) for name, entry in state[part].items()} for part in ("models", "features")}
            for state in about["states"]
        ]
        targets = {
            role: [Target(**one | {"classes": tuple(one["classes"])}) for one in about["origin"][role]]
            for role in ("hide", "keep")
        }
        older = {"whole_patches": False, "crop": "crop_face" if about["origin"]["faces"] else None}
        origin = Origin(**older | about["origin"] | targets)
    except FileNotFoundError:
        raise InputError(f"the saved defense {path} does not exist") from None
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is not a defense that privplat saved, or is cut short") from None
    names, known = {name for name, _ in about["chain"]}, {one.full_name: one for one in registry.entries("defense")}
    loaded = registry.load([known[name] for name in names & known.keys()])
    classes = {cls.full_name(): cls for cls in loaded if issubclass(cls, Defense)}
    for name in names - classes.keys():
        raise InputError(f"{path} needs a plugin that is not installed: {unknown('defense', name, known)}")
    chain = tuple(classes[name](**parameters) for name, parameters in about["chain"])
    stages = [stage_of(one, origin.hide, origin.keep, registry) for one in chain]
    for model in (model for one in stages for model in (*one.uses.values(), *one.features.values())):
        if "whole_patches" in model.parameters and not origin.whole_patches:
            vars(model)["whole_patches"] = False
    for name, digest in _model_files(stages).items():
        if about.get("files", {}).get(name, digest) != digest:
            raise InputError(f"{path} was fitted with another {name} than the one that is there now")
    return Fitted(stages, states, origin)


def _model_files(stages: Sequence[Stage]) -> dict[str, str]:
    """The digest of each file that it needs and does not hold."""
    plugins = [plugin for stage in stages for plugin in stage.plugins]
    paths = {path for plugin in plugins for path in (*named_paths(plugin).values(), *plugin.depends_on())}
    return {path.name: file_digest(path) for path in sorted(paths) if path.is_file()}


def _learns(stages: Sequence[Stage]) -> bool:
    return any(part.learns() for one in stages for part in one.plugins)


def _fit(study: Study, chain: Chain, registry: Registry, hardware: Hardware, watcher: Watcher) -> Fitted:
    cohort = load_cohort(study, registry, [chain], audit=False)
    origin = Origin.of(chain, cohort)
    nobody = TargetSplit(np.arange(0), np.arange(0))
    fold = Fold(np.arange(len(cohort.files)), nobody, nobody)
    (defended,) = defend(Builder(study.seed, cohort, registry, hardware), chain, [fold])
    if not defended.stages:
        raise InputError(f"{defended.label}: {describe(defended.release.arguments['error'])}")
    steps: list[Step] = [defended.images]
    mapped(defended.states, steps.append)
    keys = [step.key for step in ancestry(steps)]
    with Heartbeat.of_new_run(study, cohort, hardware, watcher, keys) as heartbeat:
        executor = Executor(heartbeat.store.cache, heartbeat)
        for step, outcome in executor.run(steps):
            if outcome.error:
                raise (InputError if step.key == defended.images.key else PrivplatError)(outcome.error)
        return Fitted(
            defended.stages, mapped(defended.states, executor.result), origin.scaled_as(executor.meta(defended.images))
        )
