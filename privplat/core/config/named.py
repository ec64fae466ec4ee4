"""The studies that ship with privplat. Each fixes all but the defense, so that anyone's result compares with ours."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import PurePosixPath
from typing import Any

import pydantic

from privplat.core.data.labels import clean_label
from privplat.core.engine.keys import digest
from privplat.core.interface.data import Listing
from privplat.errors import InputError

_FOLDER = resources.files("privplat") / "studies"
_FIXED = {"hide", "keep", "unseen", "size", "seed", "limit", "metric", "column", "folders", "kind"}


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

    def rows(self, listing: Listing) -> list[int]:
        """The dataset's rows that the study is made of, once they are known to be the right ones."""
        stems = [str(PurePosixPath(file).with_suffix("")) for file in listing.files]
        chosen = _FOLDER / f"{self.name}.txt"
        wanted = set(chosen.read_text().split() if chosen.is_file() else stems)
        rows = sorted((row for row, stem in enumerate(stems) if stem in wanted), key=stems.__getitem__)
        if len(rows) < len(wanted):
            raise InputError(f"{self.name} needs {self.data}, and {len(wanted) - len(rows)} of its images are missing")
        names = {name.casefold() for role in ("hide", "keep", "unseen") for name in self.fixed.get(role, ())}
        labels = {name.casefold(): column for name, column in listing.labels.items() if name.casefold() in names}
        if roster(rows, stems, listing.subjects, labels) != self.roster:
            raise InputError(f"{self.name} needs {self.data}. This dataset has other files, subjects or labels")
        return rows


def roster(
    rows: Sequence[int], stems: Sequence[str], subjects: Sequence[str] | None, labels: Mapping[str, Sequence[Any]]
) -> str:
    columns = [stems, subjects or stems, *(labels[name] for name in sorted(labels))]
    return digest([[clean_label(column[row]) for row in rows] for column in columns])[:16]


def names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _FOLDER.iterdir() if file.name.endswith(".toml"))


def options_of(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that `given` then adds to."""
    values = tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    ours, study = values.pop("defense"), NamedStudy(name=name, **values)
    if "dataset" not in given:
        raise InputError(f"{name} needs {study.data}: give --dataset")
    for option in _FIXED & given.keys():
        raise InputError(f"{name} fixes --{option}, so that its results compare. Leave that out, or name no study")
    if str(given.get("split", "final")).strip().lower() not in ("final", "development"):
        raise InputError(f"the splits of {name} are final, and development for tuning")
    return study.fixed | {"named": study, "defense": ours, "split": "final"}
