"""Recipes that fit a scorer, and the fitted models that they give."""

from kinverify.methods.asking.search import Ranking
from kinverify.methods.asking.verification import Verification
from kinverify.methods.base import Method
from kinverify.methods.cosine import Cosine
from kinverify.methods.decision_fusion import DecisionFusion
from kinverify.methods.faces import DescribedFaces
from kinverify.methods.finetune import FineTuned
from kinverify.methods.fisher import FisherVectors
from kinverify.methods.fitting import fit_model
from kinverify.methods.fusion import Fusion
from kinverify.methods.gated import GatedAutoencoders
from kinverify.methods.linear import ConcatSVM, SparseGroupLasso
from kinverify.methods.metric import CSML, DDML, ITML, LMNN, NCA, SILD
from kinverify.methods.model import Model
from kinverify.methods.nrml import NRML, MultiviewNRML
from kinverify.methods.robust import Robust
from kinverify.methods.tri_subject import TriSubject
from kinverify.methods.whitened import WhitenedRSBM

__all__ = [
    "CSML",
    "DDML",
    "ITML",
    "LMNN",
    "NCA",
    "NRML",
    "SILD",
    "ConcatSVM",
    "Cosine",
    "DecisionFusion",
    "DescribedFaces",
    "FineTuned",
    "FisherVectors",
    "Fusion",
    "GatedAutoencoders",
    "Method",
    "Model",
    "MultiviewNRML",
    "Ranking",
    "Robust",
    "SparseGroupLasso",
    "TriSubject",
    "Verification",
    "WhitenedRSBM",
    "fit_model",
]
