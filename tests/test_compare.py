"""`compare`: its statistics against independent computations, and what it accepts and refuses."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import kinverify
from kinverify import InputError
from kinverify.comparison import statistics
from kinverify.data import generate
from kinverify.evaluation import Result
from kinverify.methods import SILD
from kinverify.reports import comparison_document, save_run

pytestmark = pytest.mark.xdist_group("compare")  # one worker makes the runs


def made_up(random, gap=1.0, families=60, each=2, family_effect=0.0):
    """Scores in two equal folds, with `each` samples a family."""
    family = np.repeat(np.arange(families), each)
    labels = np.arange(len(family)) % 2
    margins = gap / 2 + family_effect * random.normal(size=families)[family] + random.normal(size=len(family))
    names = np.arange(len(family)).astype(str)
    table = pd.DataFrame({"parent": np.char.add("p", names), "child": np.char.add("c", names), "label": labels})
    scores = margins * (2 * labels - 1)
    return table.assign(fold=family % 2 + 1, family=family, score=scores, decision=(scores > 0).astype(int))


def compared(*tables, **options):
    return kinverify.compare({f"m{number}": Result(table, {}) for number, table in enumerate(tables)}, **options)


@pytest.fixture(scope="module")
def runs(tskinface, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("runs"), kinverify.load_dataset(tskinface)
    for name, method, seed in [("hog", "sild-hog", 0), ("gga0", "gga", 0), ("gga1", "gga", 1)]:
        save_run(kinverify.evaluate(method, data, seed=seed), folder / name)
    return folder


def test_the_paired_test_is_a_t_test_on_the_families_means():
    random = np.random.default_rng(0)
    tables = [made_up(random, gap, each=4) for gap in (1.0, 1.6, 0.2)]
    tests = compared(*tables).tests.query("metric == 'accuracy'")
    right = [(table["decision"] == table["label"]).groupby(table["family"]).mean() for table in tables]
    expected = np.array([stats.ttest_rel(right[a], right[b]).pvalue for a, b in [(0, 1), (0, 2), (1, 2)]])
    np.testing.assert_allclose(tests["p"], expected)
    assert tests["difference"].iloc[0] == pytest.approx(right[0].mean() - right[1].mean())
    assert tests["p_holm"].min() == pytest.approx(3 * expected.min())


def test_holms_correction_on_a_worked_example():
    corrected = statistics.holm(np.array([0.04, 0.001, 0.03, 0.7, 0.6]))
    np.testing.assert_allclose(corrected, [0.12, 0.005, 0.12, 1, 1])


def test_intervals_equal_scipys_bootstrap_over_families():
    table = made_up(np.random.default_rng(1), families=80, each=20, family_effect=1.0)
    right = table["decision"] == table["label"]
    by_family, by_sample = (
        stats.bootstrap((values,), np.mean, method="percentile", n_resamples=3000, random_state=1).confidence_interval
        for values in (right.groupby(table["family"]).mean(), right)
    )
    low, high = compared(table).table.loc["m0", ["accuracy_low", "accuracy_high"]]
    assert (low, high) == pytest.approx(by_family, abs=0.008)
    assert high - low > 2 * (by_sample.high - by_sample.low)


def test_bundling_very_many_families_keeps_the_intervals_width():
    right = np.sort(np.random.default_rng(5).random(20_000) < 0.7)
    low, high = statistics.interval(statistics.resampled(right[None] * 1.0, np.ones(len(right))))
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(right), rel=0.08)


def test_equal_methods_differ_one_time_in_twenty_although_families_are_alike_within():
    random, rejections = np.random.default_rng(2), []
    for _ in range(150):
        first, second = (made_up(random, families=40, each=10, family_effect=1.0) for _ in range(2))
        sums = statistics.by_family(
            (statistics.auc_shares(first) - statistics.auc_shares(second))[None], first["family"]
        )
        rejections.append(statistics.paired_p(sums[0], np.full(40, 10.0)) < 0.05)
    assert 0.01 < np.mean(rejections) < 0.1


def test_weighted_shares_give_the_protocols_means_in_uneven_folds():
    table = made_up(np.random.default_rng(3), families=90).round({"score": 1})
    table = table.assign(relation=np.where(table["family"] < 20, "a", "b"), fold=(table["family"] % 5).clip(upper=2))
    table = table.drop(index=[1, 3, 50])
    cells = table.groupby(["relation", "fold"])[["label", "score"]]
    expected = cells.apply(lambda rows: roc_auc_score(rows["label"], rows["score"])).groupby("relation").mean().mean()
    weights = statistics.sample_weights(table)
    assert np.average(statistics.auc_shares(table), weights=weights) == pytest.approx(expected)


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_groups_share_one_threshold(threshold):
    table = made_up(np.random.default_rng(4), families=150)
    table["Age"] = np.where(table["family"] < 50, "young", "old")
    table.loc[table["Age"] == "young", "score"] += 1
    typed = table.assign(Age=table["Age"].mask(table.index == 7, "YOUNG"))
    groups = compared(table.drop(columns="Age"), typed, by="age", threshold=threshold).groups
    rates = groups[groups["method"] == "m1"].set_index("group")
    cut = np.median(table["score"]) if threshold is None else threshold
    assert rates["threshold"].tolist() == pytest.approx([cut, cut])
    accepted = (table["score"] > cut).groupby([table["label"], table["Age"]]).mean()
    np.testing.assert_allclose(rates["false_accept"], accepted[0])
    np.testing.assert_allclose(rates["false_reject"], 1 - accepted[1])
    assert rates["false_accept_low"]["young"] > rates["false_accept"]["old"]
    assert rates["kin"].to_dict() == {"old": 100, "young": 50}


def test_runs_that_differ_in_their_seed_alone_are_one_row(runs):
    table = kinverify.compare([runs / "gga0", runs / "hog", runs / "gga1"]).table
    accuracies = [json.loads((runs / name / "results.json").read_text())["accuracy"] for name in ("gga0", "gga1")]
    assert table["seeds"].to_dict() == {"gga": 2, "sild-hog": 1}
    assert table.loc["gga", "accuracy"] == pytest.approx(np.mean(accuracies))
    assert table.loc["gga", "seed_spread"] == pytest.approx(np.std(accuracies, ddof=1))


def test_runs_with_other_settings_stay_apart(tskinface, tmp_path):
    for seed, components in enumerate([10, 20]):
        save_run(kinverify.evaluate(SILD(components=components), tskinface, seed=seed), tmp_path / f"pca{components}")
    assert kinverify.compare(sorted(tmp_path.iterdir())).table.index.tolist() == ["pca10", "pca20"]


def test_anyones_scores_on_an_exported_table_get_the_same_treatment(cli, runs, tskinface, tmp_path):
    cli("export", "--data.root", tskinface, "--out", tmp_path / "samples.csv")
    table = pd.read_csv(tmp_path / "samples.csv").assign(Score=pd.read_csv(runs / "hog/scores.csv")["score"] * 3 + 7)
    for role in ("father", "mother", "child"):
        table[role] = table[role].str.replace(str(tskinface), "D:/data").str.replace("/", "\\")
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "mine.csv", index=False, sep=";", decimal=",")
    comparison = kinverify.compare([runs / "hog", tmp_path / "mine.csv"])
    assert comparison.table["auc"]["mine"] == pytest.approx(comparison.table["auc"]["sild-hog"])
    assert comparison.tests.set_index("metric")["p"]["auc"] == pytest.approx(1)
    scores = comparison.scores["mine"][0]
    tested, others = (
        scores[(scores["relation"] == "FM-S") & ((scores["fold"] == 2) == side)] for side in (True, False)
    )
    assert tested["decision"].tolist() == (tested["score"] > others["score"].median()).astype(int).tolist()


def test_the_command_writes_tables_and_curves_once(cli, runs, tmp_path):
    command = "compare", runs / "hog", runs / "gga0", "--by", "relation", runs / "gga1", "--out", tmp_path / "out"
    status, output, _ = cli(*command)
    assert status == 0
    assert all(part in output for part in ("spread over seeds", "p after Holm", "Error rates by relation", "Generated"))
    names = {"table.md", "table.csv", "table.tex", "tests.csv", "groups.csv", "roc.png", "roc.pdf"}
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == names
    assert cli(*command)[0] == 2
    assert cli(*command, "--overwrite")[0] == 0


def test_names_stay_text_in_every_format():
    name = r"=a_b|<i>*$x^$*&\100%"
    table = made_up(np.random.default_rng(0))
    files = comparison_document(kinverify.compare({name: Result(table, {})})).files()
    assert rb"| =a_b\|\<i\>\*\$x^\$\*\&\\100% |" in files["table.md"]
    latex = r"=a\_b\textbar{}\textless{}i\textgreater{}{*}\$x\textasciicircum{}\${*}\&\textbackslash{}100\% &"
    assert latex.encode() in files["table.tex"]
    assert f"'{name},".encode() in files["table.csv"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[1:], r"1 kin of 128 samples are only in .*hog, such as FMS/FMS-1-F.jpg"),
        (lambda table: pd.concat([table, table[-1:]]), "1 non-kin of 129 samples are only in .*other.csv"),
        (lambda table: table[table["relation"] == "FM-S"], "the relations are FM-S, FM-D against FM-S"),
        (lambda table: table.assign(fold=table["fold"] + 1), "128 samples differ in their fold"),
        (lambda table: table.assign(label=table["label"].mask(table.index < 2, 0)), "2 samples differ in their label"),
        (
            lambda table: table.drop(columns="mother").rename(columns={"father": "parent"}),
            "pairs and the other triples",
        ),
        (lambda table: table.assign(score=-table["score"]), "do not follow its scores"),
        (lambda table: table.assign(score=table["score"].mask(table.index == 3)), "row 5: score is empty"),
        (lambda table: table.assign(score=np.inf), "row 2: score is 'inf'"),
        (lambda table: table.drop(columns="score"), "no score column"),
        (lambda table: table.assign(label=""), "no label column"),
        (lambda table: table.drop(columns=["fold", "decision"]), "one fold and no decision column"),
    ],
)
def test_other_samples_and_unusable_scores_are_refused(change, message, runs, tmp_path):
    change(pd.read_csv(runs / "hog/scores.csv")).to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(InputError, match=message):
        kinverify.compare([runs / "hog", tmp_path / "other.csv"])


def test_other_negatives_and_other_images_are_refused(runs, tskinface, tmp_path):
    redrawn = kinverify.evaluate("sild-hog", kinverify.load_dataset(tskinface, seed=5))
    with pytest.raises(InputError, match=r"non-kin of 128 samples are only in.*data seeds are 0 and 5"):
        kinverify.compare([runs / "hog", redrawn])
    with pytest.raises(InputError, match="same names but other contents"):
        kinverify.compare([runs / "hog", kinverify.evaluate("sild-hog", generate(tmp_path / "others", 32, seed=9))])
    moved = kinverify.evaluate("sild-lbp", shutil.copytree(tskinface, tmp_path / "moved"))
    assert len(kinverify.compare([runs / "hog", moved]).table) == 2


def test_a_run_from_before_settings_and_images_were_recorded_still_compares(runs, tmp_path):
    older = shutil.copytree(runs / "gga0", tmp_path / "older")
    summary = json.loads((older / "results.json").read_text())
    del summary["settings"], summary["images"]
    (older / "results.json").write_text(json.dumps(summary))
    assert kinverify.compare([older, runs / "gga1"]).table["seeds"].tolist() == [2]
