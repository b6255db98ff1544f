"""The subcommands that look at many runs at once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kinverify.cli.plain import PlainParser
from kinverify.outputs import OutputDirectory


def compare(description: str, args: Sequence[str]) -> None:
    parser = PlainParser("compare", description)
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="a run's folder, or an exported table with a score column"
    )
    parser.add_argument("--by", metavar="COLUMN", help="break the error rates down by this column, at one threshold")
    parser.add_argument("--threshold", type=float, help="that threshold (default: each run's equal-error one)")
    parser.add_argument(
        "--out", type=Path, help="a folder for the ROC curves, and the tables as Markdown, CSV and LaTeX"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier comparison")
    options = parser.parse_intermixed_args(args)
    if options.out:
        OutputDirectory(options.out.expanduser(), "comparison", options.overwrite).check_files({"table.md": None})
    from kinverify import api, reports

    document = reports.comparison_document(api.compare(options.runs, by=options.by, threshold=options.threshold))
    if options.out:
        document.save(options.out, options.overwrite)
    print(document.text())
    print(f"Tables and ROC curves: {options.out}" if options.out else "Add --out DIR for the ROC curves and the files.")


def reproduce(description: str, args: Sequence[str]) -> None:
    parser = PlainParser("reproduce", description)
    parser.add_argument("experiment", metavar="EXPERIMENT", help="a name from `kinverify list`, or your own YAML file")
    parser.add_argument(
        "--data.root", action="append", metavar="PATH", help="a data set, a folder of them, or a table; may be repeated"
    )
    parser.add_argument("--data.images", metavar="DIR", help="where a table's relative paths start")
    parser.add_argument("--data.seed", type=int, metavar="N", help="draws folds and negatives (default: 0)")
    parser.add_argument("--data.relation", metavar="NAME", help="keep this relation alone")
    parser.add_argument("--out", type=Path, required=True, help="the folder; the same command resumes in it")
    parser.add_argument(
        "--seed_everything", type=int, action="append", metavar="N", help="a training seed; may be repeated"
    )
    parser.add_argument("--trainer.accelerator", metavar="NAME", help="cpu or cuda (default: CUDA if there is any)")
    parser.add_argument("--trainer.devices", metavar="LIST", help="such as [1] for the second GPU")
    parser.add_argument("--trainer.max_epochs", type=int, metavar="N", help="the most steps of a stage")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers then fit the folds")
    parser.add_argument("--overwrite", action="store_true", help="replace a comparison in the experiment's folder")
    options = parser.parse_args(args)
    data, trainer = (
        {
            key.removeprefix(group): value
            for key, value in vars(options).items()
            if key.startswith(group) and value is not None
        }
        for group in ("data.", "trainer.")
    )
    from kinverify.evaluation.workers import open_workers
    from kinverify.experiments import DataSource, read_experiment, run_experiment
    from kinverify.experiments.config import file_name

    experiment, out = read_experiment(options.experiment), options.out.expanduser()
    sources = [replace(source, **data) for source in [*map(DataSource, data.pop("root", []))] or experiment.data]
    with open_workers(options.scheduler, trainer, many_runs=True) as workers:
        print(run_experiment(experiment, sources, out, options.seed_everything, workers, options.overwrite).text())
    print(f"Tables and plots: {out / file_name(experiment.name)}")
