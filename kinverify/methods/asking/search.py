"""Ranking every face in a folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.special import expit, ndtr

from kinverify.data.dataset import Indices, Mask
from kinverify.errors import first_few, require
from kinverify.methods.asking.gallery import Gallery, Indexer, fixed_descriptors
from kinverify.methods.asking.gallery_scores import GalleryScores, score_gallery
from kinverify.methods.asking.question import People
from kinverify.methods.base import finite
from kinverify.methods.held_out import bell
from kinverify.photos import AlignedFace, FaceFinder, Framing
from kinverify.photos.detection import Face, turned
from kinverify.photos.duplicates import FaceSignatures
from kinverify.photos.found import align
from kinverify.photos.reading import pixel_limit, upright

if TYPE_CHECKING:
    from kinverify.methods.model import Model

SHORTLIST = 200
FEWEST_FOR_A_CURVE = 40
SAME_FACE, OWN_PHOTOGRAPH, SAME_PERSON = "the same face", "in the same photograph", "likely the same person"


@dataclass(frozen=True)
class Ranking:
    """Faces by how much they resemble the people in a question. This is no test of parentage.

    Attributes:
        candidates: A row a face, the best first.
        set_apart: The same for copies of the people themselves and for their companions, each with its `reason`.
        skipped: Each `file` that gave no face, and the `reason`.
        sought: "child" or "parent".
        detector: None if all the faces were cut out already.
        faces: For each role in the question, the faces that were compared.
    """

    candidates: pd.DataFrame
    set_apart: pd.DataFrame
    skipped: pd.DataFrame
    sought: str
    detector: str | None
    faces: Mapping[str, list[AlignedFace]] = field(repr=False)
    _records: NDArray[np.void] = field(repr=False)  # of the candidates, and then of those set apart
    _framing: Framing | None = field(repr=False)

    def images(self, count: int, set_apart: bool = False) -> list[Image.Image]:
        """The first few of either table's faces, as the model saw them."""
        table, records = (
            (self.set_apart, self._records[len(self.candidates) :]) if set_apart else (self.candidates, self._records)
        )
        images = []
        with pixel_limit():
            for file, record in zip(table["file"][:count], records, strict=False):
                image = turned(upright(Path(file), file), int(record["turn"]))
                face = Face(complex(record["centre"]), float(record["size"]), tuple(record["eyes"]), 0)
                images += align(image, [face], self._framing) if face.size else [image]
        return images


@torch.no_grad()
def search(model: "Model", people: People, folder: Path, finder: FaceFinder, shortlist: int) -> Ranking:
    fixed = fixed_descriptors(model.method, model.device)
    with Indexer(model.method, finder, model.framing, model.device).open(folder, fixed) as gallery:
        reasons = first_few(f"{Path(file).name}: {why.partition(';')[0]}" for file, why in gallery.skipped.items())
        require(
            gallery.files, f"{folder} has no face to rank ({reasons or 'it is empty'}); name a folder of photographs"
        )
        scored = score_gallery(model, people, gallery, fixed, shortlist)
    finite(torch.from_numpy(scored.scores))
    reasons_apart = _reasons_apart(model, people, gallery, scored.likeness)
    apart = np.any(list(reasons_apart.values()), axis=0)
    order = np.argsort(-scored.scores, kind="stable")
    order = order if scored.exact is None else order[np.argsort(~scored.exact[order], kind="stable")]
    ranked, others = order[~apart[order]], order[apart[order]]
    candidates, set_apart = (_table(model, people, gallery, scored, rows) for rows in (ranked, others))
    candidates.insert(0, "rank", np.arange(1, len(ranked) + 1))
    chance = _strangers_expected(model, len(people.roles), candidates["score"].to_numpy(), scored.scores[ranked])
    candidates.insert(3, "strangers_expected", chance)
    set_apart.insert(0, "reason", np.select([each[others] for each in reasons_apart.values()], [*reasons_apart], ""))
    faces = people.by_role()
    return Ranking(
        candidates,
        set_apart,
        pd.DataFrame(sorted(gallery.skipped.items()), columns=["file", "reason"], dtype=object),
        "parent" if "child" in faces else "child",
        gallery.detector or next(filter(None, (face.detector for face in people.faces)), None),
        faces,
        gallery.faces.take(np.concatenate([ranked, others])),
        model.framing,
    )


def _reasons_apart(model: "Model", people: People, gallery: Gallery, likeness: np.ndarray) -> dict[str, Mask]:
    """A photograph that holds a copy of a face is that face's own, however it was scaled or saved."""
    faces = gallery.faces
    copies = FaceSignatures(faces["signature"], faces["size"] > 0).match_any(FaceSignatures.from_faces(people.faces))
    named = np.isin(faces["photograph"], [face.photograph for face in people.faces if face.detector])
    return {
        SAME_FACE: np.asarray(copies),
        OWN_PHOTOGRAPH: named | np.isin(faces["key"], faces["key"][copies]),
        SAME_PERSON: likeness > _same_person_bound(model, likeness),
    }


def _same_person_bound(model: "Model", likeness: np.ndarray) -> float:
    """Photographs unlike the training faces all resemble each other, so the bound rises with the gallery's scores."""
    if "same_person" not in model.training:
        return np.inf
    (of_strangers, _), _ = model.training["strangers"]
    return model.training["same_person"] + max(0, np.quantile(likeness, 0.25) - of_strangers)


def _table(model: "Model", people: People, gallery: Gallery, scored: GalleryScores, rows: Indices) -> pd.DataFrame:
    files, scores = np.array(gallery.files, object)[rows], scored.scores[rows]
    number, count, centre, size = (gallery.faces[name][rows] for name in ("number", "count", "centre", "size"))
    names = files.copy()
    names[count > 1] += np.char.add("#", number[count > 1].astype(str)).astype(object)
    columns = {"face": names, "score": scores if scored.exact is None else np.where(scored.exact[rows], scores, np.nan)}
    if model.training.get("verdicts") and scored.log_odds is not None:
        threshold = model.threshold if len(people.roles) == 2 else model.pair_threshold
        columns |= {"probability": expit(scored.log_odds[rows]), "decision": (scores > threshold).astype(np.int64)}
    place = {"x": centre.real, "y": centre.imag, "size": size}
    columns |= {"file": files, **{name: np.where(size > 0, each.round(), np.nan) for name, each in place.items()}}
    return pd.DataFrame(
        columns | {"detector": np.array(["", gallery.detector], object)[(size > 0).astype(int)]}, copy=False
    )


def _strangers_expected(model: "Model", parents: int, scores: np.ndarray, of_gallery: np.ndarray) -> np.ndarray:
    """The larger of two estimates: from the model's held-out strangers, and from the gallery, taken as strangers.

    The first fails on photographs unlike the training faces, and the second in a small gallery.
    """
    curves = model.training.get("strangers", [])[parents - 1 : parents]
    curves = curves + ([bell(of_gallery)] if len(of_gallery) >= FEWEST_FOR_A_CURVE else [])
    if not curves:
        return np.full(len(scores), np.nan)
    return len(scores) * ndtr(np.max([(centre - scores) / spread for centre, spread in curves], axis=0))
