"""Fisher vectors, and the fractional powers that go with them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kinverify.errors import require
from kinverify.ops.hardware import chunk_slices, large_empty
from kinverify.ops.mixture import Mixture, Posterior, split_statistics
from kinverify.ops.parallel import map_chunks


def unit_power(vectors: Tensor, power: float) -> Tensor:
    """`sign(x) |x|^power`, scaled to length 1. A vector of zeros stays as it is."""
    sizes = vectors.abs().clamp_(min=1e-30).pow_(power)  # the root of an exact zero is slow
    return normalize(sizes.mul_(vectors.sign()), dim=-1)


@torch.no_grad()
def fisher_vectors(
    descriptors: Tensor, mixture: Mixture, weights: Tensor | None = None, improved: bool = True
) -> Tensor:
    """For each image's `descriptors (B, T, D)`, the gradients for the means and then the variances, `(B, 2 K D)`.

    Args:
        descriptors: Each image's local descriptors.
        mixture: The vocabulary.
        weights: `(B, T)`. A weight of 2 counts a descriptor twice.
        improved: Take the signed square root and scale to length 1 (Perronnin, Sanchez and Mensink, 2010).
    """
    components, dim = mixture.means.shape
    require(
        descriptors.ndim == 3 and descriptors.shape[1] and descriptors.shape[2] == dim,
        f"this mixture takes descriptors (B, T, {dim}), not {tuple(descriptors.shape)}",
    )
    images, count, _ = descriptors.shape
    weights = descriptors.new_ones(images, count) if weights is None else weights.to(descriptors.dtype)
    require(weights.shape == (images, count), f"weights must have the shape {images, count}, one a descriptor")
    weights = normalize(weights, p=1, dim=1)
    posterior, variances = Posterior(mixture), mixture.variances
    mean_scale = (mixture.weights[:, None] * variances).rsqrt()
    variance_scale = mixture.weights[:, None].rsqrt() / (math.sqrt(2) * variances)
    vectors = large_empty((images, 2 * components * dim), descriptors)

    def fill(part: slice) -> None:
        statistics, _ = posterior.statistics(descriptors[part], weights[part])
        counts, sums, squares = split_statistics(statistics)
        first = sums - counts * posterior.means
        second = squares - posterior.means * (sums + first) - counts * variances
        gradients = torch.stack([first.mul_(mean_scale), second.mul_(variance_scale)], dim=1).flatten(1)
        vectors[part] = unit_power(gradients, 0.5) if improved else gradients

    map_chunks(fill, chunk_slices(images, 16 * count * components, descriptors.device), descriptors.device)
    return vectors
