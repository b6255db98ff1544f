"""`rsbm-plus`: the relative bilinear model with the changes that help it most, still on gray SIFT alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from kornia.color import rgb_to_grayscale
from torch import Tensor, nn
from torch.nn.functional import pad

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.features import PatchSIFT
from kinverify.methods.base import Method, WeightedPatch, as_tensors, at_most, depends_on
from kinverify.methods.whitening import fit_whitening
from kinverify.models import WhitenedScorer
from kinverify.ops import trace_ceiling

if TYPE_CHECKING:
    from kinverify.training import Stages, TraceNormSolver

SOLVED_AT_ONCE = 1 << 26  # values. Patches are independent, so those of a large data set take turns in memory.


def _joined(factors: Sequence[Tensor]) -> Tensor:
    rank = max(each.shape[1] for each in factors)
    return torch.cat([pad(each, (0, 0, 0, rank - each.shape[1])) for each in factors])


class WhitenedRSBM(Method):
    """Whitens each patch by how kin differ, and learns a low-rank correction to the cosine, shared by the parents.

    Args:
        cells: A cell width in pixels for each scale of SIFT.
        mirror: The share of a descriptor that comes from the mirrored face.
        shrinkage: The identity added to the covariance of kin differences, in units of its mean variance.
        identity: The multiple of the identity in each patch's matrix.
        trace_weight: Lambda, as a fraction of the smallest value that zeroes a matrix without that identity.
        patch_power: A patch's weight is its mean cosine between kin, to this power.
        hubness: How many standard deviations of the faces' similarity to strangers are taken off their score.
        alpha: How far the parents' priors are pulled toward a half.
        max_kin: The most kin samples, drawn at random, that the whitening is learnt from.
    """

    def __init__(
        self,
        cells: tuple[int, ...] = (4, 8),
        mirror: float = 0.33,
        shrinkage: float = 0.2,
        identity: float = 5.0,
        trace_weight: float = 0.2,
        patch_power: float = 2.0,
        hubness: float = 2.0,
        alpha: float = 0.1,
        max_kin: int = 4000,
    ) -> None:
        super().__init__()
        require(cells, "cells must list at least one width")
        require(0 <= mirror <= 1 and 0 <= alpha <= 1, "mirror and alpha must lie from 0 to 1")
        require(min(shrinkage, trace_weight, max_kin) > 0, "shrinkage, trace_weight and max_kin must be above 0")
        self.max_kin = max_kin
        self.cells, self.mirror, self.shrinkage, self.identity = tuple(cells), mirror, shrinkage, identity
        self.trace_weight, self.patch_power, self.hubness, self.alpha = trace_weight, patch_power, hubness, alpha
        scales = [PatchSIFT(cell, overlap=True, clip=1) for cell in cells]
        self.scales, self.sifts = nn.ModuleList(scales), tuple(scales)
        self.boxes = [box for scale in scales for box in scale.boxes]

    @depends_on("cells", "mirror")
    def describe(self, faces: Tensor) -> Tensor:
        gray = rgb_to_grayscale(faces)
        return torch.cat([scale.mixed_with_mirror(gray, self.mirror) for scale in self.sifts], dim=1)

    def scorer(self) -> WhitenedScorer:
        return WhitenedScorer(self.identity, self.alpha)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        members, labels = as_tensors(groups, descriptors)
        scorer = self.scorer()
        kin = as_tensors(at_most(groups[groups.labels == 1], self.max_kin), descriptors)[0]
        fit_whitening(scorer, descriptors, kin, self.shrinkage, self.patch_power, self.hubness)
        _, total, dim = descriptors.shape
        count, solved = max(1, SOLVED_AT_ONCE // (members.numel() * dim)), []
        for start in range(0, total, count):
            solver = self._correction(scorer.whiten(descriptors, members, slice(start, start + count)), labels)
            stages.solve(solver, "bilinear" if count >= total else f"from{start + 1}/bilinear")
            solved.append([part[:, 0] for part in solver.model.parameters()])
        left, right, bias = zip(*solved, strict=True)
        scorer.bilinear.assign(_joined(left), _joined(right), torch.cat(bias))
        return scorer

    def _correction(self, faces: Tensor, labels: Tensor) -> "TraceNormSolver":
        """The problem for each patch's low-rank part. Each parent with the child is one of its samples."""
        from kinverify.training import TraceNormSolver

        parents = len(faces) - 1
        left, right = faces[:-1].transpose(0, 1).flatten(1, 2), faces[-1].repeat(1, parents, 1)
        labels, offsets = labels.repeat(parents), self.identity * (left * right).sum(-1)
        trace_weight = self.trace_weight * trace_ceiling(left, right, labels)
        return TraceNormSolver(left, right, labels, torch.ones_like(labels)[None], trace_weight, offsets)

    def weighted_patches(self, scorer: nn.Module) -> list[WeightedPatch]:
        assert isinstance(scorer, WhitenedScorer)
        weights = (scorer.patch_weights / scorer.patch_weights.max()).tolist()
        return [(x, y, size, weight) for (x, y, size), weight in zip(self.boxes, weights, strict=True)]
