"""Times EM and Fisher vectors beside their peers: `python benchmarks/fisher.py [--data KinFaceW-II]`.

Each side runs in its own processes, on the same number of cores. scikit-learn gets that many threads, and scikit-image
a single-threaded worker a core. Times are the best of several runs, without start-up.
"""

import argparse
import os
import tempfile
import warnings

import numpy as np
from timing import against, best_time, workers

SAMPLES, COMPONENTS, FACES = 100_000, 256, 400
ITERATIONS = 4


def prepare(root):
    """The local descriptors `(faces, 650, 66)` of the preset `fv`, and a mixture that is part of the way fitted."""
    import torch

    import kinverify
    from kinverify import ops
    from kinverify.models.fisher import as_gray

    with tempfile.TemporaryDirectory() as folder:
        data = kinverify.load_dataset(root or kinverify.data.generate(folder, 100, layout="kinfacew", heritability=0.6))
        model = kinverify.fit("fv", data.only(data.relations[0]), trainer={"accelerator": "cpu"})
        gray = as_gray(model.method.describe(kinverify.data.read_faces(data.paths[:FACES]).pixels / 255))
    encoder = model.scorer.encoder
    faces = encoder.reduce(encoder.sift(gray), encoder.positions)
    torch.manual_seed(0)
    samples = faces.flatten(0, 1)[torch.randperm(faces.shape[:2].numel())[:SAMPLES]]
    mixture = ops.initial_mixture(samples, COMPONENTS, 1e-6)
    for _ in range(10):
        mixture, _ = ops.em_step(samples, mixture)
    return faces.numpy(), samples.numpy(), [part.numpy() for part in mixture]


def ours(faces, samples, mixture):
    import torch

    from kinverify import ops

    faces, samples, mixture = torch.tensor(faces), torch.tensor(samples), ops.Mixture(*map(torch.tensor, mixture))
    return best_time(lambda: ops.em_step(samples, mixture), 10), best_time(
        lambda: ops.fisher_vectors(faces, mixture), 6
    )


def scikit_fit(samples, mixture, iterations):
    from sklearn.mixture import GaussianMixture

    weights, means, variances = (part.astype(samples.dtype) for part in mixture)
    start = {"weights_init": weights / weights.sum(), "means_init": means, "precisions_init": 1 / variances}
    with warnings.catch_warnings(action="ignore"):
        return GaussianMixture(COMPONENTS, covariance_type="diag", tol=0, max_iter=iterations, **start).fit(samples)


def scikit_iteration(samples, mixture):
    """A long fit less a short one, which leaves out the checks and the last E-step."""
    short = best_time(lambda: scikit_fit(samples, mixture, 1))
    return (best_time(lambda: scikit_fit(samples, mixture, 1 + ITERATIONS)) - short) / ITERATIONS


def scikit_vectors(faces, model):
    from skimage.feature import fisher_vector

    return best_time(lambda: [fisher_vector(face, model, improved=True) for face in faces])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a data set's folder or a table; generated faces by default")
    parser.add_argument("--cores", type=int, nargs="+", default=sorted({1, min(4, os.cpu_count())}))
    options = parser.parse_args()
    with workers(1, max(options.cores)) as pool:
        faces, samples, mixture = pool.submit(prepare, options.data).result()

    print(
        f"{options.data or 'Generated faces'}: EM on {samples.shape}, vectors of {faces.shape}, {COMPONENTS} Gaussians"
    )
    for cores in options.cores:
        with workers(1, cores) as pool:
            em_seconds, vector_seconds = pool.submit(ours, faces, samples, mixture).result()
        for dtype in ("float32", "float64"):
            with workers(1, cores) as pool:
                scikit_em = pool.submit(scikit_iteration, samples.astype(dtype), mixture).result()
                model = pool.submit(scikit_fit, samples.astype(dtype), mixture, 1).result()
            with workers(cores, 1) as pool:
                scikit_fv = max(pool.map(scikit_vectors, np.array_split(faces.astype(dtype), cores), [model] * cores))
            against(f"em_step against scikit-learn in {dtype}, {cores} cores", em_seconds, scikit_em, 6)
            against(f"fisher_vectors against scikit-image in {dtype}, {cores} cores", vector_seconds, scikit_fv, 3)


if __name__ == "__main__":
    main()
