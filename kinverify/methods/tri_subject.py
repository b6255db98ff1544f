"""The method of Qin, Tan and Chen (2015): vote for patches, fit bilinear models, combine their scores."""

from copy import deepcopy
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.methods.base import WeightedPatch, as_tensors, at_most, out_of_fold
from kinverify.methods.described import DescriptorMethod
from kinverify.methods.ranks import area_under_roc
from kinverify.methods.stacking import stack
from kinverify.methods.voting import Selection, build_penalty_error, feature_weights, tallies
from kinverify.models import TriSubjectScorer
from kinverify.ops import trace_ceiling

if TYPE_CHECKING:
    from kinverify.training import Stages

MOST_AXES = 1024
LARGE_DATA_WEIGHT = 0.1  # of the smallest lambda that zeroes a matrix


class TriSubject(DescriptorMethod):
    """The paper's bilinear models. With one parent the three forms coincide.

    Args:
        form: `abm` has one matrix for both parents, `sbm` one for each, and `rsbm` also weights each by a prior.
        blockwise: Fit a matrix for each patch and combine them by a linear SVM, rather than one for the whole face.
        patch_counts: The numbers of patches, K, among which inner validation chooses. Null keeps all patches.
        trace_weight: Lambda, the weight of the trace norm.
        vote_weight: Gamma, the weight of the L1 norm in voting.
        relative_weights: Take lambda and gamma as fractions of the smallest values that zero their solutions.
        alpha: How far the priors of `rsbm` are pulled toward a half.
        rounds: The number of times that `rsbm` solves, T.
        stop_early: End those rounds, and undo the last, as soon as one does not improve inner validation.
        descriptor: Gray faces (B, 1, 64, 64) to (B, patches, dim). Null is PatchSIFT with overlapping cells.
        selection: `vote` ranks patches by their features' summed weights, and `group-lasso` by their length as groups.
            `lasso` ranks none: it keeps every single feature that has a weight, and takes no `patch_counts`.
        max_samples: Beyond this many, time stays linear: this many vote, lambda grows with the samples, and
            whole faces are taken on 1,024 principal axes. Null solves the paper's problem at any size.
    """

    def __init__(
        self,
        form: Literal["abm", "sbm", "rsbm"] = "sbm",
        blockwise: bool = True,
        patch_counts: list[int] | None = None,
        trace_weight: float = 0.1,
        vote_weight: float = 0.08,
        relative_weights: bool = False,
        alpha: float = 0.1,
        rounds: int = 5,
        stop_early: bool = True,
        descriptor: nn.Module | None = None,
        selection: Selection = "vote",
        max_samples: int | None = 3000,
    ) -> None:
        super().__init__(descriptor)
        require(selection in get_args(Selection), f"selection must be vote, lasso or group-lasso, not {selection!r}")
        require(
            selection != "lasso" or not patch_counts, "lasso selects features, not patches; set patch_counts to null"
        )
        require(form in ("abm", "sbm", "rsbm"), f"form must be abm, sbm or rsbm, not {form!r}")
        require(patch_counts is None or min(patch_counts, default=0) > 0, "patch_counts must list numbers above 0")
        require(trace_weight > 0 and vote_weight > 0, "trace_weight and vote_weight must be above 0")
        require(0 <= alpha <= 1 and rounds > 0, "alpha must lie from 0 to 1, and rounds be above 0")
        require(max_samples is None or max_samples > 0, "max_samples must be above 0, or null")
        self.max_samples = max_samples
        self.form, self.blockwise, self.patch_counts = form, blockwise, patch_counts
        self.trace_weight, self.vote_weight, self.relative_weights = trace_weight, vote_weight, relative_weights
        self.alpha, self.rounds, self.stop_early, self.selection = alpha, rounds, stop_early, selection

    def scorer(self) -> TriSubjectScorer:
        alpha = self.alpha if self.form == "rsbm" else None
        return TriSubjectScorer(self.form == "abm", self.blockwise, alpha, masked=self.selection == "lasso")

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        return self.fit_folds(descriptors, groups, stages)[0]

    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        total = descriptors.shape[1]
        counts = sorted(set(self.patch_counts or [total]), reverse=True)
        require(counts[0] <= total, f"patch_counts asks for {counts[0]} patches, but a face has {total}; lower it")
        ranked = self._rank(descriptors, groups, stages)
        candidates: list[tuple[float, list[TriSubjectScorer]]] = []
        for count in counts:
            # A block's matrix does not depend on which other patches are kept, so one solve serves every count.
            if self.blockwise and candidates:
                scorers = [_first_patches(scorer, count) for scorer in candidates[0][1]]
            else:
                named = stages if self.blockwise or len(counts) == 1 else stages.under(f"patches{count}")
                scorers = self._solve(_first_patches(ranked, count), descriptors, groups, named)
            candidates.append((self._combine(scorers, descriptors, groups), scorers))
        return list(max(candidates, key=lambda candidate: candidate[0])[1])

    def _rank(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> TriSubjectScorer:
        """A scorer that has its centre, and all patches in the order of their votes."""
        members = as_tensors(groups, descriptors)[0]
        by_patch = TriSubjectScorer(joint=False, blockwise=True, alpha=None)
        by_patch.centre = descriptors[members.unique()].mean(0)
        by_patch.patches = torch.arange(descriptors.shape[1], device=members.device).expand(members.shape[1], -1)
        scorer = self.scorer().to(descriptors.device)
        scorer.centre, scorer.patches = by_patch.centre, by_patch.patches
        if not self.patch_counts and self.selection != "lasso":
            return scorer
        members, labels = as_tensors(at_most(groups, self.max_samples), descriptors)
        sides, grouped = by_patch.sides(descriptors, members), self.selection == "group-lasso"
        weights = feature_weights(*sides, labels, self.vote_weight, self.relative_weights, grouped, stages)
        if self.selection == "lasso":
            scorer.kept = (tallies(weights, self.blockwise) > 0).to(weights.dtype)
        else:
            votes = weights.norm(dim=-1) if grouped else weights.sum(-1)
            scorer.patches = tallies(votes, self.blockwise).argsort(dim=1, descending=True, stable=True)
        return scorer

    def _solve(
        self, blank: TriSubjectScorer, descriptors: Tensor, groups: Groups, stages: "Stages"
    ) -> list[TriSubjectScorer]:
        """Copies of `blank` with the matrices of each training mask. Parents, blocks and masks are one batch."""
        from kinverify.training import RelativePriors, TraceNormSolver

        members, labels = as_tensors(groups, descriptors)
        left, right = blank.sides(descriptors, members)
        parents = len(left)
        left, right = left.flatten(0, 1), right.expand(parents, -1, -1, -1).flatten(0, 1)
        beyond = max(0.0, 1 - (self.max_samples or len(labels)) / len(labels))  # a share of the samples
        trace_weight: float | Tensor = self.trace_weight
        if self.relative_weights:
            trace_weight = trace_weight * trace_ceiling(left, right, labels)
        elif beyond:
            # A fixed lambda counts for less against a longer sum: the rank and the steps grow, and the model overfits.
            trace_weight = trace_weight + beyond * LARGE_DATA_WEIGHT * trace_ceiling(left, right, labels)
        masks = labels.new_tensor(groups.training_masks())
        solver = TraceNormSolver(left, right, labels, masks, trace_weight, most_axes=MOST_AXES if beyond else None)
        del left, right  # the solver has its own copy
        held_out_by = (
            members.new_tensor(np.unique(groups.folds, return_inverse=True)[1] + 1) if self.stop_early else None
        )
        relative = self.form == "rsbm" and parents == 2
        stages.solve(solver, "bilinear", [RelativePriors(self.alpha, self.rounds, held_out_by)] if relative else [])
        if not solver.model.left.flatten(2).any(2).any(0).all():
            limit = self._compute_trace_weight_limit(blank, descriptors, groups, beyond) * (0.5 if relative else 1)
            raise build_penalty_error("trace_weight", self.trace_weight, limit, "every bilinear matrix")
        scorers = [deepcopy(blank) for _ in masks]
        for index, scorer in enumerate(scorers):
            scorer.bilinear.assign(*(part[:, index].unflatten(0, (parents, -1)) for part in solver.model.parameters()))
        return scorers

    def _compute_trace_weight_limit(
        self, blank: TriSubjectScorer, descriptors: Tensor, groups: Groups, excess_share: float
    ) -> float:
        """Return the `trace_weight` below which the model of every training mask keeps a non-zero matrix."""
        lambda_maxima = []
        for mask in groups.training_masks():
            members, labels = as_tensors(groups[mask], descriptors)
            left, right = blank.sides(descriptors, members)
            lambda_maxima.append(trace_ceiling(left, right.expand(len(left), -1, -1, -1), labels).flatten())
        by_mask = torch.stack(lambda_maxima)
        if self.relative_weights:
            return float((by_mask / by_mask[0].clamp(min=1e-12)).amax(1).min())
        return float((by_mask - excess_share * LARGE_DATA_WEIGHT * by_mask[0]).amax(1).min())

    def _combine(self, scorers: list[TriSubjectScorer], descriptors: Tensor, groups: Groups) -> float:
        """Learn each scorer's combination of its logits, and return the AUC of inner validation."""

        def block_logits(index: int, held_out: Groups) -> Tensor:
            sides = scorers[index].sides(descriptors, as_tensors(held_out, descriptors)[0])
            return scorers[index].block_logits(*sides).flatten(0, 1).T

        logits = out_of_fold(groups, block_logits).cpu().double().numpy()
        for scorer, mask in zip(scorers, groups.training_masks(), strict=True):
            weights, intercept = stack(logits[mask], groups.labels[mask], "svm" if self.blockwise else "logistic")
            scorer.combination = descriptors.new_tensor(weights).view_as(scorer.bilinear.bias)
            scorer.intercept = descriptors.new_tensor(intercept)
        scores = out_of_fold(
            groups, lambda index, held_out: scorers[index](descriptors, as_tensors(held_out, descriptors)[0])
        )
        return area_under_roc(scores.cpu().double().numpy(), groups.labels)

    def weighted_patches(self, scorer: nn.Module) -> list[WeightedPatch]:
        assert isinstance(scorer, TriSubjectScorer)
        boxes = getattr(self.descriptor, "boxes", [])
        selected = np.isin(np.arange(len(boxes)), scorer.patches[-1].tolist())
        return [(x, y, size, float(chosen)) for (x, y, size), chosen in zip(boxes, selected, strict=True)]


def _first_patches(scorer: TriSubjectScorer, count: int) -> TriSubjectScorer:
    fewer = deepcopy(scorer)
    fewer.patches = scorer.patches[:, :count].clone()
    if scorer.bilinear.bias.numel():
        fewer.bilinear.assign(*(part[:, :count].clone() for part in scorer.bilinear.parameters()))
    return fewer
