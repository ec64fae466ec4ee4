import torch
from torch import Tensor


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` unit axes [D, k] of rows [N, D], the widest first, and the standard deviation along each."""
    matrix = centred.double()
    wide = matrix.shape[1] > len(matrix)
    energy, vectors = torch.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    energy, vectors = energy.flip(0)[:count], vectors.flip(1)[:, :count]
    real = energy > energy[0] * 1e-12
    if not real.any():
        return centred.new_zeros(matrix.shape[1], 1), centred.new_zeros(1)
    energy, vectors = energy[real], vectors[:, real]
    axes = matrix.T @ (vectors / energy.sqrt()) if wide else vectors
    return axes.to(centred), (energy / len(matrix)).sqrt().to(centred)
