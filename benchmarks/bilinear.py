"""Times SIFT and the bilinear solver beside their peers: `python benchmarks/bilinear.py [--data KinFaceW-II]`.

Each side runs in its own processes, on the same number of cores. A peer gets a single-threaded worker a core,
which suits it better than its own threads do. Times are the best of several runs, without start-up.
"""

import argparse
import os
import tempfile
import warnings

import numpy as np
from timing import REPEATS, against, best_time, workers

TRACE_WEIGHT = 0.1
ACCURACY = 1e-3


def prepare(root):
    """All faces in 8-bit gray, and the training set of the first relation's first fold as centred unit SIFT."""
    import torch
    from kornia.color import rgb_to_grayscale

    import kinverify

    with tempfile.TemporaryDirectory() as folder:
        data = kinverify.load_dataset(root or kinverify.data.generate(folder, 250, layout="kinfacew", heritability=0.6))
        gray = rgb_to_grayscale(kinverify.data.read_faces(data.paths).pixels / 255)
    groups = data.groups[data.rows_by_relation()[0][1]]
    groups = groups[groups.folds != 1]
    descriptors = kinverify.features.PatchSIFT()(gray)
    unit = torch.nn.functional.normalize(descriptors - descriptors[np.unique(groups.members)].mean(0), dim=-1).numpy()
    faces = (255 * gray[:, 0]).round().byte().numpy()
    return faces, unit[groups.members[:, 0]], unit[groups.members[:, -1]], groups.labels.astype(np.float32)


def our_sift(faces):
    import torch

    from kinverify.features import PatchSIFT

    sift, faces = PatchSIFT(), torch.from_numpy(faces)[:, None] / 255
    return best_time(lambda: sift(faces), 2 * REPEATS)


def opencv_sift(faces):
    import cv2

    cv2.setNumThreads(1)
    sift = cv2.SIFT_create()
    # OpenCV's descriptor spans six times the keypoint's size.
    points = [cv2.KeyPoint(7.5 + 8 * x, 7.5 + 8 * y, 16 / 6, 0) for y in range(7) for x in range(7)]
    return len([sift.compute(face, points)[1] for face in faces])


def objective(left, right, labels, weight, bias):
    logits = ((left @ weight.astype(float)) * right).sum(1) + bias
    return np.logaddexp(0, (1 - 2 * labels) * logits).sum() + TRACE_WEIGHT * np.linalg.norm(weight.astype(float), "nuc")


def our_fit(left, right, labels):
    import torch

    from kinverify.models import Bilinear
    from kinverify.training import fit_bilinear

    head, tensors = Bilinear(49, 128, 128), [torch.from_numpy(part) for part in (left, right, labels)]
    seconds = best_time(lambda: fit_bilinear(head, *tensors, trace_weight=TRACE_WEIGHT), 2 * REPEATS)
    weights, biases = head.weight.detach().numpy(), head.bias.detach().numpy()
    return seconds, [objective(left[:, b], right[:, b], labels, weights[b], biases[b]) for b in range(49)]


def copt_fit(left, right, labels, steps, record=False):
    """copt's accelerated proximal gradient with backtracking, in float32. `record` gives the objectives."""
    with warnings.catch_warnings(action="ignore"):
        import copt
        import copt.penalty
        from scipy.special import expit

        penalty, objectives = copt.penalty.TraceNorm(TRACE_WEIGHT, (128, 128)), []
        bias_scale = np.float32(0.1)  # gives the bias its own step, which saves most of the iterations

        def loss_and_gradient(x):
            x = x.astype(np.float32, copy=False)
            logits = ((left @ x[:-1].reshape(128, 128)) * right).sum(1) + bias_scale * x[-1]
            slope = expit(logits) - labels
            gradient = np.append(left.T @ (slope[:, None] * right), bias_scale * slope.sum())
            return np.logaddexp(0, (1 - 2 * labels) * logits).sum(dtype=float), gradient

        def watch(state):
            x = state["x"]
            objectives.append(objective(left, right, labels, x[:-1].reshape(128, 128), bias_scale * x[-1]))

        found = copt.minimize_proximal_gradient(
            loss_and_gradient,
            np.zeros(128 * 128 + 1, np.float32),
            lambda x, step: np.append(penalty.prox(x[:-1].astype(np.float32, copy=False), float(step)), x[-1]),
            jac=True,
            accelerated=True,
            tol=0,
            max_iter=steps,
            max_iter_backtracking=20,
            callback=watch if record else None,
        )
    return objectives if record else (found.x[:-1].reshape(128, 128), bias_scale * found.x[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a data set's folder or a table; generated faces by default")
    parser.add_argument("--cores", type=int, nargs="+", default=sorted({1, min(4, os.cpu_count())}))
    options = parser.parse_args()
    with workers(1, 1) as pool:
        faces, left, right, labels = pool.submit(prepare, options.data).result()
    blocks = left.transpose(1, 0, 2).copy(), right.transpose(1, 0, 2).copy(), [labels] * 49

    # A long run finds each optimum, and the step at which copt came near enough. The timed runs stop right there.
    with workers(max(options.cores), 1) as pool:
        histories = list(pool.map(copt_fit, *blocks, [130] * 49, [True] * 49))
    optima = np.array([min(history) for history in histories])
    steps = [int(np.argmax(np.array(history) <= min(history) * (1 + ACCURACY))) for history in histories]

    print(f"{options.data or 'Generated faces'}: {len(faces)} faces; 49 blocks of {len(labels)} samples")
    print(f"copt takes {np.mean(steps):.0f} steps on average")
    for cores in options.cores:
        with workers(1, cores) as pool:
            sift_seconds = pool.submit(our_sift, faces).result()
            fit_seconds, reached = pool.submit(our_fit, left, right, labels).result()
        with workers(cores, 1) as pool:
            opencv_seconds = best_time(lambda: list(pool.map(opencv_sift, np.array_split(faces, cores))))  # noqa: B023
            copt_seconds = best_time(lambda: list(pool.map(copt_fit, *blocks, steps)), 2)
        against(f"PatchSIFT against OpenCV, {cores} cores", sift_seconds, opencv_seconds, 4)
        against(f"fit_bilinear against copt, {cores} cores", fit_seconds, copt_seconds, 100)
        print(f"{cores} cores  fit_bilinear's worst block is {(reached / optima - 1).max():.1e} above the optimum")


if __name__ == "__main__":
    main()
