"""Drawing on photographs. What is drawn carries a mark, so that no later search takes it for a photograph."""

import io
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from kinverify.photos.detection import Scene

DRAWN_MARK = "drawn by kinverify"
PREVIEW = 1600  # pixels
YELLOW = 255, 220, 0


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own has Latin letters alone."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def png_bytes(picture: Image.Image, marked: bool = True) -> bytes:
    buffer, notes = io.BytesIO(), PngInfo()
    if marked:
        notes.add_text("Software", DRAWN_MARK)
    picture.save(buffer, "PNG", pnginfo=notes, compress_level=2, icc_profile=None)
    return buffer.getvalue()


def is_drawn(image: Image.Image) -> bool:
    return image.info.get("Software") == DRAWN_MARK


def numbered_faces(scene: Scene) -> Image.Image:
    scale = min(PREVIEW / max(scene.image.size), 3)
    width, height = (max(1, round(side * scale)) for side in scene.image.size)
    picture = scene.image.resize((width, height), reducing_gap=2)
    pen = ImageDraw.Draw(picture)
    for number, face in enumerate(scene.faces, 1):
        x, y, reach = face.centre.real * scale, face.centre.imag * scale, 0.6 * face.size * scale
        pen.rectangle((x - reach, y - reach, x + reach, y + reach), outline=YELLOW, width=2)
        letters = font(round(min(max(reach / 2, 14), 48)))
        place = x, min(y + reach + 2, height - 1.2 * letters.size)
        pen.text(place, str(number), YELLOW, letters, "ma", stroke_width=2, stroke_fill="black")
    return picture
