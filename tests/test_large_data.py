"""The paths that keep time linear, against the exact ones. Their limits are lowered, so that small data takes them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from oracles import array
from sklearn.neighbors import NearestNeighbors

import kinverify
from kinverify.data import generate
from kinverify.features import Precomputed
from kinverify.methods import ConcatSVM, TriSubject, metric, projection
from kinverify.methods.base import at_most
from kinverify.ops import metric_learning
from kinverify.ops.neighbourhoods import neighbourhoods
from kinverify.training import Stages, TraceNormSolver

NEIGHBOURS = "kinverify.ops.neighbourhoods.MOST_NEIGHBOURS"


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    data = kinverify.load_dataset(generate(tmp_path_factory.mktemp("many"), 400, layout="table", heritability=0.9))
    tested = (data.table["fold"] > 3).to_numpy(bool)
    return data.subset(~tested), data.subset(tested)


def held_out(method, halves):
    return kinverify.evaluate(method, halves[0], test_data=halves[1])


def test_neighbourhoods_part_all_points_evenly(device, monkeypatch):
    monkeypatch.setattr(NEIGHBOURS, 100)
    parts = neighbourhoods(torch.randn(1050, 5).to(device))
    assert torch.cat(parts).sort().values.tolist() == list(range(1050))
    assert (len(parts), max(map(len, parts))) == (11, 96)


def test_most_of_the_neighbours_found_are_the_true_ones(device, monkeypatch):
    monkeypatch.setattr(NEIGHBOURS, 250)
    points = torch.randn(2000, 8) * 0.6 ** torch.arange(8)
    found = metric_learning._nearest(points.to(device), torch.arange(2000, device=device), 5).tolist()
    true = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(return_distance=False)
    assert 0.7 < np.mean([len({*ours} & {*theirs}) / 5 for ours, theirs in zip(found, true, strict=True)]) < 1


@pytest.mark.parametrize("preset", ["nrml", "lmnn"])
def test_a_metric_from_parts_is_about_as_good_as_the_exact_one(preset, halves, monkeypatch):
    exact = held_out(preset, halves)
    monkeypatch.setattr(NEIGHBOURS, 200)
    local = held_out(preset, halves)
    assert 0.85 < np.corrcoef(local.scores["score"], exact.scores["score"])[0, 1] < 1 - 1e-6
    assert local.auc > exact.auc - 0.02


def test_ncas_parts_pull_the_metric_the_exact_way(halves, monkeypatch):
    """Its iterations soon part for any small change, so the first gradient is compared, and then the accuracy."""
    climb, starts = metric._from_identity, []

    def watched(pairs, loss, *rest):
        value = loss(identity := torch.eye(30, device=pairs.points.device, requires_grad=True))
        starts.append((float(value.detach()), torch.autograd.grad(value, identity)[0].flatten()))
        return climb(pairs, loss, *rest)

    monkeypatch.setattr(metric, "_from_identity", watched)
    exact, (value, gradient) = held_out("nca", halves), starts[0]
    starts.clear()
    monkeypatch.setattr(NEIGHBOURS, 200)
    assert held_out("nca", halves).auc > exact.auc - 0.02
    assert starts[0][0] == pytest.approx(value, rel=0.25)
    assert 0.95 < torch.cosine_similarity(starts[0][1], gradient, dim=0) < 1 - 1e-6


def test_the_solve_on_principal_axes_is_near_the_exact_optimum(device):
    left, right = (torch.randn(2, 1, 300, 400) * 0.9 ** torch.arange(400)).to(device)
    labels = (left[0, :, 0] * right[0, :, 1] > 0).float()
    solvers = [TraceNormSolver(left, right, labels, labels[None] * 0 + 1, 5.0, most_axes=most) for most in (None, 30)]
    for solver in solvers:
        Stages().solve(solver, "bilinear")
    exact, reduced = solvers
    assert reduced.dims == (30, 30)
    assert float(reduced.objective) == pytest.approx(float(exact.objective), rel=2e-3)
    torch.testing.assert_close(reduced.model(left, right), exact.model(left, right), atol=0.2, rtol=0.05)


@pytest.mark.parametrize(("blockwise", "trace_weight"), [(True, 0.1), (False, 5.0)])
def test_past_max_samples_a_bilinear_model_loses_little_against_the_exact(blockwise, trace_weight, halves, monkeypatch):
    monkeypatch.setattr("kinverify.methods.tri_subject.MOST_AXES", 100)
    exact, scaled = (
        held_out(TriSubject("sbm", blockwise, [10], trace_weight, max_samples=most), halves) for most in (None, 300)
    )
    assert not scaled.scores["score"].equals(exact.scores["score"])
    assert scaled.auc > exact.auc - 0.03


def test_a_draw_keeps_each_labels_share(halves):
    groups = halves[0].groups
    uneven = groups[np.flatnonzero(groups.labels)[:3]] + groups[groups.labels == 0]
    assert np.bincount(at_most(groups, 100).labels).tolist() == [50, 50]
    assert np.bincount(at_most(uneven, 10).labels).tolist() == [10, 1]
    assert at_most(groups, len(groups)) is groups


def test_patches_that_take_turns_give_the_same_model(triples, checkpoint, monkeypatch):
    monkeypatch.setattr("kinverify.methods.whitened.SOLVED_AT_ONCE", 30 * 360 * 128)
    data = kinverify.load_dataset(triples)
    whole, in_turns = (
        each.predict(data)["score"] for each in (kinverify.load(checkpoint), kinverify.fit("rsbm-plus", data))
    )
    assert 0 < (whole - in_turns).abs().max() < 0.02 * whole.std()


def test_the_primal_svm_is_near_the_dual_one(halves, device, monkeypatch):
    groups, descriptors = halves[0].groups, torch.randn(len(halves[0].paths), 1, 6).to(device)
    members = torch.tensor(groups.members, device=device)
    signal = array(descriptors[members[:, 0], 0, 0] + descriptors[members[:, 2], 0, 1])
    groups = replace(groups, labels=(signal > np.sin(range(len(groups)))).astype(int))
    dual = ConcatSVM(Precomputed(1, 6)).fit_folds(descriptors, groups, Stages())
    monkeypatch.setattr("kinverify.methods.linear.MOST_GRAM_SAMPLES", 0)
    for ours, theirs in zip(ConcatSVM(Precomputed(1, 6)).fit_folds(descriptors, groups, Stages()), dual, strict=True):
        assert 0 < (ours.weights - theirs.weights).norm() < 0.1 * theirs.weights.norm()
        assert float(ours.intercept) == pytest.approx(float(theirs.intercept), abs=0.1)


def test_axes_from_some_faces_give_nearly_the_exact_scores(halves, monkeypatch):
    exact = held_out("sild-hog", halves)
    monkeypatch.setattr(projection, "MOST_PCA_FACES", 500)
    assert 0.95 < np.corrcoef(held_out("sild-hog", halves).scores["score"], exact.scores["score"])[0, 1] < 1 - 1e-6
