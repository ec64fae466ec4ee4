"""Notices where one subject ID may stand for several people, since each site numbers its own from 1."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from privplat import InputError, unknown
from privplat.plugins.datasets.subfolders import PARTS, SKIP
from privplat.toolkit.tables import Table

FOLDER = "folder"
_SITE = (
    r"(site|hospital|hosp|clinic|cent(er|re)|institut(e|ion)|issuer|facility|lab|city|country|cohort|source|dataset)s?"
)
_SITE_COLUMN = re.compile(rf"(study |clinical |data )?{_SITE}( ?(id|name|code|no|number))?")
_SITE_FOLDER = re.compile(rf"\b{_SITE}[a-z]?\b")
_OCCASION = re.compile(
    rf"\b({'|'.join(PARTS)}|visit|session|ses|day|week|month|year|baseline|follow ?up|before|after|pre|post|left|right"
    r"|front|frontal|profile|neutral|smiling|cam|camera|view|pose|gallery|probe|query|side|smile|happy|sad|angry"
    r"|time ?point|round|take|scan|series|od|os|ct|mri?|pet|oct|fundus)s?\b"
)
_DATE = re.compile(r"(19|20)\d\d")
_LIFELONG = re.compile(r"(patient )?(sex|gender|dob|birth( ?(date|year))?|(date|year) of birth)")


def split(given: str | None, table: Table | None = None) -> tuple[str | None, str | None]:
    """The site and the header of `--column subject=SITE/HEADER`."""
    if given is None or (table and given in table) or "/" not in given:
        return None, given
    site, _, header = given.partition("/")
    return site.strip(), header.strip()


def cleaned(subjects: Sequence[str]) -> list[str]:
    return [" ".join(subject.split()).casefold() for subject in subjects]


def people(
    files: Sequence[str],
    ids: list[str] | None,
    columns: Mapping[str, Sequence[str]],
    site: str | None,
    header: str,
    by_path: bool = True,
) -> tuple[list[str] | None, list[str]]:
    """Each image's person, and the problem if that is in doubt. `site` is the user's answer to it."""
    if ids is None and site is not None:
        raise InputError(f"--column subject={site}/{header} needs subjects, and the dataset names none")
    if not ids or site == SKIP:
        return ids, []
    cells = {_words(name, digits=True): [_words(cell, digits=True) for cell in one] for name, one in columns.items()}
    folders, telling = _folders(files, ids, cells)
    if site is not None:
        if (places := ({FOLDER: folders} | cells).get(_words(site, digits=True))) is None:
            raise unknown("site column", site, [*columns, FOLDER, SKIP])
        return [f"{place}/{one}" for place, one in zip(places, ids, strict=True)], []
    suspects = {name: column for name, column in cells.items() if _SITE_COLUMN.fullmatch(name)}
    if by_path and FOLDER not in cells:
        differing = _contradicted(ids, folders, cells)
        suspects[FOLDER] = [one if sign or differing else "" for one, sign in zip(folders, telling, strict=True)]
    for name, places in suspects.items():
        if shared := _at_several(ids, places):
            one, (first, second, *_) = next(iter(shared.items()))
            apart, same = (shlex.quote(f"subject={part}/{header}") for part in (name, SKIP))
            return ids, [
                f"{len(shared)} subject IDs occur in more than one {name}, such as {one} in {files[first]} and "
                f"{files[second]}. That is ambiguous: if they are different people, give --column {apart}, and if "
                f"each ID is one person, --column {same}"
            ]
    return ids, []


def _folders(
    files: Sequence[str], ids: Sequence[str], cells: Mapping[str, Sequence[str]]
) -> tuple[list[str], list[bool]]:
    """The folder that may be each file's site, and whether its path alone suggests that it is."""
    paths = [name.casefold().split("/")[:-1] for name in files]
    common = next((level for level, names in enumerate(zip(*paths, strict=False)) if len(set(names)) > 1), None)
    start = min(map(len, paths)) if common is None else common
    folders, telling = [], []
    for row, (name, one) in enumerate(zip(files, ids, strict=True)):
        parts = name.split("/")[start:-1]
        own = next((level for level, part in enumerate(parts) if part.casefold() == one), None)
        named = [part for part in parts[:own] if _SITE_FOLDER.search(_words(part))]
        above = [part for part in parts[:own] if not _OCCASION.search(_words(part)) and not _DATE.match(part)]
        above = above[:1] if own is None else above
        folders.append("/".join(named or above).casefold())
        # A person's name is not reused as a number is, and a folder named for one of the row's labels is no site.
        in_name = name.rpartition("/")[2].casefold().startswith(one)
        numbered = (own is not None or in_name) and any(map(str.isdigit, one))
        labels = {column[row] for column in cells.values()} if numbered else set()
        telling.append(bool(named) or (numbered and any(_words(part, digits=True) not in labels for part in above)))
    return folders, telling


def _contradicted(ids: Sequence[str], folders: Sequence[str], cells: Mapping[str, Sequence[str]]) -> bool:
    """Whether the IDs that occur in several folders differ in sex or birth date more often than a slip explains."""
    shared = _at_several(ids, folders).keys()
    lifelong = (column for name, column in cells.items() if _LIFELONG.fullmatch(name))
    return any(len(shared & _at_several(ids, column).keys()) > max(1, len(shared) / 5) for column in lifelong)


def _at_several(ids: Sequence[str], places: Sequence[str]) -> dict[str, list[int]]:
    """For each ID that occurs at several places, its first row at each."""
    rows: dict[str, dict[str, int]] = defaultdict(dict)
    for row, (one, place) in enumerate(zip(ids, places, strict=True)):
        if one and place:
            rows[one].setdefault(place, row)
    return {one: list(first.values()) for one, first in rows.items() if len(first) > 1}


def _words(text: str, digits: bool = False) -> str:
    """`SiteA_01` is `site a`. With `digits`, only case and spacing change."""
    if not digits:
        text = re.sub(r"[\W\d]+|(?<=[a-z])(?=[A-Z])", " ", text)
    return " ".join(text.replace("_", " ").split()).casefold()
