"""Fitting a `Bilinear` head to the user's own descriptors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kinverify.devices import seeded
from kinverify.errors import require
from kinverify.models import Bilinear
from kinverify.ops import trace_ceiling
from kinverify.training.stages import StageReport, Stages
from kinverify.training.trace_norm import TOLERANCE, TraceNormSolver


def fit_bilinear(
    head: Bilinear,
    left: Tensor,
    right: Tensor,
    labels: Tensor,
    trace_weight: float = 0.1,
    *,
    relative: bool = False,
    tolerance: float = TOLERANCE,
    trainer: Mapping[str, Any] | None = None,
) -> StageReport:
    """Set each block of `head` to the minimiser of the summed logistic loss plus `trace_weight * ||W||_*`.

    The solve runs on the device of `left`, and does not depend on what `head` held before.

    Args:
        head: Receives the weights and biases.
        left: `(N, blocks, left_dim)`.
        right: `(N, blocks, right_dim)`.
        labels: `(N,)`, 0 or 1.
        trace_weight: Lambda.
        relative: Take lambda as a fraction of the smallest value that zeroes each block's matrix.
        tolerance: The estimated relative distance from the optimal objective at which to stop.
        trainer: Keyword arguments for Lightning's `Trainer`.
    """
    blocks, left_dim, right_dim = head.weight.shape
    labels = torch.as_tensor(labels, device=left.device)
    shapes = (len(labels), blocks, left_dim), (len(labels), blocks, right_dim), (len(labels),)
    given = tuple(tuple(tensor.shape) for tensor in (left, right, labels))
    require(given == shapes, f"this head needs left, right and labels of shapes {shapes}, not {given}")
    require(labels.unique().tolist() == [0, 1], "labels must be 0 or 1, and hold both classes")
    require(trace_weight > 0, f"trace_weight must be above 0, not {trace_weight}")
    dtype = torch.promote_types(left.dtype, torch.float32)
    left, right = (side.detach().to(dtype).transpose(0, 1) for side in (left, right))
    labels = labels.to(dtype)
    weight = trace_weight * trace_ceiling(left, right, labels) if relative else trace_weight
    stages = Stages(trainer)
    with seeded(0, left.device):
        solver = TraceNormSolver(left, right, labels, torch.ones_like(labels)[None], weight, tolerance=tolerance)
        stages.solve(solver, "bilinear")
    with torch.no_grad():
        head.weight.copy_(solver.model.left[:, 0].mT @ solver.model.right[:, 0])
        head.bias.copy_(solver.model.bias[:, 0])
    return stages.reports[0]
