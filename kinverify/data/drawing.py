"""Cartoon faces drawn from a vector of traits."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from kinverify.features.patches import FACE_SIZE
from kinverify.photos import Framing

TRAITS = 20
LIGHTING = 5
OVERSAMPLING = 3
FRAMING = Framing(((21 + 25j) / FACE_SIZE, (43 + 25j) / FACE_SIZE), (FACE_SIZE, FACE_SIZE))


def draw_face(
    traits: NDArray[np.float64], lighting: NDArray[np.float64], female: bool, random: np.random.Generator
) -> Image.Image:
    """Traits and lighting are standard normal values. Pose, expression and grain are drawn from `random`."""
    (
        width, chin, hairline, eye_gap, eye_line, eye_width, eye_height, brow_lift, brow_slant, brow_weight,
        nose_length, nose_width, mouth_line, mouth_width, lips, skin_tone, hair_tone, iris_tone, cheek, parting,
    ) = np.clip(traits, -2.5, 2.5)  # fmt: skip
    shift_x, shift_y, smile, backdrop = random.normal(size=4)
    skin = np.array([205, 165, 140]) + 14 * skin_tone
    hair = np.array([75, 55, 40]) + 14 * hair_tone
    canvas = Image.new("RGB", (FACE_SIZE * OVERSAMPLING,) * 2, _colour(np.full(3, 120 + 30 * backdrop)))
    pen = ImageDraw.Draw(canvas)

    def at(x: float, y: float) -> tuple[float, float]:
        return (FACE_SIZE / 2 + x + 0.7 * shift_x) * OVERSAMPLING, (y + 0.7 * shift_y) * OVERSAMPLING

    def oval(x: float, y: float, across: float, down: float, colour: NDArray[np.float64]) -> None:
        pen.ellipse([at(x - across, y - down), at(x + across, y + down)], _colour(colour))

    def stroke(points: list[tuple[float, float]], thickness: float, colour: NDArray[np.float64]) -> None:
        pen.line([at(*point) for point in points], _colour(colour), round(thickness * OVERSAMPLING), "curve")

    oval(0, 34 if female else 20, 30 + width, 40 if female else 24, hair)
    oval(0, 33, 25 + 2 * width, 27 + 2 * chin, skin)
    oval(4 * parting, 2, 24, 8 + 2 * hairline, hair)
    eyes_y, nose_y, mouth_y = 25 + 1.2 * eye_line, 38 + 1.5 * nose_length, 48 + 1.2 * mouth_line
    for side in (-1, 1):
        x, brow_y, nostril = side * (11 + 1.2 * eye_gap), eyes_y - 6 - brow_lift, side * (4 + nose_width)
        oval(x, eyes_y, 4.5 + 0.8 * eye_width, 2.3 + 0.5 * eye_height, np.full(3, 235.0))
        oval(x, eyes_y, 1.9, 1.9, np.array([70, 75, 80]) + 20 * iris_tone)
        stroke(
            [(x - 5 * side, brow_y + brow_slant), (x + 5 * side, brow_y - brow_slant)], 1.8 + 0.5 * brow_weight, hair
        )
        stroke([(1.5 * side, eyes_y + 2), (nostril, nose_y), (0, nose_y + 1.5)], 1, 0.72 * skin)
        stroke([(nostril + 3 * side, nose_y), (side * (13 + 1.5 * cheek), mouth_y)], 1, 0.87 * skin)
    corner = 8 + 1.5 * mouth_width
    mouth = [(-corner, mouth_y - smile), (-3, mouth_y + 1), (3, mouth_y + 1), (corner, mouth_y - smile)]
    stroke(mouth, 2.6 + 0.7 * lips, skin * [0.8, 0.5, 0.55])

    pixels = np.asarray(canvas.reduce(OVERSAMPLING), float)
    ramp = np.linspace(-1, 1, FACE_SIZE)
    shading = 1 + 0.15 * (lighting[0] * ramp[None, :] + lighting[1] * ramp[:, None])
    lit = pixels * shading[..., None] * (0.9 + 0.07 * lighting[2:]) + random.normal(0, 2, (FACE_SIZE, FACE_SIZE, 1))
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))


def _colour(values: NDArray[np.float64]) -> tuple[int, ...]:
    return tuple(int(value) for value in values.clip(0, 255))
