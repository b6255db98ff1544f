"""Whitened patches, and on them a relative bilinear model whose matrices are the identity plus low rank."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from kinverify.models.bilinear import LowRankBilinear
from kinverify.models.factors import ProductScorer, with_deductions
from kinverify.models.relative import relative_priors
from kinverify.ops import large_empty

ALL = slice(None)


class WhitenedPatches(nn.Module):
    """Centres each patch by the face's role, whitens it, and scales it to unit length."""

    centres: Tensor  # (members, patches, dim)
    whitening: Tensor  # (patches, dim, dim)
    patch_weights: Tensor  # (patches,), summing to 1
    common_axes: Tensor  # (patches, axes, dim)

    def __init__(self) -> None:
        super().__init__()
        for name in ("centres", "whitening", "patch_weights", "common_axes"):
            self.register_buffer(name, torch.empty(0, device="cpu"))

    def unit(self, descriptors: Tensor, centre: Tensor, patches: slice = ALL) -> Tensor:
        """`(F, patches, dim)` to `(patches, F, dim)`."""
        return normalize((descriptors - centre).transpose(0, 1) @ self.whitening[patches], dim=-1, eps=1e-6)

    def whiten(self, descriptors: Tensor, members: Tensor, patches: slice = ALL) -> Tensor:
        """Unit vectors `(members, patches, N, dim)`. A face is whitened once, however many samples it is in."""
        descriptors, centres = descriptors[:, patches], self.centres[:, patches]
        roles = large_empty((len(centres), centres.shape[1], len(members), centres.shape[2]), descriptors)
        for role, (column, centre) in enumerate(zip(members.T, centres, strict=True)):
            faces, places = column.unique(return_inverse=True)
            roles[role] = self.unit(descriptors[faces], centre, patches).index_select(1, places)
        return roles


class WhitenedScorer(WhitenedPatches, ProductScorer):
    """Scores each parent by a weighted mean over patches, less what two such faces would score with anyone.

    Args:
        identity: The multiple of the identity in each matrix.
        alpha: How far the parents' priors are pulled toward a half.
    """

    def __init__(self, identity: float, alpha: float) -> None:
        super().__init__()
        self.identity, self.alpha = identity, alpha
        self.bilinear = LowRankBilinear()

    def hubness(self, faces: Tensor, near: Tensor, far: Tensor) -> Tensor:
        """How widely each face's score with strangers spreads. `near` is the factor of W on these faces' side."""
        axes = self.identity * self.common_axes + (self.common_axes @ far.mT) @ near
        return torch.linalg.vector_norm((faces @ axes.mT).sum(1), dim=-1)

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        left, right = self.bilinear.left, self.bilinear.right
        faces = torch.stack(
            [self.unit(descriptors, each) for each in (self.centres[-1:] if child else self.centres[:-1])]
        )
        hubness = self.hubness(faces, right, left) if child else self.hubness(faces, left, right)
        if not child:
            faces = self.patch_weights[:, None, None] * (self.identity * faces + faces @ left.mT @ right)
        return [with_deductions(faces.transpose(1, 2).flatten(2), hubness.expand(len(self.centres) - 1, -1), child)]

    def from_products(self, products: Iterator[Tensor]) -> Tensor:
        return self._combined(next(products)[:, :, 0].T)

    def _combined(self, scores: Tensor) -> Tensor:
        return (relative_priors(scores, self.alpha) * scores).sum(0)

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        faces = self.whiten(descriptors, members)
        parents, child, left, right = faces[:-1], faces[-1:], self.bilinear.left, self.bilinear.right
        by_patch = self.identity * (parents * child).sum(-1) + self.bilinear(parents, child)
        hubness = self.hubness(parents, left, right) + self.hubness(child, right, left)
        return self._combined((self.patch_weights[:, None] * by_patch).sum(1) - hubness)
