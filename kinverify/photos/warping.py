"""Cutting faces out of photographs, with their eyes at set places.

A point is a complex number, x + iy, in pixels from the top left corner. A similarity transform is then `a * z + b`.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from kornia.geometry.transform import warp_affine
from PIL import Image
from torch import Tensor

from kinverify.ops import chunk_slices

CPU = torch.device("cpu")
MARGIN, GRAIN = 2, 16  # pixels


class Window(NamedTuple):
    """A rectangle in an image. `across` runs from its left side to its right, and so gives its width and tilt."""

    image: Image.Image
    centre: complex
    across: complex
    aspect: float = 1.0  # width over height

    def point(self, place: complex) -> complex:
        """In the image, from a place in the window, whose corners are 0 and 1 + i."""
        return self.centre + self.across * complex(place.real - 0.5, (place.imag - 0.5) / self.aspect)


def cut(windows: Sequence[Window], size: int) -> Tensor:
    """Each window as `(B, 3, size, size)` from 0 to 255. Beyond an image, its border goes on."""
    faces = torch.empty(len(windows), size, size, 3, device=CPU).permute(0, 3, 1, 2)
    by_shape = defaultdict(list)
    for place, window in enumerate(windows):
        region, matrix = _region(window, size)
        # Padded by its own shape alone, a face comes out the same in any batch.
        padded = np.pad(region, [*((0, -side % GRAIN) for side in region.shape[:2]), (0, 0)], "edge")
        by_shape[padded.shape].append((place, padded, matrix))
    for shape, alike in by_shape.items():
        for part in chunk_slices(len(alike), 16 * math.prod(shape), CPU):
            places, regions, matrices = zip(*alike[part], strict=True)
            pixels = torch.from_numpy(np.stack(regions)).permute(0, 3, 1, 2).float()
            transforms = torch.from_numpy(np.stack(matrices)).float()
            faces[list(places)] = warp_affine(pixels, transforms, (size, size), padding_mode="border")
    return faces


def as_bytes(faces: Tensor) -> np.ndarray:
    """`(B, H, W, 3)` of uint8."""
    return np.ascontiguousarray(faces.permute(0, 2, 3, 1).round().byte().numpy())


def _region(window: Window, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The part of the image that holds the window, and the matrix that takes it to the face.

    Pillow brings it to the face's scale first, since a warp samples points and would alias.
    """
    points = [window.point(corner) for corner in (0, 1, 1j, 1 + 1j)]
    corners, scale = np.array([(point.real, point.imag) for point in points]), size / abs(window.across)
    whole = np.array(window.image.size)
    start = np.clip(np.floor(corners.min(0) - MARGIN / scale), 0, whole - 1)
    end = np.clip(np.ceil(corners.max(0) + MARGIN / scale), start + 1, whole)
    shape = np.maximum(np.round((end - start) * scale), 2)
    region = window.image.resize((int(shape[0]), int(shape[1])), Image.Resampling.BICUBIC, (*start, *end), 3)
    # Warps count from the centre of the first pixel.
    sources = (corners[:3] - start) * shape / (end - start) - 0.5
    targets = np.array([[0, 0], [size, 0], [0, size]]) - 0.5
    return np.asarray(region), np.linalg.solve(np.column_stack([sources, np.ones(3)]), targets).T
