"""The objectives and closed forms of the metric-learning baselines. Vectors are rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, embedding, pad, softplus

from kinverify.ops.decompositions import eigh
from kinverify.ops.hardware import chunk_slices, column_products, row_products
from kinverify.ops.inheritable import stranger_distances
from kinverify.ops.neighbourhoods import neighbourhoods
from kinverify.ops.parallel import map_chunks

# Given some anchors and minus their squared distances to all points, each row up to a constant: the loss of those
# anchors, and its derivative in each of those values. Every row of the derivative must sum to zero.
AnchorLoss = Callable[[slice, Tensor], tuple[Tensor, Tensor]]


def repulsion_matrix(parents: Tensor, children: Tensor, families: Tensor, metric: Tensor, neighbours: int) -> Tensor:
    """NRML's `H1 + H2 - H3` for kin pairs `(M, D)`, with the neighbours found after the map `metric (K, D)`."""
    near_parents, near_children = (
        side[_nearest(side @ metric.T, families, neighbours)] for side in (parents, children)
    )
    return (
        _second_moment(parents[:, None] - near_children)
        + _second_moment(near_parents - children[:, None])
        - _second_moment(parents - children)
    )


def _nearest(points: Tensor, families: Tensor, count: int) -> Tensor:
    """`(M, count)`: each point's nearest strangers in its neighbourhood."""
    parts = neighbourhoods(points)
    count = max(1, min(count, min(map(len, parts)) - 1))
    nearest = families.new_empty(len(points), count)
    for rows in parts:
        nearest[rows] = rows[stranger_distances(points[rows], families[rows]).topk(count, largest=False).indices]
    return nearest


def _second_moment(differences: Tensor) -> Tensor:
    rows = differences.flatten(0, -2)
    return column_products(rows, rows) / len(rows)


def side_information_axes(kin: Tensor, others: Tensor, count: int, energy: float) -> Tensor:
    """SILD: the `count` axes along which the differences `others (N, D)` most exceed those of `kin (M, D)`.

    The kin's scatter is trusted on the leading axes that hold the share `energy` of it, and is flat beyond them.
    """
    variances, axes = eigh(_second_moment(kin))
    weak = (variances.cumsum(0) <= (1 - energy) * variances.sum()).sum().clamp(max=len(variances) - 1)
    whitening = axes * variances.clamp(min=variances[weak].clamp(min=1e-8)).rsqrt()
    return (whitening @ eigh(_second_moment(others @ whitening))[1][:, -count:]).T


def itml_loss(metric: Tensor, differences: Tensor, labels: Tensor, bounds: Tensor, gamma: float) -> Tensor:
    """The LogDet divergence of `metric' metric` from the identity, plus `gamma` times that of the slack from `bounds`.

    A kin pair's squared distance should be at most its bound and any other pair's at least, so the best slack is known.
    """
    ratios = (differences @ metric.T).square().sum(1).clamp(min=1e-12) / bounds
    slack = torch.where(labels == 1, ratios.clamp(min=1), ratios.clamp(max=1))
    divergence = metric.square().sum() - 2 * torch.linalg.slogdet(metric)[1] - len(metric)
    return divergence + gamma * (slack - slack.log() - 1).sum()


def csml_loss(metric: Tensor, parents: Tensor, children: Tensor, labels: Tensor, beta: float) -> Tensor:
    """Minus the objective of CSML: the cosines of kin, less those of the others, less the way from the identity."""
    cosines = cosine_similarity(parents @ metric.T, children @ metric.T)
    signs = labels - (1 - labels) * labels.sum() / (1 - labels).sum()
    return beta * (metric - torch.eye(len(metric), device=metric.device)).square().sum() - signs @ cosines


def ddml_loss(parents: Tensor, children: Tensor, labels: Tensor, tau: float, sharpness: float) -> Tensor:
    """DDML's smooth hinge, which wants squared distances under `tau - 1` for kin and over `tau + 1` for the others."""
    return softplus(1 - (2 * labels - 1) * (tau - (parents - children).square().sum(1)), sharpness).sum() / 2


