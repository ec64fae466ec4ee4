import posixpath
from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.faces import crop_face
from privplat.toolkit.files import find
from privplat.toolkit.tables import read_table

_NO_SUBJECT = ("", "na", "n/a", "#n/a", "nan", "null")


def _tables(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() in (".csv", ".tsv") else []
    return [file for file in find(path, "labels.csv", depth=0) if file.name.lower() == "labels.csv"]


class Folder(Dataset):
    """A folder with labels.csv, whose columns are file, optionally subject, and then labels."""

    name = "folder"
    fallback = True

    path: Path
    faces: bool = False
    """Whether these are photos of people, whose faces are to be found and cropped."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables(path))

    def load(self) -> Listing:
        if not (tables := _tables(self.path)):
            raise InputError(f"{self.path} has no labels.csv")
        table = read_table(tables[0], required=["file"])
        table.refuse([not name for name in table["file"]], "no file name")
        table = table.unique_by([_posix(name) for name in table["file"]])
        files = [_posix(name) for name in table["file"]]
        images = [table.path.parent / name for name in files]
        missing = [not image.is_file() for image in images]
        if not all(missing):  # A table with no images at all still serves to audit stored vectors.
            table.refuse(missing, "no such file", files)

        subjects = None
        labels = table.other_columns("file", "subject")
        if "subject" in table:
            subjects = [" ".join(subject.split()).casefold() for subject in table["subject"]]
            table.refuse([subject in _NO_SUBJECT for subject in subjects], "no subject", files)
        crop = crop_face if self.faces else None
        return Listing(files, None if all(missing) else images, subjects, labels, faces=self.faces, crop=crop)


def _posix(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [Folder]
