"""Histograms of oriented gradients."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from kinverify.errors import require
from kinverify.features.patches import FACE_SIZE, PatchDescriptor, check_cells, convert_to_polar

CLIP = 0.2
GUARD = 1e-10


def _unit(blocks: Tensor) -> Tensor:
    return blocks * (blocks.square().sum(-1, keepdim=True) + GUARD).rsqrt()


class HOG(PatchDescriptor):
    """HOG (Dalal and Triggs, 2005) with L2-Hys blocks, equal to scikit-image's `hog`.

    Gray faces `(B, 1, 64, 64)` become `(B, blocks, dim)`, in the order cell row, cell column, orientation.

    Args:
        cell: Width of a cell in pixels, and the step between blocks.
        block: Width of a block in cells.
        orientations: Bins over half a turn.

    Example:
        >>> HOG()(torch.rand(2, 1, 64, 64)).shape
        torch.Size([2, 49, 36])
    """

    def __init__(self, cell: int = 8, block: int = 2, orientations: int = 9) -> None:
        check_cells(block * cell, cell)
        require(orientations > 0, "orientations must be above 0")
        super().__init__(block * cell, cell, block**2 * orientations)
        self.cell, self.block, self.orientations = cell, block, orientations

    def _describe(self, faces: Tensor) -> Tensor:
        across = pad(faces[..., 2:] - faces[..., :-2], (1, 1))
        down = pad(faces[..., 2:, :] - faces[..., :-2, :], (0, 0, 1, 1))
        magnitude, angle = convert_to_polar(across, down)
        # A gradient along the rows lies on the edge of the first bin, where rounding must not send it to the last.
        half_turns = angle.div_(math.pi).masked_fill_(down == 0, 0).add_(1).frac_()
        bins = half_turns.mul_(self.orientations).long().clamp_(max=self.orientations - 1)
        votes = faces.new_zeros(len(faces), self.orientations, FACE_SIZE, FACE_SIZE)
        votes.scatter_(1, bins, magnitude)
        means = torch.eye(FACE_SIZE // self.cell, device=faces.device).to(faces).repeat_interleave(self.cell, 1)
        cells = (means @ (votes @ means.T) / self.cell**2).permute(0, 2, 3, 1)
        blocks = cells.unfold(1, self.block, 1).unfold(2, self.block, 1).movedim(3, -1).flatten(3).flatten(1, 2)
        return _unit(_unit(blocks).clamp(max=CLIP))
