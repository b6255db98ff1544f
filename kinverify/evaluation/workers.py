"""Where an evaluation's tasks run: in this process, or on a Dask cluster."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import torch

from kinverify.data import Dataset
from kinverify.devices import choose_devices
from kinverify.errors import InputError, require
from kinverify.evaluation.outcome import timed
from kinverify.methods import DescribedFaces, Method
from kinverify.methods.sharing import SharedFaces, descriptor_key
from kinverify.progress import say
from kinverify.remote import Packed, hold, run_task
from kinverify.version import __version__

if TYPE_CHECKING:
    from distributed import Client

    from kinverify.training import Stages

CONNECTION_SECONDS = 20


@dataclass(frozen=True)
class Task[Value]:
    result: Callable[[], Value]
    future: Any = None


@dataclass(frozen=True)
class Described:
    faces: DescribedFaces
    seconds: float

    def __sizeof__(self) -> int:
        return self.faces.__sizeof__()


def _describe(read: Callable[..., DescribedFaces], device: torch.device, data: Dataset, method: Method) -> Described:
    seconds: dict[str, float] = {}
    with timed(seconds, "describe"):
        faces = read(data, method, device)
    return Described(faces, seconds["describe"])


def _movable(data: Dataset, method: Method, device: torch.device) -> DescribedFaces:
    return DescribedFaces.of(data, method, device, colour=True).to(torch.device("cpu"))


class Workers:
    """Runs each task in this process, when its result is first asked for.

    Args:
        trainer: The user's settings.
        many_runs: Whether runs may share descriptors.

    Attributes:
        device: For the work that stays with the caller.
    """

    def __init__(self, trainer: Mapping[str, Any] | None, many_runs: bool = False) -> None:
        self.trainer, self.device = dict(trainer or {}), choose_devices(trainer)[0]
        self.kept_stages: dict[tuple[bool, Path | None], Stages] = {}
        self.read = SharedFaces().of if many_runs else partial(DescribedFaces.of, colour=True)

    @property
    def task_trainer(self) -> dict[str, Any]:
        """The settings as a task gets them."""
        return self.trainer

    def stages(self, method: Method, resume: Path | None) -> "Stages":
        """The runs share one, and so also the callbacks' first state and the loggers."""
        from kinverify.training import Stages

        kind = method.trains_network, resume
        if kind not in self.kept_stages:
            self.kept_stages[kind] = Stages(self.trainer, *kind)
        return self.kept_stages[kind]

    def log(self, metrics: dict[str, float], method: Method, resume: Path | None = None) -> None:
        Workers.stages(self, method, resume).log(metrics, self.device)

    def share[Value](self, value: Value) -> Task[Value]:
        return Task(lambda: value)

    def submit[Value](self, work: Callable[..., Value], *inputs: Task[Any]) -> Task[Value]:
        """`work` takes the device, and then the results of `inputs`."""
        return Task(cache(lambda: work(self.device, *(each.result() for each in inputs))))

    def describe(self, data: Dataset, method: Method) -> Task[Described]:
        return self.submit(partial(_describe, self.read), self.share(data), self.share(method))

    def device_type(self) -> str:
        return self.submit(lambda device: device.type).result()


class Cluster(Workers):
    """Hands each task to a scheduler at once. Every input is a task too, so a lost worker loses nothing for good."""

    def __init__(self, client: "Client", trainer: Mapping[str, Any] | None, many_runs: bool) -> None:
        given = dict(trainer or {})
        require(
            str(given.get("devices", 1)) in ("1", "auto"),
            "with a scheduler each worker takes one device of its own; leave out --trainer.devices",
        )
        super().__init__(given | {"accelerator": "cpu"})
        self.trainer = given | {"devices": 1}
        self.client, self.many_runs, self.placement = client, many_runs, {"accelerator": given.get("accelerator")}
        self.described: WeakValueDictionary[tuple[int, str], Task[Described]] = WeakValueDictionary()
        self.said: set[str] = set()
        self.submitted = 0

    @property
    def task_trainer(self) -> dict[str, Any]:
        """The loggers stay in this process, or many would write to one log."""
        return self.trainer | {"logger": False}

    def stages(self, method: Method, resume: Path | None) -> "Stages":
        from kinverify.training import Stages

        return Stages(self.task_trainer, method.trains_network, resume and resume.absolute())

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.submitted += 1
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, pure=False, priority=-self.submitted)

    def share[Value](self, value: Value) -> Task[Value]:
        return Task(lambda: value, self._submit(hold, _packed(value)))

    def submit[Value](self, work: Callable[..., Value], *inputs: Task[Any]) -> Task[Value]:
        future = self._submit(run_task, __version__, self.placement, _packed(work), *(each.future for each in inputs))
        return Task(partial(self._result, future, inputs), future)

    def describe(self, data: Dataset, method: Method) -> Task[Described]:
        key = id(data), descriptor_key(method.eval()) if self.many_runs else ""
        task = self.described.get(key) or self.submit(
            partial(_describe, _movable), self.share(data), self.share(method)
        )
        self.described[key] = task
        return task

    def _result(self, future: Any, inputs: tuple[Task[Any], ...]) -> Any:
        """`inputs` are held so that the scheduler keeps them, for other tasks that may share them."""
        from distributed import KilledWorker

        try:
            done = future.result()
        except KilledWorker:
            raise InputError("one task has ended several workers in turn; give each worker more memory") from None
        except CancelledError:
            raise InputError("the scheduler dropped the work, or has gone; check it, and run this again") from None
        except ImportError as error:
            raise InputError(f"a worker lacks a module ({error}); give every worker this environment") from None
        for message, category in done.cautions:
            if message not in self.said:
                self.said.add(message)
                warnings.warn(message, category, stacklevel=2)
        return done.value


def _packed(value: object) -> Packed:
    import cloudpickle

    try:
        return Packed(cloudpickle.dumps(value))
    except Exception as error:  # an object's own code decides what it raises
        raise InputError(f"the method or a callback cannot be sent to a worker ({error}); make it picklable") from error


@contextmanager
def _connect(address: str) -> Iterator["Client"]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: `pip install distributed`") from None
    try:
        client = Client(address, timeout=CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r} ({error}); give tcp://HOST:PORT") from None
    log = logging.getLogger("distributed.client")  # it prints tracebacks for what `Cluster` reports in a line
    with ExitStack() as stack:
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        yield stack.enter_context(client)


@contextmanager
def open_workers(
    scheduler: "str | Client | None", trainer: Mapping[str, Any] | None, many_runs: bool = False
) -> Iterator[Workers]:
    """A client that the caller made stays open."""
    if not scheduler:
        yield Workers(trainer, many_runs)
        return
    with ExitStack() as stack:
        client = scheduler if hasattr(scheduler, "submit") else stack.enter_context(_connect(scheduler))
        assert not isinstance(client, str)
        if not client.nthreads():
            say("The scheduler has no worker yet; waiting for one.")
        yield Cluster(client, trainer, many_runs)
