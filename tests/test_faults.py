"""Kills, Ctrl-C and full disks."""

import errno
import json
import os
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
from own_parts import SmallNetwork
from pytorch_lightning import Callback

import kinverify
from kinverify import InputError, files
from kinverify.features import ModuleBackbone
from kinverify.methods import Cosine, FineTuned, cache
from kinverify.methods.cache import DescriptorCache
from kinverify.outputs import OutputDirectory

OLD, NEW = (
    {name: age + name.encode() for name in ("config.yaml", "scores.csv", "results.json")} for age in (b"0", b"1")
)


def write_run(directory, files_by_name, overwrite):
    OutputDirectory(directory, "run", overwrite).write_files(files_by_name)


@contextmanager
def before_each_change(act, calls=("fsync", "replace", "unlink")):
    """Those calls are all that changes a folder, apart from the writing that `fsync` ends."""

    def preceded(call):
        return lambda *args, **options: (act(), call(*args, **options))[1]

    with pytest.MonkeyPatch.context() as patch:
        for name in calls:
            patch.setattr(os, name, preceded(getattr(os, name)))
        yield


def contents(folder, pattern="*"):
    found = sorted(folder.rglob(pattern))
    return {str(path.relative_to(folder)): path.read_bytes() for path in found if path.is_file()}


def after_a_kill_at_each_point(folder, work):
    """Runs `work`, and then puts back in turn each state that `folder` went through, as a new process would find it."""
    states = []
    with before_each_change(lambda: states.append(contents(folder))):
        work()
    yield
    for state in states:
        shutil.rmtree(folder)
        for name, content in state.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            os.utime(folder / name, (0, 0))
        folder.mkdir(exist_ok=True)
        files._remove_leftovers.cache_clear()
        yield


def failing_once(at, error):
    calls = count()

    def act():
        if next(calls) == at:
            raise error

    return act


def test_a_kill_while_a_run_is_replaced_leaves_the_old_one_or_the_new(tmp_path):
    write_run(tmp_path, OLD, False)
    left = []
    for _ in after_a_kill_at_each_point(tmp_path, lambda: write_run(tmp_path, NEW, True)):
        visible = contents(tmp_path, "[!.]*")
        assert visible in (OLD, NEW) or "results.json" not in visible
        files.finish_writing(tmp_path)
        left.append(contents(tmp_path, "[!.]*"))
        with pytest.raises(InputError, match="exists already"):
            write_run(tmp_path, NEW, False)
        write_run(tmp_path, NEW, True)
        assert contents(tmp_path).keys() == {*NEW, ".kinverify-run"}
        assert contents(tmp_path, "[!.]*") == NEW
    assert left.count(OLD) + left.count(NEW) == len(left) > left.count(OLD) > 0


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_ctrl_c_or_a_full_disk_at_any_point_leaves_one_whole_run(error, tmp_path):
    left = []
    for point in range(12):
        write_run(tmp_path, OLD, True)
        with before_each_change(failing_once(point, error)), pytest.raises(type(error)):
            write_run(tmp_path, NEW, True)
        assert contents(tmp_path).keys() == {*NEW, ".kinverify-run"}
        left.append(contents(tmp_path, "[!.]*"))
    assert left == [OLD] * 6 + [NEW] * 6


def outcome(folder):
    """Without the timings, and the count of runs that were made rather than found."""
    kept = {
        name: content
        for name, content in contents(folder).items()
        if not name.endswith((".html", ".pdf", "-run", "-comparison", "-lock"))
    }
    return {
        name: json.loads(content) | dict.fromkeys(["seconds", "made"]) if name.endswith(".json") else content
        for name, content in kept.items()
    }


