from torch import Tensor

from privplat import Defense, hookimpl


class NoDefense(Defense):
    """Release the image unchanged: the control that shows what each attack can do."""

    name = "none"
    accepts = ("images", "vectors")

    def release(self, images: Tensor) -> Tensor:
        return images


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [NoDefense]
