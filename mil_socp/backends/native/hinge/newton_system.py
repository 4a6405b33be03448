"""The linear system of one interior-point iteration, its three forms, and the choice among them.

With M the slopes stacked on the factors, e the signs, and T the iteration's `Weighting`, it is

    dz = TᵀT (target + M dw + e db),    λ dw + Mᵀdz = −residual_w,    e·dz = −residual_b.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from mil_socp.backends.native.cholesky import cholesky
from mil_socp.backends.native.hinge.cones import Weighting
from mil_socp.builders.hinges import Hinges
from mil_socp.data.segments import column_squares, dense, owners_of, stack_rows
from mil_socp.support.resources import fits_in_memory, require_memory
from mil_socp.support.types import Array, Matrix

_CG_TOL, _MOST_CG_STEPS = 1e-9, 2000
# The row form divides by λ, and loses too many digits once the data outweigh it by this much.
_STIFF = 1e6
_STIFFEST = 1e9
_AFFORDABLE_WIDTH = 3000
# A sparse product costs about this many of BLAS's operations for each stored entry.
_SPARSE_ENTRY = 150
_FEWEST_STEPS = 25
_NARROW = 32
# Weighing an entry of the Gram matrix on both sides costs about this many.
_WEIGHING = 60


class Form(NamedTuple):
    """How to solve the Newton system.

    Attributes
    ----------
    by : {"columns", "rows", "iteration"}
    patience : int or None
        The steps of conjugate gradients in one solve after which the row form takes over.
    corrections : int
        The most correctors an iteration. They pay where a solve is cheap beside a factorisation.
    """

    by: Literal["columns", "rows", "iteration"]
    patience: int | None = None
    corrections: int = 1


class NewtonSystem:
    """The system in NumPy. Each iteration calls `factor` once, and then `solve`.

    By columns it is (λI + MᵀTᵀT M) dw = …, with b as one more column. By rows it is
    (I + T M MᵀTᵀ/λ) y − T e db = …, for dz = Tᵀy. By iteration, conjugate gradients solve that.
    """

    def __init__(self, hinges: Hinges, form: Form) -> None:
        self._lam, self._by = hinges.lam, form.by
        self._matrix = matrix = stack_rows([hinges.slopes, hinges.factors.rows])
        self._transposed = matrix.T
        self._signs = np.concatenate([hinges.signs, np.zeros(len(hinges.factors.owners))])
        if form.by == "rows":
            self._gram = gram_of_rows(hinges)
        elif form.by == "iteration":
            # Sparse instances overlap mostly within their bag. With columns of its own for each
            # term, M Mᵀ keeps only those blocks, which make the preconditioner.
            terms = np.concatenate([np.arange(len(hinges.signs)), hinges.factors.owners])
            keys = terms[owners_of(matrix.indptr)] * hinges.n_features + matrix.indices
            columns = np.unique(keys, return_inverse=True)[1]
            apart = sparse.csr_array((matrix.data, columns, matrix.indptr))
            self._gram = apart @ apart.T / hinges.lam

    def factor(self, weighting: Weighting) -> None:
        """Prepare for this iteration's T. Raises `LinAlgError` where that breaks down."""
        self._weighting, self._border = weighting, weighting.apply(self._signs)
        if self._by == "columns":
            weighted = weighting.apply(self._matrix)
            side = self._border @ weighted
            square = dense(weighted.T @ weighted) + self._lam * np.eye(len(side))
            normal = np.block([[square, side[:, None]], [side, self._border @ self._border]])
            self._invert = _inverse_of(normal)
            return
        identity = sparse.eye_array(len(self._signs))
        weighted = weighting.apply(weighting.apply(self._gram).T) + identity
        self._invert = _inverse_of(weighted) if self._by == "rows" else self._iterative(weighted)
        self._solved_border = self._invert(self._border)

    def solve(self, target: Array, residual: Array) -> tuple[Array, Array]:
        """Return (dw, db) and dz, given the residuals of w and b in one vector."""
        weigh, unweigh, lam = self._weighting.apply, self._weighting.apply_transposed, self._lam
        if self._by != "columns":
            y = self._invert(weigh(target - self._matrix @ (residual[:-1] / lam)))
            b = -(residual[-1] + self._border @ y) / (self._border @ self._solved_border)
            z = unweigh(y + b * self._solved_border)
            return np.append((residual[:-1] + self._transposed @ z) / -lam, b), z
        plane, z = np.zeros_like(residual), unweigh(weigh(target))
        # Near the end T magnifies the rounding in dw, so a second pass refines the first.
        for _ in range(2):
            pull = np.append(lam * plane[:-1] + self._transposed @ z, self._signs @ z)
            change = self._invert(residual + pull)
            plane -= change
            z -= unweigh(weigh(self._matrix @ change[:-1] + change[-1] * self._signs))
        return plane, z

    def _iterative(self, blocks: Matrix) -> Callable[[Array], Array]:
        def multiply(y: Array) -> Array:
            pull = self._transposed @ self._weighting.apply_transposed(y / self._lam)
            return y + self._weighting.apply(self._matrix @ pull)

        whole, rough = (
            LinearOperator(blocks.shape, each, dtype=float)
            for each in (multiply, splu(blocks.tocsc()).solve)
        )
        return lambda right: cg(whole, right, rtol=_CG_TOL, maxiter=_MOST_CG_STEPS, M=rough)[0]


