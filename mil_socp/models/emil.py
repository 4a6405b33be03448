"""The eMIL objective."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.data.factors import Factors
from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import InputError
from mil_socp.models.columns import ColumnMoments, column_moments
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.hyperplane import Slope, check_normal
from mil_socp.models.losses import terms_of
from mil_socp.models.smoothing import smoothed_loss
from mil_socp.models.supervised import SupervisedBags
from mil_socp.support.checks import (
    check_number,
)
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Matrix


class EMIL(SupervisedBags):
    """F(w, b) = Σ ω_i max(0, 1 − y_i f_i) + (λ/2)‖w‖², with f_i = ‖A_i w‖ + q_i·w + b (Eq. 6).

    Parameters
    ----------
    ellipsoids : Ellipsoids
    y : array of shape (n_bags,)
        +1 or −1.
    lam : float
        λ, above zero.
    weights : array of shape (n_bags,), optional
        ω, zero or more. One by default.
    """

    def __init__(
        self,
        ellipsoids: Ellipsoids,
        y: Any,
        *,
        lam: float = 1.0,
        weights: ArrayLike | None = None,
    ) -> None:
        if not isinstance(ellipsoids, Ellipsoids):
            raise InputError("EMIL takes Ellipsoids: pass Ellipsoids.from_bags(bags).")
        super().__init__((len(ellipsoids), ellipsoids.n_features), y, lam, weights)
        self.ellipsoids, self.terms = ellipsoids, terms_of(self.loss, self.y)

    @property
    def largest_product(self) -> float:
        """About how many operations the largest BLAS call of a fit takes."""
        rows = self.ellipsoids.factors.rows
        return float(rows.size * min(rows.shape))

    def scores(self, w: ArrayLike, b: float) -> Array:
        """Return f_i (Eq. 5), of shape (n_bags,). Its sign is the prediction."""
        return self.ellipsoids.scores(w, b)

    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""
        return self.loss_of(self.scores(w, b))

    def loss_of(self, scores: Array) -> float:
        """Return the weighted loss of these scores, of shape (n_bags,)."""
        return float(self.weights[self.terms.owners] @ self.loss.value(self.terms.excess(scores)))

    def signed_distances(self, w: ArrayLike, b: float) -> Array:
        """Return f_i / ‖w‖ (Eq. 4), of shape (n_bags,)."""
        scores, length = self.scores(w, b), np.linalg.norm(np.asarray(w))
        if length == 0:
            raise InputError("w is zero, so there is no hyperplane to measure a distance from.")
        return scores / length

    def witnesses(self, w: ArrayLike) -> Matrix:
        """Return each ellipsoid's farthest point along `w`, of shape (n_bags, n_features)."""
        return self.ellipsoids.witnesses(w)

    def smoothed(self, w: ArrayLike, b: float, delta: float) -> Slope:
        """Return F with the hinge's corner rounded over a width `delta`, and its gradient (§3.3).

        Returns
        -------
        Slope
            With `value`, and the derivatives `w` of shape (n_features,) and `b`.
        """
        w = check_normal(w, self.n_features)
        loss = smoothed_loss(
            self.ellipsoids, self.y, self.weights, w, b, check_number("delta", delta), self.loss
        )
        return loss.with_ridge(self.lam, w)

    @cached_property
    def columns(self) -> ColumnMoments:
        """Each feature's mean and variance."""
        return column_moments(self.ellipsoids)

    @cached_property
    def negative_factors(self) -> Factors:
        """The factors with the positive bags' emptied, which every tight step shares."""
        factors = self.ellipsoids.factors
        heights = np.where(self.y < 0, factors.heights, 0)
        require_memory(
            8 * factors.rows.size * heights.sum() / max(factors.offsets[-1], 1),
            "A CCCP step",
            "Use LBFGS, which reads the factors in place.",
        )
        return Factors(factors.take(np.flatnonzero(self.y < 0)).rows, offsets_of(heights))
