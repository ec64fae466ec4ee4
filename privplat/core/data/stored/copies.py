"""All that a folder of anonymised copies holds about a study's images."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from privplat.core.data.stored import columns, metadata
from privplat.core.data.stored.contents import Contents, grouped
from privplat.core.data.stored.join import Joined
from privplat.core.engine.keys import digest
from privplat.core.interface.sources import Copies, ImageSource, Listing
from privplat.errors import InputError, some
from privplat.scoring.findings import Finding, finding, naming

NAMES = "the file names"
SHORTEST_NAME = 3
MOSTLY = 0.8
"""A part names people only if it is right so often. A counter such as IMG_057 holds someone's number by chance."""

_WORD = re.compile(r"\d+|[^\W\d_]+")


@dataclass(frozen=True)
class CopyContents(Contents):
    """Its lists go on beyond the study's images, with the copies that another release of the study lacks."""

    count: int
    """Of the study's images."""
    images: Sequence[ImageSource]
    originals: Sequence[ImageSource]
    key: str
    """Covers the files' whole content."""
    files: list[str]
    texts: Mapping[str, Sequence[str]]
    """Each tag, and the names if they are shared."""
    own_size: int
    transparent: bool

    def spelling_out(self, truths: Sequence[str | None]) -> Iterator[tuple[str, list[str]]]:
        """The parts that hold an image's subject or class in plain words, each with its files.

        A scan learns from many files, so it would miss a name that is left in a few.
        """
        own = [_words(truth or "") for truth in truths]
        known = {words for words in own if len("".join(words)) >= SHORTEST_NAME}
        lengths = set(map(len, known))

        @functools.cache
        def mentioned(text: str) -> set[tuple[str, ...]]:
            words = _words(text)
            return {words[n : n + more] for n in range(len(words)) for more in lengths} & known

        for part, cells in self.texts.items():
            rows = [row for row, cell in enumerate(cells[: self.count]) if own[row] and mentioned(cell)]
            right = [
                row
                for row in rows
                if own[row] in mentioned(cells[row]) and len(mentioned(cells[row])) < max(2, len(known))
            ]
            if right and len(right) >= MOSTLY * len(rows):
                yield part, [self.files[row] for row in right]


def contents_of(
    joined: Joined[Copies], rows: Sequence[int], others: Sequence[int], listing: Listing, label: str, limited: bool
) -> CopyContents:
    """For these `rows` of the dataset. The files of the `others` are checked too, but not attacked."""
    count, rows = len(rows), [*rows, *(row for row in others if joined.source[row] >= 0)]
    source = joined.source[rows].tolist()
    images = [joined.release.images[row] for row in source]
    files = [joined.names[row] for row in source]
    found, unreadable = [], []
    for image in images:
        try:
            found.append(metadata.read(image) if isinstance(image, Path) else metadata.Metadata(size=image.shape[:2]))
        except InputError as error:
            unreadable.append(error)
    if unreadable:
        raise InputError(f"{label}: {len(unreadable)} of {len(images)} copies cannot be read: {some(unreadable)}")
    texts = {name: [one.tags.get(name, "") for one in found] for name in sorted({n for one in found for n in one.tags})}
    findings = [*joined.findings, *_of_tags(texts, files)]
    if joined.release.left_out:
        findings.append(
            naming("not-audited", "other files lie among the copies, and are not audited", joined.release.left_out)
        )
    if limited and (unseen := int(joined.found.sum()) - len(rows)):
        message = f"{unseen} copies are not in this study, so it is not known whether the tool failed on them"
        findings.append(finding("copies-unchecked", message))
    parts = {f"the {name}": [cell[: columns.LONGEST_TEXT] for cell in cells] for name, cells in texts.items()}
    features = {name: columns.features(np.array(cells[:count])) for name, cells in parts.items() if len(set(cells)) > 1}
    features[metadata.SIZE] = columns.features(np.array([one.size for one in found[:count]]))
    shared = "names" not in joined.release.private
    return CopyContents(
        columns=grouped({name: one for name, one in features.items() if one is not None and one.size}),
        names=columns.features(np.array(files[:count])) if shared else None,
        findings=findings,
        count=count,
        images=images,
        originals=[(listing.images or ())[row] for row in rows],
        key=digest(images, count, [listing.files[row] for row in rows[count:]]),
        files=files,
        texts=parts | ({NAMES: files} if shared else {}),
        own_size=max(max(one.size) for one in found),
        transparent=any(one.transparent for one in found),
    )


def _of_tags(texts: Mapping[str, Sequence[str]], files: Sequence[str]) -> Iterator[Finding]:
    def having(cells: Sequence[Sequence[str]], least: int = 1) -> list[str]:
        return [name for name, *own in zip(files, *cells, strict=True) if max(map(len, own)) >= least]

    for block in Counter(name.split()[0] for name in texts if not name.startswith("ICC")):
        tags = [name for name in texts if name.split()[0] == block]
        shown = some([name.removeprefix(f"{block} ") for name in tags], 4)
        what = f"copies carry {tags[0]}" if len(tags) == 1 else f"copies carry {block} tags ({shown})"
        yield naming("metadata", what, having([texts[name] for name in tags]), shown=3)
    long = [name for name, cells in texts.items() if max(map(len, cells)) > columns.LONGEST_TEXT]
    # What is the same in every file tells nothing of anyone.
    if long := [name for name in long if len({cell[columns.LONGEST_TEXT :] for cell in texts[name]}) > 1]:
        yield finding("not-audited", f"the copies hold more than can be audited in their {some(long)}", "Strip it")


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))
