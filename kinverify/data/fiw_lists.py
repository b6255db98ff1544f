"""The lists of the RFIW challenges and of Kaggle's, in their several spellings."""

import re
from collections.abc import Iterable
from itertools import chain, islice, takewhile
from pathlib import Path

import pandas as pd

from kinverify.data.cells import TITLE_LINES, plain_heading, read_cells, read_table_head, refuse_cells, table_text
from kinverify.data.column_checks import RELATION_CODE
from kinverify.data.dataset import PAIR, TRIPLE, roles_of
from kinverify.data.fiw_faces import FAMILY
from kinverify.data.layout import Listing, entries
from kinverify.data.table import check_cells, column_name
from kinverify.errors import first_few, require
from kinverify.photos.benchmark_paths import FIW_NAME

KAGGLE_COLUMN = "img_pair"
SPELLINGS = {
    ("p1", "p2"): PAIR,
    ("parent_image", "child_image"): PAIR,
    ("f", "m", "c"): TRIPLE,
    ("father_img", "mother_img", "child_img"): TRIPLE,
    ("if", "im", "ic"): TRIPLE,
    (KAGGLE_COLUMN,): (KAGGLE_COLUMN,),
}
OTHER_NAMES = {
    **dict.fromkeys(["ptype", "pair_type", "tag"], "relation"),
    **dict.fromkeys(["labels", "relationship", "kin"], "label"),
    "index": "index",
}
HEADER_WORDS = frozenset([*PAIR, *TRIPLE, *chain.from_iterable(SPELLINGS)])
LABEL = r"(?i)-?[01](?:\.0*)?(?:e[+-]?0+)?"
FACE = r"(?i).*(\.(jpe?g|png)|f\d+[/\\]mid\d+[/\\]?)"
CHILD_GENDERS = dict.fromkeys(["m", "male", "s", "son"], "FM-S") | dict.fromkeys(
    ["f", "female", "d", "daughter"], "FM-D"
)


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s,;|"]+', line)


def _first_lines(path: Path) -> list[list[str]]:
    return [words for words in map(_words, read_table_head(path).splitlines()[:TITLE_LINES]) if words]


def _spelling(lines: list[list[str]]) -> tuple[str, ...] | None:
    """The image columns of the header, unless that is an ordinary table's."""
    for spelling in (TRIPLE, PAIR, *SPELLINGS):
        for words in lines:
            if set(spelling) <= set(map(str.lower, words)):
                return spelling if spelling in SPELLINGS else None
    return None


def _count_title_rows(rows: Iterable[list[str]]) -> int:
    return sum(1 for _ in takewhile(lambda words: not any(re.fullmatch(FACE, word) for word in words), rows))


def _bare_columns(rows: list[list[str]]) -> list[str] | None:
    """Name the columns of a list without a header, from its first `rows`.

    The faces may follow a split, and a row number or the label. A relation, the label and a group may follow them.
    """
    title_count = _count_title_rows(rows)
    titles, rows = rows[:title_count], rows[title_count:]
    words = rows[0] if rows else []
    faces = [index for index, word in enumerate(words) if re.fullmatch(FACE, word)]
    if len(faces) not in (2, 3) or faces[-1] - faces[0] != len(faces) - 1:
        return None
    for title in titles:  # a header may give the columns other meanings
        if len(title) > len(faces) or len(title) == len(words) or not HEADER_WORDS.isdisjoint(map(str.lower, title)):
            return None
    before, after = words[: faces[0]], words[faces[-1] + 1 :]
    leading: list[str] = []
    trailing: list[str] = []
    for name, pattern in (("relation", RELATION_CODE), ("label", LABEL), ("meta_group", ".+")):
        if len(after) > len(trailing) and re.fullmatch(pattern, after[len(trailing)]):
            trailing.append(name)
    for index, word in enumerate(before):
        is_binary = all(re.fullmatch(LABEL, row[index]) for row in rows if len(row) > index)
        is_label = is_binary and "label" not in trailing and index == len(before) - 1
        leading.append("label" if is_label else "index" if word.isdecimal() else "split")
    columns = [*leading, *(PAIR if len(faces) == 2 else TRIPLE), *trailing]
    is_fiw = "relation" in trailing or all(re.fullmatch(FIW_NAME, words[index]) for index in faces)
    is_complete = len(set(columns)) == len(words) and ("meta_group" not in trailing or "label" in trailing)
    return columns if is_fiw and is_complete else None


def recognises(path: Path) -> bool:
    lines = _first_lines(path)
    return bool(lines and (_spelling(lines) or _bare_columns(lines)))


