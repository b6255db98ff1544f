"""The first paper's detector: OpenCV's cascades for the face (Viola and Jones, 2001), and then for each eye."""

from pathlib import Path
from threading import Lock

import numpy as np
from torch import Tensor

from kinverify.errors import InputError
from kinverify.photos.detector import Detector
from kinverify.photos.warping import as_bytes

INSTALL = "pip install 'opencv-python-headless<5'"
USUAL_EYES = np.array([[0.31, 0.39], [0.69, 0.39]])  # in a face's box
EYE_REACH = 0.14
NEIGHBOURS = 3


class ViolaJones(Detector):
    """Its confidence is the number of neighbouring windows that agree."""

    name, identity, smallest, close_up, likely, sure = "Viola-Jones", "Viola-Jones", 24, 256, 10, 30

    def __init__(self) -> None:
        try:
            import cv2

            folder = Path(cv2.data.haarcascades)  # type: ignore[attr-defined]
            self.faces, self.eyes = (
                cv2.CascadeClassifier(str(folder / f"haarcascade_{name}.xml")) for name in ("frontalface_alt2", "eye")
            )
        except ImportError, AttributeError:  # OpenCV 5 has no cascades
            raise InputError(f"the detector Viola-Jones needs OpenCV 4; run `{INSTALL}`") from None
        self.lock = Lock()  # a cascade keeps the image that it is working on

    def scan(self, images: Tensor) -> list[np.ndarray]:
        return [self._faces(gray, self.smallest) for gray in _gray(images)]

    def inspect(self, close_ups: Tensor) -> list[np.ndarray]:
        found = []
        for gray in _gray(close_ups):
            found.append(self._faces(gray, self.close_up // 4))
            for row in found[-1]:
                row[4:8] = self._eyes(gray, row[4:8].reshape(2, 2), row[2] - row[0]).ravel()
        return found

    def _faces(self, gray: np.ndarray, smallest: int) -> np.ndarray:
        with self.lock:
            found, votes = self.faces.detectMultiScale2(gray, 1.1, NEIGHBOURS, minSize=(smallest, smallest))
        boxes, counts = np.reshape(found, (-1, 1, 4)).astype(float), np.reshape(votes, (-1, 1))
        points = boxes[..., :2] + boxes[..., 2:] * np.vstack([[0, 0], [1, 1], USUAL_EYES])
        rows = np.hstack([points.reshape(-1, 8), counts])
        return rows[np.lexsort(rows.T)]  # OpenCV's threads list them in any order

    def _eyes(self, gray: np.ndarray, usual: np.ndarray, width: float) -> np.ndarray:
        """The centres of the eyes that are nearest their usual places. Unless it finds both, those places."""
        least, most = (round(share * width) for share in (0.14, 0.36))
        with self.lock:
            found = self.eyes.detectMultiScale(gray, 1.05, 2, minSize=(least, least), maxSize=(most, most))
        boxes = np.reshape(found, (-1, 4))
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        distances = np.linalg.norm(centres - usual[:, None], axis=2)
        return centres[distances.argmin(1)] if (distances < EYE_REACH * width).any(1).all() else usual


def _gray(images: Tensor) -> list[np.ndarray]:
    import cv2

    return [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in as_bytes(images)]
