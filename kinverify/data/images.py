"""Image files to faces of one size."""

from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from kinverify.errors import first_few, require
from kinverify.features.patches import FACE_SIZE
from kinverify.photos.reading import Picture, is_generated, pixel_limit, split_number, upright
from kinverify.progress import track


class Faces(NamedTuple):
    pixels: Tensor  # (F, 3, size, size), uint8 RGB
    generated: bool  # whether any carries the generator's mark


def check_present(paths: Sequence[Path]) -> None:
    missing = [path for path in paths if not split_number(path)[0].is_file()]
    encoding = "" if all(path.name.isascii() for path in missing) else ". If the names look garbled, save it as UTF-8"
    require(
        not missing,
        f"{len(missing)} of {len(paths)} images are missing: {first_few(missing)}; "
        f"restore them, or give a table's image folder as --data.images{encoding}",
    )


def file_hashes(paths: Sequence[Path]) -> list[bytes]:
    return [blake2b(split_number(path)[0].read_bytes(), digest_size=16).digest() for path in paths]


def images_digest(paths: Sequence[Path]) -> str:
    """A hash of a set of files that does not depend on their names or order."""
    return blake2b(b"".join(sorted(set(file_hashes(paths)))), digest_size=8).hexdigest()


def read_faces(pictures: Sequence[Picture], size: int = FACE_SIZE) -> Faces:
    """Read faces that are already cut out, turned upright by their EXIF tag and scaled to a square."""
    check_present([picture for picture in pictures if isinstance(picture, Path)])
    pixels = np.empty((len(pictures), size, size, 3), np.uint8)
    any_generated = False
    with pixel_limit():
        for index, picture in enumerate(track(pictures, "Reading faces")):
            image = upright(picture, picture if isinstance(picture, Path) else "a face")
            pixels[index] = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))
            any_generated |= is_generated(image)
    return Faces(torch.from_numpy(pixels).permute(0, 3, 1, 2), any_generated)
