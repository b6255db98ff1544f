"""SIFT at every pixel."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from kinverify.errors import require
from kinverify.features.sift import CELLS, ORIENTATIONS, orientation_votes
from kinverify.ops import chunk_slices, large_empty, map_chunks


class DenseSIFT(nn.Module):
    """A unit SIFT descriptor a pixel, for `ops.sift_flow`: gray images `(B, 1, H, W)` to `(B, 128, H, W)`.

    Values are in `PatchSIFT`'s order, with neither clipping nor a root. A cell's triangular window reaches its
    neighbours' centres, there is no gradient outside the image, and a flat area gives zeros.

    Args:
        cell: Width in pixels of each of a descriptor's 4 x 4 cells.

    Example:
        >>> DenseSIFT()(torch.rand(2, 1, 40, 50)).shape
        torch.Size([2, 128, 40, 50])
    """

    def __init__(self, cell: int = 3) -> None:
        super().__init__()
        require(cell > 0, f"cell must be above 0, not {cell}")
        self.cell = cell

    @torch.no_grad()
    def forward(self, gray: Tensor) -> Tensor:
        require(
            gray.is_floating_point() and gray.ndim == 4 and gray.shape[1] == 1 and all(gray.shape[2:]),
            f"DenseSIFT takes floating-point images of shape (B, 1, H, W), not {gray.dtype} {tuple(gray.shape)}",
        )
        gray = gray.to(torch.promote_types(gray.dtype, torch.float32))
        batch, _, height, width = gray.shape
        descriptors = large_empty((batch, ORIENTATIONS, CELLS, CELLS, height, width), gray)

        def fill(part: slice) -> None:
            cells = self._pool(orientation_votes(gray[part]))
            lengths = self._around(cells.square().sum(1, keepdim=True), height, width).sum((2, 3), keepdim=True)
            torch.mul(self._around(cells, height, width), lengths.clamp_(min=1e-20).rsqrt_(), out=descriptors[part])

        map_chunks(fill, chunk_slices(batch, 512 * height * width, gray.device), gray.device)
        return descriptors.flatten(1, 3)

    def _pool(self, votes: Tensor) -> Tensor:
        """A cell centred on every pixel that some descriptor reaches. Two boxes make a triangle."""
        span = (CELLS - 1) * self.cell
        cells = pad(votes, (span // 2 + self.cell - 1, span - span // 2 + self.cell - 1) * 2)
        for axis in (2, 2, 3, 3):
            first, *others = cells.unfold(axis, self.cell, 1).unbind(-1)
            cells = sum(others, first)
        return cells

    def _around(self, cells: Tensor, height: int, width: int) -> Tensor:
        """A view `(B, C, 4, 4, H, W)` of the cells of each pixel's descriptor."""
        return cells.unfold(2, height, self.cell).unfold(3, width, self.cell)
