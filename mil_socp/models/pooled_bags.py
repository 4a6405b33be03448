"""Bags that are scored by pooling their instances' scores."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mil_socp.data.bags import as_bags
from mil_socp.data.factors import Factors
from mil_socp.data.segments import column_squares, scale_rows, summing_matrix
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.hyperplane import check_normal
from mil_socp.models.poolings import Mean, PoolingLike, Spread, as_pooling
from mil_socp.models.scores import Pooling, Score, images_of
from mil_socp.support.types import Array, Matrix

_ENTRIES_AT_ONCE = 2**16


class PooledBags(Score):
    """Bags with the score f_i = pool(X_i w) + b. It stands wherever `Ellipsoids` does.

    Parameters
    ----------
    bags : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array
        Sparse bags stay sparse.
    pooling : {"mean", "max", "ellipsoid"}, TopK, SoftMax or Pooling

    Attributes
    ----------
    bags : Bags
        It indexes like a list of them.
    centres : ndarray or csr_array of shape (n_bags, n_features)
        The bags' means.
    """

    pooling: Pooling

    def __init__(self, bags: Any, pooling: PoolingLike) -> None:
        self.bags, self.pooling = as_bags(bags), as_pooling(pooling)
        instances, sizes = self.bags.instances, self.bags.sizes
        shares = np.repeat(1 / sizes, sizes).astype(instances.dtype)
        self.centres = (summing_matrix(self.bags.offsets, shares) @ instances).astype(float)
        self.factors = Factors(instances, self.bags.offsets)
        if self.is_linear:
            self.factors = Factors.empty(self.centres)

    @property
    def is_linear(self) -> bool:
        """Whether the score is the centre's, so that no instance need be read."""
        return isinstance(self.pooling, Mean)

    @cached_property
    def linear(self) -> Matrix:
        """The centres for the mean, and otherwise zeros."""
        return self.centres * float(self.is_linear)

    @cached_property
    def for_steps(self) -> Score:
        """The same scores in the form that a convex step takes: cones, in double precision."""
        if isinstance(self.pooling, Spread):
            return Ellipsoids.from_bags(self.bags, kappa=self.pooling.kappa)
        if self.factors.rows.dtype == np.float64:
            return self
        precise = copy.copy(self)
        precise.factors = Factors(self.factors.rows.astype(float), self.factors.offsets)
        return precise

    def shares(self, w: ArrayLike) -> list[Array]:
        """Return each instance's share of its bag's score: one array of shape (n_i,) a bag."""
        z = images_of(self.bags.instances, check_normal(w, self.n_features))
        return self.bags.split(self.pooling(z, self.bags.offsets)[1])

    def repooled(self, pooling: Pooling) -> "PooledBags":
        """Return the same instances, uncopied, under another pooling that is not the mean."""
        other = copy.copy(self)
        vars(other).pop("for_steps", None)
        other.pooling = pooling
        return other

    def variances_within(self) -> Array:
        """Return each column's variance within a bag, summed over the bags."""
        rows, owners = self.factors.rows, self.factors.owners
        shares = 1 / self.bags.sizes[owners]
        if sparse.issparse(rows):
            squares = column_squares(scale_rows(rows, np.sqrt(shares)))
            return np.maximum(squares - column_squares(self.centres), 0)
        total, height = np.zeros(self.n_features), max(_ENTRIES_AT_ONCE // self.n_features, 1)
        centres, shares = self.centres.astype(rows.dtype), shares.astype(rows.dtype)
        for start in range(0, len(rows), height):
            part = slice(start, start + height)
            total += shares[part] @ np.square(rows[part] - centres[owners[part]])
        return total

    def scatter_times(self, weights: Array, vector: Array) -> Array:
        """Return Σ weights_i Cov_i times `vector`."""
        factors = self.factors
        deviations = images_of(factors.rows, vector) - (self.centres @ vector)[factors.owners]
        return images_of(factors.rows.T, (weights / self.bags.sizes)[factors.owners] * deviations)


def bag_score(bags: Any, pooling: PoolingLike, kappa: Any = 1.0) -> Score:
    """Return the ellipsoids, or the pooled bags, that an estimator's settings mean."""
    if isinstance(pooling, str) and pooling == "ellipsoid":
        return Ellipsoids.from_bags(bags, kappa=kappa)
    return PooledBags(bags, as_pooling(pooling, kappa))
