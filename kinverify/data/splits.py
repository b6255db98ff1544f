"""Completing a list of samples: families, then folds, then negatives inside each fold."""

from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from kinverify.data.column_checks import check_family_columns
from kinverify.data.dataset import Dataset, Groups, Indices
from kinverify.data.sampling import FOLDS, balanced_folds, linked, repeated_strangers, strangers
from kinverify.errors import InputError, require


def check_seed(seed: int) -> None:
    require(isinstance(seed, Integral) and seed >= 0, f"the data seed must be a whole number from 0, not {seed}")


def complete(dataset: Dataset, seed: int) -> Dataset:
    """Add whatever `dataset` lacks of families, folds and negatives. A table without labels lists kin."""
    table = dataset.table if "label" in dataset.table else dataset.table.assign(label=1)
    has_negatives, has_folds, has_families = not table["label"].all(), "fold" in table, "family" in table
    if dataset.fiw and has_negatives and not has_folds:
        return replace(dataset, table=_with_families(table.assign(fold=1), dataset.members))
    dataset, random = replace(dataset, table=_with_families(table, dataset.members)), np.random.default_rng(seed)
    if not has_families and not dataset.fiw:
        check_family_columns(dataset.name, dataset.table)
    if has_folds:
        _check_folds(dataset)
    else:
        unfolded = replace(dataset, table=dataset.table.assign(fold=0))
        folds = _draw_folds(unfolded.groups, pd.factorize(dataset.relations)[0], random)
        dataset = replace(dataset, table=dataset.table.assign(fold=folds))
    if not has_negatives:
        dataset = with_negatives(dataset, random)
    drawn = f"drawn with seed {seed}"
    splits = f"folds {'as listed' if has_folds else drawn}, negatives {'as listed' if has_negatives else drawn}"
    return replace(dataset, splits=splits)


def for_training(dataset: Dataset) -> Dataset:
    """A labelled list of FIW pairs every family with strangers from all others, which no folds could keep apart.

    To train on it, its families are dealt into folds and its strangers are drawn anew inside each.
    """
    table = dataset.table
    if not dataset.fiw or table["fold"].nunique() > 1:
        return dataset
    seed, kept = dataset.source.get("seed", 0), dataset.subset((table["family"] == table["child_family"]).to_numpy())
    random = np.random.default_rng(seed)
    folds = _draw_folds(kept.groups, pd.factorize(kept.relations)[0], random)
    folded = replace(kept, table=kept.table.assign(fold=folds), splits=f"folds and negatives drawn with seed {seed}")
    return with_negatives(folded, random)


def _with_families(table: pd.DataFrame, members: Indices) -> pd.DataFrame:
    """Without names, a family is the faces that kin rows and couples link."""
    kin = table["label"].to_numpy() == 1
    if "family" not in table:
        links = np.where(kin[:, None], members, members[:, [*range(members.shape[1] - 1), 0]])
        names = "family-" + (linked(links, int(members.max()) + 1) + 1).astype(str).astype(object)
        table = table.assign(family=names[members[:, 0]])
    if "child_family" not in table:
        # A non-kin row's child belongs to the family in whose rows that face appears, or else to one of its own.
        of_face = np.char.add("face-", np.arange(1, members.max() + 2).astype(str)).astype(object)
        of_face[members[:, :-1]] = table[["family"]].to_numpy()
        of_face[members[kin, -1]] = table["family"][kin]
        table = table.assign(child_family=table["family"].where(kin, of_face[members[:, -1]]))
    return table


def with_inner_folds(groups: Groups) -> Groups:
    """Training groups with two to five folds: their own, merged if there are more and drawn anew if there is one."""
    numbers, folds = np.unique(groups.folds, return_inverse=True)
    if len(numbers) > 1:
        return replace(groups, folds=folds % FOLDS)
    return replace(groups, folds=_draw_folds(groups, np.zeros_like(folds), np.random.default_rng(0)))


def _nodes(groups: Groups) -> Indices:
    """Each sample's faces and then its two families, in one numbering."""
    return np.column_stack([groups.members, groups.families + groups.members.max() + 1])


def kindreds(groups: Groups) -> Indices:
    """For each sample, the set of families that its parents belong to. Families that share a face are one set."""
    nodes = _nodes(groups)
    of_parents = np.pad(np.column_stack([groups.members[:, :-1], nodes[:, -2]]), ((0, 0), (0, 2)), "edge")
    return linked(np.concatenate([nodes[groups.labels == 1], of_parents]), int(nodes.max()) + 1)[nodes[:, 0]]


def _draw_folds(groups: Groups, strata: Indices, random: np.random.Generator) -> Indices:
    nodes = _nodes(groups)
    units = linked(nodes, int(nodes.max()) + 1)[nodes[:, 0]]
    if np.bincount(units).max() > 1.25 * len(units) / FOLDS:
        # Listed negatives chain the families together. A row then follows its parents, and whatever
        # shares a family with a test fold is left out of that fold's training.
        units = kindreds(groups)
    return balanced_folds(units, strata, random)


def _check_folds(dataset: Dataset) -> None:
    uses = pd.DataFrame(
        {
            "relation": np.repeat(pd.factorize(dataset.relations)[0], len(dataset.roles)),
            "face": dataset.members.ravel(),
            "fold": np.repeat(dataset.table["fold"].to_numpy(), len(dataset.roles)),
        }
    ).drop_duplicates()
    repeated = uses[uses.duplicated(["relation", "face"], keep=False)]
    if len(repeated):
        face = repeated["face"].iloc[0]
        first, second = repeated["fold"][repeated["face"] == face].unique()[:2]
        raise InputError(
            f"{dataset.paths[face]} is in folds {first} and {second}, so it would be both trained and tested on; "
            "keep each image in one fold, or remove the fold column",
        )


def with_negatives(dataset: Dataset, random: np.random.Generator) -> Dataset:
    """One negative a kin row: its parents with another family's child, of the same relation and fold."""
    table, families = dataset.table, kindreds(dataset.groups)
    kin = np.flatnonzero(table["label"].to_numpy() == 1)
    partners, folds = np.arange(len(table)), table["fold"].to_numpy()
    for (relation, fold), places in table.iloc[kin].groupby([dataset.relations, "fold"], sort=False).indices.items():
        rows, where = kin[places], f"fold {fold} of relation {relation!r} in {dataset.name}"
        if dataset.fiw and 2 * np.bincount(families[rows]).max() > len(rows):
            # Its rarer relations have few families in a fold, so children repeat, or come from other relations.
            pool = rows if len(set(families[rows])) > 1 else kin[folds[kin] == fold]
            partners[rows] = pool[repeated_strangers(families[rows], families[pool], random, where)]
        else:
            partners[rows] = rows[strangers(families[rows], random, where)]
    return with_mismatches(dataset, kin, partners[kin])


def with_mismatches(dataset: Dataset, rows: Indices, partners: Indices) -> Dataset:
    """`dataset`, and then a non-kin sample for each of `rows`: its parents with the child of its partner row."""
    table = dataset.table
    of_child = [column for column in table if column == "child" or column.lower().startswith("child_")]
    negatives = table.iloc[rows].assign(label=0, **{column: table[column].to_numpy()[partners] for column in of_child})
    members = np.column_stack([dataset.members[rows, :-1], dataset.members[partners, -1]])
    return replace(
        dataset,
        table=pd.concat([table, negatives], ignore_index=True),
        members=np.concatenate([dataset.members, members]),
    )
