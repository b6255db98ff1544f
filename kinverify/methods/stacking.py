"""Linear combinations of several scores, learnt on out-of-fold scores."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from kinverify.data.dataset import Groups, Indices
from kinverify.methods.base import as_tensors, out_of_fold
from kinverify.methods.ranks import Scores
from kinverify.models.composite import FusedScorer

# Many weak, correlated scores and few samples: stronger than the usual 1, which fits the noise.
SVM_COST = 0.0003


def stack(
    scores: Scores, labels: Indices, kind: Literal["svm", "logistic"], cost: float = SVM_COST
) -> tuple[Scores, float]:
    """Weights `(S,)` and an intercept that combine `scores (N, S)`. A single score stays as it is."""
    from sklearn.linear_model import LogisticRegression  # scoring does without scikit-learn's slow import
    from sklearn.svm import LinearSVC

    if scores.shape[1] == 1:
        return np.ones(1), 0.0
    mean, spread = scores.mean(0), max(float(scores.std()), 1e-6)
    classifier = LinearSVC(C=cost, dual=False) if kind == "svm" else LogisticRegression()
    classifier.fit((scores - mean) / spread, labels)
    weights = classifier.coef_[0] / spread
    return weights, float(classifier.intercept_[0] - weights @ mean)


def weighted_logistic(scores: Scores, labels: Indices, weights: Scores | None, cost: float) -> tuple[Scores, float]:
    """The slopes and intercept of a logistic fit, penalised as if each of `scores (N, S)` had a spread of 1."""
    from sklearn.linear_model import LogisticRegression

    mean, spreads = scores.mean(0), np.maximum(scores.std(0), 1e-6)
    # Scaling the sample weights by `cost` equals dividing the L2 penalty by it.
    sample_weights = cost * (np.ones(len(labels)) if weights is None else weights)
    classifier = LogisticRegression(max_iter=1000).fit((scores - mean) / spreads, labels, sample_weights)
    slopes = classifier.coef_[0] / spreads
    return slopes, float(classifier.intercept_[0] - slopes @ mean)


@torch.no_grad()
def fit_stacks(fused: Sequence[FusedScorer], descriptors: Tensor, groups: Groups, cost: float) -> Tensor:
    """Weigh the parts of each training mask's scorer by their out-of-fold scores `(N, parts)`, which are returned."""
    scores = out_of_fold(groups, lambda index, rows: fused[index].each(descriptors, as_tensors(rows, descriptors)[0]))
    for scorer, mask in zip(fused, groups.training_masks(), strict=True):
        weights, intercept = weighted_logistic(scores.cpu().double().numpy()[mask], groups.labels[mask], None, cost)
        scorer.weights, scorer.intercept = scores.new_tensor(weights), scores.new_tensor(intercept)
    return scores
