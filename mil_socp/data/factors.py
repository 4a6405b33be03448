"""The matrices A_i of many ellipsoids, stacked."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of, owners_of, ranges, scale_rows, summing_matrix
from mil_socp.support.memory import require_memory
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Array, Indices, Matrix


@dataclass(frozen=True, eq=False)
class Factors:
    """Matrices of one width and any heights, zero included.

    Attributes
    ----------
    rows : ndarray or csr_array of shape (n_rows, n_features)
    offsets : ndarray of shape (n_factors + 1,)
        A_i is ``rows[offsets[i]:offsets[i + 1]]``.
    """

    rows: Matrix
    offsets: Indices

    @classmethod
    def empty(cls, like: Matrix) -> "Factors":
        """Return a factor of no rows for each row of `like`."""
        return cls(like[:0], np.zeros(like.shape[0] + 1, dtype=np.intp))

    @cached_property
    def heights(self) -> Indices:
        """The number of rows of each factor."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> Indices:
        """The factor of each row."""
        return owners_of(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Matrix:
        index = range(len(self))[index]
        return self.rows[self.offsets[index] : self.offsets[index + 1]]

    def norms(self, images: Array) -> Array:
        """Return ‖A_i w‖ for each factor, given ``images = rows @ w``."""
        return np.sqrt(np.bincount(self.owners, images * images, len(self)))

    def directions(self, images: Array, norms: Array) -> Array:
        """Return the stacked A_i w / ‖A_i w‖, with zeros where the norm is zero."""
        return images / np.where(norms > 0, norms, 1.0).repeat(self.heights)

    def combine(self, coefficients: Array) -> Matrix:
        """Return A_iᵀ u_i in row i, for stacked coefficients u."""
        # A shallow copy is ten times quicker than a new sparse matrix, and safe between threads.
        summing = copy.copy(self._summing)
        summing.data = coefficients
        return summing @ self.rows

    @cached_property
    def _summing(self) -> Matrix:
        return summing_matrix(self.offsets, np.zeros(len(self.owners)))

    def row_indices(self, which: Indices) -> Indices:
        """Return the rows of the factors at these positions."""
        return ranges(self.offsets[which], self.heights[which])

    def take(self, which: Indices) -> "Factors":
        """Return the factors at these positions."""
        return Factors(self.rows[self.row_indices(which)], offsets_of(self.heights[which]))

    def scaled(self, scales: Array) -> "Factors":
        """Multiply each factor by its own number."""
        return Factors(scale_rows(self.rows, scales[self.owners]), self.offsets)


def covariance_factors(bags: Bags, scales: Array) -> Factors:
    """Return A_i with A_iᵀA_i = scale_i² · the covariance of bag i (Eq. 8).

    A_i has n_i − 1 rows, or d where a dense bag has more. A scale of zero gives no rows.
    """
    sizes = bags.sizes
    heights = np.where(scales > 0, sizes - 1, 0)
    weights = scales / np.sqrt(np.maximum(sizes - 1, 1))
    if sparse.issparse(bags.instances):
        rows = _contrasts(bags.offsets, heights, weights) @ bags.instances
        rows.eliminate_zeros()
        return Factors(rows, offsets_of(heights))
    return _dense_factors(bags, heights, weights)


def _dense_factors(bags: Bags, heights: Indices, weights: Array) -> Factors:
    """Reflect each bag so that its mean falls in one row, and keep the other rows."""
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
        for part in np.array_split(
            which, min(len(which), 1 + len(which) * height * width // 2**21)
        ):
            first = bags.offsets[part]
            # Measuring from the first instance makes a constant column exactly zero.
            block = bags.instances[first[:, None] + np.arange(1, height + 1)]
            block -= bags.instances[first][:, None]
            block -= block.sum(axis=1, keepdims=True) / (height + 1 + np.sqrt(height + 1))
            block *= weights[part, None, None]
            if height > width:
                block = _triangles(block)
            rows[(offsets[part, None] + np.arange(block.shape[1])).ravel()] = block.reshape(
                -1, width
            )
    return Factors(rows, offsets)


def _triangles(blocks: Array) -> Array:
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
