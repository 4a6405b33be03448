"""Gram matrices: read as given, stored as one triangle, or computed strip by strip when needed.

A triangle is LAPACK's packed upper form, which is the lower triangle read row by row. It halves
both the memory and the time of a pass, which memory traffic dominates.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from sklearn.utils import check_array, gen_batches

from mil_socp.exceptions import InputError
from mil_socp.kernels.kernel import Kernel, read_names
from mil_socp.support.types import Array, Indices, Mask, Matrix

# So many rows of a Gram matrix stay in the cache.
_STRIP_ROWS = 128
# Single precision leaves errors of 6e-8 in each entry, and sums of them in each eigenvalue.
_ENTRY_ERROR = 1e-6
_ASYMMETRY = 1e-5


def triangle_size(order: int) -> int:
    """Return the number of entries in one triangle, with the diagonal."""
    return order * (order + 1) // 2


def add_outer_products(upper: Array, rows: Matrix) -> Array:
    """Add RᵀR to the upper triangle of a matrix in Fortran order, in place."""
    if sparse.issparse(rows):
        entries = sparse.triu(rows.T @ rows)
        upper[entries.row, entries.col] += entries.data
    elif rows.size:
        columns, turned = (rows, 1) if rows.flags.f_contiguous else (rows.T, 0)
        upper = blas.dsyrk(1.0, columns, 1.0, upper, trans=turned, overwrite_c=True)
    return upper


def read_grams(X: Any, names: Iterable[Any] | None) -> dict[Any, Array]:
    """Return the matrices by name, without copying them. They must all be of one shape."""
    given = X.values() if isinstance(X, Mapping) else X if isinstance(X, list | tuple) else ()
    if len({(*each.index, *each.columns) for each in given if hasattr(each, "columns")}) > 1:
        raise InputError("The kernels' ids differ. Put them in one order, with K.loc[ids, ids].")
    if isinstance(X, Mapping):
        X, names = [np.asarray(matrix) for matrix in X.values()], X if names is None else names
    checks = {"ensure_all_finite": False, "input_name": "X"}
    if isinstance(X, list | tuple) and all(getattr(each, "ndim", 0) == 2 for each in X):
        matrices = [check_array(matrix, **checks) for matrix in X]
    else:
        matrices = list(np.moveaxis(np.atleast_3d(check_array(X, allow_nd=True, **checks)), -1, 0))
    named = dict(zip(read_names(names, len(matrices)), matrices, strict=True))
    for name, matrix in named.items():
        if matrix.shape != matrices[0].shape:
            raise InputError(
                f"The kernels differ in size: {name!r} has shape {matrix.shape}, "
                f"and {next(iter(named))!r} has shape {matrices[0].shape}."
            )
        if not np.isfinite(matrix).all():
            raise InputError(f"The kernel {name!r} contains NaN or infinity.")
    return named


def prediction_kernels(X: Any, names: Sequence[Any], n_train: int) -> list[Array]:
    """Return each kernel between new samples and the training samples, checked."""
    if isinstance(X, Mapping) and (missing := [name for name in names if name not in X]):
        raise InputError(f"The test kernel {missing[0]!r} is missing.")
    given = {name: X[name] for name in names} if isinstance(X, Mapping) else X
    matrices = list(read_grams(given, names).values())
    if (shape := matrices[0].shape)[1:] != (n_train,):
        turned = " It looks transposed." if shape[0] == n_train else ""
        raise InputError(
            f"The test kernel {names[0]!r} has shape {shape}, but needs one row for each new "
            f"sample and one column for each of the {n_train} training samples.{turned}"
        )
    return matrices


def checked_gram(matrix: Array, name: Hashable) -> Array:
    """Return a symmetric copy of a finite `matrix`, or say why it is not a Gram matrix."""
    gram = np.array(matrix, dtype=float, order="C")
    if gram.ndim != 2 or gram.shape[0] != gram.shape[1] or not gram.size:
        raise InputError(
            f"The kernel {name!r} must be a square matrix, not of shape {gram.shape}. An array of "
            "kernels has them on its last axis: if yours come first, give list(X). Inside "
            "CalibratedClassifierCV, which slices only the rows, give it ensemble=False."
        )
    largest = np.abs(gram).max()
    skew = gram - gram.T
    if skew.max() > _ASYMMETRY * largest:
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise InputError(f"The kernel {name!r} is not symmetric: see its entry ({i}, {j}).")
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
        return cls(len(matrix), lapack.dtrttp(matrix if matrix.flags.f_contiguous else matrix.T)[0])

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
        positions = (samples * (samples + 1) // 2)[:, None] + samples
        return StoredGram(len(samples), self.packed[positions[np.tri(len(samples), dtype=bool)]])


@dataclass(frozen=True, eq=False)
class ComputedGram:
    """A Gram matrix that is computed from the samples each time, and never held whole.

    A sample that lacks the kernel's view is the others' mean in feature space. `missing` marks
    those among the rows of X, and `means` holds each row's inner product with that mean.
    """

    kernel: Kernel
    X: Matrix
    samples: Indices
    missing: Mask | None = None
    means: Array | None = None

    def with_missing(self, missing: Mask, weights: Array) -> ComputedGram:
        """Put the weighted mean of the other samples in place of the `missing` ones."""
        shares, means = weights[~missing] / weights[~missing].sum(), np.empty(self.order)
        means[~missing] = self.take(np.flatnonzero(~missing)).times(shares)
        means[missing] = shares @ means[~missing]
        return replace(self, missing=missing, means=means)

    @property
    def order(self) -> int:
        """The number of samples."""
        return len(self.samples)

    def checked(self) -> StoredGram:
        """Compute it whole, and make sure that it is a Gram matrix."""
        whole = self._block(self._view(), slice(None), slice(None))
        return StoredGram.of(checked_gram(whole, self.kernel.name))

    def triangle(self) -> Array:
        """Return the packed triangle."""
        packed, view = np.empty(triangle_size(self.order)), self._view()
        for rows in gen_batches(self.order, _STRIP_ROWS):
            strip = self._block(view, rows, slice(rows.stop))
            lower = np.tri(len(strip), rows.stop, rows.start, dtype=bool)
            packed[triangle_size(rows.start) : triangle_size(rows.stop)] = strip[lower]
        return packed

    def diagonal(self) -> Array:
        """Return k(x_i, x_i)."""
        view, strips = self._view(), gen_batches(self.order, _STRIP_ROWS)
        return np.hstack([self._block(view, at, at).diagonal() for at in strips])

    def times(self, vector: Array) -> Array:
        """Return K v, computing only the columns where v is not zero."""
        support, product, view = np.flatnonzero(vector), np.zeros(self.order), self._view()
        for rows in gen_batches(self.order, _STRIP_ROWS) if support.size else ():
            if 2 * len(support) > self.order:
                strip = self._block(view, rows, slice(rows.stop))
                product[rows] += strip @ vector[: rows.stop]
                product[: rows.start] += vector[rows] @ strip[:, : rows.start]
            else:
                product[rows] = self._block(view, rows, support) @ vector[support]
        return product

    def square(self, vector: Array) -> float:
        """Return vᵀK v, computing only the rows and columns where v is not zero."""
        support = np.flatnonzero(vector)
        return float(vector[support] @ self.take(support).times(vector[support]))

    def take(self, samples: Indices) -> ComputedGram:
        """Return the Gram matrix of some samples."""
        return replace(self, samples=self.samples[samples])

    def _view(self) -> Matrix:
        rows = self.samples
        if self.missing is not None:
            rows = np.where(self.missing[rows], self.missing.argmin(), rows)
        return self.kernel.view(self.X)[rows]

    def _block(self, view: Matrix, rows: slice, columns: slice | Indices) -> Array:
        block = self.kernel.between(view[rows], view[columns])
        if self.missing is not None and self.means is not None:
            left, right = self.samples[rows], self.samples[columns]
            block[self.missing[left]] = self.means[right]
            block[:, self.missing[right]] = self.means[left, None]
        return block


def store_all(grams: list[ComputedGram]) -> Iterator[StoredGram]:
    """Compute Gram matrices of the same samples. Neighbours on one view share their distances."""
    view, shared = None, dict[object, Array]()
    # One block, which the system can give in large pages, is far quicker to fill than many.
    block = np.empty((len(grams), triangle_size(grams[0].order) if grams else 0))
    for gram, values in zip(grams, block, strict=True):
        kernel, function = gram.kernel, gram.kernel.function
        if not np.array_equal(view, kernel.columns):  # type: ignore[arg-type]
            view, shared = kernel.columns, {}
        if not kernel.is_known_definite or gram.missing is not None:
            values[:] = (gram if kernel.is_known_definite else gram.checked()).triangle()
        else:
            if (basis := function.basis) not in shared:
                shared[basis] = replace(gram, kernel=replace(kernel, function=basis)).triangle()
            with np.errstate(over="ignore", invalid="ignore"):
                function.of_basis(shared[basis], values)
        # No entry of a Gram matrix is larger than all of its diagonal.
        if not np.isfinite((stored := StoredGram(gram.order, values)).diagonal()).all():
            raise InputError(f"The kernel {kernel.name!r} overflows. Standardise its columns.")
        yield stored
