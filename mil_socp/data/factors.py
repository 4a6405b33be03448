"""Factor the covariances of bags, or those that a user gives, as A_iᵀA_i."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import dense, offsets_of, ranges, runs_of
from mil_socp.exceptions import InputError
from mil_socp.support.resources import blas_threads_for, require_memory
from mil_socp.support.types import Array, Indices, Matrix

# Covariances often arrive in float32, whose rounding leaves eigenvalues slightly below zero.
_FLOAT32_ERROR = 1e-6
_ENTRIES_AT_ONCE = 2**21


def covariance_factors(bags: Bags, scales: Array) -> Bags:
    """Return A_i with A_iᵀA_i = scale_i² · the covariance of bag i (Eq. 8).

    A_i has n_i − 1 rows, or d where a dense bag has more. A scale of zero gives no rows.
    """
    sizes = bags.sizes
    heights = np.where(scales > 0, sizes - 1, 0)
    weights = scales / np.sqrt(np.maximum(sizes - 1, 1))
    if sparse.issparse(bags.rows):
        rows = _contrasts(bags.offsets, heights, weights) @ bags.rows
        rows.eliminate_zeros()
        return Bags(rows, offsets_of(heights))
    # Reflect each bag so that its mean falls in one row, and keep the other rows.
    width = bags.n_features
    offsets = offsets_of(np.minimum(heights, width))
    # A bag is copied, centred and factorised whole.
    require_memory(
        8.0 * width * (offsets[-1] + 3 * heights.max(initial=0)),
        "The ellipsoids' factors",
        "Choose a `pooling` that reads the instances in place, or build them with `stream_bags`.",
    )
    rows = np.empty((offsets[-1], width))
    # Bags of one size form a 3-D array, so the loop is over sizes and not over bags.
    for height in np.unique(heights[heights > 0]):
        which = np.flatnonzero(heights == height)
        for run in runs_of([height * width] * len(which), _ENTRIES_AT_ONCE):
            part = which[run]
            first = bags.offsets[part]
            # Measuring from the first instance makes a constant column exactly zero.
            block = bags.rows[first[:, None] + np.arange(1, height + 1)]
            block -= bags.rows[first][:, None]
            block -= block.sum(axis=1, keepdims=True) / (height + 1 + np.sqrt(height + 1))
            block *= weights[part, None, None]
            block = triangles(block) if height > width else block
            rows[offsets[part, None] + np.arange(block.shape[1])] = block
    return Bags(rows, offsets)


def triangles(blocks: Array) -> Array:
    """Return the R of each tall block's QR."""
    _, height, width = blocks.shape
    with blas_threads_for(height * width**2):
        if width < 64:
            return np.asarray(np.linalg.qr(blocks, mode="r"))
        # LAPACK's recursive QR spends its time in matrix products, which pays on wide blocks.
        return np.triu([linalg.lapack.dgeqrt(32, block)[0][:width] for block in blocks])


def _contrasts(offsets: Indices, heights: Indices, weights: Array) -> Matrix:
    """Return n_i − 1 weighted orthonormal rows for each bag, all orthogonal to the constant.

    Subtracting the mean would fill every row of a sparse bag. Halving the bag again and again,
    and contrasting the halves, centres it too, and touches each instance only log2(n_i) times.
    """
    owner = np.flatnonzero(heights)
    start, size = offsets[owner], heights[owner] + 1
    row = offsets_of(heights)[owner]
    rows, columns, values = [row[:0]], [row[:0]], [np.zeros(0)]
    while owner.size:
        left = size // 2
        right = size - left
        for first, own, other, sign in ((start, left, right, 1), (start + left, right, left, -1)):
            rows.append(np.repeat(row, own))
            columns.append(ranges(first, own))
            values.append(np.repeat(sign * weights[owner] * np.sqrt(other / (own * size)), own))
        halves = [[owner, owner], [start, start + left], [left, right], [row + 1, row + left]]
        nodes = np.array(halves).reshape(4, -1)
        owner, start, size, row = nodes[:, nodes[2] > 1]
    entries = (np.concatenate(values), (np.concatenate(rows), np.concatenate(columns)))
    return sparse.csr_array(entries, shape=(heights.sum(), offsets[-1]))


def as_finite_matrix(values: ArrayLike, what: str, width: int | None = None) -> Matrix:
    """Return a float copy of a dense or sparse 2-D array, `width` wide where that is given."""
    convert = sparse.csr_array if sparse.issparse(values) else np.array
    try:
        matrix = convert(values, dtype=float, copy=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a table of numbers: {error}") from None
    if matrix.ndim != 2 or width not in (None, matrix.shape[1]):
        raise InputError(f"{what} must have shape (rows, {width or 'd'}), not {matrix.shape}.")
    if (odd := np.flatnonzero(~np.isfinite(matrix.sum(axis=1)))).size:
        raise InputError(f"{what} holds NaN or infinity in row {odd[0]}.")
    return matrix


def factor_covariance(covariance: Matrix, bag: int, width: int) -> Matrix:
    """Return A with AᵀA = `covariance`, which is (d, d), or (d,) for a diagonal."""
    what = f"The covariance of bag {bag}"
    if np.ndim(covariance) == 1:
        variances = as_finite_matrix([covariance], what, width)[0]
        if variances.min() < 0:
            raise InputError(f"{what} has a negative variance.")
        return np.diag(np.sqrt(variances))[variances > 0]
    matrix = dense(as_finite_matrix(covariance, what, width))
    size = np.abs(matrix).max()
    if len(matrix) != width or np.abs(matrix - matrix.T).max() > _FLOAT32_ERROR * size:
        raise InputError(f"{what} is not a symmetric {width} × {width} matrix.")
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -_FLOAT32_ERROR * max(values[-1], size):
        raise InputError(f"{what} is not positive semidefinite: an eigenvalue is {values[0]:.3g}.")
    kept = values > width * np.finfo(float).eps * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T
