"""A GPU for machines without one.

It computes on the CPU, but keeps CUDA's rules on which tensors may meet, and rounds convolutions as cuDNN may.
"""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kinverify.devices import seeded
from kinverify.training import Stages

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
ACROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as", "_parse_to"}
WAITING = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "unique", "nonzero", "equal"}


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(tensor):
    tensor.untyped_storage().on_gpu = True
    return tensor


def _as_tf32(tensor):
    """Rounded to ten binary places of the mantissa, with the gradient passed through."""
    rounded = ((tensor.detach().view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)
    return tensor + (rounded - tensor.detach())


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


class PretendGPU(TorchFunctionMode):
    """`waits` counts the calls at which the host would wait for the device."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        given = args[:1] if name == "__deepcopy__" else _tensors(args, kwargs)
        on_gpu = any(map(_on_gpu, given))
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu", "is_cuda"):
            return {"device": GPU if on_gpu else CPU, "is_cpu": not on_gpu, "is_cuda": on_gpu}[
                function.__self__.__name__
            ]
        if name in ("to", "cpu"):
            return self._move(*args, **kwargs) if name == "to" else self._move(args[0], CPU)
        if kwargs.get("device") is not None:
            made = function(*args, **kwargs | {"device": CPU})
            if torch.device(kwargs["device"]).type == "cuda":
                return made if _on_gpu(made) else _placed(made.detach().clone().requires_grad_(made.requires_grad))
            return made.clone() if _on_gpu(made) else made
        if not on_gpu or name in ACROSS_DEVICES:
            return function(*args, **kwargs)
        self._check(name, args, kwargs, given)
        if name == "conv2d" and args[0].dtype == torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32":
            args = *map(_as_tf32, args[:2]), *args[2:]
        self.waits.update([name] * (name in WAITING or name == "numpy"))
        return tree_map_only(Tensor, _placed, made) if _tensors(made := function(*args, **kwargs)) else made

    def _move(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            device, dtype = GPU if _on_gpu(args[0]) else CPU, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        to_gpu = _on_gpu(tensor) if device is None else device.type == "cuda"
        self.waits.update(["cpu"] * (_on_gpu(tensor) and not to_gpu))
        layout = kwargs.get("memory_format", torch.preserve_format)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != _on_gpu(tensor), memory_format=layout)
        return _placed(moved) if to_gpu else moved

    def _check(self, name, args, kwargs, given):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("a tensor on the GPU cannot become an array")
        if name in ("__getitem__", "__setitem__") and _on_gpu(args[0]):
            plain = all(isinstance(each, slice | int | type(...)) for each in tree_leaves(args[1]))
            given = [] if plain else _tensors(args[2:])  # the indices may be on the CPU
        written = name.endswith("_") and not name.endswith("__") and not _on_gpu(given[0])
        if written or any(each.ndim and not _on_gpu(each) for each in given):
            raise RuntimeError(f"{name} got tensors on both the GPU and the CPU")


@contextmanager
def pretend_gpu(free_bytes=8 << 30):
    """kinverify's calls choose it. Lightning runs as on a CPU, but moves its module as it would for a GPU."""
    trainer = Stages.trainer
    with pytest.MonkeyPatch.context() as patch, PretendGPU() as gpu:
        for module in ("api", "evaluation.workers"):
            patch.setattr(f"kinverify.{module}.choose_devices", lambda _: [GPU])
        patch.setattr("kinverify.api.choose_device", lambda _: GPU)
        patch.setattr("kinverify.methods.fitting.seeded", lambda seed, _: seeded(seed, CPU))
        patch.setattr(Stages, "trainer", lambda self, _, *rest, **more: trainer(self, CPU, *rest, **more))
        patch.setattr(SingleDeviceStrategy, "model_to_device", lambda self: self.model.to(GPU))
        patch.setattr(torch.cuda, "get_device_name", lambda _: "pretend GPU")
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (free_bytes, free_bytes))
        for name in ("memory_reserved", "memory_allocated"):
            patch.setattr(torch.cuda, name, lambda _: 0)
        yield gpu
