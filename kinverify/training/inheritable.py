"""The alternation that learns the inheritable transform, as a stage."""

import torch
from torch import Tensor, nn

from kinverify.ops.inheritable import harmful_axes, margins, pair_differences, pair_weights
from kinverify.training.solver import Solver


class InheritableSolver(Solver):
    """Algorithm 1: a step moves the pair weights toward equation 4, then solves equation 5 for them.

    Equation 4 minimises what equation 5 maximises, so whole steps make the weights flip. A step goes half the way, and
    that share is halved whenever the way has not become shorter. The residual is the weight that the last step moved,
    and the objective is minus equation 3, in units of equal weights.

    Args:
        parents: `(M, D)`, of kin pairs.
        children: `(M, D)`.
        families: `(M,)`. A pair's neighbours come from other families.
        count: The most axes to remove.
        tolerance: The residual at which it stops.
    """

    def __init__(
        self, parents: Tensor, children: Tensor, families: Tensor, count: int, tolerance: float = 2e-3
    ) -> None:
        pairs, dim = parents.shape
        self.differences = pair_differences(parents, children, families)
        start = {"weights": parents.new_full((pairs,), 1 / pairs), "removed": parents.new_zeros(min(count, dim), dim)}
        self.parts = nn.ParameterDict(start)
        super().__init__(self.parts, parents.device, tolerance)
        self.margins, self.share = margins(self.differences, self.removed), 0.5
        self.way = self.objective = self.residual = parents.new_full((1,), torch.inf)

    @property
    def weights(self) -> Tensor:
        return self.parts["weights"].data

    @property
    def removed(self) -> Tensor:
        return self.parts["removed"].data

    def descend(self) -> None:
        target = pair_weights(self.margins)
        way = (target - self.weights).abs().sum(0, keepdim=True)
        if way >= self.way:
            self.share /= 2
        self.weights.lerp_(target, self.share)
        self.removed.copy_(harmful_axes(self.differences, self.weights, len(self.removed)))
        self.margins, self.way = margins(self.differences, self.removed), way
        self.objective = -len(target) * (self.weights.square() * self.margins).sum(0, keepdim=True)
        self.residual = self.share * way
