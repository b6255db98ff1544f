import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import mannwhitneyu
from skimage.color import rgb2lab

import kinverify
from kinverify import InputError
from kinverify.evaluation import measure, measure_model
from kinverify.evaluation.published import published, published_tables
from kinverify.methods import TriSubject

QUICK = TriSubject(blockwise=False, trace_weight=5.0)


def test_metrics_equal_plain_counts():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "relation": ["a"] * 900 + ["b"] * 300,
            "fold": random.integers(1, 4, 1200),
            "label": random.integers(0, 2, 1200),
        }
    )
    table["score"] = random.normal(table["label"]).round(2)
    table["decision"] = (table["score"] > 0.4).astype(int)
    folds = []
    for (relation, _), rows in table.groupby(["relation", "fold"]):
        kin, others = (rows["score"][rows["label"] == label].to_numpy() for label in (1, 0))
        cuts = np.append(rows["score"], -np.inf)
        accepts, false_accepts = ((scores > cuts[:, None]).mean(1) for scores in (kin, others))
        folds.append(
            {
                "relation": relation,
                "accuracy": ((kin > 0.4).sum() + (others <= 0.4).sum()) / len(rows),
                "auc": mannwhitneyu(kin, others).statistic / len(kin) / len(others),
                "tar_at_far_0.1": accepts[false_accepts <= 0.1].max(),
                "test_threshold": max(((kin > cut).sum() + (others <= cut).sum()) / len(rows) for cut in cuts),
                "eer": np.maximum(false_accepts, 1 - accepts).min(),
            }
        )
    by_relation, figures = pd.DataFrame(folds).groupby("relation"), measure(table)
    for name, expected in by_relation.mean().mean().items():
        assert figures[name] == pytest.approx(expected, abs=0.01 if name == "eer" else 1e-9)
    errors = by_relation["accuracy"].std() / np.sqrt(3)
    assert figures["relations"]["b"]["standard_error"] == pytest.approx(errors["b"])
    assert figures["standard_error"] == pytest.approx(np.hypot(*errors) / 2)


def test_a_fold_with_one_class_has_an_accuracy_and_no_auc():
    figures = measure(pd.DataFrame({"fold": [1, 1], "label": [1, 1], "score": [0.0, 1.0], "decision": [0, 1]}))
    assert (figures["accuracy"], figures["auc"], figures["standard_error"]) == (0.5, None, None)


def test_the_colour_control_equals_scikit_images_chroma(tskinface):
    result = kinverify.evaluate(QUICK, kinverify.load_dataset(tskinface, relation="FM-S"))
    table = result.scores
    father, mother, child = (
        np.array([rgb2lab(np.asarray(Image.open(path)))[..., 1:].mean((0, 1)) for path in table[role]])
        for role in ("father", "mother", "child")
    )
    distance = np.linalg.norm(father - child, axis=1) + np.linalg.norm(mother - child, axis=1)
    folds = [(table["fold"] == fold).to_numpy() for fold in range(1, 6)]
    expected = np.mean(
        [((distance[rows] < np.median(distance[~rows])) == table["label"][rows]).mean() for rows in folds]
    )
    assert result.controls["colour_only"] == pytest.approx(expected)
    assert expected > 0.7  # these families share their lighting
    assert result.summary["generated"]
    assert result.summary["published"] is None


def test_the_spouse_control_counts_pair_scores_over_the_pair_threshold(checkpoint, tskinface):
    model, data = kinverify.load(checkpoint), kinverify.load_dataset(tskinface, relation="FM-D")
    kin, others = (data.table[data.table["label"] == label] for label in (1, 0))

    def accepted(rows, *directions):
        pairs = [pair for parent, child in directions for pair in zip(rows[parent], rows[child], strict=True)]
        return np.mean([model.verify(parent=a, child=b).score > model.pair_threshold for a, b in pairs])

    assert measure_model(model, data).controls["spouses_accepted"] == pytest.approx(
        {
            "spouses": accepted(kin, ("father", "mother"), ("mother", "father")),
            "kin": accepted(kin, ("father", "child"), ("mother", "child")),
            "strangers": accepted(others, ("father", "child"), ("mother", "child")),
        }
    )


