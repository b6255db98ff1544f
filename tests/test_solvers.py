from itertools import pairwise

import numpy as np
import pytest
import torch
from oracles import array, bilinear_objective, copt_optimum, priors_by_loop
from pytorch_lightning import Callback
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import normalize

from kinverify import ConvergenceWarning, InputError
from kinverify.methods.voting import feature_weights, tallies
from kinverify.models import Bilinear
from kinverify.ops import l1_ceiling
from kinverify.training import LassoSolver, RelativePriors, Stages, TraceNormSolver, fit_bilinear


def related(samples, blocks, left_dim, right_dim, device="cpu"):
    """Unit descriptors `(N, blocks, dim)` whose leading values are correlated where the label is 1."""
    labels = torch.arange(samples) % 2
    left, right = torch.randn(samples, blocks, left_dim), torch.randn(samples, blocks, right_dim)
    right[..., :3] += labels[:, None, None] * left[..., :3]
    return normalize(left, dim=-1).to(device), normalize(right, dim=-1).to(device), labels.to(device)


def matrix(solver, block=0, weighting=0):
    return array(solver.model.left[block, weighting].mT @ solver.model.right[block, weighting])


def test_head_equals_a_plain_loop_and_passes_gradients():
    head, (left, right, _) = Bilinear(3, 5, 4), related(6, 3, 5, 4)
    torch.nn.init.normal_(head.weight), torch.nn.init.normal_(head.bias)
    weight, bias = head.weight.detach(), head.bias.detach()
    expected = [[left[n, b] @ weight[b] @ right[n, b] + bias[b] for b in range(3)] for n in range(6)]
    torch.testing.assert_close(head(left, right), torch.tensor(expected))
    head(left, right).sum().backward()
    torch.testing.assert_close(head.weight.grad, torch.einsum("nbi,nbj->bij", left, right))


@pytest.mark.parametrize(
    ("samples", "left_dim", "right_dim", "trace_weight", "scale", "shift"),
    [
        pytest.param(200, 24, 24, 0.1, 1, 0, id="usual"),
        pytest.param(120, 32, 8, 0.3, 1, 0, id="unequal sides"),
        pytest.param(300, 20, 20, 0.02, 1, 0, id="rank past the first guess"),
        pytest.param(100, 12, 12, 30.0, 20, 0, id="long descriptors"),
        pytest.param(100, 12, 12, 0.1, 1, 0.3, id="not centred"),
        pytest.param(20, 30, 45, 0.1, 1, 0, id="in the span of the data"),
        pytest.param(100, 12, 12, 50.0, 1, 0, id="zero is optimal"),
    ],
)
def test_reaches_copts_optimum(device, samples, left_dim, right_dim, trace_weight, scale, shift):
    left, right, labels = related(samples, 2, left_dim, right_dim, device)
    left, right, labels = scale * left[7:] + shift, scale * right[7:] + shift, labels[7:]
    head = Bilinear(2, left_dim, right_dim).to(device)
    assert fit_bilinear(head, left, right, labels, trace_weight).converged
    for block in range(2):
        data = array(left[:, block]), array(right[:, block]), array(labels)
        reached = bilinear_objective(*data, array(head.weight[block]), head.bias[block].item(), trace_weight)
        assert reached == pytest.approx(copt_optimum(*data, trace_weight)[0], rel=1e-3)


def test_reaches_copts_optimum_when_the_mean_dwarfs_the_differences(device):
    """As with raw SIFT. The matrix and the bias can then nearly cancel each other."""
    left, right, labels = related(200, 1, 8, 8, device)
    left, right = (normalize(side + 0.8, dim=-1) for side in (left, right))
    head = Bilinear(1, 8, 8)
    fit_bilinear(head, left, right, labels)
    data = array(left[:, 0]), array(right[:, 0]), array(labels)
    reached = bilinear_objective(*data, array(head.weight[0]), head.bias.item(), 0.1)
    assert reached == pytest.approx(copt_optimum(*data, 0.1, steps=5000)[0], rel=1e-3)


def test_the_solve_in_the_span_gives_the_full_solves_matrix():
    left, right, labels = (part.double() for part in related(16, 1, 28, 24))
    head = Bilinear(1, 28, 24)
    fit_bilinear(head, left, right, labels, 0.2, tolerance=1e-7)
    _, weight, bias = copt_optimum(array(left[:, 0]), array(right[:, 0]), array(labels), 0.2)
    np.testing.assert_allclose(array(head.weight[0]), weight, atol=0.01 * np.abs(weight).max())
    assert head.bias.item() == pytest.approx(bias, abs=0.01)


