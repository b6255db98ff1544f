"""A fitted method: it scores faces, and saves itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from kinverify.data import Dataset
from kinverify.data.dataset import TRIPLE, Indices, Mask, parent_child_pairs, photo_cases, shared_photographs
from kinverify.data.photographs import find_faceless_rows, with_faces
from kinverify.errors import InputError, require
from kinverify.features import Backbone
from kinverify.files import check_writable, write_whole
from kinverify.methods.abstention import withhold_decisions
from kinverify.methods.asking.question import People, Person, parent_roles
from kinverify.methods.asking.search import SHORTLIST, Ranking, search
from kinverify.methods.asking.verification import Verification, verify
from kinverify.methods.base import Method, WeightedPatch, finite
from kinverify.methods.checkpoint import checkpoint_bytes, load_state, read_checkpoint
from kinverify.methods.described import blank_scorer
from kinverify.methods.faces import DescribedFaces
from kinverify.methods.held_out import ErrorRates
from kinverify.methods.parts import from_plain, to_plain
from kinverify.models.cases import CaseScorer
from kinverify.models.composite import EncodedScorer
from kinverify.ops import chunk_slices
from kinverify.photos import FaceFinder, Finding, Framing
from kinverify.photos.duplicates import PerceptualHashes

Answers = dict[str, np.ndarray]


def hash_family_names(names: Iterable[str]) -> Indices:
    digests = (blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<i8").copy()


def combine_parents(pair_scores: Tensor, samples: int) -> Tensor:
    """Each sample's score from those of its parents, in the order of `parent_child_pairs`: their mean."""
    return pair_scores.view(-1, samples).mean(0)


@torch.no_grad()
def score_members(scorer: nn.Module, parents: int, descriptors: Tensor, members: Indices) -> Tensor:
    """Score pairs or triples with a scorer that was fitted on `parents` parents.

    A pair scorer combines a couple's two scores. A triple scorer has a lone parent play both parts.
    """
    if members.shape[1] - 1 > parents:
        return combine_parents(score_members(scorer, parents, descriptors, parent_child_pairs(members)), len(members))
    rows = torch.tensor(
        members if members.shape[1] - 1 == parents else members[:, [0, 0, 1]], device=descriptors.device
    )
    if getattr(scorer, "bounds_memory", False):
        return scorer(descriptors, rows)
    parts = chunk_slices(len(rows), 4 * rows.shape[1] * descriptors[0].numel(), rows.device)
    return torch.cat([scorer(descriptors, rows[part]) for part in parts])


def _answers(threshold: float, scores: Tensor, log_odds: Tensor | None = None) -> Answers:
    values = finite(scores).cpu().double().numpy()
    answers = {"score": values, "decision": (values > threshold).astype(np.int64)}
    return answers if log_odds is None else answers | {"probability": log_odds.cpu().double().sigmoid().numpy()}


def _require_weights(loaded: nn.Module) -> None:
    """A backbone without them would download or open whatever the checkpoint names."""
    if not all(part.prepared for part in loaded.modules() if isinstance(part, Backbone)):
        raise KeyError("network")


