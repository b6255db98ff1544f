"""The inheritable transform of Puthenputhussery, Liu and Liu (2016), equations 2 to 5.

W keeps all of Q's eigenvectors but the most negative ones. It is held as those few, since `W W' = I - N' N`.
"""

import torch
from torch import Tensor

from kinverify.ops.decompositions import eigh


def stranger_distances(vectors: Tensor, families: Tensor) -> Tensor:
    """Distances among `vectors (M, D)`, in which a vector's own comes after every stranger and before its relatives."""
    distances = torch.cdist(vectors, vectors).masked_fill_(families[:, None] == families, torch.inf)
    return distances.fill_diagonal_(torch.finfo(distances.dtype).max)


def nearest_strangers(vectors: Tensor, families: Tensor) -> Tensor:
    """For each of `vectors (M, D)` the index of the nearest one of another family, or its own if there is none."""
    return stranger_distances(vectors, families).argmin(1)


def pair_differences(parents: Tensor, children: Tensor, families: Tensor) -> Tensor:
    """`(3, M, D)`: `p - c*`, `p* - c` and `p - c`, for kin pairs `(M, D)`. A star marks the nearest stranger."""
    other_parents, other_children = (side[nearest_strangers(side, families)] for side in (parents, children))
    return torch.stack([parents - other_children, other_parents - children, parents - children])


def _contrast(terms: Tensor) -> Tensor:
    return terms[0] + terms[1] - 2 * terms[2]


def margins(differences: Tensor, removed: Tensor) -> Tensor:
    """f `(M,)`: how much nearer a pair is than its strangers, once the axes `removed (R, D)` are gone."""
    return _contrast(differences.square().sum(-1) - (differences @ removed.T).square().sum(-1))


def pair_weights(margins: Tensor) -> Tensor:
    """Equation 4, with f held above the median of its sizes. Otherwise pairs with f near or below 0 take all."""
    inverses = 1 / margins.clamp(min=margins.abs().median().clamp(min=1e-20))
    return inverses / inverses.sum()


def harmful_axes(differences: Tensor, weights: Tensor, count: int) -> Tensor:
    """Equation 5: the `count` most negative eigenvectors `(count, D)` of Q, or zeros where too few are negative."""
    weighted = differences * (weights / weights.mean())[:, None]
    values, vectors = eigh(_contrast(weighted.mT @ weighted))
    return (vectors * (values < -1e-5 * values.abs().max())).T[:count]
