import torch
import torch.nn.functional as F
from torch import Tensor, nn

from privplat.toolkit.networks import Decoder, Encoder, Restorer, from_patches, to_patches

WIDTH = 256


class Redrawer(nn.Module):
    """`logits` are a classifier's on the same images: for the `hidden` labels' classes, and then the `kept` ones'."""

    mean: Tensor

    def __init__(self, size: int, code: int, hidden: list[int], kept: list[int]) -> None:
        super().__init__()
        self.shape = {"size": size, "code": code, "hidden": hidden, "kept": kept}
        self.size, self.code, self._widths, self._hidden = size, code, hidden + kept, len(hidden)
        self.encoder, self.told = Encoder(size, WIDTH), nn.Linear(sum(self._widths), WIDTH)
        self.narrow = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, code), nn.BatchNorm1d(code, affine=False))
        self.widen = nn.Sequential(nn.Linear(code + sum(kept), WIDTH), nn.SiLU())
        self.decoder, self.finish = Decoder(size, WIDTH), Restorer()
        self.register_buffer("mean", torch.zeros(3, size, size))

    def encode(self, images: Tensor, logits: Tensor) -> Tensor:
        """Told the classifier's beliefs, it can take a class's typical look out rather than drop all that varies."""
        beliefs = torch.cat([head.softmax(1) for head in logits.split(self._widths, 1)], 1)
        return self.narrow(self.encoder(to_patches(4 * (images - self.mean))) + self.told(4 * beliefs)).float()

    def draw(self, code: Tensor, logits: Tensor) -> Tensor:
        """It gets the kept answers without their confidence, which would tell more."""
        heads = logits.split(self._widths, 1)[self._hidden :]
        answers = [3 * F.one_hot(head.argmax(1), head.shape[1]) for head in heads]
        rough = self.decoder(self.widen(torch.cat([code, *answers], 1)))
        return self.mean + from_patches(rough + self.finish(rough), self.size).float() / 4
