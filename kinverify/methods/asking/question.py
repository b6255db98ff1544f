"""The people in one question, each with one or more photographs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from kinverify.data import read_faces
from kinverify.data.dataset import Indices
from kinverify.errors import require
from kinverify.methods.base import Method
from kinverify.methods.face_files import FaceFiles
from kinverify.methods.faces import checked_descriptors
from kinverify.photos import AlignedFace, FaceFinder, Framing, Photo, choose_faces

Person = Photo | Sequence[Photo]
MOST_PHOTOS = 20


@dataclass(frozen=True)
class People:
    """`roles` has, for each person, their places among `faces` and `descriptors`."""

    faces: list[AlignedFace]
    roles: dict[str, list[int]]
    descriptors: Tensor

    @classmethod
    def find(
        cls,
        people: Mapping[str, Person | None],
        method: Method,
        finder: FaceFinder,
        framing: Framing | None,
        device: torch.device,
    ) -> "People":
        listed = {role: _photos(person) for role, person in people.items() if person is not None}
        for role, photos in listed.items():
            require(0 < len(photos) <= MOST_PHOTOS, f"give from 1 to {MOST_PHOTOS} photographs of the {role}")
        owners = [role for role, photos in listed.items() for _ in photos]
        everyone = [photo for photos in listed.values() for photo in photos]
        faces = choose_faces(everyone, finder, framing, device, [f"the {role}'s image" for role in owners])
        roles = {role: [place for place, owner in enumerate(owners) if owner == role] for role in listed}
        return cls(faces, roles, describe_faces(faces, method, device))

    def combinations(self, *roles: str) -> Indices:
        """Every way to take one face of each of these people."""
        return np.array(list(product(*(self.roles[role] for role in roles))))

    def by_role(self) -> dict[str, list[AlignedFace]]:
        return {role: [self.faces[place] for place in places] for role, places in self.roles.items()}


def describe_faces(faces: Sequence[AlignedFace], method: Method, device: torch.device) -> Tensor:
    """These leave no trace in the backbones' cache."""
    images = [face.image for face in faces]
    return checked_descriptors(FaceFiles(images, read_faces(images), device, cached=False), method)


def parent_roles(father: Person | None, mother: Person | None, parent: Person | None) -> dict[str, Person]:
    given = {"father": father, "mother": mother, "parent": parent}
    parents = {role: person for role, person in given.items() if person is not None}
    require(len(parents) == 1 or (len(parents) == 2 and parent is None), "give father and mother, or one parent")
    return parents


def _photos(person: Person) -> list[Photo]:
    numbered = isinstance(person, tuple) and len(person) == 2 and isinstance(person[1], int | np.integer)
    return list(person) if isinstance(person, list | tuple) and not numbered else [person]  # type: ignore[list-item]
