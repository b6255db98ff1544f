"""A gallery's scores against the people in a question: by matrix products, where the scorer has factors."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinverify.data.dataset import Indices
from kinverify.methods.asking.gallery import Gallery, digest
from kinverify.methods.asking.question import People
from kinverify.methods.asking.shards import DESCRIPTORS
from kinverify.models.cases import CaseScorer
from kinverify.models.factors import ProductScorer
from kinverify.ops.cases import APART, TOGETHER, UNKNOWN

if TYPE_CHECKING:
    from kinverify.methods.model import Model


class GalleryScores(NamedTuple):
    scores: np.ndarray  # (F,), as `verify` gives them
    likeness: np.ndarray  # (F,), the highest score with any one face of the question, taken as another photograph's
    log_odds: np.ndarray | None = None
    exact: np.ndarray | None = None  # (F,), if some of the scores are rough


def score_gallery(model: "Model", people: People, gallery: Gallery, fixed: Tensor, shortlist: int) -> GalleryScores:
    scorer = model.scorer
    if not isinstance(scorer, ProductScorer) or not scorer.factorises:
        scored = gallery.map(DESCRIPTORS, lambda descriptors: _face_by_face(model, people, descriptors), False)
        return GalleryScores(*scored.numpy().T)
    scored_by_products = _from_products(model, scorer, people, gallery, _products(scorer, people, gallery, fixed))
    if not scorer.approximate:
        return scored_by_products
    scores, likeness, *_ = scored_by_products
    best = np.sort(np.argsort(-scores)[:shortlist])
    scores[best] = _face_by_face(model, people, gallery.descriptors(best), with_likeness=False)[:, 0].numpy()
    return GalleryScores(scores, likeness, exact=np.isin(np.arange(len(scores)), best))


def _face_by_face(model: "Model", people: People, descriptors: Tensor, with_likeness: bool = True) -> Tensor:
    """`(F, 2)`: the scores and the likeness."""
    everyone = torch.cat([people.descriptors, descriptors])
    found = np.arange(len(people.faces), len(everyone))

    def score(known: Indices) -> np.ndarray:
        sides = np.tile(known, (len(found), 1)), found
        return model.answer(everyone, np.column_stack(sides[::-1] if "child" in people.roles else sides))["score"]

    scores = np.array([score(known) for known in people.combinations(*people.roles)])
    couple = with_likeness and len(people.roles) == 2
    alone = np.array([score(np.array([face])) for face in range(len(people.faces))]) if couple else scores
    return torch.from_numpy(np.column_stack([scores.mean(0), alone.max(0)]))


def _products(scorer: ProductScorer, people: People, gallery: Gallery, fixed: Tensor) -> list[Tensor]:
    """For each factor, `(F, Q, places, K)`: each face of the gallery with each of the question."""
    children = "child" not in people.roles
    known, probe = scorer.factors(people.descriptors, not children), scorer.factors(fixed, children)
    kind, shapes = digest(children, *probe), [each.shape[1:] for each in probe]
    gallery.derive(kind, lambda rows: torch.cat([each.flatten(1) for each in scorer.factors(rows, children)], 1))

    def multiply(rows: Tensor) -> list[Tensor]:
        factors = zip(rows.split([shape.numel() for shape in shapes], 1), shapes, known, strict=True)
        return [_multiply(each.view(len(rows), *shape), theirs) for each, shape, theirs in factors]

    sizes = [each.shape[1:] for each in multiply(torch.cat([each.flatten(1) for each in probe], 1))]
    flat = gallery.map(kind, lambda rows: torch.cat([each.flatten(1) for each in multiply(rows)], 1), True)
    return [
        each.unflatten(1, size)
        for each, size in zip(flat.split([*map(torch.Size.numel, sizes)], 1), sizes, strict=True)
    ]


def _multiply(gallery: Tensor, known: Tensor) -> Tensor:
    """`(F, places, K, D)` and `(Q, places, K, D)`. The gallery's side is read once, and never copied."""
    faces, places, blocks, _ = gallery.shape
    known = known.expand(-1, max(places, known.shape[1]), -1, -1)
    rows = known.unflatten(1, (places, -1)).permute(1, 3, 0, 2, 4).flatten(2, 3).flatten(0, 1)
    products = rows @ gallery.flatten(1, 2).permute(1, 2, 0)
    return products.view(places, blocks, len(known), -1, faces).permute(4, 2, 0, 3, 1).flatten(2, 3)


def _from_products(
    model: "Model", scorer: ProductScorer, people: People, gallery: Gallery, products: Sequence[Tensor]
) -> GalleryScores:
    def between(known: Sequence[int]) -> Iterator[Tensor]:
        """One face in every place, or a couple in one each."""
        if len(known) == 1:
            return (each[:, known[0]] for each in products)
        return (torch.stack([each[:, face, place] for place, face in enumerate(known)], 1) for each in products)

    def pooled(alone: Sequence[Tensor]) -> np.ndarray:
        """The mean over each person's faces, and then over the people."""
        by_face = torch.stack([*alone])
        return _numbers(torch.stack([by_face[faces].mean(0) for faces in people.roles.values()]).mean(0))

    if isinstance(scorer, CaseScorer) and scorer.calibrated:
        answers, likeness = [], []
        for number, face in enumerate(people.faces):
            views = scorer.fused.each_from_products(between([number]))
            shared = (gallery.faces["photograph"] == face.photograph) & (face.photograph >= 0)
            cases = torch.tensor(np.where(shared, TOGETHER, UNKNOWN), device=views.device)
            answers.append(scorer.weigh(views, cases))
            likeness.append(scorer.weigh(views, torch.full_like(cases, APART))[0])
        scores, log_odds = map(pooled, zip(*answers, strict=True))
        return GalleryScores(scores, _numbers(torch.stack(likeness).amax(0)), log_odds)
    likeness = [scorer.from_products(between([face])) for face in range(len(people.faces))]
    if len(people.roles) == model.parents == 2:
        couples = people.combinations(*people.roles).tolist()
        scores = _numbers(torch.stack([scorer.from_products(between(couple)) for couple in couples]).mean(0))
    else:
        scores = pooled(likeness)
    return GalleryScores(scores, _numbers(torch.stack(likeness).amax(0)))


def _numbers(scores: Tensor) -> np.ndarray:
    return scores.cpu().double().numpy()
