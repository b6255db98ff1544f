"""What a model did on families that it was not fitted on, which tells a user what its scores mean."""

from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinverify.data.dataset import Groups, Indices
from kinverify.methods.ranks import Scores
from kinverify.ops.cases import APART, TOGETHER

CASES = {"two photographs": APART, "one photograph": TOGETHER}
KIN_BELOW = 0.99  # the share of kin who are less alike than a likely copy of one person
UPPER_TAIL = 0.95


@dataclass(frozen=True)
class ErrorRates:
    """Out of fold or on the validation data, at the model's own threshold.

    Attributes:
        parents: 1 for a lone parent, 2 for a couple.
        case: "one photograph" or "two photographs", or None for all samples.
        told: Whether the model knew the case.
    """

    false_accepts: float
    false_rejects: float
    kin: int
    non_kin: int
    parents: int
    case: str | None = None
    told: bool = False


def error_rates(groups: Groups, accepted: NDArray[np.bool_], by_case: bool, told: bool = False) -> list[dict[str, Any]]:
    parts = {name: groups.cases == case for name, case in CASES.items()} if by_case else {None: groups.labels >= 0}
    rates = []
    for name, rows in parts.items():
        kin, non_kin = (accepted[rows & (groups.labels == label)] for label in (1, 0))
        if len(kin) and len(non_kin):
            figures = float(non_kin.mean()), float(1 - kin.mean()), len(kin), len(non_kin)
            rates.append(asdict(ErrorRates(*figures, groups.members.shape[1] - 1, name, told)))
    return rates


def bell(scores: Scores) -> list[float]:
    """The centre and spread of the normal curve that has the same median and upper tail."""
    centre, tail = np.quantile(scores, [0.5, UPPER_TAIL])
    return [float(centre), max(float(tail - centre) / NormalDist().inv_cdf(UPPER_TAIL), 1e-9)]


def _apart(groups: Groups, label: int) -> Indices:
    """The samples with this label that are not known to share a photograph, or else all with it."""
    own = groups.labels == label
    apart = own & (groups.cases != TOGETHER)
    return np.flatnonzero(apart if apart.any() else own)


def strangers(groups: Groups, scores: Scores) -> list[float]:
    return bell(scores[_apart(groups, 0)])


def same_person_bound(pairs: Groups, likeness: Scores) -> float:
    return float(np.quantile(likeness[_apart(pairs, 1)], KIN_BELOW))
