"""Figures from the order of labelled scores."""

import numpy as np
from numpy.typing import NDArray

from kinverify.data.dataset import Indices

Scores = NDArray[np.float64]


def area_under_roc(scores: Scores, labels: Indices) -> float:
    """The chance that kin score above non-kin, with a tie as a half."""
    kin, others = scores[labels == 1], np.sort(scores[labels == 0])
    beaten = others.searchsorted(kin, "left") + others.searchsorted(kin, "right")
    return float(beaten.sum() / max(1, 2 * len(kin) * len(others)))


def break_even_threshold(scores: Scores, labels: Indices) -> float:
    """The threshold above which as many samples lie as are kin, so that false accepts equal false rejects."""
    ordered = np.sort(scores)
    non_kin = len(labels) - int(labels.sum())
    return float(ordered[max(0, non_kin - 1) : non_kin + 1].mean())
