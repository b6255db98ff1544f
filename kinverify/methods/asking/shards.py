"""Arrays on disk with a row for each face of a gallery, a few photographs to a file."""

import io
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from torch import Tensor

from kinverify.files import write_whole
from kinverify.methods import cache
from kinverify.ops import chunk_slices
from kinverify.progress import say

FACES = ".faces.npz"
DESCRIPTORS = "descriptors"
KINDS_KEPT = 4  # beside the descriptors: two models, each asked for parents and for children


@dataclass(frozen=True)
class Shard:
    """Its `faces` file is written last, so a shard that has one is whole.

    Attributes:
        faceless: The keys of its photographs that have no face.
        detector: The identity of the one that saw its photographs, or nothing if none was needed.
    """

    stem: Path
    faces: NDArray[np.void]
    faceless: NDArray[np.int64]
    detector: str

    def file(self, kind: str) -> Path:
        return self.stem.with_suffix(f".{kind}.npy")

    def rows(self, kind: str) -> Tensor | None:
        """Mapped, not read, and so out of memory again with the tensor. None if the file is missing or cut short."""
        try:
            return torch.from_numpy(np.load(self.file(kind), mmap_mode="c"))
        except FileNotFoundError, ValueError, EOFError:
            return None

    def pieces(self, kind: str, device: torch.device) -> Iterator[Tensor]:
        """The rows in order, a few at a time. From a disk this is three times as fast as a map."""
        mapped = np.load(self.file(kind), mmap_mode="r")
        with self.file(kind).open("rb") as file:
            file.seek(mapped.offset)
            for part in chunk_slices(len(mapped), 4 * max(1, mapped[0].nbytes), device):
                piece = np.fromfile(file, mapped.dtype, mapped[part].size).reshape(mapped[part].shape)
                yield torch.from_numpy(piece).to(device)

    def add(self, kind: str, rows: Tensor) -> None:
        buffer = io.BytesIO()
        np.save(buffer, rows.contiguous().numpy(force=True))
        others = [path for path in self.stem.parent.glob(self.file("*").name) if path != self.file(DESCRIPTORS)]
        for path in sorted(others, key=lambda path: -path.stat().st_mtime_ns)[KINDS_KEPT - 1 :]:
            path.unlink()
        write_whole(self.file(kind), buffer.getbuffer(), cache.PRIVATE_FILE)

    def remove(self) -> None:
        self.stem.with_suffix(FACES).unlink(missing_ok=True)
        for path in self.stem.parent.glob(f"{self.stem.name}.*"):
            path.unlink(missing_ok=True)

    @classmethod
    def write(
        cls, folder: Path, faces: NDArray[np.void], faceless: NDArray[np.int64], detector: str, descriptors: Tensor
    ) -> "Shard":
        shard, buffer = cls(folder / uuid4().hex, faces, faceless, detector), io.BytesIO()
        shard.add(DESCRIPTORS, descriptors)
        np.savez(buffer, faces=faces, faceless=faceless, detector=detector)
        write_whole(shard.stem.with_suffix(FACES), buffer.getbuffer(), cache.PRIVATE_FILE)
        return shard


def read_shards(folder: Path) -> Iterator[Shard]:
    """Those that are whole. What a killed run left behind is removed."""
    whole, files = set(), sorted(folder.iterdir())
    for path in files:
        if path.name.endswith(FACES):
            with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as saved:
                stem = folder / path.name.removesuffix(FACES)
                shard = Shard(stem, saved["faces"], saved["faceless"], str(saved["detector"]))
                if shard.rows(DESCRIPTORS) is not None:
                    whole.add(stem.name)
                    yield shard
    for path in files:
        if path.name.partition(".")[0] not in whole:
            path.unlink(missing_ok=True)


@contextmanager
def shard_folder(name: str) -> Iterator[Path]:
    """In the cache, and for one search at a time. Without a cache it is temporary."""
    root = cache.usable_folder("galleries")
    if root is None:
        with TemporaryDirectory() as temporary:
            yield Path(temporary)
        return
    lock = _lock(root / name)
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        say("Waiting for another search of this gallery, whose work will be reused.")
        held = lock.acquire()
    with held:
        cache.create_private_directory(root / name)
        (root / name).touch()
        yield root / name
        _make_room(root)


def _lock(gallery: Path) -> FileLock:
    cache.create_private_directory(lock_directory := gallery.parents[1] / "locks")
    return FileLock(lock_directory / gallery.name, mode=cache.PRIVATE_FILE)


def _make_room(root: Path) -> None:
    """The galleries that were searched longest ago go first. Those in use stay."""
    total = 0
    with suppress(FileNotFoundError):  # another run may be doing the same
        for folder in sorted(root.iterdir(), key=lambda each: -each.stat().st_mtime):
            total += sum(path.stat().st_size for path in folder.glob("*"))
            if total > cache.MOST_BYTES:
                with suppress(Timeout), _lock(folder).acquire(blocking=False):
                    shutil.rmtree(folder, ignore_errors=True)
