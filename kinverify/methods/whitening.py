"""Whitening each patch by how kin differ, and all else that kin determine in closed form."""

import torch
from torch import Tensor

from kinverify.models.whitened import WhitenedPatches
from kinverify.ops import shrunk_whitening, spread_axes
from kinverify.ops.decompositions import eigh


def fit_whitening(
    scorer: WhitenedPatches,
    descriptors: Tensor,
    kin: Tensor,
    shrinkage: float,
    patch_power: float,
    hubness: float,
    emphasis: float = 0.0,
) -> None:
    """Fill `scorer` from the `kin` samples. The settings are those of `Fusion`."""
    scorer.centres = torch.stack([descriptors[column.unique()].mean(0) for column in kin.T])
    centred = descriptors[kin].sub_(scorer.centres)
    differences = (centred[:, :-1] - centred[:, -1:]).flatten(0, 1).transpose(0, 1)
    scorer.whitening = shrunk_whitening(differences, shrinkage)
    if emphasis:
        scorer.whitening = scorer.whitening @ _stretch_shared_axes(scorer.whiten(descriptors, kin), emphasis)
    faces = scorer.whiten(descriptors, kin)
    strength = (faces[:-1] * faces[-1]).sum(-1).mean((0, 2)).clamp(min=1e-6) ** patch_power
    scorer.patch_weights = strength / strength.sum()
    scorer.common_axes = _common_axes(faces, scorer.patch_weights) * (hubness / 2)


def _stretch_shared_axes(faces: Tensor, emphasis: float) -> Tensor:
    """For each patch, the symmetric matrix that lengthens the axes along which parent and child agree."""
    moment = faces[:-1].sum(0).mT @ faces[-1]
    agreement, axes = eigh(moment + moment.mT)
    agreement = agreement.clamp(min=0)
    scales = (1 + emphasis * agreement / agreement.mean(-1, keepdim=True).clamp(min=1e-12)).sqrt()
    return (axes * scales[:, None]) @ axes.mT


def _common_axes(faces: Tensor, patch_weights: Tensor) -> Tensor:
    """The leading axes of whole faces, scaled so that a face's length on them is the spread of its scores.

    They stand in for a cohort of strangers, whose descriptors a checkpoint may not hold.
    """
    roots = patch_weights.sqrt()[:, None, None]
    whole = (faces * roots).transpose(1, 2).flatten(2).flatten(0, 1)
    return spread_axes(whole).unflatten(1, (len(roots), -1)).transpose(0, 1) * roots
