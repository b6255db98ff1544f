"""What an evaluation found, put together from the outcomes of its models."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from kinverify.data import Dataset
from kinverify.data.images import images_digest
from kinverify.evaluation.cases import by_case
from kinverify.evaluation.controls import colour_only
from kinverify.evaluation.metrics import is_fiw_table, measure
from kinverify.evaluation.outcome import Outcome, total_seconds
from kinverify.methods import Method
from kinverify.methods.model import Answers
from kinverify.methods.parts import display_name, plain_settings

FORMAT = 1
PACKAGES = ("kinverify", "torch", "kornia", "pytorch-lightning", "numpy", "scikit-learn", "pillow")


@dataclass(frozen=True)
class Result:
    """`scores` is the run's `scores.csv`, and `summary` its `results.json`. Rates are fractions."""

    scores: pd.DataFrame
    summary: dict[str, Any]
    input_paths: tuple[str, ...] = ()  # the tables that it came from, which saving it must not replace

    @property
    def accuracy(self) -> float:
        return float(self.summary["accuracy"])

    @property
    def auc(self) -> float:
        return float("nan") if self.summary["auc"] is None else float(self.summary["auc"])

    @property
    def relations(self) -> dict[str, dict[str, Any]]:
        return dict(self.summary["relations"])

    @property
    def controls(self) -> dict[str, Any]:
        return dict(self.summary["controls"])

    @property
    def cases(self) -> dict[str, dict[str, Any]]:
        """The figures of `cross_photo` and `same_photo` samples. It is empty unless the table names photographs."""
        return dict(self.summary.get("cases") or {})

    def metrics(self, prefix: str) -> dict[str, float]:
        """Accuracy and AUC, overall and by relation, under the names that loggers get."""
        scopes = {prefix: self.summary} | {f"{prefix}/{name}": figures for name, figures in self.relations.items()}
        named = {
            f"{scope}/{metric}": figures[metric] for scope, figures in scopes.items() for metric in ("accuracy", "auc")
        }
        return {name: value for name, value in named.items() if value is not None}

    def __repr__(self) -> str:
        names = f"{self.summary['method']} on {self.summary['data']}"
        return f"Result({names}: accuracy={self.accuracy:.4f}, auc={self.auc:.4f})"


def _scores(data: Dataset, outcomes: Sequence[Outcome], answers: Sequence[Answers]) -> pd.DataFrame:
    rows = pd.concat([pd.DataFrame(each, outcome.rows) for outcome, each in zip(outcomes, answers, strict=True)])
    return data.scored({name: values.to_numpy() for name, values in rows.sort_index().items()})


def _cases(data: Dataset, scores: pd.DataFrame, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    cases, told = data.groups.cases, [outcome.told for outcome in outcomes]
    swapped = np.concatenate([outcome.swapped for outcome in outcomes])
    if_told = by_case(_scores(data, outcomes, told), cases) if all(told) else None
    return {"cases": by_case(scores, cases, swapped) or None, "cases_told": if_told or None}


def _patches(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Each relation's mean over its folds. The folds of a sweep may differ in their patches, and then have none."""
    means = {}
    for name in dict.fromkeys(outcome.relation for outcome in outcomes):
        folds = [np.reshape(outcome.patches, (-1, 4)) for outcome in outcomes if outcome.relation == name]
        alike = all(np.array_equal(each[:, :3], folds[0][:, :3]) for each in folds)
        means[name] = np.mean(folds, axis=0).round(3).tolist() if alike else []
    return means


def summarise(
    method: Method,
    data: Dataset,
    outcomes: Sequence[Outcome],
    protocol: str,
    published: dict[str, Any] | None = None,
    other_data: Sequence[Dataset] = (),
) -> Result:
    """The result of models that have scored every sample of `data` once between them."""
    scores, trained = _scores(data, outcomes, [outcome.answers for outcome in outcomes]), outcomes[-1].training
    pool_relations = data.fiw or is_fiw_table(scores)
    figures, generated = measure(scores, pool_relations), any(outcome.generated for outcome in outcomes)
    accepted = {
        kind: float(np.concatenate([outcome.accepted[kind] for outcome in outcomes]).mean())
        for kind in outcomes[0].accepted
    }
    colours = [{"score": outcome.colour} for outcome in outcomes]
    controls = {
        "colour_only": colour_only(_scores(data, outcomes, colours), pool_relations)
        if len(outcomes[0].colour)
        else None,
        "test_threshold": figures.pop("test_threshold"),
        "spouses_accepted": accepted or None,
    }
    summary = {
        "format": FORMAT,
        "method": display_name(method) + ("" if data.embeddings is None else " with embeddings"),
        "settings": plain_settings(method),
        "data": f"{data.name} (generated faces)" if generated else data.name,
        **({"images": images_digest(data.paths)} if data.embeddings is None else {}),
        "generated": generated or trained["generated"],
        "trained_on": trained["data"],
        "protocol": protocol + (f", faces found by {data.detector}" if data.detector else ""),
        "splits": data.splits,
        "detector": data.detector,
        **figures,
        "controls": controls,
        **_cases(data, scores, outcomes),
        "uncalibrated": next(filter(None, (outcome.training.get("uncalibrated") for outcome in outcomes)), None),
        "published": published,
        "left_out_of_training": sum(outcome.left_out for outcome in outcomes),
        "left_out_without_face": data.faceless_sample_count,
        "seen_in_training": sum(outcome.seen_in_training for outcome in outcomes),
        "unconverged": [name for outcome in outcomes for name in outcome.training["unconverged"]],
        "seed": trained["seed"],
        "data_seed": data.source.get("seed"),
        "device": ", ".join(dict.fromkeys(outcome.device for outcome in outcomes)),
        "versions": {"python": platform.python_version(), **{package: version(package) for package in PACKAGES}},
        "seconds": total_seconds(outcomes),
        "patches": _patches(outcomes),
        "stages": [stage for outcome in outcomes for stage in outcome.stages],
    }
    sources = (dataset.source for dataset in (data, *other_data))
    return Result(scores, summary, tuple(source["root"] for source in sources if "root" in source))
