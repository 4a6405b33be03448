"""Factorise the Newton matrix of the kernel dual: diag(D) + Σ σ_m K_m + Σ c_k g_k g_kᵀ."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import imul

import numpy as np
from scipy import sparse
from scipy.linalg import blas, cho_solve, lapack, solve_banded

from mil_socp.backends.native.cholesky import cholesky
from mil_socp.data.segments import column_squares, dense, scale_columns, scale_rows, stack_rows
from mil_socp.kernels.grams import add_outer_products
from mil_socp.kernels.stack import KernelStack
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Matrix


@dataclass(frozen=True, eq=False)
class Products:
    """K_mβ is ``factors[m] * rows[m]``. For kernels of one column, the rows are the data."""

    rows: Matrix
    factors: Array

    @classmethod
    def of(cls, kernels: KernelStack, beta: Array) -> Products:
        """Multiply every kernel by β."""
        if kernels.by_column:
            return cls(kernels.features, kernels.features @ beta * kernels.scales)
        return cls(kernels.products(beta), np.ones(len(kernels)))

    def dot(self, vector: Array) -> Array:
        """Return vᵀK_mβ for every kernel."""
        return self.factors * (self.rows @ vector)

    def combine(self, sigma: Array) -> Array:
        """Return Σ σ_m K_mβ."""
        return (sigma * self.factors) @ self.rows

    def mix(self, mixing: sparse.csr_array) -> Matrix:
        """Return one such sum for each row of `mixing`."""
        if self.factors.min() == 1 == self.factors.max():
            return mixing @ self.rows
        entries = mixing.data * self.factors[mixing.indices]
        return sparse.csr_array((entries, mixing.indices, mixing.indptr), mixing.shape) @ self.rows

    def plus(self, length: float, change: Products) -> Products:
        """Return the products a step away."""
        if change.rows is self.rows:
            return Products(self.rows, self.factors + length * change.factors)
        return Products(self.rows + length * change.rows, self.factors)


Solver = Callable[[Array], Array]

# Below this many rows of low rank for each sample, it pays to factorise in their space.
_NARROW = 0.6
_HIGH_LEVERAGE = 1e4
# No more samples than features lie on the margin, unless ties put them there.
_SPARE_HELD = 300
# Single precision serves from this order on, while no sample has a higher leverage than this.
_SINGLE_FROM, _SINGLE_LEVERAGE = 200, 1e6


@dataclass(frozen=True, eq=False)
class NestedSums:
    """Σ_k weights_k 1_k 1_kᵀ, where 1_k marks the samples with ``firsts <= k``: Cox's curvature."""

    firsts: Indices
    weights: Array

    def tails(self) -> Array:
        """Return each sample's sum of the weights of the sets that hold it."""
        return np.cumsum(np.append(self.weights, 0)[::-1])[::-1][self.firsts]

    def through_rows(self, diagonal: Array, rows: Matrix) -> Solver:
        """Solve with D + this + RᵀR by Woodbury's identity, over a system with three bands."""
        n, stiffness = len(diagonal), 1 / self.weights
        joining = sparse.csr_array((1 / diagonal, (self.firsts, np.arange(n))))[:-1]
        middle = joining.sum(axis=1) + stiffness + np.append(0, stiffness)[:-1]
        bands = np.array([-np.roll(stiffness, 1), middle, -stiffness])

        def alone(sides: Array) -> Array:
            shared = joining.T @ solve_banded((1, 1), bands, joining @ sides, check_finite=False)
            return sides / diagonal[:, None] - shared

        spread = alone(dense(rows.T))
        inner = _cholesky(lambda: np.eye(rows.shape[0]) + rows @ spread)
        return lambda sides: alone(sides) - spread @ inner(spread.T @ sides)


