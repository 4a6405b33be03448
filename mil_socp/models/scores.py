"""A bag's score: f_i = g_i·w + pool(A_i w) + b, which is convex in w."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.data.factors import Factors
from mil_socp.models.hyperplane import check_normal
from mil_socp.support.types import Array, Indices, Mask, Matrix

if TYPE_CHECKING:
    import cvxpy as cp


@runtime_checkable
class Pooling(Protocol):
    """The protocol for a pooling: a convex function from a bag's instance scores to one number."""

    def __call__(self, z: Array, offsets: Indices) -> tuple[Array, Array]:
        """Pool stacked scores, of which bag i has ``z[offsets[i]:offsets[i + 1]]``.

        Returns
        -------
        values : ndarray of shape (n_bags,)
        shares : ndarray of shape (n_instances,)
            The slope of each bag's value by each of its scores.
        """

    def expression(self, z: cp.Expression) -> cp.Expression:
        """Pool each row of `z`, of shape (n_bags, size), in cvxpy."""


def images_of(rows: Matrix, vector: Array) -> Array:
    """Return rows @ vector. Rows in single precision are read as they are, with no copy."""
    return (rows @ vector.astype(rows.dtype, copy=False)).astype(float, copy=False)


def pooled(pooling: Pooling | None, factors: Factors, w: Array) -> tuple[Array, Array]:
    """Return pool(A_i w) for each factor, and its slopes. None is the Euclidean norm."""
    images = images_of(factors.rows, w)
    if pooling is None:
        norms = factors.norms(images)
        return norms, factors.directions(images, norms)
    values, filled = np.zeros(len(factors)), np.flatnonzero(factors.heights)
    if filled.size:
        values[filled], images = pooling(images, np.append(factors.offsets[filled], len(images)))
    return values, images


class Score(ABC):
    """The scores of many bags. A subclass gives the arrays.

    Attributes
    ----------
    centres : ndarray or csr_array of shape (n_bags, n_features)
    factors : Factors
        A. One of no rows adds nothing to the score.
    pooling : Pooling or None
        None is the Euclidean norm.
    """

    centres: Matrix
    factors: Factors
    pooling: Pooling | None = None

    @property
    @abstractmethod
    def linear(self) -> Matrix:
        """The rows g, of shape (n_bags, n_features)."""

    @property
    def is_linear(self) -> bool:
        """Whether the pooling makes the score linear in w."""
        return False

    @property
    def for_steps(self) -> Score:
        """The same scores in the form that a convex step takes."""
        return self

    @abstractmethod
    def variances_within(self) -> Array:
        """Return each column's variance within a bag, summed over the bags."""

    @abstractmethod
    def scatter_times(self, weights: Array, vector: Array) -> Array:
        """Return Σ weights_i Cov_i times `vector`."""

    @property
    def n_features(self) -> int:
        """The dimension d."""
        return int(self.centres.shape[1])

    def __len__(self) -> int:
        return int(self.centres.shape[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} bags, {self.n_features} features)"

    def scores(self, w: ArrayLike, b: float) -> Array:
        """Return f_i, of shape (n_bags,)."""
        w = check_normal(w, self.n_features)
        return pooled(self.pooling, self.factors, w)[0] + self.linear @ w + b

    def witnesses(self, w: ArrayLike) -> Matrix:
        """Return the slope of each f_i at `w`, of shape (n_bags, n_features).

        For an ellipsoid it is the farthest point along `w`, or the centre where ‖A_i w‖ = 0.
        """
        shares = pooled(self.pooling, self.factors, check_normal(w, self.n_features))[1]
        return self.linear + self.factors.combine(shares)

    def tangents(self, w: Array, chosen: Mask) -> tuple[Matrix, Array]:
        """Return p and c with f_i(v) ≥ p_i·v + c_i + b, equal at `w`, for the chosen bags.

        Each other bag has its row g and zero.
        """
        values, shares = pooled(self.pooling, self.factors, w)
        reach = self.factors.combine(shares * chosen[self.factors.owners])
        if self.pooling is None:
            return self.linear + reach, np.zeros(len(self))
        constants = np.where(chosen, values - reach @ w, 0)
        # A homogeneous pooling has none, and rounding must not make one round differ from the next.
        constants[np.abs(constants) <= 1e-10 * (abs(reach) @ np.abs(w))] = 0
        return self.linear + reach, constants
