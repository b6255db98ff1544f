"""The faces that a photograph holds, cut out and aligned."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np
from PIL import Image

from kinverify.errors import InputError
from kinverify.photos.detection import Face, Scene
from kinverify.photos.framing import Framing
from kinverify.photos.warping import as_bytes, cut

ALIGNED_SIZE = 224
SAMPLE_SIDE = 128
CONTEXT_SIZE = 64
CONTEXT_RADIUS = 1.2  # in face sizes. It covers all of a tight crop, whose copies then match at any resolution.
MIN_PORTRAIT_SHARE = 0.2  # of the longer side. With a smaller face, two people before one backdrop could match.


class NoFaceError(InputError):
    """An image is readable, but shows no face."""


@dataclass(frozen=True)
class AlignedFace:
    """A face as a model sees it.

    Attributes:
        name: Its photograph's, with `#2` for the second of several faces.
        image: RGB, with the eyes in their places. A face that was cut out already is as it was given.
        detector: The name of the one that found it, or None if it was cut out already.
        number: Among the photograph's faces from left to right, from 1.
        face: Where it is, once the photograph is turned by `turn` degrees anticlockwise.
        photograph: A hash of that photograph's pixels, or -1 for a face that was cut out already.
        context: A thumbnail of the unaligned region around a detected face, by which copies are recognised.
        portrait: A thumbnail of the whole photograph, if this is its one main face and not a small part of it.
    """

    name: str
    image: Image.Image = field(repr=False)
    detector: str | None = None
    number: int = 1
    face: Face | None = None
    turn: int = 0
    photograph: int = -1
    context: Image.Image | None = field(default=None, repr=False)
    portrait: Image.Image | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Found:
    """What a photograph holds. With no `detector`, it is itself one face."""

    name: str
    scene: Scene
    detector: str | None
    framing: Framing | None
    numbered: bool = True  # a portrait's smaller faces may not have been looked for

    def aligned(self, numbers: Sequence[int] | None = None) -> list[AlignedFace]:
        """The faces with these numbers, or all."""
        scene = self.scene
        if self.detector is None:
            return [AlignedFace(self.name, scene.image) for _ in numbers or [1]]
        if not scene.faces:
            raise NoFaceError(
                f"{self.detector} finds no face in {self.name}; use another photograph, lower min_face for a small "
                "face, or set cropped to true if it is a face already cut out"
            )
        photograph = int.from_bytes(blake2b(sampled(scene.image).tobytes(), digest_size=7).digest())
        numbers = numbers or range(1, len(scene.faces) + 1)
        names = [f"{self.name}#{number}" if self.numbered and len(scene.faces) > 1 else self.name for number in numbers]
        faces = [scene.faces[number - 1] for number in numbers]
        return [
            AlignedFace(
                name,
                image,
                self.detector,
                number,
                face,
                scene.turn,
                photograph,
                crop_context(scene, face),
                reduce_portrait(scene, face),
            )
            for name, image, number, face in zip(
                names, align(scene.image, faces, self.framing), numbers, faces, strict=True
            )
        ]


def align(image: Image.Image, faces: Sequence[Face], framing: Framing | None) -> list[Image.Image]:
    pixels = cut([(framing or Framing()).window(image, face) for face in faces], ALIGNED_SIZE)
    return [*map(Image.fromarray, as_bytes(pixels))]


def crop_context(scene: Scene, face: Face) -> Image.Image:
    center, radius = np.array([face.centre.real, face.centre.imag]), CONTEXT_RADIUS * face.size
    left, top = np.clip(center - radius, 0, np.subtract(scene.image.size, 1)).tolist()
    right, bottom = np.clip(center + radius, 1, scene.image.size).tolist()
    return scene.image.resize((CONTEXT_SIZE, CONTEXT_SIZE), Image.Resampling.BICUBIC, (left, top, right, bottom), 3)


def reduce_portrait(scene: Scene, face: Face) -> Image.Image | None:
    """Unlike the context, this thumbnail does not depend on where the detector puts its box in each copy."""
    if scene.main_faces != [face] or face.size < MIN_PORTRAIT_SHARE * max(scene.image.size):
        return None
    return scene.image.resize((CONTEXT_SIZE, CONTEXT_SIZE), Image.Resampling.BICUBIC, reducing_gap=2)


def sampled(image: Image.Image) -> Image.Image:
    """A few of its pixels, which are as quick to take from any size."""
    return image.resize((SAMPLE_SIDE, SAMPLE_SIDE), Image.Resampling.NEAREST)
