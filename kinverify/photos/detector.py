"""What a face detector gives."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor


class Detector(ABC):
    """Finds upright faces in a batch of images of one size.

    Attributes:
        name: For results.
        identity: Equal for detectors that find the same faces.
        smallest: The width in pixels of the smallest face that it finds.
        close_up: The size of an image, two faces wide, in which it places the eyes best.
        likely: The confidence in such a close-up from which a candidate is a face.
        sure: The confidence from which a face is certainly upright.
    """

    name: str
    identity: str
    smallest: int
    close_up: int
    likely: float
    sure: float

    @abstractmethod
    def scan(self, images: Tensor) -> list[np.ndarray]:
        """For each of RGB `images (B, 3, H, W)` from 0 to 255, a row a face.

        It has the x and y of a box's two corners and of the two eyes, from the image's left, and then a confidence.
        """

    def inspect(self, close_ups: Tensor) -> list[np.ndarray]:
        """`scan` for close-ups, where it pays to look harder for the eyes."""
        return self.scan(close_ups)
