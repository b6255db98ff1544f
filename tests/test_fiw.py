import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import kinverify
from kinverify import InputError, load_dataset
from kinverify.data.fiw import _read_members
from kinverify.data.splits import for_training
from kinverify.reports import summary_text

A, B, C = (f"F0001/MID{member}/P00002_face{member - 1}.jpg" for member in (2, 3, 4))
STRANGER = "F0002/MID4/P00004_face3.jpg"


def members(table, *roles):
    return {tuple(Path(face).parent.name for face in row) for row in table[list(roles)].to_numpy()}


def write_list(table, path):
    """As the 2021 winners wrote theirs."""
    rows = table[["parent", "child"]].map(lambda face: "Train/train-faces/" + "/".join(Path(face).parts[-3:]))
    rows.assign(relation=table["relation"].str.lower(), label=table["label"]).to_csv(path, sep=" ", header=False)
    return path


def test_the_folder_gives_all_eleven_relations_in_family_disjoint_folds(fiw):
    table = load_dataset(fiw).table
    kin, strangers = table[table["label"] == 1], table[table["label"] == 0]
    assert set(kin["relation"]) == {"FS", "FD", "MS", "MD", "BB", "SS", "SIBS", "GFGS", "GFGD", "GMGS", "GMGD"}
    # A grandfather, his son and daughter-in-law, their son and their two daughters.
    expected = {"FS": ["12", "24"], "FD": ["25", "26"], "MS": ["34"], "MD": ["35", "36"], "SIBS": ["45", "46"]}
    expected |= {"SS": ["56"], "GFGS": ["14"], "GFGD": ["15", "16"]}
    for relation, rows in kin[kin["family"] == "F0001"].groupby("relation"):
        assert members(rows, "parent", "child") == {(f"MID{a}", f"MID{b}") for a, b in expected.pop(relation)}
    assert not expected
    assert len(kin) == len(strangers) == 30 * 13 * 2 * 2
    folds = kin.groupby("family")["fold"].first()
    assert (table["family"].map(folds) == table["fold"]).all()
    assert (table["child_family"].map(folds) == table["fold"]).all()
    assert (strangers["family"] != strangers["child_family"]).all()
    assert "parent_photo" not in table


def test_a_members_file_is_read_as_a_spreadsheet_saves_it_or_refused(tmp_path):
    (tmp_path / "mid.csv").write_text("MID;1.0;2.0;Gender\n1.0;0.0;;m\n2.0;1.0;0.0;Female")
    assert _read_members(tmp_path / "mid.csv") == ({1: False, 2: True}, {(4, 1, 2)})
    (tmp_path / "mid.csv").write_text("MID,1,2,Gender\n1,0,four,m\n2,1,0,f")
    with pytest.raises(InputError, match="row 2: 2 is 'four'"):
        _read_members(tmp_path / "mid.csv")


def test_triples_and_a_limit_on_each_members_images(fiw):
    table = load_dataset(fiw, triples=True, per_row=3, photo_columns=True).table.query("label == 1")
    assert members(table, "father", "mother", "child") == {("MID2", "MID3", f"MID{child}") for child in (4, 5, 6)}
    assert len(table.drop_duplicates(["father", "mother", "child"])) == len(table) == 30 * 3 * 3
    assert table["mother_photo"].tolist() == [Path(face).name[:6] for face in table["mother"]]


