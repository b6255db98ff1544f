from itertools import pairwise, product

import numpy as np
import pytest
import torch
from oracles import array
from skimage import color, data
from torch.nn.functional import normalize

import kinverify
from kinverify import InputError, ops
from kinverify.features import DenseSIFT, FlowSimilarity
from kinverify.ops import propagation
from kinverify.reports import flow_picture, flow_to_rgb, sift_to_rgb


@pytest.fixture(scope="module")
def portrait():
    return torch.tensor(color.rgb2gray(data.astronaut()), dtype=torch.float32)[None, None, 20:200, 130:310]


@pytest.fixture(scope="module")
def faces(triples):
    return kinverify.data.read_faces(kinverify.load_dataset(triples).paths[:12]).pixels.float().mean(1, True) / 255


def unit_noise(*shape):
    return normalize(torch.randn(shape), dim=1)


def costs_by_loop(first, second):
    """Every pixel's cost at every other, and t. On up to 6 x 6 pixels, t's grid is the whole image."""
    distances = np.abs(first[:, :, :, None, None] - second[:, None, None]).sum(0)
    positive = np.sort(distances[distances > 0])
    truncation = positive[(len(positive) - 1) // 2]
    return np.minimum(distances, truncation), truncation


def energies_by_loop(first, second, flows, alpha, d, eta):
    """Equation 1 for each of `flows (N, 2, H, W)`."""
    costs, outside = costs_by_loop(first, second)
    height, width = first.shape[1:]
    total = np.zeros(len(flows))
    for y, x in product(range(height), range(width)):
        to_x, to_y = x + flows[:, 0, y, x], y + flows[:, 1, y, x]
        inside = (to_x >= 0) & (to_x < width) & (to_y >= 0) & (to_y < height)
        total += np.where(inside, costs[y, x, to_y % height, to_x % width], outside)
        total += eta * np.abs(flows[:, :, y, x]).sum(1)
        for near_y, near_x in ((y + 1, x), (y, x + 1)):
            if near_y < height and near_x < width:
                total += np.minimum(alpha * np.abs(flows[:, :, y, x] - flows[:, :, near_y, near_x]), d).sum(1)
    return total


@pytest.mark.parametrize(
    ("size", "shift"),
    [((64, 64), (3, -2)), ((64, 64), (-15, 11)), ((47, 61), (-5, 7)), ((12, 10), (2, 1)), ((100, 30), (0, -21))],
)
@pytest.mark.parametrize("kind", ["portrait", "noise"])
def test_a_shifted_image_gives_that_shift(kind, size, shift, portrait, device):
    whole = DenseSIFT()(portrait) if kind == "portrait" else unit_noise(1, 128, 180, 180)
    (height, width), (across, down) = size, shift
    first, second = (whole[..., 40 - y : 40 - y + height, 40 - x : 40 - x + width] for x, y in ((0, 0), shift))
    flow = ops.sift_flow(first.to(device), second.to(device)).cpu()
    stays_inside = (..., slice(max(0, -down), height - max(0, down)), slice(max(0, -across), width - max(0, across)))
    assert (flow[stays_inside] == torch.tensor(shift)[:, None, None]).all()
    assert torch.equal(ops.warp(second, flow)[stays_inside], first[stays_inside])


def test_two_halves_that_move_apart_keep_their_own_flows():
    second = unit_noise(1, 128, 40, 48)
    first = torch.cat([second.roll(3, dims=2)[..., :24], second.roll(-2, dims=2)[..., 24:]], dim=3)
    down = ops.sift_flow(first, second)[0, 1, 4:-4]
    assert (down[:, :22] == -3).all()
    assert (down[:, 26:] == 2).all()


def test_the_energy_equals_a_plain_loop(device):
    first, second = unit_noise(2, 7, 4, 5), unit_noise(2, 7, 4, 5)
    flow = torch.randint(-3, 4, (2, 2, 4, 5))
    expected = [
        energies_by_loop(array(first[n]), array(second[n]), flow[n, None].numpy(), 0.7, 2, 0.1)[0] for n in (0, 1)
    ]
    energy = ops.flow_energy(first.to(device), second.to(device), flow.to(device), alpha=0.7, d=2, eta=0.1)
    np.testing.assert_allclose(array(energy), expected, rtol=1e-5)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 2])
