import json

import numpy as np
import pandas as pd
import pytest

import kinverify
from kinverify import InputError
from kinverify.methods import TriSubject


@pytest.fixture
def vectors(tmp_path):
    """Embeddings of 60 kin pairs, and their table. There are no images."""
    random = np.random.default_rng(0)
    names = np.array([[f"faces/{family}/{role}.jpg" for role in ("parent", "child")] for family in range(60)])
    pd.DataFrame(names, columns=["parent", "child"]).to_csv(tmp_path / "pairs.csv", index=False)
    values = random.normal(size=(60, 1, 12)) + 0.5 * random.normal(size=(60, 2, 12))
    return dict(zip(names.ravel().tolist(), values.reshape(120, 12), strict=True))


def loaded(folder, arrays):
    np.savez(folder / "own.npz", **arrays)
    return kinverify.load_dataset(folder / "pairs.csv", embeddings=folder / "own.npz")


@pytest.mark.parametrize(
    "preset", ["fusion", "robust", "rsbm-plus", TriSubject(trace_weight=0.2, relative_weights=True), "itml"]
)
def test_embeddings_take_the_place_of_images(preset, vectors, tmp_path):
    result = kinverify.evaluate(preset, loaded(tmp_path, vectors))
    assert result.auc > 0.8
    assert "precomputed embeddings" in result.summary["protocol"]
    assert result.controls["colour_only"] is None


def test_a_penalty_too_strong_for_the_embeddings_is_refused(vectors, tmp_path):
    with pytest.raises(InputError, match=r"trace_weight is 5.*use a value above 0 and below"):
        kinverify.fit("sbm", loaded(tmp_path, vectors))


def test_each_spelling_of_the_keys_finds_the_same_rows(vectors, tmp_path):
    spellings = [
        vectors,
        {str(tmp_path / name): row for name, row in vectors.items()},
        {name.removeprefix("faces/").replace("/", "\\"): row[None] for name, row in vectors.items()},
        {"paths": list(vectors)[::-1], "embeddings": list(vectors.values())[::-1]},
    ]
    for arrays in spellings:
        data = loaded(tmp_path, arrays)
        expected = [vectors[path.relative_to(tmp_path).as_posix()] for path in data.paths]
        np.testing.assert_allclose(data.embeddings[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda arrays: dict(list(arrays.items())[1:]), "no embedding for 1 of 120"),
        (lambda arrays: {"parent.jpg": np.ones(3), "child.jpg": np.ones(3)}, "fits both"),
        (lambda arrays: arrays | {"faces/7/child.jpg": np.ones(5)}, r"7/child.jpg .* has the shape \(5,\)"),
        (lambda arrays: arrays | {"faces/7/child.jpg": np.full(12, np.nan)}, "NaN"),
        (lambda arrays: arrays | {"faces/7/child.jpg": np.array([{}])}, "no objects"),
        (lambda arrays: {"paths": list(arrays), "embeddings": np.ones((3, 4))}, "120 paths"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(change, cause, vectors, tmp_path):
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, change(vectors))


def test_a_model_of_embeddings_takes_nothing_else(cli, vectors, triples, tmp_path):
    data = loaded(tmp_path, vectors)
    given = "--data.root", tmp_path / "pairs.csv", "--data.embeddings", tmp_path / "own.npz"
    assert cli("fit", *given, "--out", tmp_path / "fit")[0] == 0
    checkpoint = "--ckpt_path", tmp_path / "fit/model.ckpt"
    assert cli("test", *checkpoint, *given, "--out", tmp_path / "test")[0] == 0
    assert json.loads((tmp_path / "test/results.json").read_text())["seen_in_training"] == len(data)
    refusal = cli("predict", *checkpoint, "--data.root", triples, "--out", tmp_path / "out")[2]
    assert "fitted on embeddings of shape (1, 12), but was given images" in refusal
    with pytest.raises(InputError, match="needs images"):
        kinverify.evaluate("sf-gfvf", data)
