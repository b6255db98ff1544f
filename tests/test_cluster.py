"""A real Dask scheduler and two worker processes, on loopback."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from own_parts import Cosine, SmallNetwork
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger

import kinverify
from kinverify import ConvergenceWarning, InputError, remote
from kinverify.features import HOG, ModuleBackbone
from kinverify.methods import SILD, Fusion

pytestmark = pytest.mark.xdist_group("cluster")
ON_CPU = {"accelerator": "cpu"}
NOT_REPEATABLE = "seconds", "stages"


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0, dashboard_address=None, memory_limit=0
    ) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _as_many_threads_as_a_worker():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.scores, second.scores, check_exact=True)
    ours, theirs = (
        {key: each.summary[key] for key in each.summary.keys() - NOT_REPEATABLE} for each in (first, second)
    )
    assert ours == theirs


class Signer(Callback):
    """Notes which processes train. The first to reach `fatal` is killed there."""

    def __init__(self, folder, fatal=None):
        self.folder, self.fatal = folder, fatal

    def on_train_epoch_end(self, trainer, module):
        (self.folder / f"{os.getpid()}.pid").touch()
        if self.fatal and self.fatal in module.name and not (self.folder / "killed").exists():
            (self.folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("preset", ["rsbm-block-fs", "nrml"])
def test_workers_give_the_local_result(preset, cluster, tskinface, tmp_path):
    trainer = ON_CPU | {"callbacks": [Signer(tmp_path)]}
    spread = kinverify.evaluate(preset, tskinface, trainer=trainer, scheduler=cluster.scheduler_address)
    assert len({int(path.stem) for path in tmp_path.glob("*.pid")} - {os.getpid()}) == 2
    assert_same(spread, kinverify.evaluate(preset, tskinface, trainer=ON_CPU))


def test_a_sweep_survives_a_killed_worker(cluster, kinfacew, tmp_path):
    data, grid = kinverify.load_dataset(kinfacew, relation="FS"), {"neighbours": [1, 5], "dimensions": [5, 20]}
    trainer = ON_CPU | {"callbacks": [Signer(tmp_path, fatal="point2/FS/fold3")]}
    spread = kinverify.sweep("nrml", data, grid, trainer=trainer, scheduler=cluster.scheduler_address)
    assert (tmp_path / "killed").exists()
    assert_same(spread, kinverify.sweep("nrml", data, grid, trainer=ON_CPU))


def test_a_users_client_network_and_separate_lists(cluster, triples, tskinface, kinfacew):
    method = Fusion([HOG()], ModuleBackbone(SmallNetwork(), 32))
    options = {"test_data": tskinface, "val_data": kinfacew, "trainer": ON_CPU}
    with Client(cluster, set_as_default=False) as client:
        spread = kinverify.evaluate(method, triples, scheduler=client, **options)
        assert client.status == "running"
    assert_same(spread, kinverify.evaluate(method, triples, **options))


def test_the_commands_take_an_address_and_share_their_runs_with_local_ones(cli, cluster, triples, tmp_path):
    (tmp_path / "two.yaml").write_text(
        "tables: {scores: {variants: [sild-hog, sild-lbp]}, priors: {variants: [rsbm-block-fs], task: prior-history}}"
    )
    common = "--data.root", triples, "--trainer.accelerator", "cpu"
    scheduler, reproduce = ("--scheduler", cluster.scheduler_address), ("reproduce", tmp_path / "two.yaml", *common)
    spread, local = cli(*reproduce, *scheduler, "--out", tmp_path), cli(*reproduce, "--out", tmp_path)
    assert spread[:2] == local[:2] == (0, local[1])
    assert json.loads((tmp_path / "two/experiment.json").read_text())["made"] == 0
    assert cli("evaluate", "--config", "sild-hog", *common, *scheduler, "--out", tmp_path / "run")[0] == 0
    assert "scheduler" not in (tmp_path / "run/config.yaml").read_text()
    expected = kinverify.evaluate("sild-hog", triples, trainer=ON_CPU).scores["score"].tolist()
    for run in (tmp_path / "run", *tmp_path.glob("runs/sild-hog-*")):
        assert pd.read_csv(run / "scores.csv", converters={"score": float})["score"].tolist() == expected


def test_warnings_and_mistakes_come_back_and_loggers_stay_here(cluster, triples, tmp_path):
    logger, address = CSVLogger(tmp_path), cluster.scheduler_address
    with pytest.warns(ConvergenceWarning, match="fold5/metric"):
        result = kinverify.evaluate("nrml", triples, trainer={"max_epochs": 1, "logger": logger}, scheduler=address)
    assert pd.read_csv(Path(logger.log_dir, "metrics.csv"))["test/auc"].tolist() == [pytest.approx(result.auc)]
    with pytest.raises(InputError, match="asks for 50 patches"):
        kinverify.evaluate(kinverify.methods.TriSubject(patch_counts=[50]), triples, scheduler=address)


def test_what_a_cluster_cannot_do_is_named(cluster, triples, monkeypatch):
    address, unsendable = cluster.scheduler_address, Cosine()
    unsendable.source = (each for each in "ab")
    with pytest.raises(InputError, match="cannot be sent"):
        kinverify.evaluate(unsendable, triples, scheduler=address)
    with pytest.raises(InputError, match="one device of its own"):
        kinverify.evaluate(SILD(), triples, trainer={"devices": 2}, scheduler=address)
    with pytest.raises(InputError, match="no Dask scheduler"):
        kinverify.evaluate(SILD(), triples, scheduler="nonsense://127.0.0.1:1")
    monkeypatch.setattr("kinverify.evaluation.workers.__version__", "0.0.1")
    with pytest.raises(InputError, match=r"not 0\.0\.1"):
        kinverify.evaluate(SILD(), triples, scheduler=address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install distributed"):
        kinverify.evaluate(SILD(), triples, scheduler=address)


def test_workers_on_one_machine_take_different_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=index))
    first, second, third = (remote._own_gpu.__wrapped__() for _ in range(3))
    assert (first[0], second[0], third[1]) == (0, 1, None)
    first[1].release()
    assert remote._own_gpu.__wrapped__()[0] == 0


def test_the_scheduler_needs_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, kinverify.remote; assert 'torch' not in sys.modules"], check=True
    )
