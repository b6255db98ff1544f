"""Data and mathematics at their worst give finite scores or a clear error."""

import numpy as np
import pandas as pd
import pytest
import torch
from own_parts import CentredCosine, Cosine, SmallNetwork
from PIL import Image

import kinverify
from kinverify import InputError
from kinverify.errors import ConstantModelError
from kinverify.features import ModuleBackbone
from kinverify.methods import DDML, FineTuned, FisherVectors, TriSubject
from kinverify.methods.base import with_settings
from kinverify.methods.configured import as_method
from kinverify.ops import decompositions
from kinverify.presets import self_contained

ROLES = ["father", "mother", "child"]
QUICKER = {"updates": 10, "stride": 8}
# One preset for each class, and the two other forms of the first paper's.
PRESETS = [*{type(as_method(name)): name for name in self_contained()}.values(), "abm", "rsbm-block-fs"]


def quick(preset):
    method = as_method(preset)
    smaller = {name: value for name, value in QUICKER.items() if hasattr(method, name)}
    return with_settings(method, **smaller, **{"components": 8} if isinstance(method, FisherVectors) else {})


@pytest.fixture(scope="module")
def tables(triples, tmp_path_factory):
    """Each has folds of two families."""
    folder, drawn = tmp_path_factory.mktemp("degenerate"), pd.read_csv(triples)[:6].map(triples.parent.joinpath)
    blanks = [folder / f"{level}.png" for level in range(18)]
    for level, path in enumerate(blanks):
        Image.new("RGB", (64, 64), (15 * level,) * 3).save(path)
    kinds = {
        "drawn": drawn,
        "blank": pd.DataFrame(np.reshape(blanks, (6, 3)), columns=ROLES),
        "one face a family": drawn.assign(mother=drawn["father"], child=drawn["father"]),
    }
    for name, table in kinds.items():
        table.assign(fold=[1, 1, 2, 2, 3, 3]).to_csv(folder / f"{name}.csv", index=False)
    return {name: kinverify.load_dataset(folder / f"{name}.csv", cropped=True) for name in kinds}


def assert_scores_vary_or_error_names_constant_model(method, data, questions):
    try:
        model = kinverify.fit(method, data)
    except ConstantModelError:
        return
    assert np.isfinite([model.threshold, *model.predict(questions)["score"]]).all()
    assert model.predict(data)["score"].nunique() > 1 or model.method.allows_constant_scores


@pytest.mark.parametrize("preset", PRESETS)
def test_blank_faces_copies_and_folds_of_two_families_give_numbers(preset, tables):
    for data in tables.values():
        assert_scores_vary_or_error_names_constant_model(quick(preset), data, tables["blank"])


@pytest.mark.parametrize(
    ("parameter", "settings"),
    [
        ("trace_weight", {"form": "sbm", "blockwise": False}),
        ("trace_weight", {"form": "rsbm", "patch_counts": [5]}),
        ("trace_weight", {"form": "abm", "patch_counts": [5], "relative_weights": True}),
        ("vote_weight", {"patch_counts": [5]}),
    ],
)
def test_penalty_that_zeroes_the_model_is_refused_with_its_usable_range(parameter, settings, triples):
    def fit_with_penalty(value):
        return kinverify.fit(TriSubject(**settings, **{parameter: value}), triples)

    with pytest.raises(InputError, match=f"{parameter} is 10000") as raised:
        fit_with_penalty(1e4)
    limit = float(str(raised.value).rpartition("below ")[2])
    assert fit_with_penalty(0.9 * limit).predict(kinverify.load_dataset(triples))["score"].std() > 0
    with pytest.raises(InputError, match="use a value above 0 and below"):
        fit_with_penalty(1.2 * limit)


def test_sweep_skips_a_point_whose_model_is_constant(tables):
    method = TriSubject(blockwise=False)
    with pytest.warns(UserWarning, match="point 1 of the grid is skipped"):
        result = kinverify.sweep(method, tables["drawn"], {"trace_weight": [1e4, 0.01]})
    assert [point["chosen"] for point in result.summary["sweep"]["points"]] == [0, 3]
    with pytest.raises(InputError, match="trace_weight is 10000"):
        kinverify.sweep(method, tables["drawn"], {"trace_weight": [1e4]})


