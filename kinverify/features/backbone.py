"""What every network shares when it serves as a descriptor: its input, the layers that are read, its weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from kinverify.errors import InputError, first_few, require, suggestion
from kinverify.features.patches import mix_mirrored, resized, with_mirrored
from kinverify.ops.hardware import native_bfloat16

GRID = 7
MAX_SIZE = 1024
OUTPUT = ""  # the name that torch gives the network itself
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Channels = Literal["rgb", "bgr"]
Colour = tuple[float, float, float]


def _tokens(output: Any, layer: str) -> tuple[Tensor, Tensor]:
    """A layer's summary `(B, 1, dim)`, and its map `(B, dim, rows, columns)`.

    The summary is a transformer's class token, or else the mean of the map.
    """
    if isinstance(output, Mapping | Sequence):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    require(
        isinstance(output, Tensor) and 2 <= output.ndim <= 4,
        f"the backbone's {layer or 'output'} is not a batch of vectors, tokens or maps; name another layer",
    )
    output = output.to(torch.float32, copy=True)  # the next layer may work in place
    if output.ndim == 2:
        output = output[..., None, None]
    elif output.ndim == 3:
        side = math.isqrt(output.shape[1])
        grid = output[:, -(side**2) :].mT.unflatten(2, (side, side))
        if output.shape[1] > side**2:
            return output[:, :1], grid
        output = grid
    elif output.shape[1] == output.shape[2] != output.shape[3]:
        output = output.movedim(3, 1)
    return output.mean((2, 3))[:, None], output


class Backbone(nn.Module, ABC):
    """RGB faces `(B, 3, H, W)` in [0, 1] to descriptors `(B, blocks, dim)`, through a network made on first use.

    Args:
        size: The width and height that the network takes.
        layers: Submodules whose maps are read, each as a grid of at most 7 x 7 blocks.
        summaries: Submodules that give one block each. With neither list, the network's output is read.
        mirror: The share of a descriptor that comes from the mirrored face.
        low_precision: Compute in bfloat16 on a CPU that has it natively, about three times as fast.
    """

    colour = True
    channels: Channels = "rgb"
    network: nn.Module

    def __init__(
        self, size: int, layers: Sequence[str], summaries: Sequence[str], mirror: float, low_precision: bool
    ) -> None:
        super().__init__()
        require(0 < size <= MAX_SIZE, f"a backbone's size must lie from 1 to {MAX_SIZE} pixels, not {size}")
        require(0 <= mirror <= 1, "mirror must lie from 0 to 1")
        self.size, self.layers, self.summaries = size, tuple(layers), tuple(summaries)
        self.mirror, self.low_precision = mirror, low_precision
        self.register_buffer("placement", torch.empty(0, device="cpu"), persistent=False)

    @property
    @abstractmethod
    def origin(self) -> str | None:
        """The name of the pretrained network, for results, or None if it has learnt from no outside data."""

    @abstractmethod
    def normalisation(self) -> tuple[Colour, Colour]:
        """The mean and standard deviation of pixels in [0, 1], in the network's order of channels."""

    @abstractmethod
    def build(self, pretrained: bool) -> nn.Module:
        """The network. Without `pretrained` it fetches nothing, since a checkpoint's weights are about to follow."""

    @property
    def prepared(self) -> bool:
        return "network" in self._modules

    def prepare(self, pretrained: bool = True) -> "Backbone":
        if not self.prepared:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                self.network = self.build(pretrained).to(self.get_buffer("placement").device).train(self.training)
        return self

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *args: Any) -> None:
        if any(name.startswith(prefix) for name in state):
            self.prepare(pretrained=False)
        super()._load_from_state_dict(state, prefix, *args)

    def read(self, faces: Tensor) -> list[Tensor]:
        """One pass that keeps the gradient: a descriptor for each of `layers`, and then for each of `summaries`."""
        modules = dict(self.prepare().network.named_modules())
        layers, seen = self.layers if self.layers or self.summaries else (OUTPUT,), {}
        wanted = dict.fromkeys((*layers, *self.summaries))
        for name in wanted:
            known = suggestion(name, modules) or f"; it has {first_few(dict(self.network.named_children()), 12)}"
            require(name in modules, f"the backbone has no layer {name!r}{known}")
        faces = resized(faces, self.size)
        mean, std = faces.new_tensor(self.normalisation())[..., None, None]
        hooks = [
            modules[name].register_forward_hook(lambda _, __, out, name=name: seen.update({name: _tokens(out, name)}))
            for name in wanted
        ]
        try:
            self.network(((faces.flip(1) if self.channels == "bgr" else faces) - mean) / std)
        finally:
            for hook in hooks:
                hook.remove()
        require(len(seen) == len(wanted), f"the backbone never runs {first_few(wanted.keys() - seen)}; name another")
        maps = [seen[name][1] for name in layers]
        grids = [adaptive_avg_pool2d(each, (min(GRID, each.shape[2]), min(GRID, each.shape[3]))) for each in maps]
        return [*(grid.flatten(2).mT for grid in grids), *(seen[name][0] for name in self.summaries)]

    def views(self, faces: Tensor) -> list[Tensor]:
        """`read`, mixed with the mirrored faces' descriptors."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.low_precision and faces.is_cpu and native_bfloat16()):
            if not self.mirror:
                return self.read(faces)
            return [mix_mirrored(view, self.mirror) for view in self.read(with_mirrored(faces))]

    def forward(self, faces: Tensor) -> Tensor:
        return joined(self.views(faces))

    @torch.no_grad()
    def _probe(self) -> list[Tensor]:
        noise = torch.rand(1, 3, self.size, self.size, generator=torch.Generator().manual_seed(0), device="cpu")
        self.prepare().eval()
        try:
            return self.views(noise.to(self.get_buffer("placement").device))
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"the backbone cannot take colour faces of {self.size} pixels ({str(error).splitlines()[0]}); "
                "set its size"
            ) from error

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The blocks and length of each of `views`."""
        return [tuple(view.shape[1:]) for view in self._probe()]

    def identity(self) -> bytes:
        """A hash of the weights and of the descriptors of a fixed image, which any setting, code or device changes."""
        digest = blake2b(repr((self.size, self.layers, self.summaries, self.mirror)).encode(), digest_size=16)
        for tensor in (*self._probe(), *self.state_dict().values()):
            digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        return digest.digest()


