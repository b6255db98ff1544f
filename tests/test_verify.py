"""`verify`, and tables of photographs."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from portraits import astronaut, couple, hopper, saved, scaled, scene

import kinverify
from kinverify import InputError
from kinverify.features import PixelPatches
from kinverify.methods import Cosine
from kinverify.photos import Framing


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("фото 1")
    return [
        saved(image, folder / f"{name}.png")
        for name, image in {"a": astronaut(), "h": hopper(), "both": couple()}.items()
    ]


@pytest.fixture(scope="module")
def faces(triples):
    data = kinverify.load_dataset(triples)
    return [[data.paths[face] for face in row] for row in data.members[:3]]


def test_a_path_an_image_an_array_and_a_tensor_give_one_score(model, photos):
    pixels = np.array(astronaut())
    children = photos[0], str(photos[0]), astronaut(), pixels, torch.from_numpy(pixels).permute(2, 0, 1) / 255
    assert len({model.verify(parent=photos[1], child=child).score for child in children}) == 1


def test_predict_and_verify_agree_on_photographs(model, photos, detector, tmp_path):
    rows = [(f"{photos[2]}#2", photos[0]), (photos[1], f"{photos[2]}#1")]
    pd.DataFrame(rows, columns=["parent", "child"]).to_csv(tmp_path / "asked.csv")
    scores = model.predict(kinverify.load_dataset(tmp_path / "asked.csv", questions=True, detector=detector))
    answers = [model.verify(parent=parent, child=child, detector=detector) for parent, child in rows]
    np.testing.assert_allclose(scores["score"], [answer.score for answer in answers], atol=1e-3)
    assert {*scores["detector"].str.lower(), answers[0].detector.lower()} == {detector}


def test_photographs_are_cut_as_the_checkpoint_says(model, photos):
    def child(framing):
        other = replace(model, training=model.training | {"framing": framing and framing.to_plain()})
        return np.asarray(other.verify(parent=photos[1], child=photos[0]).faces["child"][0].image, float)

    lower = child(Framing(tuple(eye + 0.125j for eye in model.framing.eyes)))
    assert np.abs(lower[28:] - child(model.framing)[:-28]).mean() < 1
    with pytest.warns(UserWarning, match="does not record where"):
        assert np.array_equal(child(None), child(Framing()))


def test_several_photographs_of_a_person_are_pooled(model, faces):
    (father, mother, child), (other_father, _, other_child), _ = faces
    fathers, children = [father, other_father], (child, other_child)
    pooled = model.verify(father=fathers, mother=mother, child=children)
    each = [model.verify(father=one, mother=mother, child=other) for one in fathers for other in children]
    assert pooled.score == pytest.approx(np.mean([one.score for one in each]), abs=1e-5)
    alone = {
        "father": model.verify(parent=fathers, child=children),
        "mother": model.verify(parent=mother, child=children),
    }
    assert [pooled.father.score, pooled.mother.score] == pytest.approx([one.score for one in alone.values()], abs=1e-5)
    assert pooled.resembles == max(alone, key=lambda role: alone[role].score)
    with pytest.raises(InputError, match="from 1 to 20"):
        model.verify(parent=[], child=child)


def test_the_same_face_twice_is_pointed_out(model, photos, detector, faces, tmp_path):
    copy = saved(scaled(astronaut(), 1.7), tmp_path / "copy.jpg")
    with pytest.warns(UserWarning, match="the mother and the child are the same face"):
        answer = model.verify(father=photos[1], mother=photos[0], child=copy, detector=detector)
    assert answer.same_face == (("mother", "child"),)
    assert not any(model.verify(father=father, mother=mother, child=child).same_face for father, mother, child in faces)


def test_the_patch_that_two_faces_share_contributes_most(triples):
    model = kinverify.fit(Cosine(PixelPatches(8, 8)), triples)
    parent, child = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    child[8:24, 40:56] = parent[8:24, 40:56]
    contributions = model.verify(parent=parent, child=child, explain=True, cropped=True).contributions
    assert np.unravel_index(contributions.argmax(), (7, 7)) == (1, 5)
    assert contributions.max() > 0


def test_the_error_rates_are_those_of_held_out_families(triples, tskinface):
    held_out = kinverify.load_dataset(tskinface)
    model = kinverify.fit("nrml", triples, val_data=held_out)
    scores = model.predict(held_out)
    wrong = (scores["decision"] != scores["label"]).groupby(scores["label"]).mean()
    (rates,) = model.verify(**dict(zip(held_out.roles, held_out.paths, strict=False))).error_rates
    assert (rates.false_accepts, rates.false_rejects) == pytest.approx(tuple(wrong))
    assert (rates.kin, rates.parents) == (scores["label"].sum(), 2)


def test_the_default_ranks_by_the_cosine_of_class_tokens_and_gives_no_verdict(photos, cli):
    status, out, _ = cli("verify", "--parent", photos[1], "--child", photos[0], "--json")
    answer, printed = kinverify.verify(parent=photos[1], child=photos[0]), json.loads(out)
    assert (status, printed["score"], printed["probability"], printed["decision"]) == (0, answer.score, None, None)
    pixels = torch.tensor(np.array([own[0].image.resize((140, 140)) for own in answer.faces.values()]))
    with torch.no_grad():
        parent, child = kinverify.load().method.descriptor(pixels.permute(0, 3, 1, 2) / 255)
    assert answer.score == pytest.approx(torch.cosine_similarity(parent, child).mean().item(), abs=2e-3)


def test_the_command_says_what_its_score_means(cli, checkpoint, model, photos, faces, tmp_path):
    question = (
        "verify",
        "--ckpt_path",
        checkpoint,
        "--father",
        faces[0][0],
        "--mother",
        f"{photos[2]}#2",
        "--child",
        photos[0],
    )
    status, out, _ = cli(*question, "--picture", tmp_path / "why.png")
    answer = model.verify(father=faces[0][0], mother=f"{photos[2]}#2", child=photos[0])
    assert status == 0
    for part in (
        f"{answer.score:.4f}",
        answer.detector,
        "taken as cut out",
        f"resembles the {answer.resembles} more",
        "generated faces",
        "a couple: accepted",
        "no test of parentage",
    ):
        assert part in out
    assert "probability" not in out
    assert Image.open(tmp_path / "why.png").width > 4 * 224
    assert cli(*question, "--picture", tmp_path / "why.png")[0] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--parent a.png", "--child is missing"),
        ("--child a.png", "father and mother, or one parent"),
        ("--parent a.png --mother h.png --child a.png", "father and mother, or one parent"),
        ("--parent both.png --child a.png", "has 2 faces"),
        ("--parent h.png --child a.png --min_face 2", "at least 16"),
        ("--parent h.png --child a.png --cropped maybe", "--cropped"),
    ],
)
def test_a_mistake_is_one_line(options, cause, cli, checkpoint, photos, monkeypatch, tmp_path):
    monkeypatch.chdir(photos[0].parent)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, out, err = cli("verify", "--ckpt_path", checkpoint, *options.split())
    assert (status, out) == (2, "")
    assert cause in err.splitlines()[-1]


@pytest.fixture(scope="module")
def family_photographs(tmp_path_factory):
    """Ten photographs of two people, each under its own uneven lighting so that none is a copy of another."""
    folder, rows = tmp_path_factory.mktemp("photographs"), []
    small = scene(
        (230, 130),
        (scaled(astronaut().crop((60, 20, 240, 240)), 0.6), (0, 0)),
        (scaled(hopper().crop((40, 10, 220, 230)), 0.6), (115, 0)),
    )
    for number, coarse_tint in enumerate(np.random.default_rng(0).integers(110, 256, (10, 4, 7, 3), np.uint8)):
        tint = np.asarray(Image.fromarray(coarse_tint).resize(small.size)) / 255
        saved(
            Image.fromarray((np.asarray(small) * tint).astype(np.uint8)),
            folder / f"{number}.png",
        )
        rows.append((f"{number}.png#2", f"{number}.png#1"))
    pd.DataFrame(rows, columns=["parent", "child"]).to_csv(folder / "pairs.csv", index=False)
    return folder / "pairs.csv"


def test_evaluate_and_fit_take_a_table_of_photographs(family_photographs, cli, tmp_path):
    method = Cosine()
    result = kinverify.evaluate(method, family_photographs)
    kin = result.scores["label"] == 1
    parent, child = (family_photographs.parent / name for name in result.scores.iloc[-1][["parent", "child"]])
    expected = kinverify.fit(method, family_photographs).verify(parent=parent, child=child).score
    assert result.scores["score"].iloc[-1] == pytest.approx(expected, abs=1e-4)
    assert (result.scores["parent_photo"] == result.scores["child_photo"]).equals(kin.astype(bool))
    assert result.summary["detector"] in result.summary["protocol"]
    status, out, _ = cli(
        "fit",
        "--model",
        "kinverify.methods.Cosine",
        "--data.root",
        family_photographs,
        "--data.detector",
        "viola-jones",
        "--out",
        tmp_path,
    )
    assert (status, kinverify.load(tmp_path / "model.ckpt").framing) == (0, Framing())
    assert "found by Viola-Jones" in out


def test_a_table_counts_the_photographs_that_give_no_single_face(model, family_photographs, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "asked.csv").write_text("parent,child\n0.png,1.png\n2.png#1,3.png")
    asked = kinverify.load_dataset(tmp_path / "asked.csv", images=family_photographs.parent, questions=True)
    with pytest.raises(InputError, match=r"has 2 faces.*No single face can be taken from \S+, \S+ either"):
        model.predict(asked)
    assert len(list(tmp_path.glob("*.png"))) == 1
