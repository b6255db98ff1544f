"""SIFT flow (Liu, Yuen and Torralba, 2011): its energy, the flow that minimises it, and the warp."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from kinverify.errors import require
from kinverify.ops.hardware import chunk_slices, large_empty
from kinverify.ops.parallel import map_chunks
from kinverify.ops.propagation import irregularity, propagate

# Liu's values for descriptors in 0..255, divided by 255.
ALPHA, D, ETA = 2.0, 40.0, 0.005

TOP_SIDE = 12
TOP_RADIUS, MIDDLE_RADIUS, FINEST_RADIUS = 4, 2, 1
COARSE_STIFFENING = 1.5  # alpha's growth a level: what a coarse level bends wrongly, a narrow window cannot undo
SAMPLES_A_SIDE = 6


def warp(image: Tensor, flow: Tensor) -> Tensor:
    """`image (B, C, H, W)` read at each pixel plus its whole-pixel `flow`, and at the border where that is outside.

    With `flow = sift_flow(first, second)`, this aligns `second` with `first`.
    """
    _check_flow(image, flow)
    places, _ = _targets(*flow.round().long().unbind(1))
    return image.flatten(2).gather(2, places.flatten(1)[:, None].expand(-1, image.shape[1], -1)).view(image.shape)


def match_costs(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """The energy's data term `(B, H, W)`: each match's L1 distance, truncated at t. Leaving the image costs t."""
    _check_pair(first, second)
    _check_flow(first, flow)
    distances = first.new_empty(flow[:, 0].shape)
    for part in chunk_slices(len(first), 16 * first.shape[1:].numel(), first.device):
        distances[part] = warp(second[part], flow[part]).sub_(first[part]).abs_().sum(1)
    _, inside = _targets(*flow.round().long().unbind(1))
    return _truncated(distances, inside, _typical_distance(first.permute(0, 2, 3, 1), second.permute(0, 2, 3, 1)))


def flow_energy(
    first: Tensor, second: Tensor, flow: Tensor, alpha: float = ALPHA, d: float = D, eta: float = ETA
) -> Tensor:
    """`(B,)`: the match costs, plus `eta (|u| + |v|)`, plus `min(alpha |gap|, d)` between neighbours in u and in v."""
    matches = match_costs(first, second, flow).sum((1, 2))
    return matches + irregularity(flow.permute(2, 1, 3, 0).to(matches.dtype), eta, alpha, d)


@torch.no_grad()
def sift_flow(
    first: Tensor, second: Tensor, alpha: float = ALPHA, d: float = D, eta: float = ETA, rounds: int = 4
) -> Tensor:
    """The flow `(B, 2, H, W)` in whole pixels, x then y, for which `first[p]` matches `second[p + flow[p]]`.

    It minimises `flow_energy` by belief propagation from coarse to fine, and reaches a third of the image's longer side
    or more. A pair's flow does not depend on the rest of its batch.

    Args:
        first: Descriptors `(B, C, H, W)`, none longer than 1.
        second: The same.
        alpha: The price of a pixel's difference between neighbours' flows.
        d: The cap on that price.
        eta: The price of a pixel's displacement.
        rounds: How often each level sweeps its rows and columns. The coarsest does twice as many.

    Example:
        >>> first = torch.nn.functional.normalize(torch.rand(1, 128, 32, 32) ** 4, dim=1)
        >>> sift_flow(first, first.roll((2, -3), dims=(2, 3)))[0, :, 16, 16]
        tensor([-3.,  2.])
    """
    _check_pair(first, second)
    require(min(alpha, d, eta) >= 0 and rounds >= 1, "alpha, d and eta must be 0 or more, and rounds 1 or more")
    batch, channels, height, width = first.shape
    flow = first.new_empty(batch, 2, height, width, dtype=torch.promote_types(first.dtype, torch.float32))
    # Distances are taken in 16-bit integers, at the largest scale at which none can overflow.
    scale = (2**15 - 1 - channels) / (2.1 * math.sqrt(channels))

    def solve(part: slice) -> None:
        levels = list(zip(_pyramid(first[part], scale), _pyramid(second[part], scale), strict=True))
        pairs, rows, columns, _ = levels[-1][0].shape
        field = flow.new_zeros(rows, 2, columns, pairs, dtype=torch.float32)
        for level, (source, target) in reversed(list(enumerate(levels))):
            top = level == len(levels) - 1
            radius = TOP_RADIUS if top else MIDDLE_RADIUS if level else FINEST_RADIUS
            centres = field if top else _doubled(field, *source.shape[1:3])
            costs = _window_costs(source, target, centres, radius).div_(scale)
            slope, cap = alpha * COARSE_STIFFENING**level, d / 2**level
            field = propagate(costs, centres, eta, slope, cap, 2 * rounds if top else rounds)
        flow[part] = field.permute(3, 1, 0, 2)

    map_chunks(solve, flow_chunks(batch, height * width, first.device), first.device)
    return flow


def flow_chunks(pairs: int, pixels: int, device: torch.device) -> list[slice]:
    """Sweeps are many small steps, which need many pairs at once: a chunk takes some 100 MB on a CPU, 2 GB on a GPU."""
    return chunk_slices(pairs, (200 if device.type == "cpu" else 700) * pixels, device)


def _check_pair(first: Tensor, second: Tensor) -> None:
    require(
        first.ndim == 4 and first.shape == second.shape and all(first.shape[1:]),
        f"SIFT flow takes two batches of one shape (B, C, H, W), not {tuple(first.shape)} and {tuple(second.shape)}",
    )
    require(first.is_floating_point() and second.is_floating_point(), "SIFT flow takes floating-point descriptors")


def _check_flow(image: Tensor, flow: Tensor) -> None:
    require(
        image.ndim == 4 and flow.shape == (len(image), 2, *image.shape[2:]),
        f"images (B, C, H, W) need a flow (B, 2, H, W), but these are {tuple(image.shape)} and {tuple(flow.shape)}",
    )


def _targets(across: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
    """For displacements `(..., B, H, W)`: the nearest pixel's index in its image, and whether it is inside."""
    height, width = across.shape[-2:]
    row, column = (torch.arange(size, device=across.device, dtype=across.dtype) for size in (height, width))
    x, y = across + column, down + row[:, None]
    near_x, near_y = x.clamp(0, width - 1), y.clamp(0, height - 1)
    return near_y * width + near_x, (x == near_x) & (y == near_y)


