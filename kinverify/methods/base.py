"""The contract that every method keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from kinverify.data import Groups
from kinverify.errors import require
from kinverify.methods.face_files import FaceFiles
from kinverify.ops import large_empty

if TYPE_CHECKING:
    from kinverify.training import Stages

# The x and y of a patch's centre and its width, in pixels, then the weight that a fitted scorer gives it.
WeightedPatch = tuple[float, float, float, float]


def depends_on[Describe: Callable[..., Tensor]](*settings: str) -> Callable[[Describe], Describe]:
    """Marks a `describe` that reads these settings alone, so that an experiment's variants can share its output."""

    def mark(describe: Describe) -> Describe:
        vars(describe)["settings"] = settings
        return describe

    return mark


class Method(nn.Module, ABC):
    """A recipe: it describes faces, and fits scorers on training groups. Fitting never changes it.

    Keep each argument of `__init__` in an attribute of the same name, from which checkpoints read it.
    Import `kinverify.training` inside `fit`, so that scoring does not load Lightning.

    Attributes:
        pairwise: Whether it knows pairs alone. Given triples, it is fitted on each parent with the child.
        further_negatives: Whether it learns from pairs of strangers that the data does not list. Results say so.
        takes_embeddings: Whether `fit` works on any descriptors, so that precomputed ones may replace `describe`.
        trains_network: If so, it is fitted once, and one fold is held out for the threshold.
        allows_constant_scores: Whether a fit may give every pair one score, as a chance baseline does.
    """

    pairwise = False
    further_negatives = False
    takes_embeddings = True
    trains_network = False
    allows_constant_scores = False

    @abstractmethod
    def describe(self, faces: Tensor) -> Tensor:
        """RGB faces `(B, 3, 64, 64)` in [0, 1] to descriptors `(B, blocks, dim)`, each from its own face alone."""

    def describe_files(self, files: FaceFiles) -> Tensor:
        """`describe` for files. Override this to read them at another size."""
        return files.described(self.describe)

    def for_embeddings(self, blocks: int, dim: int) -> "Method":
        """The method to fit when embeddings of this shape take the place of images."""
        require(self.takes_embeddings, f"{type(self).__name__} needs images, not embeddings; use --config fusion")
        return self

    def describe_embeddings(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def training_samples(self, groups: Groups) -> Groups:
        """What `fit` is given of the training data."""
        return groups.as_pairs() if self.pairwise else groups

    def calibration_gap(self, samples: Groups) -> str | None:
        """For a method that gives verdicts: what these training samples lack for that, if anything."""
        return None

    @abstractmethod
    def scorer(self) -> nn.Module:
        """An unfitted scorer, ready for a fitted one's `state_dict`. Its tensors may be empty."""

    @abstractmethod
    def fit(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> nn.Module:
        """A scorer fitted on `groups`, whose members index `descriptors`."""

    def fit_folds(self, descriptors: Tensor, groups: Groups, stages: "Stages") -> list[nn.Module]:
        """A scorer for each of `groups.training_masks()`. Override this to fit them in one batch."""
        return [
            self.fit(descriptors, groups[mask], stages.for_mask(index))
            for index, mask in enumerate(groups.training_masks())
        ]

    def weighted_patches(self, scorer: nn.Module) -> list[WeightedPatch]:
        """For the report's picture of where a scorer looks."""
        return []


def argument_names(kind: type) -> list[str]:
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    return [name for name, parameter in signature(kind).parameters.items() if parameter.kind not in variadic]


def with_settings[Part: nn.Module](part: Part, **changes: Any) -> Part:
    """A new method or descriptor of the same class, with some of its arguments changed."""
    kind = type(part)
    return kind(**{name: getattr(part, name) for name in argument_names(kind)} | changes)


def finite(scores: Tensor) -> Tensor:
    require(
        scores.isfinite().all(),
        "the model gives scores that are not numbers; look for extreme values in its settings or the embeddings",
    )
    return scores


def out_of_fold(groups: Groups, score: Callable[[int, Groups], Tensor]) -> Tensor:
    """Each sample's score from the model that left its fold out.

    `score(index, held_out)` scores one fold's samples, along dimension 0, with the model of training mask `index`.
    """
    rows = [np.flatnonzero(groups.folds == fold) for fold in np.unique(groups.folds)]
    scores = torch.cat([score(index, groups[held_out]) for index, held_out in enumerate(rows, start=1)])
    return finite(scores)[torch.as_tensor(np.concatenate(rows).argsort(), device=scores.device)]


def own_faces(descriptors: Tensor, groups: Groups) -> tuple[Tensor, Groups]:
    """The descriptors that `groups` use and no others, and the groups as indices into those."""
    used, members = np.unique(groups.members, return_inverse=True)
    if len(used) == len(descriptors):
        return descriptors, groups
    kept = large_empty((len(used), *descriptors.shape[1:]), descriptors)
    torch.index_select(descriptors, 0, torch.tensor(used, device=descriptors.device), out=kept)
    return kept, replace(groups, members=members.reshape(groups.members.shape))


def at_most(groups: Groups, count: int | None) -> Groups:
    """Of more samples than `count`, about that many: each label's share, drawn at random."""
    if count is None or len(groups) <= count:
        return groups
    order = torch.randperm(len(groups), device="cpu").numpy()
    by_label = [order[groups.labels[order] == label] for label in (0, 1)]
    return groups[np.sort(np.concatenate([rows[: -(-count * len(rows) // len(order))] for rows in by_label]))]


def as_tensors(groups: Groups, like: Tensor) -> tuple[Tensor, Tensor]:
    """The members and the labels, on the device of `like`."""
    return torch.tensor(groups.members, device=like.device), like.new_tensor(groups.labels)
