"""Decompositions that need only small eigenproblems. Vectors are rows.

They work through Gram matrices, which square the condition number, so those are formed in float64 wherever the small
eigenvalues matter.
Cholesky factors stand in for QR, which CUDA does not batch.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kinverify.ops.decompositions import eigh
from kinverify.ops.hardware import row_products

MOST_SPREAD_AXES = 8


def _gram_root(rows: Tensor) -> Tensor:
    """The Cholesky factor of `rows rows'`, nudged so that dependent or zero rows have one too."""
    gram = rows @ rows.mT
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    diagonal.add_(1e-13 * diagonal.sum(-1, keepdim=True) + 1e-100)
    return torch.linalg.cholesky_ex(gram).L


def orthonormalise(rows: Tensor) -> Tensor:
    precise = rows.double()
    return torch.linalg.solve_triangular(_gram_root(precise), precise, upper=False).to(rows.dtype)


def svd_of_product(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`U, s, V` with `left' right = U' diag(s) V`, largest first, from factors `(..., R, D)` with few rows."""
    dtype, left, right = left.dtype, left.double(), right.double()
    root = _gram_root(left)
    core = root.mT @ right
    squares, rotation = eigh(core @ core.mT)
    rotation = rotation.flip(-1).mT
    left_vectors = normalize(rotation @ torch.linalg.solve_triangular(root, left, upper=False), dim=-1)
    right_vectors = normalize(rotation @ core, dim=-1, eps=1e-100)
    return left_vectors.to(dtype), squares.flip(-1).clamp(min=0).sqrt().to(dtype), right_vectors.to(dtype)


def leading_axes(samples: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Approximate leading eigenpairs of the second moment of `samples (..., N, D)`.

    Two rounds of subspace iteration from `start (K, D)` give the eigenvalues `(..., K)` and axes `(..., K, D)`.
    """
    axes = start
    for _ in range(2):
        axes = orthonormalise((axes @ samples.mT) @ samples)
    projected = axes @ samples.mT
    values, rotation = eigh((projected @ projected.mT).double() / samples.shape[-2])
    return values.clamp(min=0).to(axes.dtype), rotation.mT.to(axes.dtype) @ axes


def span_basis(samples: Tensor) -> Tensor:
    """An orthonormal basis `(..., K, D)` of the span of `samples (..., N, D)`, padded with zero rows to one `K`."""
    # Most faces are in several samples. Repeats add nothing to the span, and the cost is cubic in the rows.
    mixer = torch.arange(samples.shape[-1], device=samples.device).double().sqrt().cos()
    _, kinds = (samples * mixer).sum(-1).reshape(-1, samples.shape[-2]).unique(dim=1, return_inverse=True)
    order = kinds.argsort(stable=True)
    precise = samples[..., order[kinds[order].diff(prepend=kinds.new_tensor([-1])) > 0], :].double()
    squares, mixtures = eigh(precise @ precise.mT)
    spanned = squares > 1e-10 * squares[..., -1:]
    size = max(1, int(spanned.sum(-1).max()))
    mixtures = (mixtures * torch.where(spanned, squares.rsqrt(), 0)[..., None, :])[..., -size:]
    return (mixtures.mT @ precise).to(samples.dtype)


def principal_coordinates(samples: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Few long `samples (N, D)` on at most `count` leading axes of their span, as `(N, K)`, and those axes.

    The axes are given as mixtures `(K, N)` of the samples. Where the span has fewer, the rest are zero.
    """
    squares, mixtures = eigh(row_products(samples, samples))
    squares, mixtures = squares[-count:], mixtures[:, -count:]
    inverse_lengths = torch.where(squares > 1e-5 * squares[-1] + 1e-12, squares.rsqrt(), 0)
    return mixtures * (squares * inverse_lengths), (mixtures * inverse_lengths).T


def skew_signs(coordinates: Tensor) -> Tensor:
    """A sign for each column of `coordinates (N, K)` that the data fixes. An eigenvector's own varies by device."""
    return coordinates.pow(3).sum(0).sign()


def spread_axes(samples: Tensor) -> Tensor:
    """Leading axes of `samples (N, D)`, each as long as their spread on it, and too few to tell any one sample from.

    A vector's length on them estimates the standard deviation of its products with such samples.
    """
    count = min(MOST_SPREAD_AXES, len(samples) // 8 + 1)
    variances, axes = leading_axes(samples, torch.randn(3 * count, samples.shape[1], device="cpu").to(samples))
    return (axes * variances.sqrt()[:, None])[-count:]
