import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from oracles import array
from PIL import Image
from portraits import astronaut, couple, saved
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import kinverify
from kinverify.data import Groups
from kinverify.evaluation.cases import by_case, reliability
from kinverify.features import LabFilters, LabQuantiles
from kinverify.methods import Robust
from kinverify.methods.robust import _calibrate
from kinverify.models.cases import CaseScorer

PHOTOS = ["parent_photo", "child_photo"]
# Non-kin and kin from two photographs, then from one: the means of a score of likeness and one of light.
MEANS = np.array([[0, 0], [1.2, 0], [1.5, 3], [2, 3]])


def small():
    return Robust([LabQuantiles(), LabFilters(3, 1)])


@pytest.fixture(scope="module")
def mixed(fiw, tmp_path_factory):
    """Parents and spouses with photo columns. The copies lack the generator's mark, and so pass as real."""
    folder = tmp_path_factory.mktemp("mixed")
    table = kinverify.load_dataset(fiw, photo_columns=True).table.query("relation in ['FS', 'FD', 'MS', 'MD']")
    firsts = table[table["label"] == 1].query("parent.str.contains('MID2')").drop_duplicates("parent")
    wives = firsts["parent"].str.replace("MID2", "MID3").str.replace("face1", "face2")
    table = pd.concat([table, firsts.assign(child=wives, child_photo=firsts["parent_photo"], label=0)])
    copies = {path: f"{number}.png" for number, path in enumerate(pd.unique(table[["parent", "child"]].stack()))}
    for path, name in copies.items():
        Image.fromarray(np.asarray(Image.open(path))).save(folder / name)
    table = table.assign(parent=table["parent"].map(copies), child=table["child"].map(copies))
    table.drop(columns="relation").to_csv(folder / "mixed.csv", index=False)
    return kinverify.load_dataset(folder / "mixed.csv", cropped=True)


@pytest.fixture(scope="module")
def model(mixed, tmp_path_factory):
    path = tmp_path_factory.mktemp("robust") / "model.ckpt"
    kinverify.fit(small(), mixed).save(path)
    return kinverify.load(path)


def test_probabilities_are_those_of_bayes_rule_whatever_the_classes_sizes(device):
    random = np.random.default_rng(0)
    kinds = np.repeat(range(4), [9000, 6000, 1500, 3000])
    scores, photos = random.normal(MEANS[kinds]), np.column_stack([0 * kinds, kinds < 2])
    scorer, view_scores = CaseScorer(None), torch.tensor(scores, device=device)
    _calibrate(scorer, view_scores, Groups(photos, kinds % 2, kinds, photos, photos))
    densities = np.exp(-((scores[:, None] - MEANS) ** 2).sum(-1) / 2) * [2, 2, 1, 1]

    for told in (False, True):
        known = densities * (np.arange(4) // 2 == kinds[:, None] // 2) if told else densities
        cases = torch.tensor(kinds // 2 if told else 0 * kinds - 1, device=device)
        margins, log_odds = map(array, scorer.weigh(view_scores, cases))
        assert np.abs(expit(log_odds) - known[:, 1::2].sum(1) / known.sum(1)).mean() < 0.015
        strangers, spouses = ((margins[kinds == kind] > 0).mean() for kind in (0, 2))
        assert strangers - 0.03 < spouses <= strangers
        assert (log_odds[kinds == 2] > 0).mean() > strangers + 0.08
        assert (log_odds[margins > 0] > 0).all()


def test_evaluate_reports_each_case_and_never_tells_the_model(mixed, model, tmp_path):
    result = kinverify.evaluate(small(), mixed)
    scores, (apart, together) = result.scores, (result.cases[name] for name in ("cross_photo", "same_photo"))
    same = scores["parent_photo"] == scores["child_photo"]
    assert together["non_kin_accepted"] == scores[same & (scores["label"] == 0)]["decision"].mean()
    assert apart["kin_accepted"] == scores[~same & (scores["label"] == 1)]["decision"].mean()
    assert max(together["non_kin_accepted"], together["non_kin_accepted_swapped"]) < apart["non_kin_accepted"] + 0.15
    assert apart["auc"] > 0.7
    kinverify.reports.save_run(result, tmp_path)
    assert "age is a confound" in (tmp_path / "report.html").read_text()
    assert "stated probability" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "results.json").read_text())["cases_told"]["same_photo"]["reliability"]

    with pytest.warns(UserWarning, match="trained on"):
        tested = kinverify.evaluation.measure_model(model, mixed).scores
    unnamed = model.predict(replace(mixed, table=mixed.table.drop(columns=PHOTOS)))
    assert tested["probability"].equals(unnamed["probability"])
    assert not np.allclose(model.predict(mixed)["probability"], unnamed["probability"], atol=0.01)


def test_flipping_a_test_folds_labels_changes_none_of_its_answers(mixed):
    tested = mixed.table["fold"] == 2
    flipped = mixed.table.assign(label=mixed.table["label"].mask(tested, 1 - mixed.table["label"]))
    before, after = (kinverify.evaluate(small(), each).scores for each in (mixed, replace(mixed, table=flipped)))
    assert before[tested].drop(columns="label").equals(after[tested].drop(columns="label"))


def test_a_couple_is_answered_from_each_parents_own_verdict(mixed, model):
    father, mother, child = mixed.paths[:3]
    for same_photo in (None, True, False):
        couple = model.verify(father=father, mother=mother, child=child, same_photo=same_photo)
        alone = [model.verify(parent=parent, child=child, same_photo=same_photo) for parent in (father, mother)]
        for own, expected in zip((couple.father, couple.mother), alone, strict=True):
            assert (own.probability, own.decision) == (pytest.approx(expected.probability, abs=1e-4), expected.decision)
        assert couple.score == pytest.approx(np.mean([each.score for each in alone]), abs=1e-4)
        assert couple.decision is (couple.score > 0)


