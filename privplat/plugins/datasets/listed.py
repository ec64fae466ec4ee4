"""Lists the images that a user's table names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from privplat import InputError, Listing, some
from privplat.plugins.datasets import columns, headers, sites
from privplat.toolkit.locating import ImageFolder, Located
from privplat.toolkit.tables import Table


def listing_of(
    table: Table, files: Sequence[str], given: Mapping[str, str], images: ImageFolder | Sequence[Any] | None
) -> Listing:
    """`files` are the headers of its files, and `given` those of others. Images in memory are one for each row."""
    site, header = sites.split(next((one for name, one in given.items() if name.casefold() == "subject"), None), table)
    given = {name: one for name, one in given.items() if name.casefold() != "subject"}
    # With DICOM files, `subject` needs no column.
    if header and (header in table or site is None or header.casefold() != "subject"):
        given["subject"] = header
    names, count = columns.file_names(table, files), len(table.rows)
    table, notes = columns.renamed(table, given, files)
    table = table.renamed({one: "" for one in files if one.casefold() not in map(str.casefold, given)})
    if len(files) > 1 and "subject" not in table:
        table = table.with_column("subject", _one_for_each_row(names))
        notes.append("Each row is taken for one person. If a column names the people, give --column subject=HEADER.")
    table = columns.one_file_each(table, names)

    found = _found(table["file"], images)
    problems, options = _ambiguity(table, found)
    # A table with no images at all still serves to audit stored vectors.
    with_images = bool(found.images or found.ambiguous) or (isinstance(images, ImageFolder) and images.stated)
    there = [name in found.images if with_images else bool(name) for name in table["file"]]
    gone = {name or n: n for n, name in reversed(list(enumerate(table["file"]))) if not there[n]}
    rows = {number for name, number in gone.items() if name not in found.ambiguous}
    absent = table.places([n in rows for n in range(len(there))], [name or "no file name" for name in table["file"]])
    table = table.where(there)
    for name in list(found.names)[:1]:
        notes.append(f"The table's names are completed from the image folder: {name} is {found.images[name]}.")

    sources = {found.names.get(name, name): found.images.get(name) for name in table["file"]}
    table = table.with_column("file", [found.names.get(name, name) for name in table["file"]])
    table, conflicts = table.merged(table["file"], table["file"])
    listed, pictures = table["file"], list(sources.values()) if with_images else None
    problems += [conflicts.pop(name) for name in list(conflicts) if name.casefold() == "subject"]
    tags = headers.read([one for one in pictures or () if isinstance(one, Path) and "subject" not in table])
    subjects = table["subject"] if "subject" in table else tags.pop("subject", None)
    labels = table.other_columns("file", "subject")
    if subjects is not None:
        subjects = sites.cleaned(subjects)
        problems += table.problems([subject in columns.BLANK for subject in subjects], "no subject", listed)
    subjects, doubts = sites.people(listed, subjects, tags | labels, site, header or "subject")
    listing = Listing(listed, pictures, subjects, labels, notes=notes, problems=problems + doubts)  # type: ignore[arg-type]
    in_order = len(listed) == count and len(files) == 1
    absent = [f"{table.path.name} {place}" for place in absent]
    return replace(listing, absent=absent, conflicts=conflicts, options=options, in_table_order=in_order)


def _found(names: Sequence[str], images: ImageFolder | Sequence[Any] | None) -> Located:
    if images is None or isinstance(images, ImageFolder):
        return images.locate(list(filter(None, names))) if images else Located()
    if len(images) != len(names) or len(set(names)) < len(names):
        raise InputError(f"{len(images)} images in memory need a row each, but the table names {len(set(names))}")
    return Located(dict(zip(names, images, strict=True)))


def _one_for_each_row(names: Sequence[Sequence[str]]) -> list[str]:
    """Named for the row's first file. Rows that share a file are one person."""
    person: dict[str, str] = {}
    for own in filter(None, names):
        known = next((person[name] for name in own if name in person), own[0])
        person |= {name: known for name in own if name not in person}
    return [person[own[0]] if own else "" for own in names]


def _ambiguity(table: Table, found: Located) -> tuple[list[str], dict[str, Any]]:
    """Its problems, and the options that may mend them."""
    if not found.ambiguous:
        return [], {}
    name, paths = next(iter(found.ambiguous.items()))
    start = f"{table.path}: {len(found.ambiguous)} names are ambiguous"
    if len(paths) == 1:
        return [f"{start}: {name} and another would both be {paths[0]}. Give --images the folder above theirs"], {}
    # Originals are larger than their previews and masks.
    largest = max(paths, key=lambda path: path.stat().st_size)
    options = {"images": str(largest.parents[name.count("/")])} if len({path.parent for path in paths}) > 1 else {}
    remedy = "Say where the images are, with --images" if options else "Give the names their suffix"
    return [f"{start}: {name} could be {some(paths, 3)}. {remedy}"], options
