"""CSV as people save it, to cells of text and back."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from kinverify.data.workbooks import WORKBOOK_SUFFIXES, read_workbook
from kinverify.errors import InputError, first_few, require
from kinverify.text import read_text

MAX_ROWS = 5_000_000
TITLE_LINES, HEAD_BYTES = 20, 1 << 16
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"
CELL_START = "^|;"  # in many countries a spreadsheet splits any CSV file at semicolons
PLAIN_NUMBER = r"[+-]?\d*\.?\d+(?:[eE][+-]?\d+)?$"
# Exports pad with NUL, and pasted text brings soft hyphens, zero-width spaces and marks of direction.
INVISIBLE = re.compile(r"[\0\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def plain_heading(cell: str) -> str:
    return cell.strip().lower()


def find_header(
    path: Path, text: str, wanted: Sequence[Sequence[str]], naming: Callable[[str], str]
) -> tuple[int, str, list[str]]:
    """The header's line from 0, the separator and the column names. A title may come before the header."""
    for number, line in enumerate(islice(io.StringIO(text[:HEAD_BYTES], newline=None), TITLE_LINES)):
        for separator in ",;\t|":
            names = [
                naming(heading) for heading in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            if any(set(columns) <= set(names) for columns in wanted):
                repeated = sorted({name for name in names if name and names.count(name) > 1})
                require(
                    not repeated, f"{path} has more than one column named {first_few(repeated)}; rename or remove one"
                )
                return number, separator, names
    raise InputError(
        f"{path} has no header with the columns {' or '.join(map(','.join, wanted))}; "
        f"add one (it starts with {text[:40]!r}), and save the table as CSV or .xlsx"
    )


def read_table_head(path: Path) -> str:
    """Return the start of a text table or of a workbook, which holds any title and the header."""
    return read_workbook(path)[:HEAD_BYTES] if path.suffix.lower() in WORKBOOK_SUFFIXES else read_text(path, HEAD_BYTES)


def table_text(path: Path, lines_above: int) -> str:
    """The lines are counted first, and no further than the limit, so that a longer table costs little to refuse."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return read_workbook(path)
    ends = {b"\n": 0, b"\r": 0}
    with path.open("rb") as file:
        last = b""
        while max(ends.values()) <= MAX_ROWS + lines_above and (block := file.read(1 << 22)):
            ends, last = {end: count + block.count(end) for end, count in ends.items()}, block
    lines = max(ends.values()) + (last.rstrip(b"\0")[-1:] not in ends)
    require(lines <= MAX_ROWS + lines_above, f"{path} is past the limit of {MAX_ROWS:,} rows; split it")
    return io.StringIO(read_text(path), newline=None).read()


def read_cells(path: Path, wanted: Sequence[Sequence[str]], naming: Callable[[str], str]) -> pd.DataFrame:
    """The rows that are not blank, indexed by their line in the file, under a header with any one set of `wanted`."""
    try:
        header_line = find_header(path, read_table_head(path), wanted, naming)[0]
        text = table_text(path, header_line + 1)
        _, separator, names = find_header(path, text, wanted, naming)  # only the whole text shows its encoding
        table = pd.read_csv(
            io.StringIO("\n" * header_line + text.split("\n", header_line)[-1]),  # errors count lines from the top
            skiprows=header_line,
            sep=separator,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )[1:]
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise InputError(f"{path} is malformed ({cause}); quote cells that hold the separator") from None
    table = table.apply(lambda cells: cells.str.strip().str.replace(f"({CELL_START})'(?={FORMULA})", r"\1", regex=True))
    table.columns, table.index = names, table.index + header_line + 1
    table = table[(table != "").any(axis=1)]
    table = table.loc[:, [bool(name) or (table.iloc[:, at] != "").any() for at, name in enumerate(names)]]
    table.columns = [name or f"column {at + 1}" for at, name in enumerate(table.columns)]
    require(len(table), f"{path} has a header but no rows; add a row for each sample")
    return table


def normalize_name(text: object) -> str:
    return " ".join(normalize("NFKC", INVISIBLE.sub("", str(text))).casefold().split())


def one_spelling(cells: pd.Series) -> pd.Series:
    """Text that differs only in case, spaces, invisible characters or the encoding of accents, as first typed."""
    places, typed = pd.factorize(cells.astype(str), use_na_sentinel=False)
    keys = pd.Series([normalize_name(text) for text in typed])
    return pd.Series(pd.Series(typed).mask(keys == "", "").groupby(keys).transform("first").array[places], cells.index)


def refuse_cells(path: Path, table: pd.DataFrame, column: str, wrong: pd.Series, remedy: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        cell = table[column][line]
        raise InputError(f"{path}, row {line}: {column} is {repr(cell) if cell else 'empty'}; {remedy}")


def table_bytes(table: pd.DataFrame) -> bytes:
    """CSV in which text stays text in a spreadsheet. `read_cells` gives the same cells back."""
    safe = table.apply(guard_formulas).set_axis(guard_formulas(table.columns.to_series()), axis=1)
    text = safe.to_csv(index=False, lineterminator="\n")
    # Excel reads UTF-8 only after a byte-order mark, which would needlessly trouble other readers of plain ASCII.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")


def guard_formulas(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if pd.api.types.is_numeric_dtype(cells.infer_objects()):
        return cells
    lines = cells.str.replace(r"\r\n?", "\n", regex=True)  # a lone return is not quoted, and would start a row
    return lines.str.replace(f"({CELL_START})(?!{PLAIN_NUMBER})(?={FORMULA})", r"\1'", regex=True)
