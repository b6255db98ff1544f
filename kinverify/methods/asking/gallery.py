"""The faces of a folder and their descriptors, found once and kept up to date."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from hashlib import blake2b
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from kinverify.data.dataset import Indices
from kinverify.errors import InputError
from kinverify.methods.asking.question import describe_faces
from kinverify.methods.asking.shards import DESCRIPTORS, Shard, read_shards, shard_folder
from kinverify.methods.base import Method
from kinverify.methods.parts import plain_settings
from kinverify.ops import map_chunks
from kinverify.photos import AlignedFace, FaceFinder, Framing
from kinverify.photos.detection import Face
from kinverify.photos.duplicates import SIGNATURE_LENGTH, FaceSignatures
from kinverify.photos.folders import NO_FACE, PHOTOS_AT_ONCE, Album, list_album, reason_alone
from kinverify.progress import counter, track
from kinverify.version import __version__

SHARD_FACES, SHARD_BYTES, SHARD_SECONDS = 2048, 64 << 20, 30
FACE = np.dtype(
    [
        *(("key", "i8"), ("number", "i4"), ("count", "i4"), ("photograph", "i8"), ("turn", "i4")),
        *(("centre", "c16"), ("size", "f8"), ("eyes", "c16", 2), ("confidence", "f8")),  # all 0 if it was cut out
        ("signature", "i1", SIGNATURE_LENGTH),
    ]
)
CUT_OUT = Face(0j, 0, (0j, 0j), 0)


@dataclass(frozen=True)
class Gallery:
    """`faces` has a record for each row of the shards, and `files` its photograph's path."""

    shards: list[Shard]
    faces: NDArray[np.void]
    files: list[str]
    skipped: dict[str, str]
    detector: str | None
    device: torch.device

    def derive(self, kind: str, compute: Callable[[Tensor], Tensor]) -> None:
        """Keep `compute` of the descriptors beside them, unless it is there already."""
        missing = [shard for shard in self.shards if shard.rows(kind) is None]
        for shard in track(missing, "Preparing the gallery"):
            shard.add(kind, torch.cat([compute(piece).cpu() for piece in shard.pieces(DESCRIPTORS, self.device)]))

    def map(self, kind: str, work: Callable[[Tensor], Tensor], side_by_side: bool) -> Tensor:
        """`work` on a few rows at a time, joined along dimension 0."""

        def on(shard: Shard) -> Tensor:
            return torch.cat([*map(work, shard.pieces(kind, self.device))])

        if side_by_side:
            return torch.cat(map_chunks(on, self.shards, self.device))
        return torch.cat([on(shard) for shard in track(self.shards, "Scoring the gallery")])

    def descriptors(self, rows: Indices) -> Tensor:
        """`rows` must be in order."""
        ends = np.cumsum([len(shard.faces) for shard in self.shards])
        each = zip(self.shards, np.split(rows, np.searchsorted(rows, ends)), ends, strict=False)
        return torch.cat([_descriptors(shard)[own - end] for shard, own, end in each]).to(self.device)


def _descriptors(shard: Shard) -> Tensor:
    if (rows := shard.rows(DESCRIPTORS)) is None:
        raise InputError("the gallery changed during the search; search again")
    return rows


def fixed_descriptors(method: Method, device: torch.device) -> Tensor:
    """Those of one image of noise, which change with any setting, weight or code that matters."""
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    return describe_faces([AlignedFace("noise", Image.fromarray(noise))], method, device)


def digest(*parts: object) -> str:
    blocks = (part.numpy(force=True).tobytes() if isinstance(part, Tensor) else ascii(part).encode() for part in parts)
    return blake2b(b"".join(blocks), digest_size=12).hexdigest()


