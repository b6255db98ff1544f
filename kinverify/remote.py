"""What a Dask worker does with a task. A scheduler imports this too, so torch loads only when a task runs."""

import os
import pickle
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from kinverify.errors import require
from kinverify.version import __version__

if TYPE_CHECKING:
    import torch

_one_task = Lock()  # torch's random state and Python's warnings belong to the whole process


@dataclass(frozen=True)
class Packed:
    """An object that the scheduler passes on unopened, and so need not be able to import."""

    pickled: bytes

    def __sizeof__(self) -> int:
        return len(self.pickled)


@dataclass(frozen=True)
class Done:
    value: Any
    cautions: list[tuple[str, type[Warning]]]

    def __sizeof__(self) -> int:
        return self.value.__sizeof__()


def hold(packed: Packed) -> Packed:
    return packed


@lru_cache(4)
def _unpacked(packed: Packed) -> Any:
    """The folds of one run thus share their method, with its backbone and its flows."""
    return pickle.loads(packed.pickled)


@cache
def _own_gpu() -> tuple[int, object]:
    """The first that no other worker on this machine has taken, and the lock that lasts as long as this one."""
    import torch

    for index in range(torch.cuda.device_count()):
        name = f"kinverify-{torch.cuda.get_device_properties(index).uuid}.lock"
        lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
        with suppress(Timeout, OSError):
            lock.acquire(blocking=False)
            return index, lock
    return os.getpid() % torch.cuda.device_count(), None


def _own_device(placement: Mapping[str, Any]) -> "torch.device":
    import torch

    from kinverify.devices import choose_device

    device = choose_device(placement)
    return torch.device("cuda", _own_gpu()[0]) if device.type == "cuda" else device


def run_task(wanted: str, placement: Mapping[str, Any], call: Packed, *inputs: Packed | Done) -> Done:
    """`call` holds a function that takes the device and then the `inputs`."""
    require(wanted == __version__, f"a worker has kinverify {__version__}, not {wanted}; install one version on all")
    import torch
    from distributed import get_worker

    with _one_task, warnings.catch_warnings(record=True) as caught:
        torch.set_num_threads(get_worker().state.nthreads)
        work: Callable[..., Any] = pickle.loads(call.pickled)
        values = (_unpacked(each) if isinstance(each, Packed) else each.value for each in inputs)
        value = work(_own_device(placement), *values)
    earlier = [caution for each in inputs if isinstance(each, Done) for caution in each.cautions]
    return Done(value, earlier + [(str(each.message), each.category) for each in caught])
