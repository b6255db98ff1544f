"""The mixture, Fisher vectors, the inheritable transform, and the method that joins them."""

import warnings

import numpy as np
import pytest
import torch
from oracles import array
from PIL import Image
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

import kinverify
from kinverify import InputError, ops
from kinverify.features import PatchSIFT
from kinverify.methods import DescribedFaces, FisherVectors
from kinverify.models.fisher import KnownVectors
from kinverify.ops import inheritable
from kinverify.training import InheritableSolver, MixtureSolver, Stages

SMALL = {"cells": (4,), "stride": 6, "dimensions": 6, "components": 5, "removed": 4, "whitened": 3}


def clusters(count, dim=5):
    return (3 * torch.randn(4, dim))[torch.arange(count) % 4] + torch.randn(count, dim) * (0.5 + torch.rand(dim))


def scikit_mixture(mixture, **settings):
    weights, means, variances = map(array, mixture)
    start = {"weights_init": weights / weights.sum(), "means_init": means, "precisions_init": 1 / variances}
    model = GaussianMixture(len(weights), covariance_type="diag", reg_covar=0, tol=0, **start, **settings)
    model.weights_, model.means_, model.covariances_ = weights, means, variances
    model.precisions_cholesky_ = variances**-0.5
    return model


def scikit_vector(descriptors, mixture):
    """scikit-image puts the weights' gradients first, and gives the variances' the opposite sign."""
    means, variances = np.split(fisher_vector(descriptors, scikit_mixture(mixture))[len(mixture.weights) :], 2)
    return np.concatenate([means, -variances])


def unit_power(vector, power):
    powered = np.sign(vector) * np.abs(vector) ** power
    return powered / np.linalg.norm(powered)


@pytest.mark.parametrize(("count", "offset"), [(300, 0), (5003, 0), (5003, 500)])
def test_em_matches_scikit_learn_from_the_same_start_and_never_falls(count, offset, device, monkeypatch):
    monkeypatch.setattr("kinverify.ops.hardware.CPU_CHUNK_BYTES", 100_000)
    samples = (clusters(count) + offset).to(device)
    mixture, likelihoods = ops.initial_mixture(samples, 6, 1e-6), []
    with warnings.catch_warnings(action="ignore"):
        expected = scikit_mixture(mixture, max_iter=12).fit(array(samples))
    for _ in range(12):
        mixture, likelihood = ops.em_step(samples, mixture)
        likelihoods.append(float(likelihood))
    assert np.diff(likelihoods).min() > -1e-5
    assert likelihoods[-1] == pytest.approx(expected.lower_bound_, abs=1e-4)
    for ours, theirs in zip(mixture, (expected.weights_, expected.means_, expected.covariances_), strict=True):
        np.testing.assert_allclose(array(ours), theirs, atol=3e-3)


@pytest.mark.parametrize("kind", ["blank", "duplicates", "fewer samples than components", "one sample"])
def test_the_mixture_survives_degenerate_samples(kind):
    samples = {
        "blank": torch.zeros(600, 5),
        "duplicates": clusters(3).repeat(200, 1),
        "fewer samples than components": clusters(5),
        "one sample": clusters(1),
    }[kind]
    solver, stages = MixtureSolver(samples, 8), Stages()
    stages.solve(solver, "mixture")
    assert stages.reports[0].converged
    assert float(solver.mixture.weights.sum()) == pytest.approx(1)
    assert torch.cdist(samples, solver.mixture.means).amin(1).max() < 1.5
    assert ops.fisher_vectors(torch.stack([samples, samples + 100]), solver.mixture).isfinite().all()


