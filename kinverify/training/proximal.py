"""The trace norm's proximal step, for training in mini-batches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from kinverify.errors import require
from kinverify.ops import soft_threshold
from kinverify.ops.decompositions import thin_svd


def threshold_singular_values(matrices: Tensor, amount: Tensor) -> Tensor:
    """The proximal step of `amount * ||W||_*` for `matrices (..., M, N)`, with `amount (..., 1)`."""
    left, values, right = thin_svd(matrices)
    return (left * soft_threshold(values, amount)[..., None, :]) @ right


class ProximalAdam(torch.optim.Optimizer):
    """Adam on the loss plus `trace_weight * ||W||_*`, for each matrix in a group that has a `trace_weight`.

    Thresholding after ordinary Adam would minimise something else, since each entry has its own step size. Here a
    penalised matrix has one, which scales its threshold too. Other groups get ordinary Adam.

    Args:
        params: Parameters or groups. A penalised parameter's last two dimensions are the matrix.
        lr: The learning rate.
        trace_weight: Lambda, for groups that state none. It is weighed against the loss as you compute it.
        betas: The decay of the gradient's mean, and of its square's.
        eps: Added to the root of the latter.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        trace_weight: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, {"lr": lr, "trace_weight": trace_weight, "betas": betas, "eps": eps})
        for group in self.param_groups:
            require(min(group["lr"], group["trace_weight"]) >= 0, "lr and trace_weight cannot be negative")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group)
        return loss

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        penalised, state = group["trace_weight"] > 0 and parameter.ndim >= 2, self.state[parameter]
        squares = gradient.square().mean((-2, -1), keepdim=True) if penalised else gradient.square()
        if not state:
            state.update(step=0, mean=torch.zeros_like(gradient), squares=torch.zeros_like(squares))
        state["step"] += 1
        mean, squares = (
            state[name].lerp_(value, 1 - decay) / (1 - decay ** state["step"])
            for name, value, decay in zip(("mean", "squares"), (gradient, squares), group["betas"], strict=True)
        )
        sizes = group["lr"] / (squares.sqrt() + group["eps"])
        parameter.sub_(sizes * mean)
        if penalised and parameter.isfinite().all():
            parameter.copy_(threshold_singular_values(parameter, sizes[..., 0] * group["trace_weight"]))
