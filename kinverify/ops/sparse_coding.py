"""Reconstruction by the sparse group lasso."""

import torch
from torch import Tensor

from kinverify.ops.decompositions import eigenvalues
from kinverify.ops.penalties import group_threshold, soft_threshold

ITERATIONS = 30


def family_code(
    target: Tensor, own: Tensor, cohort: Tensor, l1_weight: float, group_weight: float, iterations: int = ITERATIONS
) -> Tensor:
    """The weights `(B, N, P)` of a sample's own atoms when they compete with the cohort's to reconstruct its target.

    FISTA minimises `|target - atoms' x|^2 / 2 + l1_weight |x|_1 + group_weight sum_g |x_g|`.

    Args:
        target: `(B, N, D)`.
        own: `(B, N, P, D)`, one group of unit atoms for each sample.
        cohort: `(B, G, P, D)`, further groups, which all samples share.
        l1_weight: The weight of the L1 norm.
        group_weight: The weight of each group's length.
        iterations: Of FISTA.
    """
    size, shared = own.shape[2], cohort.flatten(1, 2)
    # Samples run along the last dimension, so that every sum is over whole rows.
    own_gram = (own[:, :, :, None] * own[:, :, None]).sum(-1).permute(0, 2, 3, 1).contiguous()
    cross = (shared[:, None] @ own.permute(0, 2, 3, 1)).contiguous()
    gram = shared @ shared.mT
    fits = torch.cat([(own * target[:, :, None]).sum(-1).mT, shared @ target.mT], 1)
    step = 1 / (eigenvalues(gram)[:, -1:, None] + size)
    code = lookahead = torch.zeros_like(fits)
    for age in range(iterations):
        mine, theirs = lookahead[:, :size], lookahead[:, size:]
        of_mine = (own_gram * mine[:, None]).sum(2) + (cross * theirs[:, None]).sum(2)
        of_theirs = (cross * mine[:, :, None]).sum(1).baddbmm_(gram, theirs)
        moved = lookahead.addcmul(step, fits - torch.cat([of_mine, of_theirs], 1))
        groups = soft_threshold(moved, step * l1_weight).unflatten(1, (-1, size))
        shrunk = group_threshold(groups, step[..., None] * group_weight, dim=2).flatten(1, 2)
        code, lookahead = shrunk, code.lerp(shrunk, 1 + age / (age + 3))
    return code[:, :size].mT
