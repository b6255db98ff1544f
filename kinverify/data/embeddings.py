"""Embeddings that were computed elsewhere, in a `.npz` file keyed by image path."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from kinverify.data.layout import locate
from kinverify.errors import InputError, first_few, require

LARGEST = 1e9  # sums of their squares must fit float32


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Either an array for each image, or one of paths beside one with a row for each."""
    require(path.is_file(), f"the embeddings file {path} does not exist")
    require(zipfile.is_zipfile(path), f"{path} is not a .npz file, or is cut short; write it with numpy.savez")
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except Exception as error:  # zip, zlib and NumPy each have their own
        raise InputError(f"{path} cannot be read ({error}); save arrays of numbers and of text, no objects") from None
    require(all(isinstance(each, np.ndarray) for each in arrays.values()), f"{path} was not written by numpy.savez")
    texts = [array for array in arrays.values() if array.dtype.kind in "US" and array.ndim == 1]
    if len(arrays) != 2 or len(texts) != 1:
        return arrays
    names, rows = list(map(os.fsdecode, texts[0])), next(each for each in arrays.values() if each is not texts[0])
    require(rows.shape[:1] == (len(names),), f"{path} has {len(names)} paths but embeddings of shape {rows.shape}")
    arrays = {}
    for name, row in zip(names, rows, strict=True):
        require(np.array_equal(arrays.setdefault(name, row), row, True), f"{path} has two embeddings of {name}")
    return arrays


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(normalize("NFC", name).replace("\\", "/")).parts


def _keys_of(images: Sequence[Path], keys: Sequence[str], base: Path, path: Path) -> list[str]:
    """A key names an image as a table would, or else is the end of its path."""
    exact, endings = {locate(base, key): key for key in keys}, {_parts(key): key for key in keys}
    owners: dict[str, Path] = {}
    missing = []
    for image in images:
        parts = _parts(str(image))
        ending = (endings[parts[start:]] for start in range(len(parts)) if parts[start:] in endings)
        if (key := exact.get(str(image)) or next(ending, None)) is None:
            missing.append(image)
        elif owners.setdefault(key, image) != image:
            raise InputError(f"the key {key!r} of {path} fits both {owners[key]} and {image}; use longer paths")
    require(
        not missing,
        f"{path} has no embedding for {len(missing)} of {len(images)} images: {first_few(missing)}; "
        f"its keys, such as {first_few(keys, 1)}, must be the images' paths or their ends",
    )
    return list(owners)


def read_embeddings(path: Path, images: Sequence[Path], base: Path) -> NDArray[np.float32]:
    """`(images, blocks, dim)`. A plain vector is one block."""
    arrays = _read_arrays(path)
    keys = _keys_of(images, list(arrays), base, path)
    shape = arrays[keys[0]].shape
    for key in keys:
        array = arrays[key]
        usable = array.dtype.kind in "fiub" and array.size and array.squeeze().ndim in (1, 2)
        require(usable, f"{key} in {path} must be numbers of shape (dim,) or (blocks, dim), not {array.shape}")
        require(array.shape == shape, f"{key} in {path} has the shape {array.shape}, but {keys[0]} has {shape}")
        require(
            (np.abs(array, dtype=float) <= LARGEST).all(),
            f"{key} in {path} has NaN or infinite values, or some past {LARGEST:g}; mend or scale it",
        )
    return np.stack([np.atleast_2d(arrays[key].squeeze()) for key in keys]).astype(np.float32)
