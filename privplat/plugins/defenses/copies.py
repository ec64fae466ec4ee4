"""Images that another tool has anonymised, with everything else that their files hold."""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

from privplat import Copies, InputError, Stored, hookimpl
from privplat.toolkit.files import files_below, is_photo
from privplat.toolkit.in_memory import InMemory, PathOrData

_EMPTY = re.compile(r"\.DS_Store|\.git(keep|ignore)|desktop\.ini", re.IGNORECASE)
"""Files that systems leave, and that hold no picture."""


class CopiesFolder(Stored):
    """Audit the images that another tool has written to a folder, under their originals' names."""

    name = "copies"
    positional = "folder"

    folder: PathOrData
    only: str = "*"
    """A pattern for the names of the files that are shared, such as `*_anonymized.*`."""
    names: Literal["shared", "private"] = "shared"
    """Whether those who get the copies get their file names too."""

    def read(self) -> Copies:
        if isinstance(self.folder, InMemory):
            return Copies(None, self.folder.images())
        if not self.folder.is_dir():
            raise InputError(f"the folder of copies {self.folder} does not exist")
        # Hidden folders and caches, which a dataset skips, often hold originals.
        visible = set(files_below(self.folder))
        found = visible | {
            file for file in self.folder.rglob("*") if file.is_file() and not _EMPTY.fullmatch(file.name)
        }
        shared = sorted(file for file in found if fnmatch(file.name.lower(), self.only.lower()))
        if not (photos := [file for file in shared if file in visible and is_photo(file)]):
            raise InputError(f"{self.folder} holds no images" + f" called {self.only}" * (self.only != "*"))

        def names(files: list[Path]) -> list[str]:
            return [file.relative_to(self.folder).as_posix() for file in files]

        others = sorted(set(shared) - set(photos))
        return Copies(names(photos), photos, names(others), ["names"] * (self.names == "private"))


@hookimpl
def privplat_defenses() -> list[type[Stored]]:
    return [CopiesFolder]
