"""An experiment's YAML file, checked in full before anything runs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from kinverify import presets
from kinverify.data import Dataset, load_dataset
from kinverify.data.loading import find_datasets
from kinverify.errors import first_few, require, suggestion
from kinverify.evaluation.published import PublishedTable, published_tables
from kinverify.methods import Method
from kinverify.methods.configured import build_method
from kinverify.methods.parts import to_plain
from kinverify.text import typed_path

TABLE_KEYS = ("caption", "variants", "sweep", "task", "relation", "published", "notes")
TASKS = ("accuracy", "cross-photo", "pair-or-triple", "other-triples", "hard-negatives", "prior-history")
MOST_VARIANTS = 500


@dataclass(frozen=True)
class DataSource:
    """The arguments of `load_dataset`."""

    root: str
    images: str | None = None
    seed: int = 0
    relation: str | None = None

    def load(self) -> list[Dataset]:
        """Every data set in the folder, or the one table."""
        root = Path(self.root).expanduser()
        roots = find_datasets(root) if root.is_dir() else [root]
        return [load_dataset(each, images=self.images, seed=self.seed, relation=self.relation) for each in roots]


@dataclass(frozen=True)
class Variant:
    name: str
    method: Method
    pool: bool = False
    line: tuple[str, str] | None = None  # in a sweep: the name without the value, and the value


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    variants: list[Variant]
    sweep: str | None
    task: str
    relation: str | None
    published: list[PublishedTable]
    notes: list[str]


@dataclass(frozen=True)
class Experiment:
    name: str
    tables: list[Table]
    data: list[DataSource]
    seeds: list[int]
    needs: str | None  # pairs or triples


def file_name(name: str) -> str:
    """A user's name for something, as a part of a file's name."""
    return re.sub(r"[^\w.+-]+", "-", name)[:50].strip("-.") or "unnamed"


def _section(value: Any, known: Iterable[str], where: str) -> dict[str, Any]:
    keys = list(known)
    require(isinstance(value, Mapping), f"{where} must be a mapping with some of the keys {', '.join(keys)}")
    for key in value:
        require(key in keys, f"{where} has the unknown key {key!r}{suggestion(str(key), keys)}; use {', '.join(keys)}")
    return {key: setting for key, setting in value.items() if setting is not None}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _changed(model: Any, changes: Any, where: str) -> dict[str, Any]:
    """A `model` section with other values, or another class."""
    require(isinstance(changes, Mapping), f"the model of {where} must be a mapping of settings, or have a class_path")
    if "class_path" in changes:
        return dict(changes)
    require(model, f"{where} names no method; give it a config, or a model with a class_path")
    base: Any = {"class_path": model} if isinstance(model, str) else model
    require(isinstance(base, Mapping), f"the config of {where} has a model section that names no class")
    return {**base, "init_args": {**(base.get("init_args") or {}), **changes.get("init_args", changes)}}


def _shown(value: Any) -> str:
    if isinstance(value, Mapping) and "class_path" in value:
        return " ".join([value["class_path"].rpartition(".")[2], *map(_shown, (value.get("init_args") or {}).values())])
    return " ".join(map(_shown, value)) if isinstance(value, list) else "null" if value is None else str(value)


def _variants(listed: Any, sweep: dict[str, Any], folder: Path, where: str) -> Iterator[Variant]:
    entries = presets.self_contained() if listed == "all" else _listed(listed)
    pairs = [pair for each in entries for pair in (each.items() if isinstance(each, Mapping) else [(each, None)])]
    for name, value in pairs:
        here = f"variant {name!r} of {where}"
        value = value if isinstance(value, Mapping) else {"config": name if value is None else value}
        given = _section(value, ("config", "model", "pool"), here)
        require(isinstance(given.get("pool", False), bool), f"pool in {here} must be true or false")
        config = str(given.get("config", name if name in presets.presets() else ""))
        own_file = config and config not in presets.presets() and (folder / typed_path(config)).is_file()
        base = presets.read_config(folder / typed_path(config) if own_file else config) if config else {}
        model = _changed(base.get("model"), given.get("model", {}), here)
        pool = given.get("pool", isinstance(base.get("data"), dict) and bool(base["data"].get("pool")))
        if not sweep:
            yield Variant(str(name), build_method(model, here), pool)
        for setting, values in sweep.items():
            for each in values:
                method = build_method(_changed(model, {setting: each}, here), here)
                yield Variant(f"{name}, {setting} {_shown(each)}", method, pool, (str(name), _shown(each)))


def _table(name: str, value: Any, folder: Path, where: str) -> Table:
    given = _section(value, TABLE_KEYS, where)
    task, sweep, sources = given.get("task", TASKS[0]), given.get("sweep", {}), _listed(given.get("published", []))
    require(task in TASKS, f"{where} has the unknown task {task!r}; choose from {', '.join(TASKS)}")
    require(
        isinstance(sweep, dict) and len(sweep) < 2 and all(isinstance(each, list) and each for each in sweep.values()),
        f"the sweep of {where} must name one setting and list its values, as in `sweep: {{alpha: [0, 0.1]}}`",
    )
    known = published_tables()
    require(all(str(each) in known for each in sources), f"published in {where} must be among {', '.join(known)}")
    require(given.get("variants") or sources, f"{where} has no variants; list presets or named settings under that key")
    count = len(given["variants"]) if isinstance(given.get("variants"), list | dict) else 1
    require(
        count * max(map(len, sweep.values()), default=1) <= MOST_VARIANTS,
        f"{where} is past the limit of {MOST_VARIANTS} variants; split it",
    )
    variants = list(_variants(given.get("variants") or [], sweep, folder, where))
    names = [variant.name for variant in variants]
    repeated = {each for each in names if names.count(each) > 1}
    require(not repeated, f"{where} has more than one variant named {first_few(sorted(repeated))}; rename one")
    for variant in variants:
        to_plain(variant.method)  # a run is known by its settings, so those that cannot be saved fail now
    return Table(
        name,
        str(given.get("caption", name)),
        variants,
        next(iter(sweep), None),
        task,
        str(given["relation"]) if "relation" in given else None,
        [known[each] for each in sources],
        list(map(str, _listed(given.get("notes", [])))),
    )


def _source(value: Any, folder: Path, where: str) -> DataSource:
    given = _section(
        value if isinstance(value, Mapping) else {"root": value}, (f.name for f in fields(DataSource)), where
    )
    require("root" in given, f"{where} has an entry without a root; name a data set's folder or a CSV table")
    for key in {"root", "images"} & set(given):
        given[key] = str(folder / typed_path(str(given[key])))
    return DataSource(**given)


def read_experiment(experiment: str | Path) -> Experiment:
    """By a built-in one's name, or from a file, whose paths are relative to itself."""
    path = presets.experiments().get(str(experiment), Path(experiment).expanduser())
    require(
        path.is_file(),
        f"{str(experiment)!r} is neither an experiment nor a file{suggestion(str(experiment), presets.experiments())}; "
        "`kinverify list` shows the experiments",
    )
    given = _section(presets.read_config(path), ("data", "seeds", "needs", "tables", *TABLE_KEYS), str(path))
    shared = {key: value for key, value in given.items() if key in TABLE_KEYS}
    sections = given.get("tables", {path.stem: {}})
    require(isinstance(sections, dict) and sections, f"tables in {path} must map a name to each table's settings")
    tables = []
    for name, section in sections.items():
        where = f"table {name!r} of {path}" if "tables" in given else str(path)
        tables.append(_table(str(name), shared | _section(section, TABLE_KEYS, where), path.parent, where))
    require(given.get("needs") in (None, "pairs", "triples"), f"needs in {path} must be pairs or triples")
    data = [_source(each, path.parent, f"data in {path}") for each in _listed(given.get("data", []))]
    seeds = given.get("seeds", [0])
    require(isinstance(seeds, list), f"seeds in {path} must be a list, such as [0, 1, 2]")
    return Experiment(path.stem, tables, data, seeds, given.get("needs"))
