"""The gated autoencoders of Dehghan et al. (2014)."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss, pad

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.features import PixelPatches
from kinverify.methods.base import as_tensors
from kinverify.methods.described import DescriptorMethod
from kinverify.methods.linear import fit_svm
from kinverify.models.gated import GatedAutoencoder, GatedScorer
from kinverify.ops import skew_signs
from kinverify.ops.decompositions import eigh

if TYPE_CHECKING:
    from kinverify.training import Stages

PASSES = 25


class GatedAutoencoders(DescriptorMethod):
    """An autoencoder learns to rebuild each patch of a kin pair from the other. Its mapping units then give the score.

    Args:
        descriptor: Faces to (B, patches, dim). Null is 16 colour patches of 8 x 8 pixels.
        tuned: DGA: tune the mapping units to tell kin patches from others. Otherwise GGA: a linear SVM on the units.
        components: How many principal components of a patch are kept.
        whitening: The power of the variance by which each is divided. 0.5 whitens fully.
        factors: The number of filters on each side.
        mappings: The number of mapping units.
        corruption: The share of inputs that is zeroed while the autoencoder learns.
        rate: Adam's learning rate.
        updates: The most batches, of 256 pairs of patches, in each stage. Small data gets 25 passes.
        cost: The SVM's C, on units scaled to a spread of 1.
    """

    pairwise = True

    def __init__(
        self,
        descriptor: nn.Module | None = None,
        tuned: bool = False,
        components: int = 96,
        whitening: float = 0.35,
        factors: int = 160,
        mappings: int = 40,
        corruption: float = 0.3,
        rate: float = 0.01,
        updates: int = 150,
        cost: float = 0.0003,
    ) -> None:
        super().__init__(PixelPatches() if descriptor is None else descriptor)
        require(min(components, factors, mappings, updates) > 0, "the sizes and updates must be above 0")
        require(rate > 0 and cost > 0, "rate and cost must be above 0")
        require(0 <= corruption < 1 and 0 <= whitening <= 0.5, "corruption lies from 0 to below 1, whitening to 0.5")
        self.tuned, self.components, self.whitening = tuned, components, whitening
        self.factors, self.mappings, self.corruption = factors, mappings, corruption
        self.rate, self.updates, self.cost = rate, updates, cost

    def scorer(self) -> GatedScorer:
        return GatedScorer(GatedAutoencoder(self.components, self.factors, self.mappings), self.tuned)

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        members, labels = as_tensors(groups, descriptors)
        scorer = self.scorer().to(descriptors.device)
        self._fit_whitening(scorer, descriptors[members.unique()])
        self._learn_to_rebuild(scorer.autoencoder, scorer.patch_pairs(descriptors, members[labels == 1]), stages)
        scorer.offset = labels.new_zeros(())
        if self.tuned:
            self._tune(scorer, scorer.patch_pairs(descriptors, members), labels, stages)
            # The last batches shift all scores alike, by more than a threshold from the inner folds could bear.
            scorer.offset = scorer(descriptors, members).detach().mean()
            return scorer
        with torch.no_grad():
            return fit_svm(scorer, scorer.features(descriptors, members), groups.labels, self.cost)

    def _fit_whitening(self, scorer: GatedScorer, faces: Tensor) -> None:
        scorer.centre = faces.mean(0)
        patches = (faces - scorer.centre).flatten(0, 1)
        moment = patches.T @ patches / len(patches)
        variances, axes = (part[..., -self.components :] for part in eigh(moment))
        variances = variances.clamp(min=1e-6 * variances[-1] + 1e-12)
        scales = variances**-self.whitening / (variances ** (1 - 2 * self.whitening)).mean().sqrt()
        scorer.whitening = pad(axes * scales * skew_signs(patches @ axes), (self.components - len(variances), 0))

    def _learn_to_rebuild(self, autoencoder: GatedAutoencoder, kin: Tensor, stages: "Stages") -> None:
        from kinverify.training import GradientSolver, random_batches

        # Both sides start with the same filters, so that a product of factors starts as a likeness.
        filters = torch.randn(self.components, self.factors, device="cpu")
        autoencoder.filters.data.copy_(filters * 0.3 / self.components**0.5)
        autoencoder.pooling.data.copy_(torch.rand(self.factors, self.mappings, device="cpu") * 0.1)
        batches = random_batches(kin.shape[1], self.updates, PASSES, kin.device)
        # Drawing noise for every batch would take as long as learning from it, so places in a batch keep theirs.
        draws = torch.rand(2, batches.shape[1], self.components, device="cpu").to(kin)
        spared = (draws >= self.corruption) / (1 - self.corruption)

        def loss(rows: Tensor) -> Tensor:
            pairs = kin.index_select(1, rows)
            return mse_loss(autoencoder(pairs * spared), pairs)

        adam = torch.optim.Adam(autoencoder.parameters(), self.rate, fused=True)
        stages.solve(GradientSolver.stochastic(autoencoder, loss, adam, batches), "autoencoder")

    def _tune(self, scorer: GatedScorer, pairs: Tensor, labels: Tensor, stages: "Stages") -> None:
        """The filters stay fixed. The mapping units and an output unit learn to classify single pairs of patches."""
        from kinverify.training import GradientSolver, random_batches

        autoencoder, labels = scorer.autoencoder, labels.repeat_interleave(len(scorer.centre))
        weights, intercept = nn.Parameter(pairs.new_zeros(self.mappings)), nn.Parameter(pairs.new_zeros(()))
        tuned = nn.ParameterList([autoencoder.pooling, autoencoder.mapping_bias, weights, intercept])
        batches = random_batches(len(labels), self.updates, PASSES, labels.device)

        def loss(rows: Tensor) -> Tensor:
            with torch.no_grad():
                products = autoencoder.products(pairs.index_select(1, rows))
            return binary_cross_entropy_with_logits(autoencoder.mappings(products) @ weights + intercept, labels[rows])

        adam = torch.optim.Adam(tuned, self.rate, fused=True)
        stages.solve(GradientSolver.stochastic(tuned, loss, adam, batches), "tuning")
        scorer.weights, scorer.intercept = weights.data, intercept.data
