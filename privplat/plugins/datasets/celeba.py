from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.faces import aligned_face
from privplat.toolkit.files import find, pictures
from privplat.toolkit.tables import read_table, read_words

ANSWERS = {"1": "yes", "true": "yes", "-1": "no", "0": "no", "false": "no", "": None}
FOLDERS = ("img_align_celeba", "img_align_celeba_png")


def _attribute_files(path: Path) -> list[Path]:
    return [file for kind in ("txt", "csv") for file in find(path, f"list_attr_celeba.{kind}", depth=1)]


class CelebA(Dataset):
    """CelebA's aligned faces (Liu et al. 2015), or any subset of them, with the official or Kaggle's label files."""

    name = "celeba"

    path: Path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_attribute_files(path))

    def load(self) -> Listing:
        folders = [folder for name in FOLDERS for folder in find(self.path, name, depth=2)]
        images = {image.stem: image for folder in folders for image in pictures(folder)}
        if not images or not _attribute_files(self.path):
            raise InputError(f"{self.path} must hold list_attr_celeba.txt or .csv, and images in img_align_celeba")
        names, rows = self._attributes()
        stems = sorted(images)
        notes = []
        if unlisted := sum(stem not in rows for stem in stems):
            notes.append(f"{unlisted} images are not in the list of attributes.")
        labels = {
            name: [_answer(rows[stem][column], stem, name) if stem in rows else None for stem in stems]
            for column, name in enumerate(names)
        }
        files, paths = [images[stem].name for stem in stems], [images[stem] for stem in stems]
        subjects = self._subjects(stems)
        hide, keep = ["Male"], ["Smiling"]
        return Listing(
            files, paths, subjects, labels, hide, keep, notes=notes, faces=True, crop=aligned_face, training_size=96
        )

    def _attributes(self) -> tuple[list[str], dict[str, list[str]]]:
        path = _attribute_files(self.path)[0]
        if path.suffix.lower() == ".csv":
            table = read_table(path, required=["image_id", "Male"])
            table = table.unique_by(table["image_id"])
            columns = table.other_columns("image_id")
            rows = zip(table["image_id"], *columns.values(), strict=True)
            return list(columns), {_stem(name): cells for name, *cells in rows}
        lines = read_words(path)
        start = next((n for n, (_, words) in enumerate(lines) if "male" in map(str.lower, words)), None)
        if start is None:
            raise InputError(f"{path} has no line that names the attributes")
        names = lines[start][1]
        values: dict[str, list[str]] = {}
        for number, words in lines[start + 1 :]:
            if len(words) != len(names) + 1:
                raise InputError(f"{path}, line {number}: expected a file name and {len(names)} values")
            if values.setdefault(_stem(words[0]), words[1:]) != words[1:]:
                raise InputError(f"{path}, line {number}: {words[0]} is listed twice, with different values")
        return names, values

    def _subjects(self, stems: list[str]) -> list[str] | None:
        """Kaggle's copy leaves this file out."""
        for path in find(self.path, "identity_CelebA.txt", depth=1):
            people = {_stem(words[0]): words[-1] for _, words in read_words(path) if len(words) == 2}
            if missing := [stem for stem in stems if stem not in people]:
                raise InputError(f"{path} names no person for {len(missing)} images, such as {missing[0]}")
            return [people[stem] for stem in stems]
        return None


def _answer(cell: str, stem: str, attribute: str) -> str | None:
    if (value := cell.lower().removesuffix(".0")) not in ANSWERS:
        raise InputError(f"the attribute {attribute} of image {stem} is {cell!r}, but must be 1 or -1")
    return ANSWERS[value]


def _stem(name: str) -> str:
    """The PNG edition has the same names with another ending."""
    return name.rpartition(".")[0] or name


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [CelebA]
