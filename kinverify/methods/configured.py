"""A method from the `model` section of a config."""

from argparse import SUPPRESS
from pathlib import Path
from typing import Any

from kinverify import presets
from kinverify.errors import InputError, require, suggestion
from kinverify.methods.base import Method


def as_method(method: str | Path | Method) -> Method:
    """From a preset's name or a YAML file, unless it is a method already."""
    if isinstance(method, Method):
        return method
    require(
        isinstance(method, str | Path),
        f"the method is of type {type(method).__name__}; give a preset's name, a YAML file or an instance of Method",
    )
    config = presets.read_config(method)
    for key in config.keys() if "model" not in config else ():
        require(not (hint := suggestion(str(key), ["model"])), f"{method} has the unknown key {key!r}{hint}")
    return build_method(config.get("model"), str(method))


def build_method(settings: Any, where: str) -> Method:
    from kinverify.parsing import OneLineParser, check_filled, check_parts

    require(settings, f"{where} names no method; give it a model section with a class_path")
    parser = OneLineParser()
    parser.add_subclass_arguments(Method, "model", required=True, default=SUPPRESS)  # None would make a union
    try:
        check_parts(settings, "model")
        parsed = parser.parse_object({"model": settings})
        check_filled(parsed.model, "model")
        return parser.instantiate(parsed).model
    except (TypeError, ValueError) as error:
        raise InputError(f"a setting of {where} is wrong: {error}") from None
