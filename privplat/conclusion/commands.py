"""Commands that work as they are pasted: with the study's options, its folder and its store."""

import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from privplat.errors import printable
from privplat.storage.queries import Row
from privplat.storage.results import SettingResults
from privplat.storage.store import DEFAULT_STORE, store_path

DEMO = (
    "privplat run --defense colorspace:rgb-hsv,code=8 --hide pixels --keep grade "
    "--dataset phantom:subjects=1500,photos=1 --size 32 --folds 1"
)
_SWITCHES = ("--skip-missing", "--stop-at-leak")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    """The program, its verb, and a named study."""
    options: tuple[tuple[str, ...], ...]
    store: Path
    folder: Path | None = None
    """Where it was typed."""

    @classmethod
    def parse(cls, line: str, store: Path, folder: Path | None = None) -> Self:
        words, options, rest = [], [], iter(shlex.split(line))
        for word in rest:
            if word.startswith("--"):
                options.append((word,) if word in _SWITCHES else (word, next(rest)))
            else:
                words.append(word)
        return cls(tuple(words), tuple(options), store, folder)

    @property
    def study(self) -> str | None:
        return next(iter(self.words[2:]), None)

    def values(self, name: str) -> list[str]:
        return [option[-1] for option in self.options if option[0] == f"--{name}"]

    def without(self, *names: str) -> Self:
        return replace(self, options=tuple(one for one in self.options if one[0].removeprefix("--") not in names))

    def adding(self, name: str, *values: object) -> Self:
        return replace(self, options=(*self.options, *((f"--{name}", str(value)) for value in values)))

    def __str__(self) -> str:
        elsewhere = self._needs_its_folder()
        store = self.store.absolute() if elsewhere else self.store
        implied = store == DEFAULT_STORE and not os.environ.get("PRIVPLAT_STORE")
        options = self.options if implied else self.adding("store", store).options
        line = shlex.join([*self.words, *(word for option in options for word in option)])
        return printable(f"cd {shlex.quote(str(self.folder))} && {line}" if elsewhere else line)

    def _needs_its_folder(self) -> bool:
        if self.folder is None or self.folder == Path.cwd():
            return False
        parts = {part for *_, value in self.options for part in (value, *re.split("[:,=+]", value)) if part}
        # Unlike a Path's, this never raises on a name that is too long.
        return any(not Path(part).is_absolute() and os.path.exists(self.folder / part) for part in parts)  # noqa: PTH110


def on_store(line: str, store: Path) -> str:
    return str(Command.parse(line, store))


def first_command(store: str | Path | None) -> str:
    return on_store(DEMO, store_path(store))


def repeating(results: SettingResults, row: Row) -> list[Command | None]:
    """One for each run that added to an evaluation. None stands for a run from Python that no command can repeat."""
    folder = results.reader.folder(row["run_id"])
    return [Command.parse(line, results.reader.path, folder) if line else None for line in row["commands"]]
