"""EM as a stage."""

import torch
from torch import Tensor, nn

from kinverify.ops import Mixture, em_step, initial_mixture
from kinverify.training.solver import Solver


class MixtureSolver(Solver):
    """Fits a diagonal Gaussian mixture. The objective is the mean negative log-likelihood, the residual its last fall.

    Args:
        samples: `(N, D)`.
        components: How many Gaussians.
        variance_floor: The least variance, as a share of the samples' mean variance.
        tolerance: The residual at which it stops.
    """

    def __init__(self, samples: Tensor, components: int, variance_floor: float = 0.01, tolerance: float = 0.01) -> None:
        self.samples = samples
        self.floor = max(variance_floor * float(samples.var(0, correction=0).mean()), 1e-6)
        self.parts = nn.ParameterDict(initial_mixture(samples, components, self.floor)._asdict())
        super().__init__(self.parts, samples.device, tolerance)
        self.objective = self.residual = samples.new_full((1,), torch.inf)

    @property
    def mixture(self) -> Mixture:
        return Mixture(*(self.parts[name].data for name in Mixture._fields))

    def descend(self) -> None:
        improved, likelihood = em_step(self.samples, self.mixture, self.floor)
        for part, value in zip(self.mixture, improved, strict=True):
            part.copy_(value)
        self.objective, self.residual = -likelihood[None], self.objective + likelihood
