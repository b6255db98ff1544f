"""Every shell command of the manual, as it is printed, with generated files under the names that it uses."""

import os
import re
import runpy
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from manual import PAGES, ROOT, blocks
from portraits import astronaut, couple, hopper, saved

import kinverify
from kinverify.data import generate

pytestmark = pytest.mark.slow
# What a page takes to be there already.
EARLIER = {
    "docs/experiments.md": [
        "evaluate --config sild-hog --data.root TSKinFace --out runs/plus",
        *(
            f"evaluate --config nrml --data.root TSKinFace --seed_everything {n} --out runs/nrml-seed{n}"
            for n in (0, 1)
        ),
    ],
    "docs/photographs.md": ["fit --config sbm --data.root families.csv --out runs/model"],
    "docs/data.md": ["fit --config sbm --data.root families.csv --out ."],
}
MY_MODULE = "from pytorch_lightning import Callback\n\nclass MyCallback(Callback): ...\n"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    generate(folder, 15, layout="table")
    generate(folder / "TSKinFace", 25)
    generate(folder / "KinFaceW-II", 10, layout="kinfacew")
    (folder / "KinFaceW-I").symlink_to("KinFaceW-II")
    generate(folder / "data-sets/one", 10)
    families = pd.read_csv(folder / "families.csv")
    families.to_csv(folder / "questions.csv", index=False)
    families.rename(columns={"father": "parent"}).drop(columns="mother").to_csv(folder / "pairs.csv", index=False)
    write_fiw(folder)
    write_own_results(folder)
    for name, image in {"dad": hopper(), "mum": astronaut(), "wedding": couple(), "albums/wedding": couple()}.items():
        saved(image, folder / f"{name}.jpg")
    for name, face in zip(("me", "me-2010"), families["child"], strict=False):
        shutil.copy(folder / face, folder / f"{name}.jpg")
    shutil.copytree(folder / "faces", folder / "albums/drawn")
    (folder / "my_module.py").write_text(MY_MODULE)
    (folder / "ablation.yaml").write_text(*blocks("docs/experiments.md", "yaml"))
    return folder


def write_fiw(folder):
    faces = generate(folder / "FIW/train-faces", 15, layout="fiw")
    options = {"relation": "FS", "per_row": 2, "photo_columns": True}
    kinverify.load_dataset(faces, **options).portable_table().to_csv(folder / "mixed.csv", index=False)

    def pair(first, second):
        return [str(min((faces / f"F{first:04}/MID2").iterdir())), str(min((faces / f"F{second:04}/MID4").iterdir()))]

    lists = {"train.csv": [[*pair(number, number), "fs"] for number in range(1, 11)]}
    for name, (one, other) in {"val.csv": (11, 12), "test.txt": (13, 14)}.items():
        lists[name] = [[*pair(one, one), "fs", 1], [*pair(other, other), "fs", 1], [*pair(one, other), "fs", 0]]
    for name, rows in lists.items():
        pd.DataFrame(rows, columns=["p1", "p2", "ptype", "label"][: len(rows[0])]).to_csv(folder / name, index=False)
        (folder / f"{Path(name).stem}-faces").symlink_to(faces)
    shutil.copytree(folder / "faces", folder / "test")
    (folder / "sample_submission.csv").write_text("img_pair,is_related\n2-F.jpg-2-S.jpg,0\n")


def write_own_results(folder):
    data, random = kinverify.load_dataset(folder / "TSKinFace"), np.random.default_rng(0)
    for name in ("my-scores.csv", "mine.csv"):
        data.portable_table().assign(score=random.normal(size=len(data))).to_csv(folder / name, index=False)
    paths = [str(path) for path in data.paths] + [f"faces/{path.name}" for path in (folder / "faces").iterdir()]
    np.savez(folder / "arcface.npz", paths=paths, vectors=random.normal(size=(len(paths), 16)))


def fill_in(table):
    """As a user would, between `align` and `fit`."""
    faces = pd.read_csv(table, dtype=str)
    named = faces["photo"].str.extract(r"(\d+)-([FMSD])\.jpg$")
    roles = named[1].map({"F": "father", "M": "mother", "S": "son", "D": "daughter"})
    faces.assign(family=named[0], role=roles).to_csv(table, index=False)
    shutil.rmtree("runs/model")


@pytest.fixture
def in_background():
    started = []
    yield lambda words: started.append(subprocess.Popen([sys.executable, "-m", *words], start_new_session=True))
    for process in started:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def commands(page):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        text = "".join(blocks(page, "sh")).replace("\\\n", "").replace("8786", str(free.getsockname()[1]))
    if torch.cuda.is_available():
        text = text.replace("--trainer.devices 4", "--trainer.devices -1")
    return [shlex.split(re.sub(r" +# .*", "", line)) for line in text.splitlines()]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_a_pages_commands_run_in_order(page, stand_ins, cli, in_background, tmp_path, monkeypatch):
    for path in stand_ins.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for program, *args in [["kinverify", *line.split()] for line in EARLIER.get(page, [])] + commands(page):
        if program == "kinverify":
            status, _, message = cli(*args)
            assert status == 0, f"{args}: {message}"
            if args[0] == "align":
                fill_in(Path(args[-1], "faces.csv"))
        elif program == "dask":
            in_background([program, *args[:-1]])
        elif program == "make":  # CI calls `make demo` and `make test` itself
            subprocess.run(["make", "--dry-run", *args], cwd=ROOT, check=True)
        else:  # a benchmark takes up to hours, so only its start is tried
            script, *options = args[args.index("python") + 1 :] if "python" in args else args
            usage = subprocess.check_output([sys.executable, script, "--help"], cwd=ROOT, text=True)
            assert all(option in usage for option in options if option.startswith("--"))


def test_every_benchmark_finds_its_imports(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for script in ROOT.glob("benchmarks/*.py"):
        assert runpy.run_path(str(script))["__doc__"]
