"""`fv`, `sf-gfvf` and `fv-plus`: Fisher vectors, after Puthenputhussery, Liu and Liu (2016)."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from kornia.color import rgb_to_grayscale
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from kinverify.data import Groups
from kinverify.data.dataset import Indices, Mask
from kinverify.errors import require
from kinverify.features import FlowSimilarity
from kinverify.methods.base import Method, WeightedPatch, depends_on
from kinverify.models import FisherEncoder, FisherScorer
from kinverify.models.fisher import KnownVectors, as_gray
from kinverify.ops import (
    chunk_slices,
    leading_whitening,
    map_chunks,
    principal_coordinates,
    shrunk_whitening,
    spread_axes,
)
from kinverify.ops.decompositions import eigh

if TYPE_CHECKING:
    from kinverify.training import Stages

VOCABULARY_FACES = 256
SAMPLES_A_COMPONENT = 400
MAP_PATCH = 8  # pixels


class FisherVectors(Method):
    """Fisher vectors of dense SIFT, enhanced by SIFT flow, transformed and whitened. The defaults are SF-GFVF.

    Args:
        cells: A cell width in pixels for each scale of SIFT.
        stride: Pixels between descriptors.
        mirror: The share of a Fisher vector that comes from the mirrored face.
        dimensions: How many principal components of SIFT are kept.
        components: How many Gaussians the vocabulary has.
        enhancement: The mean weight added where the faces are alike, to 1 everywhere. 0 skips it, and the flow.
        flow: Find those places by SIFT flow. Otherwise each pixel is compared with the one in the same place.
        removed: The most axes that the inheritable transform removes. 0 skips it.
        whitened: How many principal axes of the Fisher vectors are whitened. 0 skips that.
        shrinkage: The variance added before whitening them, in units of the mean variance.
        power: The fractional power of the cosine.
        component_shrinkage: If given, each Gaussian's gradients are whitened by how kin differ, with this shrinkage.
        hubness: How many standard deviations of the faces' similarity to strangers are taken off their score.
        span: How many leading axes of the training vectors the transform and the whitening choose from.
        max_pairs: The most kin pairs to learn from. Of more, this many are drawn.
    """

    pairwise = True
    takes_embeddings = False

    def __init__(
        self,
        cells: tuple[int, ...] = (2, 4),
        stride: int = 3,
        mirror: float = 0.33,
        dimensions: int = 64,
        components: int = 128,
        enhancement: float = 1.0,
        flow: bool = True,
        removed: int = 64,
        whitened: int = 32,
        shrinkage: float = 15.0,
        power: float = 0.8,
        component_shrinkage: float | None = None,
        hubness: float = 0.0,
        span: int = 128,
        max_pairs: int = 2000,
    ) -> None:
        super().__init__()
        require(cells, "cells must list at least one width")
        require(0 <= mirror <= 1 and 0 < power <= 1, "mirror must lie from 0 to 1, and power above 0 and at most 1")
        require(1 <= dimensions <= 128, "dimensions must lie from 1 to 128, the length of a SIFT descriptor")
        require(min(enhancement, hubness) >= 0, "enhancement and hubness cannot be negative")
        require(min(components, shrinkage, max_pairs) > 0, "components, shrinkage and max_pairs must be above 0")
        require(component_shrinkage is None or component_shrinkage > 0, "component_shrinkage must be above 0, or null")
        require(0 <= removed <= span and 0 <= whitened <= span, f"removed and whitened must lie from 0 to span, {span}")
        self.cells, self.stride, self.mirror = tuple(cells), stride, mirror
        self.dimensions, self.components, self.enhancement = dimensions, components, enhancement
        self.removed, self.whitened, self.shrinkage, self.power = removed, whitened, shrinkage, power
        self.component_shrinkage, self.hubness = component_shrinkage, hubness
        self.span, self.max_pairs, self.further_negatives = span, max_pairs, removed > 0
        self.flow, self.similarity = flow, FlowSimilarity(flow)
        self.scorer()  # refuses bad cells and strides now, before any image is read

    @depends_on()
    def describe(self, faces: Tensor) -> Tensor:
        return rgb_to_grayscale(faces).flatten(2)

    def scorer(self) -> FisherScorer:
        encoder = FisherEncoder(self.cells, self.stride, self.mirror, self.enhancement, self.similarity)
        return FisherScorer(encoder, self.power)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        return self._fit_masks(as_gray(descriptors), groups, np.ones((1, len(groups)), bool), stages)[0]

    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        return self._fit_masks(as_gray(descriptors), groups, groups.training_masks(), stages)

    @torch.no_grad()
    def _fit_masks(self, gray: Tensor, groups: Groups, masks: Mask, stages: "Stages") -> list[nn.Module]:
        """A scorer for each mask. They share the vocabulary, which sees no label, and so also the Fisher vectors."""
        require(groups.members.shape[1] == 2, "FisherVectors is fitted on pairs; pass groups.as_pairs()")
        encoder = self.scorer().encoder.to(gray.device)
        self._fit_vocabulary(encoder, gray, np.unique(groups.members), stages)
        kin = self._kin_rows(groups.labels, masks)
        pairs, families = (
            torch.tensor(each[kin], device=gray.device) for each in (groups.members, groups.families[:, 0])
        )
        vectors, scorers = encoder(gray, pairs), []
        known = KnownVectors(encoder, gray, pairs, vectors)
        for index, mask in enumerate(torch.tensor(masks[:, kin], device=gray.device)):
            scorers.append(FisherScorer(encoder, self.power, known if index else None).to(gray.device))
            self._fit_comparison(scorers[-1], vectors[:, mask], families[mask], stages.for_mask(index))
        if self.enhancement:
            scorers[0].mean_weights = avg_pool2d(encoder.pixel_weights(gray, pairs), MAP_PATCH).mean((0, 1))
        return [*scorers]

    def _kin_rows(self, labels: Indices, masks: Mask) -> Indices:
        """At most `max_pairs` kin samples, and further ones only if some mask would be left with none."""
        kin = np.flatnonzero(labels)
        kin = kin[torch.randperm(len(kin), device="cpu").numpy()]
        return np.union1d(kin[: self.max_pairs], kin[masks[:, kin].argmax(1)])

    def _fit_vocabulary(self, encoder: FisherEncoder, gray: Tensor, faces: Indices, stages: "Stages") -> None:
        """The PCA and the mixture, on descriptors drawn from the training faces."""
        from kinverify.training import MixtureSolver

        gray = gray[faces[torch.randperm(len(faces), device="cpu")[:VOCABULARY_FACES].numpy()]]
        images = encoder.views(gray)
        each = -(-SAMPLES_A_COMPONENT * self.components // len(images))
        drawn = torch.rand(len(images), len(encoder.positions), device="cpu").argsort(1)[:, :each].to(gray.device)

        def describe(part: slice) -> Tensor:
            return encoder.sift(images[part]).take_along_dim(drawn[part, :, None], dim=1).flatten(0, 1)

        parts = chunk_slices(len(images), 2048 * len(encoder.positions), gray.device)
        sift = torch.cat(map_chunks(describe, parts, gray.device))
        encoder.sift_mean = sift.mean(0)
        encoder.sift_axes = eigh(sift.T.cov(correction=0))[1].T[-self.dimensions :].contiguous()
        solver = MixtureSolver(encoder.reduce(sift, encoder.positions[drawn.flatten()]), self.components)
        stages.solve(solver, "mixture")
        encoder.weights, encoder.means, encoder.variances = solver.mixture

    def _fit_comparison(self, scorer: FisherScorer, vectors: Tensor, families: Tensor, stages: "Stages") -> None:
        """All that follows the Fisher vectors `(2, M, D)` of kin."""
        scorer.centres = vectors.mean(1)
        if self.component_shrinkage:
            differences = scorer.by_component(scorer.standardise(vectors).diff(dim=0)[0])
            scorer.component_whitening = shrunk_whitening(differences, self.component_shrinkage)
        faces = scorer.standardise(vectors).flatten(0, 1)
        if self.removed or self.whitened:
            scorer.axes, scorer.axis_scales = self._scaled_axes(faces, families, stages)
        if self.hubness:
            scorer.common_axes = spread_axes(scorer.embed(faces)) * (self.hubness / 2)

    def _scaled_axes(self, faces: Tensor, families: Tensor, stages: "Stages") -> tuple[Tensor, Tensor]:
        """The inheritable transform and then the whitened PCA, both solved in the span of `faces (2 M, D)`."""
        from kinverify.training import InheritableSolver

        coordinates, mixtures = principal_coordinates(faces, self.span)
        removed = coordinates.new_zeros(0, coordinates.shape[1])
        if self.removed:
            parents, children = coordinates.chunk(2)
            solver = InheritableSolver(parents, children, families, self.removed)
            stages.solve(solver, "transform")
            removed = solver.removed
        lost = coordinates @ removed.T
        mean_square = (torch.linalg.vector_norm(faces, dim=1).square().sum() - lost.square().sum()) / len(faces)
        axes, scales = leading_whitening(coordinates - lost @ removed, self.whitened, self.shrinkage * mean_square)
        return torch.cat([removed, axes]) @ mixtures @ faces, torch.cat([scales.new_zeros(len(removed)), scales])

    def weighted_patches(self, scorer: nn.Module) -> list[WeightedPatch]:
        assert isinstance(scorer, FisherScorer)
        weights = scorer.mean_weights.cpu().numpy()
        return [
            ((column + 0.5) * MAP_PATCH, (row + 0.5) * MAP_PATCH, MAP_PATCH, float(weight / weights.max()))
            for (row, column), weight in np.ndenumerate(weights)
        ]
