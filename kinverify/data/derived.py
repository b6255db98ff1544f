"""Other questions about the same triples, from section V of Qin et al."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kinverify.data.dataset import ANY_RELATION, PAIR, TRIPLE, Dataset, parent_child_pairs
from kinverify.data.splits import kindreds, with_mismatches, with_negatives

SAMPLE_COLUMNS = ["label", "fold", "family", "child_family"]


def child_letter(relation: str) -> str:
    """S for FM-S and D for FM-D. Any other relation's child is C, with that relation's name unless it has none."""
    match = re.fullmatch(r"FM-?([SD])", relation)
    return match[1] if match else "C" if relation == ANY_RELATION else f"C({relation})"


def _named(data: Dataset, table: pd.DataFrame, members: np.ndarray, name: str) -> Dataset:
    """A dataset over the same images, whose image columns follow from `members`."""
    roles = TRIPLE if members.shape[1] == len(TRIPLE) else PAIR
    table = table.reset_index(drop=True).reindex(columns=[*roles, "relation", *SAMPLE_COLUMNS])
    faces: dict[str, Any] = {"finder": data.finder, "aligned": data.aligned, "faceless": data.faceless}
    derived = Dataset(f"{data.name}, {name}", table, data.paths, members, data.splits, **faces)
    return replace(derived, table=derived.portable_table(), source={"seed": data.source.get("seed")})


def lone_parents(data: Dataset) -> Dataset:
    """Each triple as two pairs, with its label and fold: FM-S gives FS and MS."""
    children = data.relations.map(child_letter)
    table = pd.concat([data.table.assign(relation=parent + children) for parent in "FM"])
    return _named(data, table, parent_child_pairs(data.members), "pairs")


def other_parents(data: Dataset) -> Dataset:
    """One parent and the child are given, in the parents' columns, and the other parent is asked about.

    FM-S gives FS-M and MS-F. A negative has the parent of another family.
    """
    kin = data.table["label"].to_numpy() == 1
    children = data.relations[kin].map(child_letter)
    table = pd.concat(
        [data.table[kin].assign(relation=given + children + f"-{asked}") for given, asked in ("FM", "MF")]
    )
    members = np.concatenate([data.members[kin][:, order] for order in ([0, 2, 1], [1, 2, 0])])
    triples = replace(_named(data, table, members, "other triples"), couples=False)
    return with_negatives(triples, np.random.default_rng(data.source.get("seed") or 0))


def last_fold_with_many_negatives(data: Dataset, most: int) -> tuple[Dataset, Dataset]:
    """The other folds, and the last one's kin with about `most` different negatives of their own relations."""
    last = (data.table["fold"] == data.table.groupby(data.relations)["fold"].transform("max")).to_numpy(bool)
    kin = data.subset(last & (data.table["label"].to_numpy() == 1))
    families, random = kindreds(kin.groups), np.random.default_rng(data.source.get("seed") or 0)
    drawn = []
    for _, rows in kin.rows_by_relation():
        count = min(len(rows) ** 2, most * len(rows) // len(kin))
        drawn.append(rows[np.stack(np.divmod(random.choice(len(rows) ** 2, count, replace=False), len(rows)))])
    rows, partners = np.concatenate(drawn, axis=1)
    apart = families[rows] != families[partners]
    training, tested = data.subset(~last), with_mismatches(kin, rows[apart], partners[apart])
    return (
        _named(training, training.table.assign(relation=training.relations), training.members, "without the last fold"),
        _named(tested, tested.table.assign(relation=tested.relations), tested.members, "the last fold"),
    )
