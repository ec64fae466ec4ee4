"""What the platform understands of a dataset, found quickly: nothing is trained, hashed or stored."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data import contrast, images, labels, resolution, splits
from privplat.core.data.cohort import default_targets, notes_on
from privplat.core.data.listings import display_name, load_listing
from privplat.core.interface.sources import Listing
from privplat.errors import InputError

SECONDS_FOR_IMAGES = 5


def survey(study: Study, every_image: bool) -> dict[str, Any]:
    """`problems` are what would stop a run."""
    dataset, listing = load_listing(study, Registry(study.plugins_dir), despite_problems=True)
    people = np.unique(listing.files if listing.subjects is None else listing.subjects, return_inverse=True)[1]
    sizes, unreadable, scaling = _look_at_images(listing, float("inf") if every_image else SECONDS_FOR_IMAGES)
    problems = [*listing.problems, *unreadable, *scaling.problems]
    kinds = labels.declared_kinds(study.kind, listing.labels)
    try:
        splits.roles(people, study.folds, study.seed)
    except InputError as error:
        problems.append(str(error))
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
        "columns": {name: _column(name, column, kinds.get(name.casefold())) for name, column in listing.labels.items()},
        "notes": notes_on(listing) + scaling.notes + _size_notes(size, own_size),
        "problems": problems,
    }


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