def _truncated(distances: Tensor, inside: Tensor, truncation: Tensor) -> Tensor:
    """The data term: `distances (..., B, H, W)` capped at `truncation (B,)`, which is also the cost outside."""
    return torch.where(inside, distances.minimum(truncation[:, None, None]), truncation[:, None, None])


def _typical_distance(first: Tensor, second: Tensor) -> Tensor:
    """t, for descriptors `(B, H, W, C)`: the median distance between all the points of a coarse grid in each.

    Zeros are left out, so that a mostly blank image does not make every match free.
    """
    rows, columns = (slice(step // 2, None, step) for step in (-(-side // SAMPLES_A_SIDE) for side in first.shape[1:3]))
    first, second = (each[:, rows, columns].flatten(1, 2) for each in (first, second))
    distances = first.new_empty(len(first), first.shape[1] ** 2, dtype=torch.float32)
    for part in chunk_slices(len(first), 32 * distances.shape[1] * first.shape[2], first.device):
        distances[part] = (first[part, :, None] - second[part, None]).abs_().sum(-1, dtype=first.dtype).flatten(1)
    zeros = (distances == 0).sum(1, keepdim=True)
    return distances.sort(1).values.gather(1, (distances.shape[1] + zeros - 1) // 2)[:, 0]


def _pyramid(descriptors: Tensor, scale: float) -> list[Tensor]:
    """Integer descriptors `(B, H, W, C)`, from the full size down to the top level, each half the size of the last."""
    batch, channels, *sides = descriptors.shape
    count = 1 + max(0, math.ceil(math.log2(max(sides) / TOP_SIDE)))
    shapes = [(batch, *(-(-side // 2**level) for side in sides), channels) for level in range(count)]
    levels = [large_empty(shape, descriptors, torch.int16) for shape in shapes]
    for part in chunk_slices(batch, 32 * descriptors[0].numel(), descriptors.device):
        # torch has a fast path for transposing a matrix, and none for moving one of four dimensions.
        pixels = descriptors[part].transpose(0, 1).flatten(1).T.contiguous().float() * scale
        require(
            torch.linalg.vector_norm(pixels, dim=1).max() <= 1.05 * scale,
            "SIFT flow takes finite descriptors no longer than 1; normalise them along dimension 1",
        )
        image = pixels.view(-1, *sides, channels).permute(0, 3, 1, 2)
        for index, level in enumerate(levels):
            image = avg_pool2d(image, [min(2, side) for side in image.shape[2:]], ceil_mode=True) if index else image
            level[part] = image.round_().permute(0, 2, 3, 1)
    return levels


def _doubled(field: Tensor, height: int, width: int) -> Tensor:
    """A flow `(h, 2, w, B)` at the next finer level."""
    rows, columns = (torch.arange(size, device=field.device) // 2 for size in (height, width))
    return (2 * field).index_select(0, rows).index_select(2, columns)


def _window_costs(first: Tensor, second: Tensor, centres: Tensor, radius: int) -> Tensor:
    """The data term `(H, y label, x label, W, B)` in a window around `centres (H, 2, W, B)`."""
    steps = torch.arange(-radius, radius + 1, device=first.device, dtype=torch.int32)
    across, down = centres.permute(1, 3, 0, 2).int().contiguous()
    places, inside = _targets(across + steps.view(-1, 1, 1, 1), down + steps.view(-1, 1, 1, 1, 1))
    places += first.shape[1:3].numel() * torch.arange(len(first), device=first.device, dtype=torch.int32)[:, None, None]
    places, sources, targets = places.flatten(0, 1).flatten(1), first.flatten(0, 2), second.flatten(0, 2)
    distances = first.new_empty(places.shape)
    for part in chunk_slices(len(sources), 32 * len(places) * first.shape[-1], first.device):
        matches = targets.index_select(0, places[:, part].flatten()).unflatten(0, (len(places), -1))
        distances[:, part] = matches.sub_(sources[part]).abs_().sum(-1, dtype=matches.dtype)
    costs = _truncated(distances.view(inside.shape), inside, _typical_distance(first, second).to(distances.dtype))
    return costs.permute(3, 0, 1, 4, 2).to(torch.float32, memory_format=torch.contiguous_format)