@dataclass(frozen=True)
class Indexer:
    method: Method
    finder: FaceFinder
    framing: Framing | None
    device: torch.device

    @contextmanager
    def open(self, folder: Path, fixed: Tensor) -> Iterator[Gallery]:
        """`fixed` is the method's `fixed_descriptors`."""
        album, finding = list_album(folder.absolute()), replace(self.finder, detector_weights=None)
        name = digest(__version__, folder.absolute(), finding, self.framing, plain_settings(self.method), fixed)
        with shard_folder(name) as store:
            unseen = dict(album.files)
            shards = [*filter(None, (self._still_valid(shard, unseen) for shard in read_shards(store)))]
            shards += self._add(store, album, sorted(unseen, key=unseen.__getitem__))
            faceless = {album.files[key]: NO_FACE for shard in shards for key in shard.faceless.tolist()}
            detector = self.finder.load(self.device).name if any(shard.detector for shard in shards) else None
            shards = [shard for shard in shards if len(shard.faces)]
            faces = np.concatenate([np.empty(0, FACE), *(shard.faces for shard in shards)])
            files = [*map(album.files.__getitem__, faces["key"].tolist())]
            yield Gallery(shards, faces, files, album.skipped | faceless, detector, self.device)

    def _still_valid(self, shard: Shard, unseen: dict[int, str]) -> Shard | None:
        """The shard without the photographs that have changed or gone. The others are taken from `unseen`."""
        keys = {*shard.faces["key"].tolist(), *shard.faceless.tolist()}
        same_detector = not shard.detector or shard.detector == self.finder.load(self.device).identity
        valid = [key for key in keys if same_detector and unseen.pop(key, "") != ""]
        if len(valid) == len(keys):
            return shard
        rows, faceless = np.isin(shard.faces["key"], valid), shard.faceless[np.isin(shard.faceless, valid)]
        rest = shard.faces[rows], faceless, shard.detector, _descriptors(shard)[torch.from_numpy(rows)]
        kept = Shard.write(shard.stem.parent, *rest) if valid else None
        shard.remove()
        return kept

    def _add(self, store: Path, album: Album, keys: Sequence[int]) -> Iterator[Shard]:
        """Shards are written as it goes, so an interrupted search loses little."""
        waiting: list[_Batch] = []
        started = time.monotonic()
        with counter("Finding and describing faces", len(keys)) as advance:
            for start in range(0, len(keys), PHOTOS_AT_ONCE):
                waiting.append(self._batch(album, keys[start : start + PHOTOS_AT_ONCE], advance))
                full = (
                    sum(len(each.faces) for each in waiting) >= SHARD_FACES
                    or sum(each.descriptors.nbytes for each in waiting) >= SHARD_BYTES
                )
                if full or time.monotonic() - started > SHARD_SECONDS or start + PHOTOS_AT_ONCE >= len(keys):
                    yield from self._write(store, waiting)
                    waiting, started = [], time.monotonic()

    def _batch(self, album: Album, keys: Sequence[int], advance: Callable[[], None]) -> "_Batch":
        files, records, faceless = [album.files[key] for key in keys], [], []
        faces: list[AlignedFace] = []
        for key, file, found in zip(keys, files, self.finder.all_faces(files, self.framing, self.device), strict=True):
            advance()
            if isinstance(found, InputError):
                album.skipped[file] = reason_alone(found, file)
            elif found:
                faces += found
                records += [(key, each.number, len(found), each.photograph, each.turn) for each in found]
            else:
                faceless.append(key)
        if not faces:
            return _Batch(np.empty(0, FACE), faceless, torch.empty(0, device="cpu"))
        rest = zip(records, faces, FaceSignatures.from_faces(faces).values, strict=True)
        table = np.array([(*first, *astuple(each.face or CUT_OUT), mark) for first, each, mark in rest], FACE)
        return _Batch(table, faceless, describe_faces(faces, self.method, self.device).cpu())

    def _write(self, store: Path, batches: Sequence["_Batch"]) -> Iterator[Shard]:
        faces = np.concatenate([each.faces for each in batches])
        faceless = np.array([key for each in batches for key in each.faceless], np.int64)
        detector = self.finder.load(self.device).identity if len(faceless) or faces["size"].any() else ""
        if len(faces) or len(faceless):
            yield Shard.write(store, faces, faceless, detector, torch.cat([each.descriptors for each in batches]))


@dataclass(frozen=True)
class _Batch:
    faces: NDArray[np.void]
    faceless: list[int]
    descriptors: Tensor
