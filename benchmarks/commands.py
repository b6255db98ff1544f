"""Whole commands on few and on many generated families: `python benchmarks/commands.py [--families 100 1000 10000]`.

Ten times the families may cost twelve times the time and the memory. Time includes the start-up.
"""

import argparse
import os
import tempfile
from pathlib import Path

from timing import command, generated, ratio, whole_process

LIMIT = 1.2  # of the growth in cost over that in families
EXPERIMENT = "variants: [sild-hog, fusion]"
PRESETS = "from kinverify.presets import self_contained; print(*self_contained())"


def growth(name, costs):
    """`costs` maps each number of families to a command's."""
    (fewest, first), *_ = costs.items()
    print(f"{'':31}{name} on {fewest} families: {first.seconds:.1f} s, {first.gigabytes:.1f} GB", flush=True)
    for (few, before), (many, after) in zip(costs.items(), [*costs.items()][1:], strict=False):
        step, most = f"{name}, {many} families over {few}", LIMIT * many / few
        ratio(f"time of {step}", after.seconds / before.seconds, most=most, detail=f"{after.seconds:.1f} s")
        ratio(f"memory of {step}", after.gigabytes / before.gigabytes, most=most, detail=f"{after.gigabytes:.1f} GB")


def start_up():
    torch = min(whole_process("-c", "import torch").seconds for _ in range(2))
    for name, arguments in {
        "import kinverify": ("-c", "import kinverify"),
        "--help": ("-m", "kinverify", "-h"),
    }.items():
        seconds = whole_process(*arguments).seconds
        ratio(f"{name} over import torch", seconds / torch, most=0.1, detail=f"{seconds:.2f} s")


def other_commands(tables, folder):
    """With the default preset of `evaluate`, fitted on the fewest families."""
    table, model, out = next(iter(tables.values())), folder / "model", ("--out", folder / "out", "--overwrite")
    command("fit", "--config", "rsbm-plus", "--data.root", table, "--out", model)
    (folder / "two.yaml").write_text(EXPERIMENT)
    checkpoint, faces = ("--ckpt_path", model / "model.ckpt"), sorted((table.parent / "faces").iterdir())
    answer = command("verify", *checkpoint, "--parent", faces[1], "--child", faces[0])
    print(f"{'':31}verify: {answer.seconds:.1f} s, {answer.gigabytes:.1f} GB")
    jobs = {
        "export": lambda table: ("--data.root", table, "--out", folder / "table.csv", "--overwrite"),
        "predict": lambda table: (*checkpoint, "--data.root", table, *out),
        "test": lambda table: (*checkpoint, "--data.root", table, *out),
        "search": lambda table: (*checkpoint, "--child", faces[0], "--gallery", table.parent / "faces", *out),
        "sweep": lambda table: ("--config", "sild-hog", "--grid.energy=[0.5,0.8]", "--data.root", table, *out),
        "reproduce": lambda table: (folder / "two.yaml", "--data.root", table, "--out", folder / table.parent.name),
        "compare": lambda table: sorted((folder / table.parent.name / "runs").iterdir()),
    }
    for name, arguments in jobs.items():
        growth(name, {families: command(name, *arguments(table)) for families, table in tables.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--presets", nargs="*", help="by default, all that download nothing")
    parser.add_argument("--commands", nargs="+", default=["fit", "evaluate", "others"])
    parser.add_argument("--keep", help="a folder in which the generated families stay for another run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, os.environ["KINVERIFY_CACHE"] = Path(temporary), "off"
        tables = {count: generated(options.keep or folder / "data", count) for count in sorted(options.families)}
        if "others" in options.commands:
            start_up()
            other_commands(tables, folder)
        for preset in whole_process("-c", PRESETS).output.split() if options.presets is None else options.presets:
            for name in (each for each in options.commands if each != "others"):
                run = name, "--config", preset, "--out", folder / name, "--overwrite", "--data.root"
                growth(f"{name} {preset}", {families: command(*run, table) for families, table in tables.items()})


if __name__ == "__main__":
    main()
