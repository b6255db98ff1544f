"""Output directories, in which a command replaces only the files that an earlier one recorded as its own."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import file_digest, sha256
from itertools import count
from pathlib import Path
from typing import Literal

from filelock import FileLock

from kinverify.errors import InputError, require
from kinverify.files import check_writable, finish_writing, is_awaited, write_together

CONFIG_FILE, RESULTS_FILE, BEST_POINT = "config.yaml", "results.json", "best-point.yaml"
RESULT_FILES = "scores.csv", "report.html", RESULTS_FILE
MODEL_FILE, SUBMISSION_FILE, EXPERIMENT_FILE = "model.ckpt", "submission.csv", "experiment.json"
SEARCH_FILES = "skipped.csv", "set-apart.csv", "contact-sheet.png", "candidates.csv"
RECORD_PREFIX, LOCK_FILE = ".kinverify-", ".kinverify-lock"
MAX_WRITE_SECONDS = 10  # between the modification times of one run's files


@dataclass(frozen=True)
class OutputDirectory:
    """A directory with a hidden record of the names and SHA-256 digests of one command's outputs.

    Attributes:
        kind: Outputs of different kinds have separate records, and can share a directory.
        overwrite: Whether the recorded outputs may be replaced. No other file ever is.
        input_paths: Files that the command reads. They are neither replaced nor deleted, even if recorded.
    """

    path: Path
    kind: Literal["run", "search", "comparison"]
    overwrite: bool
    input_paths: Collection[str | Path] = ()

    @property
    def record_path(self) -> Path:
        return self.path / f"{RECORD_PREFIX}{self.kind}"

    def check_files(self, contents: Mapping[str, bytes | None]) -> None:
        """Raise `InputError` now if `write_files` would refuse these names. None stands for unknown content."""
        if not is_awaited(self.record_path):
            self._check_ownership(contents, self.overwrite)

    def write_files(self, contents: Mapping[str, bytes]) -> None:
        """Replace all the recorded outputs with `contents`, in their order, or change nothing."""
        self.check_files(contents)
        self.path.mkdir(parents=True, exist_ok=True)
        with _lock_directory(self.path):
            may_overwrite = self.overwrite or is_awaited(self.record_path)  # a killed command may be repeated
            finish_writing(self.path)
            recorded = self._check_ownership(contents, may_overwrite)
            kept = {name: digest for name, digest in recorded.items() if self._is_input(name)}
            record = kept | {name: sha256(content).hexdigest() for name, content in contents.items()}
            # The results are removed first and written last, so that a directory that has them is complete.
            outdated = [name for name in recorded if name not in record or name == RESULTS_FILE]
            written = {name: content for name, content in contents.items() if not self._is_input(name)}
            write_together(self.path, {self.record_path.name: json.dumps(record).encode(), **written}, outdated)

    def _is_input(self, name: str) -> bool:
        return is_input_file(self.path / name, self.input_paths)

    def _check_ownership(self, contents: Mapping[str, bytes | None], may_overwrite: bool) -> dict[str, str]:
        """Return the digests of the recorded files that still exist."""
        recorded = {name: digest for name, digest in self._read_record().items() if (self.path / name).is_file()}
        for name in {**contents, **recorded}:
            path = self.path / name
            check_writable(path, overwrite=name not in recorded or may_overwrite)
            if self._is_input(name):
                is_unchanged = name not in contents or contents[name] == path.read_bytes()
                require(is_unchanged, f"{path} is an input of this command, and would be replaced; write elsewhere")
            elif path.exists() and recorded.get(name) != _compute_digest(path):
                origin = "was modified after it was written" if name in recorded else "no earlier run recorded it"
                raise InputError(
                    f"{path} exists already and {origin}, so --overwrite does not replace it; "
                    "move or delete it, or write elsewhere"
                )
        return recorded

    def _read_record(self) -> dict[str, str]:
        try:
            record = dict(json.loads(self.record_path.read_bytes()))
        except OSError, ValueError, TypeError:
            paths = [path for path in map(self.path.joinpath, _infer_outputs(self.path, self.kind)) if path.is_file()]
            record = {path.name: _compute_digest(path) for path in paths if path.parent == self.path}
        return {name: digest for name, digest in record.items() if Path(name).name == name}


def is_input_file(path: Path, input_paths: Collection[str | Path]) -> bool:
    """Return whether `path` is one of `input_paths`, under any spelling or link."""
    candidates = (Path(input_path).expanduser() for input_path in input_paths)
    return path.exists() and any(candidate.exists() and path.samefile(candidate) for candidate in candidates)


def check_output_file(path: Path, overwrite: bool, input_paths: Collection[str | Path]) -> None:
    """Check a single output file that the user named. `overwrite` permits replacing it, unless it is an input."""
    require(not is_input_file(path, input_paths), f"{path} is an input of this command; write elsewhere")
    check_writable(path, overwrite)


@contextmanager
def reserve_directory(prefix: Path) -> Iterator[Path]:
    """Create the first of `prefix`, `prefix-2`, ... that does not exist. It is removed again if it stays empty."""
    for number in count(1):
        path = Path(f"{prefix}-{number}") if number > 1 else prefix
        with suppress(FileExistsError):
            path.mkdir(parents=True)  # atomic, so simultaneous commands get different directories
            break
    try:
        yield path
    finally:
        with suppress(OSError):
            path.rmdir()


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    with FileLock(directory / LOCK_FILE):
        try:
            yield
        finally:
            with suppress(OSError):  # filelock retries when the file that it waited for was unlinked
                (directory / LOCK_FILE).unlink()


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _infer_outputs(directory: Path, kind: str) -> list[str]:
    """Return the outputs of a stored run or experiment that has no record, as those of release 0.7 do not."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        if kind == "comparison":
            return [EXPERIMENT_FILE, *json.loads((directory / EXPERIMENT_FILE).read_bytes())["files"]]
    for name, marker in ((RESULTS_FILE, b'"left_out_of_training":'), (CONFIG_FILE, b"\n  photo_columns:")):
        path = directory / name
        # `--print_config` prints `out`, which a run's own config omits.
        if kind == "run" and path.is_file() and marker in (text := path.read_bytes()) and b"\nout:" not in text:
            is_fit = name == CONFIG_FILE and b"\nckpt_path:" not in text
            names = CONFIG_FILE, *([MODEL_FILE] if is_fit else [BEST_POINT, SUBMISSION_FILE, *RESULT_FILES])
            times = {name: (directory / name).stat().st_mtime for name in names if (directory / name).is_file()}
            return [other for other, time in times.items() if abs(time - times[name]) < MAX_WRITE_SECONDS]
    return []
