"""Preconditioned conjugate gradients on the factors of a low-rank bilinear model.

The trace norm of `W` is the least `(|U|^2 + |V|^2) / 2` over `W = U' V`, so equation 6 of Qin et al. is smooth in
the factors, and an iteration costs a few products with thin matrices. Shapes: B blocks, each fitted under M
weightings of its N samples; R rows a factor; D values a descriptor. A leading 2 is the left side and the right.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from kinverify.ops import leading_axes, logistic_derivatives, logistic_loss
from kinverify.ops.decompositions import eigh

PRECONDITIONED_AXES = 32  # the largest eigenproblem that every supported torch batches on CUDA
ITERATIONS = 20
WELL_CONDITIONED_ITERATIONS = 25
ITERATIONS_A_PRECONDITIONER = 4


def _dot(factors: Tensor, others: Tensor) -> Tensor:
    return (factors * others).sum((3, 4)).sum(0)


class Point(NamedTuple):
    """Parameters, or a gradient or direction in their space."""

    factors: Tensor  # (2, B, M, R, D)
    bias: Tensor  # (B, M)

    def dot(self, other: "Point") -> Tensor:
        return _dot(self.factors, other.factors).addcmul_(self.bias, other.bias)

    def plus(self, amount: Tensor, other: "Point") -> "Point":
        return Point(
            self.factors.addcmul(amount[..., None, None], other.factors), self.bias.addcmul(amount, other.bias)
        )


def _rows_times(rows: Tensor, matrices: Tensor) -> Tensor:
    """`(2, B, M, R, I)` by `(2, B, I, J)`, in the precision of `matrices`. A block's weightings share one product."""
    return (rows.flatten(2, 3).to(matrices.dtype) @ matrices).to(rows.dtype).unflatten(2, rows.shape[2:4])


