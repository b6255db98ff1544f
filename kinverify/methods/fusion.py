"""`fusion` and `fusion-deep`: several views of a face, each whitened by how kin differ, and a stack of their scores."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from kornia.color import rgb_to_grayscale
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.features import Backbone, LabFilters, LabQuantiles, LearntDescriptor, PatchSIFT, Precomputed
from kinverify.features.patches import FACE_SIZE, describe_with, mix_mirrored, resized, with_mirrored
from kinverify.methods.base import Method, WeightedPatch, depends_on, with_settings
from kinverify.methods.described import view_shapes
from kinverify.methods.face_files import FaceFiles
from kinverify.methods.stacking import fit_stacks
from kinverify.methods.whitening import fit_whitening
from kinverify.models.composite import FusedScorer, Shape, pack, unpack
from kinverify.models.views import ViewScorer, on_axes
from kinverify.ops.decompositions import eigh
from kinverify.ops.hardware import column_products

if TYPE_CHECKING:
    from kinverify.training import Stages

USUAL_LENGTH = 128
LONGEST_SUMMARY = 512
PCA_BLOCKS = 20_000
STACK_COST = 0.1


class Fusion(Method):
    """Scores each view by the cosines of its whitened patches, and stacks the views' out-of-fold scores.

    Args:
        views: Descriptors of 64 x 64 faces. Null is SIFT, Lab quantiles and Lab filters; an empty list is none.
        backbone: A network, each of whose layers and summaries is a further view.
        mirror: The share of each of `views` that comes from the mirrored face.
        components: Longer patches keep this many principal components. A view of one block keeps 512.
        shrinkage: The identity added to the covariance of kin differences, in units of its mean variance, for a
            patch of 128 values. It grows in proportion to the length.
        emphasis: How far the axes that kin share are lengthened, in the backbone's last layer and last summary.
        patch_power: A patch's weight is its mean cosine between kin, to this power.
        hubness: How many standard deviations of the faces' similarity to strangers are taken off their score.
        max_kin: The most kin samples, drawn at random, that a whitening is learnt from.
    """

    def __init__(
        self,
        views: list[nn.Module] | None = None,
        backbone: Backbone | Precomputed | None = None,
        mirror: float = 0.33,
        components: int = 128,
        shrinkage: float = 0.2,
        emphasis: float = 0.3,
        patch_power: float = 2.0,
        hubness: float = 2.0,
        max_kin: int = 4000,
    ) -> None:
        super().__init__()
        views = [PatchSIFT(overlap=True, clip=1), LabQuantiles(), LabFilters()] if views is None else views
        require(views or backbone is not None, "a fusion needs at least one view or a backbone")
        require(
            not any(isinstance(view, LearntDescriptor | Backbone) for view in views),
            "views takes fixed descriptors; give a network as backbone, and a learnt descriptor to DecisionFusion",
        )
        require(0 <= mirror <= 1, "mirror must lie from 0 to 1")
        require(min(components, shrinkage, max_kin) > 0, "components, shrinkage and max_kin must be above 0")
        require(min(emphasis, patch_power, hubness) >= 0, "emphasis, patch_power and hubness cannot be negative")
        self.views, self.backbone, self.mirror = nn.ModuleList(views), backbone, mirror
        self.components, self.shrinkage, self.emphasis = components, shrinkage, emphasis
        self.patch_power, self.hubness, self.max_kin = patch_power, hubness, max_kin

    @cached_property
    def shapes(self) -> list[Shape]:
        return view_shapes(self.views, self._plain_views) + ([] if self.backbone is None else self.backbone.shapes)

    def _plain_views(self, faces: Tensor) -> list[Tensor]:
        faces = resized(faces, FACE_SIZE)
        both = with_mirrored(faces)
        return [
            view.mixed_with_mirror(rgb_to_grayscale(faces), self.mirror)
            if type(view) is PatchSIFT
            else mix_mirrored(describe_with(view, both), self.mirror)
            for view in self.views
        ]

    @depends_on("views", "backbone", "mirror")
    def describe(self, faces: Tensor) -> Tensor:
        if isinstance(self.backbone, Precomputed):
            return self.backbone(faces)
        return pack(self._plain_views(faces) + ([] if self.backbone is None else self.backbone.views(faces)))

    def describe_files(self, files: FaceFiles) -> Tensor:
        if not isinstance(self.backbone, Backbone):
            return super().describe_files(files)
        deep = files.through(self.backbone)
        return pack([files.described(lambda faces: pack(self._plain_views(faces))), *deep] if self.views else deep)

    def for_embeddings(self, blocks: int, dim: int) -> Method:
        return with_settings(self, views=[], backbone=Precomputed(blocks, dim))

    def describe_embeddings(self, embeddings: Tensor) -> Tensor:
        return pack([embeddings])

    def scorer(self) -> nn.Module:
        return self._blank()

    def _blank(self) -> FusedScorer:
        return FusedScorer([ViewScorer() for _ in self.shapes], self.shapes)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        return self.fit_folds(descriptors, groups, stages)[0]

    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        return [*self._fit_views(descriptors, groups)[0]]

    @torch.no_grad()
    def _fit_views(self, descriptors: Tensor, groups: Groups) -> tuple[list[FusedScorer], Tensor]:
        """A scorer for each training mask, and the views' out-of-fold scores."""
        kin = np.flatnonzero(groups.labels)
        kin = kin[torch.randperm(len(kin), device="cpu").numpy()]
        drawn = [groups.members[kin[mask[kin]][: self.max_kin]] for mask in groups.training_masks()]
        fused, emphasised = [self._blank() for _ in drawn], self._emphasised()
        for number, view in enumerate(unpack(descriptors, self.shapes)):
            axes = self._principal_axes(view, np.unique(groups.members))  # the masks share these, which see no label
            view = on_axes(view, axes)
            shrinkage, emphasis = self.shrinkage * view.shape[-1] / USUAL_LENGTH, self.emphasis * (number in emphasised)
            for each, members in zip(fused, drawn, strict=True):
                scorer, rows = each.scorers[number], torch.tensor(members, device=view.device)
                assert isinstance(scorer, ViewScorer)
                fit_whitening(scorer, view, rows, shrinkage, self.patch_power, self.hubness, emphasis)
                scorer.axes = axes
        return fused, fit_stacks(fused, descriptors, groups, STACK_COST)

    def _emphasised(self) -> set[int]:
        """In earlier layers and plain descriptors, what kin share most is their photograph."""
        if self.backbone is None:
            return set()
        last = len(self.shapes) - 1
        return {last, last - len(getattr(self.backbone, "summaries", ()))} - set(range(len(self.views)))

    def _principal_axes(self, view: Tensor, faces: np.ndarray) -> Tensor:
        """One set for all the blocks, each about its own mean. It is empty if they are short enough already."""
        _, blocks, dim = view.shape
        count = self.components if blocks > 1 else LONGEST_SUMMARY
        if dim <= count:
            return view.new_empty(0)
        drawn = view[faces[torch.randperm(len(faces), device="cpu")[: max(100, PCA_BLOCKS // blocks)].numpy()]]
        samples = (drawn - drawn.mean(0)).flatten(0, 1)
        return eigh(column_products(samples, samples))[1].T[-count:].contiguous()

    def weighted_patches(self, scorer: nn.Module) -> list[WeightedPatch]:
        """Those of the first view."""
        first = next(module for module in scorer.modules() if isinstance(module, ViewScorer))
        weights = (first.patch_weights / first.patch_weights.max()).tolist()
        boxes = getattr(self.views[0], "boxes", []) if self.views else []
        return [(x, y, size, weight) for (x, y, size), weight in zip(boxes, weights, strict=False)]
