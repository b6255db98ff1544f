"""Descriptors to scores. A scorer maps descriptors `(F, blocks, dim)` and members `(N, 2 or 3)` to scores `(N,)`."""

from kinverify.models.bilinear import Bilinear, LowRankBilinear
from kinverify.models.embedding import ContrastiveLoss
from kinverify.models.fisher import FisherEncoder, FisherScorer
from kinverify.models.relative import relative_priors
from kinverify.models.tri_subject import TriSubjectScorer
from kinverify.models.whitened import WhitenedScorer

__all__ = [
    "Bilinear",
    "ContrastiveLoss",
    "FisherEncoder",
    "FisherScorer",
    "LowRankBilinear",
    "TriSubjectScorer",
    "WhitenedScorer",
    "relative_priors",
]
