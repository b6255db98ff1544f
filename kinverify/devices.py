"""The device and the random state that a run works with."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import torch

from kinverify.errors import require

ONE_DEVICE = (
    "this runs on one device; set --trainer.devices to 1, or choose a GPU with a list such as [1]. Only fine-tuning "
    "trains on several, and --scheduler spreads folds over them"
)


def choose_devices(trainer: Mapping[str, Any] | None = None) -> list[torch.device]:
    """A device for each process: one GPU if there is any, else the CPU, unless the settings say otherwise."""
    settings = trainer or {}
    accelerator, devices = settings.get("accelerator") or "auto", str(settings.get("devices", 1)).replace("None", "1")
    require(
        accelerator in ("auto", "cpu", "cuda", "gpu"), f"accelerator {accelerator!r} is not supported; use cpu or cuda"
    )
    require(settings.get("num_nodes") in (1, None), "a fit runs on one machine; --scheduler spreads folds over several")
    on_cpu = accelerator == "cpu" or (accelerator == "auto" and not torch.cuda.is_available())
    require(
        on_cpu or torch.cuda.is_available(), "CUDA was asked for, but torch finds no GPU; use --trainer.accelerator cpu"
    )
    gpus = 0 if on_cpu else torch.cuda.device_count()
    indices = _indices({"auto": "1", "-1": str(max(1, gpus))}.get(devices, devices))
    require(on_cpu or max(indices) < gpus, f"there is no GPU {max(indices)}; torch finds {gpus}")
    return [torch.device("cpu") if on_cpu else torch.device("cuda", index) for index in indices]


def _indices(devices: str) -> list[int]:
    """Lightning reads "[1]" and "1," as the device with that index, and "1" as a count."""
    if re.fullmatch(r"[1-9]\d{0,2}", devices):
        return list(range(int(devices)))
    indices = [int(index) for index in re.findall(r"\d+", devices)]
    listed = re.fullmatch(r"[\[(]?[\d, ]+[\])]?", devices) and not devices.isdigit()
    require(
        listed and 0 < len(set(indices)) == len(indices),
        f"trainer.devices must be a count, or a list of different GPUs such as [0, 1], not {devices}",
    )
    return indices


def choose_device(trainer: Mapping[str, Any] | None = None) -> torch.device:
    device, *others = choose_devices(trainer)
    require(not others, ONE_DEVICE)
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for one fit, so that it does not depend on earlier fits, and leave the caller's state as it was."""
    require(isinstance(seed, Integral) and seed >= 0, f"the seed must be a whole number from 0, not {seed}")
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(int(seed))
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(int(seed))
        yield
