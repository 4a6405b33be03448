"""The arrays of the one convex problem behind every eMIL step, and its duality certificate."""

from dataclasses import dataclass, replace

import numpy as np

from mil_socp.conic.residuals import Certificate
from mil_socp.data.factors import Factors
from mil_socp.data.segments import scale_rows
from mil_socp.models.losses import Hinge, Loss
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
        The stacked multipliers of the norms, with ‖u_i‖ ≤ a_i.
    """

    w: Array
    b: float
    a: Array
    u: Array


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

    @property
    def n_features(self) -> int:
        """The length of w."""
        return len(self.linear)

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
        return float(0.5 * self.lam * (w @ w) + linear + loss)

    def feasible_duals(self, a: Array, u: Array) -> tuple[Array, Array]:
        """Move rough multipliers into 0 ≤ a ≤ ω, ‖u_i‖ ≤ a_i and c₀ + e·a = 0."""
        clipped = np.clip(a, 0, self.weights)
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
        reach = np.maximum(self.factors.norms(u), clipped)
        shrink = np.divide(restored, reach, out=np.zeros_like(reach), where=reach > 0)
        return restored, u * shrink[self.factors.owners]

    def dual_value(self, a: Array, u: Array) -> float:
        """Return the dual objective, which is a lower bound where (a, u) is feasible."""
        pull = self.linear + a @ self.slopes + u @ self.factors.rows
        return float(self.constant + a @ self.levels - (pull @ pull) / (2 * self.lam))

    def certify(self, point: HingePoint) -> Certificate:
        """Bound the optimum from both sides."""
        bound = self.dual_value(*self.feasible_duals(point.a, point.u))
        return Certificate(self.value(point.w, point.b), bound)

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
