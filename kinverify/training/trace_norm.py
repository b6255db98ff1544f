"""Logistic regression with a trace-norm penalty: equation 6 of Qin et al., for many matrices at once."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from kinverify.errors import require
from kinverify.models import LowRankBilinear
from kinverify.ops import (
    chunk_slices,
    large_empty,
    logistic_loss,
    map_chunks,
    rough_copy,
    soft_threshold,
    span_basis,
    svd_of_product,
)
from kinverify.training.descent import (
    PRECONDITIONED_AXES,
    Point,
    Preconditioner,
    Problems,
    Spectrum,
    descend,
    optimality_residual,
)
from kinverify.training.solver import Solver

TOLERANCE = 5e-4
SPARE_ROWS = 2
SAMPLES_AN_AXIS = 2
CROWDED_RESIDUAL = 5e-3
# The first iterations may use low precision. The threshold and the residual never do.
ROUGH_ITERATIONS = 60
# Root-mean-square logit given to a zero row before a descent, since zero is a saddle point that it could not leave.
# It disturbs the objective, so it shrinks with the residual.
FIRST_SEED, LATER_SEED = 0.3, 0.003


class Chunk:
    """Problems that are solved together, with each `W` as a singular value decomposition of a few rows.

    Rows whose singular value is zero stay, and go on searching for a direction that the solution lacks.
    """

    def __init__(self, problems: Problems, rows: int, generator: torch.Generator) -> None:
        self.problems, self.generator, self.iterations = problems, generator, 0
        sides, self.dim = problems.sides, problems.sides.shape[-1]
        self.spectrum = Spectrum(sides, self._random_rows(min(self.dim, PRECONDITIONED_AXES)))
        # Rounding would drown the small differences between descriptors that share a large mean.
        self.rough_problems = replace(problems, sides=rough_copy(sides)) if self.spectrum.centred else problems
        self.bias = sides.new_zeros(problems.priors.shape[:2])
        self.values = sides.new_zeros(*self.bias.shape, rows)
        self.vectors = self._random_rows(rows).expand(2, *self.values.shape, self.dim)
        self.scores = torch.zeros_like(problems.priors)
        self.objective = self.residual = torch.full_like(self.bias, math.inf)
        self.seed = torch.full_like(self.bias, FIRST_SEED)

    def _random_rows(self, count: int) -> Tensor:
        rows = torch.randn(count, self.dim, generator=self.generator, device="cpu")  # the same rows on every device
        return normalize(rows, dim=-1).to(self.problems.sides)

    def descend(self, tolerance: float) -> None:
        problems = self.rough_problems if self.iterations < ROUGH_ITERATIONS else self.problems
        projections = problems.project(self.vectors)
        typical_score = (projections[0] * projections[1]).square().mean(-1).sqrt()
        seeds = torch.where(typical_score > 1e-12, self.seed[..., None] / typical_score, 0)
        lengths = torch.where(self.values > 0, self.values, seeds).sqrt()[..., None]
        start = Point(self.vectors * lengths, self.bias)
        self.descended, self.iterations = descend(
            problems, self.spectrum, start, projections * lengths, self.iterations, tolerance
        )

    def threshold(self) -> None:
        problems, self.bias = self.problems, self.descended.bias
        left, values, right = svd_of_product(*self.descended.factors)
        self.vectors = torch.stack([left, right])
        projections = problems.project(self.vectors)
        terms = projections[0] * projections[1]
        signed = self._shrink(values, terms)
        self.scores, logits, self.objective = self._assess(signed, terms)
        self.values, signs = signed.abs(), torch.ones_like(signed).copysign(signed)[..., None]
        self.vectors[1] *= signs
        projections[1] *= signs

        slope, curvature = problems.derivatives(logits)
        lengths = self.values.sqrt()[..., None]
        partners = projections.flip(0).mul_(lengths)
        gradient = problems.gradient(self.vectors * lengths, partners, slope)
        decrement = Preconditioner(problems, self.spectrum, partners, curvature)(gradient).dot(gradient)
        self.residual = optimality_residual(decrement, self.objective, self.iterations)
        self.seed = (10 * decrement / self.objective).clamp(1e-6, LATER_SEED)
        self._make_room(nearly_stationary=decrement < CROWDED_RESIDUAL * self.objective)

    def _assess(self, values: Tensor, terms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, logits and objective, where `terms (B, M, R, N)` are the scores of each singular pair alone."""
        problems = self.problems
        scores = (values[..., None] * terms).sum(2)
        logits = problems.logits(scores, self.bias)
        loss = logistic_loss(logits, problems.labels, problems.weights)
        return scores, logits, loss + problems.trace_weight * values.abs().sum(-1)

    def _shrink(self, values: Tensor, terms: Tensor) -> Tensor:
        """A proximal gradient step in the singular values, each with the longest step that its curvature allows."""
        problems = self.problems
        _, logits, before = self._assess(values, terms)
        slope, curvature = problems.derivatives(logits)
        hessian = (terms * (curvature * problems.priors.square())[:, :, None]) @ terms.mT
        scale = hessian.diagonal(dim1=-2, dim2=-1).sqrt().clamp(min=1e-10)
        step = 1 / (scale * (hessian.abs() / scale[:, :, None]).sum(-1)).clamp(min=1e-20)
        moved = values - step * (terms * (slope * problems.priors)[:, :, None]).sum(-1)
        shrunk = soft_threshold(moved, step * problems.trace_weight[..., None])
        # Far from the optimum the curvature changes fast, and the step can overshoot.
        return torch.where((self._assess(shrunk, terms)[2] <= before * (1 + 1e-6))[..., None], shrunk, values)

    def _make_room(self, nearly_stationary: Tensor) -> None:
        """A stationary point of the factors is the optimum only if they have rows to spare."""
        rows = self.values.shape[-1]
        if rows == self.dim:
            return
        crowded = ((self.values > 0).sum(-1) > rows - SPARE_ROWS) & nearly_stationary
        if crowded.any():
            added = min(self.dim - rows, max(4, rows // 3))
            fresh = self._random_rows(added).expand(*self.vectors.shape[:3], -1, -1)
            self.vectors, self.values = torch.cat([self.vectors, fresh], dim=3), pad(self.values, (0, added))
            self.residual = self.residual + CROWDED_RESIDUAL * crowded


class TraceNormSolver(Solver):
    """Fits a `LowRankBilinear` with one matrix for each block and each weighting of the samples.

    A step descends on the factors, and `threshold` then soft-thresholds the singular values. The residual estimates
    the objective's relative distance from the optimum.

    Args:
        left: `(B, N, left_dim)`.
        right: `(B, N, right_dim)`.
        labels: `(N,)`, 0 or 1.
        weights: `(M, N)`. A zero leaves that sample out of that problem.
        trace_weight: Lambda, as one number or `(B,)`.
        offsets: `(B, N)`, a fixed part of each score.
        tolerance: The residual at which a problem is solved.
        most_axes: If given, longer descriptors are taken on this many principal axes, and the optimum is that on them.
    """

    model: LowRankBilinear

    def __init__(
        self,
        left: Tensor,
        right: Tensor,
        labels: Tensor,
        weights: Tensor,
        trace_weight: float | Tensor,
        offsets: Tensor | None = None,
        tolerance: float = TOLERANCE,
        most_axes: int | None = None,
    ) -> None:
        require((left.sum() + right.sum()).isfinite(), "the descriptors hold NaN or infinity; remove those samples")
        (left, left_basis), (right, right_basis) = _in_span(left, most_axes), _in_span(right, most_axes)
        self.bases, self.dims = (left_basis, right_basis), (left.shape[-1], right.shape[-1])
        blocks, samples, dim = len(left), len(labels), max(self.dims)
        super().__init__(LowRankBilinear(), left.device, tolerance)
        lambdas = (
            torch.as_tensor(trace_weight, dtype=left.dtype, device=left.device).expand(blocks)[:, None].clamp(min=1e-12)
        )
        self.offsets = left.new_zeros(blocks, 1, samples) if offsets is None else offsets[:, None]
        self.labels, self.priors = labels, left.new_ones(blocks, len(weights), samples)

        # On faces the solution's rank is about 0.6 times the root of the number of samples.
        rows = min(dim, PRECONDITIONED_AXES, 4 * math.ceil(math.sqrt(samples) / 5))
        first_seed = int(torch.randint(2**31, (), device="cpu"))

        def chunk(part: slice) -> Chunk:
            sides = _stack(left[part], right[part])
            problems = Problems(sides, labels, weights, lambdas[part], self.offsets[part], self.priors[part])
            return Chunk(problems, rows, torch.Generator().manual_seed(first_seed + part.start))

        parts = chunk_slices(blocks, 8 * samples * (dim + 3 * len(weights) * rows), self.device)
        with torch.no_grad():
            self.chunks = map_chunks(chunk, parts, self.device)
        self.unsolved = self.chunks
        self.objective = self.residual = left.new_full((blocks, len(weights)), math.inf)

    @property
    def scores(self) -> Tensor:
        """`(B, M, N)`: the scores without priors or bias, also of samples that were left out."""
        return self.offsets + torch.cat([chunk.scores for chunk in self.chunks])

    def reweight(self, priors: Tensor) -> None:
        """Multiply each score by a prior `(B, M, N)`, and solve again from the present solution."""
        self.priors.copy_(priors)
        self.residual = torch.full_like(self.residual, math.inf)
        self.unsolved = self.chunks
        for chunk in self.chunks:
            chunk.iterations = 0

    def descend(self) -> None:
        map_chunks(lambda chunk: chunk.descend(self.tolerance), self.unsolved, self.device)

    def threshold(self) -> None:
        map_chunks(Chunk.threshold, self.unsolved, self.device)
        self.unsolved = [chunk for chunk in self.unsolved if not (chunk.residual <= self.tolerance).all()]
        self.objective = torch.cat([chunk.objective for chunk in self.chunks])
        self.residual = torch.cat([chunk.residual for chunk in self.chunks])

        rows = max(chunk.values.shape[-1] for chunk in self.chunks)
        scaled = (chunk.vectors * chunk.values.sqrt()[..., None] for chunk in self.chunks)
        sides = torch.cat([pad(factors, (0, 0, 0, rows - factors.shape[3])) for factors in scaled], dim=1)
        left, right = (
            side[..., :dim] if basis is None else (side[..., :dim].flatten(1, 2) @ basis).unflatten(1, (-1, rows))
            for side, dim, basis in zip(sides, self.dims, self.bases, strict=True)
        )
        self.model.assign(left, right, torch.cat([chunk.bias for chunk in self.chunks]))


def _stack(left: Tensor, right: Tensor) -> Tensor:
    """Both sides in one tensor, the narrower padded with zeros, so that one kernel serves both."""
    sides = large_empty((2, *left.shape[:2], max(left.shape[2], right.shape[2])), left)
    for side, values in zip(sides, (left, right), strict=True):
        side[..., : values.shape[2]], side[..., values.shape[2] :] = values, 0
    return sides


def _in_span(samples: Tensor, most_axes: int | None) -> tuple[Tensor, Tensor | None]:
    """Long descriptors as coordinates in a basis of their own span, and that basis.

    The optimum lies in the span, and an orthonormal basis of it leaves the trace norm as it is.
    """
    count, dim = samples.shape[-2:]
    if most_axes and most_axes < min(count, dim):
        drawn = torch.randperm(count, device="cpu")[: SAMPLES_AN_AXIS * most_axes].to(samples.device)
        basis = span_basis(samples[..., drawn, :])[..., -most_axes:, :]
    elif count < dim:
        basis = span_basis(samples)
    else:
        return samples, None
    return samples @ basis.mT, basis
