"""Parts of a large set of points, within which all pairs can be compared in linear time overall."""

import torch
from torch import Tensor

MOST_NEIGHBOURS = 3072


def part_count(points: int) -> int:
    return -(-points // MOST_NEIGHBOURS)


def neighbourhoods(points: Tensor) -> list[Tensor]:
    """Indices into `points (N, D)`: all of them if they are few, and otherwise the leaves of a k-d tree."""

    def leaves(rows: Tensor, count: int) -> list[Tensor]:
        if count == 1:
            return [rows]
        rows, first = rows[points[rows, points[rows].var(0).argmax()].argsort(stable=True)], count // 2
        cut = len(rows) * first // count
        return leaves(rows[:cut], first) + leaves(rows[cut:], count - first)

    return leaves(torch.arange(len(points), device=points.device), part_count(len(points)))
