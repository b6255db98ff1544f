"""A grid over a method's settings, as one method for each of its points."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, get_type_hints

import numpy as np
import yaml
from torch import nn

from kinverify.errors import InputError, require, suggestion
from kinverify.experiments.config import MOST_VARIANTS
from kinverify.methods import Method
from kinverify.methods.base import argument_names, with_settings
from kinverify.methods.parts import to_plain
from kinverify.parsing import OneLineParser, check_arguments

EXAMPLE = "as in --grid.trace_weight '[0.1, 0.5]'"


@dataclass(frozen=True)
class Point:
    settings: dict[str, Any]  # plain data, by key
    method: Method


def _axes(grid: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, values in grid.items():
        key = f"{above}{name}"
        if isinstance(values, Mapping) and "class_path" not in values:
            yield from _axes(values, f"{key}.")
        else:
            yield key.replace("init_args.", "").removeprefix("model."), _values(values, key)


def _values(given: Any, key: str) -> list[Any]:
    if isinstance(given, str):
        try:
            given = yaml.safe_load(given if given.lstrip().startswith("[") else f"[{given}]")
        except yaml.YAMLError:
            raise InputError(f"the grid's values for {key} are no list; write them {EXAMPLE}") from None
    values = given.tolist() if isinstance(given, np.ndarray) else given
    values = list(values) if isinstance(values, list | tuple | range) else [values]
    require(values, f"the grid has no value for {key}; list some, {EXAMPLE}")
    return values


def _checked(owner: nn.Module, name: str, value: Any, key: str) -> Any:
    """`value` as a config would give it to this argument."""
    if isinstance(value, nn.Module):
        return value
    parser = OneLineParser()
    parser.add_argument("--value", type=get_type_hints(type(owner).__init__).get(name, Any))
    try:
        check_arguments(type(owner), {name: value}, "grid")
        return parser.instantiate(parser.parse_object({"value": to_plain(value)})).value
    except (TypeError, ValueError) as error:
        cause = str(error).removeprefix("value: ")
        raise InputError(f"the grid's value {value!r} does not suit {key}: {cause}") from None


def _changed(owner: Any, changes: Mapping[str, Any], above: str = "") -> Any:
    """A new part that shares with `owner` all that does not change, such as a backbone with its weights."""
    listed = isinstance(owner, nn.ModuleList)
    known = [*map(str, range(len(owner)))] if listed else argument_names(type(owner))
    settings = {}
    for name in dict.fromkeys(key.partition(".")[0] for key in changes):
        require(
            name in known,
            f"the grid names {above}{name}, which is no setting of {type(owner).__name__}{suggestion(name, known)}; "
            "a sweep varies the settings under model",
        )
        value = getattr(owner, name)
        if name in changes:
            require(not listed, f"the grid names {above}{name}; vary one of its settings, or the whole list")
            value = _checked(owner, name, changes[name], above + name)
        if inner := {key.partition(".")[2]: each for key, each in changes.items() if key.startswith(f"{name}.")}:
            require(isinstance(value, nn.Module), f"the grid names settings of {above}{name}, which has none")
            value = _changed(value, inner, f"{above}{name}.")
        settings[name] = value
    return [settings.get(name, getattr(owner, name)) for name in known] if listed else with_settings(owner, **settings)


def grid_points(method: Method, grid: Mapping[str, Any] | None) -> Sequence[Point]:
    """Every combination, with the last key changing fastest. A dot leads into a part, as in `descriptor.cell`."""
    axes = list(_axes(grid or {}))
    require(axes, f"the grid is missing or empty; name a setting and its values, {EXAMPLE}")
    keys, values = zip(*axes, strict=True)
    require(len(set(keys)) == len(keys), "the grid names a setting twice; keep one")
    require(math.prod(map(len, values)) <= MOST_VARIANTS, f"the grid is past the limit of {MOST_VARIANTS} points")
    to_plain(method)  # a method whose settings cannot be read fails here, with the remedy
    points = [dict(zip(keys, each, strict=True)) for each in product(*values)]
    return [Point(to_plain(point), _changed(method, point)) for point in points]
