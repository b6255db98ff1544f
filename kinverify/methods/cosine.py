"""`cosine`: the default of `verify` and `search`, which needs no training."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.methods.described import DescriptorMethod
from kinverify.models.cosine import CosineScorer

if TYPE_CHECKING:
    from kinverify.training import Stages


class Cosine(DescriptorMethod):
    """Scores two faces by the mean cosine of their descriptors' blocks. Fitting sets its threshold and nothing else.

    Args:
        descriptor: Such as a backbone. Null is SIFT.
    """

    pairwise = True

    def __init__(self, descriptor: nn.Module | None = None) -> None:
        super().__init__(descriptor)

    def scorer(self) -> CosineScorer:
        return CosineScorer()

    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        return self.scorer()
