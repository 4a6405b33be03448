"""Flat MKL under the squared loss, for many targets and values of C at once.

One eigendecomposition of Σ K_m solves the problem whose weights are all one, for any C. In its
basis the other weighted sums are close to diagonal, and a few products with all the problems side
by side find their weights.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.utils import gen_batches

from mil_socp.data.segments import dense, offsets_of
from mil_socp.kernels.stack import KernelStack
from mil_socp.support.types import Array, Indices, Mask

# Past these sizes it is quicker, or leaner, to solve the problems one by one.
_MOST_KERNELS, _MOST_ROWS_A_TARGET, _MOST_ENTRIES = 64, 20_000, 5e7
_BATCH, _STRIP, _MOST_STEPS, _MOMENTUM = 400, 4096, 300, 0.9
# A weight of zero could not grow again.
_LEAST_WEIGHT, _LEAST_START = 1e-6, 1e-4
# Single precision can close a gap of this size.
_SINGLE_TOL = 1e-4
_TINY = 1e-30


class RidgePaths:
    """Fits to the samples that have a weight.

    Parameters
    ----------
    kernels : KernelStack
    y : ndarray of shape (n_samples, n_targets)
    weights : ndarray of shape (n_samples,)
    rows : ndarray of int
        The samples to score.
    """

    def __init__(self, kernels: KernelStack, y: Array, weights: Array, rows: Indices) -> None:
        self._kernels, self._rows, self._weights = kernels, rows, weights[:, None]
        self._shares, train = weights / weights.sum(), np.flatnonzero(weights)
        self._mean, self._sigma = self._shares @ y, np.ones((1, len(kernels)))
        self._centred, roots = y - self._mean, np.sqrt(weights)
        self._narrow = not kernels.grams and len(kernels.owners) < len(train)
        if self._narrow:
            # The centring stays implicit, since the features may be sparse.
            F, scales = kernels.features, np.sqrt(kernels.scales)[kernels.owners, None]
            self._centre = F @ self._shares
            scatter = -weights.sum() * np.outer(self._centre, self._centre)
            for at in gen_batches(len(y), len(y) if sparse.issparse(F) else _STRIP):
                scatter += dense((strip := F[:, at] * roots[at]) @ strip.T)
            spectrum, vectors = linalg.eigh(scatter * scales * scales.T, driver="evd")
            kept = spectrum > len(spectrum) * np.finfo(float).eps * abs(spectrum[-1])
            spectrum, self._axes = spectrum[kept], vectors[:, kept] * scales
            self._y = (self._axes / np.sqrt(spectrum)).T @ (F @ (self._weights * self._centred))
            self._readout = (F[:, rows].T @ self._axes - self._centre @ self._axes) * spectrum**0.5
        else:
            gram = kernels.combine(np.ones(len(kernels)))
            gram -= self._shares @ gram
            gram = (gram[:, train] - (gram @ self._shares)[:, None]) * roots[train]
            spectrum, vectors = linalg.eigh(gram[train] * roots[train, None], driver="evd")
            self._axes = vectors * roots[train, None]
            self._y, self._readout = self._axes.T @ self._centred[train], gram[rows] @ vectors
        self._spectrum = spectrum.clip(min=0)

    def scores(self, Cs: Sequence[float], norm: float, tol: float) -> Array | None:
        """Return an array of shape (n_Cs, n_rows, n_targets), or None if this way does not suit.

        Each problem is solved to a relative duality gap of `tol`, and exactly if `norm` is inf.
        Give falling norms in turn: each starts from the weights of the one before, made sparser.
        """
        count, n_targets = len(self._kernels), self._y.shape[1]
        y, ridges = np.tile(self._y.T, (len(Cs), 1)), 1 / np.repeat(Cs, n_targets)[:, None]
        if np.isinf(norm) or count == 1 or not self._spectrum.any():
            scores = (y / (self._spectrum + ridges)) @ self._readout.T
        elif not suits(self._kernels, len(self._y), n_targets):
            return None
        else:
            start = np.resize(self._sigma**2 + _LEAST_START, (len(y), count))
            self._sigma, beta, closed = self._solved(y, ridges, start, 0 * y, norm, tol)
            if not closed.all():
                return None
            F, readout, widths = self._factors
            scores = (self._sigma.repeat(widths, axis=1) * (beta @ F)) @ readout.T
        return scores.reshape(len(Cs), n_targets, -1).swapaxes(1, 2) + self._mean

    def solutions(self, Cs: Array, norms: Array, tol: float) -> tuple[Array, Array, Array]:
        """Return σ, α and b, with a row for each target, under its own C and norm."""
        y, ridges = self._y.T, 1 / Cs[:, None]
        sigma, beta = np.ones((len(y), len(self._kernels))), y / (self._spectrum + ridges)
        for norm in set(norms) - {np.inf} if sigma.shape[1] > 1 and self._spectrum.any() else ():
            at, (F, _, widths) = norms == norm, self._factors
            sigma[at], beta[at], _ = self._solved(y[at], ridges[at], sigma[at], beta[at], norm, tol)
            if norm == 1:
                # At the optimum, either a kernel's weight or its slack in the dual is zero.
                squares = np.add.reduceat((beta[at] @ F) ** 2, offsets_of(widths)[:-1], axis=1)
                start = sigma[at] * (sigma[at] >= 1 - squares / squares.max(axis=1)[:, None])
                sigma[at], beta[at], _ = self._solved(y[at], ridges[at], start, beta[at], norm, tol)
        if self._narrow:
            # Outside the span of the features, α is C times y.
            slopes = self._axes @ ((beta - y / ridges) / np.sqrt(self._spectrum)).T
            inside = self._kernels.features.T @ slopes - self._centre @ slopes
            alpha = self._weights * (inside + self._centred * Cs)
        else:
            alpha = np.zeros_like(self._centred)
            alpha[self._shares > 0] = self._axes @ beta.T
        alpha -= np.outer(self._shares, alpha.sum(axis=0))
        means = (sigma * (self._kernels.products(self._shares) @ alpha).T).sum(axis=1)
        return sigma, np.ascontiguousarray(alpha.T), self._mean - means

    def _solved(
        self, y: Array, ridges: Array, sigma: Array, beta: Array, norm: float, tol: float
    ) -> tuple[Array, Array, Mask]:
        """Run `_solve` in batches, in units that single precision can hold."""
        (F, _, widths), unit = self._factors, self._spectrum.mean()
        F = np.divide(F, unit**0.5, dtype=np.float32 if tol >= _SINGLE_TOL else float)
        spreads = np.linalg.norm(y, axis=1, keepdims=True) + _TINY
        given = y / spreads, ridges / unit, sigma / _norms(sigma, norm), beta * unit / spreads
        parts = [
            _solve(F, widths, *(each[at].astype(F.dtype) for each in given), norm=norm, tol=tol)
            for at in gen_batches(len(y), _BATCH)
        ]
        sigma, beta, closed = map(np.concatenate, zip(*parts, strict=True))
        return sigma.astype(float), beta * spreads / unit, closed

    @cached_property
    def _factors(self) -> tuple[Array, Array, Indices]:
        """Each K_m as F_m F_mᵀ: F in the basis, F at the rows, and the kernels' ranks."""
        kernels = self._kernels
        if self._narrow:
            scales = np.sqrt(kernels.scales)[kernels.owners]
            table = (dense(kernels.features[:, self._rows]).T - self._centre) * scales
            return self._axes.T / scales * np.sqrt(self._spectrum)[:, None], table, kernels.widths
        table, widths = kernels.factors
        table = table - self._shares @ table
        return self._axes.T @ table[self._shares > 0], table[self._rows], widths


