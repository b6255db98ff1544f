"""One child against a parent or a couple."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image, ImageFilter
from scipy.special import expit, logit
from torch import Tensor

from kinverify.data.dataset import Indices, shared_photographs
from kinverify.features.patches import FACE_SIZE, grid_corners
from kinverify.methods.asking.question import People, describe_faces
from kinverify.methods.held_out import CASES, ErrorRates
from kinverify.ops.cases import UNKNOWN
from kinverify.photos import AlignedFace
from kinverify.photos.duplicates import FaceSignatures

if TYPE_CHECKING:
    from kinverify.methods.model import Model

PRIOR = 0.5
DISCLAIMER = "This is no test of parentage: strangers can look alike, and relatives often do not."
PATCH, STRIDE = 16, 8


@dataclass(frozen=True)
class Verification:
    """How alike the faces are. This is no test of parentage.

    `probability` and `decision` are None unless the model is calibrated on real kin and non-kin, both from one
    photograph and from two. They are also None if a parent and the child are the same face.

    Attributes:
        father: For a couple, his own answer. `mother` has hers.
        prior: The probability of kinship, before the faces were seen, that `probability` assumes.
        error_rates: The model's, on held-out families, for questions like this one.
        same_face: The pairs of roles that were given one face.
        faces: For each role, the faces that were compared.
        contributions: With `explain`, how far the score falls when each of the child's 7 x 7 patches is blurred.
    """

    score: float
    probability: float | None = None
    decision: bool | None = None
    father: "Verification | None" = None
    mother: "Verification | None" = None
    prior: float | None = None
    error_rates: tuple[ErrorRates, ...] = field(default=(), repr=False)
    same_face: tuple[tuple[str, str], ...] = ()
    faces: Mapping[str, list[AlignedFace]] = field(default_factory=dict, repr=False, compare=False)
    contributions: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def detector(self) -> str | None:
        """None if all the faces were cut out already."""
        return next((face.detector for faces in self.faces.values() for face in faces if face.detector), None)

    @property
    def resembles(self) -> str | None:
        """Of a couple, the one who scores higher with the child."""
        if not self.father or not self.mother or self.father.score == self.mother.score:
            return None
        return "father" if self.father.score > self.mother.score else "mother"


def verify(model: "Model", people: People, same_photo: bool | None, explain: bool) -> Verification:
    *parents, _ = people.roles
    photographs = np.array([face.photograph for face in people.faces])

    def photos(members: Indices) -> Indices:
        by_caller = np.arange(members.shape[1]) * (not same_photo) + 0 * members
        return shared_photographs(photographs[members]) if same_photo is None else by_caller

    def answer(members: Indices) -> dict[str, np.ndarray]:
        return model.answer(people.descriptors, members, photos(members))

    same_face = _same_faces(people)
    roles_with_child_face = {first for first, second in same_face if second == "child"}

    def pool_answers(answers: Mapping[str, np.ndarray], members: Indices, *roles: str) -> Verification:
        pooled = _pooled(model, answers, members)
        return pooled if roles_with_child_face.isdisjoint(roles) else Verification(pooled.score)

    members, each = people.combinations(*parents, "child"), {}
    if len(parents) == 2:
        pairs = np.concatenate([people.combinations(role, "child") for role in parents])
        alone = answer(pairs)
        for role in parents:
            own = np.isin(pairs[:, 0], people.roles[role])
            each[role] = pool_answers({name: values[own] for name, values in alone.items()}, pairs[own], role)
    cases = model.pair_cases(members, photos(members))
    return replace(
        pool_answers(answer(members), members, *parents),
        father=each.get("father"),
        mother=each.get("mother"),
        error_rates=_rates(model, len(parents), set(cases.tolist())),
        same_face=same_face,
        faces=people.by_role(),
        contributions=_contributions(model, people, members, photos(members)) if explain else None,
    )


def _pooled(model: "Model", answers: Mapping[str, np.ndarray], members: Indices) -> Verification:
    """Over several photographs, the mean of the scores and of the log-odds."""
    score = float(answers["score"].mean())
    if not model.training.get("verdicts"):
        return Verification(score)
    probabilities = answers["probability"]
    probability = probabilities[0] if len(members) == 1 else expit(logit(probabilities.clip(1e-15, 1 - 1e-15)).mean())
    return Verification(score, float(probability), score > model.threshold_for(members), prior=PRIOR)


def _rates(model: "Model", parents: int, cases: set[int]) -> tuple[ErrorRates, ...]:
    """Those for this many parents, or else for a lone one; and for what the model is told, if it was measured so."""
    rates = [ErrorRates(**each) for each in model.training.get("error_rates", [])]
    rates = [each for each in rates if each.parents == parents] or rates
    told = {name for name, case in CASES.items() if case in cases}
    fitting = [each for each in rates if (each.case in told if each.told else UNKNOWN in cases)]
    return tuple(fitting or rates)


def _same_faces(people: People) -> tuple[tuple[str, str], ...]:
    signature_sets = [FaceSignatures.from_faces(people.faces, prefer_portraits) for prefer_portraits in (False, True)]
    same = tuple(
        roles
        for roles in combinations(people.roles, 2)
        if any(signatures.match_pairs(people.combinations(*roles)).any() for signatures in signature_sets)
    )
    for first, second in same:
        warnings.warn(f"the {first} and the {second} are the same face, so the score means nothing", stacklevel=4)
    return same


@torch.no_grad()
def _contributions(model: "Model", people: People, members: Indices, photos: Indices) -> np.ndarray:
    """By blurring, so that it holds for any method. Of several photographs of the child, the first is used."""
    first = members[:, -1] == members[0, -1]
    members, photos, child = members[first], photos[first], people.faces[members[0, -1]]
    blurred = child.image.filter(ImageFilter.GaussianBlur(child.image.width / 8))
    corners = grid_corners(PATCH, STRIDE).tolist()
    covered = [
        replace(child, image=Image.composite(blurred, child.image, _soft_patch(x, y).resize(child.image.size)))
        for y, x in product(corners, corners)
    ]
    descriptors: Tensor = torch.cat([people.descriptors, describe_faces(covered, model.method, model.device)])
    children = [members[0, -1], *range(len(people.faces), len(descriptors))]
    rows = np.column_stack([np.tile(members[:, :-1], (len(children), 1)), np.repeat(children, len(members))])
    scores = model.answer(descriptors, rows, np.tile(photos, (len(children), 1)))["score"]
    whole, *without = scores.reshape(len(children), -1).mean(1)
    return (whole - np.array(without)).reshape(len(corners), -1)


def _soft_patch(x: int, y: int) -> Image.Image:
    """A sharp edge would itself look like a feature."""
    mask = Image.new("L", (FACE_SIZE, FACE_SIZE))
    mask.paste(255, (x, y, x + PATCH, y + PATCH))
    return mask.filter(ImageFilter.GaussianBlur(1.5))