def classmates(classes: Tensor) -> Tensor:
    """`(N, largest class)`: for each point, all those of its class, and then itself again to fill the row."""
    ordered, order = classes.sort(stable=True)
    starts, ends = (torch.searchsorted(ordered, classes, right=right)[:, None] for right in (False, True))
    places = starts + torch.arange(int((ends - starts).max()), device=classes.device)
    own = torch.arange(len(classes), device=classes.device)[:, None]
    return torch.where(places < ends, order[places.clamp(max=len(classes) - 1)], own)


def nca_loss(points: Tensor, mates: Tensor, share: float = 1.0) -> Tensor:
    """Minus the expected number of `points (N, D)` whose softmax neighbour is among their `classmates`.

    If the points are only a `share` of all, each stranger stands for several.
    """

    def of_anchors(part: slice, closeness: Tensor) -> tuple[Tensor, Tensor]:
        closeness.diagonal(part.start).fill_(-torch.inf)
        closeness.scatter_(1, mates[part], closeness.gather(1, mates[part]) + math.log(share))
        # The floor keeps the chances of far points from being denormal numbers, which are slow to multiply.
        picks = closeness.sub_(closeness.amax(1, keepdim=True)).clamp_(min=-30).mul_(1 / math.log(2)).exp2_()
        totals = picks.sum(1, keepdim=True)
        right = picks.gather(1, mates[part]) / totals
        chances = right.sum(1, keepdim=True)
        return -chances.sum(), picks.mul_(chances / totals).scatter_add_(1, mates[part], -right)

    return _over_all_points(points, torch.arange(len(points), device=points.device), of_anchors)


def lmnn_loss(points: Tensor, mates: Tensor, anchors: Tensor, targets: Tensor, push: float) -> Tensor:
    """Pulls each anchor's target in, and pushes all but its `classmates` a unit of squared distance beyond that."""

    def of_anchors(part: slice, closeness: Tensor) -> tuple[Tensor, Tensor]:
        target = targets[part, None]
        intrusions = closeness.add_(1 - closeness.gather(1, target)).relu_().scatter_(1, mates[anchors[part]], 0)
        total, active = intrusions.sum(), intrusions.sign_()
        return total, active.scatter_(1, target, -active.sum(1, keepdim=True))

    pull = (_rows(points, anchors) - _rows(points, targets)).square().sum()
    return (1 - push) * pull + push * _over_all_points(points, anchors, of_anchors)


def _over_all_points(points: Tensor, anchors: Tensor, of_anchors: AnchorLoss) -> Tensor:
    """The sum over chunks of anchors, with its gradient attached. Autograd would keep every distance in memory."""
    with torch.no_grad():
        dim = points.shape[1]
        filling = 0, -(dim + 1) % 8  # products of an odd width take up to twice as long
        planes = pad(torch.cat([2 * points, -points.square().sum(1, keepdim=True)], 1), filling)
        lifted, columns = pad(pad(points[anchors], (0, 1), value=1), filling), planes.T.contiguous()

        def work(part: slice) -> tuple[Tensor, Tensor, Tensor]:
            loss, slope = of_anchors(part, row_products(lifted[part], planes))
            return loss, row_products(slope, columns)[:, :dim], column_products(slope, lifted[part])

        parts = chunk_slices(len(anchors), 4 * len(points), points.device)
        losses, by_anchor, by_plane = zip(*map_chunks(work, parts, points.device), strict=True)
        of_planes = torch.stack(by_plane).sum(0)
        gradient = 2 * (of_planes[:, :dim] - of_planes[:, dim, None] * points)
    zeros = points - points.detach()
    return torch.stack(losses).sum() + (zeros * gradient).sum() + (_rows(zeros, anchors) * torch.cat(by_anchor)).sum()


def _rows(points: Tensor, indices: Tensor) -> Tensor:
    """`points[indices]`, whose own backward pass adds in an order that changes from run to run."""
    return embedding(indices, points)
