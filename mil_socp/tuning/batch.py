"""Many eMIL objectives on the same bags, evaluated together: one matrix product serves them all."""

from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, summing_matrix
from mil_socp.support.types import Array

# A search only ranks settings, and single precision doubles its speed.
PRECISION: Any = np.float32


class BagMoments:
    """Eq. 5 from instance scores: a bag's score is their mean plus κ standard deviations."""

    def __init__(self, bags: Bags) -> None:
        self.sizes = bags.sizes
        self.summing = summing_matrix(bags.offsets, np.ones(bags.offsets[-1], dtype=PRECISION))
        self.counts = self.sizes[:, None].astype(PRECISION)
        self.freedom = np.maximum(self.counts - 1, 1)

    def moments(self, scores: Array) -> tuple[Array, Array, Array]:
        """Return each bag's mean and radius, and each instance's deviation, column by column."""
        means = self.summing @ scores / self.counts
        deviations = scores - self.spread(means)
        return means, np.sqrt(self.summing @ np.square(deviations) / self.freedom), deviations

    def spread(self, values: Array) -> Array:
        """Copy each bag's row to its instances."""
        return np.repeat(values, self.sizes, axis=0)

    def __call__(self, scores: Array, kappa: float | Array) -> Array:
        """Turn (n_instances, k) scores into (n_bags, k)."""
        means, radii, _ = self.moments(scores)
        return means + kappa * radii


class EMILBatch:
    """Smoothed eMIL objectives that differ in their bag weights, each divided by its total weight.

    A batch of points has shape (n_features + 1, k). Its last row holds the scores at the mean
    instance, which unlike b are nearly independent of w. The columns must be of moderate size.

    Parameters
    ----------
    bags : Bags
    y : ndarray of shape (n_bags,)
        ±1.
    weights : ndarray of shape (n_bags, k)
        A bag of weight zero has no effect on that objective, which is how a fold leaves it out.
    delta : float
        The width of the hinge's rounded corner.
    """

    def __init__(self, bags: Bags, y: Array, weights: Array, delta: float) -> None:
        rows, count = bags.instances, bags.instances.shape[0]
        self.means = (np.full(count, 1 / count) @ rows).astype(PRECISION)
        self.variances = np.maximum(column_squares(rows) / count - self.means**2, 0)
        self._rows = rows.astype(PRECISION, copy=False)
        self._columns = self._rows.T.tocsr() if sparse.issparse(rows) else self._rows.T
        self._moments = BagMoments(bags)
        self._y = y[:, None].astype(PRECISION)
        self._weights = (weights / weights.sum(axis=0)).astype(PRECISION)
        self._delta = delta

    def intercepts(self, points: Array) -> Array:
        """Return b for each point."""
        return points[-1] - self.means @ points[:-1]

    def scores(self, points: Array, kappas: Array) -> Array:
        """Return f_i of shape (n_bags, k), for the bags that have no weight too."""
        return self._moments(self._rows @ points[:-1], kappas) + self.intercepts(points)

    def smoothed(self, points: Array, kappas: Array, ridge: float) -> tuple[Array, Array]:
        """Return the k values and their gradients. `ridge` is λ over the total weight."""
        w, bags = points[:-1], self._moments
        means, radii, slopes = bags.moments(self._rows @ w)
        shortfalls = 1 - self._y * (means + kappas * radii + self.intercepts(points))
        rounded = np.clip(shortfalls, 0, self._delta)
        rates = rounded * self._weights / self._delta
        pulls = -self._y * rates
        # Where a radius is zero its deviations are too, which gives the zero subgradient.
        slopes *= bags.spread(pulls * kappas / (bags.freedom * np.maximum(radii, 1e-20)))
        slopes += bags.spread(pulls / bags.counts)
        gradients = points * ridge
        gradients[-1] = pulls.sum(axis=0)
        gradients[:-1] += self._columns @ slopes
        gradients[:-1] -= np.outer(self.means, gradients[-1])
        loss = (rates * (shortfalls - 0.5 * rounded)).sum(axis=0)
        return loss + 0.5 * ridge * np.einsum("ij,ij->j", w, w), gradients
