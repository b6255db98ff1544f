"""The package as a user gets it, away from the checkout, and as a contributor extends it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from manual import ROOT, blocks

from kinverify import __version__

pytestmark = pytest.mark.slow
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for folder in ("kinverify", "configs"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    return copy


def test_a_wheel_and_a_git_url_install_into_a_clean_environment(source, tmp_path):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for step in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        run(*git, *step, cwd=source)
    shipped = {
        f"kinverify/{name.removeprefix('kinverify/')}" for name in run(*git, "ls-files", "*/*", cwd=source).split()
    }
    run(sys.executable, "-m", "venv", "clean", cwd=tmp_path)
    pip, kinverify = tmp_path / "clean/bin/pip", tmp_path / "clean/bin/kinverify"
    try:
        run(pip, "wheel", "--no-deps", source, cwd=tmp_path)
        (wheel,) = tmp_path.glob("*.whl")
        assert shipped | {"kinverify/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())
        for name, requirement in (("wheel", wheel), ("git", f"git+{source.as_uri()}")):
            (elsewhere := tmp_path / name).mkdir()
            run(pip, "install", "--no-compile", requirement, cwd=elsewhere)
            assert "rsbm-plus on" in run(kinverify, "demo", cwd=elsewhere)
            data = "--data.root=runs/demo/generated-families"
            run(kinverify, "evaluate", "--config=sild-hog", data, "--out=preset", cwd=elsewhere)
            results = json.loads((elsewhere / "preset/results.json").read_text())
            assert (results["method"], results["versions"]["kinverify"]) == ("sild-hog", __version__)
            assert results["auc"] > 0.6
            run(pip, "uninstall", "--yes", "kinverify", cwd=elsewhere)
    finally:
        shutil.rmtree(tmp_path / "clean")  # it takes gigabytes


def test_a_method_and_a_data_set_are_added_as_the_contributing_page_says(source, triples):
    for example in (*blocks("docs/contributing.md", "python"), *blocks("docs/contributing.md", "yaml")):
        path, content = example.split("\n", 1)
        (source / path.removeprefix("# ")).write_text(content)
    loading = source / "kinverify/data/loading.py"
    loading.write_text(
        loading.read_text().replace("LAYOUTS = (", "from kinverify.data import households\nLAYOUTS = (households, ")
    )
    (source / "configs").rename(source / "kinverify/configs")  # as in a wheel
    for number in range(1, 21):
        (home := source / f"homes/household-{number}").mkdir(parents=True)
        shutil.copy(triples.parent / f"faces/{number}-F.jpg", home / "parent.jpg")
        shutil.copy(triples.parent / f"faces/{number}-{'SD'[number % 2]}.jpg", home / "child.jpg")

    def kinverify(command):
        return run(sys.executable, "-m", "kinverify", *command.split(), cwd=source)

    assert "the cosine of squared SIFT" in kinverify("list")
    kinverify("fit --config sharpened --data.root homes --out fitted")
    assert "sharpened on Households" in kinverify("test --ckpt_path fitted/model.ckpt --data.root homes --out tested")
