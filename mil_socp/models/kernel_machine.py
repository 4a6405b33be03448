"""The solution of MKL and CKL, and the loss that it is judged by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mil_socp.models.losses import Entrywise
from mil_socp.support.types import Array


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
    """

    sigma: Array
    alpha: Array
    b: float
    leaf_sigma: Array | None = None


class Risk(Entrywise):
    """The datafit whose weights are the caps Cω, with its part of the dual."""

    @property
    def caps(self) -> Array:
        """The weights, which bound |α| where the loss's slope is at most one."""
        return self.weights

    @cached_property
    def signs(self) -> Array:
        """What turns α into the coefficients β: the labels, or ones for numeric targets."""
        return np.ones(len(self.y)) if self.loss.regression else self.y

    @cached_property
    def limits(self) -> Array:
        """The largest |α| of each sample."""
        return self.caps * np.where(self.caps > 0, self.loss.steepest, 0)

    @cached_property
    def dual_levels(self) -> Array:
        """The terms' levels, for centred targets. As Σβ = 0, that only saves rounding error."""
        centred = self.residuals if self.loss.regression else self.y
        return Entrywise(self.loss, centred, self.caps).terms.levels

    def multipliers(self, alpha: Array) -> Array:
        """Return the multiplier of each term. Of a number's two terms, one has none."""
        return np.concatenate([-alpha, alpha]).clip(min=0) if self.loss.regression else alpha

    def dual_value(self, alpha: Array) -> float:
        """Return the dual objective at a feasible α, but for the penalty's part."""
        a, caps = self.multipliers(alpha), self.caps[self.terms.owners]
        slopes = np.divide(a, caps, out=np.zeros(len(a)), where=caps > 0)
        conjugates = self.loss.conjugate(np.minimum(slopes, self.loss.steepest))
        return float(a @ self.dual_levels - caps @ conjugates)

    def clip(self, alpha: Array) -> Array:
        """Move α within its bounds."""
        return np.clip(alpha, -self.limits if self.loss.regression else 0, self.limits)

    def feasible(self, alpha: Array) -> Array:
        """Move rough multipliers within their bounds and to Σβ = 0, keeping zeros at zero."""
        alpha = self.clip(alpha)
        excess, sizes = self.signs @ alpha, np.abs(alpha)
        heavy = self.signs * alpha * excess > 0
        # Those between their bounds can give way at no first-order cost, so they go first.
        room = np.where(heavy, np.minimum(sizes, self.limits - sizes), 0)
        if room.sum() < abs(excess):
            room = np.where(heavy, sizes, 0)
        share = min(abs(excess) / room.sum(), 1) if room.any() else 0
        return alpha - np.sign(alpha) * room * share
