"""From a method and training groups to a model with thresholds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.data.dataset import Indices
from kinverify.data.splits import with_inner_folds
from kinverify.devices import seeded
from kinverify.errors import ConstantModelError, require
from kinverify.methods.base import Method, finite, out_of_fold, own_faces
from kinverify.methods.described import fit_scorer, fit_scorers
from kinverify.methods.faces import DescribedFaces
from kinverify.methods.held_out import error_rates, same_person_bound, strangers
from kinverify.methods.model import Model, combine_parents, score_members
from kinverify.methods.ranks import area_under_roc, break_even_threshold
from kinverify.models.cases import CaseScorer
from kinverify.ops.cases import APART, UNKNOWN

if TYPE_CHECKING:
    from kinverify.training import Stages


@dataclass(frozen=True)
class Validation:
    """Samples that set the thresholds, and train nothing."""

    faces: DescribedFaces
    groups: Groups


def fit_model(
    method: Method,
    faces: DescribedFaces,
    groups: Groups,
    stages: "Stages",
    seed: int,
    data_name: str,
    validation: Validation | None = None,
    with_figures: bool = False,
) -> Model:
    """The method sees the faces of `groups` and no others. Thresholds come from `validation`, or else out of fold."""
    where = stages.prefix.rstrip("/") or "the model"
    too_few = (
        f"too little is left to train {where} on: every fold needs kin and non-kin of other families than its own, "
        "without copies of its images; add families"
    )
    require(len(groups), too_few)
    groups = faces.identify_copies(groups)
    fingerprints = faces.fingerprints[np.unique(groups.members)]
    descriptors, groups = own_faces(faces.descriptors, groups)
    groups = with_inner_folds(groups)
    require(all(len(np.unique(groups.labels[mask])) == 2 for mask in groups.training_masks()), too_few)
    samples, earlier_stages = method.training_samples(groups), len(stages.reports)
    parents, uncalibrated = samples.members.shape[1] - 1, method.calibration_gap(samples)
    with seeded(seed, descriptors.device):
        if validation:
            scorers = [fit_scorer(method, descriptors, samples, stages)]
            fingerprints = np.union1d(fingerprints, validation.faces.fingerprints[validation.groups.members])
        elif method.trains_network:
            scorers = [fit_scorer(method, descriptors, samples[samples.training_masks()[1]], stages)]
            validation = Validation(replace(faces, descriptors=descriptors), groups[groups.folds == groups.folds.min()])
        else:
            scorers = fit_scorers(method, descriptors, samples, stages)
    calibrated, held_out = getattr(scorers[0], "calibrated", False), _HeldOut(scorers, descriptors, validation)
    tested = validation.groups if validation else groups
    if calibrated:
        # Plain cross-validation has no use for the figures, which would cost another pass.
        tested = method.training_samples(tested)
        thresholds, figures = (0.0, 0.0), _calibrated_figures(held_out, tested) if with_figures else {}
    else:
        thresholds, figures = _thresholds(held_out, parents, tested, method.allows_constant_scores)
    training = {
        "data": data_name,
        "samples": len(groups),
        "generated": faces.generated,
        "seed": int(seed),
        "unconverged": [report.name for report in stages.reports[earlier_stages:] if not report.converged],
        "verdicts": calibrated and not faces.generated,
        "uncalibrated": uncalibrated,
        "embeddings": faces.embedding_shape,
        **figures,
    }
    return Model(method, scorers[0], parents, *thresholds, fingerprints, training, descriptors.device)


@dataclass(frozen=True)
class _HeldOut:
    scorers: list[nn.Module]
    descriptors: Tensor
    validation: Validation | None

    @torch.no_grad()
    def scores(self, samples: Groups, score: Callable[[nn.Module, Tensor, Indices], Tensor]) -> Tensor:
        if self.validation:
            return finite(score(self.scorers[0], self.validation.faces.descriptors, samples.members))
        return out_of_fold(samples, lambda index, rows: score(self.scorers[index], self.descriptors, rows.members))


def _thresholds(
    held_out: _HeldOut, parents: int, groups: Groups, allows_constant_scores: bool
) -> tuple[tuple[float, float], dict[str, Any]]:
    """For a couple, and for a lone parent; and the figures at them."""

    def score(samples: Groups) -> Tensor:
        return held_out.scores(samples, lambda scorer, *faces: score_members(scorer, parents, *faces))

    pairs = groups.as_pairs()
    by_pair = score(pairs)
    if not allows_constant_scores and len(by_pair.unique()) <= len(held_out.scorers) < len(pairs):
        raise ConstantModelError(
            f"the model gives all {len(pairs)} training pairs one score; lower its penalties, "
            "and check that the faces or embeddings differ"
        )
    by_sample = score(groups) if parents == 2 else combine_parents(by_pair, len(groups))
    scores, pair_scores = (each.cpu().double().numpy() for each in (by_sample, by_pair))
    thresholds = break_even_threshold(scores, groups.labels), break_even_threshold(pair_scores, pairs.labels)
    of_couples = error_rates(groups, scores > thresholds[0], False) if len(pairs) > len(groups) else []
    return thresholds, {
        "error_rates": error_rates(pairs, pair_scores > thresholds[1], False) + of_couples,
        "strangers": [strangers(pairs, pair_scores), strangers(groups, scores)],
        "same_person": same_person_bound(pairs, pair_scores),
        "validation_auc": area_under_roc(scores, groups.labels),
    }


def _calibrated_figures(held_out: _HeldOut, pairs: Groups) -> dict[str, Any]:
    def by_view(scorer: nn.Module, descriptors: Tensor, members: Indices) -> Tensor:
        assert isinstance(scorer, CaseScorer)
        return scorer.fused.each(descriptors, torch.tensor(members, device=descriptors.device))

    views, scorer = held_out.scores(pairs, by_view), held_out.scorers[0]
    assert isinstance(scorer, CaseScorer)
    untold, told, apart = (
        scorer.weigh(views, torch.tensor(cases, device=views.device))[0].cpu().double().numpy()
        for cases in (np.full(len(pairs), UNKNOWN), pairs.cases, np.full(len(pairs), APART))
    )
    by_case = error_rates(pairs, untold > 0, True) + error_rates(pairs, told > 0, True, told=True)
    return {
        "error_rates": by_case or error_rates(pairs, untold > 0, False),
        "strangers": [strangers(pairs, untold)] * 2,
        "same_person": same_person_bound(pairs, apart),
        "validation_auc": area_under_roc(untold, pairs.labels),
    }
