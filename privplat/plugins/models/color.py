import math

from torch import Tensor

from privplat import Model, hookimpl


class Rgb(Model):
    """The image as it is."""

    name = "color"
    variant = "rgb"

    def apply(self, images: Tensor) -> Tensor:
        return images


class Hsv(Model):
    """Hue, saturation and value, each in 0..1."""

    name = "color"
    variant = "hsv"

    def apply(self, images: Tensor) -> Tensor:
        from kornia.color import rgb_to_hsv

        return rgb_to_hsv(images) / images.new_tensor([2 * math.pi, 1, 1]).view(3, 1, 1)


class Lab(Model):
    """CIE L*a*b* under D65, with L / 100 and (a + 128) / 255, so that each is in 0..1."""

    name = "color"
    variant = "lab"

    def apply(self, images: Tensor) -> Tensor:
        from kornia.color import rgb_to_lab

        offset, span = images.new_tensor([[0, 128, 128], [100, 255, 255]]).view(2, 3, 1, 1)
        return (rgb_to_lab(images) + offset) / span


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Rgb, Hsv, Lab]
