"""Image files on their way through descriptors, each at the size that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import torch
from torch import Tensor, nn

from kinverify.data import read_faces
from kinverify.data.images import Faces
from kinverify.features import Backbone
from kinverify.features.backbone import joined
from kinverify.features.patches import describe_with
from kinverify.methods.cache import DescriptorCache, cache_file
from kinverify.models.composite import pack, unpack
from kinverify.ops import chunk_slices, large_empty
from kinverify.photos.reading import Picture
from kinverify.progress import track

FEWEST_CACHED = 10  # fewer would not repay hashing the network
NETWORK_BYTES_A_PIXEL = 96


@dataclass(frozen=True)
class FaceFiles:
    paths: Sequence[Picture]
    small: Faces  # at 64 x 64
    device: torch.device
    cached: bool = True

    def described(self, describe: Callable[[Tensor], Tensor], task: str = "Describing faces") -> Tensor:
        """`describe` of the 64 x 64 faces."""
        pixels = self.small.pixels
        for part in track(chunk_slices(len(pixels), 4 * pixels[0].numel(), self.device), task):
            chunk = describe(self._scaled(pixels[part]))
            if part.start == 0:
                descriptors = large_empty((len(pixels), *chunk.shape[1:]), chunk)
            descriptors[part] = chunk
        return descriptors

    def at_size(self, size: int) -> Tensor:
        return self._scaled(read_faces(self.paths, size).pixels)

    def _scaled(self, pixels: Tensor) -> Tensor:
        return pixels.to(self.device).contiguous() / 255

    def of(self, descriptor: nn.Module) -> Tensor:
        if isinstance(descriptor, Backbone):
            return joined(self.through(descriptor))
        return self.described(lambda faces: describe_with(descriptor, faces))

    def through(self, backbone: Backbone) -> list[Tensor]:
        """The backbone's views. Those of faces that it has seen before come from the disk."""
        cache = DescriptorCache(cache_file() if self.cached and len(self.paths) >= FEWEST_CACHED else None)
        identity, length = backbone.identity() if cache.path else b"", sum(map(np.prod, backbone.shapes))
        packed = large_empty((len(self.paths), 1, length), torch.empty(0, device="cpu"))
        rows = packed.numpy()[:, 0]
        parts = chunk_slices(len(self.paths), NETWORK_BYTES_A_PIXEL * backbone.size**2, self.device)
        for part in track(parts, "Running the backbone"):
            pixels = read_faces(self.paths[part], backbone.size).pixels
            keys = [blake2b(face.numpy().tobytes(), digest_size=16, key=identity).digest() for face in pixels]
            missing = []
            for index, value in enumerate(cache.get(keys)):
                if value is None:
                    missing.append(index)
                else:
                    rows[part][index] = np.frombuffer(value, np.float32)
            if missing:
                packed[part][missing] = pack(backbone.views(self._scaled(pixels[missing]))).cpu()
                cache.put({keys[index]: rows[part][index].tobytes() for index in missing})
        return unpack(packed.to(self.device), backbone.shapes)