def test_too_few_families_and_nothing_but_copies_are_named(tables, tmp_path):
    table = tables["drawn"].portable_table().query("label == 1")[[*ROLES, "fold"]]
    table[:4].to_csv(tmp_path / "four.csv", index=False)
    copies = [tmp_path / f"{number}.png" for number in range(18)]
    for path in copies:
        Image.new("RGB", (64, 64)).save(path)
    table.assign(**dict(zip(ROLES, np.reshape(copies, (3, 6)), strict=True))).to_csv(tmp_path / "same.csv", index=False)
    for name in ("four", "same"):
        with pytest.raises(InputError, match=r"too little is left to train all/fold1 on.*add families"):
            kinverify.evaluate("sbm", kinverify.load_dataset(tmp_path / f"{name}.csv", cropped=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("preset", ["sbm", "rsbm-plus", "fusion", "itml", "sild-hog", "concat-svm"])
@pytest.mark.parametrize("scale", [1e-30, 2e8])
def test_extreme_embeddings_give_numbers(preset, scale, tables, tmp_path):
    data = tables["drawn"]
    vectors = scale * np.random.default_rng(0).normal(size=(len(data.paths), 512))
    np.savez(tmp_path / "vectors.npz", paths=[*map(str, data.paths)], vectors=vectors)
    data = kinverify.load_dataset(data.source["root"], embeddings=tmp_path / "vectors.npz")
    if scale > 1 and preset != "sbm":
        model = kinverify.fit(preset, data)
        assert np.isfinite([model.threshold, *model.predict(data)["score"]]).all()
    else:  # the squares underflow, and on one block the penalty of sbm is too large
        assert_scores_vary_or_error_names_constant_model(preset, data, data)


@pytest.fixture
def failing(monkeypatch):
    """Makes every decomposition in these types fail, as one that does not converge would."""

    def fail_in(*dtypes):
        def unreliable(decompose):
            def call(matrices, **options):
                if matrices.dtype in dtypes:
                    raise torch.linalg.LinAlgError("The algorithm failed to converge")
                return decompose(matrices, **options)

            return call

        for name in ("svd", "eigh", "eigvalsh", "cholesky"):
            monkeypatch.setattr(torch.linalg, name, unreliable(getattr(torch.linalg, name)))

    return fail_in


def test_a_failed_decomposition_is_made_again_in_double_precision(failing, device):
    failing(torch.float32)
    rows = torch.randn(2, 5, 9, device=device)
    gram = rows @ rows.mT
    (values, vectors), root, (left, sizes, right) = (
        decompositions.eigh(gram),
        decompositions.cholesky(gram),
        decompositions.thin_svd(gram),
    )
    for rebuilt in ((vectors * values[:, None]) @ vectors.mT, root @ root.mT, (left * sizes[:, None]) @ right):
        torch.testing.assert_close(rebuilt, gram, atol=1e-4, rtol=0)
    torch.testing.assert_close(decompositions.eigenvalues(gram), values)


def test_so_is_one_that_gives_nan_in_silence(monkeypatch):
    def spoilt(matrix, eigh=torch.linalg.eigh):
        return [part * (torch.nan if matrix.dtype == torch.float32 else 1) for part in eigh(matrix)]

    monkeypatch.setattr(torch.linalg, "eigh", spoilt)
    assert decompositions.eigh(torch.tensor([[2.0, 1], [1, 2]]))[0].tolist() == pytest.approx([1, 3])


@pytest.mark.parametrize("preset", ["rsbm-plus", "nrml", "sild-hog", "sf-gfvf", "gga", "sparse-group-lasso"])
def test_a_fit_survives_that_or_says_so_in_one_line(preset, failing, triples, cli, tmp_path):
    data = kinverify.load_dataset(triples)
    data = data.subset((data.table["fold"] < 3).to_numpy())
    expected = kinverify.fit(quick(preset), data).predict(data)["score"]
    failing(torch.float32)
    assert kinverify.fit(quick(preset), data).predict(data)["score"].corr(expected) > 0.99
    failing(torch.float64)
    status, _, message = cli("fit", "--config", preset, "--data.root", triples, "--out", tmp_path)
    assert (status, message.count("\n"), "could not be decomposed" in message) == (2, 1, True)


class Undefined(Cosine):
    def fit(self, descriptors, groups, stages):
        scorer = CentredCosine()
        scorer.centre = descriptors[0] * torch.nan
        return scorer


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (DDML(rate=1e30), "metric diverged"),
        (FineTuned(ModuleBackbone(SmallNetwork(), 32), rate=1e30, epochs=2), "tuning diverged"),
        (Undefined(), "scores that are not numbers"),
    ],
)
def test_no_model_comes_of_training_that_ends_in_nan(method, cause, triples):
    with pytest.raises(InputError, match=cause):
        kinverify.fit(method, triples)
