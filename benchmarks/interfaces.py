"""Times the Python calls, on generated faces: `python benchmarks/interfaces.py [--families 513]`.

It runs on CUDA where there is one. Each call starts from the image files, after one small run to start up.
"""

import argparse
import os
import tempfile
import time
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from timing import best_time, ratio

import kinverify
from kinverify.devices import choose_device, device_name
from kinverify.presets import self_contained
from kinverify.training import Stages

DEVICE = choose_device()
ON_GPU = DEVICE.type == "cuda"
# On an H100: the layout, its families in each relation, and the most seconds.
GPU_GOALS = {"rsbm-block-fs": ("tskinface", 513, 5), "sf-gfvf": ("kinfacew", 250, 10)}


def timed(work, *arguments):
    synchronise = torch.cuda.synchronize if ON_GPU else torch.cpu.synchronize
    synchronise()
    started = time.perf_counter()
    outcome = work(*arguments)
    synchronise()
    return time.perf_counter() - started, outcome


@contextmanager
def seconds_in_lightning():
    """Gives a list whose sum is the time that stages spend outside their solvers."""
    parts, solve = [], Stages.solve

    def apart(work):
        return lambda: parts.append(-timed(work)[0])

    def watched(stages, solver, *rest):
        solver.descend, solver.threshold = apart(solver.descend), apart(solver.threshold)
        parts.append(timed(solve, stages, solver, *rest)[0])
        del solver.descend, solver.threshold

    with patch.object(Stages, "solve", watched):
        yield parts


def time_kernels():
    sift = kinverify.features.PatchSIFT().to(DEVICE)
    gray = torch.rand(100_000 if ON_GPU else 2000, 1, 64, 64, device=DEVICE)
    first, second = kinverify.features.DenseSIFT()(gray[: 2000 if ON_GPU else 240]).chunk(2)
    for name, goal, work in (
        ("PatchSIFT", 2e6, (sift, gray)),
        ("sift_flow", 2e4, (kinverify.ops.sift_flow, first, second)),
    ):
        rate = len(work[1]) / min(timed(*work)[0] for _ in range(4))
        print(f"{name}: {rate:,.0f} a second")
        if ON_GPU:
            ratio(f"{name} over its goal on an H100", rate / goal, least=1)


def time_reading(folder, face):
    for side, count in ((64, 2000), (224, 1000), (1024, 100)):
        Image.open(face).resize((side, side)).save(path := folder / f"{side}.jpg", quality=90)
        paths = [path] * count
        ours = best_time(lambda: kinverify.data.read_faces(paths))  # noqa: B023
        plain = best_time(lambda: [Image.open(each).convert("RGB").resize((64, 64)) for each in paths])  # noqa: B023
        detail = f"{1000 * ours / count:.2f} ms a face"
        ratio(f"read_faces at {side} pixels over a loop of Pillow", ours / plain, most=1.5, detail=detail)


def time_preset(preset, data, out):
    with seconds_in_lightning() as lightning:
        fitting, model = timed(kinverify.fit, preset, data)
    predicting, _ = timed(model.predict, data)
    evaluating, result = timed(kinverify.evaluate, preset, data)
    writing, _ = timed(kinverify.reports.save_run, result, out)
    memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU" if ON_GPU else ""
    times = f"fit {fitting:.1f} s, predict {predicting:.1f}, evaluate {evaluating:.1f}, report {writing:.1f}{memory}"
    ratio(f"what Lightning adds to fit {preset}", sum(lightning) / (fitting - sum(lightning)), most=0.1, detail=times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", type=int, default=513, help="in each of two relations; TSKinFace has about 513")
    parser.add_argument("--presets", nargs="*", default=[*self_contained(), "fusion-deep"])
    options = parser.parse_args()
    os.environ["KINVERIFY_CACHE"] = "off"
    warnings.filterwarnings("ignore", "this model gives scores and no verdict")
    print(device_name(DEVICE), "with torch", torch.__version__)
    time_kernels()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def drawn(name, families, layout="tskinface"):
            return kinverify.load_dataset(
                kinverify.data.generate(folder / name, families, layout=layout, heritability=0.6)
            )

        small, data = drawn("small", 20, "table"), drawn("large", options.families)
        time_reading(folder, data.paths[0])
        kinverify.reports.save_run(kinverify.evaluate("fusion", small), folder / "first")
        for preset in options.presets:
            kinverify.fit(preset, small)
            if ON_GPU:
                torch.cuda.reset_peak_memory_stats()
            time_preset(preset, data, folder / "runs" / preset)
            if ON_GPU and preset in GPU_GOALS:
                layout, families, most = GPU_GOALS[preset]
                seconds, _ = timed(kinverify.evaluate, preset, drawn(layout, families, layout))
                ratio(f"seconds of evaluate {preset} at the size of {layout}", seconds, most=most)


if __name__ == "__main__":
    main()
