"""A bag's score: f_i = g_i·w + pool(A_i w) + b, which is convex in w."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares
from mil_socp.models.hyperplane import ColumnMoments, Slope, check_normal
from mil_socp.models.parts import Datafit
from mil_socp.models.poolings import Pooling
from mil_socp.support.types import Array, Mask, Matrix

# A bag of this many numbers is worth a call of its own, so that others can be passed over.
_LARGE_BAG = 2**14
# Centring a constant column leaves rounding of about this size, relative to the constant.
_CENTRING_ERROR = 1e-12


def images_of(rows: Matrix, vector: Array) -> Array:
    """Return rows @ vector. Rows in single precision are read as they are, with no copy."""
    return (rows @ vector.astype(rows.dtype, copy=False)).astype(float, copy=False)


def pooled(pooling: Pooling | None, factors: Bags, w: Array) -> tuple[Array, Array]:
    """Return pool(A_i w) for each factor, and its slopes. None is the Euclidean norm."""
    images = images_of(factors.rows, w) if w.any() else np.zeros(factors.offsets[-1])
    return pool_images(pooling, images, factors)


def reach_of(pooling: Pooling | None, factors: Bags, w: Array) -> Array:
    """Return pool(A_i w) alone."""
    return pooled(pooling, factors, w)[0] if pooling else factors.norms(images_of(factors.rows, w))


def pool_images(pooling: Pooling | None, images: Array, factors: Bags) -> tuple[Array, Array]:
    """Return what `pooled` does, given the stacked A_i w."""
    if pooling is None:
        norms = factors.norms(images)
        return norms, images / np.where(norms > 0, norms, 1.0).repeat(factors.sizes)
    values, filled = np.zeros(len(factors)), np.flatnonzero(factors.sizes)
    if filled.size:
        values[filled], images = pooling(images, np.append(factors.offsets[filled], len(images)))
    return values, images


class Score:
    """The scores of many bags. A subclass gives the arrays.

    Attributes
    ----------
    centres : ndarray or csr_array of shape (n_bags, n_features)
    linear : ndarray or csr_array of shape (n_bags, n_features)
        g.
    factors : Bags
        A. One of no rows adds nothing to the score.
    pooling : Pooling or None
        None is the Euclidean norm.
    is_linear : bool
        Whether the pooling makes the score linear in w, so that no instance need be read.
    is_large : bool
        Whether the cost of a fit is that of its passes over the instances.
    """

    centres: Matrix
    linear: Matrix
    factors: Bags
    pooling: Pooling | None = None
    is_linear = is_large = False

    @property
    def for_steps(self) -> "Score":
        """The same scores in the form that a convex step takes."""
        return self

    def variances_within(self) -> Array:
        """Return each column's variance within a bag, summed over the bags."""
        return column_squares(self.factors.rows)

    def scatter_times(self, weights: Array, vector: Array) -> Array:
        """Return Σ weights_i Cov_i times `vector`."""
        return (weights[self.factors.owners] * (self.factors.rows @ vector)) @ self.factors.rows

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
        return reach_of(self.pooling, self.factors, w) + self.linear @ w + b

    def smoothed(self, datafit: Datafit, w: Array, b: float, delta: float) -> Slope:
        """Return the datafit of these scores with its corners rounded, and its gradient."""
        bags, (values, shares) = self.factors, pooled(self.pooling, self.factors, w)
        value, slopes = datafit.smoothed(values + self.linear @ w + b, delta)
        if sparse.issparse(rows := bags.rows) or rows.size < _LARGE_BAG * len(bags):
            gradient = (shares * slopes.repeat(bags.sizes)).astype(rows.dtype, copy=False) @ rows
        else:
            # Most bags lie beyond the margin, and have no slope.
            own = bags.split(shares.astype(rows.dtype, copy=False))
            gradient = sum(slopes[k] * (own[k] @ bags[k]) for k in np.flatnonzero(slopes).tolist())
        return Slope(float(value), gradient + slopes @ self.linear, float(slopes.sum()))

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


def column_moments(score: Score, within: Array | None = None) -> ColumnMoments:
    """Measure the columns over the bags, counting the spread within them too."""
    centres, count = score.centres, len(score)
    means = np.full(count, 1 / count) @ centres
    if sparse.issparse(centres):
        between = np.maximum(column_squares(centres) - count * means**2, 0)
    else:
        between = column_squares(centres - means)
    variances = (between + (score.variances_within() if within is None else within)) / count
    return ColumnMoments(means, variances * (variances > (_CENTRING_ERROR * means) ** 2))
