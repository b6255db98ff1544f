"""A scorer with nothing to learn."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kinverify.models.factors import ProductScorer


class CosineScorer(ProductScorer):
    """The mean of the blocks' cosines."""

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        return [_unit(descriptors)[:, None, None]]

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        return torch.linalg.vecdot(*(_unit(descriptors[faces]) for faces in members.T))


def _unit(descriptors: Tensor) -> Tensor:
    return normalize(descriptors, dim=-1).flatten(1) / descriptors.shape[1] ** 0.5
