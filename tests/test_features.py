import numpy as np
import pytest
import torch
from kornia.feature import DenseSIFTDescriptor
from oracles import array
from skimage import color, data

from kinverify import InputError
from kinverify.features import HOG, PatchSIFT, mean_chroma


@pytest.fixture
def faces():
    photograph = torch.tensor(color.rgb2gray(data.astronaut())[50:178:2, 160:288:2], dtype=torch.float32)
    return torch.cat([photograph[None, None], torch.rand(30, 1, 64, 64)])


def test_equals_kornias_dense_descriptor_on_the_papers_grid(faces, device):
    expected = DenseSIFTDescriptor(stride=8, padding=6)(faces)[..., 1:8, 1:8].flatten(2).mT
    # Squares are compared because the root magnifies rounding in empty bins.
    torch.testing.assert_close(PatchSIFT()(faces.to(device)).cpu() ** 2, expected**2, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("cell", "side"), [(4, 7), (6, 6), (8, 5)])
def test_overlapping_cells_equal_a_plain_loop(faces, cell, side):
    votes = array(DenseSIFTDescriptor().get_gradient_histograms(faces[:1]))[0]
    pixels, expected = np.arange(64) + 0.5, []
    for top, left in np.ndindex(side, side):
        histogram = np.zeros((8, 4, 4))
        for row, column in np.ndindex(4, 4):
            down = np.maximum(0, cell - np.abs(pixels - 8 * top - cell * (row + 0.5)))
            across = np.maximum(0, cell - np.abs(pixels - 8 * left - cell * (column + 0.5)))
            histogram[:, row, column] = (votes * np.outer(down, across)).sum((1, 2))
        expected.append(histogram.ravel() / histogram.sum())
    np.testing.assert_allclose(array(PatchSIFT(cell, overlap=True, clip=1)(faces[:1]))[0] ** 2, expected, atol=1e-5)


def test_a_shift_by_one_stride_moves_the_descriptors_by_one_patch(faces):
    before, after = (PatchSIFT()(image).view(-1, 7, 7, 128) for image in (faces, faces.roll(8, dims=3)))
    torch.testing.assert_close(after[:, :, 2:6], before[:, :, 1:5])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_flat_face_gives_next_to_nothing(dtype):
    assert (PatchSIFT()(torch.full((2, 1, 64, 64), 0.1, dtype=dtype)) < 1.1e-5).all()


@pytest.mark.parametrize("faces", [torch.zeros(1, 1, 64, 64, dtype=torch.uint8), torch.zeros(1, 3, 64, 64)])
def test_other_inputs_are_refused(faces):
    with pytest.raises(InputError, match=r"\(B, 1, 64, 64\)"):
        PatchSIFT()(faces)


def test_mean_chroma_equals_scikit_images():
    rgb = torch.rand(3, 3, 8, 8)
    expected = color.rgb2lab(array(rgb), channel_axis=1)[:, 1:].mean((2, 3))
    np.testing.assert_allclose(array(mean_chroma(rgb)), expected, atol=0.02)


@pytest.mark.parametrize(("cell", "stride"), [(4, 8), (2, 3), (8, 8), (4, 5)])
@pytest.mark.parametrize("overlap", [False, True])
def test_the_mirrors_share_equals_describing_the_mirrored_face(cell, stride, overlap, device):
    sift, gray = PatchSIFT(cell, stride, overlap).to(device), torch.rand(2, 1, 64, 64, device=device)
    torch.testing.assert_close(sift.mixed_with_mirror(gray, 0.3), 0.7 * sift(gray) + 0.3 * sift(gray.flip(-1)))


@pytest.mark.parametrize("descriptor", [PatchSIFT(), PatchSIFT(overlap=True, clip=1), HOG()], ids=str)
def test_gradient_is_finite_on_flat_patches(descriptor, faces, device):
    gray = faces[:3].to(device, copy=True)
    gray[0, :, :24], gray[1] = 1, 0.5
    expected = descriptor(gray)
    values = descriptor(gray.requires_grad_())
    (values * torch.rand_like(values)).sum().backward()
    torch.testing.assert_close(values, expected)
    assert gray.grad.isfinite().all()
    assert gray.grad[0].abs().max() > 0


def test_gradient_equals_finite_differences():
    gray = torch.rand(1, 1, 64, 64, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(PatchSIFT(overlap=True, clip=1), gray, eps=1e-8, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_the_float32_descriptors(dtype, faces, device):
    gray = faces[:3].to(device, dtype)
    gray[1] = 0.5
    expected = PatchSIFT()(gray.float())
    with torch.autocast(device.type, dtype):
        torch.testing.assert_close(PatchSIFT()(gray.float()), expected)
        values = PatchSIFT().to(device, dtype)(gray.requires_grad_())
    torch.testing.assert_close(values, expected)
    values.mean().backward()
    assert gray.grad.isfinite().all()
