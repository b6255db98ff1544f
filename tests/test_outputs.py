"""What a command may replace, and who may read what it stores."""

import csv
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from own_parts import SmallNetwork
from portraits import hopper, saved

import kinverify
from kinverify import InputError
from kinverify.features import ModuleBackbone
from kinverify.methods import Cosine, Model
from kinverify.outputs import OutputDirectory


def read_visible_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*") if path.is_file()}


@pytest.fixture
def run_command(cli, triples, tmp_path, monkeypatch):
    monkeypatch.setattr("kinverify.reports.run.report_page", lambda result: "a page")

    def run_with_overwrite(command, *options):
        model = ["--model=kinverify.methods.Cosine"] * (command in ("fit", "evaluate"))
        return cli(command, *model, "--data.root", triples, "--out", tmp_path, "--overwrite", *options)

    return run_with_overwrite


@pytest.mark.parametrize("name", ["config.yaml", "scores.csv", "report.html", "results.json"])
def test_overwrite_refuses_a_users_file_with_an_outputs_name(name, run_command, tmp_path):
    (tmp_path / name).write_text("mine")
    status, _, message = run_command("evaluate")
    assert (status, name in message, read_visible_files(tmp_path)) == (2, True, {name: b"mine"})


def test_overwrite_replaces_all_recorded_files_and_no_others(run_command, tmp_path):
    (tmp_path / "best-point.yaml").write_text("mine")
    expected_names = {"fit": {"model.ckpt"}, "evaluate": {"scores.csv", "report.html", "results.json"}}
    for command in ("fit", "evaluate", "fit"):
        assert run_command(command)[0] == 0
        assert read_visible_files(tmp_path).keys() == {"best-point.yaml", "config.yaml", *expected_names[command]}


def test_overwrite_refuses_an_output_that_the_user_edited(run_command, tmp_path):
    run_command("evaluate")
    (tmp_path / "scores.csv").write_text((tmp_path / "scores.csv").read_text() + "my notes")
    before = read_visible_files(tmp_path)
    status, _, message = run_command("fit")
    assert (status, "was modified" in message, read_visible_files(tmp_path)) == (2, True, before)


def test_overwrite_never_touches_an_input(run_command, tmp_path, tmp_path_factory, triples):
    run_command("fit")
    checkpoint, model_bytes = tmp_path / "model.ckpt", (tmp_path / "model.ckpt").read_bytes()
    assert run_command("predict", "--ckpt_path", checkpoint)[0] == 0
    before = read_visible_files(tmp_path)
    assert before["model.ckpt"] == model_bytes
    link = tmp_path_factory.mktemp("links") / "table.csv"
    link.symlink_to(tmp_path / "scores.csv")
    for arguments in (
        ("predict", "--ckpt_path", checkpoint, "--data.root", link, "--data.images", triples.parent),
        ("export", "--data.root", link, "--out", tmp_path / "scores.csv"),
        ("evaluate", "--config", tmp_path / "config.yaml"),
    ):
        status, _, message = run_command(*arguments)
        assert (status, "is an input" in message or "ckpt_path" in message) == (2, True)
        assert read_visible_files(tmp_path) == before


def test_picture_does_not_replace_its_own_input(cli, checkpoint, triples, tmp_path):
    photograph, parent = saved(hopper(), tmp_path / "me.png"), next(triples.parent.glob("faces/*"))
    before = photograph.read_bytes()
    people = "--parent", parent, "--child", photograph
    assert cli("verify", "--ckpt_path", checkpoint, *people, "--picture", photograph, "--overwrite")[0] == 2
    assert photograph.read_bytes() == before


@pytest.mark.parametrize("command", ["fit", "evaluate"])
def test_overwrite_replaces_a_run_that_has_no_record(command, run_command, checkpoint, tmp_path):
    run_command(command)
    (tmp_path / ".kinverify-run").unlink()
    (tmp_path / "submission.csv").write_text("mine")
    os.utime(tmp_path / "submission.csv", (0, 0))
    if command == "evaluate":  # it writes no model, so this one is the user's
        shutil.copy(checkpoint, tmp_path / "model.ckpt")
    assert run_command("predict", "--ckpt_path", checkpoint)[0] == 0
    assert read_visible_files(tmp_path).keys() == {"config.yaml", "scores.csv", "submission.csv"} | (
        {"model.ckpt"} if command == "evaluate" else set()
    )


def test_one_of_several_simultaneous_writers_succeeds(tmp_path):
    barrier = Barrier(4)

    def write_run(index):
        barrier.wait()
        try:
            OutputDirectory(tmp_path, "run", False).write_files(dict.fromkeys("ab", bytes([index])))
        except InputError:
            return None
        return bytes([index])

    with ThreadPoolExecutor(4) as executor:
        (content,) = filter(None, executor.map(write_run, range(4)))
    assert read_visible_files(tmp_path) == dict.fromkeys("ab", content)


def test_overlapping_searches_get_different_directories(cli, checkpoint, triples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gallery").mkdir()
    first, second, *gallery = sorted(triples.parent.glob("faces/*"))[:8]
    for path in gallery:
        shutil.copy(path, "gallery")
    command, search = ("search", "--ckpt_path", checkpoint, "--gallery", "gallery", "--child"), Model.search

    def start_second_search(*args, **options):
        monkeypatch.setattr(Model, "search", search)
        assert cli(*command, second)[0] == 0
        return search(*args, **options)

    monkeypatch.setattr(Model, "search", start_second_search)
    assert cli(*command, first)[0] == 0
    assert cli(*command, "missing.jpg")[0] == 2
    assert len({(path / "candidates.csv").read_bytes() for path in Path("runs").iterdir()}) == 2


def test_cache_is_private_inside_a_shared_directory(triples, tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    (tmp_path / "galleries").mkdir(0o755)
    (tmp_path / "descriptors.sqlite").touch(0o644)
    monkeypatch.setenv("KINVERIFY_CACHE", str(tmp_path))
    model = kinverify.fit(Cosine(ModuleBackbone(SmallNetwork(), 32)), triples)
    model.search(triples.parent, child=next(triples.parent.glob("faces/*")))
    paths = list(tmp_path.rglob("*"))
    assert {".sqlite", ".npy", ".npz"} <= {path.suffix for path in paths}
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    assert tmp_path.stat().st_mode & 0o777 == 0o755


def test_align_writes_no_formula(detector, tmp_path):
    saved(hopper(), tmp_path / "photos/a;=HYPERLINK(1).png")
    table_path = kinverify.align(tmp_path / "photos", tmp_path / "aligned", detector=detector).table
    (row,) = csv.DictReader(table_path.read_text("utf-8-sig").splitlines())
    assert row["photo"].endswith("a;'=HYPERLINK(1).png")
