"""Nested cross-validation: each model takes the point of a grid that validated best on its own training data."""

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from operator import methodcaller
from pathlib import Path

import numpy as np

from kinverify.errors import ConstantModelError
from kinverify.evaluation import Result
from kinverify.evaluation.holdout import suited
from kinverify.evaluation.outcome import Outcome, total_seconds
from kinverify.evaluation.protocols import Evaluation, Protocol
from kinverify.evaluation.workers import Workers
from kinverify.experiments.grid import Point
from kinverify.experiments.keys import data_key, run_key
from kinverify.files import write_whole
from kinverify.methods import Method
from kinverify.methods.parts import display_name, to_plain
from kinverify.methods.sharing import descriptor_key
from kinverify.progress import track


def run_sweep(
    method: Method, points: Sequence[Point], protocol: Protocol, seed: int, workers: Workers, resume: Path | None
) -> Result:
    by_point, tests = _outcomes(points, protocol, seed, workers, resume), protocol.tests()
    validation = np.full((len(points), len(tests)), -np.inf)
    for aucs, outcomes in zip(validation, by_point, strict=True):
        aucs[: len(outcomes)] = [outcome.training["validation_auc"] for outcome in outcomes]
    chosen, best = validation.argmax(0), int(validation.mean(1).argmax())
    sweep = {
        "points": [
            {
                "settings": point.settings,
                "validation_auc": float(aucs.mean()) if by_point[index] else None,
                "chosen": int((chosen == index).sum()),
            }
            for index, (point, aucs) in enumerate(zip(points, validation, strict=True))
        ],
        "chosen": {test.name: int(index) for test, index in zip(tests, chosen, strict=True)},
        "best": best,
        "best_model": to_plain(points[best].method),
    }
    tried = [point.method for point in points]
    result = protocol.result(method, [by_point[index][place] for place, index in enumerate(chosen)], tried)
    changes = {
        "method": f"{display_name(method)} with a sweep",
        "settings": None,
        "protocol": f"{result.summary['protocol']}, settings chosen among {len(points)} by validation",
        "seconds": total_seconds([outcome for outcomes in by_point for outcome in outcomes]),
        "sweep": sweep,
    }
    return replace(result, summary=result.summary | changes)


def _outcomes(
    points: Sequence[Point], protocol: Protocol, seed: int, workers: Workers, resume: Path | None
) -> list[list[Outcome]]:
    """For each point, those of every test, or none if its model is constant. `resume` keeps the finished points."""
    methods = [suited(point.method, *protocol.datasets).to(workers.device) for point in points]
    paths = []
    if resume:
        shared = [*map(data_key, protocol.datasets)], protocol.pool, seed, workers.device_type()
        paths = [resume / f"{run_key(method, workers.trainer, shared)}.json" for method in methods]
    found = [*map(_read, paths)] or [[] for _ in points]
    missing = [index for index, outcomes in enumerate(found) if not outcomes]
    evaluations = {
        index: Evaluation(points[index].method, protocol, seed, workers, resume, f"point{index + 1}", with_figures=True)
        for index in sorted(missing, key=lambda index: descriptor_key(methods[index]))
    }
    for index, evaluation in track([*evaluations.items()], "Points of the grid"):
        try:
            found[index] = evaluation.outcomes()
        except ConstantModelError as error:
            if not any(found) and index == list(evaluations)[-1]:
                raise
            warnings.warn(f"point {index + 1} of the grid is skipped: {error}", stacklevel=2)
            continue
        if resume:
            write_whole(paths[index], json.dumps([*map(asdict, found[index])], default=methodcaller("tolist")).encode())
    return found


def _read(path: Path) -> list[Outcome]:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return [Outcome(**fields) for fields in json.loads(path.read_bytes())]
    return []
