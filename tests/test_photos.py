"""Reading photographs, and finding and aligning their faces."""

import cmath
import struct
import sys
import zlib
from copy import deepcopy

import numpy as np
import pytest
import skimage.data
import torch
from kornia.models.yunet import YuNet
from kornia.models.yunet.processors import PriorBox, decode
from PIL import ExifTags, Image, ImageDraw
from pillow_heif import register_heif_opener
from portraits import astronaut, astronaut_eyes, couple, hopper, saved, scaled, scene
from scipy.ndimage import center_of_mass

from kinverify import InputError
from kinverify.photos import FaceFinder, Framing, SeveralFaces, choose_faces, finder, yunet
from kinverify.photos.detection import Face
from kinverify.photos.found import align
from kinverify.photos.reading import upright

CPU = torch.device("cpu")
FRAMING = Framing()
EYE_ERROR = 0.12  # of the distance between the eyes
Turn = Image.Transpose
# What a camera stores under each value of the EXIF tag.
STORED = {
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_90,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_270,
}


def face_of(photo, detector, framing=FRAMING, device=CPU, **finding):
    return choose_faces([photo], FaceFinder(detector, **finding), framing, device, ["the image"])[0]


def assert_eyes(found, expected):
    distance = abs(expected[1] - expected[0])
    assert np.abs(np.subtract(found.face.eyes, expected)).max() < EYE_ERROR * distance


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second)).mean()


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp", "jpg", "heic"])
def test_each_exif_orientation_gives_the_upright_image(suffix, tmp_path):
    register_heif_opener()
    image = astronaut().reduce(4)
    for tag, turn in STORED.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = tag
        options = {"lossless": True, "quality": 100, "subsampling": 0} if suffix != "tiff" else {}
        path = saved(image.transpose(turn), tmp_path / f"{tag}.{suffix}", exif=exif.tobytes(), **options)
        with Image.open(path) as given:
            size = given.size
            for picture in (path, given):
                assert difference(upright(picture, "it"), image) <= (2 if suffix in ("jpg", "heic") else 0)
            assert given.size == size


def test_colour_modes_and_formats_give_their_content(tmp_path):
    image = astronaut().reduce(4)
    gray, palette = image.convert("L"), image.quantize()
    deep = np.asarray(gray).astype(np.uint16) * 257
    files = {
        "gray.png": (gray, gray),
        "alpha.png": (gray.convert("LA"), gray),
        "palette.gif": (palette, palette),
        "opaque.png": (image.convert("RGBA"), image),
        "inks.tif": (image.convert("CMYK"), image),
        "deep.png": (Image.fromarray(deep), gray),
        "deep.tif": (Image.fromarray(deep.astype(">u2")), gray),
        "deep.pgm": (Image.fromarray(deep), gray),
        "fractions.tif": (Image.fromarray(np.asarray(gray, np.float32) / 255), gray),
        "с пробелом 照片#1.bmp": (image, image),  # noqa: RUF001
    }
    for name, (stored, content) in files.items():
        assert difference(upright(saved(stored, tmp_path / name), name), content.convert("RGB")) == 0, name
    assert upright(Image.new("RGBA", (2, 2), (9, 9, 9, 0)), "it").getpixel((0, 0)) == (255, 255, 255)


def test_arrays_and_tensors_are_rgb_in_either_layout():
    pixels = np.array(astronaut().reduce(4))
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    kinds = (
        pixels,
        pixels / 255,
        pixels.astype(int),
        pixels.astype(np.uint16) * 257,
        pixels[..., ::-1].copy()[..., ::-1],
    )
    for given in (*kinds, tensor, tensor[None], (tensor / 255).requires_grad_()):
        assert difference(upright(given, "it"), pixels) == 0
    for given, cause in ((pixels * 1.0, "outside 0 to 1"), (np.zeros((9, 9, 9)), "has shape"), (b"JFIF", "type bytes")):
        with pytest.raises(InputError, match=cause):
            upright(given, "it")


