"""Pictures of what SIFT flow does with two faces. They show the faces, so no run's report holds them."""

import math
from pathlib import Path

import torch
from kornia.color import hsv_to_rgb, rgb_to_grayscale
from matplotlib.figure import Figure
from torch import Tensor

from kinverify.data import read_faces
from kinverify.features import DenseSIFT
from kinverify.ops import enhancement_weights, sift_flow, similarity_maps, warp
from kinverify.ops.decompositions import eigh

# Natural colours' principal axes: brightness, red against green, yellow against blue.
COLOUR_AXES = ((1, 1, 1), (1, -1, 0), (0.5, 0.5, -1))
ARROW_STEP = 6


def sift_to_rgb(descriptors: Tensor) -> Tensor:
    """`(B, C, H, W)` to `(B, 3, H, W)` in [0, 1]: the three leading principal components as those of colour.

    The components are the whole batch's, so like structures have like colours in all its images.
    """
    pixels = descriptors.movedim(1, -1).flatten(0, 2)
    axes = eigh(pixels.T.cov(correction=0))[1].flip(1)[:, :3]
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # an eigenvector's sign is arbitrary
    colours = (pixels - pixels.mean(0)) @ axes @ torch.nn.functional.normalize(pixels.new_tensor(COLOUR_AXES), dim=1)
    colours = 0.5 + colours / (2 * colours.abs().max().clamp(min=1e-6))
    return colours.view(len(descriptors), *descriptors.shape[2:], 3).movedim(-1, 1)


def flow_to_rgb(flow: Tensor) -> Tensor:
    """`(B, 2, H, W)` to `(B, 3, H, W)`: white for no motion, a hue for each direction, full for the longest.

    To the right is red, and downward is yellow-green.
    """
    across, down = flow.float().unbind(1)
    length = torch.hypot(across, down)
    saturation = length / length.amax((1, 2), keepdim=True).clamp(min=1)
    return hsv_to_rgb(torch.stack([torch.atan2(down, across) % math.tau, saturation, torch.ones_like(length)], dim=1))


def flow_picture(parent: str | Path, child: str | Path, enhancement: float = 1.0) -> Figure:
    """Two face files, their SIFT, the flow, the child warped onto the parent, and the weights that `sf-gfvf` gives."""
    faces = read_faces([Path(face).expanduser() for face in (parent, child)]).pixels / 255
    gray = rgb_to_grayscale(faces)
    sift = DenseSIFT()(gray)
    flow, colours = sift_flow(sift[:1], sift[1:]), sift_to_rgb(sift)
    weights = enhancement_weights(similarity_maps(sift[:1], sift[1:])[:, 0], enhancement)

    figure = Figure((9, 4.6), layout="constrained")
    panels = figure.subplots(2, 4)
    for axes, title, image in (
        (panels[0, 0], "Parent", faces[0]),
        (panels[1, 0], "Child", faces[1]),
        (panels[0, 1], "Parent's SIFT", colours[0]),
        (panels[1, 1], "Child's SIFT", colours[1]),
        (panels[0, 2], f"Flow, up to {flow.norm(dim=1).max():.0f} px", flow_to_rgb(flow)[0]),
        (panels[1, 2], "Child, warped", warp(faces[1:], flow)[0]),
    ):
        axes.imshow(image.movedim(0, -1).clamp(0, 1).numpy())
        axes.set_title(title)
    grid = torch.arange(ARROW_STEP // 2, flow.shape[-1], ARROW_STEP).numpy()
    across, down = flow[0].numpy()[:, grid][:, :, grid]
    panels[0, 2].quiver(grid, grid, across, down, angles="xy", scale_units="xy", scale=1, width=0.008)
    for axes, role, face, weight in zip(panels[:, 3], ("Parent", "Child"), gray, weights, strict=True):
        shades = axes.imshow(weight.numpy(), cmap="inferno", vmin=1, vmax=max(float(weights.max()), 1.01))
        axes.imshow(face[0].numpy(), cmap="gray", alpha=0.25)
        axes.set_title(f"{role}'s weights")
    figure.colorbar(shades, ax=panels[:, 3], shrink=0.8)
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[])
    return figure
