"""DINOv2's descriptors from image files, against timm's usual loop: `python benchmarks/backbone.py [--data FOLDER]`."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from timing import against, best_time
from torchvision.transforms import v2

import kinverify
from kinverify.features import DINOv2
from kinverify.methods.face_files import FaceFiles
from kinverify.ops.hardware import native_bfloat16

FACES = 192
BATCH = 16


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a data set; by default, generated faces")
    options = parser.parse_args()
    backbone = DINOv2().prepare().eval()
    network = timm.create_model(backbone.name, pretrained=True, img_size=backbone.size).eval()
    resize = v2.Resize((backbone.size,) * 2, v2.InterpolationMode.BICUBIC)
    transform = v2.Compose(
        [resize, v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(*backbone.normalisation())]
    )

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        paths = kinverify.load_dataset(options.data or kinverify.data.generate(Path(folder, "faces"))).paths[:FACES]

        def theirs(half):
            for start in range(0, len(paths), BATCH):
                faces = torch.stack(
                    [transform(Image.open(path).convert("RGB")) for path in paths[start : start + BATCH]]
                )
                with torch.autocast("cpu", torch.bfloat16, half):
                    network.forward_features(torch.cat([faces, faces.flip(-1)]))

        def ours(cache):
            os.environ["KINVERIFY_CACHE"] = cache
            FaceFiles(paths, kinverify.data.read_faces(paths), torch.device("cpu")).through(backbone)

        seconds = best_time(lambda: ours("off"), 2)
        for half in (False, True) if native_bfloat16() else (False,):
            name = f"DINOv2 on {len(paths)} faces against timm in {'bfloat16' if half else 'float32'}"
            against(name, seconds, best_time(partial(theirs, half), 2), 2)
        print(f"{'':31}from the cache: {1000 * best_time(lambda: ours(folder), 2) / len(paths):.1f} ms a face")


if __name__ == "__main__":
    main()
