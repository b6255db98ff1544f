"""The checkpoint file: tensors and plain data in torch's format, under a version number."""

import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kinverify.errors import InputError, require

FORMAT_KEY = "kinverify_format"
FORMAT = 1


def checkpoint_bytes(contents: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({FORMAT_KEY: FORMAT, **contents}, buffer)
    return buffer.getvalue()


def read_checkpoint(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"{path} is not a file; name a model.ckpt that `kinverify fit` wrote")
    refusal = f"{path} is not a kinverify checkpoint, or is damaged; name a model.ckpt that `kinverify fit` wrote"
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            require(archive.testzip() is None, refusal)  # torch itself ignores the checksums
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # foreign bytes fail in ways that torch does not list
        raise InputError(refusal) from error
    require(isinstance(saved, dict) and isinstance(saved.get(FORMAT_KEY), int), refusal)
    require(saved[FORMAT_KEY] <= FORMAT, f"{path} has format {saved[FORMAT_KEY]}, from a newer kinverify; upgrade")
    return dict(saved)


def load_state(module: nn.Module, state: dict[str, Tensor]) -> None:
    """`load_state_dict` for a module whose empty tensors take their shapes from the state."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        if tensor.numel() == 0:
            tensor.data = torch.empty_like(state[name])
    module.load_state_dict(state)
