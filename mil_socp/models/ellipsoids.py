"""The two scores of bags: ellipsoids, with their rules for κ, and pooled instances."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import chdtri

from mil_socp.data.bags import Bags, BagsLike, as_bags
from mil_socp.data.factors import as_finite_matrix, covariance_factors, factor_covariance
from mil_socp.data.segments import (
    column_squares,
    dense,
    means_by_segment,
    offsets_of,
    scale_rows,
    stack_rows,
)
from mil_socp.exceptions import InputError
from mil_socp.models.poolings import Pooling, PoolingLike, Spread, as_pooling
from mil_socp.models.scores import Score, images_of
from mil_socp.streaming.parts import factor_stream
from mil_socp.streaming.store import open_store
from mil_socp.support.checks import check_count, check_number, check_share, check_weights, is_word
from mil_socp.support.types import Array, Indices, Mask, Matrix

Kappa: TypeAlias = ArrayLike | Callable[[Matrix], float]
_ENTRIES_AT_ONCE = 2**18
# From this many numbers on, a pass over the instances outweighs all else that a descent does.
_LARGE = 4_000_000


class Ellipsoids(Score):
    """The sets {q_i + A_iᵀu : ‖u‖ ≤ 1}, one for each bag. A_iᵀA_i is κ_i² times the covariance.

    Make them with `from_bags`, `from_moments`, `from_stream` or `open`.

    Attributes
    ----------
    centres : ndarray or csr_array of shape (n_bags, n_features)
        q.
    factors : Bags
        ``factors[i]`` is A_i, of shape (height_i, n_features). A bag of one has height zero.
    """

    def __init__(self, centres: Matrix, factors: Bags) -> None:
        self.centres, self.linear, self.factors = centres, centres, factors

    @classmethod
    def from_bags(cls, bags: BagsLike, *, kappa: Kappa = 1.0) -> "Ellipsoids":
        """Take each bag's mean and covariance (Eq. 8), without forming the covariance.

        Parameters
        ----------
        bags : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array
            Sparse bags stay sparse.
        kappa : float, array of shape (n_bags,), or function of a bag
            The reach in standard deviations. See `GaussianKappa` and `ChebyshevKappa`.
        """
        stacked = as_bags(bags)
        factors = covariance_factors(stacked, kappa_of_each(kappa, stacked))
        return cls(means_by_segment(stacked.rows, stacked.offsets), factors)

    @classmethod
    def from_moments(
        cls,
        centres: Matrix,
        covariances: Matrix = None,
        *,
        factors: Matrix = None,
        kappa: ArrayLike = 1.0,
    ) -> "Ellipsoids":
        """Make ellipsoids from known means and covariances.

        Parameters
        ----------
        centres : array or sparse matrix of shape (n_bags, d)
        covariances : array of shape (n_bags, d, d), or (n_bags, d) for diagonal ones, optional
            Symmetric and positive semidefinite, of any rank.
        factors : list of (height_i, d) arrays or sparse matrices, optional
            In place of `covariances`: each covariance is ``factor.T @ factor``.
        kappa : float or array of shape (n_bags,)
        """
        centres = as_finite_matrix(centres, "centres")
        count, width = centres.shape
        if (covariances is None) == (factors is None):
            raise InputError("Give either covariances or factors.")
        given = list(covariances if factors is None else factors)
        if len(given) != count or not count:
            raise InputError(f"There are {count} centres, but {len(given)} covariances or factors.")
        blocks = [
            factor_covariance(block, bag, width)
            if factors is None
            else as_finite_matrix(block, f"The factor of bag {bag}", width)
            for bag, block in enumerate(given)
        ]
        rows = stack_rows(blocks)
        if sparse.issparse(rows) or sparse.issparse(centres):
            rows, centres = sparse.csr_array(rows), sparse.csr_array(centres)
        offsets = offsets_of([block.shape[0] for block in blocks])
        return cls(centres, Bags(rows, offsets)).inflated(kappa)

    @classmethod
    def from_stream(
        cls,
        bags: Iterable[Matrix],
        *,
        kappa: Kappa = 1.0,
        directory: str | PathLike[str] | None = None,
    ) -> "Ellipsoids":
        """Take bags as they come, and keep only their centres and factors.

        The working memory is a few megabytes, or a few copies of the largest bag. For the rows of
        a long table, see `stream_bags`.

        Parameters
        ----------
        bags : iterable of (n_i, d) arrays, sparse matrices or DataFrames
            It is read once. Errors name a bag by its place in it, from 0.
        kappa : float, array of shape (n_bags,), or function of a bag
        directory : path, optional
            Write the factors there, in a new folder named ``ellipsoids``, and map them from disk
            instead of holding them in memory. `open` maps them again later. Nothing is ever
            replaced, and a build that fails leaves nothing behind.

        Raises
        ------
        MemoryLimitError
            If there is no `directory`, and the factors outgrow the memory.
        """
        return cls(*factor_stream(bags, kappa, directory))

    @classmethod
    def open(cls, directory: str | PathLike[str]) -> "Ellipsoids":
        """Map, read-only, the ellipsoids that `from_stream` or `stream_bags` wrote.

        Parameters
        ----------
        directory : path
            The one that they were given.
        """
        return cls(*open_store(directory))

    def take(self, which: Indices | Mask) -> "Ellipsoids":
        """Return the ellipsoids at these positions, or under this mask."""
        which = np.arange(len(self))[which]
        return Ellipsoids(self.centres[which], self.factors.take(which))

    def inflated(self, kappa: ArrayLike) -> "Ellipsoids":
        """Return the ellipsoids with κ multiplied by a number, or by one a bag."""
        rows = scale_rows(self.factors.rows, _check_kappa(kappa, len(self))[self.factors.owners])
        return Ellipsoids(self.centres, Bags(rows, self.factors.offsets))


def kappa_of_each(kappa: Kappa, bags: Bags) -> Array:
    """Return one κ for each bag."""
    return _check_kappa([kappa(bag) for bag in bags] if callable(kappa) else kappa, len(bags))


def _check_kappa(kappa: ArrayLike, count: int) -> Array:
    if np.ndim(kappa) == 0:
        check_number("kappa", kappa, allow_zero=True)
    return check_weights(kappa, count, "bag", name="kappa")


@dataclass(frozen=True)
class GaussianKappa:
    """κ = sqrt(χ²_dof(1 − α)): the ellipsoid covers 1 − α of a Gaussian (§2.3).

    Pass it as `kappa=`.

    Parameters
    ----------
    alpha : float
        The mass left outside, between 0 and 1.
    dof : int, optional
        By default the dimension that each bag can span, min(n_i − 1, d).
    """

    alpha: float
    dof: int | None = None

    def __post_init__(self) -> None:
        check_share("alpha", self.alpha)
        if self.dof is not None:
            check_count("dof", self.dof)

    def __call__(self, bag: Matrix) -> float:
        """Return κ for a bag of shape (n_i, d)."""
        dof = self.dof or max(min(bag.shape[0] - 1, bag.shape[1]), 1)
        return math.sqrt(chdtri(dof, self.alpha))


@dataclass(frozen=True)
class ChebyshevKappa:
    """κ = sqrt((1 − α)/α): at most α of any distribution lies beyond a tangent plane (§2.4).

    Pass it as `kappa=`.

    Parameters
    ----------
    alpha : float
        Between 0 and 1. A half gives κ = 1.
    """

    alpha: float

    def __post_init__(self) -> None:
        check_share("alpha", self.alpha)

    def __call__(self, bag: Matrix = None) -> float:
        """Return κ, which is the same for every bag."""
        return math.sqrt((1 - self.alpha) / self.alpha)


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

    def scatter(self, weights: Array, stride: int = 1) -> Array:
        """Return Σ weights_i Cov_i, from one instance in `stride`. No weight is negative."""
        # Adding up the products of shorter runs would take as long as making them.
        parts = self._deviations(weights * stride, stride, least=4 * self.n_features)
        return sum((part.T @ part for part in parts), np.zeros((self.n_features, self.n_features)))

    def _deviations(self, weights: Array, stride: int = 1, least: int = 1) -> Iterator[Array]:
        """Yield runs of instances less their bag's mean, scaled to give weights_i Cov_i."""
        rows, owners = self.factors.rows, self.factors.owners
        scales = np.sqrt(weights / self.bags.sizes).astype(rows.dtype)
        centres = self.centres.astype(rows.dtype)
        height = max(_ENTRIES_AT_ONCE // self.n_features, least)
        for start in range(0, len(owners), height * stride):
            part, own = rows[run := slice(start, start + height * stride, stride)], owners[run]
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
    if not is_word(pooling, "ellipsoid"):
        return PooledBags(bags, as_pooling(pooling, cast("float", kappa)))
    bags = as_bags(bags)
    rows, factor_bytes = bags.rows, 8 * np.minimum(bags.sizes - 1, bags.n_features).sum()
    shrinks = not sparse.issparse(rows) and 4 * factor_bytes < rows.dtype.itemsize * rows.shape[0]
    if steps or rows.size < _LARGE or shrinks:
        return Ellipsoids.from_bags(bags, kappa=kappa)
    return PooledBags(bags, Spread(kappa_of_each(kappa, bags)))
