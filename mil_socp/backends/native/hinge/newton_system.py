"""The linear system of one interior-point iteration, its three forms, and the choice among them.

With M the slopes stacked on the factors, e the signs, and T the iteration's `Weighting`, it is

    dz = TᵀT (target + M dw + e db),    λ dw + Mᵀdz = −residual_w,    e·dz = −residual_b.
"""

import operator
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from mil_socp.backends.native.cholesky import cholesky
from mil_socp.backends.native.hinge.cones import Weighting
from mil_socp.builders.hinges import Hinges
from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, offsets_of, ranges, scale_rows, stack_rows
from mil_socp.support.memory import fits_in_memory, require_memory
from mil_socp.support.types import Array, Matrix

_GRAMS: WeakKeyDictionary[Bags, Array] = WeakKeyDictionary()


class Direction(NamedTuple):
    """A solution of the system."""

    w: Array
    b: float
    z: Array


class NewtonSystem(ABC):
    """One way to solve the system. Each iteration calls `factor` once, and then `solve`."""

    def __init__(self, hinges: Hinges) -> None:
        self.hinges = hinges
        self.count = len(hinges.signs)
        self.matrix = stack_rows([hinges.slopes, hinges.factors.rows])
        self.transposed = self.matrix.T.tocsr() if sparse.issparse(self.matrix) else self.matrix.T

    @abstractmethod
    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Prepare for this iteration's T and μ. Raises `LinAlgError` where that breaks down."""

    @abstractmethod
    def solve(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        """Solve the system."""


def images_of(hinges: Hinges, w: Array, b: float) -> Array:
    """Return M w + e b."""
    return np.concatenate([hinges.slopes @ w + b * hinges.signs, hinges.factors.rows @ w])


def gram_of_columns(matrix: Matrix) -> Array:
    """Return matrixᵀ matrix, dense and in Fortran order."""
    return (
        (matrix.T @ matrix).toarray(order="F") if sparse.issparse(matrix) else (matrix.T @ matrix).T
    )


def gram_of_rows(hinges: Hinges) -> Array:
    """Return M Mᵀ/λ. The factors' own block is made once for all the rounds that share them."""
    slopes, factors = hinges.slopes, hinges.factors
    if factors not in _GRAMS:
        _GRAMS[factors] = gram_of_columns(factors.rows.T)
    count, cross = slopes.shape[0], factors.rows @ slopes.T
    gram = np.empty((count + cross.shape[0],) * 2)
    gram[:count, :count], gram[count:, count:] = gram_of_columns(slopes.T), _GRAMS[factors].T
    gram[count:, :count] = cross.toarray() if sparse.issparse(cross) else cross
    gram[:count, count:] = gram[count:, :count].T
    gram /= hinges.lam
    return gram


def solve_cholesky(factor: Array, vector: Array) -> Array:
    """Solve L Lᵀ x = vector."""
    half = blas.dtrsv(factor, vector, lower=1)
    return blas.dtrsv(factor, half, lower=1, trans=1, overwrite_x=1)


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
            roots, tailed = np.sqrt(2 - factors.norms(weighting.axes) ** 2), factors.sizes > 0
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


class RowSystem(NewtonSystem):
    """Solves (I + T M MᵀTᵀ/λ) y − T e db = …, for dz = Tᵀy."""

    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Keep T, and T e."""
        self.weighting, self.border = weighting, np.zeros(self.matrix.shape[0])
        self.border[: self.count] = weighting.heads * self.hinges.signs

    def solve(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        """Solve for (y, db), and recover dz and dw."""
        lam = self.hinges.lam
        right = self.weighting.apply(target - self.matrix @ (residual_w / lam))
        y, b = self.solve_bordered(right, residual_b)
        z = self.weighting.apply_transposed(y)
        return Direction((residual_w + self.transposed @ z) / -lam, b, z)

    @abstractmethod
    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Return y and db that give `right`, with border·y = −residual_b."""


class ByRows(RowSystem):
    """M Mᵀ is formed once, so an iteration is one Cholesky whose order is the number of rows."""

    def __init__(self, hinges: Hinges) -> None:
        super().__init__(hinges)
        self._gram = gram_of_rows(hinges)

    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Weigh the Gram matrix on both sides, and factor it."""
        super().factor(weighting, barrier)
        self._factor = cholesky(self._assemble, lower=True)
        self._solved_border = solve_cholesky(self._factor, self.border)
        self._pivot = self.border @ self._solved_border

    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Eliminate db with the factor."""
        y = solve_cholesky(self._factor, right)
        b = float(-(residual_b + self.border @ y) / self._pivot)
        return y + b * self._solved_border, b

    def _assemble(self) -> Array:
        matrix = self.weighting.apply_in_place(self._gram.copy()).T.copy()
        self.weighting.apply_in_place(matrix).ravel()[:: len(matrix) + 1] += 1
        return matrix.T


# The residual lands in the slacks, each of which T brings to the size √μ.
_RESIDUAL_SHARE = 0.1
_MOST_STEPS = 2000
# Blocks are cut at this order, so that one huge bag cannot widen the whole band.
_LARGEST_BLOCK = 32


class ByIteration(RowSystem):
    """Never forms M Mᵀ. Only each term's own block is factored, as the preconditioner.

    Sparse instances overlap mostly within their bag, so those blocks hold most of the matrix.
    After `patience` steps in one solve it hands over to `ByRows` for good; None never does.
    """

    def __init__(self, hinges: Hinges, patience: int | None) -> None:
        super().__init__(hinges)
        self._patience = patience
        self._direct: ByRows | None = None
        self._terms = np.concatenate([np.arange(self.count), hinges.factors.owners])
        self._by_term = np.argsort(self._terms, kind="stable")
        self._places = np.argsort(self._by_term)
        # In order of term, a row is paired with itself and the earlier rows of its block.
        places = np.arange(len(self._terms))
        starts = offsets_of(hinges.factors.sizes + 1)[self._terms[self._by_term]]
        partners = (places - starts) % _LARGEST_BLOCK + 1
        later, earlier = np.repeat(places, partners), ranges(places + 1 - partners, partners)
        self._band_entries = (later - earlier, earlier)
        self._pairs = later, earlier = self._by_term[later], self._by_term[earlier]
        self._own = self.matrix[later].multiply(self.matrix[earlier]).sum(axis=1) / hinges.lam
        half = sparse.csr_array((self._own / (1 + (later == earlier)), self._pairs))
        self._own_gram = half + half.T

    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Factor the blocks, which form a narrow band once the rows are in order of term."""
        super().factor(weighting, barrier)
        if self._direct:
            return self._direct.factor(weighting, barrier)
        self._barrier = barrier
        band = np.zeros((self._band_entries[0].max() + 1, len(self._terms)), order="F")
        band[self._band_entries] = self._weighted_blocks(weighting)
        band[0] = (band[0] + 1) * (1 + 1e-14)
        self._band, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        if failed:
            raise np.linalg.LinAlgError("A term's block is not positive definite.")
        self._solved_border = self._solve_blocks(self.border)
        self._solved_border /= self.border @ self._solved_border

    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Run conjugate gradients within the plane border·y = −residual_b."""
        if self._direct:
            return self._direct.solve_bordered(right, residual_b)
        y, b = -residual_b * self._solved_border, 0.0
        residual = right - self._multiply(y)
        direction, earlier_energy = np.zeros_like(y), 1.0
        for _ in range(self._patience or _MOST_STEPS):
            # What lies along the border is db's to remove; the rest keeps y in the plane.
            shift = float(self._solved_border @ residual)
            b -= shift
            residual -= shift * self.border
            if np.abs(residual).max() <= _RESIDUAL_SHARE * np.sqrt(self._barrier):
                return y, b
            preconditioned = self._solve_blocks(residual)
            energy = float(preconditioned @ residual)
            direction = preconditioned + energy / earlier_energy * direction
            image = self._multiply(direction)
            length = energy / (direction @ image)
            y += length * direction
            residual -= length * image
            earlier_energy = energy
        if self._patience is None:
            return y, b
        self._direct = ByRows(self.hinges)
        self._direct.factor(self.weighting, self._barrier)
        return self._direct.solve_bordered(right, residual_b)

    def _weighted_blocks(self, weighting: Weighting) -> Array:
        """Return the paired entries of T G Tᵀ, where G is the blocks of M Mᵀ/λ.

        Row j of T is d_j times a unit vector, plus its entry of each mixer times a whole vector.
        """
        (later, earlier), zeros = self._pairs, np.zeros(self.count)
        diagonal = np.concatenate([weighting.heads, weighting.tails])
        mixers = np.block([[weighting.heads, 0 * weighting.axes], [zeros, -weighting.axes]])
        vectors = np.block([[zeros, weighting.shares], [zeros, weighting.axes * weighting.tails]])
        images = vectors @ self._own_gram
        entries = diagonal[later] * self._own * diagonal[earlier]
        for mixer, image in zip(mixers, images, strict=True):
            inner = [np.bincount(self._terms, image * vector)[self._terms] for vector in vectors]
            partner = diagonal * image + (mixers * inner).sum(axis=0) / 2
            entries += mixer[later] * partner[earlier] + partner[later] * mixer[earlier]
        return entries

    def _multiply(self, vector: Array) -> Array:
        pull = self.transposed @ self.weighting.apply_transposed(vector / self.hinges.lam)
        return vector + self.weighting.apply(self.matrix @ pull)

    def _solve_blocks(self, vector: Array) -> Array:
        return lapack.dpbtrs(self._band, vector[self._by_term], lower=1)[0][self._places]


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


def iteration_cost(hinges: Hinges) -> float:
    """Estimate the operations in one iteration of the cheaper direct form."""
    return min(_direct_costs(hinges))


def softening(hinges: Hinges) -> float:
    """Return the share of the weights that the row form can bear, where no other form will do."""
    by_columns, by_rows = _direct_costs(hinges)
    if (
        hinges.n_features <= _AFFORDABLE_WIDTH
        or by_columns <= by_rows
        or not _keeps_optimum(hinges)
    ):
        return 1.0
    return _STIFFEST / max(_stiffness(hinges), _STIFFEST)


def choose_form(hinges: Hinges) -> Form:
    """Return the form to use, or raise `MemoryLimitError` where none fits."""
    height, width = _shape(hinges)
    by_columns, by_rows = _direct_costs(hinges)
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
    return Form(
        "columns" if columns else "rows", corrections=3 if min(height, width) > _NARROW else 1
    )


def _keeps_optimum(hinges: Hinges) -> bool:
    """Tell whether lower weights leave the optimum of separable bags where it is."""
    return hinges.loss.has_corner and not hinges.linear_bias


def _shape(hinges: Hinges) -> tuple[int, int]:
    return len(hinges.signs) + int(hinges.factors.offsets[-1]), hinges.n_features


def _direct_costs(hinges: Hinges) -> tuple[float, float]:
    """Count operations at the rate of a product in double precision.

    A Cholesky runs at about half of that rate, and most of the column form's product at twice.
    """
    height, width = map(float, _shape(hinges))
    by_columns = 0.7 * height * width**2 + 2 * width**3 / 3
    gram = 0 if sparse.issparse(hinges.slopes) else height**2 * width / 10
    return by_columns, 2 * height**3 / 3 + _WEIGHING * height**2 + gram


def _stiffness(hinges: Hinges) -> float:
    squares = column_squares(hinges.slopes).sum() + column_squares(hinges.factors.rows).sum()
    return float(squares / len(hinges.signs) * hinges.weights.mean() / hinges.lam)
