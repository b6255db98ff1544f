"""The result of `search` as text, tables and a contact sheet."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from kinverify.data.cells import table_bytes
from kinverify.methods import Model, Ranking
from kinverify.methods.asking.verification import DISCLAIMER
from kinverify.outputs import SEARCH_FILES, OutputDirectory
from kinverify.photos.pictures import png_bytes
from kinverify.reports.answers import face_text, no_verdict
from kinverify.reports.sheets import Tile, contact_sheet

SHOWN = 24
MOST_ON_A_SHEET = 600
MOST_LISTED = 10


def _score(score: float) -> str:
    return "not on the shortlist" if np.isnan(score) else f"{score:.4f}"


def _count(expected: float) -> str:
    if np.isnan(expected):
        return "unknown"
    return "under 0.01" if expected < 0.01 else f"{expected:.2g}" if expected < 10 else f"{expected:,.0f}"


def ranking_text(ranking: Ranking, model: Model, top: int = SHOWN) -> str:
    best, apart, skipped = ranking.candidates.head(top), ranking.set_apart, ranking.skipped
    lines = [f"{role.capitalize()}: {face_text(face)}" for role, faces in ranking.faces.items() for face in faces]
    found_by = f" Faces were found by {ranking.detector}." if ranking.detector else ""
    lines += ["", f"Candidates for the {ranking.sought}: {len(ranking.candidates):,}.{found_by}"]
    lines += [f"{'rank':>5} {'score':>9} {'by chance':>11}  face"] * bool(len(best))
    lines += [
        f"{row.rank:5} {_score(row.score):>9} {_count(row.strangers_expected):>11}  {row.face}"
        for row in best.itertuples()
    ]
    lines += ["By chance: how many would reach that score if all the candidates were strangers."] * bool(len(best))
    lines += _listing("Set apart", apart["face"], apart["reason"]) + _listing(
        "Skipped", skipped["file"], skipped["reason"]
    )
    prior = "The table's probabilities assume even odds beforehand. In a gallery the odds are far lower."
    return "\n".join([*lines, "", no_verdict(model) or prior, DISCLAIMER])


def _listing(heading: str, names: pd.Series, reasons: pd.Series) -> list[str]:
    first = [f"  {name}: {reason}" for name, reason in zip(names[:MOST_LISTED], reasons, strict=False)]
    more = [f"  and {len(names) - MOST_LISTED:,} more"] * (len(names) > MOST_LISTED)
    return ["", f"{heading}: {len(names):,}", *first, *more] if first else []


def ranking_picture(ranking: Ranking, top: int = SHOWN) -> Image.Image:
    """The people in the question, the best candidates, and those set apart."""
    top = min(top, MOST_ON_A_SHEET)
    asked = [Tile(face.image, [role, Path(face.name).name]) for role, faces in ranking.faces.items() for face in faces]
    best = [
        Tile(
            image,
            [f"{row.rank}. {_score(row.score)}", f"by chance: {_count(row.strangers_expected)}", Path(row.face).name],
        )
        for image, row in zip(ranking.images(top), ranking.candidates.head(top).itertuples(), strict=True)
    ]
    apart = [
        Tile(image, [_score(row.score), row.reason, Path(row.face).name])
        for image, row in zip(
            ranking.images(top, set_apart=True), ranking.set_apart.head(top).itertuples(), strict=True
        )
    ]
    return contact_sheet(
        {"Asked about": asked, f"Candidates for the {ranking.sought}": best, "Set apart": apart}, 160, 6
    )


def save_ranking(ranking: Ranking, folder: str | Path, top: int = SHOWN, overwrite: bool = False) -> None:
    """Write candidates.csv, set-apart.csv, skipped.csv and contact-sheet.png, which shows the `top` faces."""
    photographs = [face.name for faces in ranking.faces.values() for face in faces]
    output = OutputDirectory(Path(folder).expanduser(), "search", overwrite, photographs)
    skipped, apart, candidates = map(table_bytes, (ranking.skipped, ranking.set_apart, ranking.candidates))
    contents = skipped, apart, png_bytes(ranking_picture(ranking, top)), candidates
    output.write_files(dict(zip(SEARCH_FILES, contents, strict=True)))
