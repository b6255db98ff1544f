"""What each subcommand does with its arguments."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch

from kinverify import api
from kinverify.cli.arguments import EVALUATING, TRAINING, Request, needs_lightning, parse_plainly
from kinverify.data.cells import table_bytes
from kinverify.data.dataset import REASON_COLUMN
from kinverify.data.splits import for_training
from kinverify.data.submission import submission
from kinverify.data.workbooks import WORKBOOK_SUFFIXES
from kinverify.errors import require
from kinverify.files import STAGED, write_whole
from kinverify.methods import Model
from kinverify.methods.parts import to_plain
from kinverify.outputs import BEST_POINT, CONFIG_FILE, MODEL_FILE, RESULT_FILES, SUBMISSION_FILE, check_output_file

if TYPE_CHECKING:
    from kinverify.evaluation import Result

UNFINISHED = "unfinished"
OUTPUT_FILES = dict.fromkeys(["evaluate", "validate", "test"], RESULT_FILES) | {
    "sweep": (*RESULT_FILES, BEST_POINT),
    "fit": (MODEL_FILE,),
    "predict": ("scores.csv",),
}


def run(command: str, description: str, args: Sequence[str]) -> None:
    if needs_lightning(command, args):
        from kinverify.cli.lightning import parse_with_lightning

        request = parse_with_lightning(command, description, args)
    else:
        request = parse_plainly(command, args)
    require(
        command in EVALUATING or not request.data.test_root, "--data.test_root is for evaluate and sweep; leave it out"
    )
    require(command in TRAINING or not request.data.val_root, "--data.val_root is for fit and evaluate; leave it out")
    if command == "export":
        is_workbook = request.out.suffix.lower() in WORKBOOK_SUFFIXES
        require(not is_workbook, f"--out is {request.out}, but export writes CSV; use the suffix .csv")
        check_output_file(request.out, request.overwrite, request.input_paths)
    else:
        request.output.check_files(dict.fromkeys(OUTPUT_FILES[command]) | {CONFIG_FILE: request.config.encode()})
    if command in ("validate", "test"):
        return _measure(request, command)
    if command in EVALUATING:
        return _evaluate(request)
    return {"fit": _fit, "predict": _predict, "export": _export}[command](request)


def _evaluate(request: Request) -> None:
    assert request.method is not None
    data, test_data = request.data.load(), request.data.load_test()
    with _training(request) as options:
        options |= {"test_data": test_data, "pool": request.data.pool, "scheduler": request.scheduler}
        if request.grid is None:
            _report(api.evaluate(request.method, data, **options), request)
        else:
            _report(api.sweep(request.method, data, request.grid, **options), request)


def _fit(request: Request) -> None:
    assert request.method is not None
    to_plain(request.method)  # a method that cannot be saved fails now, not after training
    with _training(request) as options:
        model = api.fit(request.method, request.data.load(), **options)
        request.output.write_files({CONFIG_FILE: request.config.encode(), MODEL_FILE: model.to_bytes()})
    generated = " of generated faces" if model.training["generated"] else ""
    print(f"Fitted on {model.training['samples']} samples{generated}: {request.out / MODEL_FILE}")
    if model.training["detector"]:
        print(f"The faces were found by {model.training['detector']}.")
    print("It gives probabilities and verdicts." if model.training["verdicts"] else "It gives scores and no verdict.")


@contextmanager
def _training(request: Request) -> Iterator[dict[str, Any]]:
    """The arguments that `fit` and `evaluate` share. Their progress is kept until the run is written."""
    progress = request.out / UNFINISHED
    yield {
        "val_data": request.data.load_validation(),
        "seed": request.seed,
        "trainer": request.trainer,
        "resume": progress,
    }
    for path in progress.glob("*"):
        if re.fullmatch(r"[0-9a-f]{16}\.(ckpt|json)", path.name) or path.suffix == STAGED:
            path.unlink()
    with suppress(OSError):
        progress.rmdir()


def _measure(request: Request, command: str) -> None:
    from kinverify.evaluation import measure_model

    model = _load_model(request)
    result = measure_model(model, request.data.load())
    _announce(command, request, model, result.scores, result.metrics("val" if command == "validate" else "test"))
    _report(result, request)


def _predict(request: Request) -> None:
    model = _load_model(request)
    data = request.data.load(questions=True)
    scores = model.predict(data)
    _announce("predict", request, model, scores, {})
    answers = {SUBMISSION_FILE: table_bytes(submission(scores, model.threshold_for(data.members)))} if data.fiw else {}
    request.output.write_files({CONFIG_FILE: request.config.encode(), **answers, "scores.csv": table_bytes(scores)})
    print(f"Scored {len(scores)} rows: {request.out / 'scores.csv'}")
    if REASON_COLUMN in scores:
        for reason, row_count in scores[REASON_COLUMN][scores["decision"].isna()].value_counts().items():
            print(f"No decision for {row_count} of them: {reason}.")
    if answers:
        print(f"In the challenge's form: {request.out / SUBMISSION_FILE}")
    if model.training["generated"]:
        print("The model was trained on generated faces, so its scores say nothing about real people.")
    meaning = (
        "A probability assumes even odds beforehand"
        if model.calibrated
        else "A decision is at the training data's threshold"
    )
    print(f"{meaning}. It is no test of parentage.")


def _export(request: Request) -> None:
    table = for_training(request.data.load()).portable_table()
    write_whole(request.out, table_bytes(table))
    print(f"Wrote {len(table)} samples: {request.out}")


def _load_model(request: Request) -> Model:
    require(request.ckpt_path, "--ckpt_path is missing; name a model.ckpt that `kinverify fit` wrote")
    named = request.method
    classes = [] if named is None else list(named.modules())
    model = api.load(str(request.ckpt_path), classes=classes, trainer=request.trainer)
    if named is not None and (shape := model.training.get("embeddings")):
        named = named.for_embeddings(*shape)
    if named is not None and to_plain(named) != to_plain(model.method):
        warnings.warn("the checkpoint's own settings apply, not those of --model or --config", stacklevel=1)
    return model


def _announce(loop: str, request: Request, model: Model, scores: pd.DataFrame, metrics: Mapping[str, float]) -> None:
    if request.trainer.get("logger") or request.trainer.get("callbacks"):
        from kinverify.training.scoring import announce

        announce(loop, torch.tensor(scores["score"].to_numpy()), metrics, request.trainer, model.device)


def _report(result: "Result", request: Request) -> None:
    from kinverify.reports import summary_text
    from kinverify.reports.run import render_run_files

    request.output.write_files(render_run_files(result, request.config))
    print(summary_text(result.summary))
    print(f"\nReport: {request.out / 'report.html'}")
    if "sweep" in result.summary:
        print(f"The best point, for fit: {request.out / BEST_POINT}")
