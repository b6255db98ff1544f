"""The folder of Families in the Wild: each family's `mid.csv` says how its members are related."""

import re
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import pandas as pd

from kinverify.data import fiw_lists
from kinverify.data.cells import plain_heading, read_cells, refuse_cells
from kinverify.data.dataset import PAIR, TRIPLE
from kinverify.data.layout import Listing, entries
from kinverify.errors import first_few, require

NAME = "FIW with its mid.csv files"
MEMBERS = "mid.csv"
KAGGLE_LIST = "train_relationships.csv"
# What the row's member is to the column's.
CHILD, SIBLING, GRANDCHILD, PARENT, GRANDPARENT = 1, 2, 3, 4, 6
INVERSE = {CHILD: PARENT, GRANDCHILD: GRANDPARENT}

# The code, and then the first and the second member's number.
Ties = set[tuple[int, int, int]]


def _families(folder: Path) -> list[Path]:
    return [path for name, path in entries(folder).items() if re.fullmatch(r"f\d+", name) and path.is_dir()]


def recognises(folder: Path) -> bool:
    return KAGGLE_LIST in entries(folder) or any(MEMBERS in entries(family) for family in _families(folder))


def _read_members(path: Path) -> tuple[dict[int, bool], Ties]:
    """Whether each member is female, and the ties between them, the elder first."""
    table = read_cells(path, [("gender",)], plain_heading)
    numbers = pd.to_numeric(table.iloc[:, 0].str.replace("(?i)^mid", "", regex=True), errors="coerce")
    require(numbers.notna().all(), f"{path} must have each member's number in its first column; unpack it again")
    letters = dict(zip(numbers.astype(int), table["gender"].str[:1].str.lower(), strict=True))
    female = {member: letter == "f" for member, letter in letters.items() if letter in ("f", "m")}
    if unknown := letters.keys() - female:
        warnings.warn(f"{path} gives no gender for member {first_few(unknown)}, who is left out", stacklevel=2)
    ties: Ties = set()
    columns = dict(zip(pd.to_numeric(table.columns[1:], errors="coerce"), table.columns[1:], strict=True))
    require(columns.keys() >= letters.keys(), f"{path} lacks a column for some member; unpack it again")
    for other in letters:
        codes = pd.to_numeric(table[columns[other]].replace("", "0"), errors="coerce")
        refuse_cells(path, table, columns[other], codes % 1 != 0, "write the relation's code, or 0")
        for code, member in zip(codes.astype(int), numbers.astype(int), strict=True):
            two = member, other
            if code and member != other and female.keys() >= set(two):
                first, second = sorted(two, key=lambda each: (female[each], each)) if code == SIBLING else two
                ties.add((INVERSE[code], second, first) if code in INVERSE else (code, first, second))
    return female, ties


def _pairs(female: dict[int, bool], ties: Ties) -> Iterator[tuple[str, tuple[int, ...]]]:
    for code, first, second in sorted(ties):
        elder, younger = "FM"[female[first]], "SD"[female[second]]
        siblings = ("BB", "SIBS", "SS")[female[first] + female[second]]
        if name := {PARENT: elder + younger, GRANDPARENT: f"G{elder}G{younger}", SIBLING: siblings}.get(code):
            yield name, (first, second)


def _triples(female: dict[int, bool], ties: Ties) -> Iterator[tuple[str, tuple[int, ...]]]:
    for child in female:
        parents = [member for member in female if (PARENT, member, child) in ties]
        for father, mother in product(parents, parents):
            if female[mother] and not female[father]:
                yield f"FM-{'SD'[female[child]]}", (father, mother, child)


def read(root: Path, triples: bool = False) -> Listing:
    """A row for each two or three related members, who stand for all their images."""
    if KAGGLE_LIST in entries(root) and not triples:
        return fiw_lists.read(entries(root)[KAGGLE_LIST], root, questions=False)
    rows, undescribed = [], []
    for family in _families(root):
        if MEMBERS not in entries(family):
            undescribed.append(family.name)
            continue
        for relation, members in (_triples if triples else _pairs)(*_read_members(entries(family)[MEMBERS])):
            rows.append([*(f"{family.name}/MID{member}" for member in members), relation])
    require(rows, f"no {MEMBERS} in {root} names {'a child with both parents' if triples else 'any kin'}; use a list")
    if undescribed:
        warnings.warn(f"these families have no {MEMBERS}, and are left out: {first_few(undescribed)}", stacklevel=2)
    return Listing("FIW", pd.DataFrame(rows, columns=[*(TRIPLE if triples else PAIR), "relation"]), root, fiw=True)
