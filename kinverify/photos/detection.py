"""Every face in photographs of any size: candidates from a pyramid, each then checked in an upright close-up."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import torch
from PIL import Image

from kinverify.photos.detector import Detector
from kinverify.photos.warping import Window, cut

CLOSE_VIEW, OVERVIEW, TRIAL_VIEW = 96, 320, 640  # pixels on the longer side
STEP = 4  # between the pyramid's scales
TILE, TILE_OVERLAP = 1280, 160
GRAIN = 32  # views are padded to a multiple of this, so that more of them batch
BORDER = 16
LEAST_VIEW = 64  # YuNet halves its input six times
LOOKS = 2
DEFAULT_MIN_FACE = 32
THUMBNAIL_SIDE, THUMBNAIL_MIN_FACE = 160, 16  # in an image this small, a portrait's face is below the default
MINOR = 1 / 3  # of the largest face's size
TURNS = {90: Image.Transpose.ROTATE_90, 270: Image.Transpose.ROTATE_270, 180: Image.Transpose.ROTATE_180}


@dataclass(frozen=True)
class Face:
    """Points are x + iy in pixels. `size` is the root of the area of the detector's box."""

    centre: complex
    size: float
    eyes: tuple[complex, complex]
    confidence: float

    @property
    def tilt(self) -> float:
        return cmath.phase(self.eyes[1] - self.eyes[0])

    def overlaps(self, other: "Face") -> bool:
        return abs(self.centre - other.centre) < 0.4 * max(self.size, other.size)


@dataclass
class Scene:
    """A photograph, after `turn` degrees anticlockwise to stand its faces up, and the faces from left to right."""

    image: Image.Image
    turn: int = 0
    faces: list[Face] = field(default_factory=list)

    @property
    def largest(self) -> Face:
        return max(self.faces, key=lambda face: face.size)

    @property
    def main_faces(self) -> list[Face]:
        least = MINOR * self.largest.size if self.faces else 0
        return [face for face in self.faces if face.size >= least]

    @property
    def confidence(self) -> float:
        """That it is upright. A face that lies sideways may be found too, but then with that tilt."""
        return max((face.confidence for face in self.faces if abs(face.tilt) < math.pi / 4), default=0)


def turned(image: Image.Image, turn: int) -> Image.Image:
    return image.transpose(TURNS[turn]) if turn else image


def detect(
    images: Sequence[Image.Image], detector: Detector, min_face: int, portraits: Sequence[bool], insist: bool
) -> list[Scene]:
    """A scene for each image.

    Args:
        min_face: The size in pixels below which a face does not count.
        portraits: For each image, whether to stop once no further face could rival a single main one.
        insist: Where nothing else is found, also look for small faces that lie sideways.
    """
    is_thumbnail = [max(image.size) <= THUMBNAIL_SIDE and min_face <= DEFAULT_MIN_FACE for image in images]
    scenes = [Scene(image) for image in images]
    for thumbnails, min_size in ((False, min_face), (True, THUMBNAIL_MIN_FACE)):
        indices = [index for index, flag in enumerate(is_thumbnail) if flag == thumbnails]
        batch = [scenes[index] for index in indices]
        _detect_in_any_rotation(batch, detector, min_size, [portraits[index] for index in indices], insist)
        for index, scene in zip(indices, batch, strict=True):
            scenes[index] = scene
    return scenes


def _detect_in_any_rotation(
    scenes: list[Scene], detector: Detector, min_face: int, portraits: Sequence[bool], insist: bool
) -> None:
    """Fill `scenes` in place. A scene whose faces are upright in another rotation is replaced."""
    _upright_scenes(scenes, detector, min_face, portraits)
    for number, scene in enumerate(scenes):
        if scene.confidence < detector.sure:
            turn = _better_turn(scene, detector, min_face, insist)
            if turn:
                lying = Scene(turned(scene.image, turn), turn)
                scenes[number] = _upright_scenes([lying], detector, min_face, [portraits[number]])[0]


def _upright_scenes(scenes: list[Scene], detector: Detector, min_face: float, portraits: Sequence[bool]) -> list[Scene]:
    """From coarse to fine, so that a face is first seen at the same scale wherever the search stops."""
    ladders = [_ladder(scene.image, detector.smallest / min_face) for scene in scenes]
    while any(ladders):
        rungs = [ladder.pop(0) if ladder else [] for ladder in ladders]
        _look(scenes, rungs, detector, min_face)
        for scene, portrait, rung, ladder in zip(scenes, portraits, rungs, ladders, strict=True):
            main = scene.main_faces
            if portrait and rung and len(main) == 1 and MINOR * main[0].size * max(rung) >= detector.smallest:
                ladder.clear()
    return scenes


def _ladder(image: Image.Image, finest: float) -> list[list[float]]:
    """The scales to look at together. The first also has one at which a face that fills the frame is small enough."""
    close, overview = (min(1, side / max(image.size)) for side in (CLOSE_VIEW, OVERVIEW))
    finer = [min(1, finest) / STEP**level for level in range(8)]
    finer = [scale for level, scale in enumerate(finer) if scale > (1.4 if level else 1) * overview]
    return [sorted({close, overview}), *([scale] for scale in reversed(finer))]


