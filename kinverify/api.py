"""The calls that `import kinverify` offers."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from kinverify.data import Dataset, load_dataset
from kinverify.data.aligning import Alignment, align_folder
from kinverify.devices import ONE_DEVICE, choose_device, choose_devices
from kinverify.errors import require
from kinverify.methods import Method, Model, Ranking, Verification
from kinverify.methods.configured import as_method
from kinverify.methods.default import default_model
from kinverify.photos import FaceFinder, Finding

if TYPE_CHECKING:
    from distributed import Client
    from torch import nn

    from kinverify.comparison import Comparison
    from kinverify.evaluation import Result
    from kinverify.reports import Document

__all__ = ["align", "compare", "evaluate", "fit", "load", "load_dataset", "reproduce", "search", "sweep", "verify"]


def evaluate(
    method: str | Path | Method,
    data: Dataset | str | Path,
    *,
    test_data: Dataset | str | Path | None = None,
    val_data: Dataset | str | Path | None = None,
    pool: bool = False,
    seed: int = 0,
    trainer: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    scheduler: "str | Client | None" = None,
) -> "Result":
    """Cross-validate a method, or train it on `data` and test it on `test_data`.

    Args:
        method: A preset's name, a YAML file whose `model` section is used, or a `Method`.
        data: A dataset, or a path for `load_dataset`.
        test_data: The same, to test on instead of the folds of `data`.
        val_data: The same, to set the threshold when there is `test_data`.
        pool: Fit one model for all relations, rather than one for each.
        seed: Seeds training. The dataset's own seed has drawn the folds and negatives.
        trainer: Keyword arguments for the Lightning `Trainer` of every stage.
        resume: A folder in which a network's training is kept after each epoch, and from which it continues.
        scheduler: A Dask scheduler's address, or a client. Its workers then fit the folds.
    """
    from kinverify.evaluation.protocols import Evaluation, Protocol
    from kinverify.evaluation.workers import open_workers

    method, folder = as_method(method), Path(resume).expanduser() if resume else None
    with open_workers(scheduler, trainer) as workers:
        protocol = Protocol.of(_dataset(data), _optional(test_data), _optional(val_data), pool, workers.device)
        result = Evaluation(method, protocol, seed, workers, folder).result()
        workers.log(result.metrics("test"), method, folder)
    return result


def sweep(
    method: str | Path | Method,
    data: Dataset | str | Path,
    grid: Mapping[str, Any] | None,
    *,
    test_data: Dataset | str | Path | None = None,
    val_data: Dataset | str | Path | None = None,
    pool: bool = False,
    seed: int = 0,
    trainer: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    scheduler: "str | Client | None" = None,
) -> "Result":
    """`evaluate`, in which each model takes the point of `grid` that validates best on its own training data.

    `grid` maps the method's settings to lists of values, as in `{"neighbours": [3, 5], "descriptor.cell": [4, 8]}`.
    The result's `summary["sweep"]` has each point's validation. `resume` also keeps the points that are finished.
    """
    from kinverify.evaluation.protocols import Protocol
    from kinverify.evaluation.workers import open_workers
    from kinverify.experiments.grid import grid_points
    from kinverify.experiments.sweep import run_sweep

    method, folder = as_method(method), Path(resume).expanduser() if resume else None
    points = grid_points(method, grid)
    with open_workers(scheduler, trainer, many_runs=True) as workers:
        protocol = Protocol.of(_dataset(data), _optional(test_data), _optional(val_data), pool, workers.device)
        result = run_sweep(method, points, protocol, seed, workers, folder)
        workers.log(result.metrics("test"), method, folder)
    return result


def fit(
    method: str | Path | Method,
    data: Dataset | str | Path,
    *,
    val_data: Dataset | str | Path | None = None,
    seed: int = 0,
    trainer: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
) -> Model:
    """Fit one model on all of `data`, with its relations pooled. The arguments are those of `evaluate`."""
    from kinverify.evaluation.protocols import fit_all
    from kinverify.training import Stages

    method, held_out = as_method(method), _optional(val_data)
    return fit_all(
        method,
        _dataset(data),
        held_out,
        Stages(trainer, method.trains_network, resume),
        choose_devices(trainer)[0],
        seed,
    )


def load(
    path: str | Path | None = None,
    *,
    classes: "Iterable[type | nn.Module]" = (),
    trainer: Mapping[str, Any] | None = None,
) -> Model:
    """Open a checkpoint. It runs no code of its own.

    Args:
        path: A file that `Model.save` or `kinverify fit` wrote. None gives the default, which needs no training.
        classes: Your own classes, if the model uses any; an instance for a network that does not keep its arguments.
        trainer: Its `accelerator` and `devices` choose the device.
    """
    device, *others = choose_devices(trainer)
    model = default_model(device) if path is None else Model.load(Path(path).expanduser(), device, classes)
    require(not others or model.method.trains_network, ONE_DEVICE)  # its config may name those that it was trained on
    return model


def verify(**question: Any) -> Verification:
    """`Model.verify` with the default model, which gives a score and no verdict."""
    return load().verify(**question)


def search(gallery: str | Path, **question: Any) -> Ranking:
    """`Model.search` with the default model."""
    return load().search(gallery, **question)


def align(
    photos: str | Path,
    out: str | Path,
    *,
    model: Model | None = None,
    trainer: Mapping[str, Any] | None = None,
    **finding: Unpack[Finding],
) -> Alignment:
    """Cut every face out of a folder of photographs, and list them in `out/faces.csv`, to be filled in.

    Args:
        photos: The folder.
        out: Where the faces go. A second call adds those of new photographs, and keeps what was typed.
        model: Cut them as this model's training faces are.
        trainer: Its `accelerator` and `devices` choose the device.
        finding: `detector`, `detector_weights`, `min_face` and `cropped`, as in `FaceFinder`.
    """
    folders = Path(photos).expanduser(), Path(out).expanduser()
    return align_folder(*folders, FaceFinder(**finding), model.framing if model else None, choose_device(trainer))


def compare(
    runs: "Iterable[str | Path | Result] | Mapping[str, str | Path | Result]",
    *,
    by: str | None = None,
    threshold: float | None = None,
) -> "Comparison":
    """Compare scores on the same samples, with intervals and paired tests.

    Args:
        runs: Run folders, tables with a `score` column, or results. A mapping gives each its name.
        by: A column by whose values the error rates are broken down.
        threshold: The one threshold of that breakdown. By default each run has its equal-error threshold.
    """
    from kinverify.comparison import compare_systems, gather_systems

    return compare_systems(gather_systems(runs), by, threshold)


def reproduce(
    experiment: str | Path,
    data: Dataset | str | Path | Sequence[Dataset | str | Path] = (),
    *,
    out: str | Path,
    seeds: Sequence[int] | None = None,
    trainer: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    scheduler: "str | Client | None" = None,
) -> "Document":
    """Run what an experiment lacks in `out`, and write its tables and plots there.

    Args:
        experiment: A built-in experiment's name, or a YAML file.
        data: One or more datasets or paths, in place of those that the file lists.
        out: The folder. Experiments that share it also share their runs.
        seeds: Training seeds, in place of those that the file lists.
        trainer: Keyword arguments for the Lightning `Trainer` of every stage.
        overwrite: Replace the files of a comparison that was saved in the experiment's folder.
        scheduler: As in `evaluate`.
    """
    from kinverify.evaluation.workers import open_workers
    from kinverify.experiments import DataSource, read_experiment, run_experiment

    given = [data] if isinstance(data, Dataset | str | Path) else data
    sources = [each if isinstance(each, Dataset) else DataSource(str(each)) for each in given]
    tables = read_experiment(experiment)
    with open_workers(scheduler, trainer, many_runs=True) as workers:
        return run_experiment(tables, sources, Path(out).expanduser(), seeds, workers, overwrite)


def _dataset(data: Dataset | str | Path) -> Dataset:
    return data if isinstance(data, Dataset) else load_dataset(data)


def _optional(data: Dataset | str | Path | None) -> Dataset | None:
    return None if data is None else _dataset(data)
