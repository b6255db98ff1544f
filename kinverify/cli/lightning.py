"""The `LightningCLI` behind every subcommand that trains, or that is given a config, loggers or callbacks."""

import warnings
from argparse import SUPPRESS
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from kinverify import presets
from kinverify.cli.arguments import PATHS, TRAINING, Request, add_run_arguments, pointing_to_help
from kinverify.errors import InputError, require
from kinverify.methods import Method
from kinverify.parsing import OneLineParser, check_filled, check_parts
from kinverify.text import typed_path
from kinverify.training.stages import TRAINER_DEFAULTS, quiet_lightning


class Parser(OneLineParser, LightningArgumentParser):
    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> Namespace:
        """Reads a config in whatever encoding it was saved."""
        settings = {key: value for key, value in presets.read_config(path).items() if value is not None}
        check_parts(settings.get("model"), "model")
        for section, _, name in (key.rpartition(".") for key in (*PATHS, "out")):
            holder = settings.get(section) if section else settings
            if isinstance(holder, dict) and isinstance(holder.get(name), str) and holder[name]:
                holder[name] = str(typed_path(holder[name]))
        with chdir(Path(path).parent):  # a config names other configs relative to itself
            return self.parse_string(yaml.safe_dump(settings), "", *args, **kwargs)


class CommandLine(LightningCLI):
    """Parses and instantiates. It builds no `Trainer`, since each stage of each fold needs a fresh one."""

    def __init__(self, command: str, description: str, args: list[str]) -> None:
        self.command = command
        super().__init__(
            args=args,
            run=False,
            seed_everything_default=0,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_class=Parser,
            parser_kwargs={"prog": f"kinverify {command}", "description": description, "dump_header": None},
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_run_arguments(parser, self.command)
        # A default of None would make the type a union, and bury each mistake in a list of failed alternatives.
        parser.add_subclass_arguments(
            Method, "model", fail_untyped=False, required=self.command in TRAINING, default=SUPPRESS
        )
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})

    def _set_seed(self) -> None:
        seed = self.config.seed_everything
        require(seed is not None and 0 <= seed < 1 << 32, f"seed_everything must be a whole number from 0, not {seed}")
        super()._set_seed()

    def instantiate_classes(self) -> None:
        check_filled(self.config.get("model"), "model")
        try:
            self.config_init = self.parser.instantiate(self.config)
        except (TypeError, ValueError, ImportError, MisconfigurationException) as error:
            raise InputError(f"a setting is wrong: {error}") from error


def parse_with_lightning(command: str, description: str, args: Sequence[str]) -> Request:
    args = _with_preset_files(args)
    # A method would inherit the like-named settings of a default preset, so one is added only where none is named.
    if command in TRAINING and not _names_method(args):
        args = ["--config", str(presets.find_config(presets.DEFAULTS[command])), *args]
    with quiet_lightning(), pointing_to_help(command):
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        cli = CommandLine(command, description, args)
    return Request.of(cli.parser, cli.config, cli.config_init)


def _names_method(args: Sequence[str]) -> bool:
    """Whether a class is named before any of a method's settings is given."""
    for word, value in zip(args, [*args[1:], ""], strict=True):
        option, _, attached = word.partition("=")
        if option in ("-c", "--config") and value and (model := presets.read_config(value).get("model")):
            return not isinstance(model, dict) or "class_path" in model
        if option.startswith("--model"):
            given = attached or value
            return option in ("--model", "--model.class_path") and ("class_path" in given or "{" not in given)
    return False


def _with_preset_files(args: Sequence[str]) -> list[str]:
    words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--config=") else [arg])]
    return [
        str(presets.find_config(word)) if before in ("-c", "--config") else word
        for before, word in zip(["", *words], words, strict=False)
    ]
