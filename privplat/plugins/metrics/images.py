import torch
from torch import Tensor

from privplat import Metric, hookimpl

PSNR_CEILING = 100
WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2


def squared_error(guess: Tensor, truth: Tensor) -> Tensor:
    return (guess - truth).square().flatten(1).mean(1)


def gaussian_windows(side: int, like: Tensor) -> Tensor:
    """[side - 10, side]: each row is the window at one position where it fits whole."""
    offsets = torch.arange(side, device=like.device) - torch.arange(side - WINDOW + 1, device=like.device)[:, None]
    offsets = offsets - WINDOW // 2
    weights = torch.exp(-(offsets**2) / (2 * SIGMA**2)) * (offsets.abs() <= WINDOW // 2)
    return (weights / weights.sum(1, keepdim=True)).to(like.dtype)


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
        down, across = (gaussian_windows(side, truth) for side in truth.shape[2:])

        def local_mean(images: Tensor) -> Tensor:
            return down @ (images @ across.T)

        def similarity(x: Tensor, y: Tensor) -> Tensor:
            mean_x, mean_y = local_mean(x), local_mean(y)
            squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
            variances, covariance = local_mean(x * x + y * y) - squares, local_mean(x * y) - product
            return ((2 * product + C1) * (2 * covariance + C2) / ((squares + C1) * (variances + C2))).mean((1, 2, 3))

        return torch.cat([similarity(x, y) for x, y in zip(guess.split(16), truth.split(16), strict=True)])


@hookimpl
def privplat_metrics() -> list[type[Metric]]:
    return [Mse, Psnr, Ssim]
