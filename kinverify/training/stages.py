"""Runs each solver under a fresh Lightning `Trainer` that has the user's settings, loggers and callbacks."""

import logging
import signal
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.utilities import registry
from lightning_fabric.utilities.exceptions import MisconfigurationException
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import (
    Checkpoint,
    ModelCheckpoint,
    ModelSummary,
    ProgressBar,
    StochasticWeightAveraging,
)
from pytorch_lightning.utilities.exceptions import SIGTERMException

from kinverify.devices import ONE_DEVICE, choose_devices
from kinverify.errors import ConvergenceWarning, InputError, require, suggestion
from kinverify.progress import counter
from kinverify.training.solver import Solver

TRAINER_DEFAULTS = {"devices": 1, "max_epochs": 200, "logger": False, "log_every_n_steps": 1}
LIGHTNING_PACKAGES = "pytorch_lightning", "lightning_fabric"
STAGE_METRICS = "/objective", "/residual", "/round"  # each is logged during its own stage alone
FIXED = {
    "precision": (32, "32", "32-true"),
    "strategy": ("auto",),
    "accumulate_grad_batches": (1,),
    "gradient_clip_val": (0,),
    "overfit_batches": (0,),
}
FIXED_FOR_NETWORKS = {
    "precision": (*FIXED["precision"], "16-mixed", "bf16-mixed"),
    "strategy": (
        "auto",
        "ddp",
        "ddp_spawn",
        "ddp_find_unused_parameters_true",
        "ddp_spawn_find_unused_parameters_true",
    ),
}
DIVERGED = "diverged to NaN; lower its learning rate, or look for extreme values in the settings and descriptors"
# Each is off unless the user sets it or passes a callback of its kind.
SWITCHES = {
    "enable_checkpointing": Checkpoint,
    "enable_progress_bar": ProgressBar,
    "enable_model_summary": ModelSummary,
}
# Every new `Trainer` would search the installed packages for callbacks again, which takes longer than a small stage.
if "entry_points" in vars(registry):
    vars(registry)["entry_points"] = cache(vars(registry)["entry_points"])


@dataclass(frozen=True)
class StageReport:
    name: str
    steps: int
    residual: float
    converged: bool
    seconds: float


class Stage(LightningModule):
    """One batch of problems. An epoch is one optimizer step on all the data, which the solver holds."""

    def __init__(self, solver: Solver, name: str, advance: Callable[[], None]) -> None:
        super().__init__()
        self.solver, self.model, self.name, self.advance = solver, solver.model, name, advance

    def train_dataloader(self) -> list[int]:
        return [0]

    def configure_optimizers(self) -> Solver:
        return self.solver

    def training_step(self, batch: int) -> None:
        """No loss to return: the solver takes its own gradients."""

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        with torch.no_grad():
            self.solver.threshold()
        if not self.trainer.loggers and not vars(self.trainer)["callbacks"]:
            return
        for metric, value in (("objective", self.solver.objective.mean()), ("residual", self.solver.residual.max())):
            self.log(f"{self.name}/{metric}", value, batch_size=1)
            self.log(metric, value, batch_size=1, logger=False, prog_bar=True)

    def on_train_epoch_end(self) -> None:
        self.advance()
        require(not self.solver.objective.isnan().any(), f"{self.name} {DIVERGED}")
        check_monitored_metrics(self.trainer)
        self.trainer.should_stop |= self.solver.converged


