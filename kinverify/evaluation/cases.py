"""Figures for samples from one photograph and for samples from two, apart."""

from typing import Any

import numpy as np
import pandas as pd

from kinverify.data.dataset import Indices
from kinverify.evaluation.metrics import measure
from kinverify.ops.cases import APART, TOGETHER

NAMES = {"cross_photo": APART, "same_photo": TOGETHER}
RATES = {"kin_accepted": 1, "non_kin_accepted": 0}
RESAMPLES = 1000
BINS = 10


def by_case(scores: pd.DataFrame, cases: Indices, swapped: Indices | None = None) -> dict[str, Any]:
    """`swapped` holds the decisions on the non-kin pairs from one photograph, with parent and child exchanged."""
    figures = {name: _figures(scores[cases == case]) for name, case in NAMES.items() if (cases == case).any()}
    if swapped is not None and len(swapped):
        figures["same_photo"]["non_kin_accepted_swapped"] = float(swapped.mean())
    return figures


def _figures(scores: pd.DataFrame) -> dict[str, Any]:
    overall, accepted = measure(scores), scores.groupby("label")["decision"].mean()
    calibrated = "probability" in scores and scores["probability"].notna().all() and len(accepted) == 2
    return {
        "samples": len(scores),
        **{name: overall[name] for name in ("accuracy", "standard_error")},
        **_auc(scores),
        **{name: float(accepted[kin]) if kin in accepted else None for name, kin in RATES.items()},
        "reliability": reliability(scores) if calibrated else None,
    }


def _auc(scores: pd.DataFrame) -> dict[str, Any]:
    """The mean of the folds' AUCs, and its 95% interval from resampling each fold's families."""
    folds = [fold.sort_values("score") for _, fold in scores.groupby("fold") if fold["label"].nunique() == 2]
    if not folds:
        return {"auc": None, "auc_interval": None}
    random = np.random.default_rng(0)
    aucs = np.array([_resampled_aucs(fold, random) for fold in folds])
    means = np.where(np.isnan(aucs), aucs[:, :1], aucs).mean(0)  # a resample may hold one class alone
    return {"auc": float(means[0]), "auc_interval": np.quantile(means[1:], [0.025, 0.975]).tolist()}


def _resampled_aucs(fold: pd.DataFrame, random: np.random.Generator) -> list[float]:
    """The AUC of a fold that is sorted by score, and then that of each resample."""
    families, names = pd.factorize(fold["family"])
    ranks, kin = pd.factorize(fold["score"])[0], fold["label"].to_numpy(bool)
    counts = random.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    aucs = []
    for times in (np.ones(len(names)), *counts):
        positives, negatives = (np.bincount(ranks, times[families] * side) for side in (kin, ~kin))
        pairs = positives.sum() * negatives.sum()
        aucs.append(positives @ (negatives.cumsum() - negatives / 2) / pairs if pairs else np.nan)
    return aucs


def reliability(scores: pd.DataFrame) -> dict[str, Any]:
    """Stated against observed shares of kin in each tenth, with kin and non-kin weighing the same, as the prior has."""
    labels, stated = scores["label"].to_numpy(int), scores["probability"].to_numpy(float)
    weights, bins = 0.5 / np.bincount(labels)[labels], np.minimum(stated * BINS, BINS - 1).astype(int)
    used = np.bincount(bins) > 0
    mass, said, seen = (np.bincount(bins, weights * values)[used] for values in (1, stated, labels))
    return {
        "stated": (said / mass).tolist(),
        "observed": (seen / mass).tolist(),
        "samples": np.bincount(bins)[used].tolist(),
        "error": float(np.abs(said - seen).sum()),
    }
