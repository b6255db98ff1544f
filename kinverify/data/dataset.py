"""The one dataset type, and its samples as indices."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kinverify.data.cells import normalize_name, one_spelling
from kinverify.errors import first_few, require
from kinverify.ops.cases import APART, TOGETHER, UNKNOWN
from kinverify.photos import AlignedFace, FaceFinder
from kinverify.photos.reading import Picture

TRIPLE = ("father", "mother", "child")
PAIR = ("parent", "child")
OPTIONAL_COLUMNS = ("label", "fold", "relation", "family", "child_family")
KNOWN_COLUMNS = (*TRIPLE, "parent", *OPTIONAL_COLUMNS, *(f"{role}_photo" for role in (*TRIPLE, "parent")))
ANY_RELATION = "all"
ANSWERS = [who + what for who in ("", "father_", "mother_") for what in ("score", "decision", "probability")]
REASON_COLUMN = "no_decision_reason"

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def parent_child_pairs(members: Indices) -> Indices:
    """Each parent with the child: all the fathers' pairs, then all the mothers'."""
    return np.concatenate([members[:, [side, -1]] for side in range(members.shape[1] - 1)])


def photo_cases(photos: Indices) -> Indices:
    """Whether each child shares a photograph with a parent."""
    named = photos >= 0
    together = (named[:, -1:] & (photos[:, :-1] == photos[:, -1:])).any(1)
    return np.where(together, TOGETHER, np.where(named.all(1), APART, UNKNOWN))


def shared_photographs(photographs: Indices) -> Indices:
    """Only those that a parent shares with the child. Two files may still be parts of one photograph."""
    shared = (photographs == photographs[:, -1:]) & (photographs[:, :-1] == photographs[:, -1:]).any(1, keepdims=True)
    return np.where(shared, photographs, -1)


@dataclass(frozen=True)
class Groups:
    """Labelled samples, each a row of indices into one array of faces: the parent or parents, then the child."""

    members: Indices  # (N, 2) or (N, 3)
    labels: Indices  # (N,), 1 for kin
    folds: Indices  # (N,)
    families: Indices  # (N, 2), the parents' and the child's
    photos: Indices | None = None  # like `members`, with -1 where a face's photograph is not named
    image_ids: Indices | None = None  # like `members`, and equal for re-encoded, resized or mirrored copies

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, rows: Mask | Indices) -> "Groups":
        return Groups(*(None if column is None else column[rows] for column in vars(self).values()))  # type: ignore[arg-type]

    def __add__(self, other: "Groups") -> "Groups":
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return Groups(*(None if ours is None else np.concatenate([ours, theirs]) for ours, theirs in both))  # type: ignore[arg-type]

    def between(self, *columns: int) -> "Groups":
        """The same samples, with only these members and in this order."""
        photos, image_ids = (None if ids is None else ids[:, columns] for ids in (self.photos, self.image_ids))
        return replace(self, members=self.members[:, columns], photos=photos, image_ids=image_ids)

    @property
    def cases(self) -> Indices:
        return np.full(len(self), UNKNOWN) if self.photos is None else photo_cases(self.photos)

    def as_pairs(self) -> "Groups":
        """A sample for each of `parent_child_pairs`."""
        return reduce(add, (self.between(parent, -1) for parent in range(self.members.shape[1] - 1)))

    def apart_from(self, other: "Groups") -> Mask:
        """The samples that share no face and no family with `other`: those that may train a model to score it."""
        shared_face = np.any(np.isin(self.members, other.members), axis=1)
        if self.image_ids is not None and other.image_ids is not None:
            shared_face |= np.any(np.isin(self.image_ids, other.image_ids), axis=1)
        return np.asarray(~(shared_face | np.any(np.isin(self.families, other.families), axis=1)))

    def training_masks(self) -> Mask:
        """`(1 + folds, N)`: all samples, then for each fold, in order, the samples that are apart from it."""
        inner = [self.apart_from(self[self.folds == fold]) for fold in np.unique(self.folds)]
        return np.stack([np.ones(len(self), bool), *inner])


@dataclass(frozen=True)
class Dataset:
    """Samples as a table, and the image files that it names.

    Attributes:
        name: A benchmark's name, or else the name of the table or folder.
        table: A row a sample. A dataset of questions has no labels, folds or families unless its file had them.
        paths: Each distinct image, as an absolute path.
        members: For each row, the indices in `paths` of its parent or parents and its child.
        splits: Where the folds and negatives come from, in words.
        benchmark: Whether this is a whole published data set, to which published figures apply.
        source: The arguments with which `load_dataset` gives this dataset again.
        couples: Whether a triple's first two members are spouses.
        fiw: Whether it is a folder or list of FIW, whose rarer relations are too small for models of their own.
        embeddings: For each of `paths`, the `(blocks, dim)` numbers that take the image's place.
        finder: Finds the faces, where the images are whole photographs.
        aligned: Those faces, once they are found.
        faceless: The images that show no face, or None before the faces are looked for.
        faceless_sample_count: The number of samples that were excluded for such an image.
        named_families: The normalised family names that the source gives, and that hold across data sets.
    """

    name: str
    table: pd.DataFrame
    paths: list[Path]
    members: Indices
    splits: str
    benchmark: bool = False
    source: dict[str, Any] = field(default_factory=dict)
    couples: bool = True
    fiw: bool = False
    embeddings: NDArray[np.float32] | None = None
    finder: FaceFinder = field(default_factory=FaceFinder)
    aligned: Mapping[Path, AlignedFace] = field(default_factory=dict)
    faceless: frozenset[Path] | None = None
    faceless_sample_count: int = 0
    named_families: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.table)

    @property
    def roles(self) -> tuple[str, ...]:
        return TRIPLE if self.members.shape[1] == len(TRIPLE) else PAIR

    @property
    def pictures(self) -> list[Picture]:
        """For each of `paths`, the face that was found in it, or else the file."""
        return [self.aligned[path].image if path in self.aligned else path for path in self.paths]

    @property
    def detector(self) -> str | None:
        return next((face.detector for face in self.aligned.values()), None)

    @property
    def relations(self) -> pd.Series:
        return relations_of(self.table)

    def rows_by_relation(self) -> list[tuple[str, Indices]]:
        numbers, names = pd.factorize(self.relations)
        return [(name, np.flatnonzero(numbers == number)) for number, name in enumerate(names)]

    @property
    def groups(self) -> Groups:
        complete = {"label", "fold", "family", "child_family"} <= set(self.table)
        require(complete, f"{self.name} was loaded as questions, which have no folds; load it without questions=True")
        families = pd.factorize(self.table[["family", "child_family"]].to_numpy().ravel())[0].reshape(-1, 2)
        labels, folds = (self.table[column].to_numpy(np.int64) for column in ("label", "fold"))
        return Groups(self.members, labels, folds, families, self.photos)

    @property
    def photos(self) -> Indices | None:
        """A number for each face's photograph, or -1. None if the table names none."""
        columns = [f"{role}_photo" for role in self.roles]
        if self.table.columns.intersection(columns).empty:
            return None
        names = one_spelling(pd.Series(self.table.reindex(columns=columns).to_numpy(object, na_value="").ravel()))
        numbers = pd.factorize(names.mask(names == ""))[0].reshape(len(self), -1)
        return numbers if (numbers >= 0).any() else None

    def find_family_rows(self, normalized_names: Set[str]) -> Mask:
        """Return the rows whose parents or child belong to one of these `named_families`."""
        names, columns = self.named_families & normalized_names, self.table[["family", "child_family"]]
        spellings = [name for name in pd.unique(columns.to_numpy().ravel()) if normalize_name(name) in names]
        return np.asarray(columns.isin(spellings).any(axis=1))

    def only(self, relation: str) -> "Dataset":
        kept = (self.relations == relation).to_numpy()
        known = first_few(self.relations.unique(), 12)
        require(kept.any(), f"{self.name} has no relation {relation!r}; choose from {known}")
        return replace(self.subset(kept), source=self.source | {"relation": relation})

    def subset(self, kept: Mask) -> "Dataset":
        used, members = np.unique(self.members[kept], return_inverse=True)
        return replace(
            self,
            table=self.table[kept].reset_index(drop=True),
            paths=[self.paths[index] for index in used],
            members=members.reshape(-1, len(self.roles)),
            embeddings=None if self.embeddings is None else self.embeddings[used],
        )

    def scored(self, answers: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
        """The rows of `scores.csv`. Questions get an empty label, and an earlier model's answers are dropped."""
        table = self.table.drop(columns=[*ANSWERS, REASON_COLUMN], errors="ignore")
        return table.assign(label=table.get("label", pd.NA), **answers)

    def portable_table(self) -> pd.DataFrame:
        """The table with absolute image paths, which reads the same from any folder."""
        paths = np.array([str(path) for path in self.paths], dtype=object)
        return self.table.assign(**dict(zip(self.roles, paths[self.members.T], strict=True)))


def roles_of(table: pd.DataFrame) -> tuple[str, ...]:
    return TRIPLE if set(TRIPLE) <= set(table.columns) else PAIR


def relations_of(table: pd.DataFrame) -> pd.Series:
    return table["relation"] if "relation" in table else pd.Series(ANY_RELATION, table.index)
