"""`privplat apply`: a saved defense on a folder of images or a file of vectors, a batch at a time."""

import io
import re
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
from PIL import Image

from privplat.core.config.registry import Registry, of_type
from privplat.core.engine.graph import Outcome
from privplat.core.interface.classes import Stored
from privplat.core.interface.sources import Array, Vectors
from privplat.errors import InputError, some, unwritable
from privplat.progress import ProgressDisplay
from privplat.protecting import files
from privplat.protecting.loaded import LoadedDefense
from privplat.toolkit.faces import aligned_face, crop_face
from privplat.toolkit.files import is_photo, photos_below

BATCH_PIXELS = 2**22
_WORD = re.compile(r"[^\W\d_]{3,}")
"""Shorter ones, and numbers, turn up in any name by chance."""
CROPS: dict[str | None, Callable[[Array], Array | None] | None] = {
    None: None,
    "crop_face": crop_face,
    "aligned_face": lambda pixels: (aligned_face if pixels.shape[:2] == (218, 178) else crop_face)(pixels),
}

Batch = tuple[list[str], Array]
"""Names, and a row for each."""


@dataclass
class Applied:
    """What one call did, as JSON values."""

    defense: str
    output: str
    written: int = 0
    failed: list[str] = field(default_factory=list)
    """The images on which the defense says that it failed. They are left out."""


def apply(
    given: Path, names: Path | None, defense: LoadedDefense, out: Path, registry: Registry, watcher: ProgressDisplay
) -> Applied:
    if not given.exists():
        raise InputError(f"{given} does not exist")
    files.require_new(out)
    photos = photos_below(given) if given.is_dir() else [given] * is_photo(given)
    if bool(photos) == bool(defense.origin.width):
        held = "holds images" if photos else "holds no images"
        raise InputError(f"{defense.label} was fitted on {defense.takes}, and {given} {held}")
    batches = _images(photos, given, defense, watcher) if photos else _vectors(given, names, defense, registry)
    done = Applied(defense.label, str(out))
    released = _released(batches, defense, done, watcher)
    first = next(released)
    if (first[1].ndim == 2) != (out.suffix.lower() == ".npz"):
        form = "vectors, so --out must end in .npz" if first[1].ndim == 2 else "images, so --out must be a new folder"
        raise InputError(f"{defense.label} releases {form}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        (_write_vectors if first[1].ndim == 2 else _write_images)(chain([first], released), out)
    except OSError as error:
        raise unwritable(out.parent, error) from None
    return done


def _images(photos: list[Path], given: Path, defense: LoadedDefense, watcher: ProgressDisplay) -> Iterator[Batch]:
    """As its study read them. Batches are of even size, since a new kind of scan is scaled by its batch's range."""
    origin, root = defense.origin, given if given.is_dir() else given.parent
    if (size := origin.size) is None:
        raise InputError(f"{defense.label} was saved with no size. Save it with --size, or use `privplat protect`")
    if origin.crop not in CROPS:
        raise InputError(f"its dataset cropped with {origin.crop}. Crop the images so, and give them to privplat.load")
    parts = np.array_split(np.array(photos, object), min(len(photos), -(-len(photos) * size**2 // BATCH_PIXELS)))
    watcher.planned(len(parts), anew=True)
    for part in (one.tolist() for one in parts):
        values, uncropped = defense.decoded(part, size, CROPS[origin.crop])
        if uncropped.any():
            watcher.warn(f"no face was found in these, which are used whole: {some(list(compress(part, uncropped)))}")
        yield [photo.relative_to(root).as_posix() for photo in part], values


def _vectors(given: Path, names: Path | None, defense: LoadedDefense, registry: Registry) -> Iterator[Batch]:
    (reader,) = registry.load([one for one in registry.entries("defense") if one.name == "embeddings"])
    for batch in of_type([reader(file=given, files=names)], Stored)[0].in_batches():
        assert isinstance(batch, Vectors) and batch.files is not None
        values = np.asarray(batch.values)
        if values.ndim == 0 or len(values) != len(batch.files) or not values.size:
            raise InputError(f"{given} has {len(batch.files)} file names, but vectors of shape {list(values.shape)}")
        values = values.reshape(len(values), -1)
        if batch.header:
            values = values[:, defense.columns(batch.header, str(given))]
        yield list(batch.files), values


def _released(
    batches: Iterable[Batch], defense: LoadedDefense, done: Applied, watcher: ProgressDisplay
) -> Iterator[Batch]:
    words, listed = set[str](), Counter[str]()
    for names, rows in batches:
        listed.update(names)
        if twice := [name for name in dict.fromkeys(names) if listed[name] > 1]:
            raise InputError(f"several releases of an image tell more than one. These are listed twice: {some(twice)}")
        words |= {part for name in names for part in PureWindowsPath(name.casefold()).parts[:-1]}
        words.update(_WORD.findall(" ".join(names).casefold()))
        for target in defense.origin.hide:
            if len(telling := [one for one in target.classes if one.casefold() in words]) > 1:
                raise InputError(
                    f"the names would be shared, and they tell {target.name}: {some(telling)}. Rename them"
                )
        watcher.started(label := f"{done.written + len(done.failed) + len(names):,} rows")
        values, ok = defense.release(rows, names)
        done.written += int(ok.sum())
        done.failed += compress(names, ~ok)
        watcher.finished(label, Outcome("computed"))
        yield list(compress(names, ok)), values[ok]
    if not done.written and not done.failed:
        raise InputError("there are no vectors to apply it to")


def _write_vectors(batches: Iterable[Batch], out: Path) -> None:
    """The array's header comes first and holds its length, so the rows wait in a file of their own."""
    names: list[str] = []
    with tempfile.TemporaryFile(dir=out.parent) as rows:
        for part, values in batches:
            names += part
            rows.write(values.astype("<f4").tobytes())
        rows.seek(0)
        with files.new_file(out) as stream, zipfile.ZipFile(stream, "w") as archive:
            with archive.open("files.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.array(names, str), allow_pickle=False)
            with archive.open("embeddings.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(names), values.shape[1])}
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(rows, member)


def _write_images(batches: Iterable[Batch], out: Path) -> None:
    """As PNG, under the inputs' own paths. The folder appears only once it is whole."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as folder:
        (whole := Path(folder, "out")).mkdir()
        for names, values in batches:
            for name, image in zip(names, values, strict=True):
                path, png = PurePosixPath(name), io.BytesIO()
                picture = Image.fromarray((image * 255).round().astype(np.uint8).transpose(1, 2, 0))
                picture.save(png, "png", compress_level=1)
                stem = path.stem if path.suffix[1:].isalpha() else path.name
                if (file := whole / path.parent / f"{stem}.png").exists():
                    raise InputError(f"{name} and another image would both become {file.name}. Rename one")
                file.parent.mkdir(parents=True, exist_ok=True)
                files.write_new(file, png.getvalue())
        files.require_new(out)
        whole.rename(out)
