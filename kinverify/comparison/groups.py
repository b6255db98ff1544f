"""Error rates for each value of a column, at one threshold."""

import numpy as np
import pandas as pd

from kinverify.comparison.statistics import by_family, interval, resampled
from kinverify.data.cells import one_spelling
from kinverify.data.dataset import Indices
from kinverify.errors import first_few, require, suggestion
from kinverify.methods.ranks import break_even_threshold

MOST_GROUPS = 200
RATES = {"false_reject": 1, "false_accept": 0}  # and the label of the samples that each counts


def group_column(tables: list[pd.DataFrame], name: str) -> pd.Series:
    """The column from the first table that has it. Its case does not matter."""
    columns = {str(column).lower(): table[column] for table in reversed(tables) for column in table}
    require(
        name.lower() in columns,
        f"no run has a column {name!r}{suggestion(name, columns)}; add it to one table, or choose from "
        f"{first_few(columns, 20)}",
    )
    values = one_spelling(columns[name.lower()]).replace("", "(empty)")
    require(values.nunique() <= MOST_GROUPS, f"{name} has more than {MOST_GROUPS} values; sort them into fewer groups")
    return values


def error_rates(
    tables: list[pd.DataFrame], values: pd.Series, families: Indices, threshold: float | None
) -> pd.DataFrame:
    """A row for each value, as the mean over the seeds' `tables`. Each has its equal-error threshold by default."""
    labels, scores = tables[0]["label"].to_numpy(int), [table["score"].to_numpy() for table in tables]
    thresholds = [break_even_threshold(each, labels) if threshold is None else threshold for each in scores]
    wrong = np.mean([(each > cut) != labels for each, cut in zip(scores, thresholds, strict=True)], axis=0)
    numbers, names = pd.factorize(values, sort=True)
    rates = pd.DataFrame({"group": names, "threshold": np.mean(thresholds)})
    for rate, label in RATES.items():
        counted = (numbers == np.arange(len(names))[:, None]) & (labels == label)
        errors, counts = by_family(counted * wrong, families), by_family(counted * 1.0, families)
        rates["kin" if label else "non_kin"] = totals = counted.sum(1)
        rates[rate] = errors.sum(1) / np.where(totals, totals, np.nan)
        low, high = interval(resampled(errors, counts))
        # Families that all fare alike, or a single one, show nothing of how far the rate could be off.
        rates[f"{rate}_low"], rates[f"{rate}_high"] = (np.where(high > low, end, np.nan) for end in (low, high))
    return rates