def test_verify_and_the_photo_columns_tell_the_model_alike(mixed, model):
    scores = model.predict(mixed)
    for _, row in scores.groupby(scores["parent_photo"] == scores["child_photo"]).head(1).iterrows():
        parent, child = (mixed.paths[face] for face in mixed.members[row.name])
        answer = model.verify(parent=parent, child=child, same_photo=row["parent_photo"] == row["child_photo"])
        assert answer.probability == pytest.approx(row["probability"], abs=1e-4)


def test_faces_of_one_photograph_are_answered_as_such_everywhere(model, tmp_path):
    photograph = saved(couple(), tmp_path / "album" / "couple.png")
    apart, parent, child = (
        saved(astronaut().transpose(0), tmp_path / "album" / "a.png"),
        *(f"{photograph}#{n}" for n in (2, 1)),
    )
    (tmp_path / "asked.csv").write_text(f"parent,child\n{parent},{child}\n{parent},{apart}")
    answers = [model.verify(parent=parent, child=each) for each in (child, apart)]
    told = [model.verify(parent=parent, child=each, same_photo=case) for each, case in ((child, True), (apart, False))]
    assert answers[0].score == told[0].score
    assert [[(each.case, each.told) for each in answer.error_rates] for answer in (*answers, told[1])] == [
        [("one photograph", True)],
        [("two photographs", False), ("one photograph", False)],
        [("two photographs", True)],
    ]
    ranking = model.search(tmp_path / "album", parent=parent)
    searched = pd.concat([ranking.candidates, ranking.set_apart]).set_index("face").loc[[child, str(apart)]]
    for table in (searched, model.predict(kinverify.load_dataset(tmp_path / "asked.csv", questions=True))):
        expected = [(each.score, each.probability, each.decision) for each in answers]
        np.testing.assert_allclose(table[["score", "probability", "decision"]], expected, atol=1e-2)


def test_the_command_gives_a_verdict_with_its_prior_and_error_rates(cli, mixed, model, tmp_path):
    model.save(tmp_path / "model.ckpt")
    command = "verify", "--ckpt_path", tmp_path / "model.ckpt", "--parent", *mixed.paths[:2], "--child", mixed.paths[2]
    odds = [logit(model.verify(parent=parent, child=mixed.paths[2]).probability) for parent in mixed.paths[:2]]
    printed, text = json.loads(cli(*command, "--json")[1]), cli(*command)[1]
    assert printed["probability"] == pytest.approx(expit(np.mean(odds)), abs=1e-4)
    assert (printed["decision"], printed["prior"]) == (printed["score"] > 0, 0.5)
    assert f"probability {printed['probability']:.2f}" in text
    assert "prior of one half" in text
    assert f"accepted {printed['error_rates'][0]['false_accepts']:.0%}" in text


@pytest.mark.parametrize("lack", ["does not name the photograph", "under 20 pairs of non-kin from one photograph"])
def test_without_a_case_it_says_so_and_gives_no_verdict(lack, mixed, tmp_path):
    table = mixed.table
    spouses = ((table["label"] == 0) & (table["parent_photo"] == table["child_photo"])).to_numpy(bool)
    data = mixed.subset(~spouses) if "under" in lack else replace(mixed, table=table.drop(columns=PHOTOS))
    with pytest.warns(UserWarning, match=f"no verdict.*{lack}"):
        kinverify.fit(small(), data).save(tmp_path / "model.ckpt")
    loaded = kinverify.load(tmp_path / "model.ckpt")
    answer = loaded.verify(parent=mixed.paths[0], child=mixed.paths[1])
    assert (loaded.training["verdicts"], answer.probability, answer.decision) == (False, None, None)
    assert "probability" not in loaded.predict(data)


def test_triples_bring_their_own_spouses_but_generated_faces_earn_no_verdict(fiw):
    data = kinverify.load_dataset(fiw, triples=True, photo_columns=True)
    model = kinverify.fit(small(), data)
    scores = model.predict(data)
    np.testing.assert_allclose(scores["score"], (scores["father_score"] + scores["mother_score"]) / 2, atol=1e-5)
    assert model.verify(parent=data.paths[0], child=data.paths[1]).probability is None


def test_a_cases_auc_equals_scikit_learns_and_its_interval_counts_families():
    random = np.random.default_rng(0)
    labels = np.arange(400) % 2
    once = pd.DataFrame({"label": labels, "score": random.normal(labels).round(1), "family": np.arange(400)})
    once = once.assign(fold=1, decision=0)
    figures, repeated = (by_case(each, np.zeros(len(each)))["cross_photo"] for each in (once, pd.concat([once] * 9)))
    assert figures["auc"] == pytest.approx(roc_auc_score(labels, once["score"]))
    assert np.diff(figures["auc_interval"]) == pytest.approx(2 * 1.96 * 0.024, rel=0.2)  # Hanley and McNeil's error
    assert np.diff(repeated["auc_interval"]) == pytest.approx(np.diff(figures["auc_interval"]), rel=0.2)


def test_reliability_weighs_kin_and_non_kin_the_same():
    table = pd.DataFrame({"label": [1] * 8 + [0] * 2, "probability": [0.75] * 6 + [0.25] * 2 + [0.75, 0.25]})
    bins = reliability(table)
    assert bins["observed"] == pytest.approx([1 / 3, 0.6])
    assert bins["error"] == pytest.approx(0.375 * (1 / 3 - 0.25) + 0.625 * 0.15)
