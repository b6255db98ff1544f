"""What each kind of table runs, and how it shows the outcome."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import ttest_rel

from kinverify.comparison import Comparison, System, compare_systems
from kinverify.comparison.statistics import holm
from kinverify.comparison.summary import MEAN
from kinverify.data import Dataset, Groups, derived
from kinverify.errors import require
from kinverify.evaluation import measure
from kinverify.evaluation.workers import Described
from kinverify.experiments.config import Table
from kinverify.experiments.store import Store
from kinverify.methods import Method, fit_model
from kinverify.reports import plots
from kinverify.reports.comparisons import Published, accuracy_document, as_cells, p_value, percents, roc_plot
from kinverify.reports.documents import Document, Sheet

NEGATIVE_POOL = 12_000
MOST_OF_A_KIND = 1000
NEGATIVE_SETS = 10
FAMILIES_SHOWN = 4


@dataclass(frozen=True)
class Job:
    """One table on one data set."""

    table: Table
    data: Dataset
    store: Store
    stem: str  # of its plots' files

    @property
    def title(self) -> str:
        return f"{self.table.caption}, on {self.data.name}"

    def compare(self, data: Dataset) -> Comparison:
        return compare_systems(self.store.systems(self.table.variants, data))

    def published(self, comparison: Comparison) -> Published | None:
        """The papers' figures for this data set. If the table cites another one alone, those, marked as such."""
        cited, relations = self.table.published, set(comparison.relations.index.unique("relation"))
        real = self.data.benchmark and not comparison.systems[0].runs[0].summary["generated"]
        same = [each for each in cited if real and each.data == self.data.name]
        shown = same or (cited if len({each.data for each in cited}) == 1 else [])
        if not shown:
            return None
        figures = pd.concat([each.fractions for each in shown])
        whole = set(figures.columns) - {MEAN} <= relations
        figures = figures[[name for name in figures if name in relations or (name == MEAN and (whole or not same))]]
        note = f"Published, and not measured here: {'; '.join(each.source for each in shown)}."
        if same:
            return Published(figures, "published", note)
        return Published(figures, "published, not comparable:", f"{note} Those figures are on {shown[0].data}.")


def _accuracies(job: Job, data: Dataset) -> Document:
    comparison = job.compare(data)
    document = accuracy_document(comparison, job.title, job.published(comparison))
    if job.table.sweep is None:
        document.sheets[0].plots.update(roc_plot(comparison, f"{job.stem}-roc"))
        return document
    lines = pd.DataFrame({each.name: each.line for each in job.table.variants}, ["variant", "value"]).T
    figures = comparison.relations.reset_index().join(lines, on="method")
    document.sheets[0].plots[job.stem] = plots.sweep_lines(figures, job.table.sweep)
    return document


def accuracy(job: Job) -> Document:
    return _accuracies(job, job.data)


def other_triples(job: Job) -> Document:
    return _accuracies(job, derived.other_parents(job.data))


def cross_photo(job: Job) -> Document:
    table = job.data.table
    named = [column for column in ("father_photo", "mother_photo") if {column, "child_photo"} <= set(table)]
    shared = table[named].eq(table.get("child_photo", ""), axis=0).any(axis=1) & (table.get("child_photo", "") != "")
    require(
        not shared.any() and job.data.name != "TSKinFace",
        f"{job.data.name} has parents and children from one photograph; give Family101, or a table without such rows",
    )
    document = accuracy(job)
    if not named:
        document.sheets[0].notes.append("The data names no photographs, so relatives may still share one.")
    return document


def _with_scores(systems: list[System], change: Callable[[pd.DataFrame], pd.DataFrame]) -> list[System]:
    return [replace(each, runs=[replace(run, scores=change(run.scores)) for run in each.runs]) for each in systems]


def hard_negatives(job: Job) -> Document:
    """The first variant sorts the last fold's negatives into easy and hard, and all are measured on as many of each."""
    systems = job.store.systems(job.table.variants, *derived.last_fold_with_many_negatives(job.data, NEGATIVE_POOL))
    judged, random = systems[0].runs[0].scores, np.random.default_rng(0)
    kinds = [np.flatnonzero((judged["label"] == 0) & (judged["decision"] == decision)) for decision in (0, 1)]
    count = min(MOST_OF_A_KIND, *map(len, kinds))
    require(count, f"{systems[0].name} judges all the negatives of {job.data.name} alike; use more or harder families")
    rows = np.concatenate([random.choice(kind, count, replace=False) for kind in kinds])
    sets = {"relation": np.repeat(["easy", "hard"], count), "fold": np.tile(np.arange(count) % NEGATIVE_SETS + 1, 2)}
    comparison = compare_systems(_with_scores(systems, lambda scores: scores.iloc[rows].assign(**sets)))
    accepted = pd.Series(
        {
            each.name: np.mean([run.scores["decision"][judged["label"] == 1].mean() for run in each.runs])
            for each in systems
        }
    )
    document = accuracy_document(comparison, job.title, job.published(comparison), {"kin accepted": percents(accepted)})
    document.data["table"]["kin_accepted"] = document.data["table"]["method"].map(accepted)
    whole_fold = {each.name: [run.scores for run in each.runs] for each in systems}
    document.sheets[0].plots[f"{job.stem}-roc"] = plots.roc_overlay(whole_fold)
    document.sheets[0].notes.append(
        f"Models are trained on all folds but the last. Of its negatives, {count} that {systems[0].name} rejects "
        f"are easy and {count} that it accepts are hard, in ten sets that stand in for folds. A method that rejects "
        "everyone would score 100, so the share of the fold's kin that each accepts stands beside."
    )
    return document


