"""What one model gave on its test samples."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinverify.data import Groups
from kinverify.data.dataset import PAIR, TRIPLE, Indices
from kinverify.devices import device_name
from kinverify.evaluation.controls import accepted_pairs, colour_closeness
from kinverify.methods import DescribedFaces, Model
from kinverify.methods.base import WeightedPatch
from kinverify.methods.model import Answers
from kinverify.methods.ranks import Scores
from kinverify.ops.cases import TOGETHER


@contextmanager
def timed(seconds: dict[str, float], part: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[part] = seconds.get(part, 0) + time.perf_counter() - started


@dataclass
class Outcome:
    """Plain data, with no model and no face, so that it can cross a network or wait on a disk.

    Attributes:
        rows: The test samples' places in their table.
        training: That of the model.
        colour: The samples' scores by colour alone, if they have images.
        told: The answers of a calibrated model that is told which faces share a photograph.
        swapped: The decisions on non-kin pairs from one photograph, with parent and child exchanged.
        accepted: The decisions on spouses, kin and strangers, if the samples have couples.
    """

    relation: str
    rows: Indices
    answers: Answers
    training: dict[str, Any]
    patches: list[WeightedPatch]
    seen_in_training: int
    generated: bool
    device: str
    seconds: dict[str, float]
    colour: Scores = field(default_factory=lambda: np.empty(0))
    told: Answers = field(default_factory=dict)
    swapped: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    accepted: dict[str, Indices] = field(default_factory=dict)
    left_out: int = 0
    stages: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        model: Model,
        faces: DescribedFaces,
        tested: Groups,
        rows: Indices,
        relation: str,
        couples: bool,
        seconds: dict[str, float],
    ) -> "Outcome":
        with timed(seconds, "score"):
            # A test never tells the model which faces share a photograph. What that would give is reported apart.
            answers = model.answer(faces.descriptors, tested.members)
        seen = int(np.isin(faces.fingerprints[tested.members], model.fingerprints).any(1).sum())
        patches, device = model.weighted_patches(), device_name(model.device)
        outcome = cls(relation, rows, answers, model.training, patches, seen, faces.generated, device, seconds)
        with timed(seconds, "controls"):
            outcome._add_controls(model, faces, tested, couples)
        return outcome

    def _add_controls(self, model: Model, faces: DescribedFaces, tested: Groups, couples: bool) -> None:
        if faces.chroma is not None:
            self.colour = colour_closeness(faces.chroma, tested.members)
        if tested.photos is not None and model.calibrated:
            self.told = model.answer(faces.descriptors, tested.members, tested.photos)
        companions = tested[(tested.cases == TOGETHER) & (tested.labels == 0)]
        if len(companions) and tested.members.shape[1] == len(PAIR):
            self.swapped = model.answer(faces.descriptors, companions.between(1, 0).members)["decision"]
        if couples and tested.members.shape[1] == len(TRIPLE):
            self.accepted = accepted_pairs(model, faces.descriptors, tested)


def total_seconds(outcomes: Sequence[Outcome]) -> dict[str, float]:
    return {part: round(sum(outcome.seconds[part] for outcome in outcomes), 3) for part in outcomes[0].seconds}