def test_pooling_never_trains_on_a_couple_that_it_tests(tmp_path, tskinface):
    # With fewer daughters than sons, the couples that have both fall into different folds of the two relations.
    root = shutil.copytree(tskinface, tmp_path / "uneven")
    for number in range(1, 13):
        for face in root.rglob(f"FMD-{number}-*"):
            face.unlink()
    summary = kinverify.evaluate(QUICK, root, pool=True).summary
    assert "pooled" in summary["protocol"]
    assert summary["left_out_of_training"] > 0
    assert summary["seen_in_training"] == 0


def test_a_copy_of_a_test_image_is_left_out_of_training(tmp_path, triples):
    root = shutil.copytree(triples.parent, tmp_path / "copied")
    pd.read_csv(triples).assign(fold=np.arange(60) % 2 + 1).to_csv(root / "two-folds.csv", index=False)
    shutil.copy(root / "faces/1-F.jpg", root / "faces/2-F.jpg")
    summary = kinverify.evaluate(QUICK, root / "two-folds.csv").summary
    assert (summary["left_out_of_training"], summary["seen_in_training"]) == (4, 0)


def test_another_data_set_is_tested_at_the_training_threshold(triples, kinfacew):
    result, model = kinverify.evaluate(QUICK, triples, test_data=kinfacew), kinverify.fit(QUICK, triples)
    assert result.scores.equals(model.predict(kinverify.load_dataset(kinfacew)))
    assert result.summary["protocol"] == "cross-dataset, relations pooled"
    assert result.controls["spouses_accepted"] is None


def test_testing_on_the_training_faces_is_refused_or_flagged(triples, checkpoint):
    with pytest.raises(InputError, match="has an image of the test data"):
        kinverify.evaluate(QUICK, triples, test_data=triples)
    with pytest.warns(UserWarning, match="120 of 120 samples have a face that the model was trained on"):
        measure_model(kinverify.load(checkpoint), kinverify.load_dataset(triples))


@pytest.mark.parametrize("preset", ["rsbm-block-fs", "abm"])
def test_training_on_blank_images_is_refused(tmp_path, triples, preset):
    root = shutil.copytree(triples.parent, tmp_path / "blank")
    for level, face in enumerate((root / "faces").iterdir()):
        Image.new("L", (64, 64), level).save(face, "PNG")
    with pytest.raises(InputError, match=r"120 of 120 samples .* without a face"):
        kinverify.fit(preset, root / triples.name)
    with pytest.raises(InputError, match="check that the faces or embeddings differ"):
        kinverify.fit(preset, kinverify.load_dataset(root / triples.name, cropped=True), trainer={"max_epochs": 5})


def test_each_published_mean_is_the_mean_of_its_relations():
    averaged = [table.fractions for table in published_tables().values() if table.columns[1:][-1:] == ["mean"]]
    assert len(averaged) == 7
    gaps = pd.concat([figures["mean"] - figures.drop(columns="mean").mean(axis=1) for figures in averaged])
    # The second paper's tables 1 and 2 print these four means too low, and they stand as printed.
    misprinted = gaps[gaps.abs() > 0.0011]
    assert misprinted.index.tolist() == ["nca", "lmnn", "nrml", "nrml"]
    np.testing.assert_allclose(misprinted, -0.00225)


@pytest.mark.parametrize(
    ("dataset", "preset", "entry", "accuracy"),
    [
        ("TSKinFace", "nrml", "nrml", 0.742),
        ("TSKinFace", "fv-plus", "rsbm-block-fs", 0.854),
        ("KinFaceW-I", "sbm", "NUAA", 0.8296),
        ("KinFaceW-I", "fv-plus", "SF-GFVF", 0.7659),
        ("KinFaceW-II", "nca", "NCA", 0.735),
    ],
)
def test_a_result_stands_beside_its_own_published_figure_or_the_nearest(dataset, preset, entry, accuracy):
    assert (published(dataset, preset)["method"], published(dataset, preset)["accuracy"]) == (entry, accuracy)
