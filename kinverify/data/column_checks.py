"""Extra columns that could hold labels, a split or families. Ignoring one would corrupt the training silently.

The cells decide. A heading can only add a suspicion, or show that a column describes the faces.
"""

import re

import numpy as np
import pandas as pd

from kinverify.data.cells import normalize_name
from kinverify.data.dataset import ANSWERS, KNOWN_COLUMNS, Dataset
from kinverify.data.sampling import FOLDS
from kinverify.errors import InputError, first_few

METADATA_WORD = "meta"
KIN_WORDS = "yes", "y", "true", "kin", "related", "positive", "pos"
NON_KIN_WORDS = "no", "n", "false", "non-kin", "unrelated", "negative", "neg"
NON_KIN_VALUE = re.compile(r"(?:un|no[nt]?[ _-]?)(?:kin(?:ship)?|related|relatives?)|strangers?|impost[eo]rs?")
BINARY_VALUE = re.compile("|".join([r"-?[01](?:[.,]0*)?", "x", *KIN_WORDS, *NON_KIN_WORDS]))
ZERO_VALUE = re.compile("|".join([r"0(?:[.,]0*)?", *NON_KIN_WORDS]))
MISSING_VALUES = {"", "?", "-", "na", "n/a", "nan", "null", "none", "unknown"}
RELATION_CODE = r"(?i)[fm][sd]|bb|ss|sibs|g[fm]g[sd]|fm-?[sd]"
ROLE_VALUE = re.compile(
    rf"{RELATION_CODE}|[fmsdw]|(?:fe)?male|(?:wo)?man|boy|girl|(?:(?:father|mother)[ _-]?)?(?:son|dau(?:ghter)?)?"
)
TRAIN_VALUE, TEST_VALUE = re.compile(r"tr(?:n|ain\w*)?"), re.compile(r"te(?:st\w*)?|val\w*|dev|eval\w*|h[oe]ld.?out")
ATTRIBUTE_WORDS = frozenset(
    [
        "age",
        "year",
        "date",
        "decade",
        "sex",
        "gender",
        "race",
        "ethnicity",
        "ethnic",
        "skin",
        "country",
        "region",
        "nationality",
        "language",
        "note",
        "notes",
        "comment",
        "comments",
        "remark",
        "camera",
        "source",
        "dataset",
        "licence",
        "license",
        "quality",
        "pose",
        "smile",
        "glasses",
        "width",
        "height",
    ]
)
ROW_IDENTIFIER = re.compile(r"(?:row|pair|sample)? ?(?:id|idx|index|no|nr|number)?|column \d+|detector")
FAMILY_SYNONYM = re.compile("fam|surname|last name|house|clan|lineage|pedigree")
HEADING_HINTS = {
    "label": re.compile(r".*(?:lab[el]|kin\b|kinship|relat|target|class|match|truth).*|y"),
    "family": re.compile(r"(?:fam(?:ily|ilies)?|f(?=id)) ?(?:id|no|name|number)?"),
    "fold": re.compile(r"fold ?(?:s|id|no|number)"),
    "split": re.compile(r"(?:.* )?(?:split|subset|partition|set|train\w*|test\w*|val|validation|holdout)(?: .*)?"),
}
MIN_CLASS_SHARE, MIN_CONSISTENT_SHARE = 0.05, 0.9


def check_extra_columns(source: object, table: pd.DataFrame) -> None:
    """Raise `InputError` for a column that could be a train-test split, or the labels, folds or families."""
    if "label" not in table and "relation" in table:
        values = _normalize_cells(table["relation"])
        if _has_label_values(set(values)):
            raise _build_error(source, "relation", values, "label")
    for column, heading in _list_extra_columns(table).items():
        values = _normalize_cells(table[column])
        if _could_be_split(heading, set(values)):
            raise InputError(
                f"{source} has the column {column!r}, which looks like a split ({first_few(values.unique())}); "
                "save each part as a table of its own, for --data.root, --data.val_root and --data.test_root. "
                f"To cross-validate on all rows, rename it to {METADATA_WORD}_{column}"
            )
        if "label" not in table and _could_be_labels(heading, values):
            raise _build_error(source, column, values, "label")
        for name in ("family", "fold"):
            if name not in table and HEADING_HINTS[name].fullmatch(heading):
                raise _build_error(source, column, values, name)


