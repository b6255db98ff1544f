"""Scores from a learnt metric on whole faces."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from kinverify.models.factors import ProductScorer, with_deductions
from kinverify.ops import row_products


class LinearMap(nn.Module):
    """`weight (out, in)` with no bias. It starts empty."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0, device="cpu"))

    def assign(self, weight: Tensor) -> "LinearMap":
        self.weight.data = weight.contiguous()
        return self

    def forward(self, points: Tensor) -> Tensor:
        return points @ self.weight.T


class TanhLayers(nn.Module):
    """DDML's network. Each layer starts as the identity on its leading inputs."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.eye(out, given, device="cpu") for given, out in pairwise(widths))
        self.biases = nn.ParameterList(torch.zeros(out, device="cpu") for out in widths[1:])

    def forward(self, points: Tensor) -> Tensor:
        for weight, bias in zip(self.weights, self.biases, strict=True):
            points = torch.addmm(bias, points, weight.T).tanh()
        return points


class MetricScorer(ProductScorer):
    """Puts each face on principal axes at unit length, embeds it, and compares the two embeddings.

    Args:
        embedding: `(N, components)` to `(N, dim)`.
        cosine: Score by the cosine, rather than by minus the squared distance.
    """

    centre: Tensor  # (blocks * dim,)
    axes: Tensor  # (components, blocks * dim)

    def __init__(self, embedding: nn.Module, cosine: bool) -> None:
        super().__init__()
        self.embedding, self.cosine = embedding, cosine
        for name in ("centre", "axes"):
            self.register_buffer(name, torch.empty(0, device="cpu"))

    def coordinates(self, descriptors: Tensor) -> Tensor:
        return normalize(row_products(descriptors.flatten(1) - self.centre, self.axes), dim=1, eps=1e-6)

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        points = self.embedding(self.coordinates(descriptors))[None]
        if self.cosine:
            return [normalize(points, dim=-1).transpose(0, 1)[:, None]]
        return [with_deductions(2**0.5 * points, points.square().sum(-1), child)]

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        faces, places = members.unique(return_inverse=True)
        parents, children = self.embedding(self.coordinates(descriptors[faces]))[places.T]
        return cosine_similarity(parents, children) if self.cosine else -(parents - children).square().sum(1)
