import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from own_parts import SmallNetwork
from sklearn.metrics import roc_auc_score

import kinverify
from kinverify import InputError
from kinverify.evaluation.protocols import Evaluation
from kinverify.experiments.grid import grid_points
from kinverify.features import HOG, LBP, ModuleBackbone, PatchSIFT
from kinverify.methods import SILD, Fusion
from kinverify.methods.ranks import area_under_roc

COMPONENTS = [15, 16, 17, 18]


@pytest.fixture(scope="module")
def data(triples):
    return kinverify.load_dataset(triples)


@pytest.fixture(scope="module")
def swept(data):
    return kinverify.sweep(SILD(HOG()), data, {"components": COMPONENTS})


def test_the_auc_equals_scikit_learns_with_ties():
    random = np.random.default_rng(0)
    scores, labels = random.integers(6, size=200).astype(float), random.integers(2, size=200)
    assert area_under_roc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))


def test_it_equals_nested_cross_validation_by_hand(data, swept):
    methods, chosen = [SILD(HOG(), components) for components in COMPONENTS], []
    for fold in range(1, 6):
        tested = (data.table["fold"] == fold).to_numpy(bool)
        inner = [kinverify.evaluate(method, data.subset(~tested)).scores for method in methods]
        chosen.append(np.argmax([roc_auc_score(scores["label"], scores["score"]) for scores in inner]))
        expected = kinverify.fit(methods[chosen[-1]], data.subset(~tested)).predict(data.subset(tested))
        np.testing.assert_allclose(swept.scores["score"][tested], expected["score"], atol=1e-4)
        assert swept.scores["decision"][tested].tolist() == expected["decision"].tolist()
    assert list(swept.summary["sweep"]["chosen"].values()) == chosen
    assert len(set(chosen)) > 1


def test_a_test_folds_labels_do_not_reach_its_choice(data, swept):
    tested = data.table["fold"] == 2
    flipped = replace(data, table=data.table.assign(label=data.table["label"].mask(tested, 1 - data.table["label"])))
    after = kinverify.sweep(SILD(HOG()), flipped, {"components": COMPONENTS})
    assert after.scores[tested][["score", "decision"]].equals(swept.scores[tested][["score", "decision"]])


def test_it_resumes_with_the_points_that_are_left(data, swept, tmp_path, monkeypatch):
    outcomes, made = Evaluation.outcomes, []

    def interrupted_once(evaluation):
        made.append(evaluation.method.components)
        if len(made) == 3:
            raise KeyboardInterrupt
        return outcomes(evaluation)

    monkeypatch.setattr(Evaluation, "outcomes", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        kinverify.sweep(SILD(HOG()), data, {"components": COMPONENTS}, resume=tmp_path)
    resumed = kinverify.sweep(SILD(HOG()), data, {"components": COMPONENTS}, resume=tmp_path)
    assert made == [15, 16, 17, 17, 18]
    assert resumed.scores.equals(swept.scores)
    assert (resumed.controls, resumed.summary["sweep"]) == (swept.controls, swept.summary["sweep"])
    kinverify.sweep(SILD(HOG()), data, {"components": [15]}, resume=tmp_path, seed=1)
    assert made[5:] == [15]


def test_a_grid_reaches_into_parts_and_keeps_the_others_weights():
    backbone = ModuleBackbone(SmallNetwork(), 32)
    grid = {"model.init_args.mirror": "0, 1e-1", "views": {"0.cell": np.array([4, 8])}}
    points = grid_points(Fusion([PatchSIFT(), HOG()], backbone), grid)
    assert [(each.method.mirror, each.method.views[0].cell) for each in points] == [(0, 4), (0, 8), (0.1, 4), (0.1, 8)]
    assert all(each.method.backbone is backbone for each in points)
    (point,) = grid_points(Fusion([], backbone), {"backbone.size": 16})
    assert torch.equal(point.method.backbone.network.stem.weight, backbone.network.stem.weight)
    kinds = grid_points(SILD(), {"descriptor": ["kinverify.features.HOG", LBP(patch=8)]})
    assert [type(each.method.descriptor) for each in kinds] == [HOG, LBP]


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({}, "missing or empty"),
        ({"componets": [1]}, "did you mean components"),
        ({"data.seed": [1]}, "settings under model"),
        ({"components": []}, "no value"),
        ({"components": [2.5]}, "does not suit components"),
        ({"components": [5, 0]}, "must be above 0"),
        ({"energy.low": [1]}, "has none"),
        ({"components": [1], "model.components": [2]}, "twice"),
        ({"components": range(1, 100), "dimensions": range(1, 100)}, "limit of 500"),
    ],
)
def test_a_bad_grid_is_named(grid, cause):
    with pytest.raises(InputError, match=cause):
        grid_points(SILD(), grid)


def test_the_command_writes_a_run_that_repeats_and_a_config_to_fit(cli, triples, tmp_path):
    grid = "--grid.components", "[4, 12]", "--grid.descriptor.cell=4,8"
    status, output, _ = cli("sweep", "--config", "nca", *grid, "--data.root", triples, "--out", tmp_path / "a")
    assert status == 0
    assert "Validation AUC" in output
    assert "descriptor.cell" in (tmp_path / "a/report.html").read_text()
    names = {"config.yaml", "best-point.yaml", "scores.csv", "report.html", "results.json"}
    assert {path.name for path in (tmp_path / "a").glob("[!.]*")} == names
    assert cli("sweep", "--config", tmp_path / "a/config.yaml", "--out", tmp_path / "b")[0] == 0
    assert pd.read_csv(tmp_path / "a/scores.csv").equals(pd.read_csv(tmp_path / "b/scores.csv"))
    assert cli("compare", tmp_path / "a", tmp_path / "b")[0] == 0
    assert (
        cli("fit", "--config", tmp_path / "a/best-point.yaml", "--data.root", triples, "--out", tmp_path / "m")[0] == 0
    )
    points = json.loads((tmp_path / "a/results.json").read_text())["sweep"]["points"]
    best, fitted = max(points, key=lambda point: point["validation_auc"]), kinverify.load(tmp_path / "m/model.ckpt")
    assert len(points) == 4
    assert best["settings"] == {
        "components": fitted.method.components,
        "descriptor.cell": fitted.method.descriptor.cell,
    }
