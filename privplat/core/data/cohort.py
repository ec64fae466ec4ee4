"""The images, subjects and targets of one study, checked before anything is trained."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from privplat.core.config.chain import Chain
from privplat.core.config.command_line import typed
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data import faces, labels, resolution, roster, splits
from privplat.core.data.listings import display_name, load_listing
from privplat.core.data.stored import copies, join, vectors
from privplat.core.data.stored.contents import Contents
from privplat.core.data.subjects import likely_pattern
from privplat.core.engine.keys import digest, file_digest
from privplat.core.interface.classes import Dataset
from privplat.core.interface.sources import Array, Copies, ImageSource, Listing
from privplat.errors import InputError, some, unknown
from privplat.scoring.findings import Finding, finding
from privplat.targets import kind_of
from privplat.targets.base import Target, TargetSplit
from privplat.targets.membership import MEMBERSHIP
from privplat.targets.pairs import FEWEST_MATCHED
from privplat.targets.pixels import PIXELS


@dataclass
class Cohort:
    name: str
    files: list[str]
    images: list[ImageSource] | None
    images_key: str
    """Covers the images' content, and neither their place nor their labels."""
    keys: Array
    """For each image, a number that depends on its name and its content."""
    fingerprint: str
    """Covers images, subjects and every label column."""
    subject_names: list[str] | None
    subjects: Array
    size: int
    own_size: int
    """The side of the largest images, as they are cropped. 0 where that does not matter."""
    demo: bool
    faces: bool
    notes: list[str]
    crop: Callable[[Array], Array | None] | None
    pairs: Array | None
    """[M, 2] rows, if the study uses the dataset's fixed pairs."""
    stored: dict[str, Contents]
    """The ready-made releases, by their label."""
    findings: list[Finding]
    """About the dataset itself."""
    hide: list[Target] = field(default_factory=list)
    keep: list[Target] = field(default_factory=list)
    unseen: list[Target] = field(default_factory=list)
    """Measured as the kept targets are, but no defense is told of them."""
    labels: dict[str, Array] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)
    """For each column that results are broken down by: every image's group."""

    def in_words(self, target: Target) -> Sequence[str | None]:
        """Each image's class or subject, where the target is one of those."""
        if target.kind == "label":
            return [target.classes[index] if index >= 0 else None for index in self.labels[target.name]]
        return (target.kind == "identity" and self.subject_names) or [None] * len(self.files)

    def draws(self, target: Target) -> bool:
        """Whether the split decides this target's truth: membership, unless a column gives it."""
        return kind_of(target).releases_members and target.name not in self.labels

    def split(self, target: Target, role: str, fold: splits.Fold) -> TargetSplit:
        roles = fold.membership if self.draws(target) else fold.hide if role == "hide" else fold.keep
        if roles is None or not len(roles.learn) or not len(roles.score):
            raise InputError(f"too few images for {target.name}: a role of one fold gets none")
        return kind_of(target).split(target, roles, self)

    def folds(self, study: Study) -> list[splits.Fold]:
        if study.split == "final":
            return splits.final(self.subjects, splits.reserved(self.subject_names or self.files), study.seed)
        if study.split in ("roles", "development"):
            return splits.roles(self.subjects, study.folds, study.seed)
        if self.pairs is not None:
            return splits.roles(splits.linked(self.subjects, self.pairs), study.folds, study.seed)
        if any(map(self.draws, self.hide)):
            raise InputError(f"membership needs roles with no subject in common, which the split {study.split} lacks")
        stratify_by = [self.labels[target.name] for target in self.keep + self.hide if target.kind == "label"]
        if not stratify_by:
            raise InputError(f"{study.split} makes stratified folds, and so needs a label: name one with --keep")
        subjects = self.subjects if study.split == "cv-subjects" else None
        return splits.held_out(subjects, stratify_by[0], study.folds, study.seed)