@dataclass
class Problems:
    """The data of logistic problems whose logits are `priors * (offsets + left' W right) + bias`."""

    sides: Tensor  # (2, B, N, D)
    labels: Tensor  # (N,)
    weights: Tensor  # (M, N)
    trace_weight: Tensor  # (B, 1)
    offsets: Tensor  # (B, 1, N)
    priors: Tensor  # (B, M, N)

    def project(self, factors: Tensor) -> Tensor:
        """Each factor's rows against its side's samples: `(2, B, M, R, N)`."""
        return _rows_times(factors, self.sides.mT)

    def logits(self, scores: Tensor, bias: Tensor) -> Tensor:
        return torch.addcmul(bias[..., None], self.priors, self.offsets + scores)

    def derivatives(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return logistic_derivatives(logits, self.labels, self.weights)

    def gradient(self, factors: Tensor, partners: Tensor, slope: Tensor) -> Point:
        """`partners` are the factors' projections with the two sides swapped."""
        weighted = partners * (slope * self.priors)[:, :, None]
        of_loss = _rows_times(weighted, self.sides)
        return Point(of_loss.addcmul_(self.trace_weight[..., None, None], factors), slope.sum(-1))


class Spectrum:
    """Each side's second moment: its leading axes, and one variance for all other directions."""

    def __init__(self, sides: Tensor, start: Tensor) -> None:
        self.variances, self.axes = leading_axes(sides, start)
        total = torch.linalg.vector_norm(sides, dim=(2, 3)).square() / sides.shape[2]
        self.mean = sides.mean(2)
        self.centred = bool(((self.mean.square().sum(-1) / total).prod(0) < 0.01).all())
        self.rest = (total - self.variances.sum(-1)).clamp(min=0) / max(1, sides.shape[3] - len(start))


class Preconditioner:
    """Inverts a factor's Hessian, taken as its partner's curvature, Kronecker its side's spectrum, plus lambda."""

    def __init__(self, problems: Problems, spectrum: Spectrum, partners: Tensor, curvature: Tensor) -> None:
        between_rows = (partners * (curvature * problems.priors.square())[:, :, None]) @ partners.mT
        strengths, rotation = eigh(between_rows.double())
        strengths = strengths.clamp(min=0).to(partners.dtype).flatten(2)[..., None]
        trace_weight = problems.trace_weight[..., None]
        self.rotation, self.axes = rotation.to(partners.dtype), spectrum.axes
        self.elsewhere = 1 / (strengths * spectrum.rest[..., None, None] + trace_weight)
        self.along_axes = 1 / (strengths * spectrum.variances[:, :, None] + trace_weight) - self.elsewhere
        self.bias_curvature = curvature.sum(-1).clamp(min=1e-12)
        self.valley = None if spectrum.centred else self._valley(problems, spectrum, partners, curvature)

    def _valley(
        self, problems: Problems, spectrum: Spectrum, partners: Tensor, curvature: Tensor
    ) -> tuple[Point, Tensor]:
        """A direction that the Kronecker form takes for steep but that is nearly flat, and its true curvature.

        On descriptors with a large mean, the factors can raise every logit alike while the bias takes that back.
        """
        pull = (partners * (curvature * problems.priors)[:, :, None]).sum(-1, keepdim=True)
        factors = self._solve(Point(pull * spectrum.mean[:, :, None, None], self.bias_curvature)).factors
        change = problems.priors * (problems.project(factors) * partners).sum(3).sum(0)
        bias = -(curvature * change).sum(-1) / self.bias_curvature
        bend = (curvature * (change + bias[..., None]).square()).sum(-1) + problems.trace_weight * _dot(
            factors, factors
        )
        return Point(factors, bias), bend

    def __call__(self, gradient: Point) -> Point:
        if self.valley is None:
            return self._solve(gradient)
        direction, bend = self.valley
        return self._solve(gradient).plus((direction.dot(gradient) / bend).nan_to_num(0, 0, 0), direction)

    def _solve(self, gradient: Point) -> Point:
        rotated = (self.rotation.mT @ gradient.factors).flatten(2, 3)
        scaled = (((rotated @ self.axes.mT) * self.along_axes) @ self.axes).addcmul_(rotated, self.elsewhere)
        return Point(self.rotation @ scaled.view_as(gradient.factors), gradient.bias / self.bias_curvature)


def optimality_residual(decrement: Tensor, objective: Tensor, iterations: int) -> Tensor:
    """An estimate of the objective's relative distance from the optimum.

    The Newton decrement would be that distance if the preconditioner were exact. The worse it fits, the more the
    decrement falls short and the more iterations are needed, so their number serves as the correction.
    """
    return decrement / objective * min(max(1, iterations / WELL_CONDITIONED_ITERATIONS), 20)


def descend(
    problems: Problems, spectrum: Spectrum, point: Point, projections: Tensor, done: int, tolerance: float
) -> tuple[Point, int]:
    """A few Polak-Ribiere iterations from `point`, whose factors project to `projections`.

    None goes uphill, and they end early once every residual is below `tolerance`. Returns the new point, and the
    count of iterations that stood at `done`.
    """
    partners = projections.flip(0)
    logits = problems.logits((projections[0] * projections[1]).sum(2), point.bias)
    fractions = logits.new_tensor([0, 0.01, 0.2, 1])
    previous = None
    for iteration in range(ITERATIONS):
        slope, curvature = problems.derivatives(logits)
        gradient = problems.gradient(point.factors, partners, slope)
        if iteration % ITERATIONS_A_PRECONDITIONER == 0:
            precondition = Preconditioner(problems, spectrum, partners, curvature)
        uphill = precondition(gradient)
        steepness = uphill.dot(gradient)
        if iteration and iteration % ITERATIONS_A_PRECONDITIONER == 0:
            penalty = problems.trace_weight * _dot(point.factors, point.factors) / 2
            objective = logistic_loss(logits, problems.labels, problems.weights) + penalty
            if (optimality_residual(steepness, objective, done + iteration) < tolerance).all():
                return point, done + iteration
        if previous is not None:
            last_gradient, last_steepness, last_uphill = previous
            momentum = (steepness - uphill.dot(last_gradient)) / last_steepness
            uphill = uphill.plus(momentum.nan_to_num(0, 0, 0).clamp(min=0), last_uphill)
        previous = gradient, steepness, uphill

        # Along a line the logits and the penalty are quadratics, so trying a step needs no matrix product.
        moved = problems.project(uphill.factors)
        linear = torch.addcmul(uphill.bias[..., None], problems.priors, (moved * partners).sum(3).sum(0))
        quadratic = problems.priors * (moved[0] * moved[1]).sum(2)
        penalty_linear = problems.trace_weight * _dot(point.factors, uphill.factors)
        penalty_quadratic = problems.trace_weight * _dot(uphill.factors, uphill.factors)
        convex_part = (curvature * linear.square()).sum(-1) + penalty_quadratic
        bend = torch.maximum(convex_part + 2 * (slope * quadratic).sum(-1), 0.3 * convex_part)
        newton = -(((slope * linear).sum(-1) + penalty_linear) / bend).nan_to_num(0, 0, 0)
        trials = fractions[:, None, None] * newton
        tried = logits.addcmul(trials[..., None], linear.addcmul(trials[..., None], quadratic))
        objectives = logistic_loss(tried, problems.labels, problems.weights)
        step = newton * fractions[(objectives + trials * (penalty_linear + trials * penalty_quadratic / 2)).argmin(0)]

        point = point.plus(step, uphill)
        logits = logits.addcmul(step[..., None], linear.addcmul(step[..., None], quadratic))
        partners[0].addcmul_(step[..., None, None], moved[1])
        partners[1].addcmul_(step[..., None, None], moved[0])
    return point, done + ITERATIONS
