"""The alternation of neighbourhood repulsed metric learning (Lu et al., 2014), as a stage."""

import torch
from torch import Tensor, nn

from kinverify.ops.decompositions import eigh
from kinverify.ops.metric_learning import repulsion_matrix
from kinverify.training.gradient import Scheduled


class RepulsionSolver(Scheduled):
    """A round finds each view's neighbours under the metric, weights the views, and solves for the metric again.

    `model["metric"] (dimensions, D)` and `model["weights"] (V,)` hold the solution. The objective is minus the trace.

    Args:
        parents: `(V, M, D)`, of kin pairs in each view.
        children: `(V, M, D)`.
        families: `(M,)`. Neighbours come from other families.
        neighbours: How many each face has, k.
        dimensions: The number of rows of the metric.
        rounds: T.
    """

    model: nn.ParameterDict

    def __init__(
        self, parents: Tensor, children: Tensor, families: Tensor, neighbours: int, dimensions: int, rounds: int
    ) -> None:
        start = {
            "metric": torch.eye(parents.shape[2], device=parents.device),
            "weights": parents.new_ones(len(parents)),
        }
        super().__init__(nn.ParameterDict(start).requires_grad_(False), rounds)
        self.views, self.families = list(zip(parents, children, strict=True)), families
        self.neighbours, self.dimensions = neighbours, dimensions

    def update(self) -> Tensor:
        metric = self.model["metric"]
        matrices = torch.stack([repulsion_matrix(*view, self.families, metric, self.neighbours) for view in self.views])
        inverses = 1 / (metric @ matrices * metric).sum((1, 2)).clamp(min=1e-12)  # the paper's power q is 2
        weights = self.model["weights"].copy_(inverses / inverses.sum())
        values, vectors = eigh((weights[:, None, None] * matrices).sum(0))
        metric.data = vectors[:, -self.dimensions :].T
        return -values[-self.dimensions :].sum()
