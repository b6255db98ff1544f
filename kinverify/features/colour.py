"""Descriptors of colour, in Lab. They see skin tone, but also a photograph's light."""

import math

import torch
from kornia.color import rgb_to_lab
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, pad

from kinverify.errors import require
from kinverify.features.patches import PatchDescriptor, check_cells, sum_cells

ROOT_GUARD = 1e-3


def _widen_on_gpu(images: Tensor) -> Tensor:
    """cuDNN may round float32 convolutions to TF32, which loses the texture of smooth skin.

    float64 is never rounded, and needs no change to the caller's process-wide precision settings.
    """
    return images.double() if images.is_cuda else images


def _convert_to_lab(rgb: Tensor) -> Tensor:
    return rgb_to_lab(_widen_on_gpu(rgb)).to(rgb.dtype)  # kornia 0.9 converts by a convolution on a GPU


def mean_chroma(rgb: Tensor) -> Tensor:
    """The mean of Lab's a and b: faces `(B, 3, H, W)` in [0, 1] to `(B, 2)`."""
    return _convert_to_lab(rgb)[:, 1:].mean((2, 3))


class LabQuantiles(PatchDescriptor):
    """Quantiles of L, a and b in each patch of the half-sized face: RGB `(B, 3, 64, 64)` to `(B, patches, 3 count)`.

    Args:
        count: How many quantiles a channel has, at the middles of that many equal shares.
        patch: Width of a patch, in the whole face's pixels.
        stride: Pixels between patches.
    """

    colour = True

    def __init__(self, count: int = 5, patch: int = 16, stride: int = 8) -> None:
        check_cells(patch, stride)
        require(count > 0 and stride % 2 == 0, "count must be above 0, and stride even")
        super().__init__(patch, stride, 3 * count)
        self.count, self.patch, self.stride = count, patch, stride

    def _describe(self, faces: Tensor) -> Tensor:
        width, step = self.patch // 2, self.stride // 2
        patches = _convert_to_lab(avg_pool2d(faces, 2)).unfold(2, width, step).unfold(3, width, step).flatten(4)
        ranks = [math.ceil((share + 0.5) / self.count * width**2) - 1 for share in range(self.count)]
        return patches.sort().values[..., ranks].flatten(2, 3).transpose(1, 2).flatten(2)


class LabFilters(PatchDescriptor):
    """Responses to the low frequencies of a 5 x 5 cosine transform: RGB `(B, 3, 64, 64)` to `(B, patches, dim)`.

    A patch has the root of the mean positive response to each filter, and then of the mean negative one.

    Args:
        lightness: The highest sum of a filter's two frequencies, on L.
        chroma: The same on a and b.
        chroma_gain: Multiplies a and b, which vary less than L.
        patch: Width of a patch.
        stride: Pixels between patches.
    """

    colour = True
    filters: Tensor

    def __init__(
        self, lightness: int = 6, chroma: int = 4, chroma_gain: float = 1.5, patch: int = 16, stride: int = 8
    ) -> None:
        check_cells(patch, stride)
        require(lightness > 0 and chroma >= 0, "lightness must be above 0, and chroma at least 0")
        steps = torch.arange(5, device="cpu")
        waves = torch.cos(math.pi / 5 * steps[:, None] * (steps + 0.5))
        channels = torch.tensor([1, chroma_gain, chroma_gain], device="cpu").diag()
        filters = [
            channel[:, None, None] * waves[down].outer(waves[across])
            for channel, highest in zip(channels, (lightness, chroma, chroma), strict=True)
            for down in range(5)
            for across in range(5)
            if 0 < down + across <= highest
        ]
        super().__init__(patch, stride, 2 * len(filters))
        self.lightness, self.chroma, self.chroma_gain = lightness, chroma, chroma_gain
        self.patch, self.stride = patch, stride
        self.register_buffer("filters", torch.stack(filters), persistent=False)

    def _describe(self, faces: Tensor) -> Tensor:
        return torch.cat([self._pool(few) for few in faces.split(4 if faces.is_cpu else 1024)])  # to stay in the cache

    def _pool(self, faces: Tensor) -> Tensor:
        lab = pad(_convert_to_lab(faces), (2,) * 4, mode="replicate").contiguous(memory_format=torch.channels_last)
        exact_lab = _widen_on_gpu(lab)
        responses, width = conv2d(exact_lab, self.filters.to(exact_lab)).to(lab.dtype), self.patch // self.stride
        signed, unsigned = (avg_pool2d(each, self.stride) for each in (responses, responses.abs()))
        cells = torch.cat([unsigned + signed, unsigned - signed], 1).permute(0, 2, 3, 1)
        return (sum_cells(cells, width) / (2 * width**2) + ROOT_GUARD).sqrt()
