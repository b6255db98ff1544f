"""Independent computations, in NumPy and other people's solvers."""

import warnings

import copt
import copt.penalty
import numpy as np
from scipy.special import expit


def bilinear_objective(left, right, labels, weight, bias, trace_weight, priors=1.0, offsets=0.0):
    logits = priors * (offsets + np.einsum("ni,ij,nj->n", left, weight, right)) + bias
    return np.logaddexp(0, (1 - 2 * labels) * logits).sum() + trace_weight * np.linalg.norm(weight, "nuc")


def copt_optimum(left, right, labels, trace_weight, priors=1.0, offsets=0.0, steps=600):
    """The objective, matrix and bias that copt reaches with full singular value decompositions."""
    shape = left.shape[1], right.shape[1]
    penalty = copt.penalty.TraceNorm(trace_weight, shape)
    bias_scale = np.sqrt(((left**2).sum(1) * (right**2).sum(1)).mean()) / 10

    def loss_and_gradient(x):
        logits = priors * (offsets + ((left @ x[:-1].reshape(shape)) * right).sum(1)) + bias_scale * x[-1]
        slope = expit(logits) - labels
        gradient = np.append(left.T @ ((slope * priors)[:, None] * right), bias_scale * slope.sum())
        return np.logaddexp(0, (1 - 2 * labels) * logits).sum(), gradient

    with warnings.catch_warnings(action="ignore"):
        x = copt.minimize_proximal_gradient(
            loss_and_gradient,
            np.zeros(shape[0] * shape[1] + 1),
            lambda x, step: np.append(penalty.prox(x[:-1], step), x[-1]),
            jac=True,
            accelerated=True,
            tol=1e-7,
            max_iter=steps,
        ).x
    weight, bias = x[:-1].reshape(shape), bias_scale * x[-1]
    return bilinear_objective(left, right, labels, weight, bias, trace_weight, priors, offsets), weight, bias


def priors_by_loop(father_scores, mother_scores, alpha):
    """Equations 7 and 9, one sample at a time."""
    fathers, mothers = np.empty_like(father_scores), np.empty_like(mother_scores)
    for index in np.ndindex(father_scores.shape):
        father, mother = np.exp(father_scores[index]), np.exp(mother_scores[index])
        fathers[index] = alpha * 0.5 + (1 - alpha) * father / (father + mother)
        mothers[index] = alpha * 0.5 + (1 - alpha) * mother / (father + mother)
    return fathers, mothers


def array(tensor):
    return tensor.detach().cpu().double().numpy()
