"""Plain image filters, which serve as baseline defenses and as an attacker's purifiers. Images are [N, 3, H, W]."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

SIGMAS_ACROSS_A_FACE, BLOCKS_ACROSS_A_FACE = 8, 4
"""With so few, a face matcher that was not retrained is near chance: see docs/protect.md."""
_REACH = 4  # In sigmas.


def blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur. Near the border, the weights of the pixels that exist are scaled up to sum to one."""

    def weights(side: int) -> Tensor:
        positions = torch.arange(side, device=images.device)
        distances = ((positions - positions[:, None]) / sigma).abs()
        return (-(distances**2) / 2).masked_fill(distances > _REACH, -torch.inf).softmax(1)

    return weights(images.shape[2]) @ images @ weights(images.shape[3]).T


def block_means(images: Tensor, block: int) -> Tensor:
    """One value for each block. Those at the right and bottom edges may be smaller."""
    return F.avg_pool2d(images, [min(block, side) for side in images.shape[2:]], ceil_mode=True)


def enlarged(blocks: Tensor, block: int, like: Tensor) -> Tensor:
    rows, columns = (torch.arange(side, device=like.device) // block for side in like.shape[2:])
    return blocks[:, :, rows[:, None], columns]


def jpeg(images: Tensor, quality: int) -> Tensor:
    """Through a real encoder, with its default 4:2:0 chroma."""

    def saved(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.asarray(Image.open(file))

    pixels = (images * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    return torch.from_numpy(np.stack([saved(one) for one in pixels])).permute(0, 3, 1, 2).to(images) / 255


def another_photo(images: Tensor, shift: float = 0.08, light: float = 0.2) -> Tensor:
    """For training: mirrored or not, slightly moved and turned, and lit differently."""
    count, device = len(images), images.device
    warp = torch.eye(2, 3, device=device) + shift * (2 * torch.rand(count, 2, 3, device=device) - 1)
    warp[:, 0] *= torch.randint(2, (count, 1), device=device) * 2 - 1
    grid = F.affine_grid(warp, list(images.shape), align_corners=False)
    gain = 1 - light + 2 * light * torch.rand(count, 1, 1, 1, device=device)
    return (F.grid_sample(images, grid, padding_mode="border", align_corners=False) * gain).clamp(0, 1)


def resized(images: Tensor, side: int) -> Tensor:
    if images.shape[2:] == (side, side):
        return images
    return F.interpolate(images, side, mode="bicubic", antialias=True).clamp(0, 1)
