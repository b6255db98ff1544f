"""Kinship verification from faces. Names load on first use, so importing the package does not load torch."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from kinverify.errors import ConvergenceWarning, InputError
from kinverify.version import __version__ as __version__

if TYPE_CHECKING:
    from kinverify import data, evaluation, features, methods, models, ops, photos, reports, training
    from kinverify.api import align, compare, evaluate, fit, load, load_dataset, reproduce, search, sweep, verify

__all__ = [
    "ConvergenceWarning",
    "InputError",
    "align",
    "compare",
    "data",
    "evaluate",
    "evaluation",
    "features",
    "fit",
    "load",
    "load_dataset",
    "methods",
    "models",
    "ops",
    "photos",
    "reports",
    "reproduce",
    "search",
    "sweep",
    "training",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kinverify' has no attribute {name!r}")
    package = f"kinverify.{name}"
    return import_module(package) if find_spec(package) else getattr(import_module("kinverify.api"), name)
