"""Structural similarity, as a metric and as a loss."""

import torch
from torch import Tensor

WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2


def ssim(x: Tensor, y: Tensor) -> Tensor:
    """[N], with the settings of Wang et al. (2004), averaged over the three channels."""
    down, across = (_gaussian_windows(side, y) for side in y.shape[2:])

    def local_mean(images: Tensor) -> Tensor:
        return down @ (images @ across.T)

    mean_x, mean_y = local_mean(x), local_mean(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    variances, covariance = local_mean(x * x + y * y) - squares, local_mean(x * y) - product
    return ((2 * product + C1) * (2 * covariance + C2) / ((squares + C1) * (variances + C2))).mean((1, 2, 3))


def _gaussian_windows(side: int, like: Tensor) -> Tensor:
    """[side - 10, side]: each row is the window at one position where it fits whole."""
    offsets = torch.arange(side, device=like.device) - torch.arange(side - WINDOW + 1, device=like.device)[:, None]
    offsets = offsets - WINDOW // 2
    weights = torch.exp(-(offsets**2) / (2 * SIGMA**2)) * (offsets.abs() <= WINDOW // 2)
    return (weights / weights.sum(1, keepdim=True)).to(like.dtype)