def joined(views: Sequence[Tensor]) -> Tensor:
    """Several layers' blocks as one descriptor."""
    require(
        len({view.shape[-1] for view in views}) == 1,
        "this method takes one descriptor, but the backbone's layers differ in length; name one layer",
    )
    return torch.cat([*views], 1)


class ModuleBackbone(Backbone):
    """Any `nn.Module` that takes images `(B, 3, size, size)`, with the weights that it has.

    Args:
        network: It may give vectors, tokens or maps.
        size: The width and height that it takes.
        mean: Subtracted from pixels in [0, 1], in the order of `channels`.
        std: They are then divided by this.
        channels: The order that it takes.
        layers: Submodules whose maps are read, each as a grid of at most 7 x 7 blocks.
        summaries: Submodules that give one block each. With neither list, the network's output is read.
        mirror: The share of a descriptor that comes from the mirrored face.
        low_precision: Compute in bfloat16 on a CPU that has it natively.
    """

    def __init__(
        self,
        network: nn.Module,
        size: int = 224,
        mean: Colour = IMAGENET_MEAN,
        std: Colour = IMAGENET_STD,
        channels: Channels = "rgb",
        layers: tuple[str, ...] = (),
        summaries: tuple[str, ...] = (),
        mirror: float = 0.33,
        low_precision: bool = False,
    ) -> None:
        super().__init__(size, layers, summaries, mirror, low_precision)
        self.to(next((tensor.device for tensor in (*network.parameters(), *network.buffers())), "cpu"))
        check_input(mean, std, channels)
        self.network, self.mean, self.std, self.channels = network, mean, std, channels

    @property
    def origin(self) -> str:
        return type(self.network).__name__

    def normalisation(self) -> tuple[Colour, Colour]:
        return self.mean, self.std

    def build(self, pretrained: bool) -> nn.Module:
        return self.network


def check_input(mean: Colour, std: Colour, channels: Channels) -> None:
    require(len(mean) == len(std) == 3 and min(std) > 0, "mean and std need three values each, and std's above 0")
    require(max(*mean, *std) <= 1.5, "mean and std apply to pixels from 0 to 1; divide those for 0 to 255 by 255")
    require(channels in ("rgb", "bgr"), f"channels must be rgb or bgr, not {channels!r}")