@pytest.mark.parametrize(
    ("text", "relation"),
    [
        ("p1,p2,ptype,label\n{a},{c},fs,1\n{a},{x},fs,0", "FS"),
        (",p1,p2,relationship\n0,/home/me/{a},/home/me/{c},1\n1,/home/me/{a},/home/me/{x},0", "all"),
        ("0 Validation/val-faces/{a} Validation/val-faces/{c} fs 1\r\n1 x/{a} x/{x} fs 0\r\n", "FS"),
        ("VALIDATION,1,{a},{c}\nVALIDATION,0,{a},{x}", "all"),
        ("1,{a},{c}\n0,{a},{x}", "all"),
        ("sep=;\nValidation pairs\n{a};{c};1.0e+00\n{a};{x};0.0e+00", "all"),
        ("{a};{c};1\n{a};{x};0", "all"),
        ("Validation/val-faces/{a} Validation/val-faces/{c} fs 1 AA\nv/{a} v/{x} fs 0 C", "FS"),
        ("parent_image,child_image,pair_type,kin\n{a},{c},fs,1\n{a},{x},fs,0", "FS"),
        ("F,M,C,label\n{a},{b},{c},1\n{a},{b},{x},0", "all"),
        ("father_img;mother_img;child_img;child_gender;label\n{a};{b};{c};m;1\n{a};{b};{x};m;0", "FM-S"),
        ("If,Im,Ic,label,tag\n{a},{b},{c},1,FMS\n{a},{b},{x},0,FM-S", "FM-S"),
        ("./v/{a} ./v/{b} ./v/{c} FMS 1\n./v/{a} ./v/{b} ./v/{x} FMS 0", "FM-S"),
    ],
)
def test_every_spelling_of_a_list_gives_the_same_samples(text, relation, fiw, tmp_path):
    (tmp_path / "list.txt").write_text(text.format(a=A, b=B, c=C, x=STRANGER), newline="")
    data = load_dataset(tmp_path / "list.txt", images=fiw)
    parents = [A, B] if "{b}" in text else [A]
    faces = [[data.paths[face].relative_to(fiw).as_posix() for face in row] for row in data.members]
    assert faces == [[*parents, C], [*parents, STRANGER]]
    assert data.table[["label", "child_family"]].to_numpy().tolist() == [[1, "F0001"], [0, "F0002"]]
    assert set(data.relations) == {relation}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"p1,p2,label\n{A},F0001/MID4/absent.jpg,1\n{A},{STRANGER},0", "1 of the 3 images .*absent.jpg"),
        (f"index,p1,p2\n0,{A},{STRANGER}", "no list of kin"),
        (f"{A} {C} fs 1\n{A} {STRANGER} 0", "row 2: 3 values"),
        (f"{A} {C} fs 1\n{A} {STRANGER} fs 2", "row 2: label is '2'"),
    ],
)
def test_a_faulty_list_is_refused_with_the_cause(text, cause, fiw, tmp_path):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path / "list.txt", images=fiw)


def test_kaggles_folder_skips_members_without_images_and_its_submission_is_written(cli, fiw, checkpoint, tmp_path):
    shutil.copytree(fiw, tmp_path / "train", ignore=shutil.ignore_patterns("mid.csv"))
    rows = [f"F{family:04}/MID2,F{family:04}/MID4" for family in range(1, 32)]
    (tmp_path / "train_relationships.csv").write_text("\n".join(["p1,p2", *rows]))
    with pytest.warns(UserWarning, match="2 members have no images.*F0031"):
        assert len(load_dataset(tmp_path)) == 2 * 30 * 4

    (tmp_path / "test").mkdir()
    for number, face in enumerate((A, C, STRANGER)):
        shutil.copy(fiw / face, tmp_path / f"test/face{number}.jpg")
    pairs = ["face0.jpg-face2.jpg", "face0.jpg-face1.jpg"]
    pd.DataFrame({"img_pair": pairs, "is_related": 0}).to_csv(tmp_path / "sample.csv", index=False)
    assert (
        cli("predict", "--ckpt_path", checkpoint, "--data.root", tmp_path / "sample.csv", "--out", tmp_path / "out")[0]
        == 0
    )
    written, model = pd.read_csv(tmp_path / "out/submission.csv"), kinverify.load(checkpoint)
    scores = [model.verify(parent=fiw / A, child=fiw / face).score for face in (STRANGER, C)]
    assert written.columns.tolist() == ["img_pair", "is_related"]
    assert written["img_pair"].tolist() == pairs
    np.testing.assert_allclose(written["is_related"], 1 / (1 + np.exp(model.pair_threshold - np.array(scores))), 1e-4)


