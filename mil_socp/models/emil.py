"""The eMIL objective."""

import copy
from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit

from mil_socp.data.bags import Bags
from mil_socp.data.covariates import check_constant
from mil_socp.data.segments import dense, offsets_of, scale_rows
from mil_socp.exceptions import InputError
from mil_socp.models.covariates import check_covariates
from mil_socp.models.ellipsoids import Ellipsoids, PooledBags
from mil_socp.models.hyperplane import (
    ColumnMoments,
    Hyperplane,
    Slope,
    SupervisedBags,
    check_normal,
)
from mil_socp.models.parts import Part, require
from mil_socp.models.poolings import Pooling
from mil_socp.models.scores import Score, column_moments
from mil_socp.support.checks import check_number
from mil_socp.support.resources import fits_in_memory, require_memory
from mil_socp.support.types import Array, Matrix

# So many instances for each column give the covariances to within a fifth. Those of so few
# columns cost no more than a descent, and need no sample.
_ROWS_A_COLUMN, _FEW_COLUMNS = 200, 128
_WIDEST_SCATTER = 2048


class EMIL(SupervisedBags):
    """F(w, b) = Σ ω_i loss(f_i, y_i) + (λ/2)‖w‖², with your own penalty and constraints if any.

    With ellipsoids and the hinge, f_i = ‖A_i w‖ + q_i·w + b and F is Eq. 6.

    Parameters
    ----------
    bags : Ellipsoids or PooledBags
        The bags, and how they are scored.
    y : array of shape (n_bags,)
        +1 or −1; or any numbers, under a loss for regression. Under "cox" it has a row for each
        bag: the event, 0 or 1, and the time.
    lam : float
        λ, above zero.
    weights : array of shape (n_bags,), optional
        ω, zero or more. One by default.
    loss : {"hinge", "logistic", "squared", "epsilon", "cox"}, function or Loss
        A function takes cvxpy's margins y·f if it never rises, and otherwise the residuals y − f.
    constraints : function of cvxpy's (w, b), optional
        Returns a list of convex constraints, which every subproblem then has.
    penalty : function of cvxpy's (w, b), optional
        Returns a convex expression, which is added to the objective. With one, `lam` may be zero.
    l1 : float
        Adds l1·‖w‖₁ to the objective. With it, `lam` may be zero.
    bounds : (low, high), optional
        Bounds on w. Each is a number, an array of shape (n_features,), or None.
    covariates : list of int, or dict from names to int
        Columns that are constant within each bag. Neither λ, `l1` nor a bound that is one number
        reaches their weights.

    Attributes
    ----------
    score : Ellipsoids or PooledBags
    """

    def _keep(self, bags: Score) -> tuple[int, int]:
        needs = "Ellipsoids: pass Ellipsoids.from_bags(bags), or PooledBags(bags, pooling)"
        self.score = require(bags, Score, "EMIL", needs)
        return len(bags), bags.n_features

    def _check_covariates(self, named: Mapping[Any, int]) -> None:
        """A column that is constant within bags adds its term after the pooling, as b does."""
        pooling, Z = self.score.pooling, dense(self.score.centres[:, self.free])
        if pooling and not pooling.follows_shifts:
            raise InputError("`covariates` need a `pooling` that rises by c when every score does.")
        if isinstance(self.score, PooledBags):
            check_constant(self.score.bags, named)
        else:
            spreads = np.sqrt(self.score.variances_within()[self.free] / len(Z))
            for name in compress(named, spreads > 1e-6 * np.abs(Z).max(axis=0)):
                raise InputError(f"Of the `covariates`, {name!r} varies within a bag.")
        check_covariates(Z, self.datafit, list(named))

    @property
    def parts(self) -> tuple[Part, ...]:
        """What loops and backends check their needs against."""
        return (*super().parts, *filter(None, [self.score.pooling]))

    def as_ridge(self) -> "EMIL":
        """Return the nearest model that L-BFGS can descend, on which starts are compared."""
        return self.changed(extra=self.extra.without("own"))

    def on_centres(self) -> "EMIL":
        """Return `as_ridge` with each bag shrunk to its centre, which makes it convex."""
        points = Ellipsoids(self.score.centres, Bags.empty(self.score.centres))
        return self.as_ridge().changed(score=points, columns=column_moments(points), scatters=None)

    def repooled(self, pooling: Pooling) -> "EMIL":
        """Return `as_ridge` on the same instances, uncopied, under any pooling but the mean."""
        score = copy.copy(self.score)
        vars(score).pop("for_steps", None)
        score.pooling = pooling
        return self.as_ridge().changed(score=score, columns=self.columns, scatters=self.scatters)

    @property
    def is_convex(self) -> bool:
        """Whether the pooling makes F convex, so that one solve minimises it."""
        return self.score.is_linear

    @property
    def largest_product(self) -> float:
        """About how many operations the largest BLAS call of a fit takes."""
        rows = self.score.factors.rows
        return float(rows.size * min(rows.shape))

    def scores(self, w: ArrayLike, b: float) -> Array:
        """Return f_i (Eq. 5), of shape (n_bags,). Its sign is the prediction."""
        return self.score.scores(w, b)

    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""
        return self.datafit.value(self.scores(w, b))

    def signed_distances(self, w: ArrayLike, b: float) -> Array:
        """Return f_i / ‖w‖ (Eq. 4), of shape (n_bags,)."""
        scores, length = self.scores(w, b), np.linalg.norm(np.asarray(w))
        if length == 0:
            raise InputError("w is zero, so there is no hyperplane to measure a distance from.")
        return scores / length

    def witnesses(self, w: ArrayLike) -> Matrix:
        """Return each f_i's slope, or farthest point along `w`, of shape (n_bags, n_features)."""
        return self.score.witnesses(w)

    def smoothed(self, w: ArrayLike, b: float, delta: float) -> Slope:
        """Return F, less `l1` and your terms, with corners rounded over a width `delta` (§3.3).

        Returns
        -------
        Slope
            With `value`, and the derivatives `w` of shape (n_features,) and `b`.
        """
        w = check_normal(w, self.n_features)
        loss = self.score.smoothed(self.datafit, w, b, check_number("delta", delta))
        value, gradient = self.penalty.smoothed(w)
        return Slope(loss.value + value, loss.w + gradient, loss.b)

    @cached_property
    def columns(self) -> ColumnMoments:
        """Each feature's mean and variance."""
        if self.score.is_large and self.scatters:
            # The covariances are needed anyway, and their diagonal saves a pass.
            return column_moments(self.score, np.add(*self.scatters).diagonal() * len(self.y) / 2)
        return column_moments(self.score)

    @property
    def stride(self) -> int:
        """Of wide and tall data, the `scatters` take one instance in so many."""
        rows, width = int(self.score.factors.offsets[-1]), self.n_features
        return max(min(rows // (_ROWS_A_COLUMN * width), width // _FEW_COLUMNS), 1)

    @cached_property
    def scatters(self) -> tuple[Array, Array] | None:
        """What `find_scatters` gives for a sample of the instances."""
        return self.find_scatters(self.stride)

    def find_scatters(self, stride: int) -> tuple[Array, Array] | None:
        """Return the mean covariance of the bags with high targets, and with low ones.

        None unless the bags are pooled, and have instances enough to estimate a matrix that fits.
        """
        score, width = self.score, self.n_features
        if not isinstance(score, PooledBags) or width > _WIDEST_SCATTER:
            return None
        pulls = self.weights * self.datafit.residuals
        if score.factors.offsets[-1] - len(score) < 10 * width or not pulls.max() > 0:
            return None
        pulls /= np.abs(pulls).sum() / 2
        return score.scatter(pulls.clip(0), stride), score.scatter((-pulls).clip(0), stride)

    @cached_property
    def rising_factors(self) -> Bags:
        """A factor for each term, empty where the loss falls with f. Tight steps share them."""
        owners, signs, _ = self.datafit.terms
        factors, rising = self.score.for_steps.factors, signs > 0
        heights = np.where(rising, factors.sizes[owners], 0)
        require_memory(
            8 * factors.rows.size * heights.sum() / max(factors.offsets[-1], 1),
            "A CCCP step",
            "Use LBFGS, which reads the factors in place.",
        )
        return Bags(factors.take(owners[rising]).rows, offsets_of(heights))


def log_evidence(model: EMIL, mode: Hyperplane) -> float:
    """Return log p(y), under the prior N(0, I/λ) on w and a flat one, of density 1, on b.

    The curvature is the Gauss–Newton part of the Hessian, since the whole may be indefinite. The
    answer is NaN under the user's own terms, or where that matrix does not fit in memory.
    """
    size = min(len(model.y), model.n_features)
    if model.extra or model.free.size or not fits_in_memory(32.0 * size**2):
        return np.nan
    scores = model.scores(mode.w, mode.b)
    roots = np.sqrt(model.weights * expit(scores) * expit(-scores))
    total, slopes = roots @ roots, scale_rows(model.witnesses(mode.w), roots)
    # Integrating b out takes the direction `along` out of the slopes.
    along = roots / np.sqrt(total)
    shared = along @ slopes
    if not sparse.issparse(slopes):
        slopes, shared = slopes - np.outer(along, shared), 0 * shared
    if len(along) < len(shared):
        half = np.outer(slopes @ shared - (shared @ shared) / 2 * along, along)
        gram = dense(slopes @ slopes.T) - half - half.T
    else:
        gram = dense(slopes.T @ slopes) - np.outer(shared, shared)
    volume = np.linalg.slogdet(np.eye(len(gram)) + gram / model.lam)[1] + np.log(total / 2 / np.pi)
    return float(-model.objective(mode.w, mode.b) - volume / 2)
