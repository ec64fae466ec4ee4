import re
from pathlib import Path, PureWindowsPath

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.files import find
from privplat.toolkit.tables import read_table

PARTS = ("regular-fundus-training", "regular-fundus-validation")
LEFT, RIGHT, QUALITY = "left_eye_DR_Level", "right_eye_DR_Level", "Overall quality"


def _tables(path: Path) -> list[Path]:
    return [table for part in PARTS for table in find(path, f"{part}.csv", depth=3)]


class DeepDrid(Dataset):
    """DeepDRiD's regular fundus photos (Liu et al. 2022), in the official layout."""

    name = "deepdrid"

    path: Path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables(path))

    def load(self) -> Listing:
        tables = _tables(self.path)
        if not tables:
            raise InputError(f"{self.path} holds neither {' nor '.join(f'{part}.csv' for part in PARTS)}")
        if len({table.name.lower() for table in tables}) < len(tables):
            raise InputError(f"{self.path} holds several copies of DeepDRiD: name the folder of one")
        files: list[str] = []
        absent: list[str] = []
        images: list[Path] = []
        subjects: list[str] = []
        labels: dict[str, list[str | None]] = {"grade": [], "eye": [], "quality": []}
        for path in tables:
            table = read_table(path, required=["patient_id", "image_path", LEFT, RIGHT, QUALITY])
            table = table.unique_by([name.casefold() for name in table["image_path"]])
            table.refuse([not patient for patient in table["patient_id"]], "no patient_id")
            table, found, gone = table.with_images([_image(path.parent, name) for name in table["image_path"]])
            absent += gone
            grades = list(zip(table[LEFT], table[RIGHT], strict=True))
            table.refuse([all(map(_graded, pair)) for pair in grades], "a grade for both eyes")
            listed = [PureWindowsPath(name) for name in table["image_path"]]

            files += [f"{path.stem.lower()}/{name.parent.name}/{name.name}" for name in listed]
            images += found
            subjects += [patient.removesuffix(".0") for patient in table["patient_id"]]
            labels["grade"] += [left if _graded(left) else right for left, right in grades]
            labels["eye"] += [_eye(name.stem) for name in listed]
            labels["quality"] += table[QUALITY]
        return Listing(files, images, subjects, labels, keep=["grade"], absent=absent)


def _graded(cell: str) -> bool:
    return cell[:1].isdigit()


def _image(root: Path, listed: str) -> Path:
    """Some copies name a file l1.jpg where the table says 12_l1.jpg."""
    folder, name = root / "Images" / PureWindowsPath(listed).parent.name, PureWindowsPath(listed).name
    short = folder / name.partition("_")[2]
    return short if short.is_file() and not (folder / name).is_file() else folder / name


def _eye(stem: str) -> str | None:
    """From the file's name. In a few official rows the grade stands in the other eye's column."""
    side = re.search(r"(?:^|_)([lr])\d+$", stem.lower())
    return {"l": "left", "r": "right"}[side[1]] if side else None


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [DeepDrid]
