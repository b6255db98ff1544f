"""TSKinFace, with the folds of its paper's table II. It has no official negatives."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from kinverify.data.layout import Listing, entries
from kinverify.data.sampling import FOLDS
from kinverify.errors import require

NAME = "TSKinFace"
FAMILIES = {"FMD": 274, "FMS": 285, "FMSD": 228}
SAME_FAMILY = {"FMD-216": "FMD-205"}  # the data set holds these files twice


def recognises(folder: Path) -> bool:
    # The download has the same three folders for its uncropped photographs, whose names end in a number.
    return any(_faces(folder, kind) for kind in FAMILIES)


def _faces(root: Path, kind: str) -> dict[tuple[int, str], str]:
    """File names by family number and member."""
    pattern = re.compile(rf"{kind}-(\d+)-([FMSD])\.jpg", re.IGNORECASE)
    matches = (pattern.fullmatch(path.name) for path in entries(root / kind).values())
    return {(int(match[1]), match[2].upper()): match[0] for match in matches if match}


def read(root: Path) -> Listing:
    faces = {kind: _faces(root, kind) for kind in FAMILIES}
    for kind, found in faces.items():
        require(found, f"{root / kind} is missing or holds no faces; unpack the data set again")
    numbers = {kind: sorted({number for number, _ in found}) for kind, found in faces.items()}
    complete = all(numbers[kind] == list(range(1, count + 1)) for kind, count in FAMILIES.items())

    tables = []
    for child in "SD":
        rows = []
        for kind in (f"FM{child}", "FMSD"):
            for number in numbers[kind]:
                family = f"{kind}-{number}"
                names = (faces[kind].get((number, member), f"{family}-{member}.jpg") for member in f"FM{child}")
                rows.append([*(f"{kind}/{name}" for name in names), f"FM-{child}", SAME_FAMILY.get(family, family)])
        table = pd.DataFrame(rows, columns=["father", "mother", "child", "relation", "family"])
        folds = np.minimum(np.arange(len(table)) // max(1, len(table) // FOLDS) + 1, FOLDS)
        tables.append(table.assign(fold=folds))
    name = "TSKinFace" if complete else f"{sum(map(len, numbers.values()))} families in TSKinFace's layout"
    return Listing(name, pd.concat(tables, ignore_index=True), root, benchmark=complete)
