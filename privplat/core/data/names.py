"""Tells which names mean one image, although their letter case, slashes, leading folders or suffix differ."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from privplat.core.data.images import SUFFIXES

Parts = tuple[str, ...]

_SUFFIX = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})$")
_BREAK = re.compile(r"[-_. ()]")


def parts_of(name: str) -> Parts:
    """Its folders and its stem."""
    path = posixpath.normpath(unicodedata.normalize("NFC", name).strip().replace("\\", "/")).casefold()
    return tuple(_SUFFIX.sub("", path).strip("/").split("/"))


def part_named(text: str) -> str | None:
    """Which of a dataset's usual parts a folder or a name speaks of."""
    found = re.search(r"(?<![a-z])(train|val|test)(ing|id|idation)?(?![a-z])", text.casefold())
    return found[1] if found else None


class Index:
    """Of some files' names."""

    def __init__(self, files: Sequence[str]) -> None:
        self.parts = [parts_of(name) for name in files]
        self._exact = {name: row for row, name in enumerate(files)}
        self._by_path: dict[Parts, list[int]] = defaultdict(list)
        self._by_tail: dict[Parts, list[int]] = defaultdict(list)
        for row, parts in enumerate(self.parts):
            self._by_path[parts].append(row)
            for start in range(len(parts)):
                self._by_tail[parts[start:]].append(row)

    def fitting(self, name: str) -> list[int]:
        """The files that the name ends in, the longest only, or else those that end in the name."""
        if name in self._exact:
            return [self._exact[name]]
        parts = parts_of(name)
        within = (self._by_path[parts[start:]] for start in range(len(parts)) if parts[start:] in self._by_path)
        return next(within, self._by_tail.get(parts, []))

    def with_stem(self, stem: str) -> list[int]:
        return self._by_tail.get((stem,), [])

    def unmarked(self, names: Sequence[str]) -> list[str]:
        """Without the word that a tool has added to many of them, as in `photo_anonymized.jpg`."""
        unknown = {name: parts for name in names if not self.with_stem((parts := parts_of(name))[-1])}
        marks = Counter(mark for parts in unknown.values() for mark in self._marks(parts[-1]))
        if not marks or 2 * max(marks.values()) <= len(unknown) or 3 * max(marks.values()) < len(names):
            return list(names)
        # The shortest, so that `a_1_anon` is a copy of `a_1` rather than of `a`.
        before, after = min(marks, key=lambda mark: (-marks[mark], len("".join(mark))))
        plain = {
            name: "/".join([*parts[:-1], parts[-1].removeprefix(before).removesuffix(after)])
            for name, parts in unknown.items()
        }
        return [plain.get(name, name) for name in names]

    def _marks(self, stem: str) -> list[tuple[str, str]]:
        """What stands before and after a known stem. A bare number would name another image."""
        breaks = [found.start() for found in _BREAK.finditer(stem)]
        spans = ((start, end) for start in (0, *(place + 1 for place in breaks)) for end in (*breaks, len(stem)))
        found = [(stem[:start], stem[end:]) for start, end in spans if start < end and self.with_stem(stem[start:end])]
        return [mark for mark in found if any(map(str.isalpha, "".join(mark)))]
