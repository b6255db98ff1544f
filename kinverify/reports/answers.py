"""The answer of `verify` as text, as plain data and as a picture."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kinverify.errors import require
from kinverify.files import write_whole
from kinverify.methods import Model, Verification
from kinverify.methods.asking.verification import DISCLAIMER, PATCH, STRIDE
from kinverify.methods.held_out import ErrorRates
from kinverify.outputs import check_output_file
from kinverify.photos import AlignedFace
from kinverify.photos.pictures import png_bytes
from kinverify.photos.reading import split_number
from kinverify.reports.sheets import Tile, contact_sheet

RAISES, LOWERS = (230, 60, 20), (20, 90, 230)


def no_verdict(model: Model) -> str | None:
    """Why the model gives none, or None if it does."""
    if model.training.get("verdicts"):
        return None
    if model.training["data"] is None:
        return "No verdict: the default model has no training. Its scores only rank, and higher is more alike."
    if model.training["generated"]:
        return "No verdict: the model was trained on generated faces, so its scores say nothing about real people."
    return "No verdict: the model is not calibrated on kin and non-kin, both from one photograph and from two."


def face_text(face: AlignedFace) -> str:
    turned = f", after turning it {face.turn} degrees anticlockwise" * bool(face.turn)
    return f"{face.name} (found by {face.detector}{turned})" if face.detector else f"{face.name} (taken as cut out)"


def _figures(result: Verification) -> str:
    if result.probability is None:
        return f"score {result.score:.4f}"
    decision = "kin" if result.decision else "not kin"
    return f"score {result.score:.4f}, probability {result.probability:.2f}, decision: {decision}"


def _rates_text(rates: ErrorRates) -> str:
    who = ("one parent" if rates.parents == 1 else "a couple") + (f", faces from {rates.case}" if rates.case else "")
    return (
        f"  {who}{' and told so' * rates.told}: accepted {rates.false_accepts:.0%} of {rates.non_kin:,} non-kin, "
        f"and rejected {rates.false_rejects:.0%} of {rates.kin:,} kin"
    )


def _parents(result: Verification) -> dict[str, Verification]:
    return {"father": result.father, "mother": result.mother} if result.father and result.mother else {}


def verification_text(result: Verification, model: Model) -> str:
    lines = [f"{role.capitalize()}: {face_text(face)}" for role, faces in result.faces.items() for face in faces]
    lines += ["", _figures(result).capitalize()]
    lines += [f"  with the {role} alone: {_figures(own)}" for role, own in _parents(result).items()]
    lines += [f"The child resembles the {result.resembles} more."] * bool(result.resembles)
    lines += [
        f"The {first} and the {second} are the same face, so the score means nothing."
        for first, second in result.same_face
    ]
    prior = "The probability assumes a prior of one half: that kin and non-kin were equally likely beforehand."
    lines += ["", no_verdict(model) or prior]
    if result.error_rates:
        lines += [f"Error rates on held-out families of {model.training['data']}, at the training threshold:"]
        lines += map(_rates_text, result.error_rates)
    elif rate := model.training.get("equal_error_rate"):
        lines += [f"Error rate on FIW, across photographs, at a threshold that errs equally both ways: {rate:.0%}."]
    else:
        lines += ["This checkpoint records no error rates; fit it again to get them."]
    return "\n".join([*lines, DISCLAIMER])


def verification_plain(result: Verification, model: Model) -> dict[str, Any]:
    def figures(each: Verification) -> dict[str, Any]:
        return {"score": each.score, "probability": each.probability, "decision": each.decision}

    return figures(result) | {
        "prior": result.prior,
        **{role: figures(own) for role, own in _parents(result).items()},
        "resembles": result.resembles,
        "same_face": result.same_face,
        "error_rates": [asdict(each) for each in result.error_rates],
        "detector": result.detector,
        "faces": {role: [face.name for face in faces] for role, faces in result.faces.items()},
        "notes": [*filter(None, (no_verdict(model), DISCLAIMER))],
    }


def explanation_picture(result: Verification) -> Image.Image:
    """The aligned faces, and each patch's contribution. It needs `verify(explain=True)`."""
    require(
        result.contributions is not None, "the picture needs each patch's contribution; pass explain=True to verify"
    )
    scores = {
        role: [f"score {own.score:.3f}"] + ["resembled more"] * (role == result.resembles)
        for role, own in _parents(result).items()
    }
    faces = [Tile(face.image, [role, *scores.get(role, [])]) for role, own in result.faces.items() for face in own]
    contributions = np.asarray(result.contributions)
    legend = ["red raises the score", "blue lowers it", f"by up to {np.abs(contributions).max():.2g}"]
    patches = Tile(_tinted(result.faces["child"][0].image, contributions), legend)
    return contact_sheet({_figures(result).capitalize(): [*faces, patches]}, side=224, columns=4)


def _tinted(face: Image.Image, contributions: np.ndarray) -> Image.Image:
    """Patches overlap, so each tints the square at its centre."""
    cell = 4 * STRIDE
    shares = np.kron(contributions / max(np.abs(contributions).max(), 1e-12), np.ones((cell, cell)))
    shares = np.pad(shares, 4 * (PATCH - STRIDE) // 2)[..., None]
    gray, opacity = np.asarray(face.convert("L").resize(shares.shape[:2]))[..., None], 0.7 * np.abs(shares)
    return Image.fromarray((gray * (1 - opacity) + np.where(shares > 0, RAISES, LOWERS) * opacity).astype(np.uint8))


def save_explanation(result: Verification, path: str | Path, overwrite: bool = False) -> None:
    """`explanation_picture` as a PNG file."""
    photographs = [split_number(Path(face.name))[0] for faces in result.faces.values() for face in faces]
    check_output_file(path := Path(path).expanduser(), overwrite, photographs)
    write_whole(path, png_bytes(explanation_picture(result)))
