"""The arrays of the convex problem behind every eMIL step: its scaling and its certificate."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from scipy import sparse

from mil_socp.conic.summary import Certificate, Residuals
from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, dense, owners_of, scale_columns, scale_rows
from mil_socp.models.cox import CoxDatafit
from mil_socp.models.losses import Hinge, Loss
from mil_socp.models.parts import Needs, Part
from mil_socp.models.penalties import Penalties
from mil_socp.models.poolings import Pooling, SoftMax, TopK
from mil_socp.models.scores import reach_of
from mil_socp.support.types import Array, Indices, Matrix

_LOSSES = ("hinge", "epsilon", "logistic", "squared")
_CLOSED_DUAL = Needs(loss=_LOSSES, pooling=("top-k", "soft-max"), penalty=("l1",))
# A slope this small beside its terms is rounding.
_LEVEL = 1e-9
# Centring a constant column leaves rounding of about this size, relative to the constant.
_CENTRING_ERROR = 1e-13
# The native solver damps each step in a free column by a ridge, this many times below the others'.
_FREER = 100
# A row this many times longer than the median must not set the origin for the rest.
_OUTLIER = 100


@dataclass(frozen=True, eq=False)
class HingePoint:
    """A primal and dual solution of `Hinges`.

    Attributes
    ----------
    w : ndarray of shape (n_features,)
    b : float
    a : ndarray of shape (n_terms,)
        The multiplier of each hinge, between 0 and its weight.
    u : ndarray of shape (n_factor_rows,)
        The stacked multipliers of the norms, with ‖u_i‖ ≤ a_i; or a_i times the instances' shares.
    residuals : Residuals or None
    bound : float
        Where the dual has no closed form, what the standard form says of this point.
    constraint_duals : tuple
        The `dual_value` of each of the user's constraints.
    """

    w: Array
    b: float
    a: Array
    u: Array
    residuals: Residuals | None = None
    bound: float = -np.inf
    constraint_duals: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Hinges:
    """Minimise (λ/2)‖w‖² + c·w + c₀b + constant + Σ ω_i max(0, h_i + g_i·w + e_i b + ‖A_i w‖).

    Attributes
    ----------
    lam : float
    weights : ndarray of shape (n_terms,)
        ω, zero or more.
    levels : ndarray of shape (n_terms,)
        h.
    slopes : ndarray or csr_array of shape (n_terms, n_features)
        g.
    signs : ndarray of shape (n_terms,)
        e, each +1 or −1.
    factors : Bags
        A, one for each term; a term with no norm has a factor of no rows.
    linear : ndarray of shape (n_features,)
        c.
    linear_bias, constant : float
        c₀ and the constant.
    loss : Loss
        Its ρ stands in place of max(0, ·).
    pooling : Pooling or None
        Stands in place of the norm.
    penalty : Penalties
        What is added to the ridge, with any constraints, and the `free` columns that none reach.
    scale : float
        The size of a typical loss, for each unit of weight.
    cox : CoxDatafit or None
        The part of it that rises with the scores stands in place of the sum.
    """

    lam: float
    weights: Array
    levels: Array
    slopes: Matrix
    signs: Array
    factors: Bags
    linear: Array
    linear_bias: float = 0.0
    constant: float = 0.0
    loss: Loss = field(default_factory=Hinge)
    pooling: Pooling | None = None
    penalty: Penalties = field(default_factory=Penalties)
    scale: float = 1.0
    cox: CoxDatafit | None = None

    @property
    def n_features(self) -> int:
        """The length of w."""
        return len(self.linear)

    @property
    def caps(self) -> Array:
        """The largest multiplier of each term."""
        return self.weights * np.where(self.weights > 0, self.loss.steepest, 0)

    @property
    def relative_lam(self) -> float:
        """λ, or else the 1-norm's like, where a typical score, loss and weight are all one."""
        unit, size = self.penalty.unit, self.scale * float(self.weights.mean())
        return self.lam * unit**2 / size or (self.penalty.l1 * unit / size) ** 2

    @property
    def parts(self) -> tuple[Part, ...]:
        """The loss, any pooling, and the penalties beside the ridge."""
        return (self.loss, *([self.pooling] if self.pooling else []), *self.penalty)

    @property
    def has_closed_dual(self) -> bool:
        """Whether the multipliers of the terms are enough to bound the optimum."""
        return _CLOSED_DUAL.allows(self.parts)

    def violations(self, w: Array, b: float) -> Array:
        """Return the argument of each hinge."""
        reach = reach_of(self.pooling, self.factors, w)
        return self.levels + self.slopes @ w + self.signs * b + reach

    def value(self, w: Array, b: float) -> float:
        """Return the objective at (w, b)."""
        excess, cox, reached = self.violations(w, b), self.cox, self.penalty.penalised(w)
        if cox:
            loss = cox.value(excess) + cox.event_weights @ excess
        else:
            loss = self.weights @ self.loss.value(excess)
        linear = self.linear @ w + self.linear_bias * b + self.constant
        return float(self.lam / 2 * (reached @ reached) + linear + loss + self.penalty.value(w, b))

    def feasible_duals(self, a: Array, u: Array) -> tuple[Array, Array]:
        """Move rough multipliers into 0 ≤ a ≤ ω, c₀ + e·a = 0, and ‖u_i‖ ≤ a_i or its like."""
        clipped = np.minimum(np.maximum(a, 0), self.caps)
        excess = self.linear_bias + self.signs @ clipped
        # Lowering the heavy side in proportion keeps zeros at zero. The light side rises only
        # if that is not enough, which needs c₀ ≠ 0.
        heavy = self.signs * excess > 0
        held = clipped[heavy].sum()
        restored = clipped.copy()
        restored[heavy] *= max(0.0, 1 - abs(excess) / held) if held > 0 else 0.0
        if abs(excess) > held:
            room = np.where(heavy, 0, self.weights - clipped)
            if room.any():
                restored += room * min(1.0, (abs(excess) - held) / room.sum())
        shares, owners = u, self.factors.owners
        if self.pooling is None:
            shares = u / np.maximum(self.factors.norms(u), np.maximum(clipped, 1e-200))[owners]
        elif len(u) and self.pooling.kind != "own":
            shares = cast("TopK | SoftMax", self.pooling).feasible_shares(*self._shares(a, u))
        if self.penalty.free.size:
            restored = self._without_free_slope(restored, shares)
        return restored, restored[owners] * shares

    def _without_free_slope(self, a: Array, shares: Array) -> Array:
        """Move `a`, each by its room, until the loss is level along b and the free columns."""
        free = self.penalty.free
        Z = (self.slopes + self.factors.combine(shares))[:, free]
        Z = np.column_stack([dense(Z), self.signs])
        sizes, linear = np.abs(Z).max(axis=0) + 1e-300, [*self.linear[free], self.linear_bias]
        for _ in range(3):
            roots = np.sqrt(np.minimum(a, self.caps - a))
            move = np.linalg.lstsq((Z / sizes).T * roots, (linear + a @ Z) / sizes, rcond=None)[0]
            a = np.clip(a - roots * move, 0, self.caps)
        return a

    def dual_parts(self, a: Array, u: Array) -> tuple[float, Array]:
        """Return the dual objective without the ridge's part, and the loss's slope by w."""
        value, pull = self.constant + a @ self.levels, self.linear + a @ self.slopes
        pull += u @ self.factors.rows
        if self.loss.kind not in _LOSSES or (self.pooling and self.pooling.kind == "own"):
            return -np.inf, pull
        if not self.loss.has_corner:
            value -= self.weights @ self.loss.conjugate(a / np.maximum(self.weights, 1e-300))
        if self.pooling and len(u):
            entropies = cast("TopK | SoftMax", self.pooling).conjugate(*self._shares(a, u))
            value -= a[self.factors.sizes > 0] @ entropies
        return float(value), pull

    def dual_value(self, a: Array, u: Array) -> float:
        """Return the dual objective, which is a lower bound where (a, u) is feasible."""
        (value, pull), free = self.dual_parts(a, u), self.penalty.free
        if not (self.penalty or free.size) and self.lam:
            return value - float(pull @ pull) / (2 * self.lam)
        if any(abs(pull[j]) > _LEVEL * a.sum() * abs(self.slopes[:, [j]]).max() for j in free):
            return -np.inf
        if self.lam == 0:
            # The 1-norm alone gives a finite bound only where it outweighs the slope.
            steepest = np.abs(self.penalty.penalised(pull)).max()
            shrink = self.penalty.l1 / max(steepest, self.penalty.l1)
            value, pull = self.dual_parts(shrink * a, shrink * u)
        return value + self.penalty.least_with(pull, self.lam)

    def certify(self, point: HingePoint) -> Certificate:
        """Bound the optimum from both sides."""
        value = self.value(point.w, point.b)
        if self.has_closed_dual:
            return Certificate(value, self.dual_value(*self.feasible_duals(point.a, point.u)))
        seen, breach = point.residuals, self.penalty.breach(point.w, point.b)
        primal, dual = (max(seen.primal, breach), seen.dual) if seen else (breach, np.inf)
        return Certificate(value, point.bound, primal, dual, feasible=not breach)

    def _shares(self, a: Array, u: Array) -> tuple[Array, Indices]:
        """Return the instances' shares, and the offsets of the terms that have any."""
        return u / np.maximum(a, 1e-200)[self.factors.owners], np.unique(self.factors.offsets)


