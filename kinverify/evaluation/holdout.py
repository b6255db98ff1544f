"""Training, validation and test data that are separate lists."""

from dataclasses import dataclass

import numpy as np

from kinverify.data import Dataset
from kinverify.data.dataset import Mask
from kinverify.errors import require
from kinverify.methods import DescribedFaces, Method
from kinverify.methods.fitting import Validation


def suited(method: Method, data: Dataset, *others: Dataset | None) -> Method:
    """`method`, or its form for the embeddings that all the data have."""
    shapes = {None if each.embeddings is None else each.embeddings.shape[1:] for each in (data, *others) if each}
    require(len(shapes) == 1, "training, validation and test data must all have embeddings of one shape, or none")
    return method if data.embeddings is None else method.for_embeddings(*data.embeddings.shape[1:])


@dataclass(frozen=True)
class Part:
    data: Dataset
    faces: DescribedFaces

    def apart_from(self, *others: "Part | None") -> Mask:
        """The rows that share no image, no copy of one and no named family with `others`."""
        shared = np.zeros(len(self.data), bool)
        for other in filter(None, others):
            shared |= self.faces.find_copies(other.faces)[self.data.members].any(1)
            shared |= self.data.find_family_rows(other.data.named_families)
        require(
            not shared.all(),
            f"every sample of {self.data.name} has an image of the test data or the validation data, "
            "or a family of theirs; use other faces, or rename families that only share a name",
        )
        return ~shared

    def validation(self, relation: str | None = None, tested: "Part | None" = None) -> Validation:
        own = (self.data.relations == relation).to_numpy() | (relation is None)
        groups = self.data.groups[own & self.apart_from(tested)]
        require(len(np.unique(groups.labels)) == 2, f"{self.data.name} needs kin and non-kin that are not tested on")
        return Validation(self.faces, groups)
