"""Reads subjects from file names, and notices names that seem to hold them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from statistics import median

from privplat.errors import InputError, some

_WORDS = ("patient", "subject", "person", "participant", "subj", "sub", "pat", "case", "id", "p")
PATTERNS = (
    r"([^/]+)[-_ ](?:left|right|l|r|od|os)\d?(?:\.\w+)?$",
    *(rf"(?:^|[/_])({word}[-_]?\d+)[-_/.]" for word in _WORDS),
    r"(?:^|.*/)(p\d+)/",  # MIMIC has p10/p10000032.
    r"(?:^|/)(?!(?:19|20)\d{6}\D)([a-z]*\d+)[-_][^/]*$",
    r"(?:^|/)([a-z]+(?:[-_][a-z]+)+)_\d+\.\w+$",
)
"""The usual ways to name images: by the eye, a numbered word, a leading number that is no date, or a name."""
FEWEST_PEOPLE, SAMPLE, MOST_UNMATCHED = 4, 20, 0.1


def by_pattern(files: Sequence[str], pattern: str) -> tuple[list[str], list[str]]:
    """What the regular expression's first group, or else all of it, matches in each name, with notes."""
    subjects = _matches(files, pattern)
    unmatched = [name for name, subject in zip(files, subjects, strict=True) if not subject]
    if len(unmatched) > MOST_UNMATCHED * len(files):
        raise InputError(
            f"--subject-pattern {pattern} finds no subject in {len(unmatched)} names: {some(unmatched, 3)}"
        )
    notes = [f"{len(unmatched)} names do not fit --subject-pattern, and each is one person: {some(unmatched, 3)}."]
    return [subject or name for name, subject in zip(files, subjects, strict=True)], notes * bool(unmatched)


def likely_pattern(files: Sequence[str]) -> str | None:
    """One that fits nearly every name, and makes many people of a few images each. Classes are few, and large."""
    people: dict[str, int] = {}
    for pattern in (one for one in PATTERNS if any(_matches(files[:: 1 + len(files) // SAMPLE], one))):
        sizes = Counter(_matches(files, pattern))
        fits = sizes.pop("", 0) <= MOST_UNMATCHED * len(files)
        if fits and max(FEWEST_PEOPLE, median(sizes.values())) <= len(sizes) < sizes.total():
            people[pattern] = len(sizes)
    # An eye's name can hold a visit too, and MIMIC's upper folders hold many people. The first that is not far
    # coarser than another is the likeliest.
    return next((one for one, count in people.items() if 10 * count > max(people.values())), None)


def _matches(files: Sequence[str], pattern: str) -> list[str]:
    try:
        compiled = re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise InputError(
            f"--subject-pattern {pattern} is not a regular expression ({error}). For 10_left.jpg it could be '(\\d+)_'"
        ) from None

    def subject(name: str) -> str:
        found = compiled.search(name)
        if not found:  # The pattern may be anchored to a part of the name.
            path = PurePosixPath(name)
            found = next(filter(None, map(compiled.search, (str(path.parent / path.stem), path.name, path.stem))), None)
        return (found[min(1, compiled.groups)] or "").casefold() if found else ""

    return [subject(name) for name in files]
