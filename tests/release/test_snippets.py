import json
import re
import shutil
import sys
from functools import partial
from types import SimpleNamespace

import matplotlib
import pytest
from dask_jobqueue import SLURMCluster
from manual import ROOT, blocks
from own_parts import SmallNetwork

import kinverify
from kinverify.experiments.grid import grid_points
from kinverify.methods.configured import as_method

pytestmark = pytest.mark.slow


def run(snippets):
    names = {"__name__": "example"}
    for snippet in snippets:
        exec(snippet, names)
    return names


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run(blocks("docs/python.md", "python"))
    assert names["report"].converged
    written = {"families", "run", "model.ckpt", "pixels.ckpt", "flow.png", "comparison", "ablation.yaml", "experiments"}
    assert {path.name for path in tmp_path.iterdir()} == written | {"why.png", "search"}


def test_the_example_experiment_runs(kinfacew, triples, tmp_path):
    (example,) = blocks("docs/experiments.md", "yaml")
    shutil.copytree(triples.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(kinfacew, tmp_path / "KinFaceW-I")
    (tmp_path / "ablation.yaml").write_text(example)
    overview = kinverify.reproduce(tmp_path / "ablation.yaml", out=tmp_path / "out", seeds=[0]).sheets[0].cells
    assert overview["method"].tolist() == ["nrml", "nrml on HOG", "pooled", "sild"]
    assert {"KinFaceW-I", "families.csv"} < set(overview)


def test_the_example_backbone_and_table_are_taken(triples, tmp_path, monkeypatch):
    (config,), (table,) = blocks("docs/backbones.md", "yaml"), blocks("docs/data.md", "csv")
    monkeypatch.setitem(sys.modules, "my_module", SimpleNamespace(MyNetwork=SmallNetwork))
    (tmp_path / "own.yaml").write_text(config)
    (tmp_path / "table.csv").write_text(table)
    (tmp_path / "photos").mkdir()
    for name, drawn in zip(table.split()[1].split(","), "FMD", strict=True):
        shutil.copy(triples.parent / f"faces/1-{drawn}.jpg", tmp_path / name)
    model = kinverify.fit(tmp_path / "own.yaml", triples)
    assert model.method.backbone.network.stem.out_channels == 64
    assert len(model.predict(kinverify.load_dataset(tmp_path / "table.csv", questions=True))) == 1


PRINTED = {
    "first-evaluation": r"(Generated faces were used.*){2}",
    "bilinear-models": r"Rank: [1-3]?\d\nRounds: 5\n.*Paired tests",
    "end-to-end": r"accuracy: 0\.[6-9]\d\nHighest rank of 16: [1-9]\n.*auc=0\.[7-9]",
    "sift-flow": r"Median flow: \[-3, 2\].*Paired tests",
}


@pytest.mark.parametrize("notebook", sorted(path.stem for path in ROOT.glob("notebooks/*.ipynb")))
def test_each_notebook_runs(notebook, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    matplotlib.use("agg")
    cells = json.loads((ROOT / f"notebooks/{notebook}.ipynb").read_text())["cells"]
    run("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert re.search(PRINTED[notebook], capsys.readouterr().out, re.DOTALL)


def test_the_slurm_example_asks_for_one_gpu_a_worker(monkeypatch):
    """There is no SLURM here, so it stops at the script that would be submitted."""
    (example,) = blocks("docs/scaling.md", "python")
    on_loopback = {"host": "127.0.0.1", "dashboard_address": None}
    monkeypatch.setattr("dask_jobqueue.SLURMCluster", partial(SLURMCluster, scheduler_options=on_loopback))
    monkeypatch.setattr(SLURMCluster, "scale", lambda cluster, jobs: scripts.append(cluster.job_script()))
    monkeypatch.setattr("kinverify.api.sweep", lambda name, _, grid, scheduler: grid_points(as_method(name), grid))
    scripts = []
    assert len(run([example])["result"]) == 9
    assert re.search(r"--gres=gpu:1.*dask_worker tcp://127\.0\.0\.1.* --nthreads 4", scripts[0], re.DOTALL)
