"""The photographs in a folder and below it."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from kinverify.photos.reading import HEIF_SUFFIXES

JPEG_SUFFIXES = ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2"
SUFFIXES = *JPEG_SUFFIXES, *HEIF_SUFFIXES, ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"
SYSTEM_DIRECTORY = re.compile(
    r"@eaDir|@tmp|@SynologyDrive|@?__thumb|[#@]recycle|\$recycle\.bin|recycle[rd]|[#~]snapshot|@Recently-Snapshot"
    r"|System Volume Information|Network Trash Folder|lost\+found|.+\.lrdata",
    re.IGNORECASE,
)
PHOTOS_AT_ONCE = 32
NO_FACE = "no face was found in it"


class Album(NamedTuple):
    files: dict[int, str]  # by a number that changes with the file's name, size or times
    skipped: dict[str, str]  # with the reason


def ignored(name: str) -> bool:
    """Hidden files, and the thumbnail, snapshot and recycle directories of operating systems and NAS devices."""
    return name.startswith((".", "__MACOSX")) or SYSTEM_DIRECTORY.fullmatch(name) is not None


def list_album(folder: Path, leave_out: Path | None = None) -> Album:
    album, waiting, seen = Album({}, {}), [str(folder)], {leave_out and os.path.realpath(leave_out)}
    while waiting:
        place = waiting.pop()
        if (real := os.path.realpath(place)) in seen:  # links may lead in a circle
            continue
        seen.add(real)
        try:
            with os.scandir(place) as entries:
                for entry in entries:
                    if ignored(entry.name):
                        continue
                    if entry.is_dir():
                        waiting.append(entry.path)
                    else:
                        _add(album, entry)
        except OSError as error:
            album.skipped[place] = f"the folder cannot be read ({error.strerror})"
    return album


def _add(album: Album, entry: os.DirEntry[str]) -> None:
    path = entry.path
    if not path.lower().endswith(SUFFIXES):
        album.skipped[path] = "its name is not an image's"
    elif not entry.is_file():
        album.skipped[path] = "it is not a file"
    else:
        status, name = entry.stat(), crc32(path.encode(errors="surrogatepass"))
        album.files[hash((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))] = path


def reason_alone(error: Exception, name: str) -> str:
    return str(error).replace(name, "it")
