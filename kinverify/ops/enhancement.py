"""Where two images resemble each other, judged by SIFT flow in both directions."""

import torch
from torch import Tensor

from kinverify.ops.flow import match_costs, sift_flow, warp

HALVING_MISS = 4  # pixels


def match_quality(costs: Tensor, flow: Tensor, back: Tensor) -> Tensor:
    """`(B, H, W)` in [0, 1]: high where a match costs little and the flow `back` returns to where it started."""
    closeness = 1 - costs / costs.amax((1, 2), keepdim=True).clamp(min=1e-12)
    miss = (flow + warp(back, flow)).abs().sum(1)
    return closeness / (1 + miss / HALVING_MISS)


def similarity_maps(first: Tensor, second: Tensor, flow: bool = True) -> Tensor:
    """`(2, B, H, W)`: the match quality at each pixel of `first` and of `second`, which are as for `sift_flow`.

    Without `flow`, each pixel is matched to the one in the same place.
    """
    at_rest = first.new_zeros(len(first), 2, *first.shape[2:])
    there, back = (sift_flow(first, second), sift_flow(second, first)) if flow else (at_rest, at_rest)
    return torch.stack(
        [
            match_quality(match_costs(first, second, there), there, back),
            match_quality(match_costs(second, first, back), back, there),
        ]
    )


def enhancement_weights(similarity: Tensor, strength: float) -> Tensor:
    """Every pixel of `similarity (..., H, W)` weighs 1, and the similar ones share a further `strength` a pixel."""
    return 1 + strength * similarity / similarity.mean((-2, -1), keepdim=True).clamp(min=1e-12)
