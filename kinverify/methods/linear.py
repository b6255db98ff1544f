"""The two baselines of Qin et al. that end in a linear SVM on the whole sample."""

from collections.abc import Iterator
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from kinverify.data import Groups
from kinverify.data.dataset import Indices, Mask
from kinverify.errors import require
from kinverify.methods.base import as_tensors
from kinverify.methods.described import DescriptorMethod
from kinverify.methods.stacking import stack
from kinverify.models.linear import ConcatenationScorer, LinearScorer, ReconstructionScorer
from kinverify.ops import row_products

if TYPE_CHECKING:
    from kinverify.training import Stages

LEAST_BLEND = 8  # families in one group of the cohort
MOST_GRAM_SAMPLES = 4000
DUAL_ITERATIONS_A_SAMPLE = 1000  # on very long embeddings libsvm would never end
HINGE_SHARPNESS = 20
PRIMAL_ITERATIONS = 50


def fit_svm(scorer: LinearScorer, features: Tensor, labels: Indices, cost: float) -> LinearScorer:
    weights, intercept = stack(features.cpu().double().numpy(), labels, "svm", cost)
    scorer.weights, scorer.intercept = features.new_tensor(weights), features.new_tensor(intercept)
    return scorer


class ConcatSVM(DescriptorMethod):
    """A linear SVM on the faces side by side. A sum of one term for each face cannot see a likeness between them.

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        cost: The SVM's C.
    """

    allows_constant_scores = True

    def __init__(self, descriptor: nn.Module | None = None, cost: float = 1.0) -> None:
        super().__init__(descriptor)
        require(cost > 0, "cost must be above 0")
        self.cost = cost

    def scorer(self) -> ConcatenationScorer:
        return ConcatenationScorer()

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        return self.fit_folds(descriptors, groups, stages)[0]

    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        features, masks = (
            self.scorer().features(descriptors, as_tensors(groups, descriptors)[0]),
            groups.training_masks(),
        )
        centre = features.mean(0)
        if len(groups) <= MOST_GRAM_SAMPLES:
            planes = _dual_svms(features.sub_(centre), groups.labels, masks, self.cost)
        else:
            planes = _primal_svms(features.sub_(centre), groups.labels, masks, self.cost, stages)
        scorers: list[nn.Module] = []
        for weights, intercept in planes:
            scorer = self.scorer()
            scorer.weights, scorer.intercept = weights, intercept - centre @ weights
            scorers.append(scorer)
        return scorers


def _dual_svms(features: Tensor, labels: Indices, masks: Mask, cost: float) -> Iterator[tuple[Tensor, float]]:
    """There are far more features than samples, so the SVMs are solved on one Gram matrix."""
    from sklearn.svm import SVC  # scoring does without its slow import

    gram = row_products(features, features).cpu().double().numpy()
    for rows in map(np.flatnonzero, masks):
        svm = SVC(C=cost, kernel="precomputed", max_iter=DUAL_ITERATIONS_A_SAMPLE * len(rows))
        svm.fit(gram[np.ix_(rows, rows)], labels[rows])
        yield features.new_tensor(svm.dual_coef_[0]) @ features[rows[svm.support_]], float(svm.intercept_[0])


def _primal_svms(
    features: Tensor, labels: Indices, masks: Mask, cost: float, stages: "Stages"
) -> Iterator[tuple[Tensor, float]]:
    """In time that is linear in the samples: L-BFGS, with the hinge's corner rounded."""
    from kinverify.training import GradientSolver

    signs, kept = features.new_tensor(2 * labels - 1), features.new_tensor(masks)
    weights, intercepts = planes = nn.ParameterList(
        features.new_zeros(len(masks), dim) for dim in (features.shape[1], 1)
    )

    def loss() -> Tensor:
        hinges = softplus(1 - signs * (weights @ features.T + intercepts), HINGE_SHARPNESS)
        return weights.square().sum() / 2 + cost * (hinges * kept).sum()

    stages.solve(GradientSolver.quasi_newton(planes, loss, PRIMAL_ITERATIONS), "svm")
    return zip(weights.data, intercepts.flatten().tolist(), strict=True)


class SparseGroupLasso(DescriptorMethod):
    """Reconstruction with families as groups (Fang et al., 2013), and a linear SVM on each patch's error.

    The claimed parents compete with a cohort of other families. Each group of the cohort blends eight or more training
    families, so that a checkpoint holds no face's descriptor.

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        cohort: The most groups that the claimed parents compete with.
        l1_weight: The weight of the L1 norm, for patches of unit length.
        group_weight: The weight of each group's length.
        cost: The SVM's C, on errors scaled to a spread of 1.
    """

    further_negatives = True

    def __init__(
        self,
        descriptor: nn.Module | None = None,
        cohort: int = 16,
        l1_weight: float = 0.01,
        group_weight: float = 0.05,
        cost: float = 0.001,
    ) -> None:
        super().__init__(descriptor)
        require(cohort > 0 and cost > 0, "cohort and cost must be above 0")
        require(min(l1_weight, group_weight) >= 0, "l1_weight and group_weight cannot be negative")
        self.cohort, self.l1_weight, self.group_weight, self.cost = cohort, l1_weight, group_weight, cost

    def scorer(self) -> ReconstructionScorer:
        return ReconstructionScorer(self.l1_weight, self.group_weight)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        return self.fit_folds(descriptors, groups, stages)[0]

    @torch.no_grad()
    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        """The inner folds share the cohort, which sees no label, and so also the errors."""
        scorer, members = self.scorer(), as_tensors(groups, descriptors)[0]
        scorer.centre = descriptors[members.unique()].mean(0)
        families = members[np.unique(groups.families[:, 0], return_index=True)[1].tolist(), :-1]
        count = max(1, min(self.cohort, len(families) // LEAST_BLEND))
        blends = [scorer.unit_patches(descriptors[families[start::count]]).mean(0) for start in range(count)]
        scorer.cohort = normalize(torch.stack(blends), dim=-1, eps=1e-6).permute(2, 0, 1, 3).contiguous()
        errors = scorer.features(descriptors, members)
        return [
            fit_svm(deepcopy(scorer), errors[np.flatnonzero(mask).tolist()], groups.labels[mask], self.cost)
            for mask in groups.training_masks()
        ]
