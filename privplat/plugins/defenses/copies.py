"""Images that another tool has anonymised, with everything else that their files hold."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

from privplat import Copies, InputError, Stored, hookimpl
from privplat.toolkit.files import files_below, is_photo
from privplat.toolkit.in_memory import InMemory, PathOrData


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
        shared = sorted(file for file in files_below(self.folder) if fnmatch(file.name.lower(), self.only.lower()))
        if not (photos := list(filter(is_photo, shared))):
            raise InputError(f"{self.folder} holds no images" + f" called {self.only}" * (self.only != "*"))

        def names(files: list[Path]) -> list[str]:
            return [file.relative_to(self.folder).as_posix() for file in files]

        others = sorted(set(shared) - set(photos))
        return Copies(names(photos), photos, names(others), ["names"] * (self.names == "private"))


@hookimpl
def privplat_defenses() -> list[type[Stored]]:
    return [CopiesFolder]
