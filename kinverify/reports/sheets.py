"""Rows of faces with captions."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from kinverify.methods.asking.verification import DISCLAIMER
from kinverify.photos.pictures import font

GAP, LINE, HEADING, CAPTION_LINES = 14, 18, 34, 3


class Tile(NamedTuple):
    image: Image.Image
    caption: Sequence[str]


def contact_sheet(sections: Mapping[str, Sequence[Tile]], side: int, columns: int) -> Image.Image:
    """Each section under its heading. Empty ones are left out."""
    row_height = side + CAPTION_LINES * LINE + GAP
    heights = {
        name: HEADING + math.ceil(len(tiles) / columns) * row_height for name, tiles in sections.items() if tiles
    }
    sheet = Image.new("RGB", (GAP + columns * (side + GAP), 2 * GAP + LINE + sum(heights.values())), "white")
    pen, top = ImageDraw.Draw(sheet), GAP
    for heading, height in heights.items():
        pen.text((GAP, top), heading, "black", font(18))
        for place, tile in enumerate(sections[heading]):
            row, column = divmod(place, columns)
            x, y = GAP + column * (side + GAP), top + HEADING + row * row_height
            sheet.paste(tile.image.resize((side, side)), (x, y))
            for number, line in enumerate(tile.caption):
                pen.text((x, y + side + 3 + number * LINE), _fitted(line, side), "black", font(13))
        top += height
    pen.text((GAP, top), DISCLAIMER, "black", font(13))
    return sheet


def _fitted(line: str, width: int) -> str:
    """Its end, which has a face's number."""
    line = " ".join(line.encode(errors="replace").decode().split())
    shorter = (("\N{HORIZONTAL ELLIPSIS}" if cut else "") + line[cut:] for cut in range(len(line) + 1))
    return next(each for each in shorter if font(13).getlength(each) <= width)
