"""Bags that are scored by pooling their instances' scores."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags, BagsLike, as_bags
from mil_socp.data.segments import column_squares, dense, means_by_segment
from mil_socp.models.ellipsoids import Ellipsoids, Kappa, kappa_of_each
from mil_socp.models.poolings import Pooling, PoolingLike, Spread, as_pooling
from mil_socp.models.scores import Score, images_of
from mil_socp.support.types import Array

_ENTRIES_AT_ONCE = 2**18
# From this many numbers on, a pass over the instances outweighs all else that a descent does.
_LARGE = 4_000_000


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

    def __init__(self, bags: BagsLike, pooling: PoolingLike) -> None:
        self.bags, self.pooling = as_bags(bags), as_pooling(pooling)
        self.centres = means_by_segment(self.bags.rows, self.bags.offsets).astype(float)
        self.is_linear = self.pooling.kind == "mean"
        self.linear = self.centres * float(self.is_linear)
        self.factors = Bags.empty(self.centres) if self.is_linear else self.bags
        self.is_large = bool(self.factors.rows.size >= _LARGE)

    @cached_property
    def for_steps(self) -> Score:
        """The same scores in the form that a convex step takes: cones, in double precision."""
        if self.pooling.kind == "ellipsoid":
            return Ellipsoids.from_bags(self.bags, kappa=vars(self.pooling)["kappa"])
        precise = copy.copy(self)
        precise.factors = Bags(self.factors.rows.astype(float, copy=False), self.factors.offsets)
        return precise

    def variances_within(self) -> Array:
        """Return each column's variance within a bag, summed over the bags."""
        rows = self.factors.rows
        if sparse.issparse(rows):
            squares = (1 / self.bags.sizes)[self.factors.owners] @ rows.power(2)
            return np.maximum(squares - column_squares(self.centres), 0)
        parts = self._deviations(np.ones(len(self)))
        return sum((column_squares(part) for part in parts), np.zeros(self.n_features))

    def scatter(self, weights: Array) -> Array:
        """Return Σ weights_i Cov_i, of shape (n_features, n_features). No weight is negative."""
        parts = self._deviations(weights)
        return sum((part.T @ part for part in parts), np.zeros((self.n_features, self.n_features)))

    def _deviations(self, weights: Array) -> Iterator[Array]:
        """Yield runs of instances less their bag's mean, scaled to give weights_i Cov_i."""
        rows, owners = self.factors.rows, self.factors.owners
        scales = np.sqrt(weights / self.bags.sizes).astype(rows.dtype)
        centres, height = self.centres.astype(rows.dtype), _ENTRIES_AT_ONCE // self.n_features + 1
        for start in range(0, len(owners), height):
            part, own = rows[start : start + height], owners[start : start + height]
            if (kept := scales[own] > 0).any():
                part, own = (part, own) if kept.all() else (part[kept], own[kept])
                # Within one bag, a single centre serves every row.
                part = dense(part) - dense(centres[own[:1] if own[0] == own[-1] else own])
                yield np.multiply(part, scales[own, None], out=part)

    def scatter_times(self, weights: Array, vector: Array) -> Array:
        """Return Σ weights_i Cov_i times `vector`."""
        factors = self.factors
        deviations = images_of(factors.rows, vector) - (self.centres @ vector)[factors.owners]
        pulls = (weights / self.bags.sizes)[factors.owners] * deviations
        return pulls.astype(factors.rows.dtype) @ factors.rows


def bag_score(
    bags: BagsLike, pooling: PoolingLike, kappa: Kappa = 1.0, *, steps: bool = True
) -> Score:
    """Return the ellipsoids, or the pooled bags, that an estimator's settings mean.

    Without convex `steps`, large ellipsoids stay as instances unless their factors are far smaller.
    """
    if not (isinstance(pooling, str) and pooling == "ellipsoid"):
        return PooledBags(bags, as_pooling(pooling, cast("float", kappa)))
    bags = as_bags(bags)
    rows, factor_bytes = bags.rows, 8 * np.minimum(bags.sizes - 1, bags.n_features).sum()
    shrinks = not sparse.issparse(rows) and 4 * factor_bytes < rows.dtype.itemsize * rows.shape[0]
    if steps or rows.size < _LARGE or shrinks:
        return Ellipsoids.from_bags(bags, kappa=kappa)
    return PooledBags(bags, Spread(kappa_of_each(kappa, bags)))
