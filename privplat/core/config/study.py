"""A study: everything that one run is asked to do. It comes from options, from a TOML file, or from both."""

import re
import secrets
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

from privplat.core.config import named
from privplat.core.config.named import NamedStudy
from privplat.core.interface.in_memory import InMemory, PathOrData
from privplat.core.interface.plugin import Plugin, expanded, explain
from privplat.errors import InputError, unknown
from privplat.scoring.verdicts import DEFAULT_TOLERANCE

MAX_SIZE = 512
MAX_WORKERS = 256
MOST_SEEDS = 100
_RELEASE = re.compile(r"(^(?:copies|embeddings):(?:folder=|file=)?|,files=)([^,+]+)")
_INTERNAL = {"named", "repeats"}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _name_or_plugin(value: Any) -> Any:
    value = value() if isinstance(value, type) and issubclass(value, Plugin) else value
    if not isinstance(value, str | Path | Plugin):
        raise ValueError("must be a name or a plugin")
    return value if isinstance(value, Plugin | InMemory) else str(value).strip()


def _data(value: Any) -> Any:
    return _name_or_plugin(InMemory.wrapping(value))


def _defense(value: Any) -> Any:
    """A tuple is a chain, any callable will do as a link, and data in memory is a release that was made elsewhere."""

    def link(one: Any) -> Any:
        return one if callable(one) and not isinstance(one, type) else _data(one)

    return tuple(map(link, value)) if isinstance(value, tuple) and value else link(value)


def _device(value: Any) -> Any:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", value := str(value).strip().lower()):
        raise ValueError("must be auto, cpu, cuda or cuda:N")
    return value


