"""`align`, and the table that it writes."""

import shutil

import pandas as pd
import pytest
from portraits import astronaut, couple, hopper, saved

import kinverify
from kinverify import InputError
from kinverify.data import aligning


@pytest.fixture
def album(tmp_path):
    saved(couple(), tmp_path / "album" / "the couple, 1984.png")
    saved(hopper(), tmp_path / "album" / "older" / "портрет.jpg")
    (tmp_path / "album" / "cut.jpg").write_text("no image")
    return tmp_path / "album"


def test_the_faces_score_as_their_photographs_do(cli, album, checkpoint, model):
    status, out, _ = cli("align", album, "--out", album / "out", "--ckpt_path", checkpoint)
    table = pd.read_csv(album / "out" / "faces.csv")
    assert (status, table["number"].tolist(), table["family"].isna().all()) == (0, [1, 1, 2], True)
    assert "cut.jpg" in out
    parent, child, _ = (album / "out" / face for face in table["face"])
    expected = model.verify(parent=table["photo"][0], child=f"{table['photo'][1]}#1").score
    assert model.verify(parent=parent, child=child).score == pytest.approx(expected, abs=1e-3)
    assert kinverify.align(album, album / "out", model=model).added == 0
    with pytest.raises(InputError, match="another model"):
        kinverify.align(album, album / "out")


def test_what_was_typed_stays(album, tmp_path):
    table = kinverify.align(album, tmp_path / "out").table
    edited = pd.read_csv(table).drop(index=0).assign(family="Müller", notes="a; b").iloc[:, ::-1]
    typed = "My title\n" + edited.to_csv(sep=";", index=False)
    table.write_bytes(typed.replace("\n", "\r\n").encode("utf-16"))
    shutil.move(album / "older", album / "renamed")
    before = table.read_bytes()
    assert (kinverify.align(album, tmp_path / "out").added, table.read_bytes()) == (0, before)
    new = saved(astronaut(), album / "the couple, 1984.png")
    assert kinverify.align(album, tmp_path / "out").added == 1
    assert table.read_text("utf-8-sig").startswith(typed)
    rows = pd.read_csv(table, sep=";", skiprows=1)
    assert (len(rows), rows["face"].is_unique, rows["photo"].iloc[-1]) == (3, True, str(new))
    table.write_text("something,else\n1,2")
    with pytest.raises(InputError, match="no header"):
        kinverify.align(album, tmp_path / "out")


def test_an_interrupted_run_resumes(album, tmp_path, monkeypatch):
    written, write = [], aligning._write_faces

    def once_interrupted(*arguments):
        written.append(arguments[2])
        if len(written) == 2:
            raise KeyboardInterrupt
        write(*arguments)

    expected = kinverify.align(album, tmp_path / "whole").table.read_bytes()
    monkeypatch.setattr(aligning, "_write_faces", once_interrupted)
    with pytest.raises(KeyboardInterrupt):
        kinverify.align(album, tmp_path / "out")
    assert kinverify.align(album, tmp_path / "out").table.read_bytes() == expected
    assert written.count(written[0]) == 1


def test_the_filled_table_is_a_data_set(triples, tmp_path):
    kin = kinverify.load_dataset(triples, questions=True).portable_table()[["father", "mother", "child"]]
    faces = kin.assign(family=kin.index).melt("family", var_name="role", value_name="face")
    faces = faces.assign(photo=faces["family"], role=faces["role"].replace("child", "Son"))

    def load(table):
        pd.concat([table, pd.DataFrame({"face": ["unused.png"]})]).to_csv(tmp_path / "faces.csv", index=False)
        data = kinverify.load_dataset(tmp_path / "faces.csv")
        return data.table[data.table["label"] == 1]

    assert load(faces)[kin.columns].to_numpy().tolist() == kin.to_numpy().tolist()
    pairs = load(faces[1:])
    expected = {(row[role], row["child"]) for _, row in kin.iterrows() for role in ("father", "mother")}
    assert set(zip(pairs["parent"], pairs["child"], strict=True)) == expected - {(kin["father"][0], kin["child"][0])}
    assert (pairs["parent_photo"] == pairs["child_photo"]).all()
    for table, cause in (
        (faces.assign(role="", family=""), "not filled in"),
        (faces.replace("Son", "uncle"), "row 122: role is 'uncle'"),
        (faces[:-1], "no child for the family 59"),
    ):
        with pytest.raises(InputError, match=cause):
            load(table)
