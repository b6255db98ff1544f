"""What a stage needs from an optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Solver(torch.optim.Optimizer, ABC):
    """Minimises a batch of problems. It holds their data and takes its own gradients.

    `objective` and `residual` have a value a problem, and describe the model as the last step left it.
    """

    objective: Tensor
    residual: Tensor

    def __init__(self, model: nn.Module, device: torch.device, tolerance: float) -> None:
        # Steps are sized by the curvature. Callbacks expect a rate all the same, so it is 1, as in torch's L-BFGS.
        super().__init__(model.parameters(), {"lr": 1.0})
        self.model, self.device, self.tolerance = model, device, tolerance

    @property
    def converged(self) -> bool:
        return bool((self.residual <= self.tolerance).all())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        outcome = closure() if closure else None
        with torch.no_grad():
            self.descend()
        return outcome

    @abstractmethod
    def descend(self) -> None:
        """Move downhill."""

    def threshold(self) -> None:
        """Take the penalty's proximal step, write the model, and measure how far it is from the optimum.

        A solver with no penalty does the last two in `descend`.
        """
