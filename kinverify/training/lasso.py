"""Logistic regression with an intercept and an L1 penalty (equation 10 of Qin et al.), or the sparse group lasso's."""

import math

import torch
from torch import Tensor, nn

from kinverify.ops import group_threshold, large_empty, logistic_derivatives, logistic_loss, soft_threshold
from kinverify.training.solver import Solver

ITERATIONS = 25
BISECTIONS = 24


class LassoSolver(Solver):
    """FISTA with gradient restart and a step that follows the local curvature, for a batch of problems.

    `model["weight"] (B, D)` and `model["bias"] (B,)` hold the solution. The residual is the relative duality gap.

    Args:
        features: `(B, N, D)`.
        labels: `(N,)`, 0 or 1.
        l1_weight: Gamma, as one number or `(B,)`.
        tolerance: The residual at which a problem is solved.
        group_size: How many neighbouring features form a group.
        group_share: The share of gamma that weights each group's length, times the root of its size, and not the L1
            norm. It is below 1.
    """

    model: nn.ParameterDict

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        l1_weight: float | Tensor,
        tolerance: float = 1e-2,
        group_size: int = 1,
        group_share: float = 0.0,
    ) -> None:
        batch, samples, dim = features.shape
        zeros = {"weight": features.new_zeros(batch, dim), "bias": features.new_zeros(batch)}
        super().__init__(nn.ParameterDict(zeros).requires_grad_(False), features.device, tolerance)
        self.labels, self.weights = labels, torch.ones_like(labels)

        # Centring parts the bias from the weights. It becomes one more feature, with no penalty and a like scale.
        self.mean = features.mean(1)
        self.features = large_empty((batch, samples, dim + 1), features)
        centred = torch.sub(features, self.mean[:, None], out=self.features[..., :-1])
        lengths = torch.linalg.vector_norm(centred, dim=2)  # one long sum would round by the number of threads
        self.unit = torch.linalg.vector_norm(lengths, dim=1).clamp(min=1e-6) / math.sqrt(samples * dim)
        self.features[..., -1] = self.unit[:, None]
        self.penalties = features.new_zeros(batch, dim + 1)
        self.penalties[:, :-1] = torch.as_tensor(l1_weight, device=features.device)[..., None]
        self.group_size, self.grouped = group_size, group_share > 0
        self.group_penalty = self.penalties[:, :1, None] * group_share * math.sqrt(group_size)
        self.penalties *= 1 - group_share

        self.safe_step = 4 / (self.unit.square() * samples * (dim + 1))[:, None]
        self.step_size = self.safe_step
        self.solution = self.lookahead = self.moved = torch.zeros_like(self.penalties)
        self.last_lookahead = self.last_gradient = self.solution
        self.age = torch.zeros_like(self.safe_step)

    def _logits(self, coefficients: Tensor) -> Tensor:
        return (coefficients[:, None] @ self.features.mT)[:, 0]

    def _correlations(self, slope: Tensor) -> Tensor:
        return (slope[:, None] @ self.features)[:, 0]

    def _groups(self, coefficients: Tensor) -> Tensor:
        return coefficients[:, :-1].unflatten(1, (-1, self.group_size))

    def descend(self) -> None:
        for iteration in range(ITERATIONS):
            if iteration:
                self._shrink()
            gradient = self._correlations(self._logits(self.lookahead).sigmoid() - self.labels)
            travel = self.lookahead - self.last_lookahead
            change = (gradient - self.last_gradient) * (travel != 0)
            local = ((travel * change).sum(-1, True) / change.square().sum(-1, True)).nan_to_num(math.inf)
            self.step_size = torch.minimum(1.5 * self.step_size, local).clamp(self.safe_step, 1e6 * self.safe_step)
            self.last_lookahead, self.last_gradient = self.lookahead, gradient
            self.moved = self.lookahead.addcmul(self.step_size, gradient, value=-1)

    def _shrink(self) -> None:
        shrunk = soft_threshold(self.moved, self.step_size * self.penalties)
        if self.grouped:
            groups = group_threshold(self._groups(shrunk), self.step_size[..., None] * self.group_penalty, dim=2)
            shrunk[:, :-1] = groups.flatten(1)
        progress = shrunk - self.solution
        overshot = ((self.lookahead - shrunk) * progress).sum(-1, True) > 0
        self.age = (self.age + 1).masked_fill(overshot, 0)
        self.solution, self.lookahead = shrunk, shrunk.addcmul(self.age / (self.age + 3), progress)

    def threshold(self) -> None:
        self._shrink()
        weight = self.solution[:, :-1]
        self.model["weight"].data = weight
        self.model["bias"].data = self.solution[:, -1] * self.unit - (weight * self.mean).sum(-1)
        logits = self._logits(self.solution)
        penalty = (self.penalties * self.solution.abs()).sum(-1)
        penalty += (self.group_penalty[..., 0] * self._groups(self.solution).norm(dim=2)).sum(-1)
        self.objective = logistic_loss(logits, self.labels, self.weights) + penalty
        self.residual = 1 - self._dual_objective(logits) / self.objective

    def _dual_objective(self, logits: Tensor) -> Tensor:
        """A lower bound on the optimum: the entropy of the errors, once they balance and no feature exceeds gamma."""
        slope = logistic_derivatives(logits, self.labels, self.weights)[0]
        over, under = slope.clamp(min=0), (-slope).clamp(min=0)
        ratio = (under.sum(-1, True) / over.sum(-1, True)).nan_to_num(1)
        slope = over * ratio.clamp(max=1) - under / ratio.clamp(min=1)
        errors = slope.abs() / self._excess(self._correlations(slope))
        entropy: Tensor = torch.special.entr(errors) + torch.special.entr(1 - errors)
        return entropy.sum(-1)

    def _excess(self, correlations: Tensor) -> Tensor:
        """A number from 1 that divides `correlations` into a subgradient of the penalty at zero, and barely so."""
        enough = (correlations[:, :-1].abs() / self.penalties[:, :-1]).amax(-1, True).clamp(min=1)
        too_little = torch.ones_like(enough)
        for _ in range(BISECTIONS if self.grouped else 0):
            middle = (enough * too_little).sqrt()
            left_over = self._groups(soft_threshold(correlations / middle, self.penalties)).norm(dim=2)
            fits = left_over.amax(-1, True) <= self.group_penalty[..., 0]
            enough, too_little = torch.where(fits, middle, enough), torch.where(fits, too_little, middle)
        return enough