def factorise(
    kernels: KernelStack,
    diagonal: Array,
    sigma: Array,
    terms: Iterable[tuple[Matrix, Array]],
    products: Products,
    squares: Array,
    nested: NestedSums | None = None,
) -> Solver:
    """Return a function that solves with the matrix, for right-hand sides in columns.

    Parameters
    ----------
    kernels : KernelStack
    diagonal : ndarray of shape (n_samples,)
    sigma : ndarray of shape (n_kernels,)
    terms : iterable of (csr_array, ndarray)
        Each row of the matrix combines the rows of `products` into one g, and the vector holds
        the c. One below zero counts as zero, which errs on the side of shorter steps.
    products : Products
    squares : ndarray
        βᵀK_mβ.
    nested : NestedSums, optional
        A further term of the matrix.
    """
    sigma, blocks = sigma.copy(), []
    for mixing, weights in terms:
        # For one column, (Kβ)(Kβ)ᵀ = (βᵀKβ) K, so the term costs nothing beyond Σ σ K.
        weights, first = np.maximum(weights, 0), mixing.indptr[:-1]
        owners = mixing.indices[first]
        single = (np.diff(mixing.indptr) == 1) & (kernels.widths[owners] == 1)
        folded = weights * mixing.data[first] ** 2 * squares[owners]
        sigma += np.bincount(owners[single], folded[single], len(sigma))
        if (kept := np.flatnonzero(~single & (weights > 0))).size:
            chosen = mixing if len(kept) == len(weights) else mixing[kept]
            blocks.append(scale_rows(products.mix(chosen), np.sqrt(weights[kept])))
    width = sum(block.shape[0] for block in [kernels.features, *blocks])
    if not kernels.grams and width < _NARROW * len(diagonal):
        rows = stack_rows([kernels.weighted_features(sigma), *blocks])
        return nested.through_rows(diagonal, rows) if nested else _through_rows(diagonal, rows)
    dense_columns = not (kernels.grams or sparse.issparse(kernels.features))
    large = dense_columns and not nested and len(diagonal) >= _SINGLE_FROM
    if large and (solve := _in_single_precision(diagonal, kernels, sigma, blocks)):
        return solve

    def assemble() -> Array:
        upper = kernels.combine_upper(sigma)
        for block in blocks:
            upper = add_outer_products(upper, block)
        upper[np.diag_indices_from(upper)] += diagonal
        if nested:
            upper += np.minimum.outer(tails := nested.tails(), tails).T
        return upper

    return _cholesky(assemble)


def _through_rows(diagonal: Array, rows: Matrix) -> Solver:
    """Solve with D + RᵀR by Woodbury's identity, with no matrix of order n.

    The identity loses every digit for the few samples on the margin, where D vanishes. They
    are kept out of it, and solved for by their Schur complement.
    """
    roots = diagonal[:, None] ** -0.5
    if not (order := rows.shape[0]):
        return lambda sides: sides / diagonal[:, None]
    leverage = column_squares(rows) / diagonal
    count = min(int((leverage > _HIGH_LEVERAGE).sum()), 2 * order + _SPARE_HELD)
    held = np.argsort(leverage)[len(leverage) - count :]
    held_rows = dense(rows[:, held]) * roots[held].T
    weights = roots[:, 0].copy()
    weights[held] = 0
    rows = scale_columns(rows, weights) if sparse.issparse(rows) else imul(rows, weights)
    inner = _cholesky(lambda: add_outer_products(np.eye(order, order="F"), rows.T))
    spread = inner(held_rows) if count else held_rows
    schur = _cholesky(lambda: np.eye(count) + held_rows.T @ spread) if count else np.copy

    def solve(sides: Array) -> Array:
        sides = roots * sides
        pull = inner(rows @ sides)
        on_margin = schur(sides[held] - held_rows.T @ pull)
        sides -= rows.T @ (pull + spread @ on_margin)
        sides[held] = on_margin
        return roots * sides

    return solve


def _in_single_precision(
    diagonal: Array, kernels: KernelStack, sigma: Array, blocks: list[Matrix]
) -> Solver | None:
    """Factorise at twice the speed, if the diagonal dwarfs the rounding errors of the rest.

    A slightly wrong direction does no harm, since the residuals are kept in double precision.
    """
    roots, weights = diagonal**-0.5, sigma * kernels.scales
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = kernels.single_features * np.sqrt(weights, dtype=np.float32)[kernels.owners, None]
        rows = np.concatenate([scaled, *blocks], dtype=np.float32) if blocks else scaled
        rows *= roots.astype(np.float32)
        if not column_squares(rows).max() < _SINGLE_LEVERAGE:
            return None
    require_memory(4.0 * roots.size**2, f"A matrix of order {roots.size}", "Fit on fewer samples.")
    upper = blas.ssyrk(1.0, rows.T)
    upper[np.diag_indices_from(upper)] += 1
    factor, failed = lapack.spotrf(upper, overwrite_a=True, clean=False)
    roots = roots[:, None]
    return None if failed else lambda sides: roots * _solve_with(factor, roots * sides)


def _solve_with(factor: np.ndarray, sides: Array) -> Array:
    """Solve with UᵀU. For a column or two, LAPACK's own routine is several times slower."""
    if sides.shape[1] > 2:
        return cho_solve((factor, False), sides, check_finite=False)
    solve = blas.strsv if factor.dtype == np.float32 else blas.dtrsv
    return np.array([solve(factor, solve(factor, side, trans=1)) for side in sides.T], float).T


def _cholesky(assemble: Callable[[], Array]) -> Solver:
    return partial(_solve_with, cholesky(assemble))
