import math
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from privplat import Dataset, InputError, Listing, hookimpl
from privplat.toolkit.files import download

PARTS = ("train", "val", "test")
MAX_BYTES = 8 * 2**30
RETINAMNIST_URL = "https://zenodo.org/records/10519652/files/{name}?download=1"
RETINAMNIST_MD5 = {
    28: "bd4c0672f1bba3e3a89f0e4e876791e4",
    64: "afda852cc34dcda56f86ad2b2457dbcc",
    128: "e48e916a24454daf90583d4e6efb1a18",
    224: "eae7e3b6f3fcbda4ae613ebdcbe35348",
}


def _archives(path: Path) -> list[Path]:
    if path.is_dir():
        return [] if (path / "labels.csv").exists() else sorted(path.glob("[!.]*mnist*.npz"))
    return [path] if path.suffix.lower() == ".npz" else []


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES // 2**30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return {f"{part}_{kind}": arrays[f"{part}_{kind}"] for part in PARTS for kind in ("images", "labels")}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a MedMNIST file: {error}") from None


def _listing(path: Path) -> Listing:
    arrays = _arrays(path)
    files, images, rows = [], [], []
    for part in PARTS:
        pixels, labels = arrays[f"{part}_images"], arrays[f"{part}_labels"]
        if pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[3:] not in ((), (3,)):
            raise InputError(f"{path}: {part}_images must be 8-bit 2D images, not {pixels.dtype} {pixels.shape}")
        if len(labels) != len(pixels):
            raise InputError(f"{path}: {part} has {len(pixels)} images but {len(labels)} labels")
        files += [f"{part}/{number:06}" for number in range(len(pixels))]
        images += list(pixels)
        rows.append(labels.reshape(len(labels), math.prod(labels.shape[1:])))
    columns = np.concatenate(rows).T.astype(str).tolist()
    single = "grade" if path.name.lower().startswith("retinamnist") else "label"
    names = [single] if len(columns) == 1 else [f"label_{number}" for number in range(len(columns))]
    size = max(16, min(max(arrays["train_images"].shape[1:3]), 64))
    return Listing(files, images, None, dict(zip(names, columns, strict=True)), keep=names, training_size=size)


class MedMnist(Dataset):
    """A MedMNIST .npz file of 2D images (Yang et al. 2023). It names no patients."""

    name = "medmnist"

    path: Path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_archives(path))

    def load(self) -> Listing:
        archives = _archives(self.path)
        if len(archives) != 1:
            raise InputError(f"{self.path} holds {len(archives)} MedMNIST files: name one")
        return _listing(archives[0])


class RetinaMnist(Dataset):
    """RetinaMNIST, downloaded on first use: 1,600 small fundus photos with their grade."""

    name = "retinamnist"
    positional = "side"

    side: Annotated[Literal[28, 64, 128, 224], BeforeValidator(int)] = 28

    def load(self) -> Listing:
        name = "retinamnist.npz" if self.side == 28 else f"retinamnist_{self.side}.npz"
        return _listing(download(RETINAMNIST_URL.format(name=name), f"md5:{RETINAMNIST_MD5[self.side]}", name))


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [MedMnist, RetinaMnist]
