"""What the columns of a table of samples mean."""

import re
from pathlib import Path

import pandas as pd

from kinverify.data.cells import MAX_ROWS, one_spelling, read_cells, refuse_cells
from kinverify.data.column_checks import KIN_WORDS, NON_KIN_WORDS, check_extra_columns
from kinverify.data.dataset import KNOWN_COLUMNS, OPTIONAL_COLUMNS, PAIR, TRIPLE, roles_of
from kinverify.errors import require

LABEL_WORDS = dict.fromkeys(KIN_WORDS, 1) | dict.fromkeys(NON_KIN_WORDS, 0)


def read_table(path: Path, questions: bool) -> pd.DataFrame:
    """Every column as text, but `label` and `fold` as numbers. With `questions`, any optional cell may be empty."""
    return check_cells(path, read_cells(path, (TRIPLE, PAIR), column_name), questions)


def check_cells(path: Path, table: pd.DataFrame, questions: bool) -> pd.DataFrame:
    require(
        not ("parent" in table and roles_of(table) == TRIPLE),
        f"{path} has both father and mother columns and a parent column; keep one kind",
    )
    if not questions:
        _respell(table, "family", "child_family")
        _respell(table, "relation")
        table = table.drop(
            columns=[column for column in OPTIONAL_COLUMNS if column in table and (table[column] == "").all()]
        )
    for column in (*roles_of(table), *(() if questions else OPTIONAL_COLUMNS)):
        if column in table:
            refuse_cells(path, table, column, table[column] == "", "fill it in, or remove the row")
    _parse_numbers(path, table, ("label", "fold"), may_be_empty=True)
    if not questions:
        check_extra_columns(path, table)
        require(
            "label" not in table or table["label"].any(),
            f"{path} lists no kin: every label is 0; list both kin and non-kin, or kin alone",
        )
    return table.reset_index(drop=True)


def _respell(table: pd.DataFrame, *columns: str) -> None:
    """A family under two spellings would be split across folds, and drawn as its own strangers."""
    if present := [column for column in columns if column in table]:
        names = one_spelling(pd.concat([table[column] for column in present], keys=present))
        for column in present:
            table[column] = names[column]


def read_scores(path: Path) -> pd.DataFrame:
    """A labelled table with `score` as numbers, and `decision` as 0 or 1 if it has that column."""
    table = read_cells(path, (TRIPLE, PAIR), column_name)
    table = table.loc[:, (table != "").any()]
    table = table.rename(columns=lambda name: name.lower() if name.lower() in ("score", "decision") else name)
    require(table.columns.is_unique, f"{path} has more than one column of scores or decisions; keep one of each")
    for column, remedy in (("label", "score a table that `kinverify export` wrote"), ("score", "add one")):
        require(column in table, f"{path} has no {column} column, or an empty one; {remedy}")
    _parse_numbers(path, table, ("label", "fold", "score", "decision"), may_be_empty=False)
    return table.reset_index(drop=True)


def _parse_numbers(path: Path, table: pd.DataFrame, columns: tuple[str, ...], may_be_empty: bool) -> None:
    binary = _labels, "write 1 for kin and 0 for non-kin"
    parsers = {
        "label": binary,
        "decision": binary,
        "fold": (_folds, "number the folds from 1"),
        "score": (_scores, "write a number that is higher for faces more alike"),
    }
    for column in filter(table.__contains__, columns):
        parse, remedy = parsers[column]
        values = parse(table[column])
        refuse_cells(path, table, column, values.isna() & ((table[column] != "") | (not may_be_empty)), remedy)
        table[column] = values.astype(float if column == "score" else "Int64")


def _numbers(cells: pd.Series) -> pd.Series:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce")


def _labels(cells: pd.Series) -> pd.Series:
    return _numbers(cells).map({1: 1, 0: 0, -1: 0}).fillna(cells.str.lower().map(LABEL_WORDS))


def _folds(cells: pd.Series) -> pd.Series:
    numbers = _numbers(cells)
    return numbers.where(numbers.between(0, MAX_ROWS) & (numbers % 1 == 0))


def _scores(cells: pd.Series) -> pd.Series:
    numbers = _numbers(cells.str.replace("\N{MINUS SIGN}", "-"))
    return numbers.where(numbers.abs() < float("inf"))


def column_name(heading: str) -> str:
    plain = re.sub(r"[\s_-]+", "_", heading.strip().lower())
    return plain if plain in KNOWN_COLUMNS else heading.strip()
