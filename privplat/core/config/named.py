"""The studies that ship with privplat. Each fixes all but the defense, so that anyone's result compares with ours."""

import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

import pydantic

from privplat.errors import InputError

FOLDER = resources.files("privplat") / "studies"
_FIXED = {"hide", "keep", "unseen", "size", "limit", "metric", "column", "folders", "kind"}
_FIXED |= {"subject_pattern"}


class NamedStudy(pydantic.BaseModel):
    name: str
    version: int
    data: str
    """What `--dataset` must be, in words."""
    fixed: dict[str, Any]
    roster: str
    """The digest of its files' names, subjects and labels."""
    suite: list[str]
    columns: list[dict[str, str]]
    """Of its leaderboard."""
    frontiers: list[tuple[str, str]]


def names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in FOLDER.iterdir() if file.name.endswith(".toml"))


def options_of(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that `given` then adds to."""
    values = tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    ours, study = values.pop("defense"), NamedStudy(name=name, **values)
    if "dataset" not in given:
        raise InputError(f"{name} needs {study.data}: give --dataset")
    for option in _FIXED & given.keys():
        typed = option.replace("_", "-")
        raise InputError(f"{name} fixes --{typed}, so that its results compare. Leave that out, or name no study")
    if str(given.get("split", "final")).strip().lower() not in ("final", "development"):
        raise InputError(f"the splits of {name} are final, and development for tuning")
    return study.fixed | {"named": study, "defense": ours, "split": "final"}
