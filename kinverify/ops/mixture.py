"""A Gaussian mixture with diagonal covariances, and a step of EM."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from kinverify.errors import require
from kinverify.ops.hardware import CONVOLUTION_BATCH, chunk_slices, column_products, row_products
from kinverify.ops.parallel import map_chunks

LEAST_LOG_SHARE = -50.0  # smaller shares change no sum, and lead to subnormal numbers, which are slow
LEAST_COUNT = 1e-3  # of samples: a component with fewer is empty


class Mixture(NamedTuple):
    weights: Tensor  # (K,)
    means: Tensor  # (K, D)
    variances: Tensor  # (K, D)


class Posterior:
    """A mixture's log densities as one product with `[x, x^2, 1]`, whose weighted sums are also its statistics.

    `x` is taken from the mixture's own mean, so that far-off data loses no precision to the squares.
    Logarithms are to base 2, whose exponential is several times as fast.
    """

    def __init__(self, mixture: Mixture) -> None:
        weights, means, variances = mixture
        self.centre = weights @ means
        self.means = means - self.centre
        pulls = self.means / variances
        constants = weights.log() - (self.means * pulls + (math.tau * variances).log()).sum(1) / 2
        self.coefficients = torch.cat([pulls, -0.5 / variances, constants[:, None]], dim=1) / math.log(2)

    def statistics(self, samples: Tensor, weights: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        """The sums `(..., K, 2 D + 1)` of `[x, x^2, 1]` under each component's responsibilities times `weights`.

        Also the log-likelihoods `(..., N)` of the `samples (..., N, D)`.
        """
        count = samples.shape[-2]
        missing = -count % CONVOLUTION_BATCH  # padding here spares padding the far larger shares
        centred = pad(samples - self.centre, (0, 0, 0, missing))
        powers = torch.cat([centred, centred * centred, torch.ones_like(centred[..., :1])], dim=-1)
        joint = row_products(powers.flatten(0, -2), self.coefficients).unflatten(0, powers.shape[:-1])
        best = joint.amax(-1)
        shares = joint.sub_(best[..., None]).clamp_(min=LEAST_LOG_SHARE).exp2_()
        totals = shares.sum(-1)[..., :count]
        powers *= pad(weights / totals, (0, missing))[..., None]
        return column_products(shares, powers), math.log(2) * best[..., :count] + totals.log()


def split_statistics(statistics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`Posterior.statistics` as counts `(..., K, 1)`, sums and sums of squares."""
    sums, squares = statistics[..., :-1].chunk(2, dim=-1)
    return statistics[..., -1:], sums, squares


def initial_mixture(samples: Tensor, components: int, variance_floor: float) -> Mixture:
    """Equal components, as wide as the data, on samples drawn at random."""
    require(len(samples) and components > 0, "a mixture needs at least one sample and one component")
    order = torch.randperm(max(len(samples), components), device="cpu")[:components] % len(samples)
    variances = samples.var(0, correction=0).clamp(min=variance_floor).repeat(components, 1)
    return Mixture(samples.new_full((components,), 1 / components), samples[order.to(samples.device)], variances)


@torch.no_grad()
def em_step(samples: Tensor, mixture: Mixture, variance_floor: float = 1e-6) -> tuple[Mixture, Tensor]:
    """The next mixture for `samples (N, D)`, and their mean log-likelihood under the given one.

    An empty component keeps its place and width, with next to no weight.
    """
    require(
        samples.shape[1:] == mixture.means.shape[1:] and len(samples),
        f"this mixture takes samples (N, {mixture.means.shape[1]}), not {tuple(samples.shape)}",
    )
    posterior = Posterior(mixture)

    def gather(part: slice) -> tuple[Tensor, Tensor]:
        statistics, likelihoods = posterior.statistics(samples[part])
        return statistics, likelihoods.sum()

    parts = chunk_slices(len(samples), 16 * len(mixture.weights), samples.device)
    by_part = zip(*map_chunks(gather, parts, samples.device), strict=True)
    statistics, likelihood = (torch.stack(each).sum(0) for each in by_part)
    counts, sums, squares = split_statistics(statistics)
    empty, counts = counts < LEAST_COUNT, counts.clamp(min=LEAST_COUNT)
    means = sums / counts
    variances = (squares / counts - means * means).clamp(min=variance_floor)
    return Mixture(
        counts[:, 0] / counts.sum(),
        torch.where(empty, mixture.means, means + posterior.centre),
        torch.where(empty, mixture.variances, variances),
    ), likelihood / len(samples)
