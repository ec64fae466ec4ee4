from torch import Tensor

from privplat import Metric, hookimpl
from privplat.toolkit.batches import each, on_host
from privplat.toolkit.similarity import ssim

PSNR_CEILING = 100


def squared_error(guess: Tensor, truth: Tensor) -> Tensor:
    return (guess - truth).square().flatten(1).mean(1)


class Mse(Metric):
    """Mean squared error, with pixels in 0..1."""

    name = "mse"
    targets = ("pixels",)

    def measure(self, guess: Tensor, truth: Tensor) -> Tensor:
        return squared_error(guess, truth)


class Psnr(Metric):
    """Peak signal-to-noise ratio in dB, averaged over images. An exact copy counts as 100."""

    name = "psnr"
    targets = ("pixels",)

    def measure(self, guess: Tensor, truth: Tensor) -> Tensor:
        return (-10 * squared_error(guess, truth).log10()).clamp(max=PSNR_CEILING)


class Ssim(Metric):
    """Structural similarity with the settings of Wang et al. (2004), averaged over the three channels."""

    name = "ssim"
    targets = ("pixels",)

    def measure(self, guess: Tensor, truth: Tensor) -> Tensor:
        return each(ssim, guess, truth, size=16 if on_host(truth.device) else len(truth))


@hookimpl
def privplat_metrics() -> list[type[Metric]]:
    return [Mse, Psnr, Ssim]
