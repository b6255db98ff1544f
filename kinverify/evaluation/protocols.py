"""Which samples train a model, and which it is tested on."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from kinverify.data import Dataset, Groups
from kinverify.data.column_checks import check_shared_columns
from kinverify.data.dataset import Indices
from kinverify.data.photographs import framed_alike, prepare_labelled_faces, training_framing
from kinverify.data.splits import for_training
from kinverify.errors import require
from kinverify.evaluation.holdout import Part, suited
from kinverify.evaluation.outcome import Outcome, timed
from kinverify.evaluation.published import published
from kinverify.evaluation.result import Result, summarise
from kinverify.evaluation.workers import Described, Task, Workers
from kinverify.features import Backbone
from kinverify.methods import DescribedFaces, Method, Model, fit_model
from kinverify.methods.fitting import Validation
from kinverify.methods.model import hash_family_names
from kinverify.methods.parts import display_name
from kinverify.photos.duplicates import PerceptualHashes
from kinverify.progress import track

if TYPE_CHECKING:
    from kinverify.training import Stages

POOLED = "pooled"


@dataclass(frozen=True)
class Protocol:
    """Cross-validation on `data`, or a test on `test_data` at the threshold of `val_data` or else of `data`."""

    data: Dataset
    test_data: Dataset | None
    val_data: Dataset | None
    pool: bool

    @classmethod
    def of(
        cls, data: Dataset, test_data: Dataset | None, val_data: Dataset | None, pool: bool, device: torch.device
    ) -> "Protocol":
        """Relations are pooled unless the other data have every relation of `test_data`."""
        require(
            test_data or not val_data,
            "cross-validation sets its own thresholds; give test data too, or no validation data",
        )
        check_shared_columns(data, test_data, val_data)
        data, (test_data, val_data) = framed_alike(for_training(data), test_data, val_data, device=device)
        lacking = test_data and any(set(test_data.relations) - set(each.relations) for each in (data, val_data) if each)
        return cls(data, test_data, val_data, bool(pool or data.fiw or lacking))

    @property
    def tested(self) -> Dataset:
        return self.test_data or self.data

    @property
    def datasets(self) -> list[Dataset]:
        return [each for each in (self.data, self.test_data, self.val_data) if each]

    def tests(self) -> list["Test"]:
        """One for each model: a fold of a relation, or with `test_data` a whole relation."""
        parts = [(POOLED, np.arange(len(self.tested)))] if self.pool else self.tested.rows_by_relation()
        if self.test_data:
            return [Test(name, name, rows) for name, rows in parts]
        folds, tests = self.data.groups.folds, []
        for name, rows in parts:
            own = np.unique(folds[rows])
            require(
                len(own) > 1, f"relation {name!r} of {self.data.name} has one fold; cross-validation needs two or more"
            )
            tests += [Test(f"{name}/fold{fold}", name, rows[folds[rows] == fold]) for fold in own]
        return tests

    def training(self, test: "Test", parts: Sequence[Part]) -> tuple[Groups, int, Validation | None]:
        """The samples that may train the model of `test`, how many more were left out, and its validation."""
        trained, *others = parts
        groups, own = self.data.groups, (self.data.relations == test.relation).to_numpy() | self.pool
        if self.test_data:
            usable = trained.apart_from(*others)
        else:
            groups = trained.faces.identify_copies(groups)
            own[test.rows], usable = False, groups.apart_from(groups[test.rows])
        validation = others[1].validation(None if self.pool else test.relation, others[0]) if self.val_data else None
        return groups[own & usable], int((own & ~usable).sum()), validation

    def result(self, method: Method, outcomes: Sequence[Outcome], tried: Sequence[Method] = ()) -> Result:
        """`tried` are the variants of `method` among which the models were chosen, if any."""
        data, further = self.data, _further_data(tried or [method], self.data)
        setting = ", with ".join(["relations pooled" if self.pool else "one model a relation", *further])
        if self.test_data:
            calibrated = "probability" in outcomes[-1].answers
            threshold = f", threshold from {self.val_data.name}" if self.val_data and not calibrated else ""
            return summarise(
                method, self.test_data, outcomes, f"cross-dataset, {setting}{threshold}", None, self.datasets
            )
        restricted = "" if self.pool or further else "image-restricted, "
        comparable = data.benchmark and not outcomes[0].generated and data.embeddings is None
        name = f"{data.table['fold'].nunique()}-fold cross-validation, {restricted}{setting}"
        return summarise(
            method, data, outcomes, name, published(data.name, display_name(method)) if comparable else None
        )


@dataclass(frozen=True)
class Test:
    """The samples that one model is tested on."""

    name: str
    relation: str
    rows: Indices


@dataclass(frozen=True)
class Training:
    """What all the models of a run share."""

    protocol: Protocol
    method: Method
    stages: "Stages"
    seed: int
    with_figures: bool


def _fit_and_test(test: Test, first: bool, device: torch.device, run: Training, *described: Described) -> Outcome:
    protocol, stages = run.protocol, run.stages.recorded_apart(test.name)
    parts = [Part(data, each.faces.to(device)) for data, each in zip(protocol.datasets, described, strict=True)]
    seconds = {"describe": first * sum(each.seconds for each in described)}
    groups, left_out, validation = protocol.training(test, parts)
    with timed(seconds, "fit"):
        method, name = run.method.to(device).eval(), protocol.data.name
        model = fit_model(method, parts[0].faces, groups, stages, run.seed, name, validation, run.with_figures)
    data, faces = protocol.tested, parts[bool(protocol.test_data)].faces
    outcome = Outcome.of(model, faces, data.groups[test.rows], test.rows, test.relation, data.couples, seconds)
    return replace(outcome, left_out=left_out, stages=[asdict(report) for report in stages.reports])


class Evaluation:
    """One method under one protocol. Making it checks the settings and hands its tasks to `workers`."""

    def __init__(
        self,
        method: Method,
        protocol: Protocol,
        seed: int,
        workers: Workers,
        resume: Path | None = None,
        name: str = "",
        with_figures: bool = False,
    ) -> None:
        self.method, self.protocol, tests = suited(method, *protocol.datasets), protocol, protocol.tests()
        stages = workers.stages(method, resume)
        run = workers.share(Training(protocol, self.method, stages.under(name) if name else stages, seed, with_figures))
        described = [workers.describe(data, self.method) for data in protocol.datasets]
        self.tasks: list[Task[Outcome]] = [
            workers.submit(partial(_fit_and_test, test, test is tests[0]), run, *described) for test in tests
        ]

    def outcomes(self) -> list[Outcome]:
        """It can be called once, since it lets go of the tasks and their descriptors."""
        tasks, self.tasks = self.tasks, []
        return [task.result() for task in track(tasks, "Fitting folds")]

    def result(self) -> Result:
        return self.protocol.result(self.method, self.outcomes())


def fit_all(
    method: Method, data: Dataset, val_data: Dataset | None, stages: "Stages", device: torch.device, seed: int
) -> Model:
    """One model for all relations, from all of `data` that is not in `val_data`."""
    method, data = suited(method, data, val_data), for_training(data)
    check_shared_columns(data, val_data)
    framing = training_framing(data, device)
    data, (val_data,) = framed_alike(data, val_data, device=device, framing=framing)
    trained = Part(data, DescribedFaces.of(data, method, device))
    held_out = Part(val_data, DescribedFaces.of(val_data, method, device)) if val_data else None
    validation = held_out.validation() if held_out else None
    model = fit_model(
        method,
        trained.faces,
        data.groups[trained.apart_from(held_out)],
        stages,
        seed,
        data.name,
        validation,
        with_figures=True,
    )
    parts = [part for part in (trained, held_out) if part]
    model.family_hashes = hash_family_names(sorted({name for part in parts for name in part.data.named_families}))
    if signatures := [part.faces.signatures for part in parts if part.faces.signatures]:
        model.perceptual_hashes = PerceptualHashes.from_signatures(reduce(add, signatures))
    model.training |= {"framing": framing and framing.to_plain(), "detector": data.detector}
    if reason := model.training["uncalibrated"]:
        warnings.warn(f"this model gives scores and no verdict, since {reason}", stacklevel=3)
    return model


def measure_model(model: Model, data: Dataset) -> Result:
    """Score labelled data with a fitted model, at its training threshold.

    Samples that it was trained on are excluded, unless that leaves no kin or no non-kin.
    """
    seconds: dict[str, float] = {}
    with timed(seconds, "describe"):
        data = prepare_labelled_faces(data, model.framing, model.device)
        faces = model.describe(data, colour=True)
    is_trained, groups = model.find_trained_rows(data, faces), data.groups
    trained_count, protocol = int(is_trained.sum()), "a fitted model at its training threshold"
    is_excluding = trained_count > 0 and len(np.unique(groups.labels[~is_trained])) == 2
    if is_excluding:
        data, groups = data.subset(~is_trained), groups[~is_trained]
    elif trained_count:
        protocol += ", on its training data"
        warnings.warn(
            f"{trained_count} of {len(data)} samples have a face that the model was trained on, or its family, "
            "so these are training figures; test on other families, or use evaluate",
            stacklevel=2,
        )
    outcome = Outcome.of(model, faces, groups, np.arange(len(data)), "model", data.couples, seconds)
    result = summarise(model.method, data, [outcome], protocol)
    counts = {"seen_in_training": trained_count, "left_out_of_testing": trained_count * is_excluding}
    return replace(result, summary=result.summary | counts)


def _further_data(methods: Sequence[Method], data: Dataset) -> list[str]:
    """What they learn from besides the listed samples."""
    negatives = ["further negatives among the training faces"] * any(method.further_negatives for method in methods)
    if data.embeddings is not None:
        return [*negatives, "precomputed embeddings"]
    origins = (part.origin for method in methods for part in method.modules() if isinstance(part, Backbone))
    return [*negatives, *(f"the backbone {origin}" for origin in dict.fromkeys(origins) if origin)]
