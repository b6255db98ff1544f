"""The bilinear score `left' W right + b` of Qin et al., equations 1 and 4, with a matrix a block."""

import torch
from torch import Tensor, nn


class Bilinear(nn.Module):
    """A differentiable head: `(N, blocks, left_dim)` and `(N, blocks, right_dim)` to logits `(N, blocks)`.

    It starts at zero, with `weight (blocks, left_dim, right_dim)` and `bias (blocks,)`.

    Example:
        >>> head = Bilinear(blocks=49, left_dim=128, right_dim=128)
        >>> head(torch.rand(5, 49, 128), torch.rand(5, 49, 128)).shape
        torch.Size([5, 49])
    """

    def __init__(self, blocks: int, left_dim: int, right_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(blocks, left_dim, right_dim))
        self.bias = nn.Parameter(torch.zeros(blocks))

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return (torch.einsum("nbi,bij->nbj", left, self.weight) * right).sum(-1) + self.bias


class LowRankBilinear(nn.Module):
    """Bilinear scores with `W = left' right` kept as two factors `(..., rank, dim)`, and `bias (...)`.

    A whole-face matrix has 39 million entries and a rank of a few dozen, so it is never formed.
    The module starts empty and takes its shapes from `assign`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.left, self.right, self.bias = (nn.Parameter(torch.empty(0, device="cpu"), False) for _ in range(3))

    def assign(self, left: Tensor, right: Tensor, bias: Tensor) -> "LowRankBilinear":
        self.left.data, self.right.data, self.bias.data = left.contiguous(), right.contiguous(), bias.contiguous()
        return self

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Two `(..., N, dim)` to `(..., N)`, without the bias: the relative model weights the score alone."""
        return ((self.left @ left.mT) * (self.right @ right.mT)).sum(-2)
