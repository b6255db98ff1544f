"""Detection and accuracy on faces pasted into larger pictures: `python benchmarks/pasted.py TABLE [--presets ...]`.

TABLE lists faces already cut out, with labels and folds.
"""

import argparse
from dataclasses import replace
from functools import cache, partial

import numpy as np
import skimage.data
import torch
from PIL import Image

import kinverify
from kinverify.data.photographs import training_framing
from kinverify.evaluation import measure_model
from kinverify.photos import FaceFinder
from kinverify.photos.finder import Job

BACKDROPS = "coffee", "rocket", "brick", "grass", "gravel", "hubble_deep_field", "immunohistochemistry", "text", "moon"
WIDTHS, TILT = (64, 320), 20
AT_ONCE = 128
CPU = torch.device("cpu")


@cache
def backdrop(name):
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def paste(path, random, margin=0):
    """The picture, and the face's centre in it. A margin continues the crop's border, so that no seam is near."""
    face = Image.open(path).convert("RGBA")
    scale, further = np.exp(random.uniform(*np.log(WIDTHS))) / face.width, round(margin * face.width)
    face = Image.fromarray(np.pad(face, [(further, further), (further, further), (0, 0)], "edge"))
    face = face.resize((round(face.width * scale), round(face.height * scale)))
    face = face.rotate(random.uniform(-TILT, TILT), Image.Resampling.BICUBIC, expand=True)
    picture = backdrop(random.choice(BACKDROPS)).resize(tuple(random.integers((720, 720), (1281, 961)).tolist()))
    corner = random.integers(np.subtract(picture.size, face.size))
    picture.paste(face, tuple(corner.tolist()), face)
    return picture, complex(*(corner + np.divide(face.size, 2)))


def as_it_is(path, _):
    picture = Image.open(path).convert("RGB")
    return picture, complex(*picture.size) / 2


def find(paths, place, finder, framing):
    """By path, each face that `verify` would take, if it is the right one."""
    random, faces = np.random.default_rng(0), {}
    for start in range(0, len(paths), AT_ONCE):
        batch = paths[start : start + AT_ONCE]
        pictures, centres = zip(*(place(path, random) for path in batch), strict=True)

        def right_one(index, found, centres=centres):
            main = found.scene.main_faces
            right = len(main) == 1 and not found.scene.turn and abs(main[0].centre - centres[index]) < main[0].size / 2
            return found.aligned([found.scene.faces.index(main[0]) + 1]) if right else None

        found = finder.survey([Job(picture, "", True) for picture in pictures], framing, CPU, right_one)
        faces |= {path: each[0] for path, each in zip(batch, found, strict=True) if isinstance(each, list)}
    return faces


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--presets", nargs="*", default=["rsbm-plus", "fusion-deep", "cosine"])
    parser.add_argument("--detector")
    parser.add_argument("--detector_weights")
    parser.add_argument("--faces", type=int, help="find this many alone, and evaluate nothing")
    options = parser.parse_args()
    data = kinverify.load_dataset(options.table, cropped=True)
    finder = FaceFinder(options.detector, options.detector_weights, cropped=False)
    framing, paths = training_framing(data, CPU), data.paths[:: len(data.paths) // (options.faces or len(data.paths))]
    places = {"aligned": as_it_is, "pasted": paste, "pasted with a margin": partial(paste, margin=0.3)}
    kinds = {name: find(paths, place, finder, framing) for name, place in places.items()}
    for name, faces in kinds.items():
        print(f"{name}: {finder.load(CPU).name} finds {len(faces) / len(paths):.1%} of {len(paths)} faces", flush=True)
    if options.faces:
        return
    always = np.array([all(path in faces for faces in kinds.values()) for path in data.paths])
    data = data.subset(always[data.members].all(1))
    versions = {"crops": data} | {name: replace(data, aligned=faces) for name, faces in kinds.items()}
    for preset in options.presets:
        for name, version in versions.items():
            result = kinverify.evaluate(preset, version)
            print(f"{preset}, cross-validated on {name}: {100 * result.accuracy:.1f}, AUC {100 * result.auc:.1f}")
        results = {name: [] for name in kinds}
        for fold in sorted(set(data.table["fold"])):
            tested = (data.table["fold"] == fold).to_numpy(bool)
            model = kinverify.fit(preset, data.subset(~tested))
            for name in kinds:
                results[name].append(measure_model(model, versions[name].subset(tested)))
        for name, each in results.items():
            accuracy, auc = 100 * np.mean([(result.accuracy, result.auc) for result in each], axis=0)
            print(f"{preset}, fitted on the crops and tested on {name}: {accuracy:.1f}, AUC {auc:.1f}", flush=True)


if __name__ == "__main__":
    main()
