"""The summed logistic loss. Samples lie along the last dimension, and labels are 0 or 1."""

from torch import Tensor
from torch.nn.functional import softplus


def logistic_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """`sum_i w_i log(1 + exp(-y_i z_i))`, with `y = 2 label - 1`."""
    return (softplus(logits * (1 - 2 * labels)) * weights).sum(-1)


def logistic_derivatives(logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The loss's first and second derivative in each logit."""
    probability = logits.sigmoid()
    return (probability - labels) * weights, probability * (1 - probability) * weights
