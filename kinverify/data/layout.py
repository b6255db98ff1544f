"""What the readers of data set folders share."""

import os
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from kinverify.photos.folders import ignored
from kinverify.photos.reading import split_number


@dataclass(frozen=True)
class Listing:
    """What a folder or a table says, before any folds or negatives are drawn."""

    name: str
    table: pd.DataFrame
    images: Path  # the folder that relative paths start from
    benchmark: bool = False
    fiw: bool = False
    cropped: bool = False


def entries(folder: Path) -> dict[str, Path]:
    """A folder's contents by lower-case name."""
    listed = sorted(folder.iterdir()) if folder.is_dir() else []
    return {path.name.lower(): path for path in listed if not ignored(path.name)}


def locate(base: Path, name: str) -> str:
    path = os.path.join(base, os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111, PTH118 (never raise)
    if not name.isascii():  # macOS stores an accent apart from its letter, and keyboards type the two as one
        spellings = path, normalize("NFC", path), normalize("NFD", path)
        path = next((each for each in spellings if os.path.exists(split_number(Path(each))[0])), path)  # noqa: PTH110
    return os.path.realpath(path)
