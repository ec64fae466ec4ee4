"""What datasets and stored releases hand back. Reading them needs no torch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from privplat.errors import ContractError, InputError, some

Array = NDArray[Any]
ImageSource = Path | Array | Callable[[], Array]


@dataclass(frozen=True)
class Vectors:
    """A ready-made release: `values` [N, D] in the file's own type and order, each with the name of its image."""

    files: Sequence[str] | None
    """None for rows that are in the order of the dataset's table."""
    values: Array
    left_out: Sequence[str] = ()
    """What else the file holds that cannot be read. It keeps a leak from being ruled out."""
    others: Mapping[str, Array] = field(default_factory=dict)
    """The file's other columns, of numbers or text, each with a row for each vector. They are attacked too."""
    private: Collection[str] = ()
    """Which of the file's `names`, its row `order` and its other `columns` are not shared."""
    header: Sequence[str] = ()
    """The name of each column of `values`, if they have names."""


@dataclass(frozen=True)
class Copies:
    """A ready-made release of images: files or arrays, each with its name."""

    files: Sequence[str] | None
    """None for images that are in the order of the dataset's table."""
    images: Sequence[Path | Array]
    left_out: Sequence[str] = ()
    """What else is handed over with them. It keeps a leak from being ruled out."""
    private: Collection[str] = ()
    """It holds `names` if those are not shared."""


@dataclass(frozen=True)
class Listing:
    """A dataset before it is decoded. Every sequence has one entry for each image."""

    files: Sequence[str]
    """Unique names that do not change when the dataset moves."""
    images: Sequence[ImageSource] | None
    """Files, uint8 or uint16 arrays [H, W] or [H, W, 3], or functions that make such arrays. With None, only stored
    vectors can be audited."""
    subjects: Sequence[str] | None = None
    labels: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    hide: Sequence[str] | None = None
    """By default `pixels`, and `identity` too if enough subjects have several images."""
    keep: Sequence[str] = ()
    size: int | None = None
    """The side in pixels to work at, unless the user chooses another. By default the images' own, up to 224."""
    demo: bool = False
    """Whether these are made-up images, which every result must then say."""
    notes: Sequence[str] = ()
    faces: bool = False
    """Whether the images, once cropped, each show one face."""
    crop: Callable[[Array], Array | None] | None = None
    """A module-level function that cuts the part of interest from an image [H, W, 3], before it is resized. Where it
    returns None the whole image is used, and counted."""
    pairs: Sequence[tuple[str, str]] = ()
    """Fixed pairs of files for `identity`, the probe first. The split `pairs` uses them."""
    problems: Sequence[str] = ()
    """Why it cannot be run as it stands. Unlike an exception, they leave `privplat inspect` the rest to show."""
    training_size: int = 64
    """The side at which `protect` and `reproduce` train a defense, where neither `size` nor the user sets one."""
    absent: Sequence[str] = ()
    """The images that its table lists but that do not exist, and so are not among `files`. They need --skip-missing."""
    conflicts: Mapping[str, str] = field(default_factory=dict)
    """For a label column that contradicts itself, the problem. It stops only a study that uses that column."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Options of a study that would mend its `problems`. `privplat inspect` tries them."""
    in_table_order: bool = False
    """Whether `files` are the rows of one table, in order, so that rows without names can join them."""


def check_listing(listing: Any) -> None:
    if not isinstance(listing, Listing):
        raise ContractError(f"load() must return a Listing, not {type(listing).__name__}")
    count = len(listing.files)
    if count == 0:
        raise InputError("the dataset lists no images")
    columns = [("images", listing.images), ("subjects", listing.subjects), *listing.labels.items()]
    for name, column in columns:
        if column is not None and len(column) != count:
            raise ContractError(f"the listing has {count} files but {len(column)} entries for {name}")
    if len(set(listing.files)) != count:
        raise ContractError("the listing's file names are not unique")
    if strangers := {name for pair in listing.pairs for name in pair} - set(listing.files):
        raise ContractError(f"the listing's pairs name files that it lacks: {some(sorted(strangers))}")
