"""Finding copies of one image that were re-encoded, resized or mirrored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import shake_128

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from kinverify.photos.found import CONTEXT_SIZE, AlignedFace

GRAY_SIDE, COLOR_SIDE = 12, 8
GRADIENT_LENGTH = 2 * GRAY_SIDE * (GRAY_SIDE - 1)
SIGNATURE_LENGTH = GRADIENT_LENGTH + 3 * COLOR_SIDE**2
# The minimum cosine of the gradients, and its minimum mean with the colours'. A detector's box varies between copies.
CROP_THRESHOLDS, DETECTED_THRESHOLDS = (0.98, 0.993), (0.93, 0.96)
GRADIENT_ONLY_THRESHOLD = 0.995  # for a copy whose colours were edited or removed
HASH_BITS, MAX_HASH_DISTANCE = 256, 16
EXHAUSTIVE_LIMIT, BLOCK_SIZE, TABLE_COUNT, KEY_BITS = 2048, 128, 12, 24
CHUNK_SIZE = 4096

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class FaceSignatures:
    """Thumbnails that copies of a face share: the gradients of a 12 x 12 gray image, and an 8 x 8 colour image.

    Attributes:
        values: `(F, SIGNATURE_LENGTH)`. Each of the two parts has an arbitrary scale.
        detected: `(F,)`, whether the thumbnail's position depends on a detector's box.
    """

    values: NDArray[np.int8]
    detected: Mask

    @classmethod
    def from_pixels(cls, pixels: Tensor) -> "FaceSignatures":
        """Compute the signatures of face crops, given as uint8 RGB of shape `(F, 3, 64, 64)` on the CPU."""
        values = np.concatenate([_compute_signatures(chunk) for chunk in pixels.split(256)])
        return cls(values, np.zeros(len(values), bool))

    @classmethod
    def from_faces(cls, faces: Sequence[AlignedFace], prefer_portraits: bool = False) -> "FaceSignatures":
        """Use each crop or detected face's context; with `prefer_portraits`, the whole photograph of a portrait."""
        portraits = [face.portrait if prefer_portraits else None for face in faces]
        sources = [portrait or face.context or face.image for face, portrait in zip(faces, portraits, strict=True)]
        images = np.array([image.resize((CONTEXT_SIZE, CONTEXT_SIZE), Image.Resampling.BICUBIC) for image in sources])
        values = cls.from_pixels(torch.from_numpy(images).permute(0, 3, 1, 2)).values
        return cls(values, np.array([image is face.context for face, image in zip(faces, sources, strict=True)]))

    def replace_rows(self, indices: Sequence[int], rows: "FaceSignatures") -> "FaceSignatures":
        values, detected = self.values.copy(), self.detected.copy()
        values[indices], detected[indices] = rows.values, rows.detected
        return FaceSignatures(values, detected)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Indices | Mask | slice) -> "FaceSignatures":
        return FaceSignatures(self.values[rows], self.detected[rows])

    def __add__(self, other: "FaceSignatures") -> "FaceSignatures":
        return FaceSignatures(np.concat([self.values, other.values]), np.concat([self.detected, other.detected]))

    def mirror_faces(self) -> "FaceSignatures":
        """Return the signatures of the horizontally flipped faces."""
        vertical, horizontal, colors = np.split(self.values, [GRADIENT_LENGTH // 2, GRADIENT_LENGTH], axis=1)
        parts = (vertical, GRAY_SIDE), (-horizontal, GRAY_SIDE - 1), (colors, COLOR_SIDE)
        flipped = [part.reshape(-1, width)[:, ::-1].reshape(part.shape) for part, width in parts]
        return FaceSignatures(np.hstack(flipped), self.detected)

    def match_pairs(self, pairs: Indices) -> Mask:
        """Return whether the two faces of each row of `pairs (N, 2)` are copies of one image."""
        matches = [np.zeros(0, bool)]
        for start in range(0, len(pairs), CHUNK_SIZE):
            first, second = (self[column] for column in pairs[start : start + CHUNK_SIZE].T)
            matches.append(_match_rows(first, second) | _match_rows(first, second.mirror_faces()))
        return np.concatenate(matches)

    def match_any(self, queries: "FaceSignatures") -> Mask:
        """Return whether each face is a copy of any of a few `queries`."""
        queries += queries.mirror_faces()
        query_gradients, matches = _normalize_rows(queries.values[:, :GRADIENT_LENGTH]), np.zeros(len(self), bool)
        for start in range(0, len(self), CHUNK_SIZE):
            cosines = _normalize_rows(self.values[start : start + CHUNK_SIZE, :GRADIENT_LENGTH]) @ query_gradients.T
            rows, columns = np.nonzero(cosines >= DETECTED_THRESHOLDS[0])
            matches[start + rows[_match_rows(self[start + rows], queries[columns])]] = True
        return matches

    @cached_property
    def duplicate_pairs(self) -> Indices:
        """The indices `(K, 2)` of faces that are copies of one image, found in time linear in the faces."""
        gradients = (self + self.mirror_faces()).values[:, :GRADIENT_LENGTH]
        min_cosine = (DETECTED_THRESHOLDS if self.detected.any() else CROP_THRESHOLDS)[0]
        pairs = np.unique(np.sort(find_similar_pairs(gradients, min_cosine) % len(self), axis=1), axis=0)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        return pairs[self.match_pairs(pairs)]


@dataclass(frozen=True)
class PerceptualHashes:
    """What a checkpoint keeps to recognise its training images: too few bits to reconstruct a face from.

    Attributes:
        center: `(SIGNATURE_LENGTH,)`, the mean signature. Without it the bits would encode what all faces share.
        hashes: `(F, HASH_BITS / 8)`, the signs of fixed projections of each centred signature.
    """

    center: NDArray[np.float32]
    hashes: NDArray[np.uint8]

    def __post_init__(self) -> None:
        shapes, expected = (self.center.shape, self.hashes.shape[1:]), ((SIGNATURE_LENGTH,), (HASH_BITS // 8,))
        if shapes != expected or self.hashes.dtype != np.uint8:
            raise ValueError(f"center and hashes have shapes {shapes}, but must have {expected}, with uint8 hashes")

    @classmethod
    def from_signatures(cls, signatures: FaceSignatures) -> "PerceptualHashes":
        center = np.sum([vectors.sum(0) for vectors in _generate_unit_parts(signatures)], 0) / len(signatures)
        return cls(center, np.unique(_compute_hashes(signatures, center), axis=0))

    def match_faces(self, faces: FaceSignatures) -> Mask:
        """Return whether each of `faces` is a copy of a hashed face."""
        queries = _compute_hashes(faces + faces.mirror_faces(), self.center)
        signs = 2 * np.unpackbits(np.concatenate([queries, self.hashes]), axis=1).view(np.int8) - 1
        first, second = find_similar_pairs(signs, min_cosine=1 - (2 * MAX_HASH_DISTANCE + 1) / HASH_BITS).T
        return np.isin(np.arange(len(faces)), first[(first < len(queries)) & (second >= len(queries))] % len(faces))


def _generate_unit_parts(signatures: FaceSignatures) -> Iterator[NDArray[np.float32]]:
    """Yield chunks of signatures whose gradients and colours each have unit length."""
    for chunk in np.split(signatures.values, range(CHUNK_SIZE, len(signatures), CHUNK_SIZE)):
        yield np.hstack([*map(_normalize_rows, np.split(chunk, [GRADIENT_LENGTH], axis=1))])


def _compute_hashes(signatures: FaceSignatures, center: NDArray[np.float32]) -> NDArray[np.uint8]:
    projection = _build_projection(SIGNATURE_LENGTH, HASH_BITS, "hash")
    return np.concatenate(
        [np.packbits((chunk - center) @ projection > 0, 1) for chunk in _generate_unit_parts(signatures)]
    )


def _compute_signatures(pixels: Tensor) -> NDArray[np.int8]:
    images = pixels.float()
    red, green, blue = interpolate(images, GRAY_SIDE, mode="bilinear", antialias=True).unbind(1)
    gray = 0.299 * red + 0.587 * green + 0.114 * blue
    gradients = torch.cat([gray.diff(dim=1).flatten(1), gray.diff(dim=2).flatten(1)], 1)
    colors = interpolate(images, COLOR_SIDE, mode="bilinear", antialias=True).flatten(1)
    # With an epsilon of one gray level, the rounding noise of a blank image quantizes to zero.
    parts = [normalize(part, math.inf, eps=1) for part in (gradients, colors - colors.mean(1, keepdim=True))]
    return torch.cat(parts, 1).mul_(127).round_().to(torch.int8).numpy()


def _normalize_rows(values: NDArray[np.int8]) -> NDArray[np.float32]:
    vectors = values.astype(np.float32)
    return vectors / np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors)), 1)[..., None]


def _match_rows(first: FaceSignatures, second: FaceSignatures) -> Mask:
    gradient_cosines, color_cosines = (
        np.einsum("ni,ni->n", _normalize_rows(first.values[:, part]), _normalize_rows(second.values[:, part]))
        for part in (slice(GRADIENT_LENGTH), slice(GRADIENT_LENGTH, None))
    )
    thresholds = np.where((first.detected | second.detected)[:, None], DETECTED_THRESHOLDS, CROP_THRESHOLDS).T
    is_match = (gradient_cosines >= thresholds[0]) & (gradient_cosines + color_cosines >= 2 * thresholds[1])
    return is_match | (gradient_cosines >= GRADIENT_ONLY_THRESHOLD)


@cache
def _build_projection(input_length: int, output_length: int, seed: str) -> NDArray[np.float32]:
    """Return a matrix of random signs. Unlike a random generator's stream, SHAKE's is the same in every release."""
    random_bytes = np.frombuffer(shake_128(seed.encode()).digest(input_length * output_length), np.uint8)
    return np.where(random_bytes & 1, 1, -1).astype(np.float32).reshape(input_length, output_length)


def find_similar_pairs(vectors: NDArray[np.int8], min_cosine: float) -> Indices:
    """Return the index pairs `(K, 2)`, the smaller first, of rows whose cosine is at least `min_cosine`.

    Up to `EXHAUSTIVE_LIMIT` rows the search is exact. Beyond it, a row is compared with a fixed number of others.
    """
    pairs = [np.zeros((0, 2), np.int64)]
    for blocks in _generate_blocks(vectors):
        unit_vectors = torch.from_numpy(_normalize_rows(vectors[blocks]))
        block, first, second = (unit_vectors @ unit_vectors.mT >= min_cosine).triu_(1).nonzero().numpy().T
        pairs.append(np.sort(np.stack([blocks[block, first], blocks[block, second]], 1), axis=1))
    return np.unique(np.concatenate(pairs), axis=0)


def _generate_blocks(vectors: NDArray[np.int8]) -> Iterator[Indices]:
    """Yield row indices `(blocks, block size)`. Sorting by a locality-sensitive hash puts similar rows in one block."""
    row_count, length = vectors.shape
    if row_count <= EXHAUSTIVE_LIMIT:
        yield np.arange(row_count)[None]
        return
    projection = _build_projection(length, TABLE_COUNT * KEY_BITS, "index")
    chunks = np.split(vectors, range(CHUNK_SIZE, row_count, CHUNK_SIZE))
    center = sum(_normalize_rows(chunk).sum(0) for chunk in chunks) / row_count
    bits = (((_normalize_rows(chunk) - center) @ projection > 0).reshape(-1, TABLE_COUNT, KEY_BITS) for chunk in chunks)
    keys = np.concatenate([chunk_bits @ (1 << np.arange(KEY_BITS)) for chunk_bits in bits])
    for table_keys in keys.T:
        blocks = np.resize(np.argsort(table_keys, kind="stable"), (math.ceil(row_count / BLOCK_SIZE), BLOCK_SIZE))
        yield from np.split(blocks, range(CHUNK_SIZE // BLOCK_SIZE, len(blocks), CHUNK_SIZE // BLOCK_SIZE))
