"""Scores from run folders, tables and results, with the runs that differ in their seed alone put together."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from kinverify.comparison.statistics import fold_keys
from kinverify.data.table import read_scores
from kinverify.errors import InputError, require
from kinverify.evaluation import Result
from kinverify.evaluation.metrics import decide_by_other_folds
from kinverify.evaluation.result import FORMAT
from kinverify.files import finish_writing
from kinverify.text import read_text

Source = str | Path | Result


@dataclass(frozen=True)
class Run:
    place: str  # what messages call it
    scores: pd.DataFrame
    summary: dict[str, Any] = field(default_factory=dict)  # empty for a bare table

    @classmethod
    def read(cls, path: Path) -> "Run":
        require(path.exists(), f"{path} does not exist; name a run's folder, or a table with a score column")
        if not path.is_dir():
            return cls(str(path), _with_decisions(read_scores(path), path))
        finish_writing(path)
        require((path / "scores.csv").is_file(), f"{path} has no scores.csv; name a folder that evaluate or test wrote")
        scores = _with_decisions(read_scores(path / "scores.csv"), path / "scores.csv")
        return cls(str(path), scores, _read_summary(path / "results.json"))


@dataclass(frozen=True)
class System:
    """One method under one name, with a run for each training seed."""

    name: str
    runs: list[Run]


def _read_summary(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        summary = dict(json.loads(read_text(path)))
        newer = summary["format"] > FORMAT
    except ValueError, TypeError, KeyError:
        raise InputError(f"{path} is damaged, or not kinverify's; compare the scores.csv beside it instead") from None
    require(not newer, f"{path} has format {summary['format']}, from a newer kinverify; upgrade")
    return summary


def _with_decisions(scores: pd.DataFrame, path: Path) -> pd.DataFrame:
    scores = scores.assign(fold=scores.get("fold", 1))
    if "decision" not in scores:
        decisions = decide_by_other_folds(scores, scores["score"].to_numpy())
        require(
            decisions is not None,
            f"{path} has one fold and no decision column, so a threshold could only come from the test samples; "
            "add decisions made at a threshold from your training data",
        )
        return scores.assign(decision=decisions)
    cells = fold_keys(scores)
    rejected, accepted = (scores["score"].where(scores["decision"] == side).groupby(cells) for side in (0, 1))
    require(
        not (rejected.max() > accepted.min()).any(),
        f"the decisions in {path} do not follow its scores, as if left from another method; "
        "remove the decision column, or make it 1 for the higher scores of each fold",
    )
    return scores


def _recipe(run: Run) -> str:
    """Equal for runs that differ in their training seed alone."""
    summary = run.summary
    if not summary or (summary["method"].startswith("custom") and not summary.get("settings")):
        return run.place
    settings = summary.get("settings") if summary["method"].startswith("custom") else None
    return repr([settings, bool(summary["unconverged"]), *map(summary.get, ("method", "protocol", "trained_on"))])


def _distinct_names(groups: list[list[Run]]) -> list[str]:
    """Each method's own name, or where that is shared its folder's, or else its whole path."""
    firsts = [runs[0] for runs in groups]
    short = [Path(run.place).absolute().name.removesuffix(".csv") for run in firsts]
    names = [run.summary.get("method", name) for run, name in zip(firsts, short, strict=True)]
    for longer in (short, [run.place for run in firsts]):
        counts = Counter(names)
        names = [name if counts[name] == 1 else other for name, other in zip(names, longer, strict=True)]
    return names


def _as_run(source: Source, place: str) -> Run:
    return (
        Run(place, source.scores, source.summary) if isinstance(source, Result) else Run.read(Path(source).expanduser())
    )


def gather_systems(sources: Iterable[Source] | Mapping[str, Source]) -> list[System]:
    if isinstance(sources, Mapping):
        return [System(str(name), [_as_run(source, str(name))]) for name, source in sources.items()]
    listed = [sources] if isinstance(sources, Source) else sources
    runs = [_as_run(source, f"result {number}") for number, source in enumerate(listed, start=1)]
    groups: dict[tuple[str, int], list[Run]] = {}
    repeats: Counter[tuple[str, int | None]] = Counter()
    for run in {run.place: run for run in runs}.values():
        # A second run with the same seed is no further sample of that method's luck, so it stands apart.
        recipe = _recipe(run)
        repeats[recipe, run.summary.get("seed")] += 1
        groups.setdefault((recipe, repeats[recipe, run.summary.get("seed")]), []).append(run)
    return [System(*each) for each in zip(_distinct_names(list(groups.values())), groups.values(), strict=True)]