def _read_bare(path: Path, columns: list[str]) -> pd.DataFrame:
    rows = {number: words for number, line in enumerate(table_text(path, 0).split("\n"), 1) if (words := _words(line))}
    rows = dict(islice(rows.items(), _count_title_rows(rows.values()), None))
    for number, words in rows.items():
        require(
            len(words) == len(columns),
            f"{path}, row {number}: {len(words)} values, where the first row has {', '.join(columns)}; mend that row",
        )
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def _read_headed(path: Path, spelling: tuple[str, ...]) -> pd.DataFrame:
    names = OTHER_NAMES | dict(zip(spelling, SPELLINGS[spelling], strict=True))
    table = read_cells(path, [SPELLINGS[spelling]], lambda cell: names.get(plain_heading(cell), column_name(cell)))
    if KAGGLE_COLUMN in table:
        faces = table[KAGGLE_COLUMN].str.extract(r"^(.+?\.\w+)-(.+)$").fillna("")
        return table[[KAGGLE_COLUMN]].assign(parent=faces[0], child=faces[1])  # its is_related is a blank to fill in
    return table.rename(columns={} if "index" in table else {"column 1": "index"})


def find_relation_files(directory: Path) -> list[Path]:
    """Return the lists in a directory with a file for each relation, such as `test-private-lists/fs.csv`."""
    files = entries(entries(directory).get(directory.name.lower(), directory))  # unzipping often doubles it
    return [path for path in files.values() if path.suffix.lower() == ".csv" and re.fullmatch(RELATION_CODE, path.stem)]


def _find_download_root(path: Path) -> Path:
    """Return the directory that holds the lists' directory, and beside it those of the faces and the labels."""
    directory = path if path.is_dir() else path.parent
    while directory.name.lower().endswith("-lists"):
        directory = directory.parent
    return directory


def _read_separate_labels(path: Path, table: pd.DataFrame) -> pd.Series | None:
    """Return the labels of an unlabelled list from the file of the same name in a `*-labels` directory, if any."""
    families = table[list(roles_of(table))].apply(lambda cells: cells.str.extract(FAMILY)[0].str.upper())
    directories = [each for name, each in entries(_find_download_root(path)).items() if name.endswith("-labels")]
    files = [file for each in directories for file in find_relation_files(each) if file.name == path.name]
    matching = [file for file in files if file.parent.name.replace("-labels", "-lists") == path.parent.name]
    # The public lists hold kin alone, and have the same file names as the private ones.
    if not (files := matching or ([] if families.eq(families["child"], axis=0).all(axis=None) else files)):
        return None
    require(len(files) == 1, f"the labels of {path} could be {first_few(files)}; keep one of them")
    labels = [words[-1] for words in map(_words, table_text(files[0], 1).split("\n")) if words]
    labels = labels if labels and re.fullmatch(LABEL, labels[0]) else labels[1:]
    require(len(labels) == len(table), f"{files[0]} has {len(labels)} labels, but {path} has {len(table)} rows")
    return pd.Series(labels, table.index)


def read(path: Path, images: Path | None, questions: bool) -> Listing:
    """Read one list, or a directory with a list for each relation. `images` defaults to the download's root."""
    files = find_relation_files(path) if path.is_dir() else [path]
    tables = [_read_list(file, questions) for file in files]
    require(
        len({frozenset(table.columns) for table in tables}) == 1,
        f"the lists in {path} have different columns, or only some have labels; restore them, or name one list",
    )
    table = pd.concat(tables, ignore_index=True)
    names = pd.Series(pd.unique(table[list(roles_of(table))].to_numpy().ravel()))
    is_trusted = bool(names.str.fullmatch(FIW_NAME).all())
    return Listing(path.name, table, images or _find_download_root(path), fiw=True, cropped=is_trusted)


def _read_list(path: Path, questions: bool) -> pd.DataFrame:
    lines = _first_lines(path)
    spelling, bare = _spelling(lines), lines and _bare_columns(lines)
    require(spelling or bare, f"{path} has no header such as p1,p2; download it again")
    table = _read_bare(path, bare) if bare else _read_headed(path, spelling or ())
    if re.fullmatch(RELATION_CODE, path.stem):
        table = table.assign(relation=table.get("relation", path.stem))
        if "label" not in table and not questions and (labels := _read_separate_labels(path, table)) is not None:
            table = table.assign(label=labels)
    if "relation" in table:
        strange = ~table["relation"].str.fullmatch("[A-Za-z0-9_-]*")
        refuse_cells(path, table, "relation", strange, "write a code such as fs")
        table["relation"] = table["relation"].str.upper().str.replace("^FM(?=[SD]$)", "FM-", regex=True)
    elif "child_gender" in table and roles_of(table) == TRIPLE:
        relations = table["child_gender"].str.lower().map(CHILD_GENDERS)
        table = table.assign(relation=relations) if relations.notna().all() else table
    return check_cells(path, table, questions)
