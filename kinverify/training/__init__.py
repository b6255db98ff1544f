"""Iterative fitting, through Lightning."""

from kinverify.training.bilinear import fit_bilinear
from kinverify.training.gradient import GradientSolver, random_batches
from kinverify.training.inheritable import InheritableSolver
from kinverify.training.lasso import LassoSolver
from kinverify.training.mixture import MixtureSolver
from kinverify.training.priors import PriorHistory, RelativePriors
from kinverify.training.proximal import ProximalAdam
from kinverify.training.repulsion import RepulsionSolver
from kinverify.training.solver import Solver
from kinverify.training.stages import StageReport, Stages
from kinverify.training.trace_norm import TraceNormSolver

__all__ = [
    "GradientSolver",
    "InheritableSolver",
    "LassoSolver",
    "MixtureSolver",
    "PriorHistory",
    "ProximalAdam",
    "RelativePriors",
    "RepulsionSolver",
    "Solver",
    "StageReport",
    "Stages",
    "TraceNormSolver",
    "fit_bilinear",
    "random_batches",
]
