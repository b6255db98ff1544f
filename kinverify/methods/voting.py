"""Spatial voting, section III-C of Qin et al., and the lasso and group lasso that the paper compares it with."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from kinverify.errors import ConstantModelError
from kinverify.ops import l1_ceiling

if TYPE_CHECKING:
    from kinverify.training import Stages

Selection = Literal["vote", "lasso", "group-lasso"]
GROUP_SHARE = 0.85  # the paper's for FM-S
MIN_USABLE_LIMIT = 1e-9


def build_penalty_error(parameter: str, value: float, limit: float, zeroed: str) -> ConstantModelError:
    """Describe a penalty `parameter` whose `value` zeroes the solution, where values below `limit` do not."""
    if limit < MIN_USABLE_LIMIT:
        return ConstantModelError(f"{zeroed} is zero at any {parameter}; check that the faces or embeddings differ")
    return ConstantModelError(
        f"{parameter} is {value:g}, which makes {zeroed} zero on this data; use a value above 0 and below {limit:.3g}"
    )


def feature_weights(
    parents: Tensor, child: Tensor, labels: Tensor, gamma: float, relative: bool, grouped: bool, stages: "Stages"
) -> Tensor:
    """The sizes `(parents, patches, dim)` of a sparse logistic model's weights, with patches as groups if `grouped`.

    `parents` is `(parents, patches, N, dim)` and `child` is `(1, patches, N, dim)`.
    The features are `|parent - child|`: on the paper's concatenation every face is as often kin as not, and
    no weight leaves zero.
    """
    from kinverify.training import LassoSolver

    features = (parents - child).abs_().transpose(1, 2).flatten(2)
    weight = gamma * l1_ceiling(features, labels).clamp(min=1e-12) if relative else gamma
    solver = LassoSolver(features, labels, weight, group_size=child.shape[-1], group_share=GROUP_SHARE * grouped)
    stages.solve(solver, "voting")
    if not solver.model["weight"].any():
        limit = 1.0 if relative else float(l1_ceiling(features, labels).max())
        raise build_penalty_error("vote_weight", gamma, limit, "every patch vote")
    return solver.model["weight"].abs().unflatten(1, (parents.shape[1], -1))


def tallies(votes: Tensor, shared: bool) -> Tensor:
    """From each parent's votes to each member's. The child has both parents', and with `shared` so has every member."""
    total = votes.sum(0, keepdim=True)
    return total.expand(len(votes) + 1, *votes.shape[1:]) if shared else torch.cat([votes, total])
