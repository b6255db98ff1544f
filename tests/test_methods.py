"""The contract that every preset keeps."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from oracles import array, priors_by_loop
from sklearn.metrics import roc_auc_score

import kinverify
from kinverify.data import generate
from kinverify.features import DINOv2
from kinverify.methods import DescribedFaces, TriSubject
from kinverify.methods.base import out_of_fold, with_settings
from kinverify.methods.configured import as_method
from kinverify.methods.ranks import break_even_threshold
from kinverify.presets import self_contained

# These take minutes, so at full size they are slow tests. The other presets with a backbone have tests of their own.
SMALLER = {
    "robust": {"backbone": DINOv2(size=42)},
    **{name: {"components": 16, "stride": 4} for name in ("fv", "fv-plus")},
    "sf-gfvf": {"components": 16, "stride": 4, "flow": False},
}


def over_presets(*but):
    """A preset's tests go to one worker, where they share its first evaluation."""
    names = [*self_contained(), "robust", *(f"small {name}" for name in SMALLER)]
    marks = {name: [pytest.mark.xdist_group(name), *[pytest.mark.slow] * (name in SMALLER)] for name in names}
    return pytest.mark.parametrize(
        "preset", [pytest.param(name, marks=marks[name]) for name in names if name not in but]
    )


def method(preset):
    name = preset.removeprefix("small ")
    return preset if name == preset else with_settings(as_method(name), **SMALLER[name])


every_preset = over_presets()
# A sum of one term for each face sees no likeness, so on these samples its scores are rounding errors.
every_able_preset = over_presets("concat-svm")
pytestmark = pytest.mark.filterwarnings("ignore:this model gives scores and no verdict")
ON_CPU = {"accelerator": "cpu"}


def in_three_folds(table):
    """Fewer folds than the usual five, to keep the tests quick."""
    header, *rows = table.read_text().splitlines()
    folded = table.with_name("three-folds.csv")
    folded.write_text("\n".join([f"{header},fold", *(f"{row},{index % 3 + 1}" for index, row in enumerate(rows))]))
    return kinverify.load_dataset(folded)


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    return in_three_folds(generate(tmp_path_factory.mktemp("families"), 150, layout="table", heritability=0.95))


@pytest.fixture(scope="module")
def unrelated(tmp_path_factory):
    return in_three_folds(generate(tmp_path_factory.mktemp("unrelated"), 90, layout="table", heritability=0))


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """For the tests that need no accuracy."""
    return in_three_folds(generate(tmp_path_factory.mktemp("few"), 36, layout="table", heritability=0.95))


@pytest.fixture(scope="module")
def evaluated(few):
    return cache(lambda preset: kinverify.evaluate(method(preset), few))


@every_able_preset
def test_relatives_are_told_from_strangers(preset, families):
    result = kinverify.evaluate(method(preset), families)
    assert result.auc > 0.65
    assert result.accuracy > 0.57
    assert result.summary["unconverged"] == []
    assert result.summary["method"] == preset or preset.startswith("small ")


@every_preset
def test_flipping_a_test_folds_labels_changes_none_of_its_scores(preset, few, evaluated):
    tested = few.table["fold"] == 2
    flipped = few.table.assign(label=few.table["label"].mask(tested, 1 - few.table["label"]))
    before, after = evaluated(preset).scores, kinverify.evaluate(method(preset), replace(few, table=flipped)).scores
    assert before[tested][["score", "decision"]].equals(after[tested][["score", "decision"]])
    learns_from_families_alone = preset == "nca"
    assert before[~tested]["score"].equals(after[~tested]["score"]) == learns_from_families_alone


@every_preset
def test_unrelated_faces_give_chance(preset, unrelated):
    result = kinverify.evaluate(method(preset), unrelated)
    assert result.accuracy == pytest.approx(0.5, abs=0.12)
    assert result.auc == pytest.approx(0.5, abs=0.13)


@every_preset
def test_the_same_seed_gives_the_same_scores(preset, few, evaluated):
    torch.manual_seed(123)
    assert kinverify.evaluate(method(preset), few).scores.equals(evaluated(preset).scores)


@every_preset
def test_a_saved_model_scores_each_sample_alone_and_alike(preset, few, tmp_path):
    model = kinverify.fit(method(preset), few)
    model.save(tmp_path / "model.ckpt")
    loaded, expected = kinverify.load(tmp_path / "model.ckpt"), model.predict(few)
    assert loaded.predict(few).equals(expected)
    father, mother, child = (few.paths[face] for face in few.members[70])
    alone = loaded.verify(father=father, mother=mother, child=child)
    assert alone.score == pytest.approx(expected["score"][70], abs=1e-4)
    assert (alone.probability, alone.decision) == (None, None)
    (tmp_path / "gallery").mkdir()
    found = [shutil.copy(face, tmp_path / "gallery") for face in few.paths[:3]]
    for known, sought in (({"father": father, "mother": mother}, "child"), ({"child": child}, "parent")):
        ranking = loaded.search(tmp_path / "gallery", **known)
        scores = pd.concat([ranking.candidates, ranking.set_apart]).set_index("face")["score"]
        assert scores[found[1]] == pytest.approx(loaded.verify(**known, **{sought: found[1]}).score, abs=1e-4)


