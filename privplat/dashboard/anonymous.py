"""Takes the names of files and people out of a report's remarks."""

import re
from collections.abc import Iterable

from privplat.dashboard.results import SettingResults

_LIST = re.compile(r": | \(")
_EXAMPLE = re.compile(r" \(such as [^)]*\)")


def remove_names(results: SettingResults) -> None:
    """In place. A remark that lists files ends where its list began."""
    files = results.reader.files(one["key"] for one in results.members)
    known = {name for file in files for name in (file, file.rpartition("/")[2])}
    results.setting = results.setting | {"notes": [_note(note, known) for note in results.setting["notes"]]}
    for row in results.evaluations:
        findings = []
        for one in row["findings"]:
            findings.append(one | {"message": _cut(one["message"], one.get("files") or known)})
            row["reason"] = row["reason"] and row["reason"].replace(one["message"], findings[-1]["message"])
        row["findings"] = findings
        row["attackers"] = [one | {"error": one["error"] and _error(one["error"], known)} for one in row["attackers"]]


def _note(note: str, known: set[str]) -> str:
    """Notes also name files that are not in the dataset, such as missing ones."""
    note = _EXAMPLE.sub("", note)
    start = note.partition(": ")[0]
    shorter = start if start.endswith(("left out", "image folder")) else _cut(note, known)
    return note if shorter == note else f"{shorter}."


def _error(error: str, known: set[str]) -> str:
    """An error gives a file's whole path."""
    return re.sub(r"[^\s,]+", lambda word: "a file" if word[0].rpartition("/")[2] in known else word[0], error)


def _cut(text: str, names: Iterable[str]) -> str:
    starts = tuple(names)
    for found in _LIST.finditer(text):
        rest = text[found.end() :]
        if rest.startswith(starts) and any(re.match(r"$|[, ).]", rest[len(n) :]) for n in starts if rest.startswith(n)):
            return text[: found.start()]
    return text
