"""A network that embeds faces, and the loss that draws kin together."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from kinverify.errors import require
from kinverify.features import Backbone
from kinverify.models.factors import ProductScorer, in_every_role
from kinverify.ops import chunk_slices


class ContrastiveLoss(nn.Module):
    """Each face must pick its own relative from among the batch's other families (Zhang et al., 2021).

    Args:
        temperature: Divides the cosines.
    """

    def __init__(self, temperature: float = 0.08) -> None:
        super().__init__()
        require(temperature > 0, "temperature must be above 0")
        self.temperature = temperature

    def forward(self, parents: Tensor, children: Tensor, families: Tensor) -> Tensor:
        """Unit vectors `(N, dim)` of N kin pairs, and their families `(N,)`."""
        own = torch.arange(len(families), device=families.device)
        other_relatives = (families[:, None] == families) & (own[:, None] != own)
        logits = (parents @ children.T / self.temperature).masked_fill(other_relatives, -torch.inf)
        return (cross_entropy(logits, own) + cross_entropy(logits.T, own)) / 2


class EmbeddingScorer(ProductScorer):
    """The cosine of two faces' embeddings. Its descriptors are pixels, `(F, 3, size * size)`."""

    centre: Tensor
    bounds_memory = True

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.projection = nn.Parameter(torch.empty(0, device="cpu"))
        self.register_buffer("centre", torch.empty(0, device="cpu"))

    def faces(self, pixels: Tensor) -> Tensor:
        return pixels.unflatten(2, (self.backbone.size, -1))

    def features(self, pixels: Tensor, faces: Tensor) -> Tensor:
        """The backbone's output for `faces` among `pixels`, each view averaged over its blocks."""
        parts = chunk_slices(len(faces), 32 * pixels[0].numel(), pixels.device)
        return torch.cat([_pooled(self.backbone.views(self.faces(pixels[faces[part]]))) for part in parts])

    def project(self, centred: Tensor) -> Tensor:
        with torch.autocast(centred.device.type, enabled=False):
            return normalize(centred @ self.projection, dim=-1)

    def read(self, faces: Tensor) -> Tensor:
        """For training: `features` of images `(B, 3, size, size)`, with their gradient."""
        return _pooled(self.backbone.read(faces))

    def embed(self, features: Tensor) -> Tensor:
        """A batch's features to unit vectors, about their own mean, which training moves."""
        return self.project(features - features.mean(0))

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        return [self._vectors(descriptors, in_every_role(descriptors, 1)[:, 0])[:, None, None]]

    def _vectors(self, descriptors: Tensor, faces: Tensor) -> Tensor:
        return self.project(self.features(descriptors, faces) - self.centre)

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        faces, places = members.unique(return_inverse=True)
        vectors = self._vectors(descriptors, faces)
        parts = chunk_slices(len(places), 12 * vectors.shape[1], vectors.device)
        return torch.cat([torch.linalg.vecdot(*vectors[places[part].T]) for part in parts])


def _pooled(views: list[Tensor]) -> Tensor:
    return torch.cat([view.mean(1) for view in views], 1)