def test_on_a_tiny_grid_the_energy_is_close_to_the_exhaustive_minimum(alpha, device):
    """On 2 x 2 pixels, a displacement beyond 1 leaves the image and gains nothing."""
    first, second = unit_noise(40, 16, 2, 2), unit_noise(40, 16, 2, 2)
    every_flow = np.array(list(product((-1, 0, 1), repeat=8))).reshape(-1, 2, 2, 2)
    found = ops.sift_flow(first.to(device), second.to(device), alpha=alpha, d=3).long().cpu().numpy()
    excess, excess_at_rest = [], []
    for one, other, flow in zip(array(first), array(second), found, strict=True):
        energies = energies_by_loop(one, other, np.concatenate([[flow, 0 * flow], every_flow]), alpha, 3, 0.005)
        excess.append(energies[0] / energies[2:].min() - 1)
        excess_at_rest.append(energies[1] / energies[2:].min() - 1)
    assert np.mean(excess) < min(0.01, np.mean(excess_at_rest) / 3)


def test_messages_equal_a_plain_loops(device):
    height, labels, slope, cap = 6, 5, 0.8, 2.5
    evidence, centres = 4 * torch.rand(height, labels, 2, 3, 2), torch.randint(-3, 4, (height, 2, 3, 2)).float()
    transitions = propagation.transition_costs(centres.to(device), labels, slope, cap)
    swept = array(propagation.sweep(evidence.to(device), transitions))
    for column in product(range(2), range(3), range(2)):
        known, values = array(evidence)[:, :, *column], array(centres)[:, None, *column] + np.arange(labels)
        expected = np.zeros((height, labels))
        for rows in (range(height), range(height - 1, -1, -1)):
            message = np.zeros(labels)
            for sender, receiver in pairwise(rows):
                belief = list(zip(known[sender] + message, values[sender], strict=True))
                message = np.array([min(b + min(slope * abs(u - v), cap) for b, u in belief) for v in values[receiver]])
                expected[receiver] += message
        np.testing.assert_allclose(swept[:, :, *column], expected - expected.min(1, keepdims=True), atol=1e-4)


def test_messages_between_the_layers_equal_a_plain_loops():
    costs, evidence = torch.rand(2, 3, 3, 4, 1), torch.rand(2, 3, 2, 4, 1)
    messages = propagation.across_layers(costs, evidence)
    for row, label, column in product(range(2), range(3), range(4)):
        joint, heard = costs[row, :, :, column, 0], evidence[row, :, :, column, 0]
        assert messages[row, label, 0, column] == min(joint[y, label] + heard[y, 1] for y in range(3))
        assert messages[row, label, 1, column] == min(joint[label, x] + heard[x, 0] for x in range(3))


def test_a_pairs_flow_does_not_depend_on_its_batch(faces, device):
    sift = DenseSIFT()(faces.to(device))
    first, second = sift.repeat(2, 1, 1, 1), torch.cat([sift.roll(1, 0), sift.roll(5, 0)])
    together = ops.sift_flow(first, second)
    assert together.any()
    for pair in (0, 13, 23):
        assert torch.equal(ops.sift_flow(first[pair, None], second[pair, None])[0], together[pair])
    assert ops.flow_energy(first, second, together).mean() < ops.flow_energy(first, second, 0 * together).mean()


@pytest.mark.parametrize("shape", [(2, 8, 1, 1), (2, 8, 1, 30), (1, 8, 27, 2), (0, 8, 4, 4), (1, 128, 33, 17)])
def test_an_image_stays_where_it_is_on_itself(shape):
    for image in (unit_noise(*shape), unit_noise(*shape).half(), torch.zeros(shape)):
        assert torch.equal(ops.sift_flow(image, image), torch.zeros(shape[0], 2, *shape[2:]))


def test_a_small_object_moves_on_a_blank_ground(portrait):
    first = DenseSIFT()(torch.nn.functional.pad(portrait[..., 70:86, 60:76], (24,) * 4))
    assert ops.sift_flow(first, first.roll((2, 3), dims=(2, 3)))[0, :, 32, 32].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image: 255 * image, "no longer than 1"),
        (lambda image: image * torch.nan, "finite"),
        (lambda image: image[..., 1:], "one shape"),
        (lambda image: image.byte(), "floating-point"),
    ],
)
def test_wrong_descriptors_are_refused(change, message):
    image = unit_noise(1, 8, 5, 5)
    with pytest.raises(InputError, match=message):
        ops.sift_flow(image, change(image))


