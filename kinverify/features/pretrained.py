"""The networks of timm and torchvision as backbones."""

import io
import re
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kinverify.errors import InputError, require, suggestion
from kinverify.features.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, Colour
from kinverify.features.hubs import hub_file, local_file, report_download_errors
from kinverify.progress import say

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"
PIXEL_STATISTICS = "pixel_statistics"  # buffer of shape (2, 3): the mean and the standard deviation


class NamedBackbone(Backbone):
    """A network that a library makes by its name.

    Args:
        name: Such as resnet18.
        size: The width and height of its input.
        layers: Submodules whose maps are read, each as a grid of at most 7 x 7 blocks.
        summaries: Submodules that give one block each. With neither list, the network's output is read.
        pretrained: Take its published weights rather than random ones.
        file: Take the whole network's weights from this file, and download nothing.
        mirror: The share of a descriptor that comes from the mirrored face.
        low_precision: Compute in bfloat16 on a CPU that has it natively.
    """

    def __init__(
        self,
        name: str,
        size: int = 224,
        layers: tuple[str, ...] = (),
        summaries: tuple[str, ...] = (),
        pretrained: bool = True,
        file: str | None = None,
        mirror: float = 0.33,
        low_precision: bool = True,
    ) -> None:
        super().__init__(size, layers, summaries, mirror, low_precision)
        self.name, self.pretrained, self.file = name, pretrained, file

    @property
    def origin(self) -> str | None:
        return self.name if self.pretrained or self.file else None


class TimmBackbone(NamedBackbone):
    """A network of timm, without its classifier and with its own normalisation."""

    def _published(self) -> Any:
        import timm

        # Only registered names: with a prefix, a checkpoint could make timm fetch from anywhere.
        if not timm.is_model(self.name):
            raise InputError(f"timm has no network {self.name!r}{suggestion(self.name, timm.list_models())}")
        try:
            return timm.get_pretrained_cfg(self.name) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            raise InputError(f"timm refuses {self.name!r}: {error}") from error

    def normalisation(self) -> tuple[Colour, Colour]:
        published = self._published()
        return published.mean, published.std

    def build(self, pretrained: bool) -> nn.Module:
        import timm

        published = self._published()
        options: dict[str, Any] = {"img_size": self.size} if published.fixed_input_size else {}
        if pretrained and self.origin:
            require(self.file or published.hf_hub_id, f"{self.name} has no weights on the hub; name a file")
            name = published.hf_hub_filename or "model.safetensors"
            path = local_file(self.file) if self.file else hub_file(published.hf_hub_id, name)
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(path), "custom_load": False}}
        try:
            return timm.create_model(self.name, num_classes=0, **options)
        except Exception as error:  # each format of weights fails in its own way
            raise InputError(
                f"timm cannot make {self.name} for {self.size} pixels from {self.file or 'its weights'} "
                f"({str(error).partition(chr(10))[0]}); check the size and the file"
            ) from error


class DINOv2(TimmBackbone):
    """DINOv2 (Oquab et al., 2023; Apache 2.0): the patches of an early layer and the last, and five class tokens.

    Args:
        name: timm's name for it. The small one is a download of 88 MB.
        size: The width and height of its input, a multiple of 14.
        layers: Submodules whose patch tokens are read.
        summaries: Submodules whose class token is read.
        file: Take the weights from this file, and download nothing.
        mirror: The share of a descriptor that comes from the mirrored face.
        low_precision: Compute in bfloat16 on a CPU that has it natively.
    """

    def __init__(
        self,
        name: str = DINOV2_SMALL,
        size: int = 140,
        layers: tuple[str, ...] = ("blocks.3.norm1", "norm"),
        summaries: tuple[str, ...] = ("blocks.6.norm1", "blocks.8.norm1", "blocks.9.norm1", "blocks.10.norm1", "norm"),
        file: str | None = None,
        mirror: float = 0.33,
        low_precision: bool = True,
    ) -> None:
        require(size % 14 == 0, f"DINOv2's size must be a multiple of 14, not {size}")
        super().__init__(name, size, layers, summaries, True, file, mirror, low_precision)


