"""The speed of `verify` and `search`, against their limits and a peer: `python benchmarks/questions.py`."""

import argparse
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import skimage.data
import torch
from kornia.contrib import FaceDetector
from PIL import Image
from timing import against, best_time, ratio

import kinverify
from kinverify.methods import Cosine
from kinverify.methods.asking.shards import DESCRIPTORS
from kinverify.photos import FaceFinder
from kinverify.photos.finder import Job

CPU = torch.device("cpu")
# The default model would take hours over its first search. The second is as quick to search, with 2,048 values a face.
COSINES = {"cosine of SIFT": Cosine(), "cosine of coarse SIFT": Cosine(kinverify.features.PatchSIFT(stride=16))}


def photographs(folder, width, count):
    paths = [folder / f"{width}-{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        picture = Image.fromarray(skimage.data.astronaut()[number : number + 384])
        picture.resize((width, width * 3 // 4)).save(path, quality=90)
    return paths


@torch.no_grad()
def time_verify(model, folder):
    """The peer is kornia's detector on Pillow's decoding, scaled down to 640 pixels as its user would."""
    peer = FaceDetector(confidence_threshold=0.6)

    def theirs(paths):
        for path in paths:
            image = Image.open(path).convert("RGB")
            image = image.resize((640, 480), Image.Resampling.BILINEAR, reducing_gap=1) if image.width > 640 else image
            peer(torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float())

    for width in (512, 1600, 4000):
        father, mother, child = paths = photographs(folder, width, 3)
        jobs = [Job(path, "", True) for path in paths]
        detection, answer, kornia = (
            1000 * best_time(work, 10)
            for work in (
                lambda: FaceFinder().survey(jobs, None, CPU, lambda *_: None),  # noqa: B023
                lambda: model.verify(father=father, mother=mother, child=child),  # noqa: B023
                lambda: theirs(paths),  # noqa: B023
            )
        )
        name = f"three photographs {width} wide"
        ratio(f"verify of {name} over decoding and detection", answer / detection, most=1.5, detail=f"{answer:.0f} ms")
        against(f"decoding and detection of {name} against kornia", detection / 1000, kornia / 1000, 2)


def time_search(checkpoint, gallery, query, cache):
    model = kinverify.load(checkpoint)
    started = time.perf_counter()
    model.search(gallery, **query)
    first, files = time.perf_counter() - started, list(cache.glob(f"galleries/*/*.{DESCRIPTORS}.npy"))

    def from_disk(work):
        for file in cache.glob("galleries/*/*"):
            with file.open() as handle:
                os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return best_time(work, 1)

    print(f"{checkpoint.stem}, {sum(file.stat().st_size for file in files) / 1e9:.1f} GB of descriptors:")
    for place, timed in {"disk": lambda work: min(map(from_disk, [work] * 3)), "memory": best_time}.items():
        reading = timed(lambda: [np.load(file).shape for file in files])
        searching = timed(lambda: model.search(gallery, **query))
        name = f"search with {checkpoint.stem} from {place} over reading its descriptors"
        ratio(name, searching / reading, most=2, detail=f"{searching:.2f} s")
    listing = best_time(lambda: [entry.stat() for place in gallery.iterdir() for entry in os.scandir(place)])
    people = [f"--{role}={path}" for role, path in query.items()]
    command = [
        sys.executable,
        "-m",
        "kinverify",
        "search",
        f"--ckpt_path={checkpoint}",
        f"--gallery={gallery}",
        *people,
    ]
    started = time.perf_counter()
    process = subprocess.Popen([*command, f"--out={cache / 'out'}"], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = int(next(iter(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())), peak))
        time.sleep(0.02)
    print(f"  listing the files takes {listing:.2f} s, and the first search {first:.0f} s")
    print(f"  the whole command takes {time.perf_counter() - started:.1f} s and {peak / 1e6:.2f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", type=int, default=100_000)
    parser.add_argument("--presets", nargs="*", default=["rsbm-plus", "rsbm-block-fs", *COSINES])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore"):
        folder = Path(temporary)
        data = kinverify.load_dataset(kinverify.data.generate(folder / "families", 200, layout="table"))
        time_verify(kinverify.fit("rsbm-plus", data), folder)
        for number, path in zip(range(options.faces), itertools.cycle(data.paths[3:]), strict=False):
            (place := folder / "gallery" / str(number // 1000)).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, place / f"{number}.jpg")
        for preset in options.presets:
            method = COSINES.get(preset, preset)
            kinverify.fit(method, data).save(checkpoint := folder / f"{preset}.ckpt")
            os.environ["KINVERIFY_CACHE"] = str(cache := folder / "cache")
            time_search(checkpoint, folder / "gallery", {"father": data.paths[0], "mother": data.paths[1]}, cache)
            shutil.rmtree(cache)


if __name__ == "__main__":
    main()
