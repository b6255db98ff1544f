"""From what FIW's lists name, which is members or images under their author's prefixes, to the files at hand."""

import math
import os
import re
import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import product, takewhile
from operator import eq
from pathlib import Path

import numpy as np
import pandas as pd

from kinverify.data.cells import MAX_ROWS
from kinverify.data.dataset import roles_of
from kinverify.data.layout import Listing
from kinverify.errors import InputError, first_few, require
from kinverify.photos.folders import ignored

SUFFIXES = (".jpg", ".jpeg", ".png")
DEPTH = 6
LISTED_ROW = "listed_row"
FAMILY = r"(?i)(?:^|/)(f\d+)/mid\d+(?:/|$)"
PHOTO = r"(?i)/(p\d+)_face\d+\.\w+$"
# Kaggle's download repeats its members in these directories. The first that has images of a member is used.
KAGGLE_DIRECTORIES = {"train": 0, "train-faces": 1, "test-public-faces": 2}
Parts = tuple[str, ...]


def _parts(name: str) -> Parts:
    return tuple(part for part in name.lower().replace("\\", "/").split("/") if part not in ("", "."))


def _identity(parts: Parts) -> Parts:
    """Family and member for a member, those and the file for an image of one, and otherwise the file."""
    for length in (2, 3):
        if re.fullmatch(r"f\d+/mid\d+", "/".join(parts[-length:][:2])):
            return parts[-length:]
    return parts[-1:]


def _index(root: Path) -> dict[Parts, dict[str, list[str]]]:
    """For each identity, the places that have it, and the images there. Paths are relative to `root`."""
    found: dict[Parts, dict[str, list[str]]] = defaultdict(dict)
    for folder, folders, files in os.walk(root, followlinks=True):
        here = Path(folder).relative_to(root)
        folders[:] = [name for name in folders if len(here.parts) < DEPTH and not ignored(name)]
        names = sorted(name for name in files if name.lower().endswith(SUFFIXES) and not ignored(name))
        images = [(here / name).as_posix() for name in names]
        for place, held in ((here.as_posix(), images), *((image, [image]) for image in images)):
            found[_identity(_parts(f"{root.name}/{place}"))][place] = held
    return found


def _rank_kaggle_directory(path: str) -> int:
    return min(KAGGLE_DIRECTORIES[part] for part in _parts(path) if part in KAGGLE_DIRECTORIES)


def _images_named(name: str, index: dict[Parts, dict[str, list[str]]], root: Path) -> list[str]:
    """Of several places, the one whose path ends most like `name`."""
    parts = _parts(name)
    places = index.get(_identity(parts), {})
    likeness = {
        place: sum(takewhile(bool, map(eq, _parts(place)[::-1], parts[::-1], strict=False))) for place in places
    }
    best = [place for place in places if likeness[place] == max(likeness.values())]
    if len(best) > 1 and all(KAGGLE_DIRECTORIES.keys() & _parts(place) for place in best):
        return places[min(best, key=lambda place: (not places[place], _rank_kaggle_directory(place), place))]
    require(len(best) < 2, f"{name} could be {first_few(sorted(best))} in {root}; name its folder as --data.images")
    return places[best[0]] if best else []


def with_images(listing: Listing, questions: bool, per_row: int | None, seed: int, needs_files: bool) -> Listing:
    """A row for each combination of the named members' images, or for `per_row` of them, with the families."""
    table, roles, index = listing.table, list(roles_of(listing.table)), _index(listing.images)
    images = {name: _images_named(name, index, listing.images) for name in pd.unique(table[roles].to_numpy().ravel())}
    members = {name for name in images if len(_identity(_parts(name))) == 2}
    if not needs_files:
        images = {name: found or ([] if name in members else [name]) for name, found in images.items()}
    absent = [name for name, found in images.items() if not found]
    if absent and (questions or not members.issuperset(absent) or table[roles].isin(absent).any(axis=1).all()):
        raise InputError(
            f"{len(absent)} of the {len(images)} images or members in {listing.name} are not in {listing.images}: "
            f"{first_few(absent)}; name the folder of faces as --data.images"
        )
    if absent:
        warnings.warn(
            f"{len(absent)} members have no images, so their rows are left out: {first_few(absent)}", stacklevel=2
        )
    table = combinations(table.assign(**{LISTED_ROW: table.index}) if members else table, images, per_row, seed)
    return replace(listing, table=_with_families(table, listing.name, questions))


def combinations(table: pd.DataFrame, images: dict[str, list[str]], most: int | None, seed: int) -> pd.DataFrame:
    roles, random = list(roles_of(table)), np.random.default_rng(seed)
    choices = [[images[name] for name in row] for row in table[roles].to_numpy()]
    totals = [math.prod(map(len, row)) for row in choices]
    counts = np.minimum(totals, most or MAX_ROWS + 1)
    require(counts.sum() <= MAX_ROWS, f"the members' images make over {MAX_ROWS:,} samples; set --data.per_row")
    cells: list[tuple[str, ...]] = []
    for row, total, count in zip(choices, totals, counts, strict=True):
        if count == total:
            cells += product(*row)
        else:
            drawn = np.unravel_index(np.sort(random.choice(total, count, replace=False)), [len(each) for each in row])
            cells += zip(
                *(np.take(each, places).tolist() for each, places in zip(row, drawn, strict=True)), strict=True
            )
    table = table.iloc[np.repeat(np.arange(len(table)), counts)].reset_index(drop=True)
    return table.assign(**dict(zip(roles, zip(*cells, strict=True), strict=True)))


def _with_families(table: pd.DataFrame, name: str, questions: bool) -> pd.DataFrame:
    table = assign_path_families(table)
    require(
        questions or "label" in table or ("child_family" in table and (table["family"] == table["child_family"]).all()),
        f"{name} has no labels, and its rows are not all within one family, so it is no list of kin; use predict",
    )
    return table


def assign_path_families(table: pd.DataFrame) -> pd.DataFrame:
    """Fill `family` and `child_family` from paths such as `F0001/MID1/...`, if every row has such paths."""
    paths = (table[role].str.replace("\\", "/") for role in (roles_of(table)[0], "child"))
    family, child_family = (cells.str.extract(FAMILY)[0].str.upper() for cells in paths)
    is_named = family.notna().all() and child_family.notna().all()
    return table.assign(family=family, child_family=child_family) if is_named else table


def with_photo_columns(table: pd.DataFrame) -> pd.DataFrame:
    """`P00001_face0.jpg` was cut from the photograph P00001."""
    photos = {f"{role}_photo": table[role].str.extract(PHOTO)[0].str.upper().fillna("") for role in roles_of(table)}
    return table.assign(**photos)
