"""Running a detector over many photographs, and telling those from faces already cut out."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import numpy as np
import torch
from PIL import Image

from kinverify.errors import InputError, require
from kinverify.ops import map_chunks
from kinverify.photos import yunet
from kinverify.photos.benchmark_paths import is_benchmark_face
from kinverify.photos.crops import recognize_crops
from kinverify.photos.detection import DEFAULT_MIN_FACE, Scene, detect
from kinverify.photos.detector import Detector
from kinverify.photos.found import AlignedFace, Found, NoFaceError, sampled
from kinverify.photos.framing import LARGEST_CROP, Framing, is_crop
from kinverify.photos.pictures import is_drawn
from kinverify.photos.reading import Picture, is_generated, opened, pixel_limit, upright
from kinverify.photos.viola_jones import INSTALL, ViolaJones
from kinverify.photos.warping import CPU
from kinverify.progress import say

BATCH_PIXELS, BATCH_PHOTOS = 16_000_000, 16
BLANK_RANGE = 4  # levels of 255
DetectorName = Literal["yunet", "viola-jones"]


class NoDetector(InputError):
    pass


class Job(NamedTuple):
    picture: Picture
    name: str
    portrait: bool = False  # only the main face is wanted


class _Header(NamedTuple):
    pixels: int
    whole: bool  # it is trusted to be a face already cut out


class Finding(TypedDict, total=False):
    """The arguments of `FaceFinder`."""

    detector: DetectorName | None
    detector_weights: str | Path | None
    min_face: int
    cropped: bool | None


@dataclass(frozen=True)
class FaceFinder:
    """How faces are found in photographs.

    Args:
        detector: By default YuNet, or Viola-Jones if YuNet's weights cannot be had.
        detector_weights: A local copy of kornia's yunet_final.pth, in place of its download.
        min_face: The size in pixels below which a face does not count.
        cropped: Whether the images are faces already cut out. By default each image shows that itself.
    """

    detector: DetectorName | None = None
    detector_weights: str | Path | None = None
    min_face: int = DEFAULT_MIN_FACE
    cropped: bool | None = None

    def __post_init__(self) -> None:
        require(
            self.detector in (None, "yunet", "viola-jones"),
            f"detector must be yunet or viola-jones, not {self.detector!r}",
        )
        require(
            not (self.detector == "viola-jones" and self.detector_weights),
            "detector_weights is for yunet; leave it out",
        )
        require(self.min_face >= 16, f"min_face must be at least 16 pixels, not {self.min_face}")

    def load(self, device: torch.device) -> Detector:
        weights = Path(self.detector_weights).expanduser().absolute() if self.detector_weights else None
        stamp = weights.stat().st_ctime_ns if weights and weights.is_file() else torch.hub.get_dir()
        detector = _load(self.detector, weights, stamp, device)
        if detector is None:
            others = f"run `{INSTALL}` for Viola-Jones, " * (self.detector is None)
            raise NoDetector(
                f"YuNet's weights could not be downloaded; name a copy of {yunet.WEIGHTS} as detector_weights, "
                f"{others}or set cropped to true if the images are faces already cut out"
            )
        return detector

    def takes_whole(self, picture: Picture, image: Image.Image) -> bool:
        """Whether `picture`, opened as `image`, is trusted to be a face crop without a detector or decoding."""
        return (is_generated(image) or is_benchmark_face(picture)) if self.cropped is None else self.cropped

    @torch.no_grad()
    def survey[Outcome](
        self,
        jobs: Sequence[Job],
        framing: Framing | None,
        device: torch.device,
        use: Callable[[int, Found], Outcome],
        in_album: bool = False,
    ) -> list[Outcome | InputError]:
        """What `use` makes of each photograph, given its place in `jobs`, or why it could not.

        The photographs are decoded a batch at a time, side by side, and none is kept.
        """
        with pixel_limit():
            headers = [_attempt(self._header, job, in_album) for job in jobs]
            readable = {place: header for place, header in enumerate(headers) if isinstance(header, _Header)}
            detector = None if all(header.whole for header in readable.values()) else self.load(device)

            def work(places: list[int]) -> list[tuple[int, Outcome | InputError]]:
                batch = [(jobs[place], readable[place]) for place in places]
                return [
                    (place, found if isinstance(found, InputError) else _attempt(use, place, found))
                    for place, found in zip(places, self._examine(batch, detector, framing, in_album), strict=True)
                ]

            outcomes = dict(chain.from_iterable(map_chunks(work, list(_batches(readable)), CPU)))
        return [header if isinstance(header, InputError) else outcomes[place] for place, header in enumerate(headers)]

    def all_faces(
        self, files: Sequence[str], framing: Framing | None, device: torch.device
    ) -> list[list[AlignedFace] | InputError]:
        """For the files of an album, many of which have no face."""

        def every_face(_: int, found: Found) -> list[AlignedFace]:
            return found.aligned() if found.scene.faces or not found.detector else []

        return self.survey([Job(Path(file), file) for file in files], framing, device, every_face, in_album=True)

    def _header(self, job: Job, in_album: bool) -> _Header:
        with opened(job.picture, job.name) as image:
            require(not (in_album and is_drawn(image)), f"{job.name} is a picture that kinverify drew")
            return _Header(image.width * image.height, self.takes_whole(job.picture, image))

    def _examine(
        self, batch: Sequence[tuple[Job, _Header]], detector: Detector | None, framing: Framing | None, in_album: bool
    ) -> Iterator[Found | InputError]:
        """The outcome for an image depends on that image and on `framing` alone, never on the rest of the batch."""
        decoded = [_attempt(_decoded, job) for job, _ in batch]
        searched = {
            index: image
            for index, image in enumerate(decoded)
            if isinstance(image, Image.Image) and not batch[index][1].whole
        }
        if detector and self.cropped is None:
            for index, is_face_crop in zip([*searched], recognize_crops([*searched.values()], detector), strict=True):
                if is_face_crop:
                    del searched[index]
        portraits = [batch[index][0].portrait for index in searched]
        found = detect([*searched.values()], detector, self.min_face, portraits, not in_album) if detector else []
        scenes = dict(zip(searched, found, strict=True))
        for index, ((job, _), image) in enumerate(zip(batch, decoded, strict=True)):
            if isinstance(image, InputError):
                yield image
                continue
            scene = scenes.get(index) or Scene(image)
            whole = index not in scenes or (self.cropped is None and (framing or Framing()).holds(scene))
            yield Found(job.name, scene, None if whole or not detector else detector.name, framing, not job.portrait)

    @torch.no_grad()
    def framing_of(self, sample: Sequence[Picture], device: torch.device) -> Framing | None:
        """That of a sample of training images, or the default if most are photographs. None if no eyes are found."""
        detector, crops, photographs = self.load(device), [], 0
        with pixel_limit():
            for picture in sample:
                with opened(picture, picture) as image:
                    whole, size = self.takes_whole(picture, image), image.size
                if whole or (self.cropped is None and max(size) <= LARGEST_CROP):
                    crops.append((upright(picture, picture), whole))
                else:
                    photographs += 1
        scenes = detect([image for image, _ in crops], detector, detector.smallest, [True] * len(crops), False)
        found = [
            (scene, whole) for scene, (_, whole) in zip(scenes, crops, strict=True) if scene.faces and not scene.turn
        ]
        tight = [scene for scene, whole in found if whole or is_crop(scene)]
        if photographs + len(found) > 2 * len(tight):
            return Framing()
        return Framing.of_crops(tight) if tight else None


def _attempt[Outcome](step: Callable[..., Outcome], *arguments: object) -> Outcome | InputError:
    try:
        return step(*arguments)
    except InputError as error:
        error.__context__ = None  # its frames would keep the photograph alive
        return error.with_traceback(None)


def _decoded(job: Job) -> Image.Image:
    image = upright(job.picture, job.name)
    blank = all(np.ptp(each.getextrema(), axis=1).max() <= BLANK_RANGE for each in (sampled(image), image))
    if blank:
        raise NoFaceError(f"{job.name} is blank; use a photograph of a face")
    return image


def _batches(headers: Mapping[int, _Header]) -> Iterator[list[int]]:
    most = min(BATCH_PHOTOS, math.ceil(len(headers) / torch.get_num_threads()))
    places: list[int] = []
    for place, header in headers.items():
        if places and (
            len(places) == most or header.pixels + sum(headers[each].pixels for each in places) > BATCH_PIXELS
        ):
            yield places
            places = []
        places.append(place)
    yield places


@cache
def _load(name: DetectorName | None, weights: Path | None, stamp: object, device: torch.device) -> Detector | None:
    """`stamp` changes when the weights may have."""
    if name == "viola-jones":
        return ViolaJones()
    with torch.random.fork_rng([]):
        network = yunet.from_file(weights) if weights else yunet.published()
    if network is not None:
        return yunet.YuNetDetector(network, device)
    if name is None and isinstance(fallback := _attempt(ViolaJones), ViolaJones):
        say("YuNet's weights could not be downloaded, so the weaker Viola-Jones finds the faces; see detector_weights.")
        return fallback
    return None
