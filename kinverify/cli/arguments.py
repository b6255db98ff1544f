"""The arguments of the subcommands, and a parser for calls that need nothing from Lightning."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace

from kinverify.cli.data_settings import DataSettings
from kinverify.errors import InputError, require
from kinverify.methods import Method
from kinverify.outputs import OutputDirectory
from kinverify.parsing import OneLineParser, check_arguments

EVALUATING = ("evaluate", "sweep")
TRAINING = (*EVALUATING, "fit")
SCORING = ("validate", "test", "predict")
PATHS = (
    "data.root",
    "data.images",
    "data.test_root",
    "data.test_images",
    "data.val_root",
    "data.val_images",
    "data.embeddings",
    "data.detector_weights",
    "ckpt_path",
)


@dataclass
class Request:
    """A parsed command line."""

    data: DataSettings
    out: Path
    overwrite: bool
    ckpt_path: str | None
    seed: int
    method: Method | None
    trainer: dict[str, Any]
    config: str  # YAML that repeats the run from any folder
    scheduler: str | None
    grid: dict[str, Any] | None
    input_paths: list[str]

    @property
    def output(self) -> OutputDirectory:
        return OutputDirectory(self.out, "run", self.overwrite, self.input_paths)

    @classmethod
    def of(cls, parser: ArgumentParser, config: Namespace, built: Namespace) -> "Request":
        require(config.out, "--out is missing; say where to write")
        check_arguments(DataSettings, vars(config.data), "data")
        repeatable = config.clone()
        for key in PATHS:
            if repeatable.get(key):
                repeatable[key] = str(Path(repeatable[key]).expanduser().absolute())
        settings = yaml.safe_load(parser.dump(repeatable, skip_unset=False))
        for key in ("out", "overwrite", "scheduler"):
            settings.pop(key, None)
        return cls(
            built.data,
            Path(config.out).expanduser(),
            config.overwrite,
            config.get("ckpt_path"),
            int(config.seed_everything),
            built.get("model"),
            dict(vars(built.trainer)),
            yaml.safe_dump(settings, sort_keys=False),
            config.get("scheduler"),
            config.get("grid"),
            [os.fspath(path) for path in (*map(config.get, PATHS), *(config.get("config") or ())) if path],
        )


@contextmanager
def pointing_to_help(command: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}; see `kinverify {command} --help`") from error


def add_run_arguments(parser: ArgumentParser, command: str) -> None:
    parser.add_class_arguments(DataSettings, "data")
    if command in EVALUATING:
        parser.add_argument("--scheduler", type=str | None, help="A Dask scheduler, whose workers then fit the folds.")
    if command == "sweep":
        about = "The model's settings and their values, as in --grid.trace_weight '[0.1, 0.5]'. It can be repeated."
        parser.add_argument("--grid", type=dict[str, Any], default={}, help=about)
    if command in SCORING:
        parser.add_argument("--ckpt_path", type=str | None, help="The model.ckpt that fit wrote.")
    parser.add_argument(
        "--out", type=str | None, help="The table to write." if command == "export" else "The run's folder."
    )
    parser.add_argument("--overwrite", type=bool, nargs="?", const=True, default=False, help="Replace a finished run.")


def needs_lightning(command: str, args: Sequence[str]) -> bool:
    plain = r"--(data\.\w+|out|overwrite|ckpt_path|seed_everything|trainer\.(accelerator|devices))(=.*)?"
    return command in TRAINING or not all(re.fullmatch(plain, arg) for arg in args if arg.startswith("-"))


def parse_plainly(command: str, args: Sequence[str]) -> Request:
    parser = OneLineParser(prog=f"kinverify {command}")
    parser.add_argument("--seed_everything", type=bool | int, default=0)
    parser.add_argument("--trainer.accelerator", type=str, default="auto")
    parser.add_argument("--trainer.devices", type=list[int] | int | str, default=1)
    add_run_arguments(parser, command)
    with pointing_to_help(command):
        config = parser.parse_args(args)
    return Request.of(parser, config, parser.instantiate(config))
