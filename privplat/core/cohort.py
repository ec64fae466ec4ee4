"""The images, subjects and targets of one study, checked before anything is trained."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from privplat.core import labels, splits
from privplat.core.checks import check_listing
from privplat.core.data import Array, ImageSource, Listing, Target
from privplat.core.interfaces import Dataset
from privplat.core.keys import digest, file_digest
from privplat.core.pairs import FEWEST_MATCHED
from privplat.core.plugin import expanded
from privplat.core.registry import Registry, of_type
from privplat.core.study import Study
from privplat.errors import InputError, PrivplatError, describe, some, unknown

PIXELS = Target("pixels", "pixels")


@dataclass
class Cohort:
    name: str
    files: list[str]
    images: list[ImageSource]
    images_key: str
    """Covers the images' content, and neither their place nor their labels."""
    fingerprint: str
    """Covers images, subjects and every label column."""
    subject_names: list[str] | None
    subjects: Array
    size: int
    demo: bool
    notes: list[str]
    crop: Callable[[Array], Array | None] | None
    pairs: Array | None
    """[M, 2] rows, if the study uses the dataset's fixed pairs."""
    hide: list[Target] = field(default_factory=list)
    keep: list[Target] = field(default_factory=list)
    labels: dict[str, Array] = field(default_factory=dict)

    def folds(self, study: Study) -> list[splits.Fold]:
        if study.split == "roles":
            return splits.roles(self.subjects, study.folds, study.seed)
        if self.pairs is not None:
            return splits.roles(splits.linked(self.subjects, self.pairs), study.folds, study.seed)
        stratify_by = [self.labels[target.name] for target in self.keep + self.hide if target.kind == "label"]
        if not stratify_by:
            raise InputError(f"{study.split} makes stratified folds, and so needs a label: name one with --keep")
        subjects = self.subjects if study.split == "cv-subjects" else None
        return splits.held_out(subjects, stratify_by[0], study.folds, study.seed)


def load_listing(study: Study, registry: Registry) -> tuple[Dataset, Listing]:
    dataset = _find(study.dataset, registry)
    try:
        listing = dataset.load()
        check_listing(listing)
    except PrivplatError as error:
        raise InputError(f"dataset {dataset.name}: {error}") from None
    except Exception as error:
        raise InputError(f"dataset {dataset.name} could not be loaded: {describe(error)}") from error
    return dataset, listing


def load_cohort(study: Study, registry: Registry) -> Cohort:
    dataset, listing = load_listing(study, registry)
    # Sorted, so that the order of a table's rows changes nothing.
    rows = sorted(range(len(listing.files)), key=lambda row: listing.files[row])
    people = [str(subject) for subject in (listing.files if listing.subjects is None else listing.subjects)]
    rows = _limited(rows, people, study.limit, study.seed) if study.split != "pairs" else _paired(listing, rows, study)
    files, people = [str(listing.files[row]) for row in rows], [people[row] for row in rows]
    images = [listing.images[row] for row in rows]
    columns = {name: [labels.clean_label(column[row]) for row in rows] for name, column in listing.labels.items()}
    images_key = digest(_contents(dataset, files, images), listing.crop and listing.crop.__name__)
    cohort = Cohort(
        name=_display_name(dataset),
        files=files,
        images=images,
        images_key=images_key,
        fingerprint=digest(images_key, people, {name.casefold(): column for name, column in columns.items()}),
        subject_names=None if listing.subjects is None else people,
        subjects=np.unique(people, return_inverse=True)[1],
        size=study.size or listing.size,
        demo=listing.demo,
        notes=_notes(listing),
        crop=listing.crop,
        pairs=_pair_rows(listing, files) if study.split == "pairs" else None,
    )
    hide, keep = (study.hide, study.keep) if study.hide or study.keep else (listing.hide, listing.keep)
    if hide is None:
        linkable = (np.bincount(cohort.subjects) > 1).sum() >= FEWEST_MATCHED * max(study.folds, 3)
        hide = ["pixels", "identity"] if linkable and "identity" not in keep else ["pixels"]
    for name in {name.strip().casefold() for name in hide} & {name.strip().casefold() for name in keep}:
        raise InputError(f"{name} is both hidden and kept")
    cohort.hide, cohort.keep = (_targets(names, listing, columns, cohort.labels) for names in (hide, keep))
    if not cohort.hide and not cohort.keep:
        raise InputError(f"dataset {dataset.name} names no targets: give --hide or --keep")
    return cohort


def _find(choice: object, registry: Registry) -> Dataset:
    if isinstance(choice, Dataset):
        return choice
    text = str(choice)
    classes = [cls for cls in registry.classes("dataset") if issubclass(cls, Dataset)]
    path = expanded(text)
    named = text.partition(":")[0].casefold() in {cls.name for cls in classes}
    if text and path.exists():
        for cls in sorted(classes, key=lambda cls: cls.fallback):
            try:
                recognised = cls.recognises(path)
            except Exception as error:
                registry.problems.append(f"dataset {cls.name} failed to look at {path}: {describe(error)}")
                continue
            if recognised:
                return cls(path=path)
        if not named:
            layouts = [f"{cls.name} ({cls.about()})" for cls in classes if "recognises" in vars(cls)]
            raise InputError(f"{path} is in no known layout:\n  " + "\n  ".join(layouts))
    if not named and (len(path.parts) > 1 or path.suffix):
        raise InputError(f"the dataset {path} does not exist")
    return of_type([registry.one("dataset", text)], Dataset)[0]


def _display_name(dataset: Dataset) -> str:
    path = dataset.parameters.get("path")
    if not isinstance(path, Path):
        return dataset.label
    name = path.resolve().name
    return dataset.name if name.casefold() == dataset.name else f"{dataset.name}:{name}"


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
    chosen = set(list(dict.fromkeys([*pairs.ravel().tolist(), *rows]))[: study.limit])
    return [row for row in rows if row in chosen]


def _contents(dataset: Dataset, files: list[str], images: list[ImageSource]) -> list[object]:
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


def _notes(listing: Listing) -> list[str]:
    notes = list(listing.notes)
    if listing.demo:
        notes.insert(0, "Demonstration data: these images are generated, and say nothing about real people.")
    if listing.subjects is None:
        notes.append("The dataset names no subjects, so roles may share people and intervals may be too narrow.")
    return notes


def _targets(
    names: Sequence[str], listing: Listing, columns: dict[str, list[str | None]], encoded: dict[str, Array]
) -> list[Target]:
    by_name = {name.casefold(): column for name, column in columns.items()}
    targets = []
    for folded, name in {name.strip().casefold(): name.strip() for name in names}.items():
        if folded == "pixels":
            targets.append(PIXELS)
        elif folded == "identity":
            if listing.subjects is None:
                raise InputError("identity cannot be a target: the dataset names no subjects")
            targets.append(Target("identity", "identity", faces=listing.faces))
        elif folded in by_name:
            target, encoded[name] = labels.encode(name, by_name[folded])
            targets.append(target)
        elif folded == "membership":
            raise InputError(f"this version has no attack on {folded}, so it cannot be a target")
        else:
            raise unknown("target", name, [*columns, "pixels", "identity"])
    return targets
