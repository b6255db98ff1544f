"""Scorers made of other scorers."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from kinverify.models.factors import Composite

Shape = tuple[int, ...]


def pack(views: Sequence[Tensor]) -> Tensor:
    """Several descriptors `(B, blocks, dim)` of any shapes as one, `(B, 1, total)`."""
    return torch.cat([view.flatten(1) for view in views], 1)[:, None]


def unpack(packed: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
    parts = packed[:, 0].split([blocks * dim for blocks, dim in shapes], 1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


class EncodedScorer(Composite):
    """A scorer behind the encoder of a learnt descriptor."""

    def __init__(self, encoder: nn.Module, scorer: nn.Module) -> None:
        super().__init__()
        self.encoder, self.scorer = encoder, scorer

    def parts(self) -> list[nn.Module]:
        return [self.scorer]

    def inputs(self, descriptors: Tensor) -> list[Tensor]:
        return [self.encoder(descriptors)]

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        faces, places = members.unique(return_inverse=True)
        return self.scorer(self.encoder(descriptors[faces]), places)


class FusedScorer(Composite):
    """A weighted sum of scorers, each on its own part of packed descriptors."""

    weights: Tensor  # (views,)
    intercept: Tensor

    def __init__(self, scorers: Sequence[nn.Module], shapes: Sequence[Shape]) -> None:
        super().__init__()
        self.scorers, self.shapes = nn.ModuleList(scorers), shapes
        for name in ("weights", "intercept"):
            self.register_buffer(name, torch.empty(0, device="cpu"))

    @property
    def bounds_memory(self) -> bool:
        return all(getattr(scorer, "bounds_memory", False) for scorer in self.scorers)

    def parts(self) -> list[nn.Module]:
        return list(self.scorers)

    def inputs(self, descriptors: Tensor) -> list[Tensor]:
        return unpack(descriptors, self.shapes)

    def each_from_products(self, products: Iterator[Tensor]) -> Tensor:
        return torch.stack([part.from_products(products) for part in self.product_parts()], 1)

    def from_products(self, products: Iterator[Tensor]) -> Tensor:
        return self.each_from_products(products) @ self.weights + self.intercept

    def each(self, descriptors: Tensor, members: Tensor) -> Tensor:
        """`(N, views)`."""
        views = zip(self.scorers, self.inputs(descriptors), strict=True)
        return torch.stack([scorer(view, members) for scorer, view in views], 1)

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        return self.each(descriptors, members) @ self.weights + self.intercept