Named = Annotated[Any, BeforeValidator(_name_or_plugin)]
Plugins = Annotated[list[Named], BeforeValidator(_listed)]
Split = Literal["roles", "development", "final", "pairs", "cv-images", "cv-subjects"]
Names = Annotated[list[str], BeforeValidator(_listed)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Repeats(pydantic.BaseModel):
    """One study with several seeds. Each is a run of its own, and `id` joins them in the store."""

    id: str
    seeds: list[Seed]


class Study(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)

    defense: Annotated[list[Annotated[Any, BeforeValidator(_defense)]], BeforeValidator(_listed)] = []
    attack: Plugins = []
    metric: Plugins = []
    dataset: Annotated[Any, BeforeValidator(_data)] = "phantom"
    images: PathOrData | None = None
    skip_missing: bool = False
    subject_pattern: str | None = Field(None, min_length=1)
    column: Names = []
    folders: str | None = None
    kind: Names = []
    hide: Names = []
    keep: Names = []
    unseen: Names = []
    by: Names = []
    size: int | None = Field(None, ge=16, le=MAX_SIZE)
    limit: int | None = Field(None, ge=1)
    split: Annotated[Split, BeforeValidator(_lower)] = "roles"
    folds: int = Field(3, ge=1, le=100)
    seed: Seed = 0
    repeats: Repeats | None = None
    device: Annotated[str, BeforeValidator(_device)] = "auto"
    precision: Annotated[Literal["auto", "fp32", "bf16"], BeforeValidator(_lower)] = "auto"
    max_leak: float | None = Field(None, ge=0, le=1)
    stop_at_leak: bool = False
    plugins_dir: Annotated[list[Path], BeforeValidator(_listed)] = []
    store: Path | None = None
    named: NamedStudy | None = None
    workers: int = Field(1, ge=1, le=MAX_WORKERS)
    scheduler: str | None = Field(None, min_length=1)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _no_switches(cls, value: Any, about: pydantic.ValidationInfo) -> Any:
        if isinstance(value, bool) and about.field_name not in ("stop_at_leak", "skip_missing"):  # Or it is a 1.
            raise ValueError("takes a value, not true or false")
        return value

    @property
    def tolerance(self) -> float:
        return DEFAULT_TOLERANCE if self.max_leak is None else self.max_leak

    @property
    def gives_verdicts(self) -> bool:
        return not self.split.startswith("cv-")

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", fallback=_shown)

    def chosen(self) -> dict[str, Any]:
        """The options that differ from the defaults, which a named study may set, as JSON values."""
        defaults = Study.model_validate({}).as_json()
        if self.named:
            defaults |= {"split": "final"} | self.named.fixed | ({"folds": 1} if self.split == "final" else {})
        values = self.as_json() | ({"seed": "/".join(map(str, self.repeats.seeds))} if self.repeats else {})
        return {name: value for name, value in values.items() if name not in _INTERNAL and value != defaults[name]}

    def for_each_seed(self) -> list[Self]:
        return [
            self.model_copy(update={"seed": seed}) for seed in (self.repeats.seeds if self.repeats else [self.seed])
        ]


def _shown(choice: Any) -> str:
    return choice.label if isinstance(choice, Plugin) else getattr(choice, "__name__", type(choice).__name__)


def make_study(file: Path | None, options: Mapping[str, Any]) -> Study:
    """The study that `file` holds or names, if any, with each option that is not None put in place of its own."""
    given = _by_field({key: value for key, value in options.items() if value is not None})
    if file is not None and not file.is_file() and str(file).lower() in named.names():
        values = named.options_of(str(file).lower(), given) | given
    else:
        values = (_read(file) if file is not None else {}) | given
    if _lower(values.get("split")) == "final" and values.setdefault("folds", 1) != 1:
        raise InputError("the split final scores the reserved subjects once: leave out --folds")
    try:
        study = Study(**values | _seeds(values.get("seed", 0)))
    except pydantic.ValidationError as error:
        raise InputError(explain(error)) from None
    for name in {name.strip().casefold() for name in study.hide} & {name.strip().casefold() for name in study.keep}:
        raise InputError(f"{name} is both hidden and kept")
    if study.workers > 1 and study.scheduler:
        raise InputError("choose one of --workers, which starts workers here, and --scheduler, which has its own")
    if study.stop_at_leak and (study.named or not study.gives_verdicts):
        why = "a named study compares whole scores" if study.named else f"the split {study.split} gives no verdict"
        raise InputError(f"{why}: leave out --stop-at-leak")
    if not study.defense:
        raise InputError("name at least one defense, such as --defense none. `privplat plugins` lists them")
    return study


def _seeds(given: Any) -> dict[str, Any]:
    """From one seed, a list, or text such as 0/1/2."""
    several = isinstance(given, list | tuple | range)
    items = (
        given[: MOST_SEEDS + 1] if several else re.split(r"\s*[/,]\s*", given) if isinstance(given, str) else [given]
    )
    if not 1 <= len(items) <= MOST_SEEDS:
        raise InputError(f"--seed takes from 1 to {MOST_SEEDS} seeds, such as 0/1/2")
    seeds = [Study.model_validate({"seed": item}).seed for item in items]
    if len(set(seeds)) < len(seeds):
        raise InputError("--seed gives one seed twice, which would shrink the spread")
    return {"seed": seeds[0], "repeats": Repeats(id=secrets.token_hex(8), seeds=seeds) if len(seeds) > 1 else None}


def _by_field(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may be spelled as options are, in any case, and lists in the plural."""
    result = {}
    for key, value in values.items():
        name = key.lower().replace("-", "_")
        name = name if name in Study.model_fields else name.removesuffix("s")
        if name not in (options := Study.model_fields.keys() - _INTERNAL):
            raise unknown("option", key, options)
        if name in result:
            raise InputError(f"the option {name} is given twice")
        result[name] = value
    return result


def _read(file: Path) -> dict[str, Any]:
    try:
        values = _by_field(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, InputError) as error:
        ours = "" if file.suffix else f". The built-in studies are {', '.join(named.names())}"
        raise InputError(f"the study {file} cannot be read: {error}{ours}") from None

    def beside(path: Any) -> Any:
        return file.parent / expanded(path) if isinstance(path, str) else path

    def found(match: re.Match[str]) -> str:
        return f"{match[1]}{beside(match[2])}" if beside(match[2]).exists() else match[0]

    # Paths are relative to the file, so that a study means the same from any folder.
    if isinstance(values.get("dataset"), str) and values["dataset"] and beside(values["dataset"]).exists():
        values["dataset"] = beside(values["dataset"]).absolute()
    values |= {name: beside(values[name]) for name in ("store", "images") if name in values}
    if "defense" in values:
        values["defense"] = [
            _RELEASE.sub(found, one) if isinstance(one, str) else one for one in _listed(values["defense"])
        ]
    if "plugins_dir" in values:
        values["plugins_dir"] = [beside(path) for path in _listed(values["plugins_dir"])]
    return values