@dataclass
class Model:
    """A method, its fitted scorer and the thresholds from its training data.

    Attributes:
        parents: 1 if the scorer takes pairs, 2 if triples. The model scores both.
        threshold: For a couple. It equals `pair_threshold` if the training data had pairs.
        pair_threshold: For a lone parent.
        fingerprints: A hash of each training face, to notice when a test reuses one.
        training: What it was fitted on and how, as plain data.
        perceptual_hashes: To notice a re-encoded, resized or mirrored training face, if the checkpoint has them.
        family_hashes: A hash of the name of each named training family.
    """

    method: Method
    scorer: nn.Module
    parents: int
    threshold: float
    pair_threshold: float
    fingerprints: Indices
    training: dict[str, Any]
    device: torch.device
    perceptual_hashes: PerceptualHashes | None = None
    family_hashes: Indices = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def calibrated(self) -> bool:
        return bool(getattr(self.scorer, "calibrated", False))

    def threshold_for(self, members: Indices) -> float:
        return self.threshold if members.shape[1] == len(TRIPLE) else self.pair_threshold

    @torch.no_grad()
    def answer(self, descriptors: Tensor, members: Indices, photos: Indices | None = None) -> Answers:
        """Each sample's `score` and `decision`. A calibrated model adds `probability`, and all three for each parent.

        It takes from `photos`, where they are known, whether two faces share a photograph.
        """
        threshold = self.threshold_for(members)
        if not isinstance(self.scorer, CaseScorer) or not self.calibrated:
            return _answers(threshold, score_members(self.scorer, self.parents, descriptors, members))
        cases = self.pair_cases(members, photos)
        pairs, told = (torch.tensor(each, device=descriptors.device) for each in (parent_child_pairs(members), cases))
        scores, log_odds = self.scorer.answer(descriptors, pairs, told)
        answers = _answers(threshold, *(combine_parents(each, len(members)) for each in (scores, log_odds)))
        if members.shape[1] == len(TRIPLE):
            for role, *own in zip(TRIPLE, scores.chunk(2), log_odds.chunk(2), strict=False):
                answers |= {f"{role}_{name}": values for name, values in _answers(self.pair_threshold, *own).items()}
        return answers

    def pair_cases(self, members: Indices, photos: Indices | None) -> Indices:
        return photo_cases(parent_child_pairs(np.full_like(members, -1) if photos is None else photos))

    @property
    def framing(self) -> Framing | None:
        """Where the training faces have their eyes, if that is known."""
        plain = self.training.get("framing")
        return Framing.from_plain(plain) if plain else None

    def describe(self, data: Dataset, colour: bool = False) -> DescribedFaces:
        fitted = self.training.get("embeddings")
        given = None if data.embeddings is None else list(data.embeddings.shape[1:])
        wanted, found = (f"embeddings of shape {tuple(shape)}" if shape else "images" for shape in (fitted, given))
        require(given == fitted, f"the model was fitted on {wanted}, but was given {found}; see --data.embeddings")
        return DescribedFaces.of(data, self.method, self.device, colour)

    def predict(self, data: Dataset) -> pd.DataFrame:
        """The data's table, in its order, with the columns of `answer`, and `detector` if one found faces.

        A row gets no decision if an image has no face, or if a parent and the child are the same face. The column
        `no_decision_reason` then says which.
        """
        data = with_faces(data, self.framing, self.device)
        has_faces, faces = ~find_faceless_rows(data), self.describe(data)
        found_in = np.array([data.aligned[path].photograph if path in data.aligned else -1 for path in data.paths])
        photos, listed_photos = shared_photographs(found_in[data.members]), data.photos
        if listed_photos is not None:  # row by row, so that no row depends on what another lists
            photos = np.where((listed_photos >= 0).any(1, keepdims=True), listed_photos, photos)
        scores = data.scored(self.answer(faces.descriptors, data.members, photos))
        is_same_face = faces.match_pairs(parent_child_pairs(data.members)).reshape(-1, len(data))
        scores = withhold_decisions(scores, has_faces, is_same_face)
        return scores.assign(detector=data.detector) if data.detector else scores

    def find_trained_rows(self, data: Dataset, faces: DescribedFaces) -> Mask:
        """Return the rows of `data` that have a training face, a copy of one, or a named training family."""
        is_trained_face = np.isin(faces.fingerprints, self.fingerprints)
        if faces.signatures and self.perceptual_hashes:
            is_trained_face |= self.perceptual_hashes.match_faces(faces.signatures)
        names = np.array(sorted(data.named_families), object)
        trained_names = set(names[np.isin(hash_family_names(names), self.family_hashes)])
        return np.asarray(is_trained_face[data.members].any(1) | data.find_family_rows(trained_names))

    def _people(self, people: Mapping[str, Person | None], finder: FaceFinder) -> People:
        require(not self.training.get("embeddings"), "the model was fitted on embeddings; use predict, with theirs")
        return People.find(people, self.method, finder, self.framing, self.device)

    def verify(
        self,
        *,
        child: Person,
        father: Person | None = None,
        mother: Person | None = None,
        parent: Person | None = None,
        same_photo: bool | None = None,
        explain: bool = False,
        **finding: Unpack[Finding],
    ) -> Verification:
        """Score one child against a couple or one parent.

        A person is a photograph, or a list of them. A photograph is a path, a PIL image, or an RGB array `(H, W, 3)`
        or tensor `(3, H, W)` of uint8 or of floats from 0 to 1. Among several faces, choose the second from the left
        with `"photo.jpg#2"` or `(photo, 2)`.

        Args:
            same_photo: Whether all the faces, or no two, are from one photograph. If None, the images decide.
            explain: Also measure each patch's contribution.
            finding: `detector`, `detector_weights`, `min_face` and `cropped`, as in `FaceFinder`.
        """
        require(child is not None, "give the child")
        people = self._people({**parent_roles(father, mother, parent), "child": child}, FaceFinder(**finding))
        return verify(self, people, same_photo, explain)

    def search(
        self,
        gallery: str | Path,
        *,
        father: Person | None = None,
        mother: Person | None = None,
        parent: Person | None = None,
        child: Person | None = None,
        shortlist: int = SHORTLIST,
        **finding: Unpack[Finding],
    ) -> Ranking:
        """Rank every face in a folder as the child of a parent or a couple, or as a parent of a child.

        The people and `finding` are as in `verify`. SF-GFVF gives its own score to the `shortlist` best faces alone.
        """
        either = (child is None) != all(each is None for each in (father, mother, parent))
        require(either, "give father and mother, or one parent, to find a child; or the child alone to find a parent")
        require(shortlist > 0, f"shortlist must be above 0, not {shortlist}")
        finder, folder = FaceFinder(**finding), Path(gallery).expanduser()
        require(folder.is_dir(), f"{folder} is not a folder; name the folder of photographs to search")
        people = self._people(parent_roles(father, mother, parent) if child is None else {"child": child}, finder)
        return search(self, people, folder, finder, shortlist)

    def weighted_patches(self) -> list[WeightedPatch]:
        scorer = self.scorer.scorer if isinstance(self.scorer, EncodedScorer) else self.scorer
        return [] if self.training.get("embeddings") else self.method.weighted_patches(scorer)

    def to_bytes(self) -> bytes:
        hash_arrays = vars(self.perceptual_hashes) if self.perceptual_hashes else {}
        return checkpoint_bytes(
            {
                "method": to_plain(self.method),
                "method_state": {name: tensor.cpu() for name, tensor in self.method.state_dict().items()},
                "state_dict": {name: tensor.cpu().clone() for name, tensor in self.scorer.state_dict().items()},
                "parents": self.parents,
                "threshold": self.threshold,
                "pair_threshold": self.pair_threshold,
                "fingerprints": torch.from_numpy(self.fingerprints),
                "training": self.training,
                "family_hashes": torch.from_numpy(self.family_hashes),
                "perceptual_hashes": {name: torch.from_numpy(array) for name, array in hash_arrays.items()},
            }
        )

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write a checkpoint that holds everything needed to score images, and no face."""
        path = Path(path).expanduser()
        check_writable(path, overwrite)
        write_whole(path, self.to_bytes())

    @classmethod
    def load(cls, path: Path, device: torch.device, classes: Iterable[type | nn.Module] = ()) -> "Model":
        saved = read_checkpoint(path)
        try:
            method = from_plain(saved["method"], classes)
            load_state(method, saved["method_state"])
            if not method.trains_network:
                _require_weights(method)
            scorer = blank_scorer(method)
            load_state(scorer, saved["state_dict"])
            _require_weights(scorer)
            numbers = int(saved["parents"]), float(saved["threshold"]), float(saved["pair_threshold"])
            model = cls(method, scorer.eval(), *numbers, saved["fingerprints"].numpy(), saved["training"], device)
            if hash_tensors := saved.get("perceptual_hashes"):  # both kinds of hash are optional in format 1
                model.perceptual_hashes = PerceptualHashes(
                    **{key: value.numpy() for key, value in hash_tensors.items()}
                )
            model.family_hashes = np.asarray(saved.get("family_hashes", []), np.int64)
            model._check_record()
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"{path} does not match its method ({type(error).__name__}); fit the model again"
            ) from error
        scorer.to(device)
        return model

    def _check_record(self) -> None:
        """Reads all that answers will, so that a faulty checkpoint fails when it is opened."""
        rates = [ErrorRates(**each) for each in self.training.get("error_rates", [])]
        numbers = [
            *(self.threshold, self.pair_threshold, self.training.get("same_person", 0), self.training["seed"]),
            *(each.false_accepts + each.false_rejects for each in rates),
            *(centre + spread for centre, spread in self.training.get("strangers", [])),
            *((*self.framing.eyes, self.framing.aspect) if self.framing else ()),
        ]
        named = self.training.keys() >= {"data", "generated", "unconverged"}
        if not named or self.parents not in (1, 2) or np.isnan(numbers).any():
            raise ValueError("the training record")
