from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.files import find
from privplat.toolkit.tables import read_table

COLUMNS = ("gender", "age", "race")


def _tables(path: Path) -> list[Path]:
    return [table for part in ("train", "val") for table in find(path, f"fairface_label_{part}.csv", depth=0)]


class FairFace(Dataset):
    """FairFace's cropped faces (Kärkkäinen and Joo 2021), in the official layout. It names no people."""

    name = "fairface"

    path: Path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables(path))

    def load(self) -> Listing:
        if not (tables := _tables(self.path)):
            raise InputError(f"{self.path} holds no fairface_label_train.csv or fairface_label_val.csv")
        files: list[str] = []
        absent: list[str] = []
        labels: dict[str, list[str]] = {name: [] for name in COLUMNS}
        for path in tables:
            table = read_table(path, required=["file", *COLUMNS])
            table = table.unique_by(table["file"])
            table, _, gone = table.with_images([self.path / name.replace("\\", "/") for name in table["file"]])
            files += [name.replace("\\", "/") for name in table["file"]]
            absent += gone
            for name, column in labels.items():
                column += table[name]
        images = [self.path / name for name in files]
        return Listing(files, images, None, labels, ["gender"], ["age"], faces=True, training_size=96, absent=absent)


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [FairFace]
