"""Outputs that are written whole or not at all.

Files are staged under hidden names and then moved. While several are moving, a hidden journal lists them.
"""

import json
import os
import shutil
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

from kinverify.errors import require

STAGED, JOURNAL = ".kinverify-part", ".kinverify-moving"

_STARTED = time.time()


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse, before any long work, a file that is there already or that could not be made."""
    require(not path.is_dir(), f"{path} is a folder; name a file")
    require(
        overwrite or not path.exists() or is_awaited(path),
        f"{path} exists already; write elsewhere, or pass --overwrite (overwrite=True in Python)",
    )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    require(folder.is_dir(), f"{folder} is a file, not a folder; write elsewhere")
    require(os.access(folder, os.W_OK), f"{folder} is not writable; write elsewhere")


def is_awaited(path: Path) -> bool:
    """Return whether `path` belongs to a group of files whose moves a killed process did not finish."""
    return any(path.name in moves.values() for moves in _journals(path.parent).values())


def staging_path(folder: Path) -> Path:
    """A hidden name for a file or folder in the making. If its process is killed, a later one removes it."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(folder.absolute())
    return folder / f".{uuid4().hex}{STAGED}"


@cache
def _remove_leftovers(folder: Path) -> None:
    """Only those from before this process, since another run may be writing here now."""
    awaited = {name for moves in _journals(folder).values() for name in moves}
    for path in folder.glob(f".*{STAGED}"):
        with suppress(OSError):
            if path.name not in awaited and path.stat().st_mtime < _STARTED:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)


def write_whole(path: Path, content: bytes | memoryview, mode: int = 0o666) -> None:
    staged = staging_path(path.parent)
    try:
        staged.touch(mode)
        _write(staged, content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _write(path: Path, content: bytes | memoryview) -> None:
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = str(path.parent)  # a full disk's error names no place
        raise


def write_together(folder: Path, contents: Mapping[str, bytes], outdated: Collection[str] = ()) -> None:
    """Nothing changes until all are on the disk. Then the `outdated` files go, and the new ones come in order."""
    staged = {staging_path(folder): name for name in contents}
    journal = staging_path(folder).with_suffix(JOURNAL)
    # A deletion is journalled as a move to a hidden name, so that it is completed after a kill too.
    deleted = {name: staging_path(folder).name for name in outdated if name not in contents}
    finish_writing(folder)
    try:
        for path, name in staged.items():
            _write(path, contents[name])
        write_whole(journal, json.dumps(deleted | {path.name: name for path, name in staged.items()}).encode())
        for name in contents.keys() & outdated:
            (folder / name).unlink(missing_ok=True)
        finish_writing(folder)
    finally:
        finish_writing(folder)  # Ctrl-C must not stop the moves halfway
        for path in (*staged, *map(folder.joinpath, deleted.values())):
            path.unlink(missing_ok=True)


def _journals(folder: Path) -> dict[Path, dict[str, str]]:
    journals = {}
    for path in folder.glob(f".*{JOURNAL}"):
        with suppress(FileNotFoundError, ValueError):
            moves = json.loads(path.read_bytes())
            journals[path] = {Path(staged).name: Path(name).name for staged, name in moves.items()}
    return journals


def finish_writing(folder: Path) -> None:
    """Make the moves that a killed process did not get to."""
    for journal, moves in _journals(folder).items():
        for staged, name in moves.items():
            with suppress(FileNotFoundError):
                (folder / staged).replace(folder / name)
        journal.unlink(missing_ok=True)
