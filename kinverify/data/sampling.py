"""Families, folds and negatives for samples that come without them."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kinverify.data.dataset import Indices
from kinverify.errors import require

FOLDS = 5


def linked(links: Indices, count: int) -> Indices:
    """Number the sets that `count` items fall into when the items in each row of `links` belong together."""
    first, others = np.repeat(links[:, 0], links.shape[1] - 1), links[:, 1:].ravel()
    graph = coo_array((np.ones(len(first), bool), (first, others)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def balanced_folds(units: Indices, strata: Indices, random: np.random.Generator, count: int = FOLDS) -> Indices:
    """A fold, from 1, for each row. A unit's rows stay together, and each stratum is spread evenly.

    Units go, largest first and otherwise at random, to the fold that has the fewest rows of their strata.
    """
    units = pd.factorize(units)[0]
    sizes = np.zeros((units.max() + 1, strata.max() + 1), np.int64)
    np.add.at(sizes, (units, strata), 1)
    shuffled = random.permutation(len(sizes))
    filled = np.zeros((count, sizes.shape[1]), np.int64)
    folds = np.empty(len(sizes), np.int64)
    for unit in shuffled[np.argsort(-sizes[shuffled].sum(1), kind="stable")]:
        folds[unit] = (filled @ sizes[unit]).argmin()
        filled[folds[unit]] += sizes[unit]
    return folds[units] + 1


def strangers(families: Indices, random: np.random.Generator, where: str) -> Indices:
    """A random permutation of the rows that takes each to a row of another family."""
    families = pd.factorize(families)[0]
    require(
        2 * np.bincount(families).max() <= len(families),
        f"one family has more than half of the rows of {where}, so its children cannot all be matched with strangers; "
        "add families, or list non-kin rows with a label column",
    )
    partners = random.permutation(len(families))
    for row in np.flatnonzero(families[partners] == families):
        own = families[row]
        # Swapping with a row that involves this family on neither side mends one clash and makes none.
        while families[partners[row]] == own:
            other = random.integers(len(families))
            if own not in (families[other], families[partners[other]]):
                partners[[row, other]] = partners[[other, row]]
    return partners


def repeated_strangers(families: Indices, pool: Indices, random: np.random.Generator, where: str) -> Indices:
    """For each of `families`, a random place in `pool` that holds another family."""
    partners = np.empty(len(families), np.int64)
    for family in np.unique(families):
        others, own = np.flatnonzero(pool != family), families == family
        require(len(others), f"{where} has one family, and so no strangers; add families")
        partners[own] = random.choice(others, own.sum())
    return partners
