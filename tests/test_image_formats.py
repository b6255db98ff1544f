"""Colour profiles, bit depths and malformed metadata."""

import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin
from portraits import hopper, saved

from kinverify.data import read_faces
from kinverify.photos.folders import list_album
from kinverify.photos.reading import upright

# Linear Display P3 to linear sRGB, and P3's primaries as XYZ adapted to D50, by column.
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
P3_TO_XYZ = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
GRAY_RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


def read_pixels(path):
    return read_faces([path]).pixels[0].permute(1, 2, 0).numpy().astype(int)


def build_srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def build_display_p3_profile():
    """Display P3 has sRGB's transfer function, so only the three primaries are replaced."""
    profile = bytearray(build_srgb_profile())
    for tag, primary in zip((b"rXYZ", b"gXYZ", b"bXYZ"), P3_TO_XYZ.T, strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * value) for value in primary))
    return bytes(profile)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_display_p3_is_converted_to_srgb_once(mode, tmp_path):
    encoded = np.random.default_rng(0).integers(110, 200, (64, 64, 3), np.uint8)
    path = saved(Image.fromarray(encoded).convert(mode), tmp_path / "p3.png", icc_profile=build_display_p3_profile())
    linear = ((encoded / 255 + 0.055) / 1.055) ** 2.4 @ P3_TO_SRGB.T
    expected = 255 * (1.055 * linear ** (1 / 2.4) - 0.055)
    np.testing.assert_allclose(read_pixels(path), expected, atol=1.5)
    np.testing.assert_allclose(read_pixels(upright(path, path)), expected, atol=1.5)


@pytest.mark.parametrize("profile", [build_srgb_profile(), b"not a profile" * 20], ids=["sRGB", "malformed"])
def test_srgb_or_malformed_profile_leaves_pixels_unchanged(profile, tmp_path):
    image = hopper().resize((64, 64))
    assert np.array_equal(read_pixels(saved(image, tmp_path / "face.png", icc_profile=profile)), image)


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize(("white_level", "dtype"), [(255, np.uint8), (4095, np.uint16), (65535, np.uint16)])
def test_gray_tiff_has_the_brightness_that_it_encodes(photometric, white_level, dtype, tmp_path):
    stored = GRAY_RAMP if photometric == "minisblack" else 1 - GRAY_RAMP
    tifffile.imwrite(tmp_path / "scan.tif", (white_level * stored).round().astype(dtype), photometric=photometric)
    np.testing.assert_allclose(read_pixels(tmp_path / "scan.tif")[..., 0], 255 * GRAY_RAMP, atol=1)


def test_packed_12_bit_tiff_has_the_brightness_that_it_encodes(tmp_path):
    bits = "".join(f"{round(4095 * value):012b}" for value in GRAY_RAMP.ravel())
    strip = int(bits, 2).to_bytes(len(bits) // 8)
    tags = {256: 64, 257: 64, 258: 12, 259: 1, 262: 1, 273: 8, 277: 1, 278: 64, 279: len(strip)}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(strip))
    (tmp_path / "scan.tif").write_bytes(header + strip + struct.pack("<H", len(tags)) + directory + bytes(4))
    np.testing.assert_allclose(read_pixels(tmp_path / "scan.tif")[..., 0], 255 * GRAY_RAMP, atol=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    "entry",
    [
        struct.pack("<HHI4s", 283, 2, 4, b"300"),  # a resolution as text
        struct.pack("<HHII", 305, 5, 1, 8),  # the software as a fraction
        struct.pack("<HHII", 34665, 4, 1, 10**9),  # a sub-directory past the end
        struct.pack("<HHII", 315, 2, 10**6, 8),  # text longer than the file
    ],
)
def test_orientation_is_applied_despite_a_malformed_exif_tag(entry, suffix, tmp_path):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 2, 274, 3, 1, 8) + entry + bytes(4)
    image = hopper().resize((64, 64))
    path = saved(image.transpose(Image.Transpose.ROTATE_270), tmp_path / f"face.{suffix}", exif=exif, quality=100)
    assert np.abs(read_pixels(path) - image).mean() < 5


def test_jpeg_that_pillow_refuses_for_its_metadata_is_read_upright(tmp_path):
    entries = (274, 3, 1, 8), (282, 2, 2, ord("7")), (296, 3, 1, 2)  # the resolution is one character of text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 3) + b"".join(struct.pack("<HHII", *row) for row in entries)
    image = hopper().resize((64, 64))
    path = saved(image.transpose(Image.Transpose.ROTATE_270), tmp_path / "face.jpg", exif=exif + bytes(4), quality=100)
    content = path.read_bytes()
    for segment in (b"", b"\xff\xee\0\x07Adobe", b"\xff\xe2\0\x0eICC_PROFILE\0"):
        path.write_bytes(content[:2] + segment + content[2:])
        assert np.abs(read_pixels(path) - image).mean() < 5


def test_png_with_long_editing_history_is_read(tmp_path):
    metadata, limit = PngImagePlugin.PngInfo(), PngImagePlugin.MAX_TEXT_CHUNK
    metadata.add_itxt("XML:com.adobe.xmp", "<rdf:li>ancestor</rdf:li>" * 200_000, zip=True)
    image = hopper().resize((64, 64))
    assert np.array_equal(read_pixels(saved(image, tmp_path / "edited.png", pnginfo=metadata)), image)
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK


def test_album_skips_thumbnail_snapshot_and_recycle_directories(tmp_path):
    ignored = "@eaDir", "#recycle", "$RECYCLE.BIN", "@Recycle", "#snapshot", ".@__thumb", "System Volume Information"
    kept = "@home", "#1 summer", "recycled art"
    for name in (*ignored, *kept):
        saved(Image.new("RGB", (8, 8)), tmp_path / "2019" / name / "photo.jpg")
    assert sorted(list_album(tmp_path).files.values()) == sorted(f"{tmp_path}/2019/{name}/photo.jpg" for name in kept)
