import base64
import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
import yaml
from own_parts import Cosine, Witness
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint

import kinverify
from kinverify.cli.lightning import parse_with_lightning
from kinverify.methods.parts import from_plain, to_plain
from kinverify.presets import experiments, presets, read_config

RUN_FILES = {"config.yaml", "scores.csv", "results.json", "report.html"}


def test_demo_writes_a_run_that_its_config_repeats_from_elsewhere(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli("demo", "--out", "demo", "--config", "sbm")
    results, scores = json.loads((tmp_path / "demo/results.json").read_text()), pd.read_csv("demo/scores.csv")
    assert status == 0
    assert "generated faces" in out
    assert "Generated faces were used" in (tmp_path / "demo/report.html").read_text()
    assert set(scores) == {
        "father",
        "mother",
        "child",
        "relation",
        "fold",
        "label",
        "family",
        "child_family",
        "score",
        "decision",
    }
    right = (scores["label"] == scores["decision"]).groupby([scores["relation"], scores["fold"]]).mean()
    assert results["accuracy"] == pytest.approx(right.groupby("relation").mean().mean())
    assert set(results["controls"]) == {"colour_only", "test_threshold", "spouses_accepted"}

    monkeypatch.chdir(tmp_path / "demo")
    assert cli("evaluate", "--config", "config.yaml", "--out", "again")[0] == 0
    assert {path.name for path in (tmp_path / "demo/again").glob("[!.]*")} == RUN_FILES
    assert pd.read_csv("again/scores.csv").equals(scores)


def test_fit_then_test_validate_and_predict(cli, kinfacew, triples, tmp_path):
    assert cli("fit", "--config", "sbm", "--data.root", kinfacew, "--out", tmp_path / "fit")[0] == 0
    model = tmp_path / "fit/model.ckpt"
    for command in ("validate", "test", "predict"):
        assert cli(command, "--ckpt_path", model, "--data.root", triples, "--out", tmp_path / command)[0] == 0
    validated, tested, predicted = (
        pd.read_csv(tmp_path / command / "scores.csv") for command in ("validate", "test", "predict")
    )
    assert validated.equals(tested)
    assert predicted[["father", "mother", "child"]].equals(pd.read_csv(triples))
    assert predicted["label"].isna().all()
    assert predicted["score"].tolist() == pytest.approx(tested["score"][:60].tolist(), abs=1e-5)
    in_python = kinverify.fit("sbm", kinfacew).predict(kinverify.load_dataset(triples))
    assert in_python["score"].tolist() == pytest.approx(tested["score"].tolist(), abs=1e-9)


def test_an_exported_table_gives_the_folders_scores(cli, tskinface, tmp_path):
    assert cli("export", "--data.root", tskinface, "--data.seed", 3, "--out", tmp_path / "samples.csv")[0] == 0
    from_table = kinverify.evaluate(Cosine(), tmp_path / "samples.csv").scores
    from_folder = kinverify.evaluate(Cosine(), kinverify.load_dataset(tskinface, seed=3)).scores
    assert from_table.to_csv() == from_folder.to_csv()


def test_a_users_own_class_path_trains_and_scores(cli, triples, tmp_path):
    data = "--data.root", triples
    assert cli("fit", "--model", "own_parts.Cosine", "--model.power", 2, *data, "--out", tmp_path / "fit")[0] == 0
    predict = "predict", "--ckpt_path", tmp_path / "fit/model.ckpt", *data, "--out", tmp_path / "predict"
    assert "name it again" in cli(*predict)[2]
    assert cli(*predict, "--config", tmp_path / "fit/config.yaml")[0] == 0


def test_loggers_and_callbacks_see_every_stage(cli, triples, checkpoint, kinfacew, tmp_path):
    watching = [
        "--trainer.logger=CSVLogger",
        f"--trainer.logger.save_dir={tmp_path}",
        "--trainer.callbacks+=own_parts.Witness",
    ]
    Witness.events.clear()
    status, _, _ = cli("evaluate", "--config=rsbm-block-fs", "--data.root", triples, "--out", tmp_path / "a", *watching)
    stages = {f"all/fold{fold}/{stage}" for fold in range(1, 6) for stage in ("voting", "bilinear")}
    logged = pd.read_csv(tmp_path / "lightning_logs/version_0/metrics.csv")
    assert status == 0
    assert {name for name, _ in Witness.events} == stages
    assert {f"{stage}/{metric}" for stage in stages for metric in ("objective", "residual")} <= set(logged)
    assert logged["all/fold1/bilinear/round"].dropna().iloc[0] == 1
    accuracy = json.loads((tmp_path / "a/results.json").read_text())["accuracy"]
    assert logged["test/accuracy"].dropna().tolist() == pytest.approx([accuracy])

    assert cli("test", "--ckpt_path", checkpoint, "--data.root", kinfacew, "--out", tmp_path / "b", *watching)[0] == 0
    assert Witness.events[-1] == ("test", 200)
    assert "test/FS/auc" in pd.read_csv(tmp_path / "lightning_logs/version_1/metrics.csv")


def test_a_callbacks_state_does_not_carry_from_stage_to_stage(triples):
    watched = kinverify.evaluate("sbm-fs", triples, trainer={"callbacks": [EarlyStopping("objective", patience=2)]})
    assert watched.summary["unconverged"] == []


def test_lightnings_own_callbacks_work(triples, tmp_path):
    callbacks = [LearningRateMonitor(), ModelCheckpoint(monitor="objective")]
    kinverify.fit(
        "rsbm-block-fs", triples, trainer={"logger": True, "default_root_dir": tmp_path, "callbacks": callbacks}
    )
    assert [path.name for path in (tmp_path / "lightning_logs").iterdir()] == ["version_0"]
    assert "model.left" in torch.load(callbacks[1].best_model_path, weights_only=True)["state_dict"]


def test_not_converging_is_reported_in_every_output(cli, triples, tmp_path):
    status, out, err = cli(
        "evaluate", "--config=sbm", "--trainer.max_epochs=1", "--data.root", triples, "--out", tmp_path
    )
    assert status == 0
    assert "warning: all/fold1/bilinear did not converge" in err
    assert "stopped before they converged" in out
    assert "stopped before they converged" in (tmp_path / "report.html").read_text()
    assert len(json.loads((tmp_path / "results.json").read_text())["unconverged"]) == 5


def test_a_finished_run_is_replaced_only_on_request(cli, triples, tmp_path):
    run = "evaluate", "--model=own_parts.Cosine", "--data.root", triples, "--out", tmp_path
    (tmp_path / "notes.txt").write_text("mine")
    cli(*run)
    first = (tmp_path / "scores.csv").read_text()
    assert cli(*run, "--model.power=2")[0] == 2
    assert (tmp_path / "scores.csv").read_text() == first
    assert cli(*run, "--model.power=2", "--overwrite")[0] == 0
    assert (tmp_path / "scores.csv").read_text() != first
    assert {path.name for path in tmp_path.glob("[!.]*")} == {*RUN_FILES, "notes.txt"}


def test_the_report_is_self_contained_and_keeps_text_as_text(cli, triples, tmp_path):
    relation = "<script>$\\oops$"
    pd.read_csv(triples).assign(relation=relation).to_csv(tmp_path / "<b>.csv", index=False)
    cli(
        "evaluate",
        "--config=sbm",
        "--data.root",
        tmp_path / "<b>.csv",
        "--data.images",
        triples.parent,
        "--out",
        tmp_path,
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<b>|href=|https?:", page)
    pictures = [base64.b64decode(data).decode() for data in re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page)]
    assert len(pictures) == page.count("src=") == 3
    assert not any("<script" in picture for picture in pictures)


@pytest.fixture
def spoilt(triples, tmp_path):
    """A folder of tables that each have one thing wrong."""
    root = shutil.copytree(triples.parent, tmp_path / "spoilt")
    table = pd.read_csv(triples)
    (root / "cut.jpg").write_bytes((root / "faces/1-F.jpg").read_bytes()[:900])
    (root / "text.jpg").write_text("no image")
    for name in ("absent", "cut", "text"):
        table.replace("faces/1-F.jpg", f"{name}.jpg").to_csv(root / f"{name}.csv", index=False)
    table.assign(label=0).to_csv(root / "one-class.csv", index=False)
    table.assign(fold=1).to_csv(root / "one-fold.csv", index=False)
    table[:6].to_csv(root / "few.csv", index=False)
    (root / "broken.yaml").write_text("model: [")
    (root / "misspelt.yaml").write_text("data:\n  sead: 1\n")
    return root


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("evaluate --data.root nowhere", "nowhere does not exist"),
        ("evaluate --data.root faces", "neither KinFaceW nor TSKinFace"),
        ("evaluate", "--data.root is missing"),
        ("evaluate --data.root absent.csv", r"1 of 180 images are missing: \S+absent.jpg"),
        ("evaluate --data.root cut.csv", "cut.jpg is a broken image"),
        ("evaluate --data.root text.csv", "text.jpg is not an image"),
        ("evaluate --data.root one-class.csv", "every label is 0"),
        ("evaluate --data.root one-fold.csv", "has one fold"),
        ("evaluate --data.root few.csv", "add families"),
        ("evaluate --data.root families.csv --data.relation FS", "no relation 'FS'"),
        ("evaluate --config rsbm-blok-fs", r"neither a preset nor a file \(did you mean rsbm-block-fs\?\)"),
        ("evaluate --config broken.yaml", "not valid YAML"),
        ("evaluate --config misspelt.yaml", "sead.*did you mean data.seed"),
        ("evaluate --config sbm --model.trace_wieght 1", "did you mean trace_weight"),
        ("evaluate --config sbm --model.trace_weight 0", "must be above 0"),
        (
            "evaluate --config fv --model.power 2",
            "a setting is wrong: mirror must lie from 0 to 1, and power .* at most 1;",
        ),
        ("evaluate --config sbm --model.alpha null", "model.alpha is empty"),
        ("evaluate --data.rot families.csv", "did you mean data.root"),
        ("evaluate --data.root families.csv --trainer.devices 2", "one device"),
        ("evaluate --data.root families.csv --trainer.precision 16-mixed", "precision does not apply"),
        ("fit --config sbm --data.root families.csv --trainer.max_epochs 0", "allow no step"),
        ("test --data.root families.csv", "--ckpt_path is missing"),
        ("predict --data.root families.csv --ckpt_path few.csv", "not a kinverify checkpoint"),
        ("evalute", "did you mean evaluate"),
        pytest.param(
            "evaluate --data.root families.csv --trainer.accelerator cuda",
            "finds no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_cause(cli, spoilt, monkeypatch, args, cause):
    monkeypatch.chdir(spoilt)
    status, out, err = cli(*args.split(), "--out", "run")
    assert (status, out) == (2, "")
    assert re.fullmatch(f"kinverify: error: .*{cause}.*\n", err)
    assert not (spoilt / "run").exists()


def test_print_config_shows_a_preset_with_the_users_changes(cli, capsys):
    with pytest.raises(SystemExit):
        cli("evaluate", "--config", "abm", "--model.trace_weight", "2", "--print_config")
    settings = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]
    assert (settings["form"], settings["trace_weight"]) == ("abm", 2)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        *((["--config", name], from_plain(read_config(name)["model"])) for name in presets()),
        (["--model", "kinverify.methods.TriSubject"], kinverify.methods.TriSubject()),
        (["--model", "kinverify.methods.Fusion"], kinverify.methods.Fusion()),
        (["--model.hubness", "1"], kinverify.methods.Robust(backbone=kinverify.features.DINOv2(), hubness=1)),
        (
            ["--model.backbone", "kinverify.features.TimmBackbone", "--model.backbone.name", "resnet18"],
            kinverify.methods.Robust(backbone=kinverify.features.TimmBackbone("resnet18")),
        ),
    ],
)
def test_a_method_takes_no_setting_from_the_default_one(args, expected):
    assert to_plain(parse_with_lightning("fit", "", [*args, "--out", "run"]).method) == to_plain(expected)


