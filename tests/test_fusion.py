import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import skimage.color
import torch
from oracles import array

import kinverify
from kinverify.features import LabFilters, LabQuantiles
from kinverify.methods import DescribedFaces, Fusion
from kinverify.methods.whitening import fit_whitening
from kinverify.models.composite import unpack
from kinverify.models.views import ViewScorer


def lab(face):
    return skimage.color.rgb2lab(array(face).transpose(1, 2, 0))


def test_lab_quantiles_equal_numpys(device):
    faces = torch.rand(2, 3, 64, 64, device=device)
    patch = lab(faces[1].view(3, 32, 2, 32, 2).mean((2, 4)))[8:16, 12:20].reshape(-1, 3)
    expected = np.quantile(patch, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0, method="inverted_cdf").T.ravel()
    np.testing.assert_allclose(array(LabQuantiles()(faces))[1, 2 * 7 + 3], expected, atol=0.02)


def test_lab_filters_equal_scipys_cosine_transform(device):
    faces = torch.rand(5, 3, 64, 64, device=device)
    padded = np.pad(lab(faces[4]) * [1, 1.5, 1.5], ((2, 2), (2, 2), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (0, 1))[:16, 8:24]
    frequency = np.add.outer(range(5), range(5))
    kept = (frequency > 0) & (frequency <= np.array([6, 4, 4])[:, None, None])
    responses = (scipy.fft.dctn(windows, axes=(3, 4)) / 4)[:, :, kept]
    expected = np.sqrt(np.concatenate([responses, -responses], -1).clip(0).mean((0, 1)) + 1e-3)
    np.testing.assert_allclose(array(LabFilters().to(device)(faces))[4, 1], expected, rtol=5e-3)


@pytest.mark.parametrize("emphasis", [0, 0.3])
def test_a_view_scores_the_weighted_cosines_under_the_inverse_covariance_of_kin_differences(emphasis, device):
    descriptors = torch.randn(40, 1, 3, 5).add(torch.randn(40, 3, 3, 5)).flatten(0, 1).to(device)
    kin, scorer = torch.arange(120, device=device).view(40, 3), ViewScorer().to(device)
    fit_whitening(scorer, descriptors, kin, shrinkage=0.2, patch_power=2, hubness=0, emphasis=emphasis)

    cosines = []
    for patch in array(descriptors).reshape(40, 3, 3, 5).transpose(2, 1, 0, 3):
        centred = patch - patch.mean(1, keepdims=True)
        differences = np.concatenate(centred[:2] - centred[2])
        covariance = differences.T @ differences
        faces = centred @ scipy.linalg.fractional_matrix_power(
            covariance / covariance.trace() * 5 + 0.2 * np.eye(5), -0.5
        )
        father, mother, child = faces / np.linalg.norm(faces, axis=-1, keepdims=True)
        values, axes = np.linalg.eigh((father + mother).T @ child + child.T @ (father + mother))
        faces = faces @ axes * np.sqrt(1 + emphasis * values.clip(0) / values.clip(0).mean())
        father, mother, child = faces / np.linalg.norm(faces, axis=-1, keepdims=True)
        cosines.append(((father + mother) * child).sum(-1) / 2)
    expected = np.average(cosines, 0, np.mean(cosines, 1) ** 2)
    np.testing.assert_allclose(array(scorer(descriptors, kin)), expected, atol=1e-4)


def test_a_faces_deduction_is_the_spread_of_its_scores_with_other_faces():
    descriptors = (torch.randn(400, 4) @ torch.randn(4, 24)).view(400, 3, 8)
    kin, scorer = torch.arange(400).view(200, 2), ViewScorer()
    fit_whitening(scorer, descriptors, kin, shrinkage=0.2, patch_power=2, hubness=2)
    (parents, deductions), (children, _) = (scorer.embed(descriptors, kin[:, role], role) for role in (0, 1))
    spreads = (parents @ torch.cat([parents, children]).T).square().mean(1).sqrt()
    torch.testing.assert_close(deductions, spreads, rtol=0.05, atol=0)


def test_a_view_of_noise_gets_little_weight_however_well_it_fits_the_training_kin(triples):
    class Noise(torch.nn.Module):
        def forward(self, gray):
            return torch.randn(len(gray), 4, 100, device=gray.device)

    data, method = kinverify.load_dataset(triples), Fusion([LabFilters(), Noise()])
    model = kinverify.fit(method, data)
    descriptors = DescribedFaces.read(data.paths, method, model.device).descriptors
    assert [view.shape[1:] for view in unpack(descriptors, method.shapes)] == [(49, 98), (4, 100)]
    scores = model.scorer.each(descriptors, torch.tensor(data.members, device=model.device))
    real, noise = array(model.scorer.weights * scores.std(0))
    assert abs(noise) < real / 4


@pytest.mark.slow
def test_the_deep_fusion_names_its_backbone_and_is_not_called_image_restricted(triples):
    result = kinverify.evaluate("fusion-deep", triples)
    assert result.auc > 0.75
    assert result.summary["method"] == "fusion-deep"
    assert "backbone vit_small_patch14_dinov2" in result.summary["protocol"]
    assert "restricted" not in result.summary["protocol"]
