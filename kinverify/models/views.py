"""The scorer of one view of a fusion."""

import torch
from torch import Tensor

from kinverify.models.factors import ProductScorer, in_every_role, with_deductions
from kinverify.models.whitened import WhitenedPatches
from kinverify.ops import chunk_slices, large_empty, row_products


def on_axes(descriptors: Tensor, axes: Tensor) -> Tensor:
    """Each block's coordinates on `axes (K, dim)`. With no axes, the descriptors themselves."""
    if not axes.numel():
        return descriptors
    return row_products(descriptors.flatten(0, 1), axes).unflatten(0, descriptors.shape[:2])


class ViewScorer(WhitenedPatches, ProductScorer):
    """The weighted mean of the whitened patches' cosines, less what two such faces would score with anyone."""

    axes: Tensor  # (components, dim), or empty
    bounds_memory = True

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("axes", torch.empty(0, device="cpu"))

    def embed(self, descriptors: Tensor, faces: Tensor, role: int) -> tuple[Tensor, Tensor]:
        """A long vector and a deduction for each of `faces`. A pair scores its vectors' product less its deductions."""
        roots = self.patch_weights.sqrt()[:, None]
        vectors = large_empty((len(faces), *self.centres.shape[1:]), descriptors)
        for part in chunk_slices(len(faces), 12 * descriptors[0].numel(), faces.device):
            unit = self.unit(on_axes(descriptors[faces[part]], self.axes), self.centres[role])
            vectors[part] = unit.transpose(0, 1) * roots
        vectors, common = vectors.flatten(1), (self.common_axes.transpose(0, 1) / roots).flatten(1)
        return vectors, torch.linalg.vector_norm(vectors @ common.T, dim=1)

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        places, faces = len(self.centres) - 1, in_every_role(descriptors, 1)[:, 0]
        embedded = [self.embed(descriptors, faces, role) for role in ([places] if child else range(places))]
        vectors, deductions = map(torch.stack, zip(*embedded, strict=True))
        return [with_deductions(vectors, deductions.expand(places, -1), child)]

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        roles = [column.unique(return_inverse=True) for column in members.T]
        *parents, (children, child_deductions, of_child) = [
            (*self.embed(descriptors, faces, role), places) for role, (faces, places) in enumerate(roles)
        ]
        parts, scores = chunk_slices(len(members), 12 * children.shape[1], members.device), []
        for vectors, deductions, places in parents:
            products = [torch.linalg.vecdot(vectors[places[part]], children[of_child[part]]) for part in parts]
            scores.append(torch.cat(products) - deductions[places])
        return torch.stack(scores).mean(0) - child_deductions[of_child]