class Stages:
    """What a method uses to run its iterative stages, and the record of how each ended.

    Args:
        trainer: Keyword arguments for every stage's `Trainer`. The device is that of the solver's data.
        mini_batches: Whether the stages train a network, to which precision, clipping and accumulation apply.
        resume: A folder in which such stages keep their progress.
    """

    def __init__(
        self, trainer: Mapping[str, Any] | None = None, mini_batches: bool = False, resume: str | Path | None = None
    ) -> None:
        given = {key: value for key, value in (trainer or {}).items() if value is not None}
        known = signature(Trainer).parameters
        for name in given:
            require(name in known, f"Lightning's Trainer has no setting {name!r}{suggestion(name, known)}; remove it")
        self.settings: dict[str, Any] = TRAINER_DEFAULTS | given
        self.resume = Path(resume).expanduser() if resume else None
        self.processes = len(choose_devices(given)) if str(self.settings["devices"]) != "1" else 1
        require(mini_batches or self.processes == 1, ONE_DEVICE)
        reason = (
            "a network, which trains alone or under ddp"
            if mini_batches
            else "solvers that see all the data at full precision"
        )
        for setting, allowed in (FIXED_FOR_NETWORKS if mini_batches else FIXED).items():
            require(
                setting not in given or given[setting] in allowed,
                f"trainer.{setting} does not apply to {reason}; leave it unset",
            )
        callbacks = self.settings.pop("callbacks", [])
        self.callbacks: list[Callback] = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        self.resets = [_resetter(callback) for callback in self.callbacks]
        for switch, kind in SWITCHES.items():
            self.settings.setdefault(switch, any(isinstance(callback, kind) for callback in self.callbacks))
        self.prefix = ""
        self.reports: list[StageReport] = []

    def under(self, name: str) -> "Stages":
        """The same settings and record, with `name/` before each stage's name."""
        nested = copy(self)
        nested.prefix = f"{self.prefix}{name}/"
        return nested

    def recorded_apart(self, name: str) -> "Stages":
        """The same as `under`, with a record of its own."""
        nested = self.under(name)
        nested.reports = []
        return nested

    def for_mask(self, index: int) -> "Stages":
        """For the model of one of `Groups.training_masks`: all but the first are inner ones."""
        return self.under(f"inner{index}") if index else self

    def trainer(self, device: torch.device, callbacks: Sequence[Callback] = (), **changes: Any) -> Trainer:
        placement: dict[str, Any] = {
            "accelerator": device.type,
            "devices": 1 if device.index is None else [device.index],
            "strategy": "auto",
        }
        # Inside a SLURM or MPI job, Lightning would take the job's other tasks for its own processes.
        own_environment: dict[str, Any] = {"plugins": [LightningEnvironment()]}
        try:
            trainer = Trainer(
                **own_environment | self.settings | placement | changes, callbacks=[*callbacks, *self.callbacks]
            )
        except (MisconfigurationException, TypeError, ValueError, ImportError) as error:
            raise InputError(f"Lightning refuses the trainer settings: {error}") from error
        self.settings["logger"] = trainer.loggers or False  # `True` would start a new version for every stage
        return trainer

    def fresh_trainer(self, device: torch.device, callbacks: Sequence[Callback], **changes: Any) -> Trainer:
        """For a new stage, with the user's callbacks as they first were."""
        for reset in self.resets:
            reset()
        return self.trainer(device, callbacks, **changes)

    def log(self, metrics: dict[str, float], device: torch.device) -> None:
        with quiet_lightning():
            for logger in self.trainer(device).loggers:
                logger.log_metrics(metrics, step=0)
                logger.finalize("success")

    def solve(self, solver: Solver, name: str, callbacks: Sequence[Callback] = ()) -> None:
        """Step `solver` until it converges or the trainer stops it, which draws a `ConvergenceWarning`."""
        name, started = self.prefix + name, time.perf_counter()
        with quiet_lightning(), counter(f"{name}, steps") as advance:
            trainer = self.fresh_trainer(solver.device, callbacks)
            stage = Stage(solver, name, advance)
            run_fit(trainer, stage)
        # A trainer is full of reference cycles, and would keep the solver's data until some later collection.
        trainer.optimizers = []
        del stage.solver
        require(trainer.global_step, "the trainer's settings allow no step; allow at least one")
        solver.model.to(solver.device)  # Lightning leaves it on the CPU
        residual = float(solver.residual.max())
        self.reports.append(
            StageReport(name, trainer.global_step, residual, solver.converged, time.perf_counter() - started)
        )
        if not solver.converged:
            message = (
                f"{name} did not converge: its residual is {residual:.1e} after {trainer.global_step} steps, "
                f"against a tolerance of {solver.tolerance:.1e}; raise trainer.max_epochs"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)


def check_monitored_metrics(trainer: Trainer) -> None:
    """Lightning only warns about a `ModelCheckpoint` whose metric is missing, and then saves nothing."""
    logged_names = sorted(trainer.callback_metrics)
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.monitor:
            require(
                callback.monitor in (*logged_names, "epoch", "step") or callback.monitor.endswith(STAGE_METRICS),
                f"ModelCheckpoint monitors {callback.monitor!r}, which is not logged; use one of {logged_names}",
            )


@contextmanager
def report_setting_errors() -> Iterator[None]:
    """Convert an exception that Lightning itself raises to an `InputError`. Others keep their traceback."""
    try:
        yield
    except Exception as error:  # Lightning raises many built-in types for a wrong setting
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in LIGHTNING_PACKAGES or isinstance(error, OSError | MemoryError):
            raise
        raise InputError(f"Lightning refuses the trainer settings: {error}") from error


def run_fit(trainer: Trainer, module: LightningModule, resumed: Path | None = None) -> None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with report_setting_errors():
            trainer.fit(module, ckpt_path=resumed, weights_only=True)
    except SIGTERMException:  # Lightning would exit with status 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)  # Lightning leaves the process deaf to Ctrl-C
        raise KeyboardInterrupt from None


def _resetter(callback: Callback) -> Callable[[], None]:
    """Returns `callback` to its present state: early stopping must not carry one stage's best value into the next."""
    if isinstance(callback, ModelCheckpoint | StochasticWeightAveraging):  # `load_state_dict` cannot reset these
        attributes = deepcopy(vars(callback))
        return lambda: vars(callback).update(deepcopy(attributes))
    state = deepcopy(callback.state_dict())
    return lambda: callback.load_state_dict(deepcopy(state)) if state else None


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hold back the banners and the advice on mini-batches that Lightning would repeat for every stage."""
    loggers = [logging.getLogger(name) for name in LIGHTNING_PACKAGES]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=PossibleUserWarning):
            warnings.filterwarnings("ignore", "`training_step` returned `None`|.*LeafSpec|.*exists and is not empty")
            warnings.filterwarnings("ignore", "Starting from v1.9.0, `tensorboardX`")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