def load_cohort(
    study: Study,
    registry: Registry,
    chains: Sequence[Chain] = (),
    audit: bool = True,
    listed: tuple[Dataset, Listing] | None = None,
) -> Cohort:
    """Without `audit`, it only serves to train a defense for real use."""
    dataset, listing = listed or load_listing(study, registry)
    if listing.images is None and (needy := [chain.links[0].label for chain in chains if not chain.source]):
        raise InputError(
            f"none of the dataset's files exists ({some(listing.files, 3)}), and {needy[0]} needs images. "
            "Only stored vectors can be audited without them"
        )
    for defense in (defense for chain in chains for defense in chain.defenses):
        defense.input_size()  # It opens an encoder's file, so that a bad one is refused before any training.
    sources = {chain.source.label: chain.source for chain in chains if chain.source}
    stored = {label: join.read(source, listing) for label, source in sources.items()}
    if listing.crop and any(isinstance(joined.release, Copies) for joined in stored.values()):
        listing = _uncropped(listing, study)
    complete = np.all([np.ones(len(listing.files), bool), *(joined.found for joined in stored.values())], axis=0)
    if not complete.any():
        raise InputError(f"no file of the dataset is in all of {some(list(stored))}")
    # Sorted, so that the order of a table's rows changes nothing.
    rows = sorted(np.flatnonzero(complete).tolist(), key=lambda row: listing.files[row])
    people = [str(subject) for subject in (listing.files if listing.subjects is None else listing.subjects)]
    if study.named:
        rows = sorted(wanted := roster.rows_of(study.named, listing), key=lambda row: listing.files[row])
        if not complete[wanted].all():
            raise InputError(f"{study.named.name} needs a stored vector or a copy of each of its images")
    if study.split == "development":
        reserved = splits.reserved(people)
        rows = [row for row in rows if not reserved[row]]
    rows = _limited(rows, people, study.limit, study.seed) if study.split != "pairs" else _paired(listing, rows, study)
    if not rows:
        raise InputError("too few subjects: all of them are reserved for the split final")
    files, people = [str(listing.files[row]) for row in rows], [people[row] for row in rows]
    images = None if listing.images is None else [listing.images[row] for row in rows]
    columns = {name: [labels.clean_label(column[row]) for row in rows] for name, column in listing.labels.items()}
    subjects = np.unique(people, return_inverse=True)[1]
    pictures = files if images is None else _contents(dataset, files, images)
    images_key = digest(pictures, listing.crop and listing.crop.__name__)
    lacked = sorted(np.flatnonzero(~complete).tolist(), key=lambda row: listing.files[row])
    contents = {
        label: contents_of(joined, rows, listing, subjects, label, lacked, study.limit is not None)
        for label, joined in stored.items()
    }
    sides = [one.own_size for one in contents.values() if isinstance(one, copies.CopyContents)]
    own_size = max([resolution.own_size(listing), *sides]) if audit else 0
    usual_size = resolution.audit_size(listing, own_size) if audit else resolution.training_size(listing)
    cohort = Cohort(
        name=display_name(dataset),
        files=files,
        images=images,
        images_key=images_key,
        keys=np.array([int(digest(*image)[:15], 16) for image in zip(files, pictures, strict=True)]),
        fingerprint=digest(images_key, people, {name.casefold(): column for name, column in columns.items()}),
        subject_names=None if listing.subjects is None else people,
        subjects=subjects,
        size=0 if images is None else study.size or usual_size,
        own_size=own_size,
        demo=listing.demo,
        faces=listing.faces,
        notes=notes_on(listing, int((~complete).sum())),
        crop=listing.crop,
        pairs=_pair_rows(listing, files) if study.split == "pairs" else None,
        stored=contents,
        findings=findings_on(listing),
    )
    require_known_targets(study, listing)
    hide, keep, kinds = study.hide, study.keep, labels.declared_kinds(study.kind, columns)
    if not hide and not keep:
        hide, keep = list(default_targets(listing, cohort.subjects, study.folds)), list(listing.keep)
    linked = "identity" in {name.strip().casefold() for name in (*hide, *keep, *study.unseen)}
    # Only the target is told: how the images are cropped, and what `protect` looks for, stay the dataset's choice.
    told = replace(listing, faces=faces.shows_faces(listing)) if audit and linked else listing
    cohort.hide, cohort.keep, cohort.unseen = (
        _targets(names, told, columns, kinds, cohort.labels) for names in (hide, keep, study.unseen)
    )
    for name in {one.name.casefold() for one in cohort.hide + cohort.keep} & {t.name.casefold() for t in cohort.unseen}:
        raise InputError(f"{name} is hidden or kept, so it cannot be --unseen too")
    if not cohort.hide and not cohort.keep:
        raise InputError(f"dataset {dataset.name} names no targets: give --hide or --keep")
    if any(kind_of(target).releases_members for target in cohort.keep + cohort.unseen):
        raise InputError("membership can be hidden, but not kept")
    cohort.groups = {name.strip(): _groups(name.strip(), columns, kinds) for name in study.by}
    return cohort


def contents_of(
    joined: join.Joined[Any],
    rows: Sequence[int],
    listing: Listing,
    subjects: Array,
    label: str,
    others: Sequence[int] = (),
    limited: bool = False,
) -> Contents:
    if isinstance(joined.release, Copies):
        return copies.contents_of(joined, rows, others, listing, label, limited)
    return vectors.contents_of(joined, rows, listing.files, subjects)


def findings_on(listing: Listing) -> list[Finding]:
    if listing.subjects is not None or not (pattern := likely_pattern(listing.files)):
        return []
    message = (
        "no subjects are given, but the file names seem to hold them, so one person may be both teacher and victim. "
        f"{typed({'subject_pattern': pattern})} reads them"
    )
    return [finding("subjects-unnamed", message)]


def _uncropped(listing: Listing, study: Study) -> Listing:
    """A copy is handed over whole, and a detector would not find its face."""
    if study.named:
        raise InputError(f"{study.named.name} crops its images, but copies are audited whole. Name no study")
    return replace(listing, crop=None, notes=[*listing.notes, "Copies are audited whole, so no image is cropped."])


def _groups(name: str, columns: dict[str, list[str | None]], kinds: dict[str, str]) -> list[str]:
    column = next(cells for header, cells in columns.items() if header.casefold() == name.casefold())
    kind = kinds.get(name.casefold())
    target, index = labels.encode(name, column, "ranges" if kind == "quantity" else kind)
    return [target.classes[place] if place >= 0 else "(no label)" for place in index]