def pair_or_triple(job: Job) -> Document:
    triples, pairs = job.compare(job.data), job.compare(derived.lone_parents(job.data))
    lone = {
        triple: [parent + derived.child_letter(triple) for parent in "FM"]
        for triple in triples.relations.index.unique("relation")
    }
    order = [(name, each) for name in triples.scores for triple, own in lone.items() for each in (triple, *own)]
    both = replace(triples, relations=pd.concat([triples.relations, pairs.relations]).loc[order])
    document = accuracy_document(both, job.title, job.published(both), with_mean=False)
    document.sheets[0].plots.update(roc_plot(triples, f"{job.stem}-roc") | roc_plot(pairs, f"{job.stem}-pairs-roc"))
    document.extend(_second_parent_tests(job, triples, pairs, lone))
    return document


def _fold_accuracies(seeds: list[pd.DataFrame]) -> dict[str, np.ndarray]:
    relations = [measure(scores)["relations"] for scores in seeds]
    return {name: np.mean([each[name]["fold_accuracies"] for each in relations], axis=0) for name in relations[0]}


def _second_parent_tests(job: Job, triples: Comparison, pairs: Comparison, lone: dict[str, list[str]]) -> Document:
    """The paper's t-tests, paired by fold."""
    starred = {name: stars for each in job.table.published for name, stars in each.starred.items()}
    rows = []
    for name in triples.scores:
        folds = _fold_accuracies(triples.scores[name]) | _fold_accuracies(pairs.scores[name])
        for triple, pair in ((triple, pair) for triple, own in lone.items() for pair in own):
            gains = folds[triple] - folds[pair]
            p = ttest_rel(folds[triple], folds[pair]).pvalue if np.ptp(gains) > 1e-9 else np.nan
            paper = ("yes" if pair in starred[name] else "no") if name in starred and job.data.benchmark else None
            rows.append((name, triple, pair, gains.mean(), p, paper))
    tests = pd.DataFrame(rows, columns=["method", "triple", "pair", "gain", "p", "published_significant"])
    tests["p_holm"] = holm(tests["p"].to_numpy())
    cells = tests[["method", "triple", "pair"]].assign(gain=percents(tests["gain"]), p=tests["p"].map(p_value))
    cells["p after Holm"], cells["published p < 0.05"] = tests["p_holm"].map(p_value), tests["published_significant"]
    note = "Points of accuracy that a triple has over a pair, with t-tests paired by fold."
    sheet = Sheet(f"The gain from the second parent, on {job.data.name}", cells.dropna(axis=1, how="all"), [note])
    return Document([sheet], {"t-tests": tests})


def _priors_by_round(
    groups: Groups, seed: int, trainer: dict[str, Any], device: torch.device, method: Method, described: Described
) -> list[np.ndarray]:
    from kinverify.training import PriorHistory, Stages

    history = PriorHistory()
    fit_model(
        method.to(device), described.faces.to(device), groups, Stages(trainer | {"callbacks": [history]}), seed, ""
    )
    return [priors.mean(0).numpy() for priors in history.fathers]


def prior_history(job: Job) -> Document:
    """One fit of the first variant on all the data. It shows training, and measures nothing."""
    method, workers, groups = job.table.variants[0].method, job.store.workers, job.data.groups
    work = partial(_priors_by_round, groups, job.store.seeds[0], workers.task_trainer)
    rounds = workers.submit(work, workers.share(method), workers.describe(job.data, method)).result()
    require(rounds, f"{job.table.variants[0].name} learns no priors; use a TriSubject of the form rsbm")
    by_round = np.stack(rounds)[:, groups.labels == 1]
    kin = pd.DataFrame(by_round, range(1, len(by_round) + 1), job.data.table["family"][groups.labels == 1])
    priors = kin.loc[:, ~kin.columns.duplicated()].iloc[:, :FAMILIES_SHOWN].add_prefix("family ")
    figures = priors.assign(**{"mean of all kin": kin.mean(axis=1), "their spread": kin.std(axis=1)})
    cells = as_cells({name: percents(column) for name, column in figures.items()}, figures.index, "round")
    note = "The prior on the father in percent, as a mean over the patches, for the first families of the data."
    sheet = Sheet(job.title, cells, [note], {job.stem: plots.prior_lines(priors)})
    return Document([sheet], {"priors": figures.rename_axis(index="round", columns=None).reset_index()})


TASKS = {
    "accuracy": accuracy,
    "cross-photo": cross_photo,
    "pair-or-triple": pair_or_triple,
    "other-triples": other_triples,
    "hard-negatives": hard_negatives,
    "prior-history": prior_history,
}
