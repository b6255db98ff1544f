"""Descriptors on disk, so that a network sees each face once."""

import os
import sqlite3
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

VARIABLE = "KINVERIFY_CACHE"
MOST_BYTES = 8 << 30
PRIVATE_DIRECTORY, PRIVATE_FILE = 0o700, 0o600  # descriptors of faces are personal data


def cache_file() -> Path | None:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kinverify")
    folder = os.environ.get(VARIABLE) or str(usual)
    return None if folder.lower() == "off" else Path(folder).expanduser() / "descriptors.sqlite"


def _warn_unusable(place: Path, error: Exception) -> None:
    remedy = f"delete it, or set {VARIABLE} to a folder or to off"
    warnings.warn(f"the cache {place} cannot be used ({error}); {remedy}", stacklevel=3)


def create_private_directory(path: Path) -> None:
    """Create a directory inside the cache, or restrict an existing one to its owner."""
    path.mkdir(PRIVATE_DIRECTORY, exist_ok=True)
    path.chmod(PRIVATE_DIRECTORY)


def usable_folder(name: str) -> Path | None:
    """A folder in the cache, or None if there is no cache to write to."""
    if (database := cache_file()) is None:
        return None
    folder = database.with_name(name)
    try:
        folder.parent.mkdir(PRIVATE_DIRECTORY, parents=True, exist_ok=True)
        create_private_directory(folder)
        with TemporaryFile(dir=folder):
            return folder
    except OSError as error:
        _warn_unusable(folder, error)
        return None


class DescriptorCache:
    """Bytes by key, the oldest of which make room for new ones. A cache that fails costs only time."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def _run(self, statement: str, rows: Sequence[tuple[bytes | int, ...]]) -> list[tuple[bytes, int] | None]:
        if self.path is None or not rows:
            return [None] * len(rows)
        try:
            with _connection(self.path) as database:
                return [database.execute(statement, row).fetchone() for row in rows]
        except (sqlite3.Error, OSError) as error:
            _warn_unusable(self.path, error)
            self.path = None
            return [None] * len(rows)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found = self._run("SELECT value, checksum FROM descriptors WHERE key = ?", [(key,) for key in keys])
        return [row[0] if row and zlib.crc32(row[0]) == row[1] else None for row in found]

    def put(self, values: Mapping[bytes, bytes]) -> None:
        rows = [(key, zlib.crc32(value), value) for key, value in values.items()]
        self._run("INSERT OR REPLACE INTO descriptors VALUES (?, ?, ?)", rows)


@contextmanager
def _connection(path: Path) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(
        PRIVATE_DIRECTORY, parents=True, exist_ok=True
    )  # an existing one is the user's, and keeps its mode
    if not path.exists():
        path.touch(PRIVATE_FILE)
    path.chmod(PRIVATE_FILE)  # SQLite gives its journal the mode of the database
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        database.execute("PRAGMA page_size = 16384")
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS descriptors (key BLOB PRIMARY KEY, checksum INTEGER, value BLOB)")
        yield database
        used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
        oldest = "DELETE FROM descriptors WHERE rowid IN (SELECT rowid FROM descriptors ORDER BY rowid LIMIT 16)"
        while database.execute(used + "pragma_page_size").fetchone()[0] > MOST_BYTES:
            if not database.execute(oldest).rowcount:
                break
