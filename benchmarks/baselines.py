"""Times LBP, HOG and NCA against their peers: `python benchmarks/baselines.py [--data KinFaceW-II]`.

Each side runs in processes of its own. scikit-image gets a single-threaded process a core, and scikit-learn threads.
"""

import argparse
import os
import tempfile

import numpy as np
from timing import REPEATS, against, best_time, workers

ITERATIONS = 10


def prepare(root):
    import torch
    from kornia.color import rgb_to_grayscale

    import kinverify
    from kinverify.methods.metric import project

    with tempfile.TemporaryDirectory() as folder:
        data = kinverify.load_dataset(root or kinverify.data.generate(folder, 250, layout="kinfacew"))
        faces = kinverify.data.read_faces(data.paths).pixels / 255
    method, problems = kinverify.methods.NCA(), {}
    descriptors, groups = method.describe(faces), data.groups.as_pairs()
    one_relation = data.rows_by_relation()[0][1]
    for rows, components in ((one_relation[groups.folds[one_relation] > 1], 30), (np.arange(len(groups)), 100)):
        pairs = project(method.scorer(), descriptors, groups[rows], components)
        problems[f"NCA on {len(pairs.points)} x {components}"] = pairs.points.numpy(), pairs.classes.numpy()
    return torch.round(255 * rgb_to_grayscale(faces)[:, 0]).byte().numpy(), problems


def our_descriptor(name, images):
    import torch

    from kinverify import features

    descriptor = {"LBP": features.LBP(patch=8), "HOG": features.HOG()}[name]
    return best_time(lambda: descriptor(torch.from_numpy(images)[:, None] / 255), 5)


def their_descriptor(name, images):
    from skimage.feature import hog, local_binary_pattern

    line = np.arange(64) // 8
    offsets = (line[:, None] * 8 + line) * 59

    def lbp(image):
        codes = local_binary_pattern(image, 8, 1, "nri_uniform").astype(int)
        return np.sqrt(np.bincount((codes + offsets).ravel(), minlength=64 * 59) / 64)

    describe = lbp if name == "LBP" else lambda image: hog(image.astype(np.float32), 9, (8, 8), (2, 2))
    return best_time(lambda: np.stack([describe(image) for image in images]))


def expected_right(points, classes, metric):
    from scipy.spatial.distance import cdist
    from scipy.special import softmax

    closeness = -cdist(points @ metric.T, points @ metric.T, "sqeuclidean")
    np.fill_diagonal(closeness, -np.inf)
    return (softmax(closeness, 1) * (classes[:, None] == classes)).sum(1).mean()


def our_nca(points, classes):
    import torch

    from kinverify.methods import NCA
    from kinverify.methods.metric import Pairs
    from kinverify.training import Stages

    pairs, metrics = Pairs(torch.from_numpy(points), torch.from_numpy(classes), None, None), []
    seconds = best_time(lambda: metrics.append(NCA(iterations=ITERATIONS).learn(pairs, Stages())), REPEATS + 2)
    return seconds, expected_right(points, classes, metrics[0].weight.detach().numpy())


def their_nca(points, classes):
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    peer = NeighborhoodComponentsAnalysis(init="identity", max_iter=ITERATIONS)
    seconds = best_time(lambda: peer.fit(points, classes), REPEATS + 2)
    return seconds, expected_right(points, classes, peer.components_)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a data set's folder or a table; by default, generated faces")
    with workers(1, 1) as pool:
        images, problems = pool.submit(prepare, parser.parse_args().data).result()
    for cores in sorted({1, len(os.sched_getaffinity(0))}):
        with workers(1, cores) as pool:
            ours = {name: pool.submit(our_descriptor, name, images).result() for name in ("LBP", "HOG")}
            fitted = {name: pool.submit(our_nca, *problem).result() for name, problem in problems.items()}
        with workers(cores, 1) as pool:
            for name, seconds in ours.items():
                peer = max(pool.map(their_descriptor, [name] * cores, np.array_split(images, cores)))
                against(f"{name} of {len(images)} faces against scikit-image, {cores} cores", seconds, peer, 2)
        with workers(1, cores) as pool:
            for name, (seconds, reached) in fitted.items():
                peer, theirs = pool.submit(their_nca, *problems[name]).result()
                against(f"{name} against scikit-learn, {cores} cores", seconds, peer, 2)
                print(f"{'':31}objective {reached:.3f} against {theirs:.3f}")


if __name__ == "__main__":
    main()
