"""Measurements that show how much of an accuracy is kinship."""

import numpy as np
import pandas as pd
from torch import Tensor

from kinverify.data import Groups
from kinverify.data.dataset import Indices
from kinverify.evaluation.metrics import decide_by_other_folds, measure
from kinverify.methods import Model
from kinverify.methods.ranks import Scores


def colour_closeness(chroma: Tensor, members: Indices) -> Scores:
    colours = chroma.numpy()[members].astype(float)
    return -np.linalg.norm(colours[:, :-1] - colours[:, -1:], axis=-1).mean(1)


def colour_only(samples: pd.DataFrame, pool_relations: bool = False) -> float | None:
    """The accuracy of samples whose `score` is that closeness, each fold at the threshold of its relation's others."""
    decisions = decide_by_other_folds(samples, samples["score"].to_numpy())
    return None if decisions is None else float(measure(samples.assign(decision=decisions), pool_relations)["accuracy"])


def accepted_pairs(model: Model, descriptors: Tensor, triples: Groups) -> dict[str, Indices]:
    """The decisions on each spouse as the other's child, and on each lone parent with their own child or a stranger."""
    couples, pairs = np.unique(triples.members[:, :2], axis=0), triples.as_pairs()
    decisions = model.answer(descriptors, pairs.members)["decision"]
    return {
        "spouses": model.answer(descriptors, np.concatenate([couples, couples[:, ::-1]]))["decision"],
        "kin": decisions[pairs.labels == 1],
        "strangers": decisions[pairs.labels == 0],
    }