def _better_turn(scene: Scene, detector: Detector, min_face: int, insist: bool) -> int:
    def trials(scale: float) -> list[Scene]:
        image = _scaled(scene.image, scale)
        lying = [Scene(turned(image, turn), turn) for turn in TURNS]
        return _upright_scenes(lying, detector, min_face * scale, [True] * len(TURNS))

    quick, thorough = min(1, TRIAL_VIEW / max(scene.image.size)), min(1, detector.smallest / min_face)
    tried = trials(quick)
    if insist and thorough > quick and not any(each.confidence for each in (scene, *tried)):
        tried = trials(thorough)
    best = max(tried, key=lambda trial: trial.confidence)
    return best.turn if best.confidence > max(scene.confidence, (detector.likely + detector.sure) / 2) else 0


def _scaled(image: Image.Image, scale: float, size: tuple[int, int] | None = None) -> Image.Image:
    """`scale` applies to `size`, by default the image's own."""
    width, height = (max(1, round(side * scale)) for side in size or image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1)


def _look(scenes: Sequence[Scene], scales: Sequence[Sequence[float]], detector: Detector, min_face: float) -> None:
    """Add the faces that these scales show. Those found earlier stay as they are."""
    candidates = [
        (scene, face)
        for scene, found in zip(scenes, _scan(scenes, scales, detector), strict=True)
        for face in _distinct(found, scene.faces)
        if face.size > 0.75 * min_face
    ]
    for _ in range(LOOKS):
        candidates = _inspect(candidates, detector)
    for scene in scenes:
        own = [
            face
            for where, face in candidates
            if where is scene and face.size >= min_face and face.confidence >= detector.likely
        ]
        scene.faces = sorted(scene.faces + _distinct(own, scene.faces), key=lambda face: face.centre.real)


def _distinct(faces: Sequence[Face], known: Sequence[Face]) -> list[Face]:
    kept = list(known)
    for face in sorted(faces, key=lambda face: -face.confidence):
        if not any(map(face.overlaps, kept)):
            kept.append(face)
    return kept[len(known) :]


def _scan(scenes: Sequence[Scene], scales: Sequence[Sequence[float]], detector: Detector) -> list[list[Face]]:
    by_shape = defaultdict(list)
    for number, (scene, own_scales) in enumerate(zip(scenes, scales, strict=True)):
        for pixels, window in _views(scene.image, own_scales):
            by_shape[pixels.shape].append((number, pixels, window))
    found: list[list[Face]] = [[] for _ in scenes]
    for (height, width, _), views in by_shape.items():
        batch = torch.from_numpy(np.stack([pixels for _, pixels, _ in views])).permute(0, 3, 1, 2)
        for (number, _, window), rows in zip(views, detector.scan(batch), strict=True):
            found[number] += _placed(rows, window, width, height)
    return found


def _views(image: Image.Image, scales: Sequence[float]) -> Iterator[tuple[np.ndarray, Window]]:
    """Tiles of the image at each scale, with a border so that a face may fill the frame or cross its edge."""
    level = image
    for scale in sorted(scales, reverse=True):
        level = _scaled(level, scale, image.size)
        size = level.size
        spans = [_spans(side + 2 * BORDER) for side in size]
        beyond = [(BORDER, tiles[-1].stop - side - BORDER) for tiles, side in zip(spans, size, strict=True)]
        pixels, step = np.pad(np.asarray(level), (*beyond[::-1], (0, 0)), "edge"), np.divide(image.size, size)
        for across, down in product(*spans):
            centre = step * [(span.start + span.stop) / 2 - BORDER for span in (across, down)]
            width, height = step * [span.stop - span.start for span in (across, down)]
            yield pixels[down, across], Window(image, complex(*centre), complex(width), width / height)


def _spans(length: int) -> list[slice]:
    count = max(1, math.ceil((length - TILE_OVERLAP) / (TILE - TILE_OVERLAP)))
    width = max(LEAST_VIEW, math.ceil((length + (count - 1) * TILE_OVERLAP) / count / GRAIN) * GRAIN)
    return [slice(start, start + width) for start in (tile * (width - TILE_OVERLAP) for tile in range(count))]


def _placed(rows: np.ndarray, window: Window, width: int, height: int) -> list[Face]:
    """A detector's rows for the window's pixels, as faces in its image."""
    faces = []
    for *numbers, confidence in rows.tolist():
        first, last, left, right = (
            window.point(complex(x / width, y / height)) for x, y in zip(numbers[::2], numbers[1::2], strict=True)
        )
        size = math.sqrt((numbers[2] - numbers[0]) * (numbers[3] - numbers[1])) * abs(window.across) / width
        faces.append(Face((first + last) / 2, size, (left, right), confidence))
    return faces


def _inspect(candidates: Sequence[tuple[Scene, Face]], detector: Detector) -> list[tuple[Scene, Face]]:
    """Seen upright and at one size, a face gets the same eyes however it lay in its photograph."""
    windows = [Window(scene.image, face.centre, cmath.rect(2 * face.size, face.tilt)) for scene, face in candidates]
    found, kept = detector.inspect(cut(windows, detector.close_up)) if windows else [], []
    for (scene, face), window, rows in zip(candidates, windows, found, strict=True):
        same = [each for each in _placed(rows, window, detector.close_up, detector.close_up) if each.overlaps(face)]
        kept += [(scene, max(same, key=lambda each: each.confidence))] if same else []
    return kept