@every_able_preset
def test_a_model_of_pairs_gives_a_couple_the_mean_of_its_two_scores(preset, kinfacew, families):
    model = kinverify.fit(method(preset), kinfacew)
    scores = model.predict(families)
    assert roc_auc_score(scores["label"], scores["score"]) > 0.65
    father, mother, child = (families.paths[face] for face in families.members[0])
    each = [model.verify(parent=parent, child=child).score for parent in (father, mother)]
    assert scores["score"][0] == pytest.approx(np.mean(each), abs=1e-4)


@every_able_preset
@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(preset, families):
    on_gpu, on_cpu = (
        kinverify.evaluate(method(preset), families),
        kinverify.evaluate(method(preset), families, trainer=ON_CPU),
    )
    assert on_gpu.summary["device"] != on_cpu.summary["device"]
    assert (on_gpu.scores["score"] - on_cpu.scores["score"]).abs().max() < 0.1 * on_cpu.scores["score"].std()


def test_with_one_parent_the_three_forms_coincide(kinfacew):
    data = kinverify.load_dataset(kinfacew, relation="FS")
    abm, sbm, rsbm = (kinverify.fit(f"{form}-block-fs", data).predict(data)["score"] for form in ("abm", "sbm", "rsbm"))
    np.testing.assert_allclose(abm, sbm, atol=1e-5)
    np.testing.assert_allclose(rsbm, sbm, atol=1e-5)


@pytest.mark.parametrize("preset", ["abm-fs", "rsbm-block-fs"])
def test_scores_equal_the_papers_equations_by_a_plain_loop(preset, families):
    model = kinverify.fit(preset, families)
    state = {name: array(tensor) for name, tensor in model.scorer.state_dict().items()}
    centred = array(DescribedFaces.read(families.paths, model.method, model.device).descriptors) - state["centre"]
    unit = centred / np.linalg.norm(centred, axis=-1, keepdims=True)
    father, mother, child = (
        unit[face][kept.astype(int)] for face, kept in zip(families.members[3], state["patches"], strict=True)
    )
    left, right, bias = state["bilinear.left"], state["bilinear.right"], state["bilinear.bias"]
    if preset == "abm-fs":
        expected = (left[0, 0] @ np.append(father, mother)) @ (right[0, 0] @ child.ravel()) + bias[0, 0]
    else:
        expected = state["intercept"]
        for block, of_child in enumerate(child):
            scores = [
                parent[block] @ left[side, block].T @ right[side, block] @ of_child
                for side, parent in enumerate((father, mother))
            ]
            priors = np.ravel(priors_by_loop(*np.array(scores)[:, None], 0.1))
            expected = expected + state["combination"][:, block] @ (priors * scores + bias[:, block])
    assert model.predict(families)["score"][3] == pytest.approx(expected, abs=1e-3)


def test_out_of_fold_scores_come_from_the_model_that_left_the_sample_out(families):
    groups = families.groups
    masks = groups.training_masks()
    chosen = out_of_fold(groups, lambda index, fold: torch.tensor([[index, child] for child in fold.members[:, -1]]))
    assert not masks[chosen[:, 0], np.arange(len(groups))].any()
    assert chosen[:, 1].tolist() == groups.members[:, -1].tolist()


def test_the_threshold_makes_false_accepts_equal_false_rejects():
    random = np.random.default_rng(0)
    labels = (random.random(300) < 0.3).astype(int)
    scores = random.normal(labels)
    accepted = scores > break_even_threshold(scores, labels)
    assert (accepted & (labels == 0)).sum() == (~accepted & (labels == 1)).sum() > 0


def test_relative_weights_do_not_depend_on_the_number_of_patches(families):
    """A whole face of 49 unit patches is longer than one patch, yet a fraction above 1 zeroes both."""
    for blockwise in (False, True):
        with pytest.raises(kinverify.InputError, match=r"trace_weight is 1\.5, which makes every bilinear matrix zero"):
            kinverify.fit(TriSubject(blockwise=blockwise, trace_weight=1.5, relative_weights=True), families)
        fitted = kinverify.fit(TriSubject(blockwise=blockwise, trace_weight=0.3, relative_weights=True), families)
        assert (fitted.scorer.bilinear.left.flatten(2) != 0).any(2).all()


def test_a_new_process_gives_the_same_score_without_lightning(checkpoint, families):
    faces = dict(zip(families.roles, (str(families.paths[face]) for face in families.members[0]), strict=True))
    program = (
        "import sys, kinverify; assert 'torch' not in sys.modules;"
        f"print(kinverify.load({str(checkpoint)!r}).verify(**{faces}).score);"
        "assert 'pytorch_lightning' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert float(printed) == kinverify.load(checkpoint).verify(**faces).score
