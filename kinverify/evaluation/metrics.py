"""Metrics of a table of scores, whoever made it.

Each fold has its own model, so every figure is taken inside a fold, then averaged over folds and then relations.
RFIW's protocol pools the relations instead, since some have very few pairs.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import auc, roc_curve

from kinverify.data.column_checks import RELATION_CODE
from kinverify.data.dataset import Indices, relations_of
from kinverify.methods.ranks import Scores, break_even_threshold
from kinverify.photos.benchmark_paths import FIW_NAME

FALSE_ACCEPT_RATES = (0.01, 0.1)
RELATION_MEAN = "mean_relation_accuracy"
Rates = NDArray[np.float64]


def decide_by_other_folds(samples: pd.DataFrame, scores: Scores) -> Indices | None:
    """Each fold's decisions at the threshold of its relation's other folds. None if a relation has one fold."""
    labels, folds = (samples[column].to_numpy(np.int64) for column in ("label", "fold"))
    decisions = np.zeros_like(labels)
    for rows in samples.groupby(relations_of(samples)).indices.values():
        for fold in np.unique(folds[rows]):
            tested, others = (rows[(folds[rows] == fold) == side] for side in (True, False))
            if len(others) == 0:
                return None
            decisions[tested] = scores[tested] > break_even_threshold(scores[others], labels[others])
    return decisions


def _roc(fold: pd.DataFrame) -> tuple[Rates, Rates]:
    false_accepts, true_accepts, _ = roc_curve(fold["label"].to_numpy(int), fold["score"], drop_intermediate=False)
    return false_accepts, true_accepts


def _true_accepts_at(rates: Any, false_accepts: Rates, true_accepts: Rates) -> Rates:
    """The most kin that any threshold accepts while it accepts at most `rates` of the others."""
    return np.asarray(true_accepts[np.searchsorted(false_accepts, np.add(rates, 1e-12)) - 1])


def _measure_fold(fold: pd.DataFrame) -> dict[str, float]:
    figures = {"accuracy": float((fold["decision"] == fold["label"]).mean())}
    if fold["label"].nunique() < 2:
        return figures
    false_accepts, true_accepts = _roc(fold)
    kin_share = float(fold["label"].mean())
    at_rates = _true_accepts_at(FALSE_ACCEPT_RATES, false_accepts, true_accepts)
    return figures | {
        "auc": auc(false_accepts, true_accepts),
        "eer": np.interp(1, false_accepts + true_accepts, false_accepts),
        **{f"tar_at_far_{rate}": value for rate, value in zip(FALSE_ACCEPT_RATES, at_rates, strict=True)},
        "test_threshold": (kin_share * true_accepts + (1 - kin_share) * (1 - false_accepts)).max(),
    }


def _plain(figures: pd.Series) -> dict[str, float | None]:
    return {str(name): None if pd.isna(value) else float(value) for name, value in figures.items()}


def is_fiw_table(scores: pd.DataFrame) -> bool:
    """Return whether the table has RFIW's relation codes, and every child is named as FIW names its faces."""
    if "child" not in scores or "relation" not in scores:
        return False
    patterns = {"relation": RELATION_CODE, "child": FIW_NAME}
    return all(
        re.fullmatch(pattern, str(cell)) for column, pattern in patterns.items() for cell in scores[column].unique()
    )


def measure(scores: pd.DataFrame, pool_relations: bool | None = None) -> dict[str, Any]:
    """The overall figures of `label`, `score` and `decision`, and under `relations` those of each relation.

    A figure that needs both classes skips the folds that have one, and is None if all do.

    Args:
        scores: A row a sample, with its `fold` and optionally its `relation`.
        pool_relations: Give every sample the same weight, and add `mean_relation_accuracy`. By default this
            applies to tables of FIW. Otherwise every relation has the same weight.
    """
    names = ["accuracy", "auc", "eer", *(f"tar_at_far_{rate}" for rate in FALSE_ACCEPT_RATES), "test_threshold"]
    relations: dict[str, dict[str, Any]] = {}
    for relation, rows in scores.groupby(relations_of(scores), sort=False):
        folds = pd.DataFrame([_measure_fold(fold) for _, fold in rows.groupby("fold")], columns=names)
        means = folds.mean()
        means["standard_error"] = folds["accuracy"].sem()
        relations[str(relation)] = {
            **_plain(means),
            "fold_accuracies": folds["accuracy"].tolist(),
            "samples": len(rows),
        }
    table = pd.DataFrame(list(relations.values()), columns=[*names, "standard_error"]).astype(float)
    overall = table.mean()
    overall["standard_error"] = np.sqrt((table["standard_error"] ** 2).sum(skipna=False)) / len(table)
    if is_fiw_table(scores) if pool_relations is None else pool_relations:
        by_fold = scores.groupby("fold")
        folds, sizes = pd.DataFrame([_measure_fold(fold) for _, fold in by_fold], columns=names), by_fold.size().array
        overall = folds.mul(sizes, axis=0).sum(min_count=1) / folds.notna().mul(sizes, axis=0).sum()
        overall["standard_error"], overall[RELATION_MEAN] = folds["accuracy"].sem(), table["accuracy"].mean()
    return {**_plain(overall), "relations": relations}


def mean_roc(scores: pd.DataFrame) -> tuple[Rates, Rates] | None:
    """False-accept rates, and the true-accept rate at each, averaged over the folds that have both classes."""
    rates = np.linspace(0, 1, 501)
    folds = [fold for _, fold in scores.groupby("fold") if fold["label"].nunique() == 2]
    return (rates, np.mean([_true_accepts_at(rates, *_roc(fold)) for fold in folds], axis=0)) if folds else None
