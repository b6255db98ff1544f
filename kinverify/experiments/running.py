"""The one runner: every table of an experiment on every data set."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kinverify.comparison.summary import MEAN
from kinverify.data import Dataset
from kinverify.data.photographs import framed_alike
from kinverify.data.splits import for_training
from kinverify.errors import require
from kinverify.evaluation.workers import Workers
from kinverify.experiments.config import DataSource, Experiment, Table, file_name
from kinverify.experiments.store import Store
from kinverify.experiments.tasks import TASKS, Job
from kinverify.outputs import EXPERIMENT_FILE, OutputDirectory
from kinverify.reports.comparisons import TEST_THRESHOLD, as_cells, percents, with_errors
from kinverify.reports.documents import Document, Sheet


def run_experiment(
    experiment: Experiment,
    sources: Sequence[Dataset | DataSource],
    out: Path,
    seeds: Sequence[int] | None,
    workers: Workers,
    overwrite: bool,
) -> Document:
    """`sources` and `seeds`, if given, replace the experiment's own."""
    seeds = list(experiment.seeds if seeds is None else seeds)
    require(
        seeds and all(type(seed) is int and 0 <= seed < 1 << 32 for seed in seeds) and len(set(seeds)) == len(seeds),
        f"the seeds must be different whole numbers from 0, not {seeds}",
    )
    folder = out / file_name(experiment.name)
    # The runs stay, so an experiment may always replace its own tables.
    output = OutputDirectory(folder, "comparison", overwrite or (folder / EXPERIMENT_FILE).is_file())
    output.check_files(dict.fromkeys([EXPERIMENT_FILE, "table.md", "table.csv", "table.tex"]))
    store, document = Store(out, seeds, workers), Document()
    datasets = [
        framed_alike(data, device=workers.device)[0] for data in _datasets(experiment, sources or experiment.data)
    ]
    jobs = [_jobs(table, datasets, store) for table in experiment.tables]  # a misfit is refused before any run
    for table, own_jobs in zip(experiment.tables, jobs, strict=True):
        document.extend(_run_table(table, own_jobs), table=table.name)

    files = document.files()
    runs = [path.relative_to(out).as_posix() for path in store.used]
    record = json.dumps({"files": list(files), "runs": runs, "made": store.made}, indent=2).encode()
    output.write_files({EXPERIMENT_FILE: record, **files})
    return document


def _run_table(table: Table, jobs: list[Job]) -> Document:
    document = Document() if jobs else _published_alone(table)
    for job in jobs:
        document.extend(TASKS[table.task](job), data=job.data.name)
    if len(jobs) > 1 and table.task == "accuracy":
        document.sheets.insert(0, _overview(table, document.data["table"]))
    document.sheets[0].notes.extend(table.notes)
    return document


def _datasets(experiment: Experiment, sources: Sequence[Dataset | DataSource]) -> list[Dataset]:
    """Of several data sets in one folder, those of the kind that the experiment needs."""
    require(sources, "--data.root is missing; name a data set's folder or a CSV table, or list them under data")
    datasets: list[Dataset] = []
    for source in sources:
        found = [source] if isinstance(source, Dataset) else source.load()
        suited = [data for data in found if experiment.needs in (None, "triples" if len(data.roles) == 3 else "pairs")]
        require(suited, f"{experiment.name} needs {experiment.needs}, which {found[0].name} lacks; name other data")
        require(found[0].embeddings is None, "an experiment reads images; use evaluate and compare for embeddings")
        datasets += map(for_training, suited)
    counts = Counter(data.name for data in datasets)
    return [
        data if counts[data.name] == 1 else replace(data, name=f"{data.name} ({number})", benchmark=False)
        for number, data in enumerate(datasets, start=1)
    ]


def _jobs(table: Table, datasets: list[Dataset], store: Store) -> list[Job]:
    jobs = []
    for number, data in enumerate(datasets if table.variants else [], start=1):
        require(table.task == "accuracy" or len(data.roles) == 3, f"{table.task} needs triples; {data.name} has pairs")
        kept = data.only(table.relation) if table.relation is not None and data.relations.nunique() > 1 else data
        jobs.append(Job(table, kept, store, file_name(table.name) + (f"-{number}" if len(datasets) > 1 else "")))
    return jobs


def _overview(table: Table, figures: pd.DataFrame) -> Sheet:
    """The variants by the data sets."""
    means, columns = figures[(figures["relation"] == MEAN) & figures["accuracy"].notna()], {}
    for name, rows in means.set_index("method").groupby("data", sort=False):
        columns[name] = with_errors(rows)
        columns[f"{name}, spread over seeds"] = percents(rows["seed_spread"])
        columns[f"{name}, test threshold"] = percents(rows["test_threshold"])
        columns[f"{name}, published"] = percents(rows.get("published", pd.Series()))
    notes = [
        "Accuracy in percent, with its standard error over folds. Each data set has its own table below.",
        TEST_THRESHOLD,
    ]
    return Sheet(table.caption, as_cells(columns, pd.Index(means["method"].unique())), notes)


def _published_alone(table: Table) -> Document:
    figures = pd.concat([each.fractions for each in table.published]).rename_axis("method")
    columns = {f"published {name}": percents(column).groupby(level=0).first() for name, column in figures.items()}
    notes = [f"Published, and not measured here: {each.source}, on {each.data}." for each in table.published]
    rows = figures.rename_axis(columns="relation").stack().dropna().rename("published").reset_index()
    return Document([Sheet(table.caption, as_cells(columns, figures.index.unique()), notes)], {"table": rows})
