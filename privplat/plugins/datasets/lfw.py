from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.faces import crop_face
from privplat.toolkit.files import pictures
from privplat.toolkit.tables import read_words

FOLDERS = ("lfw", "lfw_funneled", "lfw-deepfunneled")


def _people(path: Path) -> Path | None:
    """The folder that holds one folder for each person."""
    candidates = [*(path / name for name in FOLDERS), *([path] if path.resolve().name in FOLDERS else [])]
    return next((folder for folder in candidates if any(folder.glob("*/*_0001.jpg"))), None)


class Lfw(Dataset):
    """Labeled Faces in the Wild (Huang et al. 2007), with pairs.txt and the two gender lists if they lie beside it."""

    name = "lfw"

    path: Path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return _people(path) is not None

    def load(self) -> Listing:
        if (root := _people(self.path)) is None:
            raise InputError(f"{self.path} holds no folder {' or '.join(FOLDERS)} with one folder for each person")
        images = [image for person in sorted(root.iterdir()) for image in pictures(person)]
        files = [image.name for image in images]
        labels, notes = {}, []
        genders = {gender: _lines(root, f"{gender}_names.txt") for gender in ("female", "male")}
        if any(genders.values()):
            if not all(genders.values()):
                raise InputError("gender needs both female_names.txt and male_names.txt, but one is missing or empty")
            listed = {gender: {words[0] for _, words in lines} for gender, lines in genders.items()}
            found = [[gender for gender, names in listed.items() if file in names] for file in files]
            labels["gender"] = [one[0] if len(one) == 1 else None for one in found]
            if unclear := labels["gender"].count(None):
                notes.append(f"{unclear} of LFW's images are in both gender lists or in neither, and have no gender.")
        every = [pair for number, words in _lines(root, "pairs.txt") if (pair := _pair(number, words))]
        present = set(files)
        pairs = [pair for pair in every if present.issuperset(pair)]
        if len(pairs) < len(every):
            notes.append(f"{len(every) - len(pairs)} pairs name an image that is not here.")
        hide, keep = (["gender"], ["identity"]) if labels else (None, [])
        subjects = [image.parent.name for image in images]
        return Listing(
            files,
            images,
            subjects,
            labels,
            hide,
            keep,
            notes=notes,
            faces=True,
            crop=crop_face,
            pairs=pairs,
            training_size=96,
        )


def _lines(root: Path, name: str) -> list[tuple[int, list[str]]]:
    paths = [folder / name for folder in (root.resolve().parent, root) if (folder / name).is_file()]
    return read_words(paths[0]) if paths else []


def _pair(number: int, words: list[str]) -> tuple[str, str] | None:
    """`Name 1 4` is one person, and `Name 1 Other 2` two. The first line holds counts."""
    match words:
        case [person, first, second] if (first + second).isdigit():
            return f"{person}_{int(first):04}.jpg", f"{person}_{int(second):04}.jpg"
        case [person, first, other, second] if (first + second).isdigit():
            return f"{person}_{int(first):04}.jpg", f"{other}_{int(second):04}.jpg"
    if "".join(words).isdigit():
        return None
    raise InputError(f"pairs.txt, line {number}: expected 'Name 1 2' or 'Name 1 Other 2'")


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [Lfw]
