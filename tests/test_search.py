"""`search`, and the gallery that it keeps."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_parts import Cosine as OwnCosine
from PIL import Image
from portraits import astronaut, couple, saved, scaled, scene
from scipy.stats import norm

import kinverify
from kinverify import InputError
from kinverify.data import generate
from kinverify.methods import cache
from kinverify.methods.asking import gallery
from kinverify.methods.asking.search import _strangers_expected
from kinverify.photos.folders import NO_FACE


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    table = generate(tmp_path_factory.mktemp("others"), 50, layout="table", heritability=0.95, seed=9)
    return kinverify.load_dataset(table, questions=True).portable_table()


@pytest.fixture
def children(families, tmp_path, monkeypatch):
    monkeypatch.setenv("KINVERIFY_CACHE", str(tmp_path / "cache"))
    (tmp_path / "children").mkdir()
    for number, child in enumerate(families["child"]):
        shutil.copy(child, tmp_path / "children" / f"{number}.jpg")
    return tmp_path / "children"


@pytest.fixture
def described(monkeypatch):
    """The names of the gallery's faces, as they are described."""
    names, describe = [], gallery.describe_faces

    def spy(faces, *others):
        names.extend(Path(face.name).name for face in faces if face.name != "noise")
        return describe(faces, *others)

    monkeypatch.setattr(gallery, "describe_faces", spy)
    return names


def scores(ranking):
    return pd.concat([ranking.candidates, ranking.set_apart]).set_index("face")["score"].sort_index()


def test_a_couples_child_ranks_high_and_faces_are_described_once(model, families, children, described):
    places = []
    for number, row in families.head(10).iterrows():
        ranking = model.search(children, father=row["father"], mother=row["mother"])
        places.append((scores(ranking) > scores(ranking)[str(children / f"{number}.jpg")]).sum())
        assert ranking.candidates["score"].is_monotonic_decreasing
    assert np.median(places) <= 2
    assert model.search(children, child=families["father"][0]).sought == "parent"
    assert len(described) == 50


