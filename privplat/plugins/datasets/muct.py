import re
from pathlib import Path

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.faces import crop_face
from privplat.toolkit.files import pictures

# i000qa-fn.jpg: subject 000, lighting q, camera a, female, no glasses. Three official names end in a digit.
NAME = re.compile(r"i(?P<subject>\d{3})(?P<lighting>[a-z])(?P<camera>[a-e])-(?P<gender>[fm])(?P<glasses>\w)")


def _photos(path: Path) -> dict[Path, re.Match[str]]:
    images = pictures(path / "jpg") or pictures(path)
    return {image: match for image in images if (match := NAME.fullmatch(image.stem.lower()))}


class Muct(Dataset):
    """MUCT (Milborrow et al. 2010): a folder of its photos, whose names hold the labels."""

    name = "muct"

    path: Path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_photos(path)) and not any(path.glob("[Ll]abels.*"))

    def load(self) -> Listing:
        if not (photos := _photos(self.path)):
            raise InputError(f"{self.path} holds no photos named like i000qa-fn.jpg")
        names = photos.values()
        labels: dict[str, list[str | None]] = {
            "gender": [{"f": "female", "m": "male"}[name["gender"]] for name in names],
            "glasses": [{"g": "yes", "n": "no"}.get(name["glasses"]) for name in names],
            "lighting": [name["lighting"] for name in names],
            "camera": [name["camera"] for name in names],
        }
        files, subjects = [photo.name for photo in photos], [name["subject"] for name in names]
        others = len(pictures(next(iter(photos)).parent)) - len(photos)
        notes = [f"{others} images are not named as MUCT's are, and were left out."] if others else []
        hide, keep = ["gender"], ["identity"]
        return Listing(
            files, list(photos), subjects, labels, hide, keep, notes=notes, faces=True, crop=crop_face, training_size=96
        )


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [Muct]
