"""Fusion at decision level, as in the M-NUAA of Qin et al."""

from functools import cached_property
from typing import TYPE_CHECKING

from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.methods.base import Method, depends_on
from kinverify.methods.described import blank_scorer, fit_scorers, view_shapes
from kinverify.methods.face_files import FaceFiles
from kinverify.methods.stacking import fit_stacks
from kinverify.models.composite import FusedScorer, Shape, pack, unpack

if TYPE_CHECKING:
    from kinverify.training import Stages


class DecisionFusion(Method):
    """Fits each method apart, and combines their out-of-fold scores by logistic regression.

    Args:
        methods: If any of them knows pairs alone, all are fitted on pairs.
    """

    takes_embeddings = False

    def __init__(self, methods: list[Method]) -> None:
        super().__init__()
        require(methods, "methods must list at least one method")
        self.methods, self.parts = nn.ModuleList(methods), tuple(methods)
        self.pairwise = any(method.pairwise for method in methods)
        self.further_negatives = any(method.further_negatives for method in methods)

    @cached_property
    def shapes(self) -> list[Shape]:
        return view_shapes(self, self._describe_views)

    def _describe_views(self, faces: Tensor) -> list[Tensor]:
        return [method.describe(faces) for method in self.parts]

    @depends_on("methods")
    def describe(self, faces: Tensor) -> Tensor:
        return pack(self._describe_views(faces))

    def describe_files(self, files: FaceFiles) -> Tensor:
        return pack([method.describe_files(files) for method in self.parts])

    def scorer(self) -> FusedScorer:
        return FusedScorer([blank_scorer(method) for method in self.parts], self.shapes)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        return self.fit_folds(descriptors, groups, stages)[0]

    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        by_method = [
            fit_scorers(method, view.contiguous(), groups, stages.under(f"method{number}"))
            for number, (method, view) in enumerate(zip(self.parts, unpack(descriptors, self.shapes), strict=True), 1)
        ]
        fused = [FusedScorer(scorers, self.shapes) for scorers in zip(*by_method, strict=True)]
        fit_stacks(fused, descriptors, groups, cost=1.0)
        return [*fused]
