"""A scorer that weighs a likeness by whether the two faces come from one photograph."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from kinverify.models.composite import FusedScorer
from kinverify.models.factors import Composite
from kinverify.ops.cases import TOGETHER, UNKNOWN


class CaseScorer(Composite):
    """Three logistic models of the views' scores: one photograph or two, and kin or not in each of those cases.

    Unfitted, as when the training data lacks a case, it gives the scores of `fused`.
    """

    weights: Tensor  # (3, views): for one photograph, for kin in two, for kin in one
    intercepts: Tensor  # (3,)
    log_costs: Tensor  # (2,): of accepting non-kin from one photograph, when the case is inferred and when it is told
    bounds_memory = True

    def __init__(self, fused: FusedScorer) -> None:
        super().__init__()
        self.fused = fused
        for name in ("weights", "intercepts", "log_costs"):
            self.register_buffer(name, torch.empty(0, device="cpu"))

    @property
    def calibrated(self) -> bool:
        return self.weights.numel() > 0

    def parts(self) -> list[nn.Module]:
        return [self.fused]

    def from_products(self, products: Iterator[Tensor]) -> Tensor:
        if not self.calibrated:
            return self.fused.from_products(products)
        views = self.fused.each_from_products(products)
        return self.weigh(views, views.new_full((len(views),), UNKNOWN))[0]

    def outcomes(self, view_scores: Tensor, cases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probabilities of kin, of non-kin from two photographs, and of non-kin from one."""
        shared, *kin = (view_scores @ self.weights.T + self.intercepts).T
        shared = torch.where(cases == UNKNOWN, shared, torch.where(cases == TOGETHER, torch.inf, -torch.inf))
        by_case, logits = logsigmoid(torch.stack([-shared, shared])), torch.stack(kin)
        apart, together = by_case + logsigmoid(-logits)
        return (by_case + logsigmoid(logits)).logsumexp(0), apart, together

    def weigh(self, view_scores: Tensor, cases: Tensor) -> tuple[Tensor, Tensor]:
        """The score, which is above 0 where accepting costs less than rejecting, and the log-odds of kinship."""
        kin, apart, together = self.outcomes(view_scores, cases)
        log_costs = self.log_costs[(cases != UNKNOWN).long()]
        return kin - apart.logaddexp(together + log_costs), kin - apart.logaddexp(together)

    def answer(self, descriptors: Tensor, pairs: Tensor, cases: Tensor) -> tuple[Tensor, Tensor]:
        return self.weigh(self.fused.each(descriptors, pairs), cases)

    def forward(self, descriptors: Tensor, members: Tensor) -> Tensor:
        if not self.calibrated:
            return self.fused(descriptors, members)
        return self.answer(descriptors, members, torch.full_like(members[:, 0], UNKNOWN))[0]
