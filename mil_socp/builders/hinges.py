"""The arrays of the one convex problem behind every eMIL step, and its duality certificate."""

from dataclasses import dataclass, replace

import numpy as np

from mil_socp.conic.residuals import Certificate, Residuals
from mil_socp.data.factors import Factors
from mil_socp.data.segments import scale_rows
from mil_socp.models.losses import Hinge, Loss, has_corner, is_built_in
from mil_socp.models.own_terms import OwnTerms
from mil_socp.models.poolings import SoftMax, TopK
from mil_socp.models.scores import Pooling, pooled
from mil_socp.support.types import Array, Indices, Matrix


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
        Where the parts are the user's own, what the standard form says of this point.
    """

    w: Array
    b: float
    a: Array
    u: Array
    residuals: Residuals | None = None
    bound: float = -np.inf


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
    factors : Factors
        A, one for each term; a term with no norm has a factor of no rows.
    linear : ndarray of shape (n_features,)
        c.
    linear_bias, constant : float
        c₀ and the constant.
    loss : Loss
        Its ρ stands in place of max(0, ·).
    pooling : Pooling or None
        Stands in place of the norm.
    own : OwnTerms or None
        The user's penalty and constraints.
    """

    lam: float
    weights: Array
    levels: Array
    slopes: Matrix
    signs: Array
    factors: Factors
    linear: Array
    linear_bias: float = 0.0
    constant: float = 0.0
    loss: Loss = Hinge()  # noqa: RUF009
    pooling: Pooling | None = None
    own: OwnTerms | None = None

    @property
    def n_features(self) -> int:
        """The length of w."""
        return len(self.linear)

    @property
    def caps(self) -> Array:
        """The largest multiplier of each term."""
        return self.weights * np.where(self.weights > 0, self.loss.steepest, 0)

    @property
    def is_plain(self) -> bool:
        """Whether it is just the problem above, with hinges and norms."""
        return has_corner(self.loss) and self.pooling is None and self.own is None

    @property
    def own_part(self) -> str | None:
        """The first part that is the user's own, or None if the dual is known in closed form."""
        if self.own:
            return "penalty" if self.own.constraints is None else "constraints"
        if not is_built_in(self.loss):
            return "loss"
        return None if self.pooling is None or type(self.pooling) in (TopK, SoftMax) else "pooling"

    def take(self, terms: Indices) -> "Hinges":
        """Return the problem with only these terms, which are in ascending order."""
        if len(terms) == len(self.signs):
            return self
        return replace(
            self,
            weights=self.weights[terms],
            levels=self.levels[terms],
            slopes=self.slopes[terms],
            signs=self.signs[terms],
            factors=self.factors.take(terms),
        )

    def violations(self, w: Array, b: float) -> Array:
        """Return the argument of each hinge."""
        return (
            self.levels
            + self.slopes @ w
            + self.signs * b
            + pooled(self.pooling, self.factors, w)[0]
        )

    def value(self, w: Array, b: float) -> float:
        """Return the objective at (w, b)."""
        loss = self.weights @ self.loss.value(self.violations(w, b))
        linear = self.linear @ w + self.linear_bias * b + self.constant
        own = self.own.value(w, b) if self.own else 0.0
        return float(0.5 * self.lam * (w @ w) + linear + loss + own)

    def feasible_duals(self, a: Array, u: Array) -> tuple[Array, Array]:
        """Move rough multipliers into 0 ≤ a ≤ ω, c₀ + e·a = 0, and ‖u_i‖ ≤ a_i or its like."""
        clipped = np.clip(a, 0, self.caps)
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
        if self.pooling is not None:
            if isinstance(self.pooling, TopK | SoftMax) and len(u):
                shares = self.pooling.feasible_shares(self._shares(a, u), self._filled_offsets)
                u = restored[self.factors.owners] * shares
            return restored, u
        reach = np.maximum(self.factors.norms(u), clipped)
        shrink = np.divide(restored, reach, out=np.zeros_like(reach), where=reach > 0)
        return restored, u * shrink[self.factors.owners]

    def dual_parts(self, a: Array, u: Array) -> tuple[float, Array]:
        """Return the dual objective without the ridge's part, and the loss's slope by w."""
        value = self.constant + a @ self.levels
        if not has_corner(self.loss):
            value -= self.weights @ self.loss.conjugate(a / np.maximum(self.weights, 1e-300))
        if isinstance(self.pooling, SoftMax) and len(u):
            entropies = self.pooling.conjugate(self._shares(a, u), self._filled_offsets)
            value -= a[self.factors.heights > 0] @ entropies
        return float(value), self.linear + a @ self.slopes + u @ self.factors.rows

    def dual_value(self, a: Array, u: Array) -> float:
        """Return the dual objective, which is a lower bound where (a, u) is feasible."""
        value, pull = self.dual_parts(a, u)
        return float(value - (pull @ pull) / (2 * self.lam))

    def certify(self, point: HingePoint) -> Certificate:
        """Bound the optimum from both sides."""
        value = self.value(point.w, point.b)
        if self.own_part is None:
            return Certificate(value, self.dual_value(*self.feasible_duals(point.a, point.u)))
        seen, breach = point.residuals, self.own.breach(point.w, point.b) if self.own else 0.0
        primal, dual = (max(seen.primal, breach), seen.dual) if seen else (breach, np.inf)
        return Certificate(value, point.bound, primal, dual, feasible=not breach)

    @property
    def _filled_offsets(self) -> Indices:
        return np.unique(self.factors.offsets)

    def _shares(self, a: Array, u: Array) -> Array:
        return u / np.maximum(a, 1e-200)[self.factors.owners]

    def smoothed_point(self, w: Array, b: float, delta: float) -> HingePoint:
        """Return (w, b) with the multipliers that it has if the corners are rounded by `delta`."""
        a = self.weights * self.loss.smoothed(self.violations(w, b), delta)[1]
        u = a[self.factors.owners] * pooled(self.pooling, self.factors, w)[1]
        return HingePoint(w, b, a, u)


def svm_hinges(
    points: Matrix, y: Array, weights: Array, lam: float, factors: Factors | None = None
) -> Hinges:
    """Return (λ/2)‖w‖² + Σ ω_i max(0, 1 − y_i (x_i·w + b) + ‖A_i w‖): with no A, the plain SVM."""
    return Hinges(
        lam=lam,
        weights=weights,
        levels=np.ones(len(y)),
        slopes=scale_rows(points, -y),
        signs=-y,
        factors=Factors.empty(points) if factors is None else factors,
        linear=np.zeros(points.shape[1]),
    )
