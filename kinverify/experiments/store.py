"""An experiment's runs, each in a folder that is named by its key."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from kinverify.comparison import Run, System
from kinverify.data import Dataset
from kinverify.data.cells import table_bytes
from kinverify.errors import ConstantModelError, InputError, require
from kinverify.evaluation.protocols import Evaluation, Protocol
from kinverify.evaluation.workers import Workers
from kinverify.experiments.config import Variant, file_name
from kinverify.experiments.keys import data_key, run_key
from kinverify.files import write_whole
from kinverify.methods.parts import to_plain
from kinverify.methods.sharing import descriptor_key
from kinverify.outputs import CONFIG_FILE, RESULT_FILES
from kinverify.progress import track
from kinverify.reports import save_run


class Store:
    """Gives each run from `out/runs` if it is finished there, and otherwise makes it.

    Attributes:
        used: The folders of the runs given so far.
        made: How many of them were not there before.
    """

    def __init__(self, out: Path, seeds: Sequence[int], workers: Workers) -> None:
        self.out, self.seeds, self.workers = out, seeds, workers
        self.used: dict[Path, None] = {}
        self.made = 0

    def systems(self, variants: Sequence[Variant], data: Dataset, test_data: Dataset | None = None) -> list[System]:
        """Each variant, cross-validated on `data` or tested on `test_data`, once for each seed.

        A variant whose model is constant is left out, with a warning.
        """
        tables = {"root": self._samples(data)} | ({"test_root": self._samples(test_data)} if test_data else {})
        workers, keys = self.workers, {}
        shared = [path.name for path in tables.values()], data.finder.cropped, workers.device_type()
        unpooled = Protocol.of(data, test_data, None, False, workers.device)
        runs: dict[str, Run] = {}
        missing: dict[str, tuple[Variant, int, Evaluation]] = {}
        for variant, seed in product(sorted(variants, key=lambda each: descriptor_key(each.method)), self.seeds):
            method, protocol = variant.method.to(workers.device), replace(unpooled, pool=unpooled.pool or variant.pool)
            key = keys[variant.name, seed] = run_key(method, workers.trainer, seed, protocol.pool, shared)
            if run := self._finished(key):
                runs[key] = run
            elif key not in missing:
                missing[key] = variant, seed, Evaluation(method, protocol, seed, workers)
        for key, (variant, seed, evaluation) in track([*missing.items()], f"Runs on {data.name}"):
            folder = self.out / "runs" / f"{file_name(variant.name)}-seed{seed}-{key}"
            try:
                result = evaluation.result()
            except ConstantModelError as error:
                warnings.warn(f"the variant {variant.name!r} is left out: {error}", stacklevel=2)
                continue
            workers.log(result.metrics("test"), variant.method)
            for name in (CONFIG_FILE, *RESULT_FILES):  # any that exist belong to a damaged run of this key
                (folder / name).unlink(missing_ok=True)
            save_run(result, folder, self._repeatable(evaluation, seed, tables), overwrite=True)
            runs[key], self.made = Run.read(folder), self.made + 1
        names = [each.name for each in variants if all(keys[each.name, seed] in runs for seed in self.seeds)]
        require(names, f"every variant gives a constant model on {data.name}; lower the penalties")
        self.used |= dict.fromkeys(Path(runs[key].place) for key in keys.values() if key in runs)
        return [System(name, [runs[keys[name, seed]] for seed in self.seeds]) for name in names]

    def _finished(self, key: str) -> Run | None:
        """Under any variant's name. A run whose files are missing or damaged is made again."""
        for path in sorted((self.out / "runs").glob(f"*-{key}/results.json")):
            with suppress(InputError):
                return Run.read(path.parent)
        return None

    def _repeatable(self, evaluation: Evaluation, seed: int, tables: Mapping[str, Path]) -> str:
        """A config with which `evaluate` repeats the run."""
        data: dict[str, Any] = {"pool": evaluation.protocol.pool, "cropped": evaluation.protocol.data.finder.cropped}
        config = {
            "seed_everything": seed,
            "model": to_plain(evaluation.method),
            "data": data | {name: str(path.absolute()) for name, path in tables.items()},
            "trainer": {name: value for name, value in self.workers.trainer.items() if isinstance(value, str | int)},
        }
        return yaml.safe_dump(config, sort_keys=False)

    def _samples(self, data: Dataset) -> Path:
        """The data's table in `out/samples`."""
        path = self.out / "samples" / f"{file_name(data.name)}-{data_key(data)}.csv"
        if not path.is_file():
            write_whole(path, table_bytes(data.portable_table()))
        return path