def test_each_weighting_solves_its_own_rows_with_priors_and_offsets(device):
    left, right, labels = related(90, 1, 10, 10, device)
    masks = torch.stack([torch.arange(90) >= 0, torch.arange(90) >= 30]).to(left)
    priors, offsets = torch.rand(1, 2, 90, device=device), torch.randn(1, 90, device=device)
    solver = TraceNormSolver(left.transpose(0, 1), right.transpose(0, 1), labels.float(), masks, 0.1, offsets)
    solver.reweight(priors)
    Stages().solve(solver, "test")
    for weighting, rows in enumerate(masks.bool()):
        data = array(left[rows, 0]), array(right[rows, 0]), array(labels[rows])
        extras = 0.1, array(priors[0, weighting, rows]), array(offsets[0, rows])
        bias = solver.model.bias[0, weighting].item()
        reached = bilinear_objective(*data, matrix(solver, 0, weighting), bias, *extras)
        assert reached == pytest.approx(copt_optimum(*data, *extras)[0], rel=1e-3)
        assert solver.objective[0, weighting].item() == pytest.approx(reached, rel=1e-4)


def test_recovers_a_planted_low_rank_matrix(device):
    planted = torch.linalg.qr(torch.randn(16, 2)).Q @ torch.linalg.qr(torch.randn(16, 2)).Q.T * 3
    left, right = torch.randn(2, 4000, 1, 16)
    labels = torch.bernoulli(((left @ planted) * right).sum((1, 2)).sigmoid())
    head = Bilinear(1, 16, 16)
    fit_bilinear(head, left.to(device), right.to(device), labels, 0.2, relative=True)
    assert torch.linalg.matrix_rank(head.weight[0], rtol=1e-5) == 2
    assert torch.cosine_similarity(head.weight.flatten(), planted.flatten(), dim=0) > 0.97


@pytest.mark.parametrize(("fraction", "zero"), [(1.05, True), (0.9, False)])
def test_the_relative_weight_zeroes_the_matrix_at_one(fraction, zero):
    head = Bilinear(2, 10, 10)
    fit_bilinear(head, *related(100, 2, 10, 10), fraction, relative=True)
    assert ((head.weight == 0).flatten(1).all(1) == zero).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_single_weight_finds_either_sign(sign):
    left, labels = torch.randn(60, 1, 1), torch.arange(60) % 2
    right = torch.randn(60, 1, 1) + sign * labels[:, None, None] * left
    head = Bilinear(1, 1, 1)
    fit_bilinear(head, left, right, labels, tolerance=1e-6)
    expected = copt_optimum(array(left[:, 0]), array(right[:, 0]), array(labels), 0.1)[1]
    assert head.weight.item() == pytest.approx(expected.item(), rel=0.01)


def test_blank_descriptors_give_the_base_rate():
    head = Bilinear(1, 8, 8)
    fit_bilinear(head, torch.zeros(40, 1, 8), torch.zeros(40, 1, 8), torch.arange(40) < 10)
    assert (head.weight == 0).all()
    assert head.bias.sigmoid().item() == pytest.approx(0.25, abs=1e-3)


def test_stopping_early_is_reported():
    with pytest.warns(ConvergenceWarning, match="bilinear did not converge"):
        report = fit_bilinear(Bilinear(2, 24, 24), *related(200, 2, 24, 24), 0.01, trainer={"max_epochs": 1})
    assert (report.steps, report.converged) == (1, False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": torch.arange(10) % 2 * 2 - 1}, "0 or 1"),
        ({"labels": torch.ones(10)}, "both classes"),
        ({"left": torch.zeros(10, 4)}, "shapes"),
        ({"left": torch.full((10, 1, 4), torch.nan)}, "NaN"),
        ({"trace_weight": 0}, "above 0"),
    ],
)
def test_bad_arguments_are_named(change, cause):
    arguments = dict(zip(("left", "right", "labels"), related(10, 1, 4, 4), strict=True))
    with pytest.raises(InputError, match=cause):
        fit_bilinear(Bilinear(1, 4, 4), **arguments | change)