def suits(kernels: KernelStack, order: int, n_targets: int) -> bool:
    """Tell whether it pays to learn the weights together, in a basis of at most this `order`."""
    order = order if kernels.grams else min(order, len(kernels.owners))
    rank = len(kernels.grams) * order + kernels.widths.clip(max=order).sum()
    most = min(_MOST_ROWS_A_TARGET * n_targets, _MOST_ENTRIES / order)
    return len(kernels) <= _MOST_KERNELS and rank <= most


def _solve(
    F: Array, widths: Indices, *start: Array, norm: float, tol: float
) -> tuple[Array, Array, Mask]:
    """From y, 1/C, σ and β, each with a row for a problem, return σ, β and whose gap is closed.

    The wrapper's update of σ, with momentum, alternates with one step of conjugate gradients on β.
    A weight that starts at zero stays there.
    """
    y, ridges, sigma, beta = start
    by_kernel = partial(np.add.reduceat, indices=offsets_of(widths)[:-1], axis=1)
    diagonals, dual = by_kernel(F * F).T, norm / (norm - 1) if norm > 1 else np.inf
    beta = beta if beta.any() else y / (sigma @ diagonals + ridges)
    z, speed = beta @ F, np.zeros_like(sigma)
    step, z_step = np.zeros_like(beta), np.zeros_like(z)
    answer, live = (sigma.copy(), beta.copy(), np.zeros(len(y), bool)), np.arange(len(y))
    for _ in range(_MOST_STEPS):
        squares = by_kernel(z * z) + _TINY
        wanted = (sigma**2 * squares) ** (1 / (norm + 1)) + _TINY
        push = np.log(wanted / _norms(wanted, norm) / (sigma + _TINY))
        speed = push + _MOMENTUM * speed * (speed * push > 0)
        sigma = np.maximum(sigma * np.exp(speed.clip(-2, 2)), _LEAST_WEIGHT * np.sign(sigma))
        sigma /= _norms(sigma, norm)
        spread = sigma.repeat(widths, axis=1)
        errors = y - (spread * z) @ F.T
        penalty = _norms(sigma * np.sqrt(squares), 2 * norm / (norm + 1)) ** 2
        value = penalty + _dots(errors, errors) / ridges
        bound = _dots(2 * y - ridges * beta, beta) - _norms(squares, dual)
        if (done := (value - bound <= tol * value)[:, 0]).any():
            for whole, part in zip(answer, (sigma, beta, done), strict=True):
                whole[live[done]] = part[done]
            if done.all():
                return answer
            state: Any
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
    answer[0][live], answer[1][live] = sigma, beta
    return answer


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)[:, None]


def _norms(rows: Array, power: float) -> Array:
    largest = rows.max(axis=1, keepdims=True)
    return largest * np.linalg.norm(rows / largest, power, axis=1, keepdims=True)
