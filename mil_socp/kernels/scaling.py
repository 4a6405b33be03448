"""Put kernels on one scale, so that their weights can be compared."""

from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.segments import column_squares, scale_rows
from mil_socp.support.checks import check_choice
from mil_socp.support.types import Array, Indices, Matrix

# A variance that is this small a part of the mean square is rounding error.
_CANCELLED = 1e-13


def check_scaling(scaling: Any) -> str | None:
    """Return `scaling` if it is "variance", "trace" or None."""
    if scaling is None:
        return None
    return check_choice("kernel_scaling, unless None,", scaling, ("variance", "trace"))


def column_spreads(X: Matrix, scaling: str, weights: Array) -> Array:
    """Return the variance or the trace of each column's linear kernel. X may be sparse."""
    if scaling == "trace":
        return column_squares(scale_rows(X, np.sqrt(weights)))
    shares = weights / weights.sum()
    means = shares @ X
    if sparse.issparse(X):
        return variance_from(column_squares(scale_rows(X, np.sqrt(shares))), means**2)
    variances = shares @ (X - means) ** 2
    return np.where(variances > (_CANCELLED * means) ** 2, variances, 0.0)


def variance_from(mean_square: Any, squared_mean: Any) -> Any:
    """Subtract the two, giving zero where only rounding error would be left."""
    variance = mean_square - squared_mean
    return np.where(variance > _CANCELLED * mean_square, variance, 0.0)


def scales_from(spreads: Array) -> Array:
    """Return the multiplier of each kernel. A constant kernel is left as it is."""
    return np.divide(1, spreads, out=np.ones(len(spreads)), where=spreads > 0)


def linear_scales(
    X: Matrix, scaling: str | None, *, owners: Indices | None = None, weights: Array | None = None
) -> Array:
    """Return the multiplier of each linear kernel on X; its columns take the square root.

    Parameters
    ----------
    X : ndarray or csr_array of shape (n_samples, n_columns)
    scaling : {"variance", "trace", None}
    owners : ndarray of shape (n_columns,), optional
        The kernel that each column belongs to. By default each column is a kernel.
    weights : ndarray of shape (n_samples,), optional
        How many times each row counts.
    """
    owners = np.arange(X.shape[1]) if owners is None else owners
    if (scaling := check_scaling(scaling)) is None:
        return np.ones(owners.max() + 1)
    spreads = column_spreads(X, scaling, np.ones(X.shape[0]) if weights is None else weights)
    return scales_from(np.bincount(owners, spreads).astype(float))
