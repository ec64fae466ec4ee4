"""The defense of "Leveraging Multi-Color Spaces as a Defense Mechanism Against Model Inversion Attack".

Ridge regression inverts it: see docs/colorspace.md.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, Field, PositiveInt
from torch import Tensor, nn

from privplat import Defense, Examples, Rows, Target, hookimpl, unknown
from privplat.toolkit.batches import mean_of
from privplat.toolkit.networks import Decoder, Encoder, to_patches
from privplat.toolkit.training import Trainer, stack

SPACES = ("rgb", "hsv", "lab")
LEARNING_RATE = 4e-3
_SMALLEST_DEVIATION = 0.01  # Of a channel's range. Grey images have no hue to magnify.


def _canonical(spaces: str) -> str:
    names = [name.strip() for name in spaces.lower().split("-")]
    for name in set(names) - set(SPACES):
        raise unknown("colour space", name, SPACES)
    if len(set(names)) != len(names):
        raise ValueError("join some of rgb, hsv and lab with hyphens, each once, as in rgb-hsv")
    return "-".join(space for space in SPACES if space in names)


class Autoencoder(nn.Module):
    """An encoder and a decoder for each colour space, around one shared code (Eq. 4)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, views: int, size: int, code: int) -> None:
        super().__init__()
        self.size = size
        self.encoders = nn.ModuleList(Encoder(size, code) for _ in range(views))
        self.decoders = nn.ModuleList(Decoder(size, code) for _ in range(views))
        self.register_buffer("mean", torch.zeros(views, 3, 1, 1))
        self.register_buffer("deviation", torch.ones(views, 3, 1, 1))

    def standardise(self, views: Sequence[Rows]) -> None:
        """Give every channel unit variance, so that each weighs the same in the loss."""
        for number, view in enumerate(views):
            moments = mean_of(lambda batch: torch.stack([batch.mean((2, 3)), batch.square().mean((2, 3))], 1), view)
            mean, square = moments[..., None, None]
            self.mean[number] = mean
            self.deviation[number] = (square - mean**2).clamp(min=_SMALLEST_DEVIATION**2).sqrt()

    def prepare(self, view: int, images: Tensor) -> Tensor:
        return to_patches((images - self.mean[view]) / self.deviation[view])

    def encode(self, patches: Iterable[Tensor]) -> Tensor:
        """Summing the encoders' projections is one linear layer on their joined features."""
        return torch.stack([encoder(view) for encoder, view in zip(self.encoders, patches, strict=True)]).sum(0)

    def forward(self, *patches: Tensor) -> list[Tensor]:
        code = self.encode(patches)
        return [decoder(code) for decoder in self.decoders]


class Colorspace(Defense):
    """Release the code of an autoencoder that is trained on several colour spaces at once."""

    name = "colorspace"
    positional = "spaces"
    reads_labels = False

    spaces: Annotated[str, AfterValidator(_canonical)] = "rgb-hsv"
    code: Annotated[int, Field(ge=1, le=4096)] = 64
    epochs: PositiveInt = 32
    batch: PositiveInt = 64

    def features(self) -> Mapping[str, str]:
        return {space: f"color:{space}" for space in self.spaces.split("-")}

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, str]:
        return self.features()

    def fit(self, data: Examples) -> None:
        views = [data.features[space] for space in self.features()]
        self.network = network = Autoencoder(len(views), data.images.shape[-1], self.code).to(self.context.device)
        network.standardise(views)
        patches = [
            stack((network.prepare(number, batch) for batch in view.batches()), self.context, len(view))
            for number, view in enumerate(views)
        ]
        Trainer(network, patches, patches, self.context, self.batch, LEARNING_RATE).train(self.epochs)

    @torch.no_grad()
    def release(self, images: Tensor, **views: Tensor) -> Tensor:
        return self._encode(views)

    def state(self) -> dict[str, Any]:
        return {"size": self.network.size, **self.network.state_dict()}

    def load(self, state: dict[str, Any]) -> None:
        self.network = Autoencoder(len(self.features()), state.pop("size"), self.code).to(self.context.device)
        self.network.load_state_dict(state)

    def public(self) -> Mapping[str, Any]:
        """The paper's hospital publishes its encoder."""
        return {"encoder": self._encode_rgb}

    def _encode_rgb(self, images: Tensor) -> Tensor:
        return self._encode({space: model.apply(images) for space, model in self.models.items()})

    def _encode(self, views: Mapping[str, Tensor]) -> Tensor:
        return self.network.encode(self.network.prepare(n, views[space]) for n, space in enumerate(self.features()))


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Colorspace]
