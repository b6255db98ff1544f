"""Which images count as faces, and which rows get no decision."""

import shutil

import numpy as np
import pandas as pd
import pytest
import skimage.data
from PIL import Image, ImageOps
from portraits import astronaut, couple, hopper, saved, scaled

import kinverify
from kinverify import InputError
from kinverify.features import HOG
from kinverify.methods import Robust


def load_object_image(name, side):
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB").resize((side, side))


def crop_astronaut(side):
    return astronaut().crop((85, 55, 205, 180)).resize((side, side))


def predict_pairs(model, pairs, directory, **options):
    pd.DataFrame(pairs, columns=["parent", "child"]).to_csv(directory / "pairs.csv", index=False)
    return model.predict(kinverify.load_dataset(directory / "pairs.csv", questions=True, **options))


@pytest.fixture(scope="module")
def verdict_model(fiw):
    """A calibrated model that gives verdicts, although its training faces are generated."""
    model = kinverify.fit(Robust([HOG()]), kinverify.load_dataset(fiw, triples=True, photo_columns=True, per_row=3))
    model.training["verdicts"] = True
    return model


@pytest.mark.parametrize(("name", "side"), [("rocket", 24), ("brick", 64), ("chelsea", 112), ("moon", 250)])
def test_verify_rejects_image_without_face_at_any_size(model, detector, name, side):
    with pytest.raises(InputError, match="finds no face in the parent's image"):
        model.verify(parent=load_object_image(name, side), child=hopper(), detector=detector)


@pytest.mark.parametrize("side", [48, 112, 224])
def test_tight_crop_is_used_unchanged(model, detector, side):
    (face,) = model.verify(parent=hopper(), child=crop_astronaut(side), detector=detector).faces["child"]
    assert face.detector is None
    assert np.array_equal(face.image, crop_astronaut(side))


@pytest.mark.parametrize("width", [96, 128])
def test_small_portrait_is_aligned_like_large_one(model, detector, width):
    small, large = (
        model.verify(parent=hopper(), child=image, detector=detector).faces["child"][0]
        for image in (scaled(astronaut(), width / astronaut().width), astronaut())
    )
    assert small.detector == large.detector is not None
    assert np.corrcoef(np.ravel(small.image), np.ravel(large.image))[0, 1] > 0.8


def test_benchmark_directory_is_trusted_and_a_copy_elsewhere_is_not(model, detector, tmp_path):
    trusted = saved(load_object_image("brick", 64), tmp_path / "FMS/FMS-3-F.jpg")
    pairs = [(trusted, saved(hopper(), tmp_path / "child.png")), (shutil.copy(trusted, tmp_path), "child.png")]
    assert predict_pairs(model, pairs, tmp_path, detector=detector)["decision"].isna().tolist() == [False, True]


def test_each_row_is_answered_as_if_it_were_alone(model, detector, triples, tmp_path):
    images = scaled(hopper(), 0.7), scaled(astronaut(), 0.6), crop_astronaut(80), load_object_image("rocket", 100)
    portrait, other, crop, rocket = (saved(image, tmp_path / f"{index}.png") for index, image in enumerate(images))
    generated = sorted(triples.parent.glob("faces/*"))[:20]
    pairs = [(portrait, other), (portrait, crop), (rocket, crop)]
    alone = pd.concat(predict_pairs(model, [pair], tmp_path, detector=detector) for pair in pairs)
    together = predict_pairs(model, [*pairs, *np.reshape(generated, (-1, 2))], tmp_path, detector=detector)
    np.testing.assert_allclose(together["score"][:3], alone["score"], atol=1e-4)
    assert together["score"].isna().tolist() == together["decision"].isna().tolist() == [0, 0, 1] + [0] * 10
    assert together["no_decision_reason"][2] == "an image has no face"


def test_evaluation_excludes_and_counts_samples_without_face(detector, triples, tmp_path):
    table = pd.read_csv(triples).map(triples.parent.joinpath)
    table.loc[4, "mother"] = saved(load_object_image("gravel", 64), tmp_path / "gravel.png")
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.warns(UserWarning, match=r"2 of 120 samples.*gravel\.png"):
        result = kinverify.evaluate("sild-hog", kinverify.load_dataset(tmp_path / "table.csv", detector=detector))
    assert (len(result.scores), result.summary["left_out_without_face"]) == (118, 2)
    copies = [shutil.copy(tmp_path / "gravel.png", tmp_path / f"{index}.png") for index in range(12)]
    table[:12].assign(mother=copies).to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match=r"24 of 24 samples .* have an image without a face"):
        kinverify.evaluate("sild-hog", kinverify.load_dataset(tmp_path / "table.csv", detector=detector))


@pytest.mark.parametrize(
    ("original", "transform"),
    [
        (astronaut, ImageOps.mirror),
        (hopper, lambda image: scaled(image, 2.5)),
        (hopper, lambda image: ImageOps.mirror(scaled(image, 0.4))),
        (lambda: crop_astronaut(100), ImageOps.mirror),
        (lambda: crop_astronaut(100), lambda image: scaled(image, 6)),
    ],
)
def test_same_face_gets_no_decision(verdict_model, original, transform, tmp_path):
    parent, child = saved(original(), tmp_path / "parent.png"), saved(transform(original()), tmp_path / "child.jpg")
    with pytest.warns(UserWarning, match="same face"):
        answer = verdict_model.verify(parent=parent, child=child)
    assert (answer.same_face, answer.decision, answer.probability) == ((("parent", "child"),), None, None)
    row = predict_pairs(verdict_model, [(parent, child)], tmp_path).iloc[0]
    assert row[["decision", "probability"]].isna().all()
    assert row["no_decision_reason"] == "parent and child are the same face"


def test_other_parent_keeps_decision_when_one_is_the_child(verdict_model, tmp_path):
    photograph = saved(couple(), tmp_path / "couple.png")
    faces = {"father": f"{photograph}#2", "mother": f"{photograph}#1", "child": f"{photograph}#1"}
    with pytest.warns(UserWarning, match="the mother and the child"):
        answer = verdict_model.verify(**faces)
    assert [each.decision is None for each in (answer, answer.father, answer.mother)] == [True, False, True]
    pd.DataFrame([faces]).to_csv(tmp_path / "triple.csv", index=False)
    row = verdict_model.predict(kinverify.load_dataset(tmp_path / "triple.csv", questions=True)).iloc[0]
    assert row[["decision", "father_decision", "mother_decision"]].isna().tolist() == [True, False, True]
