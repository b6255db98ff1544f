"""KinFaceW-I and II, with their official folds and negatives."""

from pathlib import Path

import pandas as pd
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from kinverify.data.layout import Listing, entries
from kinverify.errors import InputError, require

NAME = "KinFaceW"
FOLDERS = {"FS": "father-son", "FD": "father-dau", "MS": "mother-son", "MD": "mother-dau"}
EDITIONS = {(156, 134, 116, 127): "KinFaceW-I", (250, 250, 250, 250): "KinFaceW-II"}


def recognises(folder: Path) -> bool:
    return (folder / "meta_data").is_dir() and (folder / "images").is_dir()


def read(root: Path) -> Listing:
    tables = [_read_relation(root, relation) for relation in FOLDERS]
    edition = EDITIONS.get(tuple(int(table["label"].sum()) for table in tables))  # type: ignore[arg-type]
    return Listing(edition or root.name, pd.concat(tables, ignore_index=True), root, benchmark=edition is not None)


def _read_relation(root: Path, relation: str) -> pd.DataFrame:
    listed = root / "meta_data" / f"{relation.lower()}_pairs.mat"
    require(listed.is_file(), f"{listed} is missing; unpack the data set again")
    try:
        pairs = pd.DataFrame(
            loadmat(listed, simplify_cells=True)["pairs"], columns=["fold", "label", "parent", "child"]
        )
    except MatReadError, OSError, KeyError, ValueError, IndexError, TypeError:
        raise InputError(f"{listed} does not hold KinFaceW's list of pairs; unpack the data set again") from None
    folder = f"images/{FOLDERS[relation]}"
    on_disk = {name: path.name for name, path in entries(root / folder).items()}
    return pd.DataFrame(
        {
            **{
                role: [f"{folder}/{on_disk.get(name.lower(), name)}" for name in pairs[role]]
                for role in ("parent", "child")
            },
            "relation": relation,
            "fold": pairs["fold"].astype(int),
            "label": pairs["label"].astype(int),
            "family": pairs["parent"].str.rsplit("_", n=1).str[0],
            "child_family": pairs["child"].str.rsplit("_", n=1).str[0],
        }
    )
