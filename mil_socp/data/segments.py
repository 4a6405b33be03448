"""Arithmetic on stacked rows, where segment i is rows ``offsets[i]:offsets[i + 1]``."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from mil_socp.support.types import Array, Indices, Matrix


def offsets_of(sizes: Sequence[int] | Indices) -> Indices:
    """Return the boundaries of consecutive segments with these sizes."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.intp)])


def owners_of(offsets: Indices) -> Indices:
    """Return the segment of each row."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def ranges(starts: Indices, sizes: Indices) -> Indices:
    """Concatenate ``arange(start, start + size)`` for each pair."""
    offsets = offsets_of(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)


def runs_of(sizes: Sequence[int], least: float) -> Iterator[slice]:
    """Cut the segments into runs whose sizes add up to `least` or more, but for the last."""
    first = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= least or end == len(sizes):
            yield slice(first, end)
            first, total = end, 0


def summing_matrix(offsets: Indices, weights: Array) -> Matrix:
    """Return the sparse matrix that adds up each segment's rows, each times its weight."""
    shape = (len(offsets) - 1, len(weights))
    return sparse.csr_array((weights, np.arange(len(weights)), offsets), shape=shape)


def means_by_segment(rows: Matrix, offsets: Indices) -> Matrix:
    """Return each segment's mean row. No segment may be empty."""
    sizes = np.diff(offsets)
    shares = np.repeat(1 / sizes, sizes).astype(np.result_type(rows.dtype, np.float32))
    return summing_matrix(offsets, shares) @ rows


def argmax_by_segment(values: Array, offsets: Indices) -> Indices:
    """Return the row of each segment's first largest value. No segment may be empty."""
    largest = np.repeat(np.maximum.reduceat(values, offsets[:-1]), np.diff(offsets))
    hits = np.flatnonzero(values == largest)
    return hits[np.searchsorted(hits, offsets[:-1])]


def scale_rows(matrix: Matrix, scales: Array) -> Matrix:
    """Multiply each row of a dense or sparse matrix by a number."""
    if not sparse.issparse(matrix):
        return matrix * scales[:, None]
    data = matrix.data * np.repeat(scales, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)


def scale_columns(matrix: Matrix, scales: Array) -> Matrix:
    """Multiply each column of a dense or sparse matrix by a number."""
    return matrix @ sparse.diags_array(scales) if sparse.issparse(matrix) else matrix * scales


def dense(matrix: Matrix) -> Array:
    """Return a dense or sparse matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def stack_rows(matrices: list[Matrix]) -> Matrix:
    """Stack matrices. The result is sparse if any of them is."""
    if any(sparse.issparse(matrix) for matrix in matrices):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.concatenate(matrices)


def linear_scores(rows: Matrix, coef: Array) -> Array:
    """Return ``rows @ coef.T``. SciPy would copy a wide `coef` to do it."""
    if isinstance(rows, np.ndarray):
        return rows @ coef.T
    return np.column_stack([rows @ w for w in coef])


def column_squares(matrix: Matrix) -> Array:
    """Return each column's sum of squares."""
    if sparse.issparse(matrix):
        return np.bincount(matrix.indices, matrix.data**2, matrix.shape[1]).astype(float)
    return np.einsum("ij,ij->j", matrix, matrix)
