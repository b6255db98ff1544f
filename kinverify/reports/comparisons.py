"""A comparison as sheets."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from kinverify.comparison import Comparison
from kinverify.comparison.groups import RATES
from kinverify.comparison.summary import MEAN
from kinverify.errors import first_few
from kinverify.reports import plots
from kinverify.reports.documents import Document, Sheet
from kinverify.reports.text import cautions, percent, with_error

MOST_TESTS_SHOWN = 30
UNITS = "Figures are percentages, and ± is the standard error over folds."
LEGEND = (
    "Intervals resample families. p is from a paired test of accuracy against the best method, with families as its "
    "units and Holm's correction for all pairs of methods."
)
TEST_THRESHOLD = "The test threshold is picked on each test fold, and serves only to compare with papers that do so."


@dataclass(frozen=True)
class Published:
    """Figures to show beside the measured ones: fractions by method and by relation or `mean`."""

    figures: pd.DataFrame
    heading: str
    note: str


def p_value(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def percents(fractions: pd.Series) -> pd.Series:
    return fractions.dropna().map(percent)


def with_errors(rows: pd.DataFrame) -> pd.Series:
    return pd.Series(map(with_error, rows["accuracy"], rows["standard_error"], strict=True), rows.index)


def _spans(low: pd.Series, high: pd.Series) -> pd.Series:
    return percents(low).astype(str) + " to " + percents(high).astype(str)


def as_cells(columns: dict[str, pd.Series], rows: pd.Index, first: str = "method") -> pd.DataFrame:
    """A table of the columns that have any value."""
    cells = pd.DataFrame({name: column.reindex(rows) for name, column in columns.items()}, index=rows)
    return cells.dropna(axis=1, how="all").rename_axis(first).reset_index()


def _against_best(comparison: Comparison) -> pd.Series:
    best, tests = comparison.table["accuracy"].idxmax(), comparison.tests[comparison.tests["metric"] == "accuracy"]
    cells = {
        second if first == best else first: p_value(p)
        for first, second, p in tests[["first", "second", "p_holm"]].to_numpy()
        if best in (first, second)
    }
    return pd.Series(cells | ({best: "best"} if cells else {}), dtype=object)


def run_notes(comparison: Comparison) -> list[str]:
    """Each protocol and caution once, with the methods that it concerns unless that is all of them."""
    concerned: dict[str, dict[str, None]] = defaultdict(dict)
    for system in comparison.systems:
        for run in system.runs:
            own = (
                [f"Protocol: {run.summary['protocol']}.", *cautions(run.summary)]
                if run.summary
                else ["Scores from a table. Without a decision column, each fold has the threshold of the other folds."]
            )
            if comparison.table["auc_high"][system.name] < 0.5:
                own.append("The AUC is below chance. If the scores are distances, negate them.")
            for note in own:
                concerned[note][system.name] = None
    everyone = len(comparison.systems)
    return [note if len(names) == everyone else f"{note} ({first_few(names, 40)})" for note, names in concerned.items()]


def accuracy_document(
    comparison: Comparison,
    title: str,
    published: Published | None = None,
    extra: dict[str, pd.Series] | None = None,
    with_mean: bool = True,
) -> Document:
    """One sheet of accuracies, without plots. Methods that are only published come last."""
    table, relations = comparison.table, comparison.relations
    names = relations.index.unique("relation")
    columns = {name: with_errors(relations.xs(name, level="relation")) for name in names if len(names) > 1}
    notes = [UNITS]
    if with_mean:
        is_pooled = len(names) > 1 and comparison.pool_relations
        relation_means = relations["accuracy"].groupby(level="method").mean()
        columns |= {
            "all samples" if is_pooled else MEAN if len(names) > 1 else "accuracy": with_errors(table),
            "mean of relations": percents(relation_means) if is_pooled else pd.Series(),
            "95% interval": _spans(table["accuracy_low"], table["accuracy_high"]),
            "seeds": table["seeds"].astype(str) if table["seeds"].max() > 1 else pd.Series(),
            "spread over seeds": percents(table["seed_spread"]),
            "p": _against_best(comparison),
            "AUC": percents(table["auc"]),
            "test threshold": percents(table["test_threshold"]),
        }
        notes += [LEGEND, *([TEST_THRESHOLD] if table["test_threshold"].notna().any() else [])]
    columns |= extra or {}
    means = [table.reset_index().assign(relation=MEAN)] if with_mean else []
    figures, rows = pd.concat([relations.reset_index(), *means], ignore_index=True), table.index
    if published is not None:
        columns |= {f"{published.heading} {name}": percents(each) for name, each in published.figures.items()}
        rows = rows.union(published.figures.index, sort=False)
        theirs = published.figures.stack().dropna().rename_axis(["method", "relation"]).rename(published.heading)
        figures = figures.set_index(["method", "relation"])
        figures = figures.reindex(figures.index.union(theirs.index, sort=False)).join(theirs).reset_index()
        notes.append(published.note)
    sheet = Sheet(title, as_cells(columns, rows), notes + run_notes(comparison))
    return Document([sheet], {"table": figures} | ({"tests": comparison.tests} if with_mean else {}))


def _tests_sheet(tests: pd.DataFrame) -> Sheet:
    shown = tests.sort_values("p", kind="stable")[:MOST_TESTS_SHOWN].sort_index()
    columns = {
        "minus": shown["second"],
        "in": shown["metric"].replace("auc", "AUC"),
        "difference": percents(shown["difference"]),
        "95% interval": _spans(shown["low"], shown["high"]),
        "p": shown["p"].map(p_value),
        "p after Holm": shown["p_holm"].map(p_value),
    }
    notes = ["The intervals are not corrected for multiple comparisons."]
    if len(shown) < len(tests):
        notes.append(f"These are the {len(shown)} clearest of {len(tests)} tests; tests.csv has them all.")
    return Sheet("Paired tests", pd.DataFrame({"method": shown["first"], **columns}), notes)


def _groups_sheet(groups: pd.DataFrame, by: str) -> Sheet:
    columns = {
        "method": groups["method"],
        f"by {by}": groups["group"],
        "threshold": groups["threshold"].map("{:.6g}".format),
    }
    for rate, label in RATES.items():
        kind, outcome = ("kin", "rejected") if label else ("non-kin", "accepted")
        columns[kind] = groups[kind.replace("-", "_")].astype(str)
        columns[f"{kind} {outcome}"] = percents(groups[rate])
        columns[f"95% interval, {outcome}"] = _spans(groups[f"{rate}_low"], groups[f"{rate}_high"])
    note = (
        "All groups of a run share one threshold; several seeds show their mean. Unless you gave it, it is where that "
        "run's two error rates are equal on these very samples, so read the gaps between groups, not the level."
    )
    return Sheet(f"Error rates by {by}, in percent", pd.DataFrame(columns), [note])


def comparison_document(comparison: Comparison) -> Document:
    """The table, the ROC curves, the tests and any breakdown. Its `save(folder)` writes them."""
    samples = len(next(iter(comparison.scores.values()))[0])
    document = accuracy_document(comparison, f"Accuracy on {samples} samples")
    document.sheets[0].plots.update(roc_plot(comparison, "roc"))
    if len(comparison.tests):
        document.sheets.append(_tests_sheet(comparison.tests))
    if comparison.groups is not None:
        document.extend(Document([_groups_sheet(comparison.groups, str(comparison.by))], {"groups": comparison.groups}))
    return document


def roc_plot(comparison: Comparison, name: str) -> dict[str, Figure]:
    """The overlaid curves under `name`, or nothing if no fold has both classes."""
    return {name: plots.roc_overlay(comparison.scores)} if comparison.table["auc"].notna().any() else {}
