"""A folder or a table to a dataset."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from kinverify.data import face_table, family101, fiw, fiw_faces, fiw_lists, kinfacew, tskinface
from kinverify.data.cells import normalize_name
from kinverify.data.dataset import TRIPLE, Dataset, roles_of
from kinverify.data.embeddings import read_embeddings
from kinverify.data.images import check_present
from kinverify.data.layout import Listing, entries, locate
from kinverify.data.splits import check_seed, complete
from kinverify.data.table import read_table
from kinverify.errors import first_few, require
from kinverify.photos import FaceFinder, Finding

LAYOUTS = (kinfacew, tskinface, family101, fiw)
SEARCH_DEPTH = 5
# The names that kinverify gives to inferred families and to those of two benchmarks. They repeat across data sets.
LOCAL_FAMILY_NAME = re.compile(r"(?:family|face|fms?d?)-\d+|[fm][sd]_\d+")


def load_dataset(
    root: str | Path,
    *,
    images: str | Path | None = None,
    seed: int = 0,
    relation: str | None = None,
    questions: bool = False,
    embeddings: str | Path | None = None,
    triples: bool = False,
    per_row: int | None = None,
    photo_columns: bool = False,
    **finding: Unpack[Finding],
) -> Dataset:
    """Read a data set's folder, recognised by its contents, a CSV table, or a list of FIW.

    Args:
        root: The folder or the table.
        images: The folder that a table's relative paths start from; by default the table's own.
        seed: Draws the folds and negatives that the data does not list.
        relation: Keep this relation alone.
        questions: Take a table's rows as they are, to be scored, and draw no folds or negatives.
        embeddings: A `.npz` file, keyed by image path, whose arrays take the place of the images.
        triples: For FIW's folder: list couples with their child, rather than pairs.
        per_row: Where FIW names members: draw at most this many combinations of their images.
        photo_columns: For FIW: fill the photo columns from the images' names.
        finding: For photographs: `detector`, `detector_weights`, `min_face` and `cropped`, as in `FaceFinder`.
    """
    require(
        isinstance(root, str | os.PathLike), f"the data is of type {type(root).__name__}; give a folder or a CSV file"
    )
    root = Path(root).expanduser().absolute()
    require(root.exists(), f"{root} does not exist; name a data set's folder or a CSV table")
    require(per_row is None or per_row > 0, f"per_row must be above 0, not {per_row}")
    check_seed(seed)
    finder = FaceFinder(**finding)
    image_directory = Path(images).expanduser().absolute() if images else None
    folder = image_directory or root.parent
    relation_files = [] if any(layout.recognises(root) for layout in LAYOUTS) else fiw_lists.find_relation_files(root)
    is_layout = root.is_dir() and not any(map(fiw_lists.recognises, relation_files))
    if is_layout:
        require(images is None, f"{root} is a data set's folder, which holds its own images; leave out --data.images")
        listing, questions = _read_folder(root, triples), False
    elif root.is_dir() or fiw_lists.recognises(root):
        listing = fiw_lists.read(root, image_directory, questions)
    elif face_table.recognises(root):
        listing = face_table.read(root, folder, per_row, seed)
    else:
        table = read_table(root, questions)
        table = table if questions or "family" in table else fiw_faces.assign_path_families(table)
        listing = Listing(root.name, table, folder)
    require(not triples or roles_of(listing.table) == TRIPLE, f"{root} lists pairs; leave out --data.triples")
    if listing.fiw:
        listing = fiw_faces.with_images(listing, questions, per_row, seed, embeddings is None)
        listing = replace(listing, table=fiw_faces.with_photo_columns(listing.table)) if photo_columns else listing
    misplaced = photo_columns or (per_row and not listing.cropped)
    require(listing.fiw or not misplaced, "per_row and photo_columns are for FIW's folder and lists")
    if finder.cropped is None and (is_layout or listing.cropped):
        finder = replace(finder, cropped=True)
    dataset = replace(_index_images(listing), finder=finder)
    if listing.fiw or not is_layout:
        dataset = replace(dataset, named_families=_collect_family_names(listing.table))
    if embeddings is None:
        check_present(dataset.paths)
    else:
        arrays = read_embeddings(Path(embeddings).expanduser(), dataset.paths, listing.images.resolve())
        dataset = replace(dataset, embeddings=arrays)
    if is_layout or listing.fiw:
        dataset = replace(dataset, table=dataset.portable_table())
    dataset = dataset if questions else complete(dataset, seed)
    further = {"embeddings": embeddings, "triples": triples, "per_row": per_row, "photo_columns": photo_columns}
    source = {"root": str(root), "images": images and str(folder), "seed": seed}
    dataset = replace(dataset, source=source | {name: value for name, value in further.items() if value})
    dataset.source.update(finding)
    return dataset if relation is None else dataset.only(relation)


def find_datasets(root: Path, nearest_only: bool = False) -> list[Path]:
    """The data sets' folders at `root` or below it, since unzipping often adds a level or two."""
    level, found = [root], []
    for _ in range(SEARCH_DEPTH):
        found += [folder for folder in level if any(layout.recognises(folder) for layout in LAYOUTS)]
        if found and nearest_only:
            break
        below = (path for folder in level if folder not in found for path in entries(folder).values())
        level = [path for path in below if path.is_dir() and os.access(path, os.R_OK)]
    require(
        found,
        f"{root} holds neither {' nor '.join(layout.NAME for layout in LAYOUTS)}; "
        "name that data set's folder, a CSV table, or a list of FIW",
    )
    return found


def _read_folder(root: Path, triples: bool) -> Listing:
    found = find_datasets(root, nearest_only=True)
    require(len(found) == 1, f"{root} holds several data sets: {first_few(found)}; name one")
    layout = next(layout for layout in LAYOUTS if layout.recognises(found[0]))
    return fiw.read(found[0], triples) if layout is fiw else layout.read(found[0])


def _collect_family_names(table: pd.DataFrame) -> frozenset[str]:
    """Return the names that identify a family in other tables too. An exported table also has local ones."""
    columns = table.columns.intersection(["family", "child_family"])
    names = {normalize_name(name) for column in columns for name in table[column].unique()}
    is_exported = {"fold", "child_family"} <= set(table.columns)
    return frozenset(name for name in names if name and not (is_exported and LOCAL_FAMILY_NAME.fullmatch(name)))


def _index_images(listing: Listing) -> Dataset:
    roles = list(roles_of(listing.table))
    cells, names = pd.factorize(listing.table[roles].to_numpy().ravel())
    # Different spellings of one file must count as one face, or it could sit on both sides of a fold.
    base = listing.images.resolve()
    resolved = [locate(base, name) for name in names]
    faces, distinct = pd.factorize(np.array(resolved, dtype=object))
    paths = [Path(path) for path in distinct]
    members = faces[cells].reshape(-1, len(roles))
    return Dataset(listing.name, listing.table, paths, members, "as listed", listing.benchmark, fiw=listing.fiw)
