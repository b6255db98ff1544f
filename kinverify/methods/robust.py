"""`robust`: a fusion that is calibrated apart for faces from one photograph and from two."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.data.dataset import Indices
from kinverify.methods.fusion import STACK_COST, Fusion
from kinverify.methods.ranks import Scores
from kinverify.methods.stacking import weighted_logistic
from kinverify.models.cases import CaseScorer
from kinverify.ops.cases import APART, TOGETHER, UNKNOWN

if TYPE_CHECKING:
    from kinverify.training import Stages

FEWEST_PAIRS = 20
KINDS = {
    "kin from two photographs": (APART, 1),
    "non-kin from two photographs": (APART, 0),
    "kin from one photograph": (TOGETHER, 1),
    "non-kin from one photograph": (TOGETHER, 0),
}
LOG_COSTS = 0.0, 6.0, 301


class Robust(Fusion):
    """Learns from kin and non-kin, from one photograph and from two, and gives probabilities and verdicts.

    It takes the settings of `Fusion`.
    """

    pairwise = True

    def training_samples(self, groups: Groups) -> Groups:
        """Parents with their child, and each couple that shares a photograph as non-kin."""
        pairs = groups.as_pairs()
        if groups.members.shape[1] == 2 or groups.photos is None:
            return pairs
        firsts = groups[np.unique(groups.members[:, :2], axis=0, return_index=True)[1]]
        couples = replace(firsts.between(0, 1), labels=0 * firsts.labels, families=firsts.families[:, [0, 0]])
        return pairs + couples[couples.cases == TOGETHER]

    def calibration_gap(self, samples: Groups) -> str | None:
        if (samples.cases == UNKNOWN).all():
            return "its training data does not name the photograph of each face"
        counts = {
            name: ((samples.cases == case) & (samples.labels == kin)).sum() for name, (case, kin) in KINDS.items()
        }
        scarce = [name for name, count in counts.items() if count < FEWEST_PAIRS]
        return f"its training data has under {FEWEST_PAIRS} pairs of {' and of '.join(scarce)}" if scarce else None

    def scorer(self) -> CaseScorer:
        return CaseScorer(self._blank())

    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        """Only the first scorer is calibrated: its threshold is 0, and so needs no others."""
        if self.calibration_gap(groups):
            return [*map(CaseScorer, self._fit_views(descriptors, groups)[0])]
        # Couples are listed husband first, which would otherwise give them away.
        groups += groups[(groups.cases == TOGETHER) & (groups.labels == 0)].between(1, 0)
        fused, view_scores = self._fit_views(descriptors, groups)
        scorers, known = [*map(CaseScorer, fused)], groups.cases != UNKNOWN
        _calibrate(scorers[0], view_scores[torch.tensor(known, device=descriptors.device)], groups[known])
        return [*scorers]


def _calibrate(scorer: CaseScorer, view_scores: Tensor, pairs: Groups) -> None:
    """Kin and non-kin weigh the same within each case. The cases weigh as they do among the kin."""
    scores, cases, labels = view_scores.cpu().double().numpy(), pairs.cases, pairs.labels
    shares, kinds = np.bincount(cases[labels == 1]) / labels.sum(), 2 * cases + labels
    weights = (shares[cases] / np.bincount(kinds)[kinds]) * len(pairs) / 2

    def kin_in(case: int) -> tuple[Scores, float]:
        rows = cases == case
        return weighted_logistic(scores[rows], labels[rows], weights[rows] / weights[rows].mean(), STACK_COST)

    slopes, intercepts = zip(
        weighted_logistic(scores, cases, weights, 1.0), kin_in(APART), kin_in(TOGETHER), strict=True
    )
    scorer.weights, scorer.intercepts = view_scores.new_tensor(np.array(slopes)), view_scores.new_tensor(intercepts)
    non_kin = view_scores[torch.tensor(labels == 0, device=view_scores.device)], cases[labels == 0]
    scorer.log_costs = torch.stack([_least_log_cost(scorer, *non_kin, told) for told in (False, True)])


def _least_log_cost(scorer: CaseScorer, view_scores: Tensor, cases: Indices, told: bool) -> Tensor:
    """The lowest cost, from 1, at which non-kin from one photograph are accepted no more often than those from two."""
    truth = torch.tensor(cases, device=view_scores.device)
    kin, apart, together = scorer.outcomes(view_scores, truth if told else torch.full_like(truth, UNKNOWN))
    candidates = torch.linspace(*LOG_COSTS, device=view_scores.device)
    accepted = kin > apart.logaddexp(together + candidates[:, None])
    rates = [accepted[:, truth == case].float().mean(1) for case in (APART, TOGETHER)]
    return candidates[(rates[1] - rates[0]).clamp(min=0).argmin()]