def test_a_changed_gallery_gives_what_a_fresh_search_gives(model, families, children, described, monkeypatch):
    model.search(children, parent=families["father"][0])
    before = (children / "2.jpg").stat()
    (children / "2.jpg").write_bytes(Path(families["mother"][5]).read_bytes().ljust(before.st_size, b"\0"))
    os.utime(children / "2.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    (children / "1.jpg").unlink()
    shutil.copy(families["mother"][6], children / "new.jpg")
    described.clear()
    updated = scores(model.search(children, parent=families["father"][0]))
    assert sorted(described) == ["2.jpg", "new.jpg"]
    kept = children.parent.glob("cache/galleries/*/*.descriptors.npy")
    assert sum(len(np.load(path)) for path in kept) == 50
    monkeypatch.setenv("KINVERIFY_CACHE", "off")
    pd.testing.assert_series_equal(updated, scores(model.search(children, parent=families["father"][0])), atol=1e-5)


def test_another_model_is_not_served_the_first_ones_vectors(model, families, children, tskinface, described):
    other, parent = kinverify.fit("rsbm-plus", tskinface), families["father"][0]
    for each in (model, other):
        expected = each.verify(parent=parent, child=children / "0.jpg").score
        assert scores(each.search(children, parent=parent)).iloc[0] == pytest.approx(expected, abs=1e-4)
    assert len(described) == 50


def test_an_interrupted_search_resumes_and_damage_is_mended(model, families, children, described, monkeypatch):
    monkeypatch.setattr(gallery, "SHARD_FACES", 1)
    describe = gallery.describe_faces
    with monkeypatch.context() as patch:

        def interrupted(*arguments):
            if described:
                raise KeyboardInterrupt
            return describe(*arguments)

        patch.setattr(gallery, "describe_faces", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.search(children, parent=families["father"][0])
    resumed = scores(model.search(children, parent=families["father"][0]))
    assert len(resumed) == len(described) == 50
    for pattern in ("*.faces.npz", "*.descriptors.npy", f"*.{'?' * 24}.npy"):
        for path in children.parent.glob(f"cache/galleries/*/{pattern}"):
            os.truncate(path, path.stat().st_size // 2)
        pd.testing.assert_series_equal(resumed, scores(model.search(children, parent=families["father"][0])), atol=1e-5)


def test_older_galleries_make_room(model, families, children, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1)
    for folder in (shutil.copytree(children, children.with_name("more")), children):
        model.search(folder, parent=families["father"][0])
    assert len(list(children.parent.glob("cache/galleries/*"))) == 1


def test_several_photographs_are_pooled_as_in_verify(model, families, children, triples):
    fathers, mother = list(families["father"][:2]), families["mother"][0]
    for each in (model, kinverify.fit(OwnCosine(), triples)):
        found = scores(each.search(children, father=fathers, mother=mother)).iloc[0]
        assert found == pytest.approx(
            each.verify(father=fathers, mother=mother, child=children / "0.jpg").score, abs=1e-4
        )


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(checkpoint, families, children):
    saved(couple(), children / "couple.png")
    models = (kinverify.load(checkpoint, trainer={"accelerator": kind}) for kind in ("cuda", "cpu"))
    on_gpu, on_cpu = (scores(each.search(children, child=families["child"][0])) for each in models)
    pd.testing.assert_series_equal(on_gpu, on_cpu, atol=0.05 * on_cpu.std())


def test_a_photograph_without_a_face_is_searched_once(model, families, children, monkeypatch):
    model.search(children, parent=families["father"][0])
    saved(Image.radial_gradient("L"), children / "empty.png")
    for _ in range(2):
        assert model.search(children, parent=families["father"][0]).skipped["reason"].tolist() == [NO_FACE]
        monkeypatch.setattr(gallery.Indexer, "_batch", None)


def test_sf_gfvf_scores_its_shortlist_alone(families, children, kinfacew):
    model = kinverify.fit("sf-gfvf", kinverify.load_dataset(kinfacew, relation="FS"))
    short, whole = (model.search(children, parent=families["father"][0], shortlist=count) for count in (10, 50))
    assert scores(short).notna().sum() == 10
    assert short.candidates["score"][10:].isna().all()
    pd.testing.assert_series_equal(scores(short).dropna(), scores(whole)[scores(short).notna()], atol=1e-4)
    assert scores(short).idxmax() == scores(whole).idxmax()


def test_the_count_by_chance_fits_a_gallery_of_strangers(model):
    strangers = np.sort(np.random.default_rng(0).normal(3, 2, 20_000))[::-1]
    for recorded in ([3, 2], [0, 1]):
        known = replace(model, training={"strangers": [recorded] * 2})
        expected = _strangers_expected(known, 1, strangers, strangers)
        np.testing.assert_allclose(expected[[99, 999, 9999]], [100, 1000, 10_000], rtol=0.2)
    few = strangers[:5]
    np.testing.assert_allclose(_strangers_expected(known, 1, few, few), 5 * norm.sf(few))


def test_faces_more_alike_than_kin_are_set_apart_unless_all_are(model, families, children):
    father = families["father"][0]
    alike = {str(face): model.verify(parent=father, child=face).score for face in children.iterdir()}
    first, second, third, *_ = sorted(alike, key=alike.get, reverse=True)
    copy, bound = str(shutil.copy(father, children / "copy.jpg")), (alike[second] + alike[third]) / 2
    usual, likely = np.median(list(alike.values())), dict.fromkeys((first, second), "likely the same person")
    for lower_by, expected in ((0, likely), (10, {})):
        figures = {"same_person": bound - lower_by, "strangers": [[usual - lower_by, 1]] * 2}
        figures["same_person"] += (alike[first] - usual) * bool(lower_by)
        apart = replace(model, training=model.training | figures).search(children, parent=father).set_apart
        assert dict(zip(apart["face"], apart["reason"], strict=True)) == expected | {copy: "the same face"}


def test_an_album(cli, checkpoint, model, detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    query = saved(couple(), tmp_path / "couple.png")
    saved(scaled(couple(), 0.8), tmp_path / "старое фото" / "smaller.JPG")
    mirrored = saved(
        scene((600, 310), (astronaut().transpose(0), (-50, 0)), (astronaut().transpose(0).rotate(5), (270, 0))),
        tmp_path / "=1+1.png",
    )
    saved(Image.radial_gradient("L"), tmp_path / "empty.png")
    (tmp_path / "cut.png").write_bytes(query.read_bytes()[:999])
    (tmp_path / "notes.txt").write_text("no image")
    (tmp_path / "circle").symlink_to(tmp_path)
    command = "search", "--ckpt_path", checkpoint, "--parent", "couple.png#2", "--gallery", ".", "--detector", detector
    status, out, _ = cli(*command)
    candidates, apart, skipped = (
        pd.read_csv(f"runs/search/{name}.csv") for name in ("candidates", "set-apart", "skipped")
    )
    reasons = dict(zip(apart["face"].map(lambda face: Path(face).name), apart["reason"], strict=True))
    assert status == 0
    assert [reasons[f"{name}#2"] for name in ("couple.png", "smaller.JPG")] == ["the same face"] * 2
    assert [reasons[f"{name}#1"] for name in ("couple.png", "smaller.JPG")] == ["in the same photograph"] * 2
    assert {Path(file).name for file in skipped["file"]} == {"empty.png", "cut.png", "notes.txt"}
    (other,) = candidates[candidates["face"] == f"{mirrored}#2"].itertuples()
    assert other.score == pytest.approx(
        model.verify(parent=f"{query}#2", child=other.face, detector=detector).score, abs=1e-3
    )
    assert other.detector.lower() == detector
    assert all(part in out for part in ("by chance", "cut.png", "no test of parentage"))

    Path("runs/search/candidates.csv").write_text("my notes")
    assert cli(*command, "--out", "runs/search")[0] == 2
    assert cli(*command)[0] == 0
    assert Path("runs/search/candidates.csv").read_text() == "my notes"
    assert pd.read_csv("runs/search-2/candidates.csv").equals(candidates)
    assert "kinverify drew" in Path("runs/search-2/skipped.csv").read_text()


def test_a_search_needs_a_side_and_a_face(model, families, tmp_path):
    father = families["father"][0]
    for folder, people, cause in (
        (tmp_path, {}, "child alone"),
        (tmp_path, {"parent": father, "child": father}, "child alone"),
        (tmp_path / "absent", {"parent": father}, "not a folder"),
        (tmp_path, {"parent": father}, "no face to rank"),
    ):
        with pytest.raises(InputError, match=cause):
            model.search(folder, **people)
