"""Diverse density: positive bags have an instance near one point, and negative bags have none."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import argmax_by_segment
from mil_socp.support.types import Array, Indices, Matrix

# A negative instance at the very concept would cost infinitely much.
_NEAREST = 1e-12


@dataclass(frozen=True, eq=False)
class Concept:
    """The distance q(x) = Σ_k scales_k² (x_k − point_k)². An instance is positive with exp(−q).

    Attributes
    ----------
    point, scales : ndarray of shape (n_features,)
    """

    point: Array
    scales: Array

    def distances(self, rows: Matrix) -> Array:
        """Return each row's q."""
        squares = self.scales**2
        if sparse.issparse(rows):
            shift = rows.power(2) @ squares - 2 * (rows @ (squares * self.point))
            return np.maximum(shift + squares @ self.point**2, _NEAREST)
        return np.maximum(np.square(rows - self.point) @ squares, _NEAREST)

    def log_odds(self, rows: Matrix) -> Array:
        """Return each row's log-odds of being positive."""
        distances = self.distances(rows)
        return -distances - np.log(-np.expm1(-distances))


@dataclass(frozen=True, eq=False)
class DiverseDensity:
    """Minus the log-likelihood, Σ₊ ω q − Σ₋ ω log(1 − exp(−q)), at each bag's nearest instance."""

    bags: Bags
    y: Array
    weights: Array

    def objective(self, concept: Concept) -> float:
        """Return the objective."""
        return self._loss(concept.distances(self.bags.rows[self.nearest(concept)]))[0]

    def nearest(self, concept: Concept) -> Indices:
        """Return the row of each bag's nearest instance."""
        return argmax_by_segment(-concept.distances(self.bags.rows), self.bags.offsets)

    def held(self, flat: Array, rows: Matrix, squares: Matrix) -> tuple[float, Array]:
        """Return the objective and its gradient, with one of `rows` held for each bag.

        `flat` is the point and then the scales, and `squares` the squares of the rows' entries.
        """
        point, scales = flat.reshape(2, -1)
        metric = scales * scales
        pulled = metric * point
        distances = squares @ metric - 2 * (rows @ pulled) + pulled @ point
        value, slopes = self._loss(np.maximum(distances, _NEAREST))
        moment = slopes @ rows
        offset = slopes.sum() * point - moment
        spread = slopes @ squares + point * (offset - moment)
        return value, 2 * np.concatenate([metric * offset, scales * spread])

    def _loss(self, distances: Array) -> tuple[float, Array]:
        misses, positive = -np.expm1(-distances), self.y > 0
        value = self.weights @ np.where(positive, distances, -np.log(misses))
        return float(value), self.weights * np.where(positive, 1.0, 1 - 1 / misses)
