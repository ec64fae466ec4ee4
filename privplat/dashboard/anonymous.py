"""Takes the names of files and people out of a report's remarks."""

import re
from collections.abc import Iterable

from privplat.storage.results import SettingResults

_LIST = re.compile(r": | \(")
_PICTURE = re.compile(r"\S\.(jpe?g|jfif|png|tiff?|bmp|webp|gif|p[pg]m|hei[cf]|avif|dcm|dicom)\b", re.IGNORECASE)
_EXAMPLE = re.compile(r" \(such as [^)]*\)")


def remove_names(results: SettingResults) -> None:
    """In place. A remark that lists files ends where its list began."""
    files = results.reader.files(one["key"] for one in results.members)
    known = {name for file in files for name in (file, file.rpartition("/")[2])}
    results.setting = results.setting | {"notes": [_note(note, known) for note in results.setting["notes"]]}
    for row in results.evaluations:
        findings = []
        for one in row["findings"]:
            findings.append(one | {"message": _without_files(_cut(one["message"], one.get("files") or known))})
            row["reason"] = row["reason"] and row["reason"].replace(one["message"], findings[-1]["message"])
        row["findings"] = findings
        row["attackers"] = [one | {"error": one["error"] and _without_files(one["error"])} for one in row["attackers"]]


def _note(note: str, known: set[str]) -> str:
    """Notes also name files that are not in the dataset, such as missing ones."""
    note = _EXAMPLE.sub("", note)
    start = note.partition(": ")[0]
    shorter = start if start.endswith(("left out", "image folder")) else _cut(note, known)
    return _without_files(note if shorter == note else f"{shorter}.")


def _without_files(text: str) -> str:
    """A last resort, for a name in any other place, as in an error."""
    if not _PICTURE.search(text):
        return text
    start = text.partition(": ")[0]
    return f"{'a remark' if _PICTURE.search(start) else start} names files, which --names shows"


def _cut(text: str, names: Iterable[str]) -> str:
    starts = tuple(names)
    for found in _LIST.finditer(text):
        rest = text[found.end() :]
        if rest.startswith(starts) and any(re.match(r"$|[, ).]", rest[len(n) :]) for n in starts if rest.startswith(n)):
            return text[: found.start()]
    return text
