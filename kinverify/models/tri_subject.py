"""The asymmetric, symmetric and relative symmetric bilinear models of Qin et al."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kinverify.models.bilinear import LowRankBilinear
from kinverify.models.factors import ProductScorer, in_every_role
from kinverify.models.relative import relative_priors


class TriSubjectScorer(ProductScorer):
    """A linear combination of bilinear scores, one for each parent and block.

    Args:
        joint: Concatenate the parents into one left side (equation 4), rather than score each (equation 1).
        blockwise: Make each patch a block, rather than all patches one.
        alpha: If given, weight each parent's score by its prior (equation 8).
        masked: Zero the features that `kept` leaves out.
    """

    centre: Tensor  # (patches, dim)
    patches: Tensor  # (members, K), the selected patches of each member
    kept: Tensor | None  # (members, patches, dim), 0 or 1
    combination: Tensor  # (parents, blocks)
    intercept: Tensor

    def __init__(self, joint: bool, blockwise: bool, alpha: float | None, masked: bool = False) -> None:
        super().__init__()
        self.joint, self.blockwise, self.alpha = joint, blockwise, alpha
        self.bilinear = LowRankBilinear()
        for name in ("centre", "patches", "combination", "intercept"):
            self.register_buffer(name, torch.empty(0, device="cpu"))
        self.register_buffer("kept", torch.empty(0, device="cpu") if masked else None)

    def sides(self, descriptors: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        """The parents `(parents, blocks, N, dim)` and the child `(1, blocks, N, dim)`."""
        chosen = descriptors[members.T[:, None], self.patches[..., None]]
        faces = normalize(chosen.sub_(self.centre[self.patches][:, :, None]), dim=-1, eps=1e-6)
        if self.kept is not None:
            faces = faces * self.kept[:, :, None]
        if not self.blockwise:
            faces = faces.transpose(1, 2).flatten(2)[:, None]
        return torch.cat(faces[:-1].split(1), dim=-1) if self.joint else faces[:-1], faces[-1:]

    def block_logits(self, left: Tensor, right: Tensor) -> Tensor:
        """`(parents, blocks, N)`."""
        return self._logits(self.bilinear(left, right))

    def _logits(self, scores: Tensor) -> Tensor:
        if self.alpha is not None:
            scores = relative_priors(scores, self.alpha) * scores
        return scores + self.bilinear.bias[..., None]

    def _combined(self, logits: Tensor) -> Tensor:
        return (self.combination[..., None] * logits).sum((0, 1)) + self.intercept

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        left, right = self.sides(descriptors, in_every_role(descriptors, len(self.patches)))
        if child:
            return [(self.bilinear.right @ right.mT).permute(3, 0, 1, 2)]
        places = len(self.patches) - 1 if self.joint else 1
        each = zip(self.bilinear.left.chunk(places, -1), left.chunk(places, -1), strict=True)
        return [torch.cat([weights @ side.mT for weights, side in each]).permute(3, 0, 1, 2)]

    def from_products(self, products: Iterator[Tensor]) -> Tensor:
        scores = next(products).permute(1, 2, 0)
        return self._combined(self._logits(scores.sum(0, keepdim=True) if self.joint else scores))

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        return self._combined(self.block_logits(*self.sides(descriptors, members)))
