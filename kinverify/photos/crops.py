"""Recognising a tight face crop in one detector pass."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from PIL import Image

from kinverify.photos.detector import Detector
from kinverify.photos.framing import FILLS, USUAL_CROP

# YuNet misses a fifth of KinFaceW-II's crops when their border is replicated, and almost none inside a gray margin.
IMAGE_SHARE, MARGIN_GRAY = 2 / 3, 128


def recognize_crops(images: Sequence[Image.Image], detector: Detector) -> list[bool]:
    """Return, for each RGB image, whether it is at most `USUAL_CROP` pixels long and one upright face fills it."""
    is_crop = np.array([max(image.size) <= USUAL_CROP for image in images], bool)
    if is_crop.any():
        views = torch.stack([_add_margin(image, detector.close_up) for image in compress(images, is_crop)])
        confidences = _compute_confidences(views, detector)
        is_upright = confidences >= detector.likely
        if (uncertain := np.flatnonzero(is_upright & (confidences < detector.sure))).size:
            upside_down = _compute_confidences(views[uncertain.tolist()].flip(2, 3), detector)
            is_upright[uncertain] = confidences[uncertain] >= upside_down
        is_crop[is_crop] = is_upright
    return is_crop.tolist()


def _add_margin(image: Image.Image, side: int) -> torch.Tensor:
    scale = IMAGE_SHARE * side / max(image.size)
    width, height = (max(1, round(scale * length)) for length in image.size)
    view = Image.new("RGB", (side, side), (MARGIN_GRAY,) * 3)
    view.paste(image.resize((width, height), Image.Resampling.BILINEAR), ((side - width) // 2, (side - height) // 2))
    return torch.from_numpy(np.array(view)).permute(2, 0, 1)


def _compute_confidences(views: torch.Tensor, detector: Detector) -> np.ndarray:
    """Return the confidence of the face that fills each view, or 0 unless there is exactly one, with level eyes."""
    confidences = np.zeros(len(views))
    for index, detections in enumerate(detector.scan(views)):
        sizes = np.sqrt(np.prod(detections[:, 2:4] - detections[:, :2], axis=1))
        filling = detections[sizes >= FILLS * IMAGE_SHARE * detector.close_up]
        if len(filling) == 1:
            eye_dx, eye_dy = filling[0, 6:8] - filling[0, 4:6]
            confidences[index] = filling[0, 8] * (eye_dx > abs(eye_dy))
    return confidences
