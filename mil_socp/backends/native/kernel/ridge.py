"""Flat MKL under the squared loss, for every C and every target at once: the work of a search.

One eigendecomposition of Σ K_m solves the problem whose weights are all one, for any C. In its
basis the other weighted sums are close to diagonal, and a few products with all the problems side
by side find their weights.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from mil_socp.data.segments import offsets_of
from mil_socp.kernels.stack import KernelStack
from mil_socp.support.types import Array, Indices

# Past these sizes it is quicker, or leaner, to solve the problems one by one.
_MOST_KERNELS, _MOST_ROWS_A_TARGET, _MOST_ENTRIES = 64, 20_000, 5e7
_BATCH, _MOST_STEPS, _MOMENTUM = 128, 300, 0.9
# A weight of zero could not grow again.
_LEAST_WEIGHT, _LEAST_START = 1e-6, 1e-4
_TINY = 1e-30
# Single precision can close a gap of this size.
_SINGLE_TOL = 1e-4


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
        self._kernels, self._rows, self._shares = kernels, rows, weights / weights.sum()
        self._mean, train = self._shares @ y, np.flatnonzero(weights)
        roots, ones = np.sqrt(weights[train, None]), np.ones(len(kernels))
        self._narrow = not kernels.grams and len(kernels.owners) < len(train)
        if self._narrow:
            # The centring stays implicit, since the table may be sparse.
            table = kernels.weighted_features(ones).T
            centre, fitted = self._shares @ table, table[train] * roots
            scatter = fitted.T @ fitted - weights.sum() * np.outer(centre, centre)
            spectrum, vectors = linalg.eigh(scatter, driver="evd")
            self._y = vectors.T @ (fitted.T @ (roots * (y[train] - self._mean)))
            self._readout = table[rows] @ vectors - centre @ vectors
        else:
            gram = kernels.combine(ones)
            gram -= self._shares @ gram
            gram = gram[:, train] - (gram @ self._shares)[:, None]
            spectrum, vectors = linalg.eigh(gram[train] * roots * roots.T, driver="evd")
            self._vectors = vectors * roots
            self._y = self._vectors.T @ (y[train] - self._mean)
            self._readout = gram[rows] @ self._vectors
        self._spectrum = spectrum.clip(min=0)[:, None]
        self._sigma = np.ones((1, len(kernels)))

    def scores(self, Cs: Sequence[float], norm: float, tol: float) -> Array | None:
        """Return an array of shape (n_Cs, n_rows, n_targets), or None if this way does not suit.

        Each problem is solved to a relative duality gap of `tol`, and exactly if `norm` is inf.
        Give falling norms in turn: each starts from the weights of the one before, made sparser.
        """
        count, (order, n_targets), ridges = len(self._kernels), self._y.shape, 1 / np.array(Cs)
        if np.isinf(norm) or count == 1:
            return self._readout @ (self._y / (self._spectrum + ridges[:, None, None])) + self._mean
        most = min(_MOST_ROWS_A_TARGET * n_targets, _MOST_ENTRIES / order, _MOST_KERNELS * order)
        if count * order > most or self._narrow:
            return None
        (F, readout, widths), unit = self._factors, self._spectrum.mean()
        F = np.divide(F, unit**0.5, dtype=np.float32 if tol >= _SINGLE_TOL else float)
        spreads = np.linalg.norm(self._y, axis=0) + _TINY
        y, ridges = np.tile((self._y / spreads).T, (len(Cs), 1)), ridges.repeat(n_targets)[:, None]
        starts = np.resize(self._sigma**2 + _LEAST_START, (len(y), count))
        self._sigma, parts = starts / _norms(starts, norm), []
        for batch in np.array_split(np.arange(len(y)), len(y) // _BATCH + 1):
            given = (each[batch].astype(F.dtype) for each in (y, ridges / unit, self._sigma))
            if not (found := _solve(F, widths, *given, norm=norm, tol=tol)):
                return None
            self._sigma[batch] = found[0]
            parts.append(found[1] @ readout.T)
        by_C = np.vstack(parts).reshape(len(Cs), n_targets, -1).swapaxes(1, 2)
        return by_C * spreads / unit**0.5 + self._mean

    @cached_property
    def _factors(self) -> tuple[Array, Array, Indices]:
        """Each K_m as F_m F_mᵀ: F in the basis, F at the rows, and the kernels' ranks."""
        table, widths = self._kernels.factors
        table = table - self._shares @ table
        return self._vectors.T @ table[self._shares > 0], table[self._rows], widths


def _solve(
    F: Array, widths: Indices, y: Array, ridges: Array, sigma: Array, *, norm: float, tol: float
) -> tuple[Array, Array] | None:
    """Return σ and the weights on F's columns for each row of y, or None if some gap stays open.

    The wrapper's update of σ, with momentum, alternates with one step of conjugate gradients on β.
    """
    by_kernel = partial(np.add.reduceat, indices=offsets_of(widths)[:-1], axis=1)
    diagonals, dual = by_kernel(F * F).T, norm / (norm - 1) if norm > 1 else np.inf
    beta = y / (sigma @ diagonals + ridges)
    z, speed = beta @ F, np.zeros_like(sigma)
    step, z_step = np.zeros_like(beta), np.zeros_like(z)
    answer, live = (sigma.copy(), z.copy()), np.arange(len(y))
    for _ in range(_MOST_STEPS):
        squares = by_kernel(z * z) + _TINY
        wanted = (sigma**2 * squares) ** (1 / (norm + 1)) + _TINY
        push = np.log(wanted / _norms(wanted, norm) / sigma)
        speed = push + _MOMENTUM * speed * (speed * push > 0)
        sigma = np.maximum(sigma * np.exp(speed.clip(-2, 2)), _LEAST_WEIGHT)
        sigma /= _norms(sigma, norm)
        spread = sigma.repeat(widths, axis=1)
        errors = y - (w := spread * z) @ F.T
        penalty = _norms(sigma * np.sqrt(squares), 2 * norm / (norm + 1)) ** 2
        value = penalty + _dots(errors, errors) / ridges
        bound = _dots(2 * y - ridges * beta, beta) - _norms(squares, dual)
        if (done := (value - bound <= tol * value)[:, 0]).any():
            answer[0][live[done]], answer[1][live[done]] = sigma[done], w[done]
            if done.all():
                return answer
            state = live, y, ridges, sigma, spread, speed, beta, z, step, z_step, errors
            live, y, ridges, sigma, spread, speed, beta, z, step, z_step, errors = (
                each[~done] for each in state
            )

        # The best move in the plane of the preconditioned residual and the last step.
        residuals = errors - ridges * beta
        slope = residuals / (sigma @ diagonals + ridges)
        z_slope, w_step = slope @ F, spread * z_step
        curvature = _dots(w_step, z_step) + ridges * _dots(step, step) + _TINY
        overlap = (_dots(w_step, z_slope) + ridges * _dots(step, slope)) / curvature
        slope -= overlap * step
        z_slope -= overlap * z_step
        own = _dots(spread * z_slope, z_slope) + ridges * _dots(slope, slope) + _TINY
        length, again = _dots(residuals, slope) / own, _dots(residuals, step) / curvature
        step, z_step = length * slope + again * step, length * z_slope + again * z_step
        beta += step
        z += z_step
    return None


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)[:, None]


def _norms(rows: Array, power: float) -> Array:
    largest = rows.max(axis=1, keepdims=True)
    return largest * np.linalg.norm(rows / largest, power, axis=1, keepdims=True)
