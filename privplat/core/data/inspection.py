"""What the platform understands of a dataset, found quickly: nothing is trained, hashed or stored."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from privplat.core.config import spec
from privplat.core.config.command_line import typed
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data import contrast, images, labels, resolution, splits
from privplat.core.data.cohort import contents_of, default_targets, findings_on, notes_on, require_known_targets
from privplat.core.data.listings import display_name, read_listing, refusal
from privplat.core.data.stored import join
from privplat.core.data.stored.vectors import VectorContents
from privplat.core.data.subjects import likely_pattern
from privplat.core.interface.classes import Stored
from privplat.core.interface.in_memory import InMemory
from privplat.core.interface.sources import Array, Listing
from privplat.errors import InputError

SECONDS_FOR_IMAGES = 5
MOST_TRIES = 6


def survey(study: Study, every_image: bool) -> dict[str, Any]:
    """`problems` are what would stop a run. `command` runs it, with the options that mend those."""
    registry = Registry(study.plugins_dir)
    dataset, listing = read_listing(study, registry)
    mended = _mended(study, listing, registry)
    if not listing.files:
        advice = f"\nThese options would read it:\n{command}" if (command := mended and _command(mended)) else ""
        raise InputError(f"{refusal(dataset, listing)}{advice}")
    people = np.unique(listing.files if listing.subjects is None else listing.subjects, return_inverse=True)[1]
    sizes, unreadable, scaling = _look_at_images(listing, float("inf") if every_image else SECONDS_FOR_IMAGES)
    problems = [*listing.problems, *unreadable, *scaling.problems]
    releases, faults = _releases(study, listing, people, registry)
    problems += faults
    try:
        require_known_targets(study, listing)
    except InputError as error:
        problems.append(str(error))
    kinds = labels.declared_kinds(study.kind, listing.labels)
    try:
        splits.roles(people, study.folds, study.seed)
    except InputError as error:
        problems.append(str(error))
    doubts = [f"Warning: {one['message']}." for one in findings_on(listing)]
    own_size = resolution.own_size(listing)
    size = None if listing.images is None else study.size or resolution.audit_size(listing, own_size)
    return {
        "dataset": display_name(dataset),
        "layout": dataset.name,
        "images": len(listing.files),
        "subjects": None if listing.subjects is None else int(people.max()) + 1,
        "images_per_subject": None if listing.subjects is None else _range(np.bincount(people)),
        "checked": sizes.total() + len(unreadable),
        "sizes": dict(sizes.most_common()),
        "own_size": own_size or None,
        "audit_size": size,
        "hide": list(default_targets(listing, people, study.folds)),
        "keep": list(listing.keep),
        "columns": {
            name: _column(name, column, kinds.get(name.casefold()))
            | ({"note": f"cannot be used: {listing.conflicts[name]}"} if name in listing.conflicts else {})
            for name, column in listing.labels.items()
        },
        "releases": releases,
        "notes": notes_on(listing) + doubts + scaling.notes + _size_notes(size, own_size),
        "problems": problems,
        "command": _command(mended) if mended and problems == list(listing.problems) else None,
    }


def _mended(study: Study, listing: Listing, registry: Registry) -> Study | None:
    """With the options under which the dataset is read with no problem, if it suggests any that do."""
    for _ in range(MOST_TRIES):
        if not listing.problems:
            pattern = likely_pattern(listing.files) if listing.subjects is None else None
            return _filled(study.model_copy(update={"subject_pattern": pattern}) if pattern else study, listing)
        if not listing.options:
            break
        options = {**listing.options, "column": [*study.column, *listing.options.get("column", ())]}
        try:
            study = Study(**dict(study) | options)
            listing = read_listing(study, registry)[1]
        except InputError:
            break
    return None


def _filled(study: Study, listing: Listing) -> Study:
    """A table without images needs vectors, and a target that the user must choose."""
    if listing.images is not None:
        return study
    defense = ["embeddings:file=VECTORS.npz"] if study.defense == ["none"] else study.defense
    untold = not (study.hide or study.keep)
    return study.model_copy(update={"defense": defense, "hide": list(listing.labels)[:1] if untold else study.hide})


def _command(study: Study) -> str | None:
    """None if it holds Python objects."""
    given = [study.dataset, *study.defense]
    if not all(type(one) is str for one in given) or isinstance(study.images, InMemory):
        return None
    options = {"dataset": study.dataset} | study.chosen()
    return f"privplat run {typed({name: options[name] for name in sorted(options, key='defense'.__eq__)})}"


def _releases(study: Study, listing: Listing, people: Array, registry: Registry) -> tuple[dict[str, Any], list[str]]:
    """What each ready-made release holds, and the problems of those that cannot be used."""
    found, problems = {}, []
    for first in (spec.links_of(choice)[0] for choice in study.defense if choice != "none"):
        try:
            plugins = registry.create("defense", first) if isinstance(first, str) else [first]
            for stored in (one for one in plugins if isinstance(one, Stored)):
                joined = join.read(stored, listing)
                rows = np.flatnonzero(joined.found).tolist()
                contents = contents_of(joined, rows, listing, people[rows], stored.label)
                what = (
                    f"vectors of {contents.values.shape[1]} numbers"
                    if isinstance(contents, VectorContents)
                    else "copies"
                )
                holds = f"{len(joined.names)} {what}"
                found[stored.label] = {"holds": holds, "joined": len(rows), "findings": contents.findings}
        except InputError as error:
            problems.append(str(error))
    return found, problems


def _size_notes(size: int | None, own_size: int) -> list[str]:
    if size is None:
        return []
    smaller = f", although its images have up to {own_size} px" if size < own_size else ""
    return [f"It would be audited at {size} px{smaller}. --size changes that."]


def _range(counts: Any) -> list[int]:
    return [int(counts.min()), int(counts.max())]


def _column(name: str, column: Any, kind: str | None) -> dict[str, Any]:
    cleaned = [labels.clean_label(value) for value in column]
    try:
        target, encoded = labels.encode(name, cleaned, kind)
    except InputError as error:
        return {"classes": {}, "unlabelled": cleaned.count(None), "note": f"cannot be a target: {error}"}
    classes = {value: int((encoded == index).sum()) for index, value in enumerate(target.classes)}
    if not classes:
        classes = {f"{np.nanmin(encoded):.10g} to {np.nanmax(encoded):.10g}": int(np.isfinite(encoded).sum())}
    return {"classes": classes, "unlabelled": len(encoded) - sum(classes.values()), "note": labels.note_on(target)}


def _look_at_images(listing: Listing, seconds: float) -> tuple[Counter[str], list[str], contrast.Scaling]:
    """Decode them in random order, for as long as there is time: their sizes, the unreadable, and the others' scale."""
    sources, deadline = listing.images or [], time.monotonic() + seconds

    def look(row: int) -> tuple[int, str, contrast.Range] | InputError | None:
        if time.monotonic() > deadline:
            return None
        try:
            picture = images.load(sources[row])
        except InputError as error:
            return error
        height, width, _ = picture.values.shape
        return row, f"{width} x {height}, {8 if picture.values.itemsize == 1 else 16} bits", contrast.measure(picture)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(look, np.random.default_rng(0).permutation(len(sources)).tolist()))
    read = sorted(one for one in found if isinstance(one, tuple))
    scaling = contrast.fit([used for _, _, used in read], [listing.files[row] for row, _, _ in read])
    return Counter(size for _, size, _ in read), sorted(str(e) for e in found if isinstance(e, InputError)), scaling
