"""The runner, the built-in experiments, and the samples that they derive."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import ttest_rel

import kinverify
from kinverify import InputError
from kinverify.data import derived, generate
from kinverify.evaluation.workers import Workers
from kinverify.experiments import read_experiment, run_experiment
from kinverify.features import HOG
from kinverify.methods import SILD
from kinverify.presets import experiments, presets

ABLATION = """
data: [{root}]
seeds: [0, 1]
variants:
  sild-hog:
  fewer: {{config: sild-hog, model: {{components: 5}}}}
  nrml on hog: {{config: nrml, model: {{descriptor: kinverify.features.HOG}}}}
"""


@pytest.fixture
def ablation(triples, tmp_path):
    shutil.copytree(triples.parent, tmp_path / "data")
    (tmp_path / "ablation.yaml").write_text(ABLATION.format(root="data/families.csv"))
    return tmp_path / "ablation.yaml"


def runs_made(experiment, out, **options):
    kinverify.reproduce(experiment, out=out, **options)
    return json.loads((out / experiment.stem / "experiment.json").read_text())["made"]


def shortened(name, count=2):
    """A built-in experiment with the first variants of each table."""
    experiment = read_experiment(name)
    return replace(experiment, tables=[replace(table, variants=table.variants[:count]) for table in experiment.tables])


def test_an_ablation_gives_evaluates_figures_and_runs_that_repeat(cli, ablation, tmp_path):
    status, output, _ = cli("reproduce", ablation, "--out", tmp_path / "out")
    assert status == 0
    assert "nrml on hog" in output
    names = {
        "experiment.json",
        "table.md",
        "table.csv",
        "table.tex",
        "tests.csv",
        "ablation-roc.png",
        "ablation-roc.pdf",
    }
    assert {path.name for path in (tmp_path / "out/ablation").glob("[!.]*")} == names
    figures = pd.read_csv(tmp_path / "out/ablation/table.csv").set_index(["method", "relation"]).loc["fewer", "mean"]
    expected = kinverify.evaluate(SILD(HOG(), components=5), tmp_path / "data/families.csv")
    assert (figures["accuracy"], figures["auc"], figures["seeds"]) == pytest.approx(
        (expected.accuracy, expected.auc, 2)
    )
    (run,) = (tmp_path / "out/runs").glob("fewer-seed1-*")
    assert cli("evaluate", "--config", run / "config.yaml", "--out", tmp_path / "again")[0] == 0
    first, again = (pd.read_csv(folder / "scores.csv").iloc[:, 3:] for folder in (run, tmp_path / "again"))
    pd.testing.assert_frame_equal(first, again)


def test_descriptors_are_computed_once_for_all_variants_and_seeds(ablation, tmp_path, monkeypatch):
    described, describe = [], HOG._describe
    monkeypatch.setattr(HOG, "_describe", lambda self, faces: (described.append(len(faces)), describe(self, faces))[1])
    ablation.write_text(ablation.read_text().replace("  fewer", "  sild-lbp:\n  fewer"))
    kinverify.reproduce(ablation, out=tmp_path / "out", seeds=[0])
    assert sum(count for count in described if count > 1) == 180  # a lone face only shows a view's shape


def test_it_resumes_and_reuses_a_run_only_for_the_same_config_data_and_code(ablation, tmp_path, monkeypatch):
    out, saved, save = tmp_path / "out", [], kinverify.reports.save_run

    def interrupted(*args, **kwargs):
        if len(saved) == 2:
            raise KeyboardInterrupt
        saved.append(save(*args, **kwargs))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("kinverify.experiments.store.save_run", interrupted)
        runs_made(ablation, out, seeds=[0])
    assert runs_made(ablation, out, seeds=[0]) == 1
    assert runs_made(ablation, out, seeds=[0]) == 0
    next(out.glob("runs/fewer-*/scores.csv")).unlink()
    assert runs_made(ablation, out, seeds=[0]) == 1
    ablation.write_text(
        ablation.read_text().replace("components: 5", "components: 6").replace("nrml on hog", "renamed")
    )
    assert runs_made(ablation, out, seeds=[0]) == 1

    ablation.write_text("data: data/families.csv\nvariants: [sild-hog]")
    assert runs_made(ablation, out) == 0
    assert runs_made(ablation, out, trainer={"max_epochs": 50}) == 1
    Image.new("RGB", (64, 64), "gray").save(tmp_path / "data/faces/1-F.jpg")
    assert runs_made(ablation, out) == 1
    monkeypatch.setattr("kinverify.experiments.keys.library_digest", lambda: "a later version")
    assert runs_made(ablation, out) == 1
    assert len(list(out.glob("runs/*/results.json"))) == 7


def test_a_change_to_a_users_own_class_is_a_change_of_code(triples, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "import kinverify\nclass Mine(kinverify.features.HOG): ...\n"
    (tmp_path / "my_descriptor.py").write_text(source)
    (own := tmp_path / "own.yaml").write_text(
        "variants: {mine: {config: nrml, model: {descriptor: my_descriptor.Mine}}}"
    )
    assert [runs_made(own, tmp_path / "out", data=triples) for _ in range(2)] == [1, 0]
    (tmp_path / "my_descriptor.py").write_text(source + "Mine.colour = False\n")
    assert runs_made(own, tmp_path / "out", data=triples) == 1


def test_a_change_to_a_file_that_a_users_class_names_makes_a_new_run(triples, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file_reader.py").write_text(
        "import kinverify\nclass Reader(kinverify.features.HOG):\n"
        "    def __init__(self):\n        super().__init__()\n        self.path = 'weights.txt'\n"
    )
    (config := tmp_path / "own.yaml").write_text(
        "variants: {mine: {config: sild-hog, model: {descriptor: file_reader.Reader}}}"
    )
    run_counts = []
    for content in ("first", "first", "second"):
        (tmp_path / "weights.txt").write_text(content)
        run_counts.append(runs_made(config, tmp_path / "out", data=triples))
    assert run_counts == [1, 0, 1]


def test_a_folder_gives_all_its_data_sets_of_the_needed_kind_however_deep(kinfacew, tskinface, tmp_path):
    for root in (kinfacew, tskinface):
        shutil.copytree(root, tmp_path / "sets" / root.name)
    for needs, relations in (("null", {"FS", "FM-S"}), ("triples", {"FM-S"})):
        (tmp_path / "own.yaml").write_text(f"variants: [sild-hog]\nneeds: {needs}")
        figures = kinverify.reproduce(tmp_path / "own.yaml", tmp_path / "sets", out=tmp_path).data["table"]
        assert set(figures["relation"]) & {"FS", "FM-S"} == relations


def test_files_that_no_experiment_wrote_are_kept(ablation, tmp_path):
    (tmp_path / "ablation").mkdir()
    (tmp_path / "ablation/table.csv").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        kinverify.reproduce(ablation, out=tmp_path)
    assert (tmp_path / "ablation/table.csv").read_text() == "mine"
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("varaints: [sbm]", "did you mean variants"),
        ("seeds: [0]", "has no variants"),
        ("variants: [smb]", "neither a preset nor a file"),
        ("variants: [sbm, sbm]", "more than one variant named sbm"),
        ("variants:\n  a: sbm\n  a: abm", "repeats the key 'a'"),
        ("variants: {a: {config: sbm, alpha: 1}}", "unknown key 'alpha'"),
        ("variants: {a: {config: sbm, model: {alpah: 1}}}", "variant 'a'.*alpah"),
        ("variants: {a: {model: {alpha: 1}}}", "names no method"),
        ("variants: [sbm]\nsweep: {alpha: 1}", "list its values"),
        ("variants: [sbm]\nsweep: {alpha: [0, 7]}", "alpha must lie from 0 to 1"),
        ("variants: [sbm]\nseeds: 3", "must be a list"),
        ("variants: [sbm]\nseeds: [1, 1]", "different whole numbers"),
        ("variants: [sbm]\ntask: other-triples", "needs triples"),
    ],
)
def test_a_wrong_experiment_is_refused_before_anything_runs(text, message, kinfacew, tmp_path):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        kinverify.reproduce(tmp_path / "own.yaml", kinfacew, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", experiments())
def test_each_built_in_experiment_covers_its_published_systems_and_runs(
    name, cli, tskinface, kinfacew, tmp_path, recwarn
):
    assert f"  {name} " in cli("list")[1]
    for table in read_experiment(name).tables:
        cited = {row for each in table.published for row in each.rows if row in presets()}
        assert not table.variants or cited <= {variant.name for variant in table.variants}
    data = (
        kinverify.load_dataset(kinfacew, relation="FS")
        if name == "bi-subject"
        else kinverify.load_dataset(tskinface, relation="FM-S")
    )
    experiment = shortened(name, 1 if name in ("priors", "bi-subject") else 2)
    document = run_experiment(experiment, [data], tmp_path, None, Workers(None, many_runs=True), False)
    measured = document.data["table"].dropna(subset="accuracy")
    expected = {each.name for table in experiment.tables if table.task != "prior-history" for each in table.variants}
    constant = {"abm-fs, patch_counts 1"} if name == "selection" else set()  # lambda 5 is too large for 32 families
    assert set(measured["method"]) == expected - constant
    assert sum("is left out" in str(warning.message) for warning in recwarn) == len(constant)
    assert "published" not in measured.dropna(axis=1, how="all")  # generated faces are no benchmark
    assert list((tmp_path / name).glob("*.png"))
    if name == "priors":
        history = document.data["priors"]
        assert history["round"].tolist() == list(range(1, 11))
        assert history["their spread"][0] == 0 < history["their spread"][1]


def test_a_benchmark_gets_its_published_figures_and_several_data_sets_an_overview(kinfacew, tmp_path):
    for path in (root := shutil.copytree(kinfacew, tmp_path / "unmarked")).glob("images/*/*.jpg"):
        Image.fromarray(np.asarray(Image.open(path))).save(path)
    data = [replace(kinverify.load_dataset(root), name=name, benchmark=True) for name in ("KinFaceW-I", "KinFaceW-II")]
    (tmp_path / "own.yaml").write_text("variants: [sild-hog]\npublished: [IX, X]")
    document = kinverify.reproduce(tmp_path / "own.yaml", data, out=tmp_path / "out")
    overview, first, _ = (sheet.cells.set_index("method") for sheet in document.sheets)
    assert overview.loc["sild-hog", ["KinFaceW-I, published", "KinFaceW-II, published"]].tolist() == ["74.9", "73.5"]
    assert first.loc["LIRIS", "published FD"] == "80.6"
    assert pd.isna(first.loc["LIRIS", "mean"])


def test_the_judge_of_hard_negatives_gets_every_easy_one_and_no_hard_one(tmp_path):
    data = kinverify.load_dataset(generate(tmp_path / "families", 60, layout="table", heritability=0.5))
    document = run_experiment(
        shortened("hard-negatives", 1), [data], tmp_path, None, Workers(None, many_runs=True), False
    )
    figures = document.data["table"].set_index(["method", "relation"])["accuracy"]["lmnn"]
    assert figures.to_dict() == {"easy": 1, "hard": 0, "mean": 0.5}
    training, tested = derived.last_fold_with_many_negatives(data, 1000)
    assert not set(training.paths) & set(tested.paths)
    assert tested.table["label"].value_counts().to_dict() == {0: 12 * 11, 1: 12}
    assert ((tested.table["family"] == tested.table["child_family"]) == tested.table["label"].astype(bool)).all()
    assert not tested.table.duplicated().any()


def test_the_second_parent_is_tested_fold_by_fold(tskinface, tmp_path):
    (tmp_path / "own.yaml").write_text("variants: [sild-hog]\ntask: pair-or-triple")
    tests = kinverify.reproduce(tmp_path / "own.yaml", tskinface, out=tmp_path).data["t-tests"].set_index("pair")
    triples = kinverify.load_dataset(tskinface, relation="FM-D")
    triples.table.drop(columns="father").rename(columns={"mother": "parent"}).to_csv(tmp_path / "md.csv", index=False)
    both, one = (
        kinverify.evaluate("sild-hog", data).relations["FM-D"]["fold_accuracies"]
        for data in (triples, tmp_path / "md.csv")
    )
    assert tests.index.tolist() == ["FS", "MS", "FD", "MD"]
    assert tests.loc["MD", ["gain", "p"]].tolist() == pytest.approx(
        [np.mean(both) - np.mean(one), ttest_rel(both, one).pvalue]
    )


def test_other_triples_ask_about_the_second_parent(tskinface):
    data = derived.other_parents(kinverify.load_dataset(tskinface))
    names = data.table[["father", "mother", "child"]].apply(lambda cells: cells.str.extract(r"(\w+-\d+-.)\.jpg")[0])
    families, members = names.apply(lambda cells: cells.str[:-2]), names.apply(lambda cells: cells.str[-1])
    assert (members["father"] + members["mother"] + "-" + members["child"]).equals(data.table["relation"])
    assert (families["father"] == families["mother"]).all()
    assert (families["father"] == families["child"]).tolist() == (data.table["label"] == 1).tolist()
    assert data.table.groupby(["relation", "fold"])["label"].mean().tolist() == [0.5] * 20
    assert kinverify.evaluate("sild-hog", data).controls["spouses_accepted"] is None


def test_cross_photo_refuses_relatives_from_one_photograph(triples, tmp_path):
    data = kinverify.load_dataset(triples)
    photos = data.table.assign(father_photo="a", mother_photo="a", child_photo=["a"] + ["b"] * (len(data) - 1))
    with pytest.raises(InputError, match="from one photograph"):
        kinverify.reproduce("cross-photo", replace(data, table=photos), out=tmp_path)


def test_family101_gives_54_triples_a_household_in_four_folds(triples, tmp_path):
    lines, face = [], next((triples.parent / "faces").iterdir())
    for family in range(17):
        lines += [f"0\tFAMI\tName{family}"]
        people = [
            (1, "HUSB", 4),
            (1, "WIFE", 3),
            (1, "SONN", 2),
            (1, "DAUG", 3),
            (1, "SONN", 3 if family else 0),
            (2, "HUSB", 3),
        ]
        for number, (household, role, images) in enumerate(people):
            person = "Married_Over" if (family, number) in ((1, 3), (2, 1)) else f"Person_{family}_{number}"
            lines.append(f"{household}\t{role}\t{person}")
            for image in range(images):
                (folder := tmp_path / "Family101_150x120" / f"Name{family}" / person).mkdir(parents=True, exist_ok=True)
                shutil.copy(face, folder / f"{image}.JPG")
                (folder / "Thumbs.db").touch()
    (tmp_path / "FAMILY101.txt").write_bytes("\r\n".join([*lines, "", ""]).encode())
    table = kinverify.load_dataset(tmp_path).table
    kin = table[table["label"] == 1]
    assert (len(kin), len(table), len(kin.drop_duplicates())) == (16 * 54, 32 * 54, 16 * 54)
    assert set(kin["child"].str.extract(r"Person_\d+_(\d)")[0].dropna()) == {"3", "4"}
    assert sorted(kin["fold"].value_counts()) == [4 * 54] * 4
    assert kin["family"].value_counts()["Name1"] == 2 * 54
    assert (table.groupby("family")["fold"].nunique() == 1).all()
    (tmp_path / "FAMILY101.txt").write_text("1\tHUSB\tNobody")
    with pytest.raises(InputError, match="line 1: expected"):
        kinverify.load_dataset(tmp_path)