def test_an_empty_component_keeps_its_place_and_changes_no_other():
    samples = clusters(600)
    without = ops.initial_mixture(samples, 3, 1e-6)
    far = torch.tensor([0.01]), torch.full((1, 5), 200.0), torch.ones(1, 5)
    mixture = ops.Mixture(*(torch.cat(parts) for parts in zip(without, far, strict=True)))
    for _ in range(3):
        (mixture, _), (without, _) = ops.em_step(samples, mixture), ops.em_step(samples, without)
    assert mixture.means[3].tolist() == [200] * 5
    assert 0 < mixture.weights[3] < 1e-5
    torch.testing.assert_close([part[:3] for part in mixture], list(without), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("count", [40, 601])
def test_fisher_vectors_equal_scikit_images(count, device):
    images = clusters(3 * count).view(3, count, 5).to(device)
    mixture, _ = ops.em_step(images[0], ops.initial_mixture(images[0], 4, 1e-6), 0.1)
    repeats = torch.randint(0, 4, (3, count), device=device)
    plain, improved = ops.fisher_vectors(images, mixture, improved=False), ops.fisher_vectors(images, mixture, repeats)
    for index, descriptors in enumerate(array(images)):
        np.testing.assert_allclose(array(plain[index]), scikit_vector(descriptors, mixture), atol=1e-4)
        repeated = scikit_vector(descriptors.repeat(repeats[index].tolist(), axis=0), mixture)
        np.testing.assert_allclose(array(improved[index]), unit_power(repeated, 0.5), atol=1e-3)


def kin_pairs(count, dim):
    """Kin share their leading values less than the others, as if those were age and light."""
    parents = torch.randn(count, dim)
    children = parents + torch.randn(count, dim) * torch.linspace(1.4, 0.2, dim)
    return parents, children


def dense_q(parents, children, families, weights):
    q = np.zeros((parents.shape[1],) * 2)
    for parent, child, family, weight in zip(parents, children, families, weights, strict=True):
        near_parent, near_child = (
            min(side[families != family], key=lambda other, own=own: np.linalg.norm(other - own))
            for side, own in ((parents, parent), (children, child))
        )
        for factor, difference in ((1, parent - near_child), (1, near_parent - child), (-2, parent - child)):
            q += factor * weight**2 * np.outer(difference, difference)
    return q


@pytest.mark.parametrize("count", [4, 20])
def test_the_transform_equals_the_dense_eigenproblem_and_is_orthonormal(count, device):
    parents, children = (side.to(device) for side in kin_pairs(12, 90))
    families, faces = torch.arange(12, device=device) // 2, torch.cat([parents, children])
    coordinates, mixtures = ops.principal_coordinates(faces, 50)
    solver = InheritableSolver(*coordinates.chunk(2), families, count)
    Stages().solve(solver, "transform")
    removed = array(solver.removed @ mixtures @ faces)
    removed = removed[removed.any(1)]
    values, vectors = np.linalg.eigh(dense_q(*map(array, (parents, children, families, solver.weights))))
    assert len(removed) == min(count, (values < -1e-9).sum())
    leading = vectors[:, len(removed) :]
    np.testing.assert_allclose(removed @ removed.T, np.eye(len(removed)), atol=1e-4)
    np.testing.assert_allclose(np.eye(90) - removed.T @ removed, leading @ leading.T, atol=1e-3)


@pytest.mark.parametrize(("stray", "slack"), [(3, 0.01), (1, 0.05)])
def test_the_pair_weights_settle_and_do_not_collapse_onto_negative_margins(stray, slack):
    """With no three axes that stray more than the rest, eigenvalues cross and there is no exact fixed point."""
    parents = torch.randn(200, 30)
    children = parents + 2.2 * torch.randn(200, 30) * torch.tensor([stray] * 3 + [1] * 27)
    solver, stages = InheritableSolver(parents, children, torch.arange(200), 3), Stages()
    stages.solve(solver, "transform")
    margins, weights = array(solver.margins), array(solver.weights)
    inverses = 1 / np.maximum(margins, np.median(np.abs(margins)))
    assert stages.reports[0].converged
    assert stages.reports[0].steps < 30
    assert np.abs(weights - inverses / inverses.sum()).sum() < slack
    assert 0.1 < (margins < 0).mean() < weights[margins < 0].sum() < 1.3 * (margins < 0).mean()
    assert weights.min() < 0.5 * weights.max()


def test_margins_are_the_papers_distances_after_the_transform():
    (parents, children), families = kin_pairs(9, 6), torch.arange(9)
    axes = torch.linalg.qr(torch.randn(6, 6)).Q
    margins = inheritable.margins(inheritable.pair_differences(parents, children, families), axes[:2])
    for pair, only_this in enumerate(np.eye(9)):
        q = dense_q(array(parents), array(children), array(families), only_this)
        assert margins[pair] == pytest.approx(np.trace(array(axes[2:]) @ q @ array(axes[2:]).T), abs=1e-3)


@pytest.mark.parametrize("plus", [False, True])
def test_scores_equal_the_papers_steps_by_a_plain_computation(plus, kinfacew):
    """Only the vocabulary, the similarity maps and the removed axes are taken from the model."""
    data = kinverify.load_dataset(kinfacew, relation="FS")
    method = FisherVectors(
        **SMALL, mirror=0.25, enhancement=0 if plus else 2, component_shrinkage=0.5 if plus else None
    )
    model = kinverify.fit(method, data, trainer={"accelerator": "cpu"})
    encoder, sift = model.scorer.encoder, PatchSIFT(4, 6, overlap=True, clip=1)
    gray = DescribedFaces.read(data.paths, method, model.device).descriptors.view(-1, 1, 64, 64)
    x, y = np.array(sift.boxes, int).T[:2]

    def vector(face, similarity):
        weights = 1 + method.enhancement * similarity / similarity.mean()
        views = array(sift(torch.stack([face, face.flip(-1)]))).reshape(-1, 128)
        reduced = (views - array(encoder.sift_mean)) @ array(encoder.sift_axes).T
        local = np.column_stack([reduced, np.tile(x, 2) / 64 - 0.5, np.tile(y, 2) / 64 - 0.5])
        shares = torch.tensor(np.append(3 * weights[y, x], weights[y, 63 - x]))
        mixture = ops.Mixture(*(part.double() for part in (encoder.weights, encoder.means, encoder.variances)))
        return array(ops.fisher_vectors(torch.tensor(local)[None], mixture, shares[None]))[0]

    maps, kin = array(method.similarity(gray, torch.tensor(data.members))), data.groups.labels == 1
    faces = np.array([[vector(*each) for each in zip(gray[data.members[:, n]], maps[n], strict=True)] for n in (0, 1)])
    faces -= faces[:, kin].mean(1, keepdims=True)
    if plus:
        blocks = faces.reshape(2, -1, 2, 5, 8).swapaxes(2, 3).reshape(2, -1, 5, 16)
        for component in range(5):
            differences = blocks[0, kin, component] - blocks[1, kin, component]
            moment = differences.T @ differences
            root = np.linalg.cholesky(moment / moment.diagonal().mean() + 0.5 * np.eye(16))
            blocks[:, :, component] = blocks[:, :, component] @ np.linalg.inv(root).T
        faces = blocks.reshape(faces.shape)
    removed = array(model.scorer.axes[:4])
    faces -= faces @ removed.T @ removed
    training = faces[:, kin].reshape(-1, 80)
    _, lengths, axes = np.linalg.svd(training)
    scales = (1 + lengths[:3] ** 2 / (15 * (training**2).sum() / len(training))) ** -0.5
    faces += (faces @ axes[:3].T * (scales - 1)) @ axes[:3]
    expected = [unit_power(parent, 0.8) @ unit_power(child, 0.8) for parent, child in zip(*faces, strict=True)]
    np.testing.assert_allclose(model.predict(data)["score"], expected, atol=2e-3)


def test_an_evaluation_solves_each_pairs_flows_once(tskinface, monkeypatch):
    solved = []

    def counted(first, second, flow):
        solved.append(len(first))
        return ops.similarity_maps(first, second, flow)

    monkeypatch.setattr("kinverify.features.similarity.similarity_maps", counted)
    data = kinverify.load_dataset(tskinface, relation="FM-D")
    kinverify.evaluate(FisherVectors(**SMALL), data)
    assert sum(solved) == len({frozenset(row[list(two)]) for row in data.members for two in ((0, 1), (0, 2), (1, 2))})


def test_fitted_on_triples_it_has_a_threshold_for_couples_and_one_for_a_parent(triples):
    data = kinverify.load_dataset(triples)
    method = FisherVectors(**SMALL | {"enhancement": 0})
    model = kinverify.fit(method, data)
    faces = DescribedFaces.read(data.paths, method, model.device).descriptors
    with kinverify.devices.seeded(0, model.device):
        scorers = method.fit_folds(faces, data.groups.as_pairs(), Stages())
    scores = np.zeros((2, len(data)))
    for fold, side in np.ndindex(5, 2):
        rows = data.groups.folds == fold + 1
        scores[side, rows] = array(
            scorers[fold + 1](faces, torch.tensor(data.members[rows][:, [side, 2]]).to(faces.device))
        )
    assert model.threshold == pytest.approx(np.median(scores.mean(0)), abs=1e-4)
    assert model.pair_threshold == pytest.approx(np.median(scores), abs=1e-4)


@pytest.mark.parametrize("preset", ["sf-gfvf", "fv-plus"])
@pytest.mark.parametrize("blank", [3, 16])
def test_blank_faces_get_finite_scores(preset, blank, triples, tmp_path):
    paths = kinverify.load_dataset(triples).paths[:24]
    for shade in range(blank):
        paths[shade] = tmp_path / f"{shade}.png"
        Image.new("L", (64, 64), shade).save(paths[shade])
    (tmp_path / "kin.csv").write_text(
        "parent,child\n" + "".join(f"{paths[n]},{paths[n + 1]}\n" for n in range(0, 24, 2))
    )
    data = kinverify.load_dataset(tmp_path / "kin.csv", cropped=True)
    model = kinverify.fit(preset, data)
    assert model.training["unconverged"] == []
    assert np.isfinite(model.predict(data)["score"]).all()


def test_a_limit_on_the_pairs_leaves_every_inner_fold_some(kinfacew):
    data = kinverify.load_dataset(kinfacew, relation="FS")
    model = kinverify.fit(FisherVectors(**SMALL | {"enhancement": 0, "max_pairs": 1}), data)
    assert np.isfinite([model.threshold, *model.predict(data)["score"]]).all()


@pytest.mark.parametrize(
    ("setting", "value"),
    [("power", 0), ("cells", (3,)), ("stride", 0), ("dimensions", 129), ("removed", 500), ("enhancement", -1)],
)
def test_wrong_settings_are_refused_by_name(setting, value):
    with pytest.raises(InputError, match=setting.rstrip("s")):
        FisherVectors(**{setting: value})


@pytest.mark.parametrize(("value", "cause"), [("", "hubness is empty"), ("-1", "hubness cannot be negative$")])
def test_a_wrong_value_in_a_config_is_an_input_error_in_python(value, cause, tmp_path):
    config = tmp_path / "own.yaml"
    config.write_text(f"model:\n  class_path: kinverify.methods.FisherVectors\n  init_args:\n    hubness: {value}\n")
    with pytest.raises(InputError, match=cause):
        kinverify.fit(config, tmp_path)


@pytest.mark.parametrize(("enhancement", "stride"), [(0, 8), (1, 8), (0, 5)])
def test_shortcuts_give_the_vectors_of_the_plain_way(enhancement, stride, kinfacew):
    data = kinverify.load_dataset(kinfacew, relation="FS")
    method = FisherVectors(stride=stride, components=4, enhancement=enhancement, flow=False)
    model = kinverify.fit(method, data)
    encoder, faces = model.scorer.encoder, DescribedFaces.of(data, method, model.device).descriptors
    gray, pairs = faces.view(-1, 1, 64, 64), torch.tensor(data.members, device=model.device)
    plain = encoder.reduce(encoder.sift(encoder.views(gray)), encoder.positions)
    torch.testing.assert_close(encoder.local(gray).view_as(plain), plain, atol=1e-4, rtol=0)
    known = KnownVectors(encoder, gray, pairs[:20], encoder(gray, pairs[:20]))
    for images in (gray, gray.flip(0)):
        torch.testing.assert_close(known(images, pairs), encoder(images, pairs), atol=1e-4, rtol=0)
    assert model.scorer.known is None
