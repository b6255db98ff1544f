import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kinverify import InputError
from kinverify.data import cells
from kinverify.data.cells import table_bytes
from kinverify.data.table import read_table

CLEAN = "parent,child,label,fold,family\nZoë.jpg,a.jpg,1,1,007\nb.jpg,c.jpg,0,2,NA\n"
EXPECTED = {
    "parent": ["Zoë.jpg", "b.jpg"],
    "child": ["a.jpg", "c.jpg"],
    "label": [1, 0],
    "fold": [1, 2],
    "family": ["007", "NA"],
}


def read(tmp_path, content, questions=False):
    (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "table.csv", questions)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("parent,child", "Parent,CHILD"),
        "Families, 2026\n\n" + CLEAN,
        CLEAN.replace(",1,1,", ",yes,1.0,").replace(",0,", ",FALSE,"),
        CLEAN.replace(",1,1,", ",1.0,1,").replace(",0,", ",-1,"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    assert read(tmp_path, content).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        ("mum,kid\na,b\n", "no header"),
        ("parent,child\n", "no rows"),
        ("parent,child,Child\na,b,c\n", "more than one column named child"),
        ("father,mother,parent,child\na,b,c,d\n", "keep one kind"),
        ("parent,child\na,b\n\nc,\n", "row 4: child is empty"),
        ("Title\nparent,child\na,b\nc,d,e\n", "line 4"),
        (CLEAN.replace(",0,", ",maybe,"), "row 3: label is 'maybe'"),
        (CLEAN.replace(",0,", ",,"), "row 3: label is empty"),
        (CLEAN.replace(",2,", ",1.5,"), "row 3: fold is '1.5'"),
        (CLEAN.replace(",1,1,", ",0,1,"), "every label is 0"),
        (CLEAN.replace("label", "is_related"), "'is_related' looks like one"),
        (CLEAN.replace("label", "lable"), "'lable' looks like one"),
        (CLEAN.replace("family", "family_id"), "'family_id' looks like one"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_questions_may_have_some_labels_or_one_class(tmp_path):
    assert read(tmp_path, CLEAN.replace(",0,", ",,"), questions=True)["label"].tolist() == [1, pd.NA]


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch, end, encoding):
    monkeypatch.setattr(cells, "MAX_ROWS", 3)
    lines = ["Title", "parent,child", "a,b", "a,b", "a,b"]
    for last in ("", end):
        assert len(read(tmp_path, (end.join(lines) + last).encode(encoding))) == 3
        with pytest.raises(InputError, match="limit of 3 rows"):
            read(tmp_path, (end.join([*lines, "a,b"]) + last).encode(encoding))


def test_a_name_is_one_name_however_it_is_typed(tmp_path):
    rows = ["a,b,1,Müller 1,müller\xa01,FS", "c,d,0,MU\u0308LLER  1,Müller 2,fs"]
    table = read(tmp_path, "\n".join(["parent,child,label,family,child_family,relation", *rows]))
    assert table[["family", "child_family", "relation"]].to_numpy().tolist() == [
        ["Müller 1", "Müller 1", "FS"],
        ["Müller 1", "Müller 2", "FS"],
    ]


@pytest.mark.parametrize(
    "unseen", ["\0", "\N{ZERO WIDTH SPACE}", "\N{LEFT-TO-RIGHT MARK}", "\N{SOFT HYPHEN}", "\ufeff"]
)
def test_an_invisible_character_makes_no_second_family(tmp_path, unseen):
    rows = ["a,b,Li 1", f"c,d,Li 1{unseen}", f"e,f,{unseen} Li\t1", "g,h,Li1"]
    table = read(tmp_path, "\n".join(["parent,child,family", *rows]))
    assert table["family"].tolist() == ["Li 1", "Li 1", "Li 1", "Li1"]
    with pytest.raises(InputError, match="row 3: family is empty"):
        read(tmp_path, f"parent,child,family\na,b,Li 1\nc,d,{unseen}\n")


NAMES = st.text("aé€ß1 ,;|\"#'", min_size=1, max_size=5).map(lambda name: f"{name.strip()}.jpg")
LABELS = {1: ["1", "1.0", "yes", "TRUE", "Y"], 0: ["0", "-1", "0.0", "no", "False"]}


@given(st.data(), st.lists(st.tuples(NAMES, NAMES), min_size=2, max_size=5))
def test_any_mix_of_habits_reads_as_the_clean_table(tmp_path_factory, habits, pairs):
    def one_of(*choices):
        return habits.draw(st.sampled_from(choices))

    labels, casing = [row % 2 for row in range(len(pairs))], one_of(str.lower, str.upper, " {} ".format, str.title)
    rows = [[*map(casing, ("parent", "child", "label", "note"))]]
    rows += [[*pair, one_of(*LABELS[label]), "x"] for pair, label in zip(pairs, labels, strict=True)]
    order, text = habits.draw(st.permutations(range(4))), io.StringIO()
    quoting, end = one_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), one_of("\n", "\r\n", "\r")
    writer = csv.writer(text, delimiter=one_of(*",;\t"), lineterminator=end, quoting=quoting)
    writer.writerows(one_of([], [["Families"]], [["Families", "", "", ""], []]))
    for row in rows:
        writer.writerows([[row[column] for column in order], *one_of([], [[]], [[""] * 4])])
    table = read(
        tmp_path_factory.mktemp("habits"), text.getvalue().encode(one_of("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    )
    assert list(zip(table["parent"], table["child"], strict=True)) == pairs
    assert table["label"].tolist() == labels


@given(st.text("=+-@'\",;a1é\n\r", min_size=1, max_size=6).map(str.strip))
@example("a\r=1")
@example("a;=1")
def test_text_survives_a_round_trip_and_is_never_a_formula(tmp_path_factory, note):
    written = table_bytes(pd.DataFrame({"parent": ["a"], "child": ["b"], "note": [note], "score": [-1.5]}))
    *_, cell, score = list(csv.reader(written.decode("utf-8-sig").splitlines(keepends=True)))[1]
    assert score == "-1.5"
    assert not any(part.startswith(tuple("=+-@")) and not part[1:].isdigit() for part in cell.split(";"))
    assert read(tmp_path_factory.mktemp("round-trip"), written)["note"][0] == re.sub(r"\r\n?", "\n", note)


def test_workbook_reads_as_the_clean_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as writer:
        pd.DataFrame({"About": ["Collected in 2026"]}).to_excel(writer, sheet_name="notes")
        pd.DataFrame(EXPECTED).to_excel(writer, sheet_name="pairs", index=False, startrow=2, startcol=1)
    assert read_table(tmp_path / "table.xlsx", False).to_dict("list") == EXPECTED


def test_ambiguous_or_damaged_workbook_is_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        for name in ("train", "test"):
            pd.DataFrame(EXPECTED).to_excel(writer, sheet_name=name, index=False)
    (tmp_path / "damaged.xlsx").write_bytes((tmp_path / "two.xlsx").read_bytes()[:2000])
    pd.DataFrame(EXPECTED | {"label": [1, "maybe"]}).to_excel(tmp_path / "typo.xlsx", index=False)
    for name, cause in (("two", "train, test"), ("damaged", "not a readable Excel"), ("typo", "row 3: label")):
        with pytest.raises(InputError, match=cause):
            read_table(tmp_path / f"{name}.xlsx", False)


def test_written_table_has_a_byte_order_mark_only_if_it_needs_one():
    assert table_bytes(pd.DataFrame({"family": ["Zoë"]})) == b"\xef\xbb\xbffamily\nZo\xc3\xab\n"
    assert table_bytes(pd.DataFrame({"family": ["Zoe"]})) == b"family\nZoe\n"