@pytest.mark.parametrize(
    ("command", "last"),
    [
        ("fit --model own_parts.Cosine", "model.ckpt"),
        ("evaluate --model own_parts.Cosine", "results.json"),
        ("reproduce one.yaml", None),
    ],
)
def test_after_a_kill_the_same_command_gives_the_uninterrupted_result(
    command, last, cli, triples, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kinverify.reports.run.report_page", lambda result: "a page, which takes long to draw")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    Path("one.yaml").write_text("variants: {own: {model: {class_path: own_parts.Cosine}}}")
    out, seen = tmp_path / "out", set()

    def run():
        assert cli(*command.split(), "--data.root", triples, "--out", out)[0] == 0

    kills = after_a_kill_at_each_point(out, run)
    next(kills)
    uninterrupted = outcome(out)
    for _ in kills:
        state = *contents(out, "[!.]*"), len(contents(out, f".*{files.JOURNAL}"))
        if state not in seen and not (last and last in state):
            seen.add(state)
            run()
            assert outcome(out) == uninterrupted
    assert len(seen) >= 3


class PressingCtrlC(Callback):
    def on_train_epoch_end(self, *_):
        signal.raise_signal(signal.SIGINT)


def test_ctrl_c_inside_lightning_is_ctrl_c_and_works_again(cli, triples, tmp_path, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # importing dask-jobqueue sets another
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    pressing = f"--trainer.callbacks+={__name__}.PressingCtrlC"
    answer = cli("fit", "--config=sbm", "--data.root", triples, "--out", tmp_path, pressing)
    assert answer == (130, "", "kinverify: error: interrupted\n")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not contents(tmp_path)


def test_a_full_disk_is_one_line_and_keeps_the_earlier_model(cli, triples, tmp_path):
    fit = "fit", "--model=own_parts.Cosine", "--data.root", triples, "--out", tmp_path, "--overwrite"
    cli(*fit)
    earlier = contents(tmp_path)
    with before_each_change(failing_once(1, OSError(errno.ENOSPC, "No space left on device"))):
        status, _, message = cli(*fit, "--model.power=2")
    assert (status, message.count("\n"), f"No space left on device: '{tmp_path}'" in message) == (2, 1, True)
    assert contents(tmp_path) == earlier


def test_fine_tuning_starts_afresh_if_its_progress_is_cut_short(triples, tmp_path):
    method, data = FineTuned(ModuleBackbone(SmallNetwork(), 32), epochs=1), kinverify.load_dataset(triples)
    options = {"resume": tmp_path, "trainer": {"accelerator": "cpu"}}
    expected = kinverify.fit(method, data, **options).predict(data)
    (progress,) = tmp_path.iterdir()
    progress.write_bytes(progress.read_bytes()[:5000])
    assert kinverify.fit(method, data, **options).predict(data).equals(expected)


def test_its_progress_serves_no_run_with_other_trainer_settings(triples, tmp_path):
    method, data = FineTuned(ModuleBackbone(SmallNetwork(), 32), epochs=1), kinverify.load_dataset(triples)
    kinverify.fit(method, data, resume=tmp_path, trainer={"accelerator": "cpu"})
    trainer = {"accelerator": "cpu", "accumulate_grad_batches": 2}
    resumed, fresh = (kinverify.fit(method, data, resume=folder, trainer=trainer) for folder in (tmp_path, None))
    assert resumed.predict(data).equals(fresh.predict(data))


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KINVERIFY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_two_writers_share_the_descriptor_cache(cache_folder, recwarn):
    values = {bytes([key]): bytes([key]) * 50_000 for key in range(60)}

    def write_and_read(keys):
        store = DescriptorCache(cache_folder / "descriptors.sqlite")
        for key in keys:
            store.put({key: values[key]})
            assert all(
                found in (None, value) for found, value in zip(store.get([*values]), values.values(), strict=True)
            )
        return store

    with ThreadPoolExecutor(2) as writers:
        caches = list(writers.map(write_and_read, ([*values][:40], [*values][:19:-1])))
    assert [store.get([*values]) for store in caches] == [[*values.values()]] * 2
    assert not recwarn


def test_a_kill_in_a_write_to_that_cache_keeps_what_it_had(cache_folder, tmp_path):
    database = cache_folder / "descriptors.sqlite"
    DescriptorCache(database).put({b"early": b"kept"})
    with cache._connection(database) as writing:  # more than SQLite holds back in memory
        writing.executemany(
            "INSERT INTO descriptors VALUES (?, 0, ?)", [(bytes([n]), bytes(100_000)) for n in range(99)]
        )
        killed = shutil.copytree(cache_folder, tmp_path / "killed") / database.name
    assert killed.stat().st_size > 1_000_000
    assert DescriptorCache(killed).get([b"early", bytes([0])]) == [b"kept", None]


def test_a_full_disk_under_that_cache_costs_only_time(cache_folder, triples):
    def cramped(*args, connect=sqlite3.connect, **options):
        (database := connect(*args, **options)).execute("PRAGMA max_page_count = 4")
        return database

    method, data = Cosine(ModuleBackbone(SmallNetwork(), 32)), kinverify.load_dataset(triples)
    with mock.patch("sqlite3.connect", cramped), pytest.warns(UserWarning, match="disk is full"):
        without_room = kinverify.fit(method, data).predict(data)
    assert kinverify.fit(method, data).predict(data).equals(without_room)


@pytest.fixture
def search(model, triples, tmp_path):
    gallery, faces = tmp_path / "gallery", sorted(triples.parent.glob("faces/*"))
    gallery.mkdir()
    for face in faces[:40]:
        shutil.copy(face, gallery)
    return lambda: model.search(gallery, child=faces[-1]).candidates


def test_after_a_kill_in_a_gallerys_cache_a_search_ranks_the_same(search, cache_folder, monkeypatch):
    monkeypatch.setattr("kinverify.methods.asking.gallery.SHARD_FACES", 1)
    rankings = [search().set_index("face")["score"] for _ in after_a_kill_at_each_point(cache_folder, search)]
    assert len(rankings) > 10
    for ranking in rankings:
        assert ranking.to_dict() == pytest.approx(rankings[0].to_dict(), abs=1e-6)


def test_two_searches_at_once_describe_a_gallery_once(search, cache_folder):
    with ThreadPoolExecutor(2) as searches:
        first, second = searches.map(lambda _: search(), range(2))
    assert first.equals(second)
    assert len(list(cache_folder.rglob("*.faces.npz"))) == 1
