"""Training pairs on the principal axes of their faces, which the metrics learn from."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.methods.base import as_tensors
from kinverify.models.metric import MetricScorer
from kinverify.ops import chunk_slices, principal_coordinates, skew_signs
from kinverify.ops.neighbourhoods import part_count

MOST_PCA_FACES = 2000


@dataclass(frozen=True)
class Pairs:
    """Training pairs of faces that are on their principal axes."""

    points: Tensor  # (F, components), of unit length
    classes: Tensor  # (F,), each face's family
    members: Tensor  # (N, 2)
    labels: Tensor  # (N,)

    @property
    def sides(self) -> Tensor:
        return self.points[self.members.T]

    @property
    def kin(self) -> Tensor:
        return self.members[self.labels == 1]

    def in_parts(self) -> list["Pairs"]:
        """Whole families, dealt out in turn, with the pairs among them. Only thousands of faces make several parts."""
        count = part_count(len(self.points))
        dealt, parts = self.classes.unique(return_inverse=True)[1] % count, []
        for own in (dealt == part for part in range(count) if count > 1):
            places, within = own.cumsum(0) - 1, own[self.members].all(1)
            parts.append(Pairs(self.points[own], self.classes[own], places[self.members[within]], self.labels[within]))
        return [part for part in parts if len(part.kin)] or [self]


def _set_axes(scorer: MetricScorer, centred: Tensor, components: int) -> Tensor:
    """Returns the coordinates of `centred` on them."""
    coordinates, mixtures = principal_coordinates(centred, components)
    signs, lacking = skew_signs(coordinates), components - len(mixtures)
    scorer.axes = pad((mixtures * signs[:, None]).flip(0) @ centred, (0, 0, 0, lacking))
    return pad((coordinates * signs).flip(1), (0, lacking))


def _axes_of_all(scorer: MetricScorer, descriptors: Tensor, faces: Tensor, components: int) -> Tensor:
    own = descriptors.flatten(1).index_select(0, faces)
    scorer.centre = own.mean(0)
    return normalize(_set_axes(scorer, own.sub_(scorer.centre), components), dim=1, eps=1e-6)


def _axes_of_some(scorer: MetricScorer, descriptors: Tensor, faces: Tensor, components: int) -> Tensor:
    parts = [faces[part] for part in chunk_slices(len(faces), 8 * descriptors[0].numel(), faces.device)]
    scorer.centre = torch.stack([descriptors[part].sum(0) for part in parts]).sum(0).flatten() / len(faces)
    drawn = faces[np.linspace(0, len(faces) - 1, MOST_PCA_FACES).astype(int).tolist()]
    _set_axes(scorer, descriptors[drawn].flatten(1).sub_(scorer.centre), components)
    return torch.cat([scorer.coordinates(descriptors[part]) for part in parts])


def project(scorer: MetricScorer, descriptors: Tensor, groups: Groups, components: int) -> Pairs:
    """Give `scorer` the leading principal axes of the faces of `groups`, or zeros where there are too few."""
    require(groups.members.shape[1] == 2, "a metric is fitted on pairs; pass groups.as_pairs()")
    used, places = np.unique(groups.members, return_inverse=True)
    members, labels = as_tensors(replace(groups, members=places.reshape(-1, 2)), descriptors)
    fit_axes = _axes_of_all if len(used) <= MOST_PCA_FACES else _axes_of_some
    points = fit_axes(scorer, descriptors, members.new_tensor(used), components)
    classes = np.empty(len(used), np.int64)
    classes[places.reshape(-1, 2)] = groups.families
    return Pairs(points, members.new_tensor(classes), members, labels)
