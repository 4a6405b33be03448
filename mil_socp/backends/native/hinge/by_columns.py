"""The Newton system reduced to (dw, db): one matrix product and a Cholesky of order d + 1."""

import operator

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mil_socp.backends.native.cholesky import cholesky
from mil_socp.backends.native.hinge.newton_system import (
    Direction,
    NewtonSystem,
    gram_of_columns,
    images_of,
    solve_cholesky,
)
from mil_socp.backends.native.hinge.weighting import Weighting
from mil_socp.data.segments import scale_rows
from mil_socp.support.types import Array, Matrix

# Scaled rows are made this many entries at a time, so that BLAS reads them from the cache.
_CHUNK = 2**17
# Weights this large in S⁻¹ magnify the rounding in dw into errors in dz that show in the gap.
_ILL_CONDITIONED = 1e8


class ByColumns(NewtonSystem):
    """Solves (λI + MᵀTᵀT M) dw = …, with b as one more column."""

    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Build the normal matrix, and factor it."""
        hinges, factors, width = self.hinges, self.hinges.factors, self.hinges.n_features
        self._weighting = weighting
        heaviest = max(weighting.heads.max(), weighting.tails.max(initial=0)) ** 2
        self._needs_refining = heaviest > _ILL_CONDITIONED * hinges.weights.mean()
        gram, witnesses = np.zeros((width, width), order="F"), hinges.slopes
        if factors.offsets[-1]:
            witnesses = witnesses + factors.combine(weighting.shares)
            # (I − qqᵀ)² = I − (2 − ‖q‖²) qqᵀ, so the factors' own rows need only be scaled.
            leanings = factors.combine(weighting.axes * weighting.tails)
            roots, tailed = np.sqrt(2 - factors.norms(weighting.axes) ** 2), factors.heights > 0
            gram = _add_weighted_gram(gram, factors.rows, weighting.tails)
            gram = _add_weighted_gram(gram, leanings[tailed], roots[tailed], -1.0)
        normal = np.zeros((width + 1, width + 1), order="F")
        normal[:-1, :-1] = _add_weighted_gram(gram, witnesses, weighting.heads)
        normal[np.diag_indices(width)] += hinges.lam
        normal[-1, :-1] = (weighting.heads**2 * hinges.signs) @ witnesses
        normal[-1, -1] = weighting.heads @ weighting.heads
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
        weighted = self._weigh(target)
        right = np.empty(len(residual_w) + 1)
        right[:-1] = residual_w + self.transposed @ weighted
        right[-1] = residual_b + self.hinges.signs @ weighted[: self.count]
        step = -solve_cholesky(self._factor, right)
        z = self._weigh(target + images_of(self.hinges, step[:-1], step[-1]))
        return Direction(step[:-1], step[-1], z)

    def _weigh(self, vector: Array) -> Array:
        return self._weighting.apply_transposed(self._weighting.apply(vector))


def _add_weighted_gram(gram: Array, rows: Matrix, roots: Array, sign: float = 1.0) -> Array:
    """Add sign · rowsᵀ diag(roots²) rows to the lower triangle of `gram`."""
    if sparse.issparse(rows):
        gram += sign * gram_of_columns(scale_rows(rows, roots))
        return gram
    height = max(_CHUNK // len(gram), 512)
    for first in range(0, len(rows), height):
        scaled = rows[first : first + height] * roots[first : first + height, None]
        gram = blas.dsyrk(sign, scaled.T, beta=1.0, c=gram, lower=1, overwrite_c=1)
    return gram
