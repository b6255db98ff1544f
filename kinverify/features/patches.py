"""What the descriptors on a grid of patches share."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

import torch
from kornia.color import rgb_to_grayscale
from torch import Tensor, nn
from torch.nn.functional import interpolate

from kinverify.errors import require
from kinverify.ops import chunk_slices, large_empty, map_chunks

FACE_SIZE = 64
MIN_DIFFERENTIABLE_MAGNITUDE = 1e-6


def describe_with(descriptor: nn.Module, faces: Tensor) -> Tensor:
    """A descriptor gets RGB `faces` in gray, unless it has the attribute `colour = True`."""
    return descriptor(faces if getattr(descriptor, "colour", False) else rgb_to_grayscale(faces))


def disable_autocast(images: Tensor) -> AbstractContextManager[object]:
    """Descriptors are normalised with epsilons that underflow in half precision."""
    device_type = images.device.type
    return torch.autocast(device_type, enabled=False) if torch.amp.is_autocast_available(device_type) else nullcontext()


def convert_to_polar(across: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
    """Return the magnitude and the angle of image gradients, with a zero derivative where the gradient vanishes."""
    if not across.requires_grad:
        return torch.hypot(across, down), torch.atan2(down, across)
    is_flat = torch.hypot(across, down).detach() < MIN_DIFFERENTIABLE_MAGNITUDE
    # The derivatives of hypot and atan2 divide by the magnitude, and masking afterwards would not remove their NaN.
    safe_across = across.masked_fill(is_flat, 1)
    magnitude, angle = convert_to_polar(across.detach(), down.detach())
    return magnitude.where(is_flat, torch.hypot(safe_across, down)), angle.where(
        is_flat, torch.atan2(down, safe_across)
    )


def resized(faces: Tensor, size: int) -> Tensor:
    if faces.shape[-2:] == (size, size):
        return faces
    return interpolate(faces, size, mode="bicubic", antialias=True).clamp(0, 1)


def with_mirrored(faces: Tensor) -> Tensor:
    return torch.cat([faces, faces.flip(-1)])


def mix_mirrored(descriptors: Tensor, share: float) -> Tensor:
    """From the descriptors of `with_mirrored`, one for each face."""
    plain, mirrored = descriptors.chunk(2)
    return plain.lerp(mirrored, share)


def grid_corners(patch: int, stride: int) -> Tensor:
    """Where patches start along one axis. The grid is centred on the face."""
    room = FACE_SIZE - patch
    return torch.arange(room % stride // 2, room + 1, stride, device="cpu")


def check_cells(patch: int, stride: int) -> None:
    require(
        0 < stride <= patch <= FACE_SIZE and FACE_SIZE % stride == 0 and patch % stride == 0,
        f"the stride, {stride}, must divide both the patch's width, {patch}, and the face's, {FACE_SIZE}",
    )


def sum_cells(cells: Tensor, width: int) -> Tensor:
    """Cells `(B, rows, columns, dim)` to the sum over each square of `width` by `width`: `(B, patches, dim)`."""
    count = cells.shape[1] - width + 1
    for axis in (1, 2):
        cells = sum((cells.narrow(axis, start, count) for start in range(1, width)), cells.narrow(axis, 0, count))
    return cells.flatten(1, 2)


class PatchDescriptor(nn.Module, ABC):
    """Faces `(B, 1, 64, 64)` in [0, 1] to `(B, patches, dim)`, with the patches row by row.

    Attributes:
        boxes: The x and y of each patch's centre and its width, in pixels.
    """

    colour = False

    def __init__(self, patch: int, stride: int, dim: int) -> None:
        super().__init__()
        centres = (grid_corners(patch, stride) + patch / 2).tolist()
        self.boxes, self.dim = [(x, y, patch) for y in centres for x in centres], dim

    def forward(self, faces: Tensor) -> Tensor:
        channels = 3 if self.colour else 1
        require(
            faces.is_floating_point() and faces.shape[1:] == (channels, FACE_SIZE, FACE_SIZE),
            f"{type(self).__name__} takes floating-point faces of shape (B, {channels}, 64, 64), "
            f"not {faces.dtype} {tuple(faces.shape)}",
        )
        faces = faces.to(torch.promote_types(faces.dtype, torch.float32))
        descriptors = large_empty((len(faces), len(self.boxes), self.dim), faces)

        def fill(part: slice) -> None:
            descriptors[part] = self._describe(faces[part])

        with disable_autocast(faces), torch.set_grad_enabled(torch.is_grad_enabled() and faces.requires_grad):
            map_chunks(fill, chunk_slices(len(faces), 96 * FACE_SIZE**2, faces.device), faces.device)
        return descriptors

    @abstractmethod
    def _describe(self, faces: Tensor) -> Tensor:
        """The descriptors of one chunk."""


class PixelPatches(PatchDescriptor):
    """The face cut into square patches, each scaled to `size` pixels a side: channel, row, column.

    Args:
        patch: Width of a patch in the face's pixels.
        size: Its width after scaling.
        colour: Take RGB faces `(B, 3, 64, 64)` rather than gray ones.
    """

    def __init__(self, patch: int = 16, size: int = 8, colour: bool = True) -> None:
        check_cells(patch, patch)
        require(0 < size <= patch, f"size must lie from 1 to the patch's width, {patch}")
        super().__init__(patch, patch, (3 if colour else 1) * size**2)
        self.patch, self.size, self.colour = patch, size, colour

    def _describe(self, faces: Tensor) -> Tensor:
        count = FACE_SIZE // self.patch
        scaled = interpolate(faces, count * self.size, mode="area")
        patches = scaled.unflatten(3, (count, -1)).unflatten(2, (count, -1)).permute(0, 2, 4, 1, 3, 5)
        return patches.flatten(3).flatten(1, 2)
