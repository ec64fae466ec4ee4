"""How an encoder expects its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Convention:
    """RGB in 0..1 -> (top * pixels - mean) / std. `mean` and `std` list the channels in the encoder's order."""

    top: float = 1
    mean: Sequence[float] = (0,)
    std: Sequence[float] = (1,)
    bgr: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        mean, std = (images.new_tensor(one).view(-1, 1, 1) for one in (self.mean, self.std))
        return (self.top * (images.flip(1) if self.bgr else images) - mean) / std

    def flipped(self) -> "Convention":
        """The other order of channels, with each colour's mean and std as they were."""
        return Convention(self.top, self.mean[::-1], self.std[::-1], not self.bgr)


NAMED = {
    "none": Convention(),
    "255": Convention(255),
    "imagenet": Convention(1, *IMAGENET),
    "half": Convention(1, (0.5,), (0.5,)),
}
USUAL = {
    **{f"normalize={name}": NAMED[name] for name in ("255", "imagenet", "half")},
    "channels=bgr": NAMED["none"].flipped(),
    "normalize=255,channels=bgr": NAMED["255"].flipped(),
    "normalize=255,mean=103.939/116.779/123.68,channels=bgr": Convention(255, (103.939, 116.779, 123.68), bgr=True),
}
"""By the options that ask for each. The last is Caffe's."""
