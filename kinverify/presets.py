"""The named configurations that ship with the package."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from kinverify.errors import require, suggestion
from kinverify.text import read_settings

DEFAULTS = {"evaluate": "rsbm-plus", "sweep": "rsbm-plus", "fit": "robust"}


def _named(subfolder: str) -> dict[str, Path]:
    folder = Path(str(files("kinverify.configs")), subfolder)
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


def presets() -> dict[str, Path]:
    return _named(".")


def self_contained() -> list[str]:
    """The presets that download nothing."""
    return [name for name in presets() if not re.search("DINOv2|Backbone", str(read_config(name)))]


def experiments() -> dict[str, Path]:
    return _named("experiments")


def summary(path: Path) -> str:
    """The comment on a config's first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def find_config(config: str | Path) -> Path:
    """A preset's file by its name, or else the user's own file."""
    path = presets().get(str(config), Path(config).expanduser())
    require(
        path.is_file(),
        f"{str(config)!r} is neither a preset nor a file{suggestion(str(config), presets())}; "
        "`kinverify list` shows the presets",
    )
    return path


def read_config(config: str | Path) -> dict[str, Any]:
    return read_settings(find_config(config))
