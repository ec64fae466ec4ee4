from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.plugins.datasets import columns, headers, sites, subfolders
from privplat.plugins.datasets.listed import listing_of
from privplat.toolkit.faces import crop_face
from privplat.toolkit.files import find, has_photos, photos_below
from privplat.toolkit.in_memory import InMemory, PathOrData
from privplat.toolkit.locating import ImageFolder
from privplat.toolkit.tables import SUFFIXES, Table, table_of


def _tables(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() in SUFFIXES else []
    return [file for suffix in SUFFIXES for file in find(path, suffix, depth=0)]


def _named(tables: Sequence[Path]) -> list[Path]:
    """A Parquet file beside another table is taken for a copy of it."""
    named = [table for table in tables if table.stem.lower() == "labels"]
    return [table for table in named if table.suffix.lower() != ".parquet"] or named


class Folder(Dataset):
    """Images with a table of their labels, or in folders named for their classes or people."""

    name = "folder"
    fallback = True

    path: PathOrData
    """The table, or a folder. One that holds labels.csv, .tsv, .xlsx or .parquet stands for that."""
    images: PathOrData | None = None
    """Where the table's images are, if not in its own folder."""
    faces: bool = False
    """Whether these are photos of people, whose faces are to be found and cropped."""
    columns: dict[str, str | list[str]] = {}  # noqa: RUF012  (Each instance gets a copy.)
    """For a column such as `subject`, its header in the table. `file` can have several."""
    folders: str | None = None
    """With no table, what each level of folders names, such as `gender/subject`."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables(path)) if path.is_file() else bool(_named(_tables(path))) or has_photos(path)

    def load(self) -> Listing:
        if isinstance(self.images, Path) and not self.images.is_dir():
            raise InputError(f"--images {self.images} is not a folder")
        try:
            listing = self._in_memory(self.path) if isinstance(self.path, InMemory) else self._on_disk(self.path)
        except columns.Unclear as error:
            return Listing([], None, problems=[str(error)], options={"column": error.columns} if error.columns else {})
        return replace(listing, faces=self.faces, crop=crop_face if self.faces else None)

    def _on_disk(self, path: Path) -> Listing:
        tables = _tables(path) if path.is_file() else _named(_tables(path))
        if len(tables) > 1:
            raise InputError(f"{path} has both {tables[0].name} and {tables[1].name}. Give one of them as --dataset")
        if tables and self.folders is None:
            return self._from_table(columns.read(tables[0], self._file_headers()), tables[0].parent)
        if self.folders is None and (lower := _named([one for end in SUFFIXES for one in find(path, end, 2)])):
            raise InputError(f"{path} has no table of its own, but there is {lower[0]}. Give that as --dataset")
        if self.images or {name.casefold() for name in self.columns} - {"subject"}:
            raise InputError(f"--column and --images are for a table, but {path} has no labels.csv or labels.xlsx")
        return self._from_folders(path)

    def _in_memory(self, data: InMemory) -> Listing:
        if not hasattr(data.value, "columns"):
            pictures = data.images()
            return Listing([str(row) for row in range(len(pictures))], pictures, in_table_order=True)
        table = table_of(data.value, "the DataFrame")
        if self._file_headers() or columns.has_file_column(table):
            return self._from_table(table, Path())
        if isinstance(self.images, Path) and "index" not in table:
            return self._from_table(table, None)  # It says which column could name them.
        names = table["index"] if "index" in table else list(map(str, data.value.index))
        names = names if len(set(names)) == len(table.rows) else [str(row) for row in range(len(table.rows))]
        return self._from_table(table.renamed({"index": ""}).with_column("file", names), None)

    def _from_table(self, table: Table, beside: Path | None) -> Listing:
        """`beside` is where its images are by default."""
        root = self.images or beside
        folder = ImageFolder(root, stated=self.images is not None) if isinstance(root, Path) else None
        others = {name: header for name, header in self.columns.items() if name.casefold() != "file"}
        if not all(isinstance(header, str) for header in others.values()):
            raise InputError("only the column file can have several headers")
        given = {name: str(header) for name, header in others.items()}
        files = columns.file_headers(table, self._file_headers(), list(given.values()), folder)
        return listing_of(table, files, given, root.images() if isinstance(root, InMemory) else folder)

    def _file_headers(self) -> list[str]:
        given = next((header for name, header in self.columns.items() if name.casefold() == "file"), [])
        return [given] if isinstance(given, str) else given

    def _from_folders(self, path: Path) -> Listing:
        images = photos_below(path)
        if not images:
            raise InputError(f"{path} has no labels.csv, and no images")
        files, tags = [image.relative_to(path).as_posix() for image in images], headers.read(images)
        levels, notes = subfolders.read(files, self.folders, tags.get("subject"))
        origins = {name: tags.pop(name) for name in headers.ORIGINS if name in tags}
        labels = {name: column for name, column in (tags | levels).items() if name.casefold() != "subject"}
        subjects = next((column for name, column in (tags | levels).items() if name.casefold() == "subject"), None)
        subjects, problems = subjects and sites.cleaned(subjects), []
        if nameless := [name for name, subject in zip(files, subjects or (), strict=False) if subject in columns.BLANK]:
            problems.append(f"{len(nameless)} images have no patient ID or subject's folder, such as {nameless[0]}")
        site, header = sites.split(next(map(str, self.columns.values()), None))
        if header and (site is None or header.casefold() != "subject"):
            raise InputError(f"{path} has no table, so --column can only be such as subject=folder/subject")
        # Levels that the user has named are taken at their word, unless one is called a site.
        known = origins | (labels if self.folders or site else tags)
        by_path = self.folders is None or "subject" not in map(str.casefold, levels)
        subjects, doubts = sites.people(files, subjects, known, site, "subject", by_path)
        if self.folders is None and (unused := _tables(path)):
            notes.append(f"{unused[0].name} is not used. To use it, give it as --dataset.")
        return Listing(files, images, subjects, labels, notes=notes, problems=problems + doubts)


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [Folder]