@pytest.mark.parametrize("cell", [1, 3, 4])
def test_dense_sift_equals_a_plain_loop(cell, device):
    gray = torch.rand(1, 1, 11, 14)
    votes = array(kinverify.features.sift.orientation_votes(gray))[0]
    offsets = cell * np.arange(4) - 3 * cell // 2
    descriptors = array(DenseSIFT(cell)(gray.to(device)))[0]
    for y, x in ((0, 0), (5, 7), (10, 3)):
        rows, columns = (
            np.maximum(0, cell - np.abs(np.arange(size) - (centre + offsets)[:, None]))
            for centre, size in ((y, 11), (x, 14))
        )
        expected = np.einsum("oyx,ry,cx->orc", votes, rows, columns).ravel()
        np.testing.assert_allclose(descriptors[:, y, x], expected / np.linalg.norm(expected), atol=1e-5)
    assert not DenseSIFT(cell)(torch.full((1, 1, 9, 9), 0.3)).any()


def test_the_enhancement_favours_the_half_that_two_images_share(portrait):
    first = portrait[..., 40:104, 40:104]
    second = torch.cat([portrait[..., 42:106, 40:72], torch.rand(1, 1, 64, 32)], dim=3)
    weights = ops.enhancement_weights(ops.similarity_maps(DenseSIFT()(first), DenseSIFT()(second)), 1.0)
    assert weights[..., 8:-8, :24].min() > weights[..., 40:].max() >= 1
    torch.testing.assert_close(weights.mean((-2, -1)), torch.full((2, 1), 2.0))


def test_without_the_flow_similarity_is_that_of_the_same_pixel():
    first, second = unit_noise(1, 16, 5, 6), unit_noise(1, 16, 5, 6)
    costs, truncation = costs_by_loop(array(first[0]), array(second[0]))
    expected = 1 - np.einsum("yxyx->yx", costs) / truncation
    np.testing.assert_allclose(array(ops.similarity_maps(first, second, flow=False)[:, 0]), [expected] * 2, atol=1e-5)


def test_remembered_maps_equal_fresh_ones_whatever_the_order(faces, monkeypatch):
    monkeypatch.setattr("kinverify.features.similarity.KEPT_MAPS", 4)
    similarity, sift = FlowSimilarity(), DenseSIFT()(faces)
    for pairs in ([[0, 1], [2, 3]], [[1, 0], [4, 4], [0, 1], [5, 2], [2, 5], [3, 2]], [[2, 3]]):
        pairs = torch.tensor(pairs)
        expected = ops.similarity_maps(sift[pairs[:, 0]], sift[pairs[:, 1]])
        torch.testing.assert_close(similarity(faces, pairs), expected, atol=0.0021, rtol=0)
        assert len(similarity.known) <= 4


def test_the_sift_view_has_the_principal_components_as_its_colour_axes(faces):
    from sklearn.decomposition import PCA

    sift = DenseSIFT()(faces[:2])
    components = PCA(3).fit_transform(array(sift.movedim(1, -1).flatten(0, 2)))
    red, green, blue = array(sift_to_rgb(sift).movedim(1, 0).flatten(1))
    for component, colour in zip(components.T, (red + green + blue, red - green, red + green - 2 * blue), strict=True):
        assert abs(np.corrcoef(component, colour)[0, 1]) > 0.999


def test_a_flows_colours_tell_direction_and_length():
    flow = torch.tensor([[0.0, 4, 2, -4], [0, 0, 0, 0]]).view(1, 2, 1, 4)
    expected = [[1, 1, 1], [1, 0, 0], [1, 0.5, 0.5], [0, 1, 1]]
    np.testing.assert_allclose(array(flow_to_rgb(flow)[0, :, 0].T), expected, atol=1e-5)


def test_the_picture_warps_the_child_onto_the_parent(tmp_path):
    from PIL import Image

    for name, (left, top) in {"parent.png": (190, 80), "child.png": (194, 77)}.items():
        Image.fromarray(data.astronaut()[top : top + 64, left : left + 64]).save(tmp_path / name)
    figure = flow_picture(tmp_path / "parent.png", tmp_path / "child.png")
    shown = {axes.get_title(): axes.images[0].get_array() for axes in figure.axes if axes.images}
    assert len(shown) == 8
    np.testing.assert_array_equal(shown["Child, warped"][8:-8, 8:-8], shown["Parent"][8:-8, 8:-8])
