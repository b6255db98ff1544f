"""Min-sum belief propagation on two coupled grids, one for each component of a flow.

A pixel chooses each component from `L` labels. Tensors run `(H, L, layer, W, B)`, with x as layer 0: a sweep then
steps through whole rows, and each operation covers a long, contiguous stretch of columns and pairs.
"""

import torch
from torch import Tensor


def transition_costs(centres: Tensor, labels: int, slope: float, cap: float) -> Tensor:
    """`(H - 1, L to, L from, direction, layer, W, B)`: the prices of each step down a column, and of each step up.

    Label `l` of a pixel is its window's centre, from `centres (H, layer, W, B)`, plus `l - L // 2`.
    """
    shifts = torch.stack([centres, centres.flip(0)], dim=1).diff(dim=0)
    gaps = torch.arange(labels - 1, -labels, -1, device=centres.device).view(-1, 1, 1, 1, 1)
    by_gap = (shifts[:, None] + gaps).abs_().mul_(slope).clamp_(max=cap)
    return torch.stack([by_gap[:, start : start + labels] for start in reversed(range(labels))], dim=1)


def sweep(evidence: Tensor, transitions: Tensor) -> Tensor:
    """The sum of the two messages that each pixel gets along its column, less its smallest value.

    `evidence (H, L, ...)` is all else that a pixel knows. On a single column the result is exact.
    """
    both_ways = torch.stack([evidence, evidence.flip(0)], dim=2)
    messages = torch.empty_like(both_ways)
    messages[0] = 0
    for known, prices, received, sent in zip(both_ways, transitions, messages, messages[1:], strict=False):
        torch.amin(prices + known.add_(received), 1, out=sent)
    total = messages[:, :, 1].flip(0).add_(messages[:, :, 0])
    return total.sub_(total.amin(1, keepdim=True))


def across_layers(costs: Tensor, evidence: Tensor) -> Tensor:
    """The message that each layer gets from the other, through the joint `costs (H, L of y, L of x, W, B)`."""
    to_x = (costs + evidence[:, :, 1, None]).amin(1)
    to_y = (costs + evidence[:, None, :, 0]).amin(2)
    return torch.stack([to_x, to_y], dim=2)


def irregularity(field: Tensor, pull: float, slope: float, cap: float) -> Tensor:
    """`(B,)` for flows `(H, layer, W, B)`: `pull` times the values' sizes, plus `min(slope * gap, cap)` an edge."""
    gaps = sum(field.diff(dim=axis).abs_().mul_(slope).clamp_(max=cap).sum((0, 1, 2)) for axis in (0, 2))
    return pull * field.abs().sum((0, 1, 2)) + gaps


def propagate(costs: Tensor, centres: Tensor, pull: float, slope: float, cap: float, rounds: int) -> Tensor:
    """The flow `(H, layer, W, B)` of least belief after `rounds` of sweeps along all rows, then all columns.

    It minimises `costs` plus `irregularity`. Where the beliefs end no better than `centres`, those stand.
    """
    labels = costs.shape[1]
    values = centres[:, None] + torch.arange(labels, device=centres.device)[:, None, None, None] - labels // 2
    own = values.abs().mul_(pull)
    along_columns = transition_costs(centres, labels, slope, cap)
    along_rows = transition_costs(centres.transpose(0, 2).contiguous(), labels, slope, cap)
    vertical, heard = torch.zeros_like(own), own
    for done in range(rounds):
        # On a grid's short loops, plain propagation counts the same evidence many times and locks into its first guess.
        # A sweep therefore takes only a share of the messages that cross it, which grows to all of them.
        share = (done + 1) / rounds
        evidence = across_layers(costs, heard).add_(own)
        turned = evidence.add(vertical, alpha=share).transpose(0, 3).contiguous()
        horizontal = sweep(turned, along_rows).transpose(0, 3)
        vertical = sweep(evidence.add_(horizontal, alpha=share), along_columns)
        heard = (own + vertical).add_(horizontal)
    beliefs = evidence.add_(vertical)
    # argmin is slow along an outer dimension. Of equal beliefs, this takes the smallest value.
    found = values.masked_fill_(beliefs > beliefs.amin(1, keepdim=True), torch.inf).amin(1)

    def energy(field: Tensor) -> Tensor:
        x, y = (field - centres + labels // 2).long().unbind(1)
        matches = costs.flatten(1, 2).gather(1, (labels * y + x)[:, None]).sum((0, 1, 2), dtype=torch.float64)
        return matches + irregularity(field.double(), pull, slope, cap)

    return torch.where(energy(found) < energy(centres), found, centres)
