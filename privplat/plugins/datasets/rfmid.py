from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.files import find
from privplat.toolkit.tables import read_table

PARTS = ("Training", "Validation", "Testing")


def _tables(path: Path) -> dict[str, list[Path]]:
    return {part: tables for part in PARTS if (tables := find(path, f"RFMiD_{part}_Labels.csv", depth=2))}


class Rfmid(Dataset):
    """RFMiD (Pachade et al. 2021), in the official layout. It names no patients."""

    name = "rfmid"

    path: Path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables(path))

    def load(self) -> Listing:
        files: list[str] = []
        absent: list[str] = []
        images: list[Path] = []
        rows: list[dict[str, str]] = []
        for part, (path, *copies) in _tables(self.path).items():
            if copies:
                raise InputError(f"{self.path} holds several copies of RFMiD: name the folder of one")
            table = read_table(path, required=["ID", "Disease_Risk"])
            table = table.unique_by(table["ID"])
            folder = self._images(part)
            table, found, gone = table.with_images([folder / f"{number}.png" for number in table["ID"]])
            absent += gone
            columns = {name.upper(): column for name, column in table.other_columns("ID", "Disease_Risk").items()}
            columns["Disease_Risk"] = table["Disease_Risk"]

            files += [f"{part.lower()}/{image.name}" for image in found]  # IDs restart in each part.
            images += found
            rows += [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        names = dict.fromkeys(name for row in rows for name in row)
        labels = {name: [row.get(name) for row in rows] for name in names}
        return Listing(files, images, None, labels, keep=["Disease_Risk"], absent=absent)

    def _images(self, part: str) -> Path:
        folders = [folder for folder in find(self.path, f"{part} Set", depth=2) if folder.is_dir()]
        if len(folders) != 1:
            raise InputError(
                f"{self.path} must hold one folder of images for the {part.lower()} labels, such as "
                f"'1. Original Images/{'abc'[PARTS.index(part)]}. {part} Set', but holds {len(folders)}"
            )
        return folders[0]


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [Rfmid]
