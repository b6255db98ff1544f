"""Neighbourhood repulsed metric learning (Lu et al., 2014), on one view of a face and on several."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.features import HOG, LBP, PatchSIFT, ThreePatchLBP
from kinverify.features.patches import describe_with
from kinverify.methods.base import Method, depends_on
from kinverify.methods.described import behind, blank_encoder, encode, view_shapes
from kinverify.methods.face_files import FaceFiles
from kinverify.methods.metric import MetricLearner
from kinverify.methods.projection import Pairs, project
from kinverify.models.composite import FusedScorer, Shape, pack, unpack
from kinverify.models.metric import LinearMap, MetricScorer

if TYPE_CHECKING:
    from kinverify.training import Stages


def _check(components: int, dimensions: int, neighbours: int, rounds: int) -> None:
    require(0 < dimensions <= components, f"dimensions must lie from 1 to components, {components}")
    require(neighbours > 0 and rounds > 0, "neighbours and rounds must be above 0")


def _repel(views: Sequence[Pairs], method: "NRML | MultiviewNRML", stages: "Stages") -> tuple[LinearMap, Tensor]:
    """The metric that all views share, and each view's weight."""
    from kinverify.training import RepulsionSolver

    kin = views[0].kin
    parents, children = torch.stack([view.points[kin.T] for view in views], 1)
    families = views[0].classes[kin[:, 0]]
    solver = RepulsionSolver(parents, children, families, method.neighbours, method.dimensions, method.rounds)
    stages.solve(solver, "metric")
    return LinearMap().assign(solver.model["metric"].data), solver.model["weights"].data


class NRML(MetricLearner):
    """Keeps the axes on which kin are nearer to each other than to each other's neighbours. It scores by the cosine.

    Args:
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        components: How many principal components are kept.
        dimensions: How many axes the metric keeps of them.
        neighbours: How many neighbours each face has, k.
        rounds: How often the neighbours are found again, T.
    """

    cosine = further_negatives = True

    def __init__(
        self,
        descriptor: nn.Module | None = None,
        components: int = 200,
        dimensions: int = 100,
        neighbours: int = 5,
        rounds: int = 3,
    ) -> None:
        super().__init__(descriptor, components)
        _check(components, dimensions, neighbours, rounds)
        self.dimensions, self.neighbours, self.rounds = dimensions, neighbours, rounds

    def learn(self, pairs: Pairs, stages: "Stages") -> nn.Module:
        return _repel([pairs], self, stages)[0]


class MultiviewNRML(Method):
    """MNRML: one metric for the principal components of several descriptors, and a weight for each one's cosine.

    Args:
        views: The descriptors. Null is SIFT, LBP, three-patch LBP and HOG.
        components: How many principal components of each are kept.
        dimensions: How many axes the metric keeps of them.
        neighbours: How many neighbours each face has, k.
        rounds: How often the neighbours are found again, T.
    """

    pairwise = further_negatives = True
    takes_embeddings = False

    def __init__(
        self,
        views: list[nn.Module] | None = None,
        components: int = 200,
        dimensions: int = 100,
        neighbours: int = 5,
        rounds: int = 3,
    ) -> None:
        super().__init__()
        _check(components, dimensions, neighbours, rounds)
        require(views is None or views, "views must list at least one descriptor")
        usual = [PatchSIFT(overlap=True, clip=1), LBP(), ThreePatchLBP(), HOG()]
        self.views = nn.ModuleList(views or usual)
        self.components, self.dimensions, self.neighbours, self.rounds = components, dimensions, neighbours, rounds

    @cached_property
    def shapes(self) -> list[Shape]:
        return view_shapes(self, self._describe_views)

    def _describe_views(self, faces: Tensor) -> list[Tensor]:
        return [describe_with(view, faces) for view in self.views]

    @depends_on("views")
    def describe(self, faces: Tensor) -> Tensor:
        return pack(self._describe_views(faces))

    def describe_files(self, files: FaceFiles) -> Tensor:
        return pack([files.of(view) for view in self.views])

    def scorer(self) -> FusedScorer:
        scorers = [behind(blank_encoder(view), MetricScorer(LinearMap(), cosine=True)) for view in self.views]
        return FusedScorer(scorers, self.shapes)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        encoders, codes = zip(*map(encode, self.views, unpack(descriptors, self.shapes), strict=True), strict=True)
        scorers = [MetricScorer(LinearMap(), cosine=True) for _ in codes]
        views = [project(*each, groups, self.components) for each in zip(scorers, codes, strict=True)]
        metric, weights = _repel(views, self, stages)
        for scorer in scorers:
            scorer.embedding = metric
        fused = FusedScorer(list(map(behind, encoders, scorers, strict=True)), self.shapes)
        fused.weights, fused.intercept = weights, weights.new_zeros(())
        return fused
