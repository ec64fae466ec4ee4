"""The most that can be done to a face. What it leaks comes from hair, clothes and the background."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from privplat import Defense, hookimpl
from privplat.toolkit.faces import face_edges


class Mask(Defense):
    """Paint a black box over each face. An image in which no face is found turns black."""

    name = "mask"

    scale: Annotated[float, Field(ge=1, le=4)] = 1.3
    """The box's size, as a multiple of the detected face's."""

    def release(self, images: Tensor) -> Tensor:
        shown = torch.ones_like(images[:, :1])
        for visible, pixels in zip(shown, (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy(), strict=True):
            faces = face_edges(pixels, self.scale)
            for rows, columns in faces or [(slice(None), slice(None))]:
                visible[:, rows, columns] = 0
        return images * shown

    def cover(self) -> float:
        return self.scale


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Mask]
