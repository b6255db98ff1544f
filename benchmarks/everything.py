"""Runs every benchmark of speed, and ranks the ratios by how far each is from its goal.

`python benchmarks/everything.py [--data KinFaceW-II] [--quick]`. Without `--quick` it takes hours on a CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import RECORD

ON_ANY_DATA = "bilinear", "fisher", "baselines", "backbone", "pipelines"
FEW_PRESETS = "--presets rsbm-plus rsbm-block-fs nrml fusion"
QUICK = {
    "interfaces": f"--families 100 {FEW_PRESETS}",
    "commands": f"--families 100 1000 --commands fit others {FEW_PRESETS}",
    "questions": "--faces 10000 --presets rsbm-plus",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a data set of pairs; by default, generated faces")
    parser.add_argument("--quick", action="store_true", help="four presets, and a tenth of the families and faces")
    options = parser.parse_args()
    scripts = {name: ["--data", options.data] if options.data else [] for name in ON_ANY_DATA}
    scripts |= {name: arguments.split() if options.quick else [] for name, arguments in QUICK.items()}
    with tempfile.NamedTemporaryFile("r") as record:
        os.environ[RECORD], failed = record.name, []
        for name, arguments in scripts.items():
            print(f"\n{name}.py", flush=True)
            if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments]).returncode:
                failed.append(name)
        print(
            "\nAll ratios, the worst gap first", *(line for _, line in sorted(map(json.loads, record))[::-1]), sep="\n"
        )
    sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
