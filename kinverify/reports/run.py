"""A result as the files of a run's folder."""

import json
from pathlib import Path

import yaml

from kinverify.data.cells import table_bytes
from kinverify.evaluation import Result
from kinverify.outputs import BEST_POINT, CONFIG_FILE, RESULTS_FILE, OutputDirectory
from kinverify.reports.page import report_page


def render_run_files(result: Result, config: str | None) -> dict[str, bytes]:
    sweep = result.summary.get("sweep")
    return {
        **({} if config is None else {CONFIG_FILE: config.encode()}),
        **({BEST_POINT: yaml.safe_dump({"model": sweep["best_model"]}, sort_keys=False).encode()} if sweep else {}),
        "scores.csv": table_bytes(result.scores),
        "report.html": report_page(result).encode(errors="backslashreplace"),
        RESULTS_FILE: json.dumps(result.summary, indent=2, allow_nan=False).encode(),
    }


def save_run(result: Result, folder: str | Path, config: str | None = None, overwrite: bool = False) -> None:
    """Write `scores.csv`, `report.html` and `results.json`, and `config` as `config.yaml` if it is given."""
    output = OutputDirectory(Path(folder).expanduser(), "run", overwrite, result.input_paths)
    output.write_files(render_run_files(result, config))
