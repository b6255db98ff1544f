"""jsonargparse, with one line for each mistake in a setting."""

import re
import sys
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from inspect import isclass, signature
from pydoc import locate
from types import NoneType
from typing import Any, NoReturn, get_args

from jsonargparse import ArgumentParser, Namespace

from kinverify.errors import InputError, require, suggestion

PART_KEYS = ("class_path", "init_args", "dict_kwargs")
NOISE = {
    r"Expected type: [\w |]+(?:\. Got value: \{.*?\})? Subtype errors: - \w+:": "",
    r"Problem with given class_path '[\w.]+':": "",
    r'Parser key "([^"]+)":': r"\1:",
    r": +- ": ": ",
}


class OneLineParser(ArgumentParser):
    """A part's settings get a parser of this class too, whose error then comes back through each one above it."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        message = " ".join(message.split())
        for noise, rest in NOISE.items():
            message = re.sub(noise, rest, message)
        hint = "" if "did you mean" in message.lower() else self._hint(message)
        raise InputError(" ".join(message.split()) + hint) from ex

    def _hint(self, message: str) -> str:
        if lacking := re.search(r"module '([\w.]+)' has no attribute '(\w+)'", message):
            return suggestion(lacking[2], (name for name in dir(sys.modules.get(lacking[1])) if name[0].isupper()))
        unknown = re.search(r"(?:[Oo]ption|[Kk]ey) '([\w.]+)'|[Uu]nrecognized arguments: -*([\w.]+)", message)
        if not unknown:
            return ""
        group, known = re.search(r"Group '([\w.]+)'", message), [action.dest for action in self._actions]
        word, sections = (f"{group[1]}." if group else "") + (unknown[1] or unknown[2]), [*map(_section, known)]
        of_section = "" if _section(word) in sections else suggestion(_section(word), sections)
        return of_section or suggestion(word, known)


def _section(key: str) -> str:
    return key.partition(".")[0]


def _sections(value: Any, where: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Every mapping in a config, and its key."""
    value = vars(value) if isinstance(value, Namespace) else value
    if isinstance(value, Mapping):
        yield where, value
    for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value) if type(value) is list else ():
        yield from _sections(inner, f"{where}.{key}")


def check_parts(settings: Any, key: str) -> None:
    """Before parsing, which would take a part with a stray key for the arguments of some other class."""
    for where, part in _sections(settings, key):
        names = [str(name).lower() for name in part]
        for name in part if get_close_matches("class_path", names, cutoff=0.8) else ():
            remedy = suggestion(str(name), PART_KEYS) or "; settings go under init_args"
            require(name in PART_KEYS, f"{where} has the unknown key {name!r}{remedy}")


def check_filled(parsed: Any, key: str) -> None:
    """After parsing, which lets a null through for any type. An empty switch would then count as false."""
    for where, part in _sections(parsed, key):
        if isinstance(arguments := part.get("init_args"), Namespace) and isclass(kind := locate(part["class_path"])):
            check_arguments(kind, vars(arguments), where.replace(".init_args", ""))


def check_arguments(kind: type, arguments: Mapping[str, Any], where: str) -> None:
    constructors = [vars(each)["__init__"] for each in reversed(kind.__mro__) if "__init__" in vars(each)]
    parameters = {name: each for init in constructors for name, each in signature(init).parameters.items()}
    for name in (name for name, value in arguments.items() if value is None and name in parameters):
        hint, default = parameters[name].annotation, parameters[name].default
        needs_value = hint in (bool, int, float, str) or (get_args(hint) and NoneType not in get_args(hint))
        require(default is None or not needs_value, f"{where}.{name} is empty; give it a value, or leave it out")
