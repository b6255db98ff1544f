"""Measures the face check and the duplicate search: `python benchmarks/input_checks.py DIRECTORY...`.

Each directory holds real face crops. They are passed as decoded images, so that no benchmark path is trusted.
"""

import argparse
import io
import random
import time
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageOps

from kinverify.data import read_faces
from kinverify.devices import choose_device
from kinverify.photos import AlignedFace, FaceFinder
from kinverify.photos.duplicates import FaceSignatures, PerceptualHashes
from kinverify.photos.finder import Job

FACELESS_IMAGES = "brick cat cell clock coffee coins grass gravel hubble_deep_field moon page retina rocket text"
CROPS_PER_IMAGE, COPY_COUNT = 200, 300
TRANSFORMS = {
    "JPEG quality 30": lambda image: reencode_image(image, 1, 30),
    "half size": lambda image: reencode_image(image, 0.5, 75),
    "double size": lambda image: reencode_image(image, 2, 75),
    "mirrored": lambda image: reencode_image(ImageOps.mirror(image), 1, 75),
}


def reencode_image(image, scale, quality):
    buffer = io.BytesIO()
    image.resize((round(scale * image.width), round(scale * image.height))).save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def generate_faceless_crops(generator):
    for name in FACELESS_IMAGES.split():
        image = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
        for _ in range(CROPS_PER_IMAGE):
            side, size = generator.randint(min(image.size) // 5, min(image.size)), generator.randint(24, 256)
            left, top = (generator.randint(0, length - side) for length in image.size)
            yield image.crop((left, top, left + side, top + side)).resize((size, size))


def report_face_check(name, images):
    jobs, start_time = [Job(image, name, portrait=True) for image in images], time.perf_counter()
    outcomes = FaceFinder().survey(jobs, None, choose_device(), lambda _, found: found.aligned([1])[0])
    milliseconds = 1000 * (time.perf_counter() - start_time) / len(images)
    accepted = [outcome for outcome in outcomes if isinstance(outcome, AlignedFace)]
    refused_count, aligned_count = len(images) - len(accepted), sum(face.detector is not None for face in accepted)
    print(f"{name}: {refused_count} of {len(images)} refused, {aligned_count} aligned, {milliseconds:.1f} ms each")


def report_duplicate_search(images, generator):
    originals = FaceSignatures.from_pixels(read_faces(images).pixels)
    start_time, pair_count = time.perf_counter(), len(originals.duplicate_pairs)
    print(f"  {pair_count} duplicate pairs among them, in {time.perf_counter() - start_time:.2f} s")
    hashes, indices = PerceptualHashes.from_signatures(originals), generator.sample(range(len(images)), COPY_COUNT)
    for name, transform in TRANSFORMS.items():
        copies = FaceSignatures.from_pixels(read_faces([transform(images[index]) for index in indices]).pixels)
        found = {*map(tuple, (originals + copies).duplicate_pairs.tolist())}
        recall = np.mean([(index, len(images) + offset) in found for offset, index in enumerate(indices)])
        print(f"  {name}: {recall:.1%} found by evaluate, {hashes.match_faces(copies).mean():.1%} by a checkpoint")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    generator = random.Random(0)
    for directory in parser.parse_args().directories:
        images = [Image.open(path).convert("RGB") for path in sorted(directory.rglob("*.jpg"))]
        report_face_check(directory.name, images)
        report_duplicate_search(images, generator)
    report_face_check("images without a face", list(generate_faceless_crops(generator)))


if __name__ == "__main__":
    main()
