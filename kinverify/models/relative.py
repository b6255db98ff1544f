"""Which parent a child resembles more."""

from torch import Tensor


def relative_priors(scores: Tensor, alpha: float) -> Tensor:
    """Equations 7 and 9 of Qin et al.: the softmax over the parents, along dimension 0, pulled toward equal shares."""
    return alpha / len(scores) + (1 - alpha) * scores.softmax(0)
