"""Whole `evaluate` commands against `plain_pipeline.py`: `python benchmarks/pipelines.py [--data KinFaceW-II]`."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from timing import against, command, generated, use_threads, whole_process

FOLDS = 5
# The goal, and how many of the folds the peer runs. Its time in them is scaled to all five.
JOBS = {"nrml": (2, FOLDS), "fv": (4, FOLDS), "sbm-block-fs": (10, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a data set of pairs in five folds; by default, generated faces")
    parser.add_argument("--presets", nargs="+", default=JOBS, choices=JOBS)
    options = parser.parse_args()
    cores = min(4, len(os.sched_getaffinity(0)))  # the peer has a process for each of four relations
    with tempfile.TemporaryDirectory() as folder:
        root, table = options.data or generated(folder, 250, "kinfacew"), Path(folder, "samples.csv")
        command("export", "--data.root", root, "--out", table)
        for preset in options.presets:
            (goal, folds), out = JOBS[preset], Path(folder, preset)
            use_threads(cores)
            ours = command(
                "evaluate", "--config", preset, "--data.root", root, "--out", out, "--trainer.accelerator=cpu"
            )
            use_threads(1)
            theirs = whole_process(Path(__file__).with_name("plain_pipeline.py"), preset, table, "--folds", folds)
            found, relations = json.loads(theirs.output), json.loads((out / "results.json").read_text())["relations"]
            seconds = theirs.seconds + found["seconds_in_folds"] * (FOLDS / folds - 1)
            accuracy = sum(sum(each["fold_accuracies"][:folds]) for each in relations.values()) / folds / len(relations)
            against(f"evaluate {preset} against the plain pipeline, {cores} cores", ours.seconds, seconds, goal)
            print(f"{'':31}accuracy on {folds} folds: {100 * accuracy:.1f} against {100 * found['accuracy']:.1f}")


if __name__ == "__main__":
    main()
