"""Finds the image that each name of a table means."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from privplat.core.data.names import Index, part_named, parts_of
from privplat.toolkit.files import find, photos_below

_SAMPLE = 100


@dataclass
class Located:
    """Each is by the name in the table."""

    images: dict[str, Path] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """As much of the file's own path as the table gives, for those that do not lie just where it says."""
    ambiguous: dict[str, list[Path]] = field(default_factory=dict)


@dataclass
class ImageFolder:
    root: Path
    stated: bool
    """Whether the user said that the images are here. If not, it may be a home folder, which is slow to walk."""

    def locate(self, names: Sequence[str]) -> Located:
        """A name may lack its suffix. If none lies where it says, leading folders and the suffix may differ too."""
        found = Located({name: path for name in names if os.path.isfile(path := self.root / name)})  # noqa: PTH113
        rest = [name for name in dict.fromkeys(names) if name not in found.images]
        if not rest or not (self.stated or found.images or self._seems_to_hold(rest)):
            return found
        files, index = self._photos
        fits = {name: index.fitting(name) for name in rest}
        bare = (name for name in rest if parts_of(name)[-1] == name.rpartition("/")[2].casefold())
        in_place = {name: fits[name] for name in bare if fits[name] and index.parts[fits[name][0]] == parts_of(name)}
        claims = defaultdict(set)
        for name, rows in (in_place if found.images or in_place else fits).items():
            suffix = Path(name).suffix.casefold()
            rows = [row for row in rows if files[row].suffix.casefold() == suffix] or rows
            if len(rows) > 1:  # Kaggle's archives can hold one folder twice, in two letter cases.
                rows = list(
                    {(str(files[row]).casefold(), files[row].stat().st_size): row for row in rows[::-1]}.values()
                )[::-1]
            if len(rows) > 1:
                found.ambiguous[name] = [files[row] for row in rows]
            elif rows and not self._of_another_part(parts_of(name), index.parts[rows[0]]):
                shared = min(len(parts_of(name)), len(index.parts[rows[0]]))
                found.images[name], found.names[name] = files[rows[0]], "/".join(files[rows[0]].parts[-shared:])
                claims[rows[0]].add(parts_of(name))
        for name, rows in fits.items():  # As train/1 and test/1 would both claim 1.png.
            if name in found.names and any(len(claims.get(row, ())) > 1 for row in rows):
                found.ambiguous[name] = [found.images.pop(name)]
                del found.names[name]
        return found

    @cached_property
    def _photos(self) -> tuple[list[Path], Index]:
        files = photos_below(self.root)
        return files, Index([file.relative_to(self.root).as_posix() for file in files])

    @cached_property
    def _nearby(self) -> set[str]:
        return {parts_of(path.name)[-1] for path in find(self.root, "", depth=2)}

    def _seems_to_hold(self, names: Sequence[str]) -> bool:
        sample = names[:: 1 + len(names) // _SAMPLE]
        return any(part in self._nearby for name in sample for part in parts_of(name))

    def _of_another_part(self, name: Sequence[str], file: Sequence[str]) -> bool:
        """`test/1.png` is not the `1.png` of a folder called train."""
        above = [*name[: -len(file)][-1:], self.root.resolve().name]
        return len(set(map(part_named, above)) - {None}) == 2
