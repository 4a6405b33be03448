"""Gram matrices, stored as one triangle or computed strip by strip whenever they are needed.

A triangle is LAPACK's packed upper form, which is the lower triangle read row by row. It halves
both the memory and the time of a pass, which memory traffic dominates.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from mil_socp.exceptions import InputError
from mil_socp.kernels.kernel import Kernel
from mil_socp.support.types import Array, Indices

_STRIP_ROWS = 128
# Single precision leaves errors of 6e-8 in each entry, and sums of them in each eigenvalue.
_ENTRY_ERROR = 1e-6
_ASYMMETRY = 1e-5


def triangle_size(order: int) -> int:
    """Return the number of entries in one triangle, with the diagonal."""
    return order * (order + 1) // 2


def pack(matrix: Array) -> Array:
    """Return the triangle of a symmetric matrix."""
    return lapack.dtrttp(matrix if matrix.flags.f_contiguous else matrix.T)[0]


def unpack_upper(triangle: Array, order: int) -> Array:
    """Return a matrix in Fortran order with `triangle` above the diagonal and zeros below."""
    return lapack.dtpttr(order, triangle)[0]


def mirrored(upper: Array) -> Array:
    """Complete, in place, a matrix that has zeros below its diagonal."""
    diagonal = upper.diagonal().copy()
    upper += upper.T
    np.fill_diagonal(upper, diagonal)
    return upper.T


def checked_gram(matrix: Any, name: Any) -> Array:
    """Return a symmetric copy of `matrix`, or say why it is not a Gram matrix."""
    try:
        gram = np.array(matrix, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"The kernel {name!r} must be a matrix of numbers: {error}") from None
    if gram.ndim != 2 or gram.shape[0] != gram.shape[1] or not gram.size:
        raise InputError(f"The kernel {name!r} must be a square matrix, not of shape {gram.shape}.")
    largest = np.abs(gram).max()
    if not np.isfinite(largest):
        raise InputError(f"The kernel {name!r} contains NaN or infinity.")
    skew = gram - gram.T
    if skew.max() > _ASYMMETRY * largest:
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise InputError(
            f"The kernel {name!r} is not symmetric: entry ({i}, {j}) is {gram[i, j]:.6g}, "
            f"and entry ({j}, {i}) is {gram[j, i]:.6g}."
        )
    gram -= 0.5 * skew
    shifted = gram.copy()
    size = max(float(np.linalg.norm(gram)), np.sqrt(len(gram)) * largest)
    shifted.flat[:: len(gram) + 1] += _ENTRY_ERROR * size
    if largest > 0 and lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)[1]:
        spectrum = np.linalg.eigvalsh(gram)
        raise InputError(
            f"The kernel {name!r} is indefinite: its eigenvalues run from {spectrum[0]:.3g} to "
            f"{spectrum[-1]:.3g}, and a Gram matrix must be positive semidefinite."
        )
    return gram


@dataclass(frozen=True, eq=False)
class StoredGram:
    """A Gram matrix that is held in memory."""

    order: int
    packed: Array

    @classmethod
    def of(cls, matrix: Array) -> StoredGram:
        """Keep the triangle of a symmetric matrix."""
        return cls(len(matrix), pack(matrix))

    def triangle(self) -> Array:
        """Return the packed triangle, which must not be changed."""
        return self.packed

    def diagonal(self) -> Array:
        """Return k(x_i, x_i)."""
        return self.packed[np.cumsum(np.arange(1, self.order + 1)) - 1]

    def times(self, vector: Array) -> Array:
        """Return K v."""
        return blas.dspmv(self.order, 1.0, self.packed, vector)

    def square(self, vector: Array) -> float:
        """Return vᵀK v."""
        return float(vector @ self.times(vector))

    def take(self, samples: Indices) -> StoredGram:
        """Return the Gram matrix of some samples, given in rising order."""
        upper = unpack_upper(self.packed, self.order).T[np.ix_(samples, samples)]
        return StoredGram.of(upper)


@dataclass(frozen=True, eq=False)
class ComputedGram:
    """A Gram matrix that is computed from the samples each time, and never held whole."""

    kernel: Kernel
    X: Array
    samples: Indices

    @property
    def order(self) -> int:
        """The number of samples."""
        return len(self.samples)

    def stored(self) -> StoredGram:
        """Compute it once and for all."""
        return StoredGram(self.order, self.triangle())

    def dense(self) -> Array:
        """Return the whole matrix just as the function gives it, for checking."""
        view = self._view()
        return self.kernel.between(view, view)

    def triangle(self) -> Array:
        """Return the packed triangle."""
        packed = np.empty(triangle_size(self.order))
        for rows, strip in self._strips():
            lower = np.tri(len(strip), rows.stop, rows.start, dtype=bool)
            packed[triangle_size(rows.start) : triangle_size(rows.stop)] = strip[lower]
        return packed

    def diagonal(self) -> Array:
        """Return k(x_i, x_i)."""
        view = self._view()
        blocks = (view[rows] for rows in _row_slices(self.order))
        return np.concatenate([self.kernel.between(block, block).diagonal() for block in blocks])

    def times(self, vector: Array) -> Array:
        """Return K v, computing only the columns where v is not zero."""
        support = np.flatnonzero(vector)
        product = np.zeros(self.order)
        if 2 * len(support) > self.order:
            for rows, strip in self._strips():
                product[rows] += strip @ vector[: rows.stop]
                product[: rows.start] += vector[rows] @ strip[:, : rows.start]
        elif support.size:
            view = self._view()
            product = kernel_times(self.kernel, view, view[support], vector[support])
        return product

    def square(self, vector: Array) -> float:
        """Return vᵀK v, computing only the rows and columns where v is not zero."""
        support = np.flatnonzero(vector)
        return float(vector[support] @ self.take(support).times(vector[support]))

    def take(self, samples: Indices) -> ComputedGram:
        """Return the Gram matrix of some samples."""
        return ComputedGram(self.kernel, self.X, self.samples[samples])

    def _view(self) -> Array:
        return self.kernel.view(self.X)[self.samples]

    def _strips(self) -> Iterator[tuple[slice, Array]]:
        """Yield the rows of the lower triangle, a few at a time so that they stay in cache."""
        view = self._view()
        for rows in _row_slices(self.order):
            yield rows, self.kernel.between(view[rows], view[: rows.stop])


def kernel_times(kernel: Kernel, left: Array, right: Array, coefficients: Array) -> Array:
    """Return k(left, right) @ coefficients without holding the whole kernel matrix."""
    strips = (kernel.between(left[rows], right) for rows in _row_slices(len(left)))
    return np.concatenate([strip @ coefficients for strip in strips])


def _row_slices(count: int) -> Iterator[slice]:
    return (slice(at, min(at + _STRIP_ROWS, count)) for at in range(0, count, _STRIP_ROWS))