def images_of(hinges: Hinges, w: Array, b: float) -> Array:
    """Return M w + e b."""
    return np.concatenate([hinges.slopes @ w + b * hinges.signs, hinges.factors.rows @ w])


def gram_of_rows(hinges: Hinges) -> Array:
    """Return M Mᵀ/λ."""
    rows = stack_rows([hinges.slopes, hinges.factors.rows])
    gram = dense(rows @ rows.T)
    gram /= hinges.lam
    return gram


def _inverse_of(matrix: Array) -> Callable[[Array], Array]:
    factor = cholesky(lambda: matrix.copy("F"))
    return partial(linalg.cho_solve, (factor, False), check_finite=False)


def softening(hinges: Hinges) -> float:
    """Return the share of the weights that the row form can bear, where no other form will do."""
    by_columns, by_rows = direct_costs(hinges)
    # Under a corner, lower weights leave the optimum of separable bags where it is.
    keeps_optimum = hinges.loss.has_corner and not hinges.linear_bias
    if hinges.n_features <= _AFFORDABLE_WIDTH or by_columns <= by_rows or not keeps_optimum:
        return 1.0
    return _STIFFEST / max(_stiffness(hinges), _STIFFEST)


def choose_form(hinges: Hinges) -> Form:
    """Return the form to use, or raise `MemoryLimitError` where none fits."""
    height, width = len(hinges.signs) + int(hinges.factors.offsets[-1]), hinges.n_features
    by_columns, by_rows = direct_costs(hinges)
    columns = by_columns <= by_rows or (width <= _AFFORDABLE_WIDTH and _stiffness(hinges) > _STIFF)
    entries = hinges.slopes.size + hinges.factors.rows.size
    size = 8.0 * (entries + (3 * width**2 if columns else 4 * height**2))
    if sparse.issparse(hinges.slopes):
        # How many steps of conjugate gradients cost as much as the direct form.
        steps = int(min(by_columns, by_rows) / (_SPARSE_ENTRY * (entries + 20 * height)))
        if not fits_in_memory(size):
            return Form("iteration")
        if steps >= _FEWEST_STEPS and not columns:
            return Form("iteration", steps)
    require_memory(
        size,
        f"The native solver, on {height:,} rows and {width:,} columns,",
        "Use LBFGS (`method='lbfgs'`), which needs no such matrix.",
    )
    corrections = 3 if min(height, width) > _NARROW else 1
    return Form("columns" if columns else "rows", corrections=corrections)


def direct_costs(hinges: Hinges) -> tuple[float, float]:
    """Count an iteration's operations by columns and by rows, at the rate of a matrix product.

    A Cholesky runs at about half of that rate, and most of the column form's product at twice.
    """
    height, width = float(len(hinges.signs) + hinges.factors.offsets[-1]), float(hinges.n_features)
    by_columns = 0.7 * height * width**2 + 2 * width**3 / 3
    gram = 0 if sparse.issparse(hinges.slopes) else height**2 * width / 10
    return by_columns, 2 * height**3 / 3 + _WEIGHING * height**2 + gram


def _stiffness(hinges: Hinges) -> float:
    squares = column_squares(hinges.slopes).sum() + column_squares(hinges.factors.rows).sum()
    return float(squares / len(hinges.signs) / hinges.relative_lam)