def check_family_columns(source: object, table: pd.DataFrame) -> None:
    """Raise `InputError` for a column that joins families that were inferred from shared images."""
    for column, heading in _list_extra_columns(table).items():
        inferred = table["child_family" if heading.startswith("child") else "family"]
        values, is_kin = _normalize_cells(table[column]), table["label"].to_numpy() == 1
        # In a non-kin row the cell may describe either family.
        if any(_could_be_families(heading, values[rows], inferred[rows]) for rows in (slice(None), is_kin)):
            raise _build_error(source, column, values, "family")


def check_shared_columns(training: Dataset, *others: Dataset | None) -> None:
    """Raise `InputError` for a column that could name the same families in tables that have no family column."""
    for other in filter(None, others):
        if not (training.fiw or other.fiw or (training.named_families and other.named_families)):
            tables = [data.table[data.table["label"] == 1] for data in (training, other)]
            rows = pd.concat(tables, keys=["training ", "other "], join="inner").reset_index(0, names="_table")
            families = rows.pop("_table") + rows["family"]
            check_family_columns(
                f"{training.name} with {other.name}", rows.assign(family=families, child_family=families)
            )


def _list_extra_columns(table: pd.DataFrame) -> dict[str, str]:
    """Map each column to its heading in lower-case words, apart from the known columns and declared metadata."""
    spaced = {column: re.sub("(?<=[a-z])(?=[A-Z])", " ", column) for column in table if column not in KNOWN_COLUMNS}
    headings = {column: " ".join(re.findall(r"[^\W_]+", text.lower())) for column, text in spaced.items()}
    return {column: heading for column, heading in headings.items() if METADATA_WORD not in heading.split()}


def _normalize_cells(cells: pd.Series) -> pd.Series:
    indices, spellings = pd.factorize(cells, use_na_sentinel=False)
    return pd.Series(np.array([*map(normalize_name, spellings)], object)[indices], cells.index)


def _has_label_values(values: set[str]) -> bool:
    present = values - MISSING_VALUES
    is_binary = all(map(BINARY_VALUE.fullmatch, present)) and (
        len(values) > 1 or any(map(ZERO_VALUE.fullmatch, present))
    )
    return any(map(NON_KIN_VALUE.fullmatch, present)) or bool(present and is_binary)


def _could_be_labels(heading: str, cells: pd.Series) -> bool:
    values = set(cells)
    present = values - MISSING_VALUES
    is_descriptive = heading == "index" or not ATTRIBUTE_WORDS.isdisjoint(heading.split())
    if is_descriptive and not HEADING_HINTS["label"].fullmatch(heading):
        return any(map(NON_KIN_VALUE.fullmatch, present))
    if _has_label_values(values):
        return True
    if len(present) == 1:  # one class is marked, and the other left empty
        return MIN_CLASS_SHARE <= cells.isin(present).mean() <= 1 - MIN_CLASS_SHARE
    return len(present) == 2 and len(cells) > 2 and not all(map(ROLE_VALUE.fullmatch, present))


def _could_be_split(heading: str, values: set[str]) -> bool:
    is_named = [any(map(pattern.fullmatch, values)) for pattern in (TRAIN_VALUE, TEST_VALUE)]
    is_hinted = any(is_named) or HEADING_HINTS["split"].fullmatch(heading) is not None
    return (all(is_named) and len(values) <= 8) or (is_hinted and 2 <= len(values) <= 3)


def _could_be_families(heading: str, cells: pd.Series, inferred_families: pd.Series) -> bool:
    """A family column has many values, one for each inferred family, and gives some of those the same value."""
    is_answer = heading.replace(" ", "_") in ANSWERS
    if is_answer or ROW_IDENTIFIER.fullmatch(heading) or not ATTRIBUTE_WORDS.isdisjoint(heading.split()):
        return False
    links = pd.DataFrame({"value": cells, "family": inferred_families})[~cells.isin(MISSING_VALUES)].drop_duplicates()
    values = pd.Series(links["value"].unique(), dtype=object)
    is_measurement = (pd.to_numeric(values, errors="coerce") % 1 > 0).any()
    min_value_count = 2 if FAMILY_SYNONYM.search(heading) else FOLDS
    if len(values) < min_value_count or is_measurement or all(map(ROLE_VALUE.fullmatch, values)):
        return False
    is_consistent = (links["family"].value_counts() == 1).mean() >= MIN_CONSISTENT_SHARE
    return bool(is_consistent and links["value"].duplicated().any())


def _build_error(source: object, column: str, values: pd.Series, expected_name: str) -> InputError:
    return InputError(
        f"{source} has no {expected_name} column, but {column!r} looks like one ({first_few(values.unique())}); "
        f"rename it to {expected_name}, or to {METADATA_WORD}_{column} if it is other data"
    )
