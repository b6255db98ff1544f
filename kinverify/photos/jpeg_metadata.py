"""Opening a JPEG file that Pillow refuses because one of its metadata segments is malformed."""

import io
from pathlib import Path

from PIL import Image

START_OF_IMAGE = b"\xff\xd8"
METADATA_MARKERS = {bytes([0xFF, code]) for code in range(0xE0, 0xF0)}  # APP0 to APP15
# The segments that affect the pixels' colours, by the start of their payload, and their minimum length.
MIN_PAYLOAD_LENGTHS = {b"JFIF": 14, b"Adobe": 12, b"ICC_PROFILE": 14}


def open_jpeg_without_metadata(path: Path) -> Image.Image | None:
    """Return the image with only its colour segments and its unparsed EXIF data, or None if it is no JPEG file."""
    with path.open("rb") as file:
        if file.read(2) != START_OF_IMAGE:
            return None
        kept_segments, info = [START_OF_IMAGE], {}
        while (marker := file.read(2)) in METADATA_MARKERS:
            length_bytes = file.read(2)
            payload = file.read(max(0, int.from_bytes(length_bytes) - 2))
            if payload.startswith(b"Exif\0\0"):
                info["exif"] = payload
            elif any(payload.startswith(name) and len(payload) >= size for name, size in MIN_PAYLOAD_LENGTHS.items()):
                kept_segments.append(marker + length_bytes + payload)
        image = Image.open(io.BytesIO(b"".join([*kept_segments, marker, file.read()])))
    image.info.update(info)
    return image
