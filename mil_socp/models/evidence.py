"""Laplace's approximation to the evidence of a model of bags with the logistic loss."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from mil_socp.data.segments import scale_rows
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.support.memory import fits_in_memory


def log_evidence(model: EMIL, mode: Hyperplane) -> float:
    """Return log p(y), under the prior N(0, I/λ) on w and a flat one, of density 1, on b.

    The curvature is the Gauss–Newton part of the Hessian, since the whole may be indefinite. The
    answer is NaN under the user's own terms, or where that matrix does not fit in memory.
    """
    if model.own or not fits_in_memory(32.0 * min(len(model.y), model.n_features) ** 2):
        return np.nan
    scores = model.scores(mode.w, mode.b)
    roots = np.sqrt(model.weights * expit(scores) * expit(-scores))
    total, slopes = roots @ roots, scale_rows(model.witnesses(mode.w), roots)
    # Integrating b out takes the direction `along` out of the slopes.
    along = roots / np.sqrt(total)
    shared = along @ slopes
    if not sparse.issparse(slopes):
        slopes = slopes - np.outer(along, shared)
        gram = slopes @ slopes.T if len(along) < len(shared) else slopes.T @ slopes
    elif len(along) < len(shared):
        half = np.outer(slopes @ shared - (shared @ shared) / 2 * along, along)
        gram = (slopes @ slopes.T).toarray() - half - half.T
    else:
        gram = (slopes.T @ slopes).toarray() - np.outer(shared, shared)
    volume = np.linalg.slogdet(np.eye(len(gram)) + gram / model.lam)[1] + np.log(total / 2 / np.pi)
    return float(-model.objective(mode.w, mode.b) - volume / 2)