def svm_hinges(
    points: Matrix, y: Array, weights: Array, lam: float, factors: Bags | None = None
) -> Hinges:
    """Return (λ/2)‖w‖² + Σ ω_i max(0, 1 − y_i (x_i·w + b) + ‖A_i w‖): with no A, the plain SVM."""
    return Hinges(
        lam=lam,
        weights=weights,
        levels=np.ones(len(y)),
        slopes=scale_rows(points, -y),
        signs=-y,
        factors=Bags.empty(points) if factors is None else factors,
        linear=np.zeros(points.shape[1]),
    )


@dataclass(frozen=True, eq=False)
class Conditioning:
    """The change of data x ↦ (x − origin)[columns] / scales, which w and b absorb exactly.

    Attributes
    ----------
    origin : ndarray of shape (n_features,)
        For sparse data, which centring would fill, it is zero but in the free columns.
    columns : ndarray of int
        Those that vary. The others have w = 0 at the optimum.
    scales : ndarray or 1
        The changed problem's penalty is (λ/2)‖w / scales‖².
    """

    origin: Array
    columns: Indices
    scales: Array | float = 1.0

    @classmethod
    def of(cls, hinges: Hinges, *, rescale: bool = False) -> "Conditioning":
        """Choose the change for these data. `rescale` brings every column to size."""
        count, free = len(hinges.signs), hinges.penalty.free
        origin = np.zeros(hinges.n_features)
        if not sparse.issparse(hinges.slopes):
            shares = usual_shares(hinges.slopes, hinges.lam)
            origin = (shares * hinges.signs) @ hinges.slopes / shares.sum()
        elif free.size:
            origin[free] = hinges.signs @ hinges.slopes[:, free] / count
        squares = _squares(hinges, origin) + column_squares(hinges.factors.rows)
        varies = squares > count * (_CENTRING_ERROR * origin) ** 2
        # Solvers need a variable, even where no column varies.
        columns = np.flatnonzero(varies) if varies.any() else np.arange(1)
        if rescale:
            # λ counts too, or a column of rounding noise would be blown up with its penalty.
            lam = hinges.relative_lam * hinges.penalty.penalised(np.ones(len(origin)))
            sizes = np.sqrt((squares + lam)[columns] / count)
            return cls(origin, columns, np.where(sizes > 0, sizes, 1.0))
        if not varies[free].any():
            return cls(origin, columns)
        wanted = _FREER * max(_FREER * hinges.relative_lam, hinges.penalty.penalised(squares).max())
        scales = np.where(np.isin(columns, free), np.sqrt(squares[columns] / wanted), 1.0)
        return cls(origin, columns, scales)

    def suits(self, hinges: Hinges) -> bool:
        """Tell whether a problem with the same factors varies only in the columns kept."""
        if len(self.columns) == len(self.origin):
            return True
        noise = len(hinges.signs) * (_CENTRING_ERROR * self.origin) ** 2
        varies = _squares(hinges, self.origin) > noise
        return bool(varies.sum() == varies[self.columns].sum())

    def apply(self, hinges: Hinges, factors: Bags | None = None) -> Hinges:
        """Return the changed problem. Pass `factors` where they have been changed already."""
        if factors is None:
            factors = Bags(self._restrict(hinges.factors.rows), hinges.factors.offsets)
        linear = (hinges.linear - hinges.linear_bias * self.origin)[self.columns] / self.scales
        if (penalty := hinges.penalty).free.size:
            penalty = replace(penalty, free=np.flatnonzero(np.isin(self.columns, penalty.free)))
        slopes = self._restrict(_centred(hinges, self.origin))
        return replace(hinges, slopes=slopes, factors=factors, linear=linear, penalty=penalty)

    def forward(self, point: HingePoint) -> HingePoint:
        """Express a point of the given problem in the changed one."""
        b = point.b + float(self.origin @ point.w)
        return HingePoint(point.w[self.columns] * self.scales, b, point.a, point.u)

    def restore(self, point: HingePoint) -> HingePoint:
        """Express a point of the changed problem in the given one."""
        w = np.zeros(len(self.origin))
        w[self.columns] = point.w / self.scales
        return replace(point, w=w, b=point.b - float(self.origin @ w))

    def _restrict(self, matrix: Matrix) -> Matrix:
        if len(self.columns) < len(self.origin):
            dense = not sparse.issparse(matrix)
            matrix = matrix.take(self.columns, axis=1) if dense else matrix[:, self.columns]
        return scale_columns(matrix, 1 / np.array(self.scales)) if np.ndim(self.scales) else matrix


def usual_shares(rows: Matrix, lam: float) -> Array:
    """Return 1 for each row, but for an outlier the share of its squared length that is usual."""
    if sparse.issparse(rows):
        squares = np.bincount(owners_of(rows.indptr), rows.data**2, rows.shape[0]).astype(float)
    else:
        squares = np.einsum("ij,ij->i", rows, rows)
    squares = squares + max(lam, 1e-300)
    median = np.partition(squares, len(squares) // 2)[len(squares) // 2]
    return np.minimum(_OUTLIER**2 * median / squares, 1.0)


def _centred(hinges: Hinges, origin: Array) -> Matrix:
    if sparse.issparse(hinges.slopes):
        if not hinges.penalty.free.size:
            return hinges.slopes
        return hinges.slopes - sparse.csr_array(hinges.signs[:, None]) @ sparse.csr_array([origin])
    # A second temporary of this size would cost more than the arithmetic.
    shifts = hinges.signs[:, None] * origin
    return np.subtract(hinges.slopes, shifts, out=shifts)


def _squares(hinges: Hinges, origin: Array) -> Array:
    linear = hinges.linear - hinges.linear_bias * origin
    return column_squares(_centred(hinges, origin)) + linear**2 / len(hinges.signs)
