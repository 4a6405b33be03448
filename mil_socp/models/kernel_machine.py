"""The solution of MKL and CKL, and the loss that it is judged by."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import entr, rel_entr

from mil_socp.models.cox import CoxDatafit
from mil_socp.models.losses import Entrywise, Loss
from mil_socp.models.parts import Datafit
from mil_socp.support.types import Array, Indices, Mask

# An equality of the dual holds if it fails by this share of its terms' sizes.
_BALANCED = 1e-11
_MOST_PROJECTIONS = 20
# A loss of the user's own is taken over the excesses within this many typical scores of zero.
_REACH = 1e3


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelMachine:
    """Kernel weights and an SVM: f_m(x) = σ_m Σ_i α_i y_i K_m(x_i, x), and the score is Σ f_m + b.

    Attributes
    ----------
    sigma : ndarray of shape (n_kernels,)
    alpha : ndarray of shape (n_samples,)
        For numeric targets it has either sign, and y_i is left out of f_m.
    b : float
    leaf_sigma : ndarray of shape (n_leaves,) or None
        Where groups overlap, how each σ_m is shared among the kernel's copies. None is evenly.
    covariate_coef : ndarray of shape (n_covariates,)
        γ. The covariates z add z·γ to the score.
    """

    sigma: Array
    alpha: Array
    b: float
    leaf_sigma: Array | None = None
    covariate_coef: Array = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, eq=False)
class Risk(Entrywise):
    """The datafit times C, with its part of the dual. Its weights are the caps Cω.

    The dual needs β = α·`signs` to be orthogonal to the `free` columns: ones, and the covariates.
    """

    loss: Loss
    C: float
    free: Array

    @property
    def counted(self) -> Mask:
        """The samples that the loss depends on."""
        return self.weights > 0

    @cached_property
    def signs(self) -> Array:
        """What turns α into the coefficients β: the labels, or ones for numeric targets."""
        return np.ones(len(self.y)) if self.loss.regression else self.y

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The least and the largest α of each sample."""
        caps, slopes = self.weights[self.terms.owners], self.loss.steepest
        if self.loss.kind == "own":
            far = np.full(len(caps), _REACH * self.unit)
            with np.errstate(all="ignore"):
                slopes = np.fmin((self.loss.value(2 * far) - self.loss.value(far)) / far, np.inf)
        *above, below = (caps * np.where(caps > 0, slopes, 0)).reshape(-1, len(self.y))
        return -above[0] if above else 0 * self.weights, below

    @cached_property
    def dual_levels(self) -> Array:
        """The terms' levels, for centred targets. As Σβ = 0, that only saves rounding error."""
        centred = self.residuals if self.loss.regression else self.y
        return Entrywise(self.loss, centred, self.weights).terms.levels

    def take(self, rows: Indices) -> Self:
        """Return the loss of some samples."""
        return replace(self, y=self.y[rows], weights=self.weights[rows], free=self.free[rows])

    def multipliers(self, alpha: Array) -> Array:
        """Return the multiplier of each term. Of a number's two terms, one has none."""
        return np.concatenate([-alpha, alpha]).clip(min=0) if self.loss.regression else alpha

    def is_balanced(self, alpha: Array) -> bool:
        """Tell whether β is orthogonal to the covariates."""
        beta, covariates = alpha * self.signs, self.free.T[1:]
        return all(abs(beta @ z) <= _BALANCED * abs(beta) @ abs(z) for z in covariates)

    def dual_value(self, alpha: Array) -> float:
        """Return the dual objective at a feasible α, but for the penalty's part."""
        a, caps = self.multipliers(alpha), self.weights[self.terms.owners]
        slopes = np.divide(a, caps, out=np.zeros(len(a)), where=caps > 0)
        conjugate = self._conjugate if self.loss.kind == "own" else self.loss.conjugate
        return float(a @ self.dual_levels - caps @ conjugate(slopes.clip(max=self.loss.steepest)))

    def feasible(self, alpha: Array) -> Array:
        """Move rough multipliers within their limits and to balance, keeping zeros at zero."""
        (low, high), free, signs = self.limits, self.free, self.signs
        alpha = alpha.clip(low, high)
        for _ in range(_MOST_PROJECTIONS):
            # Those between their limits can give way at no first-order cost, so they go first.
            room = np.minimum(abs(alpha), np.minimum(alpha - low, high - alpha))
            if not self.is_balanced(alpha):
                shift = np.linalg.lstsq(free.T * room @ free, alpha * signs @ free, rcond=None)[0]
                alpha = (alpha - signs * room * (free @ shift)).clip(low, high)
            excess = float(signs @ alpha)
            heavy = signs * alpha * excess > 0
            room = (room if room @ heavy >= abs(excess) else abs(alpha)) * heavy
            alpha = alpha - np.sign(alpha) * room * min(abs(excess) / float(room.sum() or 1), 1)
            if self.is_balanced(alpha):
                break
        return alpha

    def _conjugate(self, slopes: Array) -> Array:
        """Return the largest a·m − ρ(m), which is concave in m, from ever finer grids."""
        best, steps = np.zeros(len(slopes)), np.linspace(-1, 1, 17)[:, None]
        for width in _REACH * self.unit / 8.0 ** np.arange(12):
            excess = best + width * steps
            with np.errstate(all="ignore"):
                gains = slopes * excess - self.loss.value(excess)
            best = excess[gains.argmax(axis=0), np.arange(len(best))]
        return gains.max(axis=0)


class CoxRisk(CoxDatafit, Risk):
    """The same for Cox's loss, whose α is each weighted event less its expectation."""

    is_entrywise, unit, best_bias = False, 1.0, Datafit.best_bias

    @property
    def counted(self) -> Mask:
        """The samples at risk at some event."""
        return np.bincount(self.risk_sets.members, minlength=len(self.y)) > 0

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The least and the largest α of each sample."""
        return np.where(self.counted, -np.inf, 0), self.event_weights

    def value(self, scores: Array) -> float:
        """Return C times the loss under the weights ω, which the caps raise by a constant."""
        return Datafit.value(self, scores) - np.log(self.C) * self.event_weights.sum()

    def surplus(self, alpha: Array) -> Array:
        """Return what each risk set but the largest expects beyond its events: −Σα over it."""
        sets = self.risk_sets
        return -np.cumsum(alpha[sets.members])[sets.ends[:-1]]

    def dual_value(self, alpha: Array) -> float:
        """Return the dual objective but for the penalty's part, or −inf outside its domain."""
        surplus, events = np.append(self.surplus(alpha), 0), self.risk_sets.events
        if surplus.min() < -_BALANCED * events.sum():
            return -np.inf
        surplus, expected = surplus.clip(min=0), (self.event_weights - alpha).clip(min=0)
        of_sets = (entr(surplus) - entr(surplus + events)).sum() - np.log(self.C) * events.sum()
        return float(of_sets - rel_entr(expected, self.weights).sum())
