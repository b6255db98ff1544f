"""Whitening that stays stable with few samples."""

import torch
from torch import Tensor

from kinverify.ops.decompositions import cholesky, eigh


def shrunk_whitening(samples: Tensor, shrinkage: float) -> Tensor:
    """A matrix `A (..., D, D)` with `A' (C + shrinkage I) A = I`, to be applied as `x A`.

    `C` is the second moment of `samples (..., N, D)`, scaled to a mean eigenvalue of 1.
    """
    moment = samples.mT @ samples
    mean_variance = moment.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
    identity = torch.eye(moment.shape[-1], dtype=moment.dtype, device=moment.device)
    root = cholesky(moment / mean_variance.clamp(min=1e-20) + shrinkage * identity)
    return torch.linalg.solve_triangular(root, identity, upper=False).mT


def leading_whitening(samples: Tensor, count: int, floor: Tensor) -> tuple[Tensor, Tensor]:
    """Whitened PCA that leaves the unseen alone: the `count` leading axes of `samples (N, D)`, and a scale for each.

    The scale is `(1 + s / floor)^-1/2` for a sum of squares `s`. It tends to plain whitening for strong axes, and to 1,
    the scale of every other direction, for weak ones.
    """
    squares, axes = eigh(samples.T @ samples)
    return axes.flip(1).T[:count], (1 + squares.flip(0)[:count].clamp(min=0) / floor.clamp(min=1e-20)).rsqrt()
