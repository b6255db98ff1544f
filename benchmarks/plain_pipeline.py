"""Three presets as one would write them without kinverify: `python benchmarks/plain_pipeline.py PRESET TABLE`.

TABLE is an exported list of pairs. The protocol is the same, with thresholds from inner folds. Each relation gets a
single-threaded process, descriptors are computed once, everything is float32, and there are no controls or report.
"""

import argparse
import json
import os
import time
import warnings

import cv2
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

COPT_STEPS = 40  # fewer than it needs to come as near the optimum as kinverify does
PATCH_COUNTS = 30, 25, 20


def keypoints(cell, stride):
    room = 64 - 4 * cell
    centres = np.arange(room % stride // 2, room + 1, stride) + 2 * cell - 0.5
    return [cv2.KeyPoint(x, y, 4 * cell / 6, 0) for y in centres for x in centres]  # it spans six times its size


def root_sift(faces, points):
    sift = cv2.SIFT_create()
    values = np.stack([sift.compute(face, points)[1] for face in faces])
    values /= np.maximum(values.sum(-1, keepdims=True), 1e-6)
    return np.sqrt(values, out=values)


def cosines(vectors, pairs):
    return np.einsum("nd,nd->n", *normalize(vectors)[pairs.T])


def nrml(descriptors, pairs, labels, masks):
    from sklearn.neighbors import NearestNeighbors

    def moment(differences):
        rows = differences.reshape(-1, differences.shape[-1])
        return rows.T @ rows / len(rows)

    flat, scores = descriptors.reshape(len(descriptors), -1), []
    for mask in masks:
        faces = np.unique(pairs[mask])
        points = normalize(PCA(min(200, len(faces))).fit(flat[faces]).transform(flat))
        (parents, children), metric = points[pairs[mask & (labels == 1)].T], np.eye(points.shape[1], dtype="f")
        for _ in range(3):
            near_parents, near_children = (
                side[NearestNeighbors(n_neighbors=5).fit(side @ metric).kneighbors(return_distance=False)]
                for side in (parents, children)
            )
            spread = moment(parents[:, None] - near_children) + moment(near_parents - children[:, None])
            metric = np.linalg.eigh(spread - moment(parents - children))[1][:, -100:]
        scores.append(cosines(points @ metric, pairs))
    return np.array(scores)


def fv(descriptors, pairs, labels, masks):
    from skimage.feature import fisher_vector
    from sklearn.mixture import GaussianMixture

    random, positions = np.random.default_rng(0), np.float32([point.pt for point in 2 * FINE_GRID]) / 64 - 0.5
    faces = random.permutation(np.unique(pairs[masks[0]]))[:256]
    places = random.integers(len(positions), size=(len(faces), 400 * 128 // len(faces)))
    drawn = descriptors[faces[:, None], places].reshape(-1, 128)
    pca = PCA(64).fit(drawn)
    mixture = GaussianMixture(128, covariance_type="diag", tol=0.01, init_params="random_from_data", reg_covar=2e-5)
    mixture.fit(np.hstack([pca.transform(drawn), positions[places.ravel()]]))
    local = (np.hstack([(face - pca.mean_) @ pca.components_.T, positions]) for face in descriptors)
    vectors, scores = np.float32([fisher_vector(face, mixture, improved=True) for face in local]), []
    for mask in masks:
        kin = pairs[mask & (labels == 1)].ravel()
        centred, axes = vectors - vectors[kin].mean(0), PCA(32).fit(vectors[kin])
        scales = (1 + axes.singular_values_**2 / (15 * np.square(centred[kin]).sum(1).mean())) ** -0.5
        whitened = centred + (centred @ axes.components_.T * (scales - 1)) @ axes.components_
        scores.append(cosines(np.sign(whitened) * np.abs(whitened) ** 0.8, pairs))
    return np.array(scores)


def sbm_block_fs(descriptors, pairs, labels, masks):
    from bilinear import copt_fit
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.svm import LinearSVC

    centred = descriptors - descriptors[np.unique(pairs[masks[0]])].mean(0)
    parents, children = (centred / np.linalg.norm(centred, axis=-1, keepdims=True))[pairs.T]
    voting = LogisticRegression(l1_ratio=1, alpha=0.08, solver="liblinear", tol=1e-2)
    voting.fit(np.abs(parents - children)[masks[0]].reshape(masks[0].sum(), -1), labels[masks[0]])
    logits = np.empty((len(masks), len(pairs), PATCH_COUNTS[0]))
    for place, patch in enumerate(np.argsort(-np.abs(voting.coef_).reshape(49, -1).sum(1))[: PATCH_COUNTS[0]]):
        left, right = parents[:, patch], children[:, patch]
        for index, mask in enumerate(masks):
            weight, bias = copt_fit(left[mask], right[mask], np.float32(labels[mask]), COPT_STEPS)
            logits[index, :, place] = ((left @ weight) * right).sum(1) + bias
    inner, candidates = out_of_fold(logits, masks), []
    for count in PATCH_COUNTS:
        svms = [LinearSVC(C=3e-4, dual=False).fit(inner[mask, :count], labels[mask]) for mask in masks]
        candidates.append(
            np.array([svm.decision_function(own[:, :count]) for svm, own in zip(svms, logits, strict=True)])
        )
    return max(candidates, key=lambda scores: roc_auc_score(labels[masks[0]], out_of_fold(scores, masks)[masks[0]]))


def out_of_fold(by_mask, masks):
    """Each training sample's value from the inner model that left it out."""
    return by_mask[1 + masks[1:].argmin(0), np.arange(masks.shape[1])]


FINE_GRID = keypoints(2, 3) + keypoints(4, 3)
METHODS = {"sbm-block-fs": sbm_block_fs, "fv": fv, "nrml": nrml}


def one_relation(preset, table, most_folds):
    """Each fold's accuracy, and the seconds that the folds took."""
    warnings.simplefilter("ignore")
    cv2.setNumThreads(1)
    paths, pairs = np.unique(table[["parent", "child"]].to_numpy(), return_inverse=True)
    faces = [cv2.resize(cv2.imread(path, cv2.IMREAD_GRAYSCALE), (64, 64)) for path in paths]
    if preset == "fv":
        both = [view for face in faces for view in (face, cv2.flip(face, 1))]
        descriptors = root_sift(both, FINE_GRID).reshape(len(faces), -1, 128)
    else:
        descriptors = root_sift(faces, keypoints(4, 8))
    labels, folds, accuracies, started = table["label"].to_numpy(), table["fold"].to_numpy(), [], time.perf_counter()
    for fold in np.unique(folds)[:most_folds]:
        training = folds != fold
        masks = np.array([training, *(training & (folds != inner) for inner in np.unique(folds[training]))])
        scores = METHODS[preset](descriptors, pairs.reshape(-1, 2), labels, masks)
        threshold = np.median(out_of_fold(scores, masks)[training])
        accuracies.append(np.mean((scores[0] > threshold)[~training] == labels[~training]))
    return accuracies, time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=METHODS)
    parser.add_argument("table")
    parser.add_argument("--folds", type=int, help="run only this many of each relation's")
    options = parser.parse_args()
    from plain_pipeline import one_relation  # by its name, so that the workers import it

    relations = [rows for _, rows in pd.read_csv(options.table).groupby("relation")]
    cores = min(len(relations), len(os.sched_getaffinity(0)))
    accuracies, seconds = zip(
        *Parallel(cores)(delayed(one_relation)(options.preset, rows, options.folds) for rows in relations), strict=True
    )
    print(json.dumps({"accuracy": np.mean(accuracies), "seconds_in_folds": sum(seconds) / cores}))


if __name__ == "__main__":
    main()