def relative_rounds(rounds, validated):
    """The solver after algorithm 1, and the priors and scores `(blocks, weightings, N)` of each round."""
    left, right, labels = related(60, 4, 6, 6)
    held_out_by = torch.arange(60) // 30 + 1
    masks = torch.stack([held_out_by != weighting for weighting in range(3)]).float()
    solver = TraceNormSolver(left.transpose(0, 1), right.transpose(0, 1), labels.float(), masks, 0.1)
    seen = []

    def scores():
        weights = np.array([[matrix(solver, block, weighting) for weighting in range(3)] for block in range(4)])
        return np.einsum("nbi,bmij,nbj->bmn", array(left), weights, array(right))

    class Witness(Callback):
        def on_train_batch_end(self, *_):
            if solver.converged:
                seen.append((array(solver.priors), scores()))

    Stages().solve(solver, "test", [Witness(), RelativePriors(0.1, rounds, held_out_by if validated else None)])
    return seen, scores(), array(labels)


def test_the_priors_callback_follows_equations_7_to_9():
    rounds, _, _ = relative_rounds(3, validated=False)
    assert len(rounds) == 3
    assert (rounds[0][0] == 0.5).all()
    for (_, scores), (priors, _) in pairwise(rounds):
        np.testing.assert_allclose(priors, np.concatenate(priors_by_loop(scores[:2], scores[2:], 0.1)), atol=1e-4)


def test_the_first_round_that_validates_worse_is_undone():
    rounds, final_scores, labels = relative_rounds(20, validated=True)
    correlations = []
    for _, scores in rounds:
        weighted = (np.concatenate(priors_by_loop(scores[:2], scores[2:], 0.1)) * scores).mean(0)
        correlations.append(np.corrcoef(np.concatenate([weighted[1, :30], weighted[2, 30:]]), labels)[0, 1])
    assert list(np.diff(correlations) > 0) == [True] * (len(rounds) - 2) + [False]
    np.testing.assert_array_equal(final_scores, rounds[-2][1])


def test_lasso_reaches_scikit_learns_optimum_and_bounds_its_own_gap(device):
    features = torch.randn(2, 80, 120) + 0.1
    labels = (features[0, :, :3].sum(1) + torch.randn(80) > 0.8).float()
    solver = LassoSolver(features.to(device), labels.to(device), 0.5, tolerance=1e-3)
    Stages().solve(solver, "test")
    for index, x in enumerate(array(features)):
        peer = LogisticRegression(alpha=0.5, l1_ratio=1, solver="saga", tol=1e-6, max_iter=50_000, random_state=0)
        peer.fit(x, array(labels))
        solutions = (
            (array(solver.model["weight"][index]), solver.model["bias"][index].item()),
            (peer.coef_[0], peer.intercept_),
        )
        ours, theirs = (
            np.logaddexp(0, (1 - 2 * array(labels)) * (x @ w + b)).sum() + 0.5 * np.abs(w).sum() for w, b in solutions
        )
        assert ours == pytest.approx(theirs, rel=1e-3)
        assert 1 - theirs / ours <= solver.residual[index].item() + 1e-6


@pytest.mark.parametrize(("fraction", "zero"), [(1.01, True), (0.95, False)])
def test_the_l1_ceiling_is_where_the_weights_vanish(fraction, zero):
    features, labels = torch.randn(1, 60, 20) + 2, (torch.arange(60) < 20).float()
    solver = LassoSolver(features, labels, fraction * l1_ceiling(features, labels), tolerance=1e-5)
    Stages().solve(solver, "test")
    assert bool((solver.model["weight"] == 0).all()) == zero


@pytest.mark.parametrize("grouped", [False, True])
def test_voting_recovers_each_parents_planted_patches(device, grouped):
    parents, child, labels = torch.randn(2, 12, 400, 8), torch.randn(1, 12, 400, 8), torch.arange(400.0) % 2
    for parent, patch in [(0, 2), (0, 7), (1, 4), (1, 9)]:
        parents[parent, patch, 1::2] = child[0, patch, 1::2] + 0.7 * torch.randn(200, 8)
    votes = feature_weights(parents.to(device), child.to(device), labels.to(device), 0.1, True, grouped, Stages())
    father, mother, of_child = tallies(votes.sum(-1), shared=False).argsort(descending=True).tolist()
    assert (set(father[:2]), set(mother[:2]), set(of_child[:4])) == ({2, 7}, {4, 9}, {2, 4, 7, 9})
    assert tallies(votes.sum(-1), shared=True).argsort(descending=True).tolist() == [of_child] * 3
