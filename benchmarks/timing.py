"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

REPEATS = 3
RECORD = "KINVERIFY_RATIOS"  # names the file in which `everything.py` collects them


def best_time(work, repeats=REPEATS):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def ratio(name, value, *, least=None, most=None, detail=""):
    """Print a ratio beside its goal, which is a `least` value or a `most`."""
    gap = least / value if least else value / most
    goal = f"at least {least:g}" if least else f"at most {most:g}"
    line = f"{value:7.2f}  {goal:13} {'MISSED' if gap > 1 else 'met':6}  {name}" + (f" ({detail})" if detail else "")
    print(line, flush=True)
    if RECORD in os.environ:
        with Path(os.environ[RECORD]).open("a") as file:
            print(json.dumps([gap, line]), file=file)


def against(name, ours, theirs, least):
    ratio(name, theirs / ours, least=least, detail=f"{ours:.3g} s against {theirs:.3g} s")


def use_threads(count):
    """For the processes that start from now on."""
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(count)))
    for override in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # let NumPy pick its best kernel
        os.environ.pop(override, None)


def workers(count, threads):
    use_threads(threads)
    return ProcessPoolExecutor(count, get_context("spawn"))


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def whole_process(*arguments):
    """Runs Python. Linux counts the caller's memory in the peak, so call this from a process without torch."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=errors)
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{process.args} ended with status {status}: {errors.read()[-2000:]}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 2**20, output)


def command(*arguments):
    return whole_process("-m", "kinverify", *arguments)


def generated(folder, families, layout="table"):
    """Drawn in a process of its own, unless they are there already."""
    folder = Path(folder, f"{layout}-{families}")
    if not folder.exists():
        call = f"generate({str(folder)!r}, {families}, layout={layout!r}, heritability=0.6)"
        whole_process("-c", f"from kinverify.data import generate; {call}")
    return folder / "families.csv" if layout == "table" else folder
