"""A dataset whose images may be whole photographs."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
import torch

from kinverify.data.dataset import Dataset, Mask
from kinverify.data.drawing import FRAMING
from kinverify.errors import first_few, require
from kinverify.photos import Framing
from kinverify.photos.choice import find_chosen_faces
from kinverify.photos.finder import NoDetector
from kinverify.photos.reading import is_generated, opened, pixel_limit, split_number

SAMPLE = 64
IMAGES_IN_MEMORY = 4096
MAX_FACELESS_SHARE = 0.5


def _unsettled(data: Dataset) -> list[int]:
    """The images that a detector must see: all but those that are trusted to be faces already cut out."""
    if data.embeddings is not None or data.faceless is not None:
        return []
    numbered = [split_number(path) for path in data.paths]
    if data.finder.cropped is not None:
        return [index for index, (_, number) in enumerate(numbered) if number or not data.finder.cropped]
    indices = []
    with pixel_limit():
        for index, (file, number) in enumerate(numbered):
            with opened(file, file) as image:
                if number is not None or not data.finder.takes_whole(file, image):
                    indices.append(index)
    return indices


def training_framing(data: Dataset, device: torch.device) -> Framing | None:
    """Where the data's faces have their eyes, or None if that cannot be measured."""
    if data.embeddings is not None:
        return None
    places = np.unique(np.linspace(0, len(data.paths) - 1, SAMPLE).astype(int))
    sample = [split_number(data.paths[place])[0] for place in places]
    with pixel_limit(), opened(sample[0], sample[0]) as first:
        if is_generated(first):
            return FRAMING
    try:
        return data.finder.framing_of(sample, device)
    except NoDetector:
        return None


def with_faces(data: Dataset, framing: Framing | None, device: torch.device) -> Dataset:
    """`data` with the face of each photograph cut out in this way, and the images without a face in `faceless`."""
    aligned, faceless = dict(data.aligned), set(data.faceless or ())
    for paths in batched((data.paths[index] for index in _unsettled(data)), IMAGES_IN_MEMORY, strict=False):
        for path, face in zip(paths, find_chosen_faces(paths, data.finder, framing, device), strict=True):
            if face is None:
                faceless.add(path)
            elif face.detector:
                aligned[path] = face
    return replace(data, aligned=aligned, faceless=frozenset(faceless))


def find_faceless_rows(data: Dataset) -> Mask:
    """Return the rows that name an image in `data.faceless`."""
    return np.asarray(np.array([path in (data.faceless or ()) for path in data.paths])[data.members].any(1))


def prepare_labelled_faces(data: Dataset, framing: Framing | None, device: torch.device) -> Dataset:
    """Find the faces, name their photographs, and exclude the samples that have an image without a face."""
    data = with_faces(data, framing, device)
    if (is_faceless := find_faceless_rows(data)).any():
        names = first_few(sorted(data.faceless or ()))
        problem = f"{is_faceless.sum()} of {len(data)} samples of {data.name} have an image without a face: {names}"
        require(
            is_faceless.mean() <= MAX_FACELESS_SHARE,
            f"{problem}; use other images, lower min_face, or set cropped to true for faces already cut out",
        )
        warnings.warn(f"{problem}. They are excluded", stacklevel=2)
        data = replace(data.subset(~is_faceless), faceless_sample_count=int(is_faceless.sum()))
    return with_photo_names(data)


def with_photo_names(data: Dataset) -> Dataset:
    """Where the table does not say which photograph a face is from, it is the one that the face was found in."""
    if not data.aligned or data.photos is not None:
        return data
    files: dict[int | None, str] = {}
    for path, face in data.aligned.items():
        files.setdefault(face.photograph, str(split_number(path)[0]))
    names = np.array([files[data.aligned[path].photograph] if path in data.aligned else "" for path in data.paths])
    columns = {f"{role}_photo": names[faces] for role, faces in zip(data.roles, data.members.T, strict=True)}
    return replace(data, table=data.table.assign(**columns))


def framed_alike(
    data: Dataset, *others: Dataset | None, device: torch.device, framing: Framing | None = None
) -> tuple[Dataset, list[Dataset | None]]:
    """Training data and others, with their photographs cut as the training faces are."""
    if not any(each and _unsettled(each) for each in (data, *others)):
        return data, list(others)
    framing = framing or training_framing(data, device)
    prepare = partial(prepare_labelled_faces, framing=framing, device=device)
    return prepare(data), [each and prepare(each) for each in others]
