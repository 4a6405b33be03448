"""The solution of MKL and CKL, and the loss that it is judged by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mil_socp.models.losses import Loss, Terms, best_bias, terms_of
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelMachine:
    """Kernel weights and an SVM: f_m(x) = σ_m Σ_i α_i y_i K_m(x_i, x), and the score is Σ f_m + b.

    Attributes
    ----------
    sigma : ndarray of shape (n_kernels,)
    alpha : ndarray of shape (n_samples,)
    b : float
    leaf_sigma : ndarray of shape (n_leaves,) or None
        Where groups overlap, how each σ_m is shared among the kernel's copies. None is evenly.
    """

    sigma: Array
    alpha: Array
    b: float
    leaf_sigma: Array | None = None


@dataclass(frozen=True, eq=False)
class Risk:
    """The loss of each sample's score, times its cap Cω, added up; and its part of the dual."""

    loss: Loss
    y: Array
    caps: Array

    @cached_property
    def terms(self) -> Terms:
        """The loss as a sum of terms."""
        return terms_of(self.loss, self.y)

    def value(self, scores: Array) -> float:
        """Return the weighted loss."""
        return float(self.caps[self.terms.owners] @ self.loss.value(self.terms.excess(scores)))

    def dual_value(self, alpha: Array) -> float:
        """Return the dual objective at a feasible α, but for the penalty's part."""
        return float(alpha @ self.terms.levels)

    def feasible(self, alpha: Array) -> Array:
        """Move rough multipliers into 0 ≤ α ≤ caps and y·α = 0, keeping zeros at zero."""
        alpha = np.clip(alpha, 0, self.caps)
        excess = self.y @ alpha
        heavy = self.y * excess > 0
        # Those between their bounds can give way at no first-order cost, so they go first.
        room = np.where(heavy, np.minimum(alpha, self.caps - alpha), 0)
        if room.sum() < abs(excess):
            room = np.where(heavy, alpha, 0)
        return alpha - room * min(abs(excess) / room.sum(), 1) if room.any() else alpha

    def best_bias(self, scores: Array) -> float:
        """Return the b with the least loss for scores + b; of a whole interval, the middle."""
        return best_bias(self.loss, self.terms, self.caps, scores)
