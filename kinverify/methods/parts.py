"""A method and its parts as plain data, and back. No name in that data is ever imported."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cache
from importlib import import_module
from inspect import getmembers, isclass, signature
from pkgutil import iter_modules
from typing import Any

from torch import nn

from kinverify import features, presets
from kinverify.errors import InputError, require
from kinverify.features import ModuleBackbone
from kinverify.methods.base import Method, argument_names
from kinverify.models import ContrastiveLoss


@cache
def built_in() -> dict[str, type]:
    """The descriptors that `features` exports, and the methods of every file in this package.

    Checkpoints and presets hold these names. An exported one comes first, and outlives any move of its class.
    """
    package = import_module("kinverify.methods")
    files = [import_module(each.name) for each in iter_modules(package.__path__, "kinverify.methods.")]
    return {"kinverify.models.ContrastiveLoss": ContrastiveLoss} | {
        f"{module.__name__}.{name}": kind
        for module in (features, package, *files)
        for name, kind in getmembers(module, isclass)
        if issubclass(kind, nn.Module if module is features else Method)
    }


def name_of(kind: type) -> str:
    exported = (name for name, known in built_in().items() if known is kind and name.count(".") == 2)
    return next(exported, f"{kind.__module__}.{kind.__qualname__}")


def to_plain(value: Any) -> Any:
    """Modules become `class_path` and `init_args`, as in a config file."""
    if isinstance(value, list | tuple | nn.ModuleList):
        return [to_plain(item) for item in value]
    if isinstance(value, nn.Module):
        kind = type(value)
        names = argument_names(kind)
        for name in names:
            require(hasattr(value, name), f"{kind.__name__} cannot be saved; keep its argument {name} as self.{name}")
        save = {"network": _plain_network} if isinstance(value, ModuleBackbone) else {}
        arguments = {name: save.get(name, to_plain)(getattr(value, name)) for name in names}
        return {"class_path": name_of(kind), "init_args": arguments}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    value = value.item() if hasattr(value, "item") else value
    require(
        value is None or type(value) in (bool, int, float, str),
        f"a setting of type {type(value).__name__} cannot be saved; use numbers, text, lists or modules",
    )
    return value


def _plain_network(network: nn.Module) -> Any:
    """A stranger's network need not keep its arguments. Without them, loading needs an instance of it."""
    variadic = len(argument_names(type(network))) < len(signature(type(network)).parameters)
    return (None if variadic else plain_settings(network)) or {"class_path": name_of(type(network)), "init_args": None}


def from_plain(value: Any, classes: Iterable[type | nn.Module] = ()) -> Any:
    """Rebuild from the built-in parts and the caller's own `classes`, or instances of them."""
    classes = list(classes)
    kinds = [each if isinstance(each, type) else type(each) for each in classes]
    known = built_in() | {name_of(kind): kind for kind in kinds}
    if isinstance(value, list):
        return [from_plain(item, classes) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "class_path" not in value:
        return {key: from_plain(item, classes) for key, item in value.items()}
    require(
        value["class_path"] in known or not str(value["class_path"]).startswith("kinverify."),
        f"the model uses the class {value['class_path']!r}, which this kinverify lacks; upgrade",
    )
    require(
        value["class_path"] in known,
        f"the model uses the class {value['class_path']!r}, which is not kinverify's; if you trust it, "
        "name it again in --config or --model, or in `classes` in Python",
    )
    kind, arguments = known[value["class_path"]], value.get("init_args", {})
    if arguments is not None:
        return kind(**from_plain(arguments, classes))
    instance = next((each for each in classes if type(each) is kind), None)
    require(instance is not None, f"{kind.__name__} does not keep its arguments; put an instance of it in `classes`")
    return deepcopy(instance)


def plain_settings(method: nn.Module) -> Any:
    """`to_plain`, or None for a method that cannot be saved, which can still be evaluated."""
    try:
        return to_plain(method)
    except InputError:
        return None


@cache
def _preset_settings(name: str) -> Any:
    return to_plain(from_plain(presets.read_config(name)["model"]))


def display_name(method: nn.Module) -> str:
    """The preset whose settings `method` has exactly, or else its class."""
    settings = plain_settings(method)
    matches = (name for name in presets.presets() if _preset_settings(name) == settings)
    return next(matches, f"custom {type(method).__name__}")
