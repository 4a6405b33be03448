"""Ridge regression at every λ from one eigendecomposition."""

import numpy as np
from scipy import linalg, sparse

from mil_socp.support.types import Array, Matrix


def ridge_path(rows: Matrix, y: Array, weights: Array, lams: Array, new_rows: Matrix) -> Array:
    """Minimise ½ Σ ω_i (y_i − x_i·w − b)² + (λ/2)‖w‖², and predict at `new_rows`.

    `y` has shape (n, n_targets), and the answer (len(lams), n_new, n_targets). It decomposes the
    smaller of the two Gram matrices.
    """
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    means, level = shares @ rows, shares @ y
    if sparse.issparse(rows) and rows.shape[1] > rows.shape[0]:
        gram, cross = (_centred_product(left, rows, means) for left in (rows, new_rows))
        gram, cross, right = roots * gram * roots.T, cross * roots.T, roots * (y - level)
    else:
        scaled, cross = roots * (rows - means), new_rows - means
        right = roots * (y - level)
        if scaled.shape[1] > len(scaled):
            gram, cross = scaled @ scaled.T, cross @ scaled.T
        else:
            gram, right = scaled.T @ scaled, scaled.T @ right
    values, vectors = linalg.eigh(gram, driver="evd")
    damped = vectors.T @ right / (np.maximum(values, 0) + lams[:, None])[:, :, None]
    return (cross @ vectors) @ damped + level


def _centred_product(left: Matrix, right: Matrix, means: Array) -> Array:
    """Return (left − means)(right − means)ᵀ, leaving both sparse."""
    return (left @ right.T).toarray() - (left @ means)[:, None] - right @ means + means @ means
