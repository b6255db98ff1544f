"""Scorers whose work on two faces is a few products of vectors, each of which depends on one face alone."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn


class ProductScorer(nn.Module):
    """A gallery's factors are computed once, and it is then scored by matrix products."""

    @property
    def factorises(self) -> bool:
        """A scorer that is made of others has factors only if they all do."""
        return True

    @property
    def approximate(self) -> bool:
        """Whether the products give only a rough score, for a shortlist."""
        return False

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        """Tensors `(F, places, K, D)`: each face as a child, or else in the place of each parent that it takes.

        A child's may have one place that serves them all.
        """
        raise NotImplementedError

    def from_products(self, products: Iterator[Tensor]) -> Tensor:
        """Scores `(N,)` from the next `(N, places, K)` products for each of its `factors`."""
        return next(products).mean((1, 2))


class Composite(ProductScorer):
    """A scorer whose factors are those of its `parts`."""

    def parts(self) -> list[nn.Module]:
        raise NotImplementedError

    def product_parts(self) -> list[ProductScorer]:
        return [part for part in self.parts() if isinstance(part, ProductScorer) and part.factorises]

    @property
    def factorises(self) -> bool:
        return len(self.product_parts()) == len(self.parts())

    @property
    def approximate(self) -> bool:
        return any(part.approximate for part in self.product_parts())

    def factors(self, descriptors: Tensor, child: bool) -> list[Tensor]:
        views = zip(self.product_parts(), self.inputs(descriptors), strict=True)
        return [factor for part, view in views for factor in part.factors(view, child)]

    def inputs(self, descriptors: Tensor) -> list[Tensor]:
        """What each part is given."""
        return [descriptors]

    def from_products(self, products: Iterator[Tensor]) -> Tensor:
        return self.product_parts()[0].from_products(products)


def in_every_role(descriptors: Tensor, roles: int) -> Tensor:
    """Members in which each face is all of its own sample."""
    return torch.arange(len(descriptors), device=descriptors.device)[:, None].expand(-1, roles)


def with_deductions(vectors: Tensor, deductions: Tensor, child: bool) -> Tensor:
    """Factors whose product is that of `vectors (places, F, D)`, less both faces' `deductions (places, F)`.

    A child has one vector, and a deduction for each parent's place.
    """
    own = deductions.T[:, :, None]
    if child:
        further = torch.cat([torch.ones_like(own[:, :1]), own], 1).mT
    else:
        further = -torch.cat([own, torch.eye(len(deductions), device=own.device).expand(len(own), -1, -1)], 2)
    return torch.cat([vectors.transpose(0, 1), further], 2)[:, :, None]
