"""How a model's training faces were cut out, so that others can be cut alike."""

import cmath
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Any

import numpy as np
from PIL import Image

from kinverify.photos.detection import Face, Scene
from kinverify.photos.warping import Window

USUAL_CROP, LARGEST_CROP = 256, 512  # pixels
FILLS = 0.6  # of the image's longer side
TOLERANCE = 0.1  # of the image's width, for each eye
NARROWEST_EYES = 0.35  # of the face's size


@dataclass(frozen=True)
class Framing:
    """The default is near FIW's.

    Attributes:
        eyes: Their places as x + iy, in shares of the width and the height. The one on the image's left is first.
        size: The usual width and height of the training images, if those were faces already cut out.
    """

    eyes: tuple[complex, complex] = (0.33 + 0.42j, 0.67 + 0.42j)
    size: tuple[int, int] | None = None

    @property
    def aspect(self) -> float:
        return self.size[0] / self.size[1] if self.size else 1.0

    def window(self, image: Image.Image, face: Face) -> Window:
        """The part of the image in which the face's eyes have their places."""
        unit = Window(image, 0j, 1 + 0j, self.aspect)
        left, right = map(unit.point, self.eyes)
        # In a face that is turned far to one side, the eyes' distance would blow up the scale.
        span = cmath.rect(max(abs(face.eyes[1] - face.eyes[0]), NARROWEST_EYES * face.size), face.tilt)
        across = span / (right - left)
        return Window(image, (sum(face.eyes) - across * (left + right)) / 2, across, self.aspect)

    def holds(self, scene: Scene) -> bool:
        """Whether the image is a face that is cut out in this way already."""
        image, faces = scene.image, scene.main_faces
        if len(faces) != 1 or scene.turn or max(image.size) > LARGEST_CROP:
            return False
        if is_crop(scene) and (max(image.size) <= USUAL_CROP or image.size == self.size):
            return True
        return all(abs(eye - place) < TOLERANCE for eye, place in zip(_shares(image, faces[0]), self.eyes, strict=True))

    def to_plain(self) -> dict[str, Any]:
        return {"eyes": [[eye.real, eye.imag] for eye in self.eyes], "size": self.size and list(self.size)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Framing":
        left, right = (complex(*eye) for eye in plain["eyes"])
        return cls((left, right), plain["size"] and tuple(plain["size"]))

    @classmethod
    def of_crops(cls, scenes: Sequence[Scene]) -> "Framing":
        """The median places of the eyes, level with each other."""
        eyes = np.array([_shares(scene.image, scene.largest) for scene in scenes])
        left, right = (complex(x, np.median(eyes.imag)) for x in np.median(eyes.real, axis=0))
        return cls((left, right), mode(scene.image.size for scene in scenes))


def is_crop(scene: Scene) -> bool:
    size = scene.image.size
    return bool(scene.faces) and max(size) <= LARGEST_CROP and scene.largest.size >= FILLS * max(size)


def _shares(image: Image.Image, face: Face) -> list[complex]:
    return [complex(eye.real / image.width, eye.imag / image.height) for eye in face.eyes]