def require_known_targets(study: Study, listing: Listing) -> None:
    known, chosen = [*listing.labels, "pixels", "identity", "membership"], [*study.hide, *study.keep]
    targets = [name.strip() for name in (*(chosen or [*(listing.hide or ()), *listing.keep]), *study.unseen)]
    for what, names, valid in (("target", targets, known), ("column", map(str.strip, study.by), list(listing.labels))):
        for name in names:
            if name.casefold() not in map(str.casefold, valid):
                raise unknown(what, name, valid)
            for problem in (text for column, text in listing.conflicts.items() if column.casefold() == name.casefold()):
                raise InputError(problem)


def default_targets(listing: Listing, subjects: Array, folds: int) -> Sequence[str]:
    """To hide."""
    if listing.hide is not None:
        return listing.hide
    linkable = (np.bincount(subjects) > 1).sum() >= FEWEST_MATCHED * max(folds, 3) and "identity" not in listing.keep
    return ["pixels"] * (listing.images is not None) + ["identity"] * int(linkable)


def _limited(rows: list[int], people: list[str], limit: int | None, seed: int) -> list[int]:
    """At most `limit` rows, taking whole subjects at random: the first files of a dataset are rarely typical."""
    if limit is None or limit >= len(rows):
        return rows
    names, subject = np.unique([people[row] for row in rows], return_inverse=True)
    rank = np.random.default_rng(seed).permutation(len(names))[subject]
    return [rows[position] for position in np.sort(np.argsort(rank, kind="stable")[:limit])]


def _pair_rows(listing: Listing, files: Sequence[str]) -> Array:
    row = {name: number for number, name in enumerate(files)}
    return np.array([[row[a], row[b]] for a, b in listing.pairs if a in row and b in row]).reshape(-1, 2)


def _paired(listing: Listing, rows: list[int], study: Study) -> list[int]:
    """All rows, or under a limit those of some pairs at random: subjects at random would leave few pairs whole."""
    if not listing.pairs:
        raise InputError("the split pairs needs a dataset with fixed pairs, such as LFW with its pairs.txt")
    if study.limit is None or study.limit >= len(rows):
        return rows
    pairs = np.random.default_rng(study.seed).permutation(_pair_rows(listing, listing.files))
    pairs = pairs[np.isin(pairs, rows).all(axis=1)]
    chosen = set(list(dict.fromkeys([*pairs.ravel().tolist(), *rows]))[: study.limit])
    return [row for row in rows if row in chosen]


def _contents(dataset: Dataset, files: list[str], images: list[ImageSource]) -> Sequence[object]:
    missing = [image for image in images if isinstance(image, Path) and not image.is_file()]
    if missing:
        raise InputError(f"{len(missing)} listed files are missing: {some(missing)}")
    maker = digest(dataset) if any(map(callable, images)) else None
    contents: list[object] = []
    for name, image in zip(files, images, strict=True):
        if isinstance(image, Path):
            try:
                contents.append(file_digest(image))
            except OSError as error:
                raise InputError(f"{image} cannot be read: {error.strerror}") from None
        elif isinstance(image, np.ndarray):
            contents.append(image)
        elif callable(image) and not inspect.isclass(image):
            contents.append([maker, name])
        else:
            raise InputError(f"dataset {dataset.name}: the image {name} must be a Path, an array or a function")
    return contents


def notes_on(listing: Listing, without_vector: int = 0) -> list[str]:
    notes = list(listing.notes)
    if listing.demo:
        notes.insert(0, "Demonstration data: these images are generated, and say nothing about real people.")
    if listing.subjects is None:
        notes.append("The dataset names no subjects, so roles may share people and intervals may be too narrow.")
    if listing.images is None:
        notes.append(
            "None of the listed files exists, so only the table and the stored vectors are used. "
            "--images DIR says where the images are."
        )
    if without_vector:
        notes.append(f"{without_vector} files have no stored vector or copy, and are left out.")
    return notes


def _targets(
    names: Sequence[str],
    listing: Listing,
    columns: dict[str, list[str | None]],
    kinds: dict[str, str],
    encoded: dict[str, Array],
) -> list[Target]:
    by_name = {name.casefold(): column for name, column in columns.items()}
    targets = []
    for folded, name in {name.strip().casefold(): name.strip() for name in names}.items():
        if folded == "pixels":
            if listing.images is None:
                raise InputError("pixels cannot be a target: none of the dataset's files exists")
            targets.append(PIXELS)
        elif folded == "membership":
            targets.append(MEMBERSHIP)
            if folded in by_name:
                encoded[folded] = labels.encode_membership(by_name[folded])
        elif folded == "identity":
            if listing.subjects is None:
                raise InputError("identity cannot be a target: the dataset names no subjects")
            targets.append(Target("identity", "identity", faces=listing.faces))
        else:
            target, encoded[name] = labels.encode(name, by_name[folded], kinds.get(folded))
            targets.append(target)
    return targets
