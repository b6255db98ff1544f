"""The subcommands that take photographs."""

import json
from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kinverify.cli.plain import PlainParser
from kinverify.errors import require
from kinverify.files import check_writable
from kinverify.outputs import SEARCH_FILES, OutputDirectory, reserve_directory

if TYPE_CHECKING:
    from kinverify.methods import Model

ROLES = ("father", "mother", "parent", "child")
FINDING = ("detector", "detector_weights", "min_face", "cropped")
SEARCHES = Path("runs/search")


def _parser(command: str, description: str) -> PlainParser:
    parser = PlainParser(command, description)
    for role in ROLES if command != "align" else ():
        about = f"one or more photographs of the {role}; photo.jpg#2 is the second face from the left"
        parser.add_argument(f"--{role}", nargs="+", action="extend", metavar="PHOTO", help=about)
    parser.add_argument("--ckpt_path", metavar="FILE", help="a model.ckpt (default: a model that needs no training)")
    parser.add_argument("--config", metavar="FILE", help="the model's config.yaml, if it has classes of your own")
    finding = parser.add_argument_group("finding faces", argument_default=SUPPRESS)
    finding.add_argument("--detector", choices=["yunet", "viola-jones"], help="default: YuNet, if it can be had")
    finding.add_argument("--detector_weights", metavar="FILE", help="a local copy of kornia's yunet_final.pth")
    finding.add_argument("--min_face", type=int, metavar="PIXELS", help="smaller faces do not count (default: 32)")
    finding.add_argument("--cropped", **_yes_or_no("the images are faces already cut out (default: each shows it)"))
    parser.add_argument("--trainer.accelerator", metavar="NAME", default="auto", help="cpu or cuda")
    parser.add_argument("--trainer.devices", metavar="LIST", default=1, help="such as [1] for the second GPU")
    return parser


def _yes_or_no(about: str) -> dict[str, Any]:
    def boolean(word: str) -> bool:
        return bool(["false", "true"].index(word.lower()))

    return {"nargs": "?", "const": True, "type": boolean, "metavar": "true|false", "help": about}


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if name in options}


def _trainer(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, f"trainer.{name}") for name in ("accelerator", "devices")}


def _model(options: Namespace) -> "Model":
    from kinverify import api
    from kinverify.methods.configured import as_method

    require(options.ckpt_path or not options.config, "--config only names a checkpoint's classes; add --ckpt_path")
    classes = as_method(options.config).modules() if options.config else ()
    return api.load(options.ckpt_path, classes=classes, trainer=_trainer(options))


def verify(description: str, args: Sequence[str]) -> None:
    parser = _parser("verify", description)
    parser.add_argument("--same_photo", **_yes_or_no("all the faces, or no two, are from one photograph"))
    parser.add_argument("--json", action="store_true", help="print a JSON object")
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="draw the faces and each patch's contribution")
    parser.add_argument("--overwrite", action="store_true", help="replace that picture")
    options = parser.parse_args(args)
    require(options.child, "--child is missing; name a photograph of the child")
    if picture := options.picture and options.picture.expanduser():
        require(picture.suffix.lower() == ".png", f"the picture is a PNG file; name it {picture.stem}.png")
        check_writable(picture, options.overwrite)
    from kinverify.reports import answers

    model = _model(options)
    result = model.verify(**_given(options, *ROLES, *FINDING, "same_photo"), explain=bool(picture))
    if picture:
        answers.save_explanation(result, picture, options.overwrite)
    if options.json:
        print(json.dumps(answers.verification_plain(result, model), indent=2))
    else:
        print(answers.verification_text(result, model) + (f"\nPicture: {picture}" if picture else ""))


def search(description: str, args: Sequence[str]) -> None:
    parser = _parser("search", description)
    parser.add_argument("--gallery", required=True, metavar="DIR", help="the photographs, in it and below it")
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default: {SEARCHES}, or the next free number")
    parser.add_argument("--top", type=int, default=24, metavar="N", help="how many to show (default: %(default)s)")
    parser.add_argument(
        "--shortlist", type=int, default=SUPPRESS, metavar="N", help="how many SF-GFVF ranks again (default: 200)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier search in --out")
    options = parser.parse_args(args)
    require(options.top > 0, f"--top must be above 0, not {options.top}")
    with nullcontext(options.out.expanduser()) if options.out else reserve_directory(SEARCHES) as out:
        OutputDirectory(out, "search", options.overwrite).check_files(dict.fromkeys(SEARCH_FILES))
        from kinverify.reports import rankings

        model = _model(options)
        ranking = model.search(options.gallery, **_given(options, *ROLES, *FINDING, "shortlist"))
        rankings.save_ranking(ranking, out, options.top, options.overwrite)
    print(rankings.ranking_text(ranking, model, options.top))
    print(f"Tables and contact sheet: {out}")


def align(description: str, args: Sequence[str]) -> None:
    parser = _parser("align", description)
    parser.add_argument("photos", metavar="PHOTOS", help="the folder of photographs")
    parser.add_argument("--out", required=True, metavar="DIR", help="the same command resumes in it")
    options = parser.parse_args(args)
    from kinverify import api

    model = _model(options) if options.ckpt_path or options.config else None
    done = api.align(options.photos, options.out, model=model, trainer=_trainer(options), **_given(options, *FINDING))
    for file, reason in sorted(done.skipped.items()):
        print(f"Skipped {file}: {reason}")
    print(f"Added {done.added} faces{f', found by {done.detector}' if done.detector else ''}.")
    if done.table.exists():
        print(f"Give each face to be used a family, and the role father, mother or child, in {done.table}")
