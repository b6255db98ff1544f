"""Text and YAML as people save them."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit

from kinverify.errors import InputError, require

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 1_000_000


def read_text(path: Path, most_bytes: int = -1) -> str:
    """By its byte-order mark, else as UTF-8, else as the western code page of Windows."""
    with path.open("rb") as file:
        content = file.read(most_bytes) or b"\n"  # for no bytes at all it would log a decoding failure
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def typed_path(text: str) -> Path:
    """Backslashes part folders, unless a file has them in its name."""
    path = Path(text).expanduser()
    return path if path.exists() else Path(text.replace("\\", "/")).expanduser()


class _Loader(yaml.SafeLoader):
    """Refuses what PyYAML would misread in silence, or expand without end."""

    def construct_document(self, node: yaml.Node) -> Any:
        nodes = [node]
        for each in nodes:
            if isinstance(each, yaml.CollectionNode):
                nodes += chain.from_iterable(each.value) if isinstance(each, yaml.MappingNode) else each.value
            if len(nodes) > MAX_CONFIG_VALUES:
                raise yaml.YAMLError(f"its aliases expand past the limit of {MAX_CONFIG_VALUES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for key, count in Counter(keys).items():
            if count > 1:
                raise yaml.YAMLError(f"the section at line {node.start_mark.line + 1} repeats the key {key!r}")
        mapping = super().construct_mapping(node, deep)
        # An empty `init_args:` is left when its last setting is deleted.
        return {key: value for key, value in mapping.items() if key != "init_args" or value is not None}

    def construct_scalar(self, node: Any) -> Any:
        if node.style == '"' and re.search(r"[\0\a\b\t\v\f\r\x1b]|\n[^\n]*\.\w{3,4}$", node.value):
            raise yaml.YAMLError(
                f"a backslash in double quotes on line {node.start_mark.line + 1} is read as an escape; "
                "put a path in single quotes"
            )
        return super().construct_scalar(node)


def read_settings(path: Path) -> dict[str, Any]:
    require(path.stat().st_size <= MAX_CONFIG_BYTES, f"{path} is past a config's limit of 1 MB; name a YAML file")
    text = re.sub("(?m)(^|: ?)\xa0[ \xa0]*", lambda pasted: pasted[0].replace("\xa0", " "), read_text(path))
    indents = "".join(re.findall(r"(?m)^[ \t]+(?=[^\s#])", text))
    try:
        # YAML forbids tabs. Beside spaces their depth is anyone's guess, so then they stay, and are refused.
        settings = yaml.load(text if len(set(indents)) > 1 else text.replace("\t", "  "), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "on").split())
        raise InputError(f"{path} is not valid YAML: {cause}") from None
    require(isinstance(settings, dict), f"{path} holds no settings; `--print_config` shows what a config looks like")
    return dict(settings)
