"""Flat MKL under the squared loss, for every C and every target at once: the work of a search.

One eigendecomposition of Σ K_m solves the problem whose weights are all one, for any C. In its
basis the other weighted sums are close to diagonal, and a few products with all the problems side
by side find their weights.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from mil_socp.kernels.stack import KernelStack
from mil_socp.support.types import Array, Indices

# Turning a kernel into the basis costs as much as a dozen Cholesky factorisations. Past these
# sizes it is quicker, or leaner, to solve the problems one by one.
_MOST_KERNELS, _MOST_ROWS_A_TARGET, _MOST_ENTRIES = 64, 20_000, 5e7
# The problems are taken in batches whose products stay in the cache.
_BATCH_ENTRIES = 300_000
_MOST_STEPS = 300
_MOMENTUM = 0.8
# A weight of zero could not grow again.
_LEAST_WEIGHT = 1e-9
_TINY = 1e-300


class RidgePaths:
    """Fits to the samples that have a weight, as scores at `rows`.

    Parameters
    ----------
    kernels : KernelStack
    y : ndarray of shape (n_samples, n_targets)
    weights : ndarray of shape (n_samples,)
    rows : ndarray of int
    """

    def __init__(self, kernels: KernelStack, y: Array, weights: Array, rows: Indices) -> None:
        self._kernels, self._rows, self._train = kernels, rows, np.flatnonzero(weights)
        self._weights = weights[self._train, None]
        self._shares = weights[self._train] / weights.sum()
        self._mean = self._shares @ y[self._train]
        self._y = y[self._train] - self._mean
        self._narrow = not kernels.grams and len(kernels.owners) < len(self._train)

    def scores(self, Cs: Sequence[float], norm: float, tol: float) -> Array | None:
        """Return an array of shape (n_Cs, n_rows, n_targets), or None if this way does not suit.

        Each problem is solved to a relative duality gap of `tol`, and exactly if `norm` is inf.
        """
        count, (order, n_targets) = len(self._kernels), self._y.shape
        if np.isinf(norm) or count == 1:
            spectrum, pulls, readout = self._by_columns() if self._narrow else self._by_samples()
            ridges = 1 / np.array(Cs)[:, None, None]
            return readout @ (pulls / (spectrum.clip(min=0)[:, None] + ridges)) + self._mean
        most = min(_MOST_ROWS_A_TARGET * n_targets, _MOST_ENTRIES / order, _MOST_KERNELS * order)
        if count * order > most or (self._narrow and 2 * len(self._kernels.owners) < order):
            return None
        grams, readouts = self._turned
        y = np.tile(self._y.T @ self._basis[1], (len(Cs), 1))
        ridges, size = (
            np.repeat(1 / np.array(Cs), n_targets),
            _BATCH_ENTRIES // (count * order) + 16,
        )
        parts = []
        for at in range(0, len(y), size):
            if not (found := _solve(grams, y[at : at + size], ridges[at : at + size], norm, tol)):
                return None
            parts.append(_weighted(found[0], _products(readouts, found[1])))
        return np.vstack(parts).reshape(len(Cs), n_targets, -1).swapaxes(1, 2) + self._mean

    def _by_columns(self) -> tuple[Array, Array, Array]:
        table = self._kernels.weighted_features(np.ones(len(self._kernels))).T
        fitted, centre = table[self._train], self._shares @ table[self._train]
        # The centring stays implicit, since the table may be sparse.
        scatter = fitted.T @ (fitted * self._weights) - self._weights.sum() * np.outer(
            centre, centre
        )
        spectrum, vectors = linalg.eigh(scatter, driver="evd")
        pulls = vectors.T @ (fitted.T @ (self._weights * self._y))
        return spectrum, pulls, table[self._rows] @ vectors - centre @ vectors

    def _by_samples(self) -> tuple[Array, Array, Array]:
        spectrum, vectors, readout = self._basis
        return spectrum, vectors.T @ self._y, readout

    @cached_property
    def _basis(self) -> tuple[Array, Array, Array]:
        """The eigenvalues of Σ K_m, the β of each eigenvector, and their scores at the rows."""
        gram, roots = self._kernels.combine(np.ones(len(self._kernels))), np.sqrt(self._weights)
        gram = gram[:, self._train]
        gram -= self._shares @ gram[self._train]
        gram -= (gram @ self._shares)[:, None]
        spectrum, vectors = linalg.eigh(gram[self._train] * roots * roots.T, driver="evd")
        vectors *= roots
        vectors -= np.outer(self._shares, vectors.sum(axis=0))
        return spectrum, vectors, gram[self._rows] @ vectors

    @cached_property
    def _turned(self) -> tuple[Array, Array]:
        """Each kernel in that basis, among the samples of the fit and between them and the rows."""
        vectors, count, order = self._basis[1], len(self._kernels), len(self._train)
        grams, readouts = np.empty((count, order, order)), np.empty((count, len(self._rows), order))
        for m in range(count):
            images = self._kernels.gram(m)[:, self._train] @ vectors
            images -= self._shares @ images[self._train]
            grams[m], readouts[m] = vectors.T @ images[self._train], images[self._rows]
        return grams, readouts


def _solve(
    grams: Array, y: Array, ridges: Array, norm: float, tol: float
) -> tuple[Array, Array] | None:
    """Return σ and β for each row of y, or None if some gap stays open.

    The wrapper's update of σ, with momentum, alternates with one step of conjugate gradients on β.
    """
    diagonals, ridges = np.einsum("mii->mi", grams).clip(min=0), ridges[:, None]
    sigma = np.full((len(y), len(grams)), len(grams) ** (-1 / norm))
    beta = y / (sigma @ diagonals + ridges)
    products, speed = _products(grams, beta), np.zeros_like(sigma)
    step, step_products = np.zeros_like(beta), np.zeros_like(products)
    answer, live = (sigma.copy(), beta.copy()), np.arange(len(y))
    for _ in range(_MOST_STEPS):
        squares = np.maximum((products @ beta[:, :, None])[:, :, 0], _TINY)
        errors = y - _weighted(sigma, products)
        value = (
            _norms(sigma * np.sqrt(squares), 2 * norm / (norm + 1)) ** 2
            + _dots(errors, errors) / ridges
        )
        bound = _dots(2 * y - ridges * beta, beta) - _norms(
            squares, norm / (norm - 1) if norm > 1 else np.inf
        )
        answer[0][live], answer[1][live] = sigma, beta
        if not (going := ~(value - bound <= tol * value)[:, 0]).any():
            return answer
        if not going.all():
            live, y, ridges = live[going], y[going], ridges[going]
            sigma, speed = sigma[going], speed[going]
            beta, squares, products = beta[going], squares[going], products[going]
            step, step_products = step[going], step_products[going]

        wanted = (sigma**2 * squares) ** (1 / (norm + 1)) + _TINY
        push = np.log(wanted / _norms(wanted, norm) / sigma)
        speed = push + _MOMENTUM * speed * (speed * push > 0)
        sigma = np.maximum(sigma * np.exp(speed.clip(-2, 2)), _LEAST_WEIGHT)
        sigma /= _norms(sigma, norm)

        residuals = y - _weighted(sigma, products) - ridges * beta
        slope = residuals / (sigma @ diagonals + ridges)
        slope_products = _products(grams, slope)
        image = _weighted(sigma, step_products) + ridges * step
        overlap = _dots(slope, image) / (_dots(step, image) + _TINY)
        along_step = _dots(residuals, step) / (_dots(step, image) + _TINY)
        slope -= overlap * step
        slope_products -= overlap[:, :, None] * step_products
        image = _weighted(sigma, slope_products) + ridges * slope
        length = _dots(residuals, slope) / (_dots(slope, image) + _TINY)
        step = length * slope + along_step * step
        step_products *= along_step[:, :, None]
        step_products += length[:, :, None] * slope_products
        beta += step
        products += step_products
    return None


def _products(matrices: Array, rows: Array) -> Array:
    """Multiply every matrix by every row, giving shape (n_rows, n_matrices, height)."""
    return (rows @ matrices.reshape(-1, rows.shape[1]).T).reshape(len(rows), len(matrices), -1)


def _weighted(sigma: Array, products: Array) -> Array:
    return (sigma[:, None] @ products)[:, 0]


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)[:, None]


def _norms(rows: Array, power: float) -> Array:
    largest = rows.max(axis=1, keepdims=True)
    return largest * np.linalg.norm(rows / largest, power, axis=1, keepdims=True)
