"""The one face that is meant in each photograph. Among several, nothing is guessed."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Lock

import torch

from kinverify.errors import InputError, first_few, require
from kinverify.photos.finder import FaceFinder, Job
from kinverify.photos.found import AlignedFace, Found, NoFaceError
from kinverify.photos.framing import Framing
from kinverify.photos.pictures import numbered_faces, png_bytes
from kinverify.photos.reading import Photo, Picture, split_number
from kinverify.progress import counter

LISTED = 12


class SeveralFaces(InputError):
    """A photograph has several faces, and none was chosen.

    Attributes:
        places: The x and y of each, from left to right.
        picture: A temporary file that shows them with their numbers.
    """

    places: Sequence[tuple[int, int]] = ()
    picture: Path | None = None


def split_choice(photo: Photo) -> tuple[Picture, int | None]:
    if isinstance(photo, tuple):
        return split_choice(photo[0])[0], photo[1]
    return split_number(Path(photo).expanduser()) if isinstance(photo, str | PathLike) else (photo, None)


def choose_faces(
    photos: Sequence[Photo],
    finder: FaceFinder,
    framing: Framing | None,
    device: torch.device,
    labels: Sequence[str] = (),
) -> list[AlignedFace]:
    """A face for each of `photos`, each of which is searched once. `labels` name those that are no files."""
    outcomes = find_chosen_faces(photos, finder, framing, device, labels, allow_faceless=False)
    return [face for face in outcomes if isinstance(face, AlignedFace)]


def find_chosen_faces(
    photos: Sequence[Photo],
    finder: FaceFinder,
    framing: Framing | None,
    device: torch.device,
    labels: Sequence[str] = (),
    allow_faceless: bool = True,
) -> list[AlignedFace | None]:
    """Like `choose_faces`, but with `allow_faceless` an image that shows no face gives None instead of an error."""
    choices, rows = [split_choice(photo) for photo in photos], defaultdict(list)
    for row, (picture, _) in enumerate(choices):
        rows[picture if isinstance(picture, Path) else id(picture)].append(row)
    numbers = [[choices[row][1] for row in own] for own in rows.values()]
    jobs = [
        Job(choices[own[0]][0], str(key) if isinstance(key, Path) else labels[own[0]], set(wanted) == {None})
        for (key, own), wanted in zip(rows.items(), numbers, strict=True)
    ]
    one_picture = Lock()

    def choose(place: int, found: Found) -> list[AlignedFace]:
        advance()
        return found.aligned([_number(found, number, one_picture) for number in numbers[place]])

    with counter("Finding faces", len(jobs)) as advance:
        outcomes = finder.survey(jobs, framing, device, choose)
    errors = [(job.name, error) for job, error in zip(jobs, outcomes, strict=True) if isinstance(error, InputError)]
    _raise_first([(name, error) for name, error in errors if not (allow_faceless and isinstance(error, NoFaceError))])
    faces = {
        row: face
        for own, outcome in zip(rows.values(), outcomes, strict=True)
        if not isinstance(outcome, InputError)
        for row, face in zip(own, outcome, strict=True)
    }
    if framing is None and any(face.detector for face in faces.values()):
        warnings.warn(
            "the model does not record where its training faces have their eyes, so faces are cut in the default way, "
            "which may cost accuracy; fit it again where a face detector can be had",
            stacklevel=2,
        )
    return [faces.get(row) for row in range(len(photos))]


def _number(found: Found, wanted: int | None, one_picture: Lock) -> int:
    faces, main = found.scene.faces, found.scene.main_faces
    if found.detector is None:
        require(wanted in (None, 1), f"{found.name} is one face, already cut out, so it has no face {wanted}")
        return 1
    if not faces or (wanted is None and len(main) == 1):
        return faces.index(main[0]) + 1 if faces else 1
    if wanted in range(1, len(faces) + 1):
        return int(wanted or 0)
    places = [(round(face.centre.real), round(face.centre.imag)) for face in faces]
    listed = first_few((f"#{number} at {place}" for number, place in enumerate(places, 1)), LISTED)
    picture = None
    if one_picture.acquire(blocking=False):  # a table may have thousands of such photographs
        with NamedTemporaryFile(prefix="kinverify-faces-", suffix=".png", delete=False) as file:
            file.write(png_bytes(numbered_faces(found.scene)))
            picture = Path(file.name)
    has = f"{len(faces)} face{'s' * (len(faces) > 1)}" + ("" if wanted is None else f" and no face {wanted}")
    error = SeveralFaces(
        f"{found.name} has {has}, from left to right {listed}; see {picture}, and choose one as {found.name}#1"
    )
    error.places, error.picture = places, picture
    raise error


def _raise_first(failures: Sequence[tuple[str, InputError]]) -> None:
    if not failures:
        return
    name, error = next((each for each in failures if getattr(each[1], "picture", None)), failures[0])
    if others := [other for other, _ in failures if other != name]:
        error.args = (f"{error}. No single face can be taken from {first_few(others)} either",)
    raise error
