"""A comparison, from systems to tables."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from kinverify.comparison import statistics
from kinverify.comparison.alignment import aligned_scores
from kinverify.comparison.groups import error_rates, group_column
from kinverify.comparison.systems import System
from kinverify.data.cells import one_spelling
from kinverify.data.dataset import ANY_RELATION, Indices, roles_of
from kinverify.errors import require
from kinverify.evaluation import measure
from kinverify.evaluation.metrics import RELATION_MEAN, is_fiw_table

MEAN = "mean"
FIGURES = ["accuracy", "standard_error", "auc", "eer", "test_threshold"]
TEST_COLUMNS = ["metric", "first", "second", "difference", "low", "high", "p", "p_holm"]


@dataclass(frozen=True)
class Comparison:
    """Rates are fractions. `low` and `high` bound a 95% interval from resampling families.

    Attributes:
        table: A row for each method: its figures as means over its seeds, and `seed_spread`, their standard deviation.
        relations: The same figures for each method and relation, without intervals.
        tests: For accuracy and for AUC, a row for each two methods. `p_holm` is corrected for all of that metric's.
        groups: The error rates for each method and each value of the column `by`, if one was named.
        scores: Each method's tables of scores, one for each seed, with their rows in one order.
        pool_relations: Whether `table` weighs all samples alike, as on FIW, rather than all relations.
    """

    systems: list[System]
    table: pd.DataFrame
    relations: pd.DataFrame
    tests: pd.DataFrame
    scores: dict[str, list[pd.DataFrame]]
    by: str | None = None
    groups: pd.DataFrame | None = None
    pool_relations: bool = False

    def __repr__(self) -> str:
        return repr(self.table)


def compare_systems(systems: list[System], by: str | None = None, threshold: float | None = None) -> Comparison:
    require(systems, "there is nothing to compare; name run folders, or tables with a score column")
    require(by or threshold is None, "a threshold applies to the breakdown alone; name its column with --by")
    require(threshold is None or np.isfinite(threshold), f"the threshold must be a number, not {threshold}")
    tables = aligned_scores([run for system in systems for run in system.runs])
    remaining = iter(tables)
    scores = {system.name: [next(remaining) for _ in system.runs] for system in systems}
    families = _families(tables)
    summaries = [run.summary for system in systems for run in system.runs]
    pool_relations = any(RELATION_MEAN in summary for summary in summaries) or is_fiw_table(tables[0])
    table, relations = _figures(scores, pool_relations)
    intervals, tests = _uncertainty(scores, families, pool_relations)
    groups = None
    if by:
        values = group_column(tables, by)
        rates = {name: error_rates(seeds, values, families, threshold) for name, seeds in scores.items()}
        groups = pd.concat(rates, names=["method"]).reset_index(0).reset_index(drop=True)
    return Comparison(systems, table.join(intervals), relations, tests, scores, by, groups, pool_relations)


def _families(tables: list[pd.DataFrame]) -> Indices:
    """A non-kin sample goes with its parents' family. If no table names families, a parent's image stands in."""
    named = next((table["family"] for table in tables if "family" in table), tables[0][roles_of(tables[0])[0]])
    return np.asarray(pd.factorize(one_spelling(named))[0])


def _figures(scores: dict[str, list[pd.DataFrame]], pool_relations: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    measured = [(name, measure(table, pool_relations)) for name, seeds in scores.items() for table in seeds]
    overall = [{"method": name, **figures} for name, figures in measured]
    by_relation = [
        {"method": name, "relation": relation, **each}
        for name, figures in measured
        for relation, each in figures["relations"].items()
    ]

    def over_seeds(rows: list[dict[str, object]], keys: list[str]) -> pd.DataFrame:
        seeds = pd.DataFrame(rows).set_index(keys)[FIGURES].astype(float).groupby(level=keys, sort=False)
        return seeds.mean().assign(seeds=seeds.size(), seed_spread=seeds["accuracy"].std())

    return over_seeds(overall, ["method"]), over_seeds(by_relation, ["method", "relation"])


def _uncertainty(
    scores: dict[str, list[pd.DataFrame]], families: Indices, pool_relations: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = list(scores)
    weights = statistics.sample_weights(scores[names[0]][0])
    if pool_relations:
        weights = np.ones_like(weights)
        scores = {name: [table.assign(relation=ANY_RELATION) for table in seeds] for name, seeds in scores.items()}
    family_weights = statistics.by_family(weights[None], families)[0]
    shares = {
        "accuracy": lambda table: (table["decision"] == table["label"]).to_numpy(float),
        "auc": statistics.auc_shares,
    }
    intervals, tests = pd.DataFrame(index=names), []
    for metric, of_samples in shares.items():
        values = np.stack([np.mean([of_samples(table) for table in seeds], axis=0) for seeds in scores.values()])
        sums = statistics.by_family(values * weights, families)
        draws = statistics.resampled(sums, family_weights) * (1 if len(family_weights) > 1 else np.nan)
        intervals[f"{metric}_low"], intervals[f"{metric}_high"] = statistics.interval(draws.clip(0, 1))
        if len(names) < 2 or np.isnan(sums).any():
            continue
        first, second = np.array(list(combinations(range(len(names)), 2))).T
        differences = sums[first] - sums[second]
        p_values = np.array([statistics.paired_p(each, family_weights) for each in differences])
        columns = (
            *(metric, np.take(names, first), np.take(names, second), differences.sum(1) / family_weights.sum()),
            *(*statistics.interval(draws[first] - draws[second]), p_values, statistics.holm(p_values)),
        )
        tests.append(pd.DataFrame(dict(zip(TEST_COLUMNS, columns, strict=True))))
    return intervals, pd.concat(tests, ignore_index=True) if tests else pd.DataFrame(columns=TEST_COLUMNS)