def test_an_rfiw_submission_has_one_label_for_each_listed_row(cli, fiw, checkpoint, tmp_path):
    (tmp_path / "list.csv").write_text("index,p1,p2\n7,F0001/MID2,F0001/MID2\n3,F0001/MID2,F0002/MID3")
    data = "--data.root", tmp_path / "list.csv", "--data.images", fiw
    assert cli("predict", "--ckpt_path", checkpoint, *data, "--out", tmp_path / "out")[0] == 0
    means = pd.read_csv(tmp_path / "out/scores.csv")["score"].to_numpy().reshape(2, 4).mean(1)
    expected = {"index": [7, 3], "label": (means > kinverify.load(checkpoint).pair_threshold).astype(int).tolist()}
    assert pd.read_csv(tmp_path / "out/submission.csv").to_dict("list") == expected


def test_a_list_whose_strangers_span_all_families_is_tested_as_listed_and_trained_on_in_folds(fiw, tmp_path):
    kin = load_dataset(fiw, per_row=1).table.query("label == 1")
    strangers = kin.assign(child=np.random.default_rng(0).permutation(kin["child"]), label=0)
    listed = pd.concat([kin, strangers[strangers["child"].str.split("/").str[-3] != strangers["family"]]])
    data = load_dataset(write_list(listed, tmp_path / "list.txt"), images=fiw)
    assert data.table["child"].tolist() == listed["child"].tolist()
    assert for_training(data).groups.training_masks()[1:].mean() == pytest.approx(0.8)
    result = kinverify.evaluate("sild-hog", data)
    assert len(result.relations) == 11
    assert "pooled" in result.summary["protocol"]
    assert result.auc > 0.6


def test_the_validation_list_sets_the_threshold_and_no_list_shares_a_family(cli, fiw, tmp_path):
    table = load_dataset(fiw, per_row=1).table
    lists = {"root": table["fold"] <= 4, "val_root": table["fold"] == 4, "test_root": table["fold"] == 5}
    args = [f"--data.{name}={write_list(table[rows], tmp_path / name)}" for name, rows in lists.items()]
    args += [f"--data.{name}images={fiw}" for name in ("", "val_", "test_")]
    assert cli("evaluate", "--config", "sild-hog", *args, "--out", tmp_path / "run")[0] == 0
    results, scores = json.loads((tmp_path / "run/results.json").read_text()), pd.read_csv(tmp_path / "run/scores.csv")
    assert results["left_out_of_training"] >= lists["val_root"].sum()
    assert "threshold from val_root" in results["protocol"]
    assert roc_auc_score(scores["label"], scores["score"]) > 0.6

    training, validation, test = (load_dataset(tmp_path / name, images=fiw) for name in lists)
    model = kinverify.fit("sild-hog", training, val_data=validation)
    assert model.predict(validation)["decision"].sum() == pytest.approx(validation.table["label"].sum(), abs=1)
    assert model.predict(test)["decision"].tolist() == scores["decision"].tolist()


def test_list_whose_labels_are_all_one_gets_drawn_negatives(fiw, tmp_path):
    kin = load_dataset(fiw, per_row=1).table.query("label == 1")
    table = load_dataset(write_list(kin, tmp_path / "kin.txt"), images=fiw).table
    assert table["label"].value_counts().to_dict() == {0: len(kin), 1: len(kin)}
    assert (table["family"] == table["child_family"]).equals(table["label"].astype(bool))


def test_headerless_list_with_several_splits_is_refused(fiw, tmp_path):
    (tmp_path / "list.csv").write_text(f"TRAIN,1,{A},{C}\nTEST,0,{A},{STRANGER}")
    with pytest.raises(InputError, match="looks like a split"):
        load_dataset(tmp_path / "list.csv", images=fiw)