class TorchvisionBackbone(NamedBackbone):
    """A classifier of torchvision, without its last linear layer and with the normalisation of its default weights.

    Args:
        name: Such as resnet18.
        size: The width and height of its input. By default, the crop size of the published weights.
        layers: Submodules whose maps are read, each as a grid of at most 7 x 7 blocks.
        summaries: Submodules that give one block each. With neither list, the network's output is read.
        pretrained: Take its published weights rather than random ones.
        file: Take the whole network's weights from this file, and download nothing.
        mirror: The weight, from 0 to 1, of the horizontally flipped image's features in the average.
        low_precision: Compute in bfloat16 on a CPU that has it natively.
    """

    def __init__(
        self,
        name: str,
        size: int | None = None,
        layers: tuple[str, ...] = (),
        summaries: tuple[str, ...] = (),
        pretrained: bool = True,
        file: str | None = None,
        mirror: float = 0.33,
        low_precision: bool = True,
    ) -> None:
        size = _get_default_weights(name).transforms().crop_size[0] if size is None else size
        super().__init__(name, size, layers, summaries, pretrained, file, mirror, low_precision)

    def normalisation(self) -> tuple[Colour, Colour]:
        mean, std = self.prepare().network.get_buffer(PIXEL_STATISTICS).tolist()
        return tuple(mean), tuple(std)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        if any(name.startswith(prefix) for name in state):
            # A checkpoint without this buffer was fitted with ImageNet's statistics, whatever the network.
            state.setdefault(f"{prefix}network.{PIXEL_STATISTICS}", torch.tensor([IMAGENET_MEAN, IMAGENET_STD]))
        super()._load_from_state_dict(state, prefix, *args)

    def build(self, pretrained: bool) -> nn.Module:
        from torchvision.models import get_model

        weights = _get_default_weights(self.name)
        options: dict[str, Any] = {"image_size": self.size} if self.name.startswith("vit_") else {}
        if self.name in ("googlenet", "inception_v3"):  # one architecture, with and without the published weights
            options = {"transform_input": True, "init_weights": False, "aux_logits": True}
        if pretrained and self.pretrained and not self.file:
            network = self._download_network(weights, options)
        else:
            network = get_model(self.name, **options)
            if pretrained and self.file:
                self._load_weight_file(network, local_file(self.file))
        linear = [name for name, module in network.named_modules() if isinstance(module, nn.Linear)]
        if linear:
            network.set_submodule(linear[-1], nn.Identity())
        transform = weights.transforms()
        network.register_buffer(PIXEL_STATISTICS, torch.tensor([transform.mean, transform.std]))
        return network

    def _download_network(self, weights: Any, options: dict[str, Any]) -> nn.Module:
        from torchvision.models import get_model

        crop_size = weights.transforms().crop_size[0]
        require(
            options.get("image_size", crop_size) == crop_size,
            f"size is {self.size}, but the weights of {self.name} require {crop_size}",
        )
        if not Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name).is_file():
            say(f"Downloading the backbone {self.name} from PyTorch, once. No image leaves this machine.")
        with report_download_errors(self.name), warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.filterwarnings("ignore", "auxiliary heads")  # they are never read
            return get_model(self.name, weights=weights, progress=False, **options)

    def _load_weight_file(self, network: nn.Module, path: Path) -> None:
        try:
            state = torch.load(path, "cpu", weights_only=True)
            # torchvision's builders take no file, and its published DenseNet files have `norm.1` for `norm1`.
            network.load_state_dict({re.sub(r"(denselayer\d+\.\w+)\.(?=\d)", r"\1", key): state[key] for key in state})
        except Exception as error:  # foreign bytes fail in ways that torch does not list
            message = f"{path} holds no state_dict of {self.name} ({type(error).__name__}); name another file"
            raise InputError(message) from error


def _get_default_weights(name: str) -> Any:
    from torchvision import models

    known_names = models.list_models(models)
    require(name in known_names, f"torchvision has no classifier {name!r}{suggestion(name, known_names)}")
    return models.get_model_weights(name).DEFAULT