def test_what_is_no_whole_photograph_is_refused_in_one_line(detector, tmp_path, monkeypatch):
    whole = saved(astronaut(), tmp_path / "whole.jpg").read_bytes()
    png = saved(astronaut(), tmp_path / "whole.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 12_501) + png[24:29]
    (tmp_path / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    for name in ("text.jpg", "phone.HEIC"):
        (tmp_path / name).write_text("no image")
    saved(Image.new("RGB", (64, 64), "white"), tmp_path / "blank.jpg")
    saved(Image.fromarray(skimage.data.coffee()).reduce(2), tmp_path / "cup.jpg")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    causes = {
        "huge.png": "limit of 250 megapixels",
        "cut.jpg": "broken image",
        "text.jpg": "not an image",
        "phone.HEIC": r"pip install pillow-heif",
        "blank.jpg": "is blank",
        "cup.jpg": "finds no face in",
        "absent.jpg": "not a file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause) as refusal:
            face_of(tmp_path / name, detector)
        assert name in str(refusal.value)
        assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("size", [None, (108, 124)])
@pytest.mark.parametrize(("distance", "tilt"), [(30, 0.4), (400, -1.0)])
def test_alignment_puts_the_eyes_in_their_places(size, distance, tilt):
    framing, image = Framing((0.27 + 0.4j, 0.61 + 0.4j), size), Image.new("RGB", (900, 700))
    eyes = 250.5 + 500.5j, complex(*np.round(cmath.rect(distance, tilt) * np.array([1, -1j])).real) + 250.5 + 500.5j
    for eye, colour in zip(eyes, ("red", "lime"), strict=True):
        ImageDraw.Draw(image).circle((int(eye.real), int(eye.imag)), distance // 10, colour)
    aligned = np.asarray(align(image, [Face(0j, distance, eyes, 0)], framing)[0], float)
    for channel, place in enumerate(framing.eyes):
        expected = np.array([place.imag, place.real]) * len(aligned) - 0.5
        np.testing.assert_allclose(center_of_mass(aligned[..., channel]), expected, atol=0.2)


def test_a_fine_pattern_in_a_large_face_does_not_alias():
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (2000, 1000))).convert("RGB")
    aligned = align(stripes, [Face(0j, 900, (800 + 900j, 1201 + 950j), 0)], FRAMING)[0]
    assert np.abs(np.asarray(aligned) - 127.5).max() < 8


@pytest.mark.parametrize("shape", [(64, 96), (160, 128)])
def test_yunet_is_decoded_as_kornia_does(shape, device):
    network, images = YuNet("test", pretrained=False), torch.randint(256, (2, 3, *shape), dtype=torch.uint8)
    with torch.no_grad():
        for _ in range(30):  # gives the batch norms something to fold in
            network(images.float())
        output = network.eval()(images.flip(1).float())
    priors = PriorBox([[10, 16, 24], [32, 48], [64, 96], [128, 192, 256]], [8, 16, 32, 64], False, shape)()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yunet, "_merged", lambda rows: rows)
        found = yunet.YuNetDetector(deepcopy(network), device).scan(images)
    for rows, places, classes in zip(found, output["loc"], output["conf"], strict=True):
        points = decode(places, priors, [0.1, 0.2])[:, :8] * torch.tensor(shape[::-1] * 4)
        expected = torch.cat([points, classes[:, 1:].logit()], 1)[classes[:, 1] > 0.5]
        assert len(expected) > 10
        if device == CPU or len(rows) == len(expected):
            torch.testing.assert_close(rows, expected, atol=1e-3 if device == CPU else 0.2, rtol=1e-2)
        assert len(rows) == pytest.approx(len(expected), rel=0.02)


def test_the_eyes_are_found_at_any_tilt_up_to_20_degrees(detector, device):
    centre = complex(*astronaut().size) / 2
    for degrees in (-20, 0, 20) if detector == "yunet" else (0, 8):
        found = face_of(astronaut().rotate(-degrees, Image.Resampling.BICUBIC), detector, device=device)
        assert_eyes(found, [centre + (eye - centre) * cmath.rect(1, np.radians(degrees)) for eye in astronaut_eyes()])
        assert found.detector.lower() == detector


@pytest.mark.parametrize("turn", [Turn.ROTATE_90, Turn.ROTATE_180, Turn.ROTATE_270])
def test_a_scan_lying_sideways_gives_the_upright_face(turn, detector):
    assert difference(face_of(hopper().transpose(turn), detector).image, face_of(hopper(), detector).image) == 0


def test_a_face_that_fills_fifty_megapixels(detector):
    frame = astronaut().crop((95, 62, 195, 182)).resize((6500, 7800), Image.Resampling.BILINEAR)
    assert_eyes(face_of(frame, detector), astronaut_eyes(65, -65 * (95 + 62j)))


def test_a_face_cut_by_the_border(detector):
    assert_eyes(face_of(astronaut().crop((110, 70, 320, 288)), detector, cropped=False), astronaut_eyes(1, -110 - 70j))


def test_small_faces_in_a_large_group_are_numbered_from_the_left(detector, tmp_path):
    small, corners = scaled(astronaut(), 0.5), [(20, 500), (1270, 30), (1440, 300), (2830, 480)]
    group = saved(scene((3000, 640), *((small, corner) for corner in corners)), tmp_path / "group.bmp")
    faces = choose_faces([f"{group}#{number}" for number in (1, 2, 3, 4)], FaceFinder(detector), FRAMING, CPU)
    for face, corner in zip(faces, corners, strict=True):
        assert_eyes(face, astronaut_eyes(0.5, complex(*corner)))
    assert FaceFinder(detector, min_face=100).all_faces([str(group)], FRAMING, CPU) == [[]]


def test_among_several_faces_nothing_is_guessed(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    path = saved(couple(), tmp_path / "couple.png")
    with pytest.raises(SeveralFaces, match=r"has 2 faces, from left to right #1 at .*#2 at .*couple.png#1") as refusal:
        face_of(path, detector)
    (left, _), (right, _) = refusal.value.places
    assert left < 320 < right
    assert str(refusal.value.picture) in str(refusal.value)
    assert (np.asarray(Image.open(refusal.value.picture)) == (255, 220, 0)).all(2).sum() > 1000
    assert_eyes(face_of(f"{path}#1", detector), astronaut_eyes(1, 10j))
    assert face_of((couple(), 2), detector).image == face_of(f"{path}#2", detector).image
    with pytest.raises(InputError, match="no face 0"):
        face_of(f"{path}#0", detector)
    assert face_of(saved(hopper(), tmp_path / "couple.png#1", format="PNG"), detector).face.centre.real < 200


def test_a_far_smaller_face_counts_in_a_gallery_and_not_in_a_portrait(detector, tmp_path):
    path = saved(
        scene((800, 580), (scaled(hopper(), 0.45), (0, 0)), (scaled(astronaut(), 2), (160, 0))), tmp_path / "a.png"
    )
    main, (everyone,) = face_of(path, detector), FaceFinder(detector).all_faces([str(path)], FRAMING, CPU)
    assert_eyes(main, astronaut_eyes(2, 160))
    assert [main.name, *(face.name for face in everyone)] == [str(path), f"{path}#1", f"{path}#2"]
    assert difference(main.image, everyone[1].image) < 0.01


def test_faces_already_cut_out_are_recognised_or_declared(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    crop = face_of(astronaut(), detector).image
    for size in (64, 200, 400):
        assert face_of(crop.resize((size, size)), detector).detector is None
    assert face_of(crop.resize((400, 400)), detector, Framing((0.2 + 0.25j, 0.8 + 0.25j))).detector
    assert face_of(crop, detector, cropped=False).detector
    assert face_of(scaled(astronaut(), 0.6), detector).detector
    with pytest.raises(SeveralFaces):
        face_of(scene((256, 128), *((crop.resize((128, 128)), (x, 0)) for x in (0, 128))), detector)
    assert face_of(astronaut(), detector, cropped=True).image == astronaut()


def test_the_framing_of_training_faces_is_measured(detector):
    crop = astronaut().crop((100, 60, 200, 180))
    framing = FaceFinder(detector).framing_of([crop, crop, crop.resize((50, 60))], CPU)
    expected = [complex(eye.real / 100, eye.imag / 120) for eye in astronaut_eyes(1, -100 - 60j)]
    assert np.abs(np.subtract(framing.eyes, expected)).max() < EYE_ERROR * abs(expected[1] - expected[0])
    assert (framing.size, Framing.from_plain(framing.to_plain())) == ((100, 120), framing)
    assert FaceFinder(detector).framing_of([astronaut(), hopper()], CPU) == Framing()


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(yunet, "published", lambda: None)
    monkeypatch.setattr(finder, "_load", finder._load.__wrapped__)


@pytest.mark.usefixtures("offline")
def test_without_yunets_weights_viola_jones_serves_and_says_so(capsys, monkeypatch, tmp_path):
    assert face_of(astronaut(), None).detector == "Viola-Jones"
    (line,) = capsys.readouterr().err.splitlines()
    assert "Viola-Jones" in line
    with pytest.raises(InputError, match="detector_weights"):
        face_of(astronaut(), "yunet")
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(InputError, match=r"opencv-python-headless"):
        face_of(astronaut(), None)
    listed = saved(astronaut().resize((224, 224)), tmp_path / "crop.png")
    with pytest.raises(InputError, match="set cropped to true"):
        choose_faces([listed], FaceFinder(), FRAMING, CPU)
    assert choose_faces([listed], FaceFinder(cropped=True), FRAMING, CPU)[0].detector is None


@pytest.mark.usefixtures("offline")
def test_a_local_file_of_weights(tmp_path):
    network = YuNet("test", pretrained=False)
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    loaded = FaceFinder(detector_weights=tmp_path / "weights.pth").load(CPU)
    assert torch.equal(loaded.network.head[0][0].conv1.weight, network.head[0][0].conv1.weight)
    (tmp_path / "weights.pth").write_text("other")
    for name, cause in (("weights.pth", "holds no weights"), ("absent.pth", "do not exist")):
        with pytest.raises(InputError, match=cause):
            FaceFinder(detector_weights=tmp_path / name).load(CPU)
