"""Image files, or their embeddings, to what a method and the controls need of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
import torch
from torch import Tensor

from kinverify.data import Dataset, read_faces
from kinverify.data.dataset import Groups, Indices, Mask
from kinverify.data.images import Faces
from kinverify.data.sampling import linked
from kinverify.errors import require
from kinverify.features import mean_chroma
from kinverify.methods.base import Method
from kinverify.methods.face_files import FaceFiles
from kinverify.ops import chunk_slices, map_chunks
from kinverify.photos.duplicates import FaceSignatures
from kinverify.photos.reading import Picture


def _fingerprints(arrays: Iterable[np.ndarray]) -> Indices:
    return np.frombuffer(b"".join(blake2b(each.tobytes(), digest_size=8).digest() for each in arrays), "<i8").copy()


@torch.no_grad()
def checked_descriptors(files: FaceFiles, method: Method) -> Tensor:
    descriptors = method.to(files.device).eval().describe_files(files)
    finite = all(part.isfinite().all() for part in descriptors.split(64))
    require(finite, "the descriptor gave NaN or infinite values; check its settings")
    return descriptors


@torch.no_grad()
def _chroma(files: FaceFiles) -> Tensor:
    def measure(faces: Tensor) -> Tensor:
        parts = chunk_slices(len(faces), 64 * faces[0].numel(), faces.device)
        return torch.cat(map_chunks(mean_chroma, [faces[part] for part in parts], faces.device))

    return files.described(measure, "Measuring colour").cpu()


@dataclass(frozen=True)
class DescribedFaces:
    descriptors: Tensor  # (F, blocks, dim), on the run's device
    chroma: Tensor | None  # (F, 2), on the CPU, if it was asked for. Embeddings have none.
    fingerprints: Indices  # (F,), equal for identical pixels
    generated: bool
    embedding_shape: list[int] | None = None
    signatures: FaceSignatures | None = None  # embeddings have none
    portrait_signatures: FaceSignatures | None = None  # a second set, only if some faces are from photographs

    @classmethod
    def read(
        cls,
        pictures: Sequence[Picture],
        method: Method,
        device: torch.device,
        decode: Callable[[Sequence[Picture]], Faces] = read_faces,
        colour: bool = False,
    ) -> "DescribedFaces":
        files = FaceFiles(pictures, decode(pictures), device)
        descriptors = checked_descriptors(files, method)
        chroma, (pixels, generated) = _chroma(files) if colour else None, files.small
        fingerprints = _fingerprints(pixels.permute(0, 2, 3, 1).numpy())
        return cls(descriptors, chroma, fingerprints, generated, signatures=FaceSignatures.from_pixels(pixels))

    @classmethod
    def of(cls, data: Dataset, method: Method, device: torch.device, colour: bool = False) -> "DescribedFaces":
        if data.embeddings is None:
            faces = cls.read(data.pictures, method, device, colour=colour)
            indices = [index for index, path in enumerate(data.paths) if path in data.aligned]
            if not indices or faces.signatures is None:
                return faces
            aligned = [data.aligned[data.paths[index]] for index in indices]
            contexts, portraits = (
                faces.signatures.replace_rows(indices, FaceSignatures.from_faces(aligned, prefer_portraits))
                for prefer_portraits in (False, True)
            )
            return replace(faces, signatures=contexts, portrait_signatures=portraits)
        descriptors = method.to(device).eval().describe_embeddings(torch.tensor(data.embeddings, device=device))
        return cls(descriptors, None, _fingerprints(data.embeddings), False, list(data.embeddings.shape[1:]))

    def to(self, device: torch.device) -> "DescribedFaces":
        return replace(self, descriptors=self.descriptors.to(device))

    def __sizeof__(self) -> int:
        """By which a scheduler decides what to move, and what to put on disk."""
        return self.descriptors.nbytes

    @property
    def first_copies(self) -> Indices:
        """For each face, the first face that has the same pixels."""
        _, first, places = np.unique(self.fingerprints, return_index=True, return_inverse=True)
        return first[places]

    def identify_copies(self, groups: Groups) -> Groups:
        """Give identical faces one index, and all copies of an image one of the `image_ids`."""
        members = self.first_copies[groups.members]
        pairs = [signatures.duplicate_pairs for signatures in (self.signatures, self.portrait_signatures) if signatures]
        image_ids = linked(np.concatenate(pairs), len(self.fingerprints))[members] if pairs else None
        return replace(groups, members=members, image_ids=image_ids)

    def match_pairs(self, pairs: Indices) -> Mask:
        """Return whether the two faces of each row of `pairs (N, 2)` are copies of one image."""
        is_copy = np.asarray(np.equal(*self.fingerprints[pairs].T))
        for signatures in filter(None, (self.signatures, self.portrait_signatures)):
            is_copy |= signatures.match_pairs(pairs)
        return is_copy

    def find_copies(self, other: "DescribedFaces") -> Mask:
        """Return whether each face is a copy of one of `other`'s."""
        is_copy, face_count = np.isin(self.fingerprints, other.fingerprints), len(self.fingerprints)
        if self.signatures and other.signatures:
            combined = [self.signatures + other.signatures]
            if self.portrait_signatures or other.portrait_signatures:
                combined += [
                    (self.portrait_signatures or self.signatures) + (other.portrait_signatures or other.signatures)
                ]
            image_ids = linked(np.concatenate([each.duplicate_pairs for each in combined]), len(combined[0]))
            is_copy |= np.isin(image_ids[:face_count], image_ids[face_count:])
        return is_copy
