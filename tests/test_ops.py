from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from oracles import array
from scipy.optimize import minimize_scalar

from kinverify import ops
from kinverify.training.proximal import threshold_singular_values


@given(st.floats(-5, 5), st.floats(0, 3))
def test_soft_threshold_minimises_the_proximal_objective(value, amount):
    best = minimize_scalar(lambda x: (x - value) ** 2 / 2 + amount * abs(x), bounds=(-6, 6)).x
    assert ops.soft_threshold(torch.tensor(value), torch.tensor(amount)).item() == pytest.approx(best, abs=1e-4)


PROXIMAL = {
    "l1": (ops.soft_threshold, lambda x: np.abs(x).sum((-2, -1)), lambda x: np.abs(x).max()),
    "group": (
        lambda x, amount: ops.group_threshold(x, amount, dim=1),
        lambda x: np.linalg.norm(x, axis=-1).sum(-1),
        lambda x: np.linalg.norm(x, axis=1).max(),
    ),
    "trace": (
        lambda x, amount: threshold_singular_values(x, amount[None]),
        lambda x: np.linalg.norm(x, "nuc"),
        lambda x: np.linalg.norm(x, 2),
    ),
}


@pytest.mark.parametrize("penalty", PROXIMAL)
@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-5, 5, width=16)), st.floats(0, 8))
def test_a_proximal_step_takes_away_a_subgradient_of_its_norm(penalty, point, amount):
    """That is the condition for the minimum: a dual norm of at most `amount`, which the result's norm attains."""
    step, norm, dual_norm = PROXIMAL[penalty]
    result = step(torch.tensor(point), torch.tensor(amount, dtype=torch.float64)).numpy()
    assert dual_norm(point - result) <= amount + 1e-9
    assert ((point - result) * result).sum() == pytest.approx(amount * norm(result), abs=1e-9)


def test_logistic_derivatives_equal_autograd():
    logits = torch.randn(9, dtype=torch.float64, requires_grad=True)
    labels, weights = torch.arange(9.0) % 2, torch.rand(9)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.double(), weights, reduction="sum")
    (slope,) = torch.autograd.grad(loss, logits, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), logits)
    torch.testing.assert_close(ops.logistic_loss(logits, labels, weights), loss)
    torch.testing.assert_close(ops.logistic_derivatives(logits, labels, weights), (slope, curvature))


@pytest.mark.parametrize("zero_rows", [0, 2, 5])
def test_svd_of_product_equals_a_full_svd(device, zero_rows):
    left, right = torch.randn(3, 5, 12, device=device), torch.randn(3, 5, 9, device=device)
    left[:, :zero_rows] = 0
    vectors, values, others = ops.svd_of_product(left, right)
    product = array(left.mT @ right)
    np.testing.assert_allclose(array(values), np.linalg.svd(product, compute_uv=False)[:, :5], atol=1e-4)
    np.testing.assert_allclose(array((vectors.mT * values[:, None]) @ others), product, atol=1e-4)


def test_leading_axes_find_a_steep_spectrum(device):
    samples = (torch.randn(300, 20) * 0.5 ** torch.arange(20.0)).to(device)
    values, axes = ops.leading_axes(samples, torch.randn(8, 20, device=device))
    expected, directions = np.linalg.eigh(array(samples.T @ samples) / 300)
    np.testing.assert_allclose(array(values)[-3:], expected[-3:], rtol=1e-3)
    np.testing.assert_allclose(np.abs(np.diag(array(axes)[-3:] @ directions[:, -3:])), 1, atol=1e-3)


def test_span_basis_is_orthonormal_and_keeps_every_sample(device):
    distinct = torch.randn(2, 6, 40, device=device)
    samples = torch.cat([distinct, distinct[:, :3], distinct[:, :1] * 2], dim=1)
    basis = ops.span_basis(samples)
    np.testing.assert_allclose(array(basis @ basis.mT), np.stack([np.eye(6)] * 2), atol=1e-5)
    torch.testing.assert_close(samples @ basis.mT @ basis, samples, atol=1e-4, rtol=0)


def test_whitening_inverts_the_shrunk_covariance(device):
    samples = torch.randn(10, 16, device=device) * torch.arange(1, 17, device=device)
    whitening = array(ops.shrunk_whitening(samples, 0.3))
    moment = array(samples.T @ samples)
    shrunk = moment / np.trace(moment) * 16 + 0.3 * np.eye(16)
    np.testing.assert_allclose(whitening @ whitening.T, np.linalg.inv(shrunk), atol=1e-4)


@pytest.mark.parametrize("dims", [(30, 20), (3, 40), (128, 128)])
def test_trace_ceiling_is_the_gradients_spectral_norm(device, dims):
    left, right = (torch.randn(4, 200, dim, device=device) for dim in dims)
    labels = (torch.rand(200, device=device) < 0.3).float()
    gradient = np.einsum("bni,n,bnj->bij", array(left), array(labels - labels.mean()), array(right))
    expected = np.linalg.norm(gradient, 2, axis=(1, 2))
    np.testing.assert_allclose(array(ops.trace_ceiling(left, right, labels)), expected, rtol=0.01)


@given(st.integers(0, 500), st.integers(1, 1 << 26))
def test_chunks_cover_the_items_in_order(items, size):
    parts = ops.chunk_slices(items, size, torch.device("cpu"))
    assert [item for part in parts for item in range(items)[part]] == list(range(items))


def test_mapping_chunks_leaves_the_thread_count_alone():
    before = torch.get_num_threads()
    with torch.no_grad():
        outcomes = ops.map_chunks(lambda item: (item, torch.is_grad_enabled()), range(9), torch.device("cpu"))
    assert outcomes == [(item, False) for item in range(9)]
    with ThreadPoolExecutor(1) as fresh:
        assert torch.get_num_threads() == fresh.submit(torch.get_num_threads).result() == before
