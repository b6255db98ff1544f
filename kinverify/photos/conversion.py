"""Decoded images of any bit depth, colour space and orientation to upright 8-bit sRGB."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image

from kinverify.errors import require

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WHITE_IS_ZERO = 0  # a value of the TIFF tag PhotometricInterpretation
MAX_12_BIT, MAX_16_BIT = 4095, 65535


def convert_to_srgb(image: Image.Image, name: object) -> Image.Image:
    """Return `image` as a viewer shows it. The argument is not modified, and a second call changes nothing."""
    image.load()  # Pillow applies a TIFF file's orientation while it loads
    converted = image
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255
        converted = _reduce_bit_depth(image, name)
    elif image.has_transparency_data:
        converted = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    converted = _apply_color_profile(converted, image.info.get("icc_profile"))
    if (transpose := _read_transpose(image)) is not None:
        converted = converted.transpose(transpose)
    if converted is not image:
        converted.info = {"comment": image.info.get("comment")}  # the orientation and the profile are now applied
    return converted


def convert_to_uint8(pixels: np.ndarray, name: object) -> np.ndarray:
    """Scale floats from 0 to 1, or integers of 8, 12 or 16 bits, to uint8."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind in "fb":
        white_level = 1
    elif pixels.dtype.itemsize != 2 and pixels.max() < 256:
        white_level = 255
    else:  # scanners store 12 bits in 16-bit samples. Read as 16 bits, such an image would be black.
        white_level = MAX_12_BIT if pixels.max() <= MAX_12_BIT else MAX_16_BIT
    require(
        -0.25 * white_level <= pixels.min() and pixels.max() <= 1.25 * white_level,  # resampling overshoots a little
        f"{name} has values outside 0 to {white_level}; give uint8, or floating point from 0 to 1",
    )
    return (pixels.astype(np.float32) * (255 / white_level)).round().clip(0, 255).astype(np.uint8)


def _reduce_bit_depth(image: Image.Image, name: object) -> Image.Image:
    """Pillow inverts a WhiteIsZero TIFF file only up to 8 bits."""
    pixels = convert_to_uint8(np.asarray(image), name)
    is_inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO
    return Image.fromarray(255 - pixels if is_inverted else pixels)


def _read_transpose(image: Image.Image) -> Image.Transpose | None:
    """Read the orientation tag alone: `ImageOps.exif_transpose` rewrites every tag, and fails on a mistyped one."""
    try:
        return TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # malformed EXIF data fails in ways that Pillow does not list, and viewers ignore it
        return None


def _apply_color_profile(image: Image.Image, profile: object) -> Image.Image:
    if image.mode not in ("RGB", "CMYK", "L"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _build_srgb_transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(16)
def _build_srgb_transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """Return None for a profile that is malformed, does not fit `mode`, or is sRGB up to rounding."""
    from PIL import ImageCms

    try:
        # NOCACHE makes one transform safe to share between threads.
        source, target = ImageCms.getOpenProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None
    if mode != "RGB":
        return transform
    color_cube = np.stack(np.meshgrid(*[np.arange(0, 256, 51, dtype=np.uint8)] * 3), -1).reshape(1, -1, 3)
    max_change = np.abs(np.asarray(transform.apply(Image.fromarray(color_cube)), int) - color_cube).max()
    return transform if max_change > 1 else None
