"""The L1 norm, the group norm, and the trace norm, which is the L1 norm of the singular values."""

import torch
from torch import Tensor

from kinverify.ops.decompositions import eigenvalues
from kinverify.ops.hardware import chunk_slices
from kinverify.ops.parallel import map_chunks
from kinverify.ops.subspaces import orthonormalise

STARTS = 8
POWER_STEPS = 12


def soft_threshold(values: Tensor, amount: Tensor) -> Tensor:
    """The proximal step of `amount * |x|`: move each value toward zero by `amount`, and stop there."""
    return values - values.clamp(-amount, amount)


def group_threshold(values: Tensor, amount: Tensor, dim: int) -> Tensor:
    """The proximal step of `amount * |x|_2` for each vector along `dim`: shorten it by `amount`, down to zero."""
    inverse_lengths = values.square().sum(dim, keepdim=True).add_(1e-30).rsqrt_()
    return values * (1 - amount * inverse_lengths).relu_()


def _slope_at_zero(labels: Tensor) -> Tensor:
    """The logistic loss's derivative in each logit for the best model that has only a bias."""
    return labels.mean() - labels


def l1_ceiling(features: Tensor, labels: Tensor) -> Tensor:
    """The smallest L1 weight that zeroes a logistic model: `(..., N, D)` features to `(...)`."""
    return (_slope_at_zero(labels) @ features).abs().amax(-1)


def trace_ceiling(left: Tensor, right: Tensor, labels: Tensor) -> Tensor:
    """The smallest trace-norm weight that zeroes a bilinear logistic model: two `(..., N, D)` to `(...)`.

    It is the gradient's largest singular value, approached from below: within a few percent even on noise.
    """
    slope = _slope_at_zero(labels)
    if left.ndim < 3 or left.shape[:-1] != right.shape[:-1]:
        return _gradient_norm(left, right, slope)
    parts = chunk_slices(len(left), 8 * (left[0].numel() + right[0].numel()), left.device)
    with torch.no_grad():
        return torch.cat(map_chunks(lambda part: _gradient_norm(left[part], right[part], slope), parts, left.device))


def _gradient_norm(left: Tensor, right: Tensor, slope: Tensor) -> Tensor:
    # Power iteration on the gradient `left' diag(slope) right`, which for whole faces is too large to form.
    starts = torch.arange(1, STARTS * right.shape[-1] + 1, device=right.device).double().square().sin()
    rows = starts.view(STARTS, -1)[: min(left.shape[-1], right.shape[-1])].to(right)
    for _ in range(POWER_STEPS):
        rows = ((orthonormalise(rows) @ right.mT) * slope) @ left
        left, right = right, left
    squares: Tensor = eigenvalues((rows @ rows.mT).double())
    # Identical descriptors leave only rounding in the gradient, and a fraction of that would penalise nothing.
    noise = 1e-4 * torch.linalg.vector_norm(left.norm(dim=-1) * right.norm(dim=-1), dim=-1)
    return squares[..., -1].clamp(min=0).sqrt().to(rows.dtype).maximum(noise)