def test_lists_by_relation_take_their_labels_from_a_separate_directory(fiw, tmp_path):
    files = {
        "test-private-lists/test-private-lists/fs.csv": "p1,p2\nface0.jpg,face1.jpg\nface0.jpg,face2.jpg",
        "test-private-lists/test-private-lists/md.csv": "face2.jpg,face0.jpg\nface2.jpg,face1.jpg",
        "test-private-labels/test-private-labels/fs.csv": "label\n1\n0\n",
        "test-private-labels/test-private-labels/md.csv": "0\n1\n",
        "test-public-lists/fs.csv": "p1,p2\n" + "".join(f"F{n:04}/MID2,F{n:04}/MID4\n" for n in range(1, 21)),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "test-public-faces").symlink_to(fiw)
    (tmp_path / "test-private-faces").mkdir()
    for index, face in enumerate((A, C, STRANGER)):
        shutil.copy(fiw / face, tmp_path / f"test-private-faces/face{index}.jpg")
    table = load_dataset(tmp_path / "test-private-lists").table
    assert table[["relation", "label"]].to_numpy().tolist() == [["FS", 1], ["FS", 0], ["MD", 0], ["MD", 1]]
    assert load_dataset(tmp_path / next(iter(files))).table["label"].tolist() == [1, 0]
    public = load_dataset(tmp_path / "test-public-lists/fs.csv").table
    assert (public["label"].sum(), set(public["relation"])) == (20 * 2 * 2, {"FS"})


def test_kaggle_download_with_two_face_directories_uses_one_for_each_member(fiw, tmp_path):
    for name in ("train", "train-faces"):
        shutil.copytree(fiw, tmp_path / name)
    for path in (tmp_path / "train/F0003/MID4").iterdir():
        path.unlink()
    rows = (f"F{number:04}/MID2,F{number:04}/MID4" for number in range(1, 21))
    (tmp_path / "train_relationships.csv").write_text("\n".join(["p1,p2", *rows]))
    directories = [path.relative_to(tmp_path).parts[:3] for path in load_dataset(tmp_path).paths]
    assert len(directories) == 20 * 2 * 2
    assert {parts for parts in directories if parts[0] != "train"} == {("train-faces", "F0003", "MID4")}


def test_accuracy_on_a_list_is_correct_pairs_over_all_pairs(fiw, tmp_path):
    table = load_dataset(fiw, per_row=2).table
    is_test = table["fold"] == 1
    parts = {"train": table[~is_test], "test": table[is_test]}
    train, test = (load_dataset(write_list(part, tmp_path / name), images=fiw) for name, part in parts.items())
    result = kinverify.evaluate(kinverify.methods.Cosine(), train, test_data=test)
    is_correct = (result.scores["decision"] == result.scores["label"]).astype(float)
    relation_mean = is_correct.groupby(result.scores["relation"]).mean().mean()
    assert abs(relation_mean - is_correct.mean()) > 1e-3
    assert (result.accuracy, result.summary["mean_relation_accuracy"]) == pytest.approx(
        (is_correct.mean(), relation_mean)
    )
    assert result.auc == pytest.approx(roc_auc_score(result.scores["label"].astype(int), result.scores["score"]))
    result.scores.to_csv(tmp_path / "scores.csv", index=False)
    assert kinverify.compare([tmp_path / "scores.csv"]).table["accuracy"].iloc[0] == pytest.approx(is_correct.mean())
    assert f"mean of relations {100 * relation_mean:.1f}" in " ".join(summary_text(result.summary).split())


def test_header_is_not_taken_for_a_title_when_a_cell_is_empty(fiw, tmp_path):
    (tmp_path / "table.csv").write_text(f"parent,child,fold,note\n{A},{C},1,\n{A},{STRANGER},0,")
    table = load_dataset(tmp_path / "table.csv", images=fiw, questions=True).table
    assert (table["fold"].tolist(), "label" in table) == ([1, 0], False)
