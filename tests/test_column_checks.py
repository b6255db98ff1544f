"""Extra columns that could be labels, families or a split."""

import numpy as np
import pandas as pd
import pytest

import kinverify
from kinverify import InputError

ROW_COUNT = 60


@pytest.fixture
def load_with_columns(triples, tmp_path):
    def load_table(**values_by_column):
        columns = {name: np.resize(np.array(values, object), ROW_COUNT) for name, values in values_by_column.items()}
        pd.read_csv(triples).assign(**columns).to_csv(tmp_path / "table.csv", index=False)
        return kinverify.load_dataset(tmp_path / "table.csv", images=triples.parent)

    return load_table


@pytest.mark.parametrize(
    ("column", "values", "expected_name"),
    [
        ("y_true", [1, 0], "label"),
        ("z", [1.0, -1.0, ""], "label"),
        ("verwandt", ["ja", "nein", "Ja"], "label"),
        ("checked", ["x", ""], "label"),
        ("outcome", ["same family", "", ""], "label"),
        ("type", ["fs", "md", "fd", "not related"], "label"),
        ("relation", ["son", "daughter", "unrelated"], "label"),
        ("note", ["", "", "stranger"], "label"),
        ("answer", ["no"], "label"),
        ("Nachname", [f"name {index // 2}" for index in range(ROW_COUNT)], "family"),
        ("hh", [index // 5 for index in range(ROW_COUNT)], "family"),
        ("clan", [*range(ROW_COUNT - 1), 0], "family"),
        ("household", ["Li", "Kim", "Roy"], "family"),
        ("familyID", range(ROW_COUNT), "family"),
    ],
)
def test_column_that_could_be_labels_or_families_is_named(load_with_columns, column, values, expected_name):
    with pytest.raises(InputError, match=f"no {expected_name} column, but '{column}' looks like one"):
        load_with_columns(**{column: values})
    assert load_with_columns(**{f"meta_{column}": values}).table["label"].sum() == ROW_COUNT


@pytest.mark.parametrize(
    ("column", "values"),
    [("use", ["Train", "TEST"]), ("part", ["training", "val", "holdout"]), ("is_test", [0, 0, 1]), ("Split", "AAB")],
)
def test_split_column_is_named_even_in_a_labelled_table(load_with_columns, column, values):
    with pytest.raises(InputError, match=f"'{column}', which looks like a split"):
        load_with_columns(**{column: list(values)}, label=[1])


def test_descriptive_columns_do_not_change_the_samples(load_with_columns):
    columns = {
        "id": range(ROW_COUNT),
        "name": [f"person {index}" for index in range(ROW_COUNT)],
        "child_age": range(3, 15),
        "gender": [0, 1],
        "kid": ["son", "daughter"],
        "studio": ["north", "south", "east"],
        "blur": [0.1, 0.25, 0.3, 0.45, 0.5, 0.75],
        "batch": ["first"],
        "flag": ["check this one"] + [""] * (ROW_COUNT - 1),
    }
    table = load_with_columns(**columns).table
    assert table.drop(columns=[*columns]).equals(load_with_columns().table)


def test_label_column_of_ones_declares_every_row_kin(load_with_columns):
    table, expected = load_with_columns(label=["related"], site=["a", "b"]).table, load_with_columns().table
    assert (
        table[["child", "label", "fold"]].to_numpy().tolist()
        == expected[["child", "label", "fold"]].to_numpy().tolist()
    )
