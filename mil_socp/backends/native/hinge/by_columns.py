"""The Newton system reduced to (dw, db): one matrix product and a Cholesky of order d + 1."""

import math
import operator

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mil_socp.backends.native.cholesky import cholesky
from mil_socp.backends.native.hinge.cones import NesterovTodd
from mil_socp.backends.native.hinge.newton_system import (
    Direction,
    NewtonSystem,
    Step,
    gram_of_columns,
    solve_cholesky,
)
from mil_socp.builders.hinges import Hinges
from mil_socp.data.segments import scale_rows
from mil_socp.support.types import Array, Matrix

try:
    from mil_socp.backends.native._narrow_step import corrector

    COMPILED = True
except ImportError:  # Installed where there was neither GCC nor Clang.
    COMPILED = False

# BLAS draws level with the compiled step at about 150 columns, and sooner with short vectors.
_NARROW = 64
# Scaled rows are made this many entries at a time, so that BLAS reads them from the cache.
_CHUNK = 2**17
# Weights this large in S⁻¹ magnify the rounding in dw into errors in dz that show in the gap.
_ILL_CONDITIONED = 1e8


class ByColumns(NewtonSystem):
    """Solves (λI + MᵀS⁻¹M) dw = …, with b as one more column.

    For a cone with axis (v₀, v₁), let k = 2v₀² − 1, β = 1/η² and D = 1/(ξ/ν + η²/k). On a head m
    and a tail t, S⁻¹ is the quadratic form β‖t‖² − (2β/k)(v₁·t)² + D (m − (2v₀/k) v₁·t)²: a
    multiple of A_iᵀA_i and a term of rank two.
    """

    def __init__(self, hinges: Hinges) -> None:
        super().__init__(hinges)
        factors = hinges.factors
        self._owners = factors.owners
        self._with_tail = np.flatnonzero(factors.heights)
        width = hinges.n_features
        self._normal = np.zeros((width + 1, width + 1), order="F")
        self._diagonal = np.arange(width)
        self.heaviest_unrefined = _ILL_CONDITIONED * hinges.weights.mean()
        self._ends = 2 * self.count + np.concatenate([np.zeros(self.count, int), factors.offsets])
        self.is_compiled = COMPILED and width <= _NARROW and not sparse.issparse(self.matrix)

    def whole_step(
        self, pair: Array, determinants: Array, residual_w: Array, residual_b: float
    ) -> Step | None:
        """Return the corrected direction from compiled code, or None where it needs more care."""
        if not self.is_compiled:
            return None
        matrix, signs = (np.ascontiguousarray(a, float) for a in (self.matrix, self.hinges.signs))
        problem = (matrix, signs, self._ends, self.hinges.lam, self.heaviest_unrefined)
        residual = np.append(residual_w, residual_b)
        plane, step = np.empty_like(residual), np.empty_like(pair)
        longest = corrector(*problem, pair, determinants, residual, plane, step)
        return None if math.isnan(longest) else Step(plane[:-1], plane[-1], step, longest)

    def factor(self, scaling: NesterovTodd) -> None:
        """Build the normal matrix, and factor it."""
        count, hinges = self.count, self.hinges
        heads, eta_squared = scaling.axis_heads[count:], scaling.eta_squared[count:]
        stretch = 2 * heads * heads - 1
        self._axes = scaling.axis_tails
        self._head_weights = 1 / (scaling.eta_squared[:count] + eta_squared / stretch)
        self._tail_weights = 1 / eta_squared[self._owners]
        self._axis_weights = 2 / (eta_squared * stretch)
        self._tilts = 2 * heads / stretch
        self._needs_refining = self._head_weights.max() > self.heaviest_unrefined

        slopes = hinges.slopes
        if self._with_tail.size:
            leanings = hinges.factors.combine(self._axes)
            slopes = slopes - scale_rows(leanings, self._tilts)
        gram = _add_weighted_gram(None, slopes, self._head_weights)
        if self._with_tail.size:
            gram = _add_weighted_gram(gram, hinges.factors.rows, self._tail_weights)
            tailed = self._with_tail
            gram = _add_weighted_gram(gram, leanings[tailed], self._axis_weights[tailed], -1.0)
        normal = self._normal
        normal[:-1, :-1] = gram
        normal[self._diagonal, self._diagonal] += hinges.lam
        normal[-1, :-1] = (self._head_weights * hinges.signs) @ slopes
        normal[-1, -1] = self._head_weights.sum()
        self._factor = cholesky(lambda: normal.copy("F"), lower=True)

    def solve(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        """Solve for (dw, db), and recover dz. Near the end, refine the answer once."""
        first = self._solve_once(target, residual_w, residual_b)
        if not self._needs_refining:
            return first
        residual_w = residual_w + self.hinges.lam * first.w + self.transposed @ first.z
        residual_b = residual_b + float(self.hinges.signs @ first.z[: self.count])
        second = self._solve_once(np.zeros_like(target), residual_w, residual_b)
        return Direction(*map(operator.add, first, second))

    def _solve_once(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        weighted = self._invert_scaling(target)
        right = np.empty(len(residual_w) + 1)
        right[:-1] = residual_w + self.transposed @ weighted
        right[-1] = residual_b + self.hinges.signs @ weighted[: self.count]
        step = -solve_cholesky(self._factor, right)
        images = self.images(step[:-1], step[-1])
        return Direction(step[:-1], step[-1], self._invert_scaling(target + images), images)

    def _invert_scaling(self, vector: Array) -> Array:
        heads, tails = vector[: self.count], vector[self.count :]
        if not self._with_tail.size:
            return self._head_weights * heads
        along = np.bincount(self._owners, self._axes * tails, self.count)
        heads = self._head_weights * (heads - self._tilts * along)
        along = self._axis_weights * along + self._tilts * heads
        return np.concatenate(
            [heads, self._tail_weights * tails - along[self._owners] * self._axes]
        )


def _add_weighted_gram(
    gram: Array | None, rows: Matrix, weights: Array, sign: float = 1.0
) -> Array:
    """Add sign · rowsᵀ diag(weights) rows to the lower triangle of `gram`."""
    roots, width = np.sqrt(weights), rows.shape[1]
    if gram is None:
        gram = np.zeros((width, width), order="F")
    if sparse.issparse(rows):
        gram += sign * gram_of_columns(scale_rows(rows, roots))
        return gram
    height = max(_CHUNK // width, 512)
    for first in range(0, len(rows), height):
        scaled = rows[first : first + height] * roots[first : first + height, None]
        gram = blas.dsyrk(sign, scaled.T, beta=1.0, c=gram, lower=1, overwrite_c=1)
    return gram
