"""The table that `align` writes, with a row a face, once someone has filled in the families and roles."""

import csv
from pathlib import Path

import pandas as pd

from kinverify.data.cells import find_header, one_spelling, plain_heading, read_cells, read_table_head, refuse_cells
from kinverify.data.dataset import PAIR, TRIPLE
from kinverify.data.fiw_faces import combinations
from kinverify.data.layout import Listing
from kinverify.errors import InputError, first_few, require

COLUMNS = ("face", "family", "role")
ROLES = dict(zip(TRIPLE, TRIPLE, strict=True)) | {"son": "child", "daughter": "child"}
PER_FAMILY = 100


def recognises(path: Path) -> bool:
    try:
        return not set(find_header(path, read_table_head(path), [COLUMNS], plain_heading)[2]) & set(TRIPLE)
    except InputError, csv.Error:
        return False


def read(path: Path, images: Path, per_row: int | None, seed: int) -> Listing:
    """Couples with their child if every family has all three, and otherwise pairs. Rows left blank do not count."""
    table = read_cells(path, [COLUMNS], plain_heading)
    table = table[(table["family"] != "") | (table["role"] != "")]
    require(len(table), f"{path} is not filled in; give faces a family, and the role father, mother or child")
    table = table.assign(family=one_spelling(table["family"]))
    roles = table["role"].str.lower().map(ROLES)
    refuse_cells(path, table, "role", roles.isna(), "write father, mother or child")
    for column in ("face", "family"):
        refuse_cells(path, table, column, table[column] == "", "fill it in, or empty the row's family and role")
    faces = {f"{role}/{name}": list(each) for (role, name), each in table.groupby([roles, "family"])["face"]}
    families = list(table["family"].unique())
    parents = {name: [role for role in TRIPLE[:2] if f"{role}/{name}" in faces] for name in families}
    lacking = [name for name in families if not parents[name] or f"child/{name}" not in faces]
    require(not lacking, f"{path} has no parent or no child for the family {first_few(lacking)}; check the spelling")
    couples = all(len(each) == 2 for each in parents.values())
    rows = [
        [*(f"{role}/{name}" for role in (*known, "child")), name]
        for name, each in parents.items()
        for known in ([each] if couples else [[role] for role in each])
    ]
    columns = TRIPLE if couples else PAIR
    kin = combinations(pd.DataFrame(rows, columns=[*columns, "family"]), faces, per_row or PER_FAMILY, seed)
    photos = dict(zip(table["face"], table.get("photo", ()), strict=False))
    named = {f"{role}_photo": kin[role].map(photos) for role in columns if photos}
    return Listing(path.name, kin.assign(**named), images, cropped=True)
