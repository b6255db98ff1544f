"""Hashes of all that decides a run's scores, so that no stored run is ever stale."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from inspect import getsourcefile
from pathlib import Path
from typing import Any
from uuid import uuid4

from kinverify.data import Dataset
from kinverify.data.cells import table_bytes
from kinverify.data.images import file_hashes
from kinverify.evaluation.result import PACKAGES
from kinverify.methods import Method
from kinverify.methods.parts import to_plain
from kinverify.methods.sharing import networks

SCORING_PACKAGES = ("ops", "features", "models", "photos", "data", "training", "methods", "evaluation")
PLACEMENT = ("accelerator", "devices")


def _digest(parts: Iterable[bytes]) -> str:
    return blake2b(b"\0".join(parts), digest_size=8).hexdigest()


@cache
def library_digest() -> str:
    """Of the versions, and of the source too, which changes without them in a clone."""
    root = Path(__file__).parents[1]
    sources = sorted(path for package in SCORING_PACKAGES for path in (root / package).rglob("*.py"))
    return _digest([*(version(package).encode() for package in PACKAGES), *file_hashes(sources)])


def _own_code_digest(method: Method) -> str:
    """Of the source files of a user's classes, and the files that their attributes name. Without source, random."""
    kinds = {kind for part in method.modules() for kind in type(part).__mro__}
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] not in ("kinverify", "torch", "abc", "builtins")]
    try:
        source_hashes = sorted(file_hashes([Path(str(getsourcefile(kind))) for kind in own]))
    except OSError, TypeError:
        return uuid4().hex
    attributes = (value for part in method.modules() if type(part) in own for value in vars(part).values())
    names = [value for value in attributes if isinstance(value, str | Path) and Path(value).is_file()]
    return _digest([*source_hashes, *file_hashes([*map(Path, names)])])


def data_key(data: Dataset) -> str:
    """Of the table, and of its images or embeddings."""
    faces = file_hashes(data.paths) if data.embeddings is None else [data.embeddings.tobytes()]
    found = (face.image.tobytes() for face in data.aligned.values())
    return _digest([table_bytes(data.portable_table()), *faces, *found])


def run_key(method: Method, trainer: Mapping[str, Any], *decisive: object) -> str:
    """`decisive` is plain data: the seed, the keys of the data and the kind of device."""
    settings = {name: repr(value) for name, value in trainer.items() if name not in PLACEMENT}
    code = networks(method), library_digest(), _own_code_digest(method)
    return _digest([json.dumps([to_plain(method), settings, code, decisive], sort_keys=True).encode()])
