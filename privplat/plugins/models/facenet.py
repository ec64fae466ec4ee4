import functools
import pickle
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from privplat import InputError, Model, hookimpl
from privplat.toolkit.files import download

Weights = Literal["vggface2", "casia-webface"]

URL = "https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/{name}"
FILES = {"vggface2": "20180402-114759-vggface2.pt", "casia-webface": "20180408-102900-casia-webface.pt"}
SHA256 = {
    "vggface2": "281cebca8662831adb987a874bdcb36e73f5b1c6dc5ee5878f305e985625d99b",
    "casia-webface": "7a67afdbbc995fce5e10128675e318799a70698c2f433ba75dd7eb9a2f096e7d",
}
SIDE = 160


class FaceNet(Model):
    """FaceNet's embedding of a cropped face, with weights from a checked download or from `folder`."""

    name = "facenet"

    weights: Weights = "vggface2"
    folder: Path | None = None

    @functools.cached_property
    def network(self) -> nn.Module:
        from facenet_pytorch import InceptionResnetV1

        path = self._path()
        network = InceptionResnetV1()
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            # Strict but for the training classes' layer: no part may keep its random start.
            network.load_state_dict({name: value for name, value in state.items() if not name.startswith("logits.")})
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, AttributeError, IndexError, KeyError):
            raise InputError(f"{path} does not hold FaceNet's weights. Replace it with {self._url()}") from None
        return network.to(self.context.device).eval().requires_grad_(False)

    def apply(self, images: Tensor) -> Tensor:
        faces = F.interpolate(images, SIDE, mode="bilinear", antialias=True)
        return self.network((faces * 255 - 127.5) / 128)

    def _url(self) -> str:
        return URL.format(name=FILES[self.weights])

    def _path(self) -> Path:
        if self.folder is None:
            return download(self._url(), f"sha256:{SHA256[self.weights]}", FILES[self.weights], retry=False)
        found = sorted(self.folder.glob(f"[!.]*{self.weights}.pt*"))
        if len(found) != 1:
            raise InputError(
                f"{self.folder} must hold one file of FaceNet's {self.weights} weights, but holds {len(found)}. "
                f"Save {self._url()} there"
            )
        return found[0]


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [FaceNet]
