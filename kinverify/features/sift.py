"""SIFT on a regular grid of patches."""

import math

import torch
from kornia.feature.siftdesc import get_sift_pooling_kernel
from torch import Tensor
from torch.nn.functional import normalize, pad

from kinverify.errors import require
from kinverify.features.patches import FACE_SIZE, PatchDescriptor, convert_to_polar, grid_corners

ORIENTATIONS = 8
CELLS = 4
ROOT_GUARD = 1e-10  # as in kornia; the root of an exact zero is slow, and has no derivative


def orientation_votes(gray: Tensor) -> Tensor:
    """Share each pixel's gradient between its two nearest orientations: `(B, 1, H, W)` to `(B, 8, H, W)`."""
    # Plain differences are exact on flat areas, where a convolution leaves noise that normalising would amplify.
    padded = pad(gray, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    magnitude, angle = convert_to_polar(across, down)
    position = angle.mul_(ORIENTATIONS / math.tau).add_(ORIENTATIONS)
    lower = position.long().bitwise_and_(ORIENTATIONS - 1)
    upper_share = position.frac_() * magnitude
    votes = gray.new_zeros(len(gray), ORIENTATIONS, *gray.shape[2:])
    votes.scatter_(1, lower, magnitude - upper_share)
    return votes.scatter_(1, (lower + 1).bitwise_and_(ORIENTATIONS - 1), upper_share)


class PatchSIFT(PatchDescriptor):
    """One upright RootSIFT descriptor a patch: gray faces `(B, 1, 64, 64)` in [0, 1] to `(B, patches, 128)`.

    Patches run row by row, and values are in kornia's order: orientation, cell row, cell column. The defaults give
    7 x 7 patches of 16 pixels, equal to kornia's `DenseSIFTDescriptor` there. A flat patch gives 1e-5 throughout.

    Args:
        cell: Width in pixels of each of a patch's 4 x 4 cells.
        stride: Pixels between patches. The grid is centred on the face.
        overlap: Let each cell's triangular window reach its neighbours' centres, as Lowe's SIFT does.
        clip: Cap on a value of the unit descriptor, before the root. 1 turns it off.

    Example:
        >>> PatchSIFT()(torch.rand(2, 1, 64, 64)).shape
        torch.Size([2, 49, 128])
    """

    pooling: Tensor
    gathering: Tensor

    def __init__(self, cell: int = 4, stride: int = 8, overlap: bool = False, clip: float = 0.2) -> None:
        require(cell in range(2, 17, 2), f"cell must be an even number from 2 to 16, not {cell}")
        require(stride > 0 and clip > 0, "stride and clip must be above 0")
        super().__init__(CELLS * cell, stride, ORIENTATIONS * CELLS**2)
        self.cell, self.stride, self.overlap, self.clip = cell, stride, overlap, clip
        corners = grid_corners(CELLS * cell, stride)
        starts, cell_of = (corners[:, None] + cell * torch.arange(CELLS)).unique(return_inverse=True)
        self.register_buffer("pooling", self._cell_windows(starts), persistent=False)

        # Neighbouring patches share cells, so each cell is pooled once and copied to the patches that hold it.
        pooled = torch.arange(ORIENTATIONS * len(starts) ** 2).view(ORIENTATIONS, len(starts), len(starts))
        gathering = pooled[:, cell_of][..., cell_of].permute(1, 3, 0, 2, 4)
        self.register_buffer("gathering", gathering.flatten(), persistent=False)

    def _cell_windows(self, starts: Tensor) -> Tensor:
        """Kornia's pooling kernel is separable: a row for each cell holds its profile along one axis."""
        width = 2 * self.cell if self.overlap else self.cell
        profile = pad(get_sift_pooling_kernel(width).sum(0), (1, 1))
        offsets = torch.arange(FACE_SIZE) - (starts[:, None] - (width - self.cell) // 2)
        return profile[offsets.clamp(-1, width) + 1]

    def mirror_orders(self) -> tuple[Tensor, Tensor] | None:
        """The orders of the patches and of their values that give the mirrored face's descriptors, if any do."""
        if (FACE_SIZE - CELLS * self.cell) % self.stride % 2:
            return None
        side, device = math.isqrt(len(self.boxes)), self.pooling.device
        values = torch.arange(self.dim, device=device).view(ORIENTATIONS, CELLS, CELLS)
        turned = values.flip(0, 2).roll(ORIENTATIONS // 2 + 1, 0)  # an angle a becomes pi - a
        return torch.arange(side**2, device=device).view(side, side).flip(1).flatten(), turned.flatten()

    def mixed_with_mirror(self, gray: Tensor, share: float) -> Tensor:
        """The descriptors, with `share` of each from the mirrored face."""
        plain = self(gray)
        if (orders := self.mirror_orders()) is None:
            return plain.lerp(self(gray.flip(-1)), share)
        places = (self.dim * orders[0][:, None] + orders[1]).flatten().to(plain.device)
        return plain.lerp(plain.flatten(1).index_select(1, places).view_as(plain), share)

    def _describe(self, faces: Tensor) -> Tensor:
        pooling = self.pooling.to(faces)
        cells = pooling @ (orientation_votes(faces) @ pooling.T)
        patches = cells.flatten(1).index_select(1, self.gathering.to(faces.device)).unflatten(1, (len(self.boxes), -1))
        clipped = normalize(patches, dim=-1).clamp(max=self.clip) if self.clip < 1 else patches
        return (clipped / clipped.sum(-1, keepdim=True).clamp(min=1e-12)).add_(ROOT_GUARD).sqrt_()