def test_list_names_every_preset_and_experiment(cli):
    listed = [line.split()[0] for line in cli("list")[1].splitlines() if line.startswith("  ")]
    assert listed == [*presets(), *experiments()]


def test_only_what_needs_them_loads_torch_and_lightning(checkpoint, triples, tmp_path):
    predict = ["predict", f"--ckpt_path={checkpoint}", f"--data.root={triples}", f"--out={tmp_path}"]
    program = (
        "import sys; from kinverify.cli.main import main;"
        "main(['--help']); main(['list']); assert 'torch' not in sys.modules;"
        f"assert main({predict}) == 0; assert 'pytorch_lightning' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")])
def test_running_out_of_memory_is_one_line(cli, error, triples, tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise error

    monkeypatch.setattr("kinverify.api.evaluate", exhausted)
    status, _, message = cli("evaluate", "--data.root", triples, "--out", tmp_path)
    assert (status, message.count("\n"), "out of memory;" in message) == (2, 1, True)


def test_a_config_whose_last_setting_was_deleted_gives_the_defaults(cli, triples, tmp_path):
    (tmp_path / "bare.yaml").write_text("model:\n  class_path: kinverify.methods.SILD\n  init_args:\n")
    assert cli("fit", "--config", tmp_path / "bare.yaml", "--data.root", triples, "--out", tmp_path)[0] == 0
    assert kinverify.load(tmp_path / "model.ckpt").method.components == kinverify.methods.SILD().components


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--trainer.callbacks+=ModelCheckpoint --trainer.callbacks.monitor=val_loss", "val_loss"),
        ("--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor=val/auc", "val/auc"),
        ("--trainer.callbacks+=LearningRateMonitor", "no logger"),
        ("--trainer.callbacks+=LearningRateFinder", "learning rate finder"),
        ("--trainer.val_check_interval=2.5", "val_check_interval"),
        ("--trainer.logger=WandbLogger", "wandb"),
    ],
)
def test_mistake_in_a_lightning_setting_is_one_line(options, cause, cli, triples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, message = cli("fit", "--config=nca", "--data.root", triples, "--out=run", *options.split())
    assert (status, message.count("\n"), cause in message) == (2, 1, True), message


class FailingCallback(Callback):
    def on_train_start(self, *_):
        raise RuntimeError("a bug in the user's code")


def test_exception_in_a_users_callback_keeps_its_traceback(triples):
    with pytest.raises(RuntimeError, match="a bug in the user's code"):
        kinverify.fit("nca", triples, trainer={"callbacks": [FailingCallback()]})


def test_successful_process_prints_nothing_on_standard_error(triples, tmp_path):
    command = sys.executable, "-m", "kinverify", "fit", "--config=nca", f"--data.root={triples}", "--out=run"
    process = subprocess.run([*command, "--trainer.logger=true"], cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
