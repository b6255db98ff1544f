"""A folder of photographs to a folder of faces, and a table to fill in."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from kinverify.data.cells import find_header, guard_formulas, plain_heading, table_text
from kinverify.data.face_table import COLUMNS
from kinverify.data.images import file_hashes
from kinverify.errors import InputError, require
from kinverify.files import check_writable, write_whole
from kinverify.photos import AlignedFace, FaceFinder, Framing
from kinverify.photos.folders import NO_FACE, PHOTOS_AT_ONCE, list_album, reason_alone
from kinverify.photos.pictures import png_bytes
from kinverify.progress import track

TABLE, PROGRESS, FACES = "faces.csv", ".progress", "faces"
NEW, LISTED = ".new", ".listed"
FACE_NAME = r"[0-9a-f]{12}-\d+\.png"
HEADER = (*COLUMNS, "photo", "number", "detector")
STEM_LETTERS = 40


@dataclass(frozen=True)
class Alignment:
    """`added` faces are new in `table`. `skipped` has the reason for each file that gave none."""

    table: Path
    added: int
    skipped: dict[str, str]
    detector: str | None


def align_folder(
    folder: Path, out: Path, finder: FaceFinder, framing: Framing | None, device: torch.device
) -> Alignment:
    """Photographs that were done before, under any name, are left alone."""
    require(folder.is_dir(), f"{folder} is not a folder; name the folder of photographs")
    check_writable(out / TABLE, overwrite=True)
    _with_rows(out / TABLE, [])  # a table that cannot be extended is refused before the long work
    album = list_album(folder.absolute(), leave_out=out / FACES)
    files = sorted(album.files.values())
    require(files, f"{folder} has no photographs; name a folder that has")
    _keep_framing(out / PROGRESS / "framing", framing)
    skipped = {file: why for file, why in album.skipped.items() if Path(file) != (out / TABLE).absolute()}
    for start in track(range(0, len(files), PHOTOS_AT_ONCE), "Aligning faces, in batches"):
        new = _not_done(files[start : start + PHOTOS_AT_ONCE], out / PROGRESS, skipped)
        for (key, file), faces in zip(new.items(), finder.all_faces([*new.values()], framing, device), strict=True):
            if isinstance(faces, InputError) or not faces:
                skipped[file] = reason_alone(faces, file) if isinstance(faces, InputError) else NO_FACE
            else:
                _write_faces(out, key, file, faces)

    # Rows that were listed once are not added again, since the user may have removed them.
    notes = [
        *(out / PROGRESS).glob(f"*{NEW}"),
        *([] if (out / TABLE).exists() else (out / PROGRESS).glob(f"*{LISTED}")),
    ]
    rows = [row for note in notes for row in json.loads(note.read_bytes())]
    rows.sort(key=lambda row: (row["photo"], int(row["number"])))
    if text := _with_rows(out / TABLE, rows):
        write_whole(out / TABLE, text.encode("utf-8-sig", "backslashreplace"))  # the mark tells Excel the encoding
    for note in notes:
        note.replace(note.with_suffix(LISTED))
    return Alignment(out / TABLE, len(rows), skipped, next(filter(None, (row["detector"] for row in rows)), None))


def _keep_framing(note: Path, framing: Framing | None) -> None:
    wanted = json.dumps((framing or Framing()).to_plain()).encode()
    if not note.exists():
        write_whole(note, wanted)
    require(
        note.read_bytes() == wanted, f"{note.parents[1]} has faces that were cut for another model; write elsewhere"
    )


def _not_done(files: Sequence[str], progress: Path, skipped: dict[str, str]) -> dict[str, str]:
    """By a hash of their contents."""
    new: dict[str, str] = {}
    for file in files:
        try:
            key = file_hashes([Path(file)])[0].hex()[:12]
        except OSError as error:
            skipped[file] = f"it cannot be read ({error.strerror})"
            continue
        if not any((progress / key).with_suffix(state).exists() for state in (NEW, LISTED)):
            new.setdefault(key, file)
    return new


def _write_faces(out: Path, key: str, file: str, faces: Sequence[AlignedFace]) -> None:
    stem = re.sub(r"\W+", "-", Path(file).stem)[:STEM_LETTERS]
    named = {f"{FACES}/{stem}-{key}-{face.number}.png": face for face in faces}
    rows = [
        {"face": name, "photo": file, "number": str(face.number), "detector": face.detector or ""}
        for name, face in named.items()
    ]
    for name, face in named.items():
        write_whole(out / name, png_bytes(face.image, marked=False))
    write_whole(out / PROGRESS / f"{key}{NEW}", json.dumps(rows).encode())


def _with_rows(table: Path, rows: Sequence[Mapping[str, str]]) -> str | None:
    """The table's text as the user left it, and then the rows that it lacks. None if it lacks none."""
    text = table_text(table, 1) if table.exists() else ",".join(HEADER)
    _, separator, names = find_header(table, text, [COLUMNS], plain_heading)
    listed, added = set(re.findall(FACE_NAME, text)), io.StringIO()
    lacking = (row for row in rows if re.findall(FACE_NAME, row["face"])[-1] not in listed)
    csv.writer(added, delimiter=separator, lineterminator="\n").writerows(
        pd.DataFrame(lacking, dtype=str).reindex(columns=names, fill_value="").apply(guard_formulas).to_numpy()
    )
    return text.removesuffix("\n") + "\n" + added.getvalue() if added.tell() else None
