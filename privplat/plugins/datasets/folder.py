import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl, unknown
from privplat.plugins.datasets import sites, subfolders
from privplat.toolkit.faces import crop_face
from privplat.toolkit.files import dicom_tags, find, has_photos, photos_below
from privplat.toolkit.tables import SUFFIXES, Table, read_table

NAMES = {
    "file": ("file", "filename", "file name", "file path", "filepath", "path", "image", "image path", "image name"),
    "subject": ("subject", "subject id", "patient", "patient id", "patientid", "person", "person id", "identity"),
}
_NO_SUBJECT = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?", "unknown", "missing")
_DICOM_LABELS = {"eye": ("ImageLaterality", "Laterality"), "sex": ("PatientSex",)}
_DICOM_ORIGINS = {"issuer": ("IssuerOfPatientID",), "institution": ("InstitutionName",), "birth": ("PatientBirthDate",)}


def _tables(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() in SUFFIXES else []
    return [file for suffix in SUFFIXES for file in find(path, suffix, depth=0)]


def _named(tables: Sequence[Path]) -> list[Path]:
    return [table for table in tables if table.stem.lower() == "labels"]


class Folder(Dataset):
    """Images with a table called labels.csv or labels.xlsx, or in folders named for their classes or people."""

    name = "folder"
    fallback = True

    path: Path
    faces: bool = False
    """Whether these are photos of people, whose faces are to be found and cropped."""
    columns: dict[str, str] = {}  # noqa: RUF012  (Each instance gets a copy.)
    """For a column such as `subject`, its header in the table."""
    folders: str | None = None
    """With no table, what each level of folders names, such as `gender/subject`."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables(path)) if path.is_file() else bool(_named(_tables(path))) or has_photos(path)

    def load(self) -> Listing:
        tables = _tables(self.path) if self.path.is_file() else _named(_tables(self.path))
        if len(tables) > 1:
            raise InputError(
                f"{self.path} has both {tables[0].name} and {tables[1].name}. Give one of them as --dataset"
            )
        if tables and self.folders is None:
            listing = self._from_table(tables[0])
        elif self.folders is None and (lower := _named([one for end in SUFFIXES for one in find(self.path, end, 2)])):
            raise InputError(f"{self.path} has no table of its own, but there is {lower[0]}. Give that as --dataset")
        elif {name.casefold() for name in self.columns} - {"subject"}:
            raise InputError(f"--column renames a table's columns, but {self.path} has no labels.csv or labels.xlsx")
        else:
            listing = self._from_folders()
        return replace(listing, faces=self.faces, crop=crop_face if self.faces else None)

    def _from_table(self, path: Path) -> Listing:
        given = {name.casefold(): header for name, header in self.columns.items()}
        table = read_table(path, required=[given.get("file") or NAMES["file"]])
        site, header = sites.split(given.get("subject"), table)
        columns = {name: one for name, one in self.columns.items() if name.casefold() != "subject"}
        # With DICOM files, `subject` needs no column.
        named = header and (header in table or site is None or header.casefold() != "subject")
        table, notes = _renamed(table, columns | ({"subject": header} if header and named else {}))
        root, problems = path.parent, table.problems([not name for name in table["file"]], "no file name")
        table = table.where([bool(name) for name in table["file"]])
        files = [_posix(name) for name in table["file"]]
        problems += table.clashes(files)
        table = table.first_of_each(files)
        files = [_posix(name) for name in table["file"]]
        present = [(root / name).is_file() for name in files]
        if any(present):  # A table with no images at all still serves to audit stored vectors.
            problems += table.problems([not there for there in present], "no such file", files)
            table, files = table.where(present), [name for name, there in zip(files, present, strict=True) if there]
        elif files and (moved := _elsewhere(root, Path(files[0]).name)):
            problems.append(f"{path}: none of its files exists, but {moved[0]} does. Paths start at the table's folder")
        images = [root / name for name in files]
        tags = _dicom(images if any(present) and "subject" not in table else [])
        subjects = table["subject"] if "subject" in table else tags.pop("subject", None)
        labels = table.other_columns("file", "subject")
        if subjects is not None:
            subjects = _cleaned(subjects)
            problems += table.problems([subject in _NO_SUBJECT for subject in subjects], "no subject", files)
        subjects, doubts = sites.people(files, subjects, tags | labels, site, header or "subject")
        problems += doubts
        return Listing(files, images if any(present) else None, subjects, labels, notes=notes, problems=problems)

    def _from_folders(self) -> Listing:
        images = photos_below(self.path)
        if not images:
            raise InputError(f"{self.path} has no labels.csv, and no images")
        files, tags = [image.relative_to(self.path).as_posix() for image in images], _dicom(images)
        columns, notes = subfolders.read(files, self.folders, tags.get("subject"))
        origins = {name: tags.pop(name) for name in _DICOM_ORIGINS if name in tags}
        labels = {name: column for name, column in (tags | columns).items() if name.casefold() != "subject"}
        subjects = next((column for name, column in (tags | columns).items() if name.casefold() == "subject"), None)
        subjects, problems = subjects and _cleaned(subjects), []
        if nameless := [name for name, subject in zip(files, subjects or (), strict=False) if subject in _NO_SUBJECT]:
            problems.append(f"{len(nameless)} images have no patient ID or subject's folder, such as {nameless[0]}")
        site, header = sites.split(next(iter(self.columns.values()), None))
        if header and (site is None or header.casefold() != "subject"):
            raise InputError(f"{self.path} has no table, so --column can only be such as subject=folder/subject")
        # Levels that the user has named are taken at their word, unless one is called a site.
        known = origins | (labels if self.folders or site else tags)
        by_path = self.folders is None or "subject" not in map(str.casefold, columns)
        subjects, doubts = sites.people(files, subjects, known, site, "subject", by_path)
        problems += doubts
        if unused := _tables(self.path):
            notes.append(f"{unused[0].name} is not used. To use it, give it as --dataset.")
        return Listing(files, images, subjects, labels, notes=notes, problems=problems)


def _elsewhere(root: Path, name: str) -> list[Path]:
    return [path for path in find(root, name, depth=2) if path.name == name]


def _renamed(table: Table, given: dict[str, str]) -> tuple[Table, list[str]]:
    """A patient_id column that passed for a label would put one person on both sides, so common names are known."""
    names, notes = {}, []
    for name, header in given.items():
        if header not in table:
            raise unknown(f"column of {table.path.name}", header, filter(None, table.header))
        names[header] = name
    for name, spellings in NAMES.items():
        found = [spelling for spelling in spellings if spelling in table]
        if name not in map(str.casefold, given) and found and name not in found:
            if len(found) > 1:
                raise InputError(
                    f"{table.path}: {' or '.join(found)} could be the {name}. Say which: --column {name}=..."
                )
            names[found[0]] = name
            notes += [f"The column {found[0]} is read as the subject."] * (name == "subject")
    return table.renamed(names), notes


def _dicom(images: Sequence[Path]) -> dict[str, list[str]]:
    """Columns from the files' headers, if any is DICOM."""
    headers = [dicom_tags(image) for image in images]
    wanted = {"subject": ("PatientID",)} | _DICOM_LABELS | _DICOM_ORIGINS
    columns = {
        name: [next((str(header.get(tag)) for tag in tags if header and header.get(tag)), "") for header in headers]
        for name, tags in wanted.items()
    }
    return {name: column for name, column in columns.items() if any(column)}


def _cleaned(subjects: Sequence[str]) -> list[str]:
    return [" ".join(subject.split()).casefold() for subject in subjects]


def _posix(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [Folder]
