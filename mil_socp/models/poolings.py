"""Poolings, from a bag's instance scores to its own."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TypeAlias, cast

import numpy as np

from mil_socp.data.segments import argmax_by_segment, owners_of
from mil_socp.exceptions import InputError
from mil_socp.models.expressions import ExpressionFunction, of_one_variable, values_and_slopes
from mil_socp.models.parts import Part
from mil_socp.support.checks import check_choice, check_number
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices

POOLINGS = ("ellipsoid", "mean", "max")
# Up to this k, finding the highest score k times is quicker than a sort.
_MOST_PASSES = 12
_EXAMPLE = "lambda z: (cp.max(z) + cp.mean(z)) / 2"
# Scores on which a user's pooling is tried: two rows far apart, and two close to the first.
_TRIALS = np.random.default_rng(0).normal(size=(4, 12)) * [[3], [3], [1e-3], [1e-3]]
_TRIALS[2:] += _TRIALS[0]
_TRIAL_OFFSETS = np.array([0, 3, 7, 12])


class Pooling(Part):
    """A convex function from a bag's instance scores to one number. Any object like it will do."""

    role = "pooling"

    @abstractmethod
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
        raise NotImplementedError

    @cached_property
    def follows_shifts(self) -> bool:
        """Whether it rises by c when every score does."""
        if self.kind != "own":
            return True
        low, high = (self(_TRIALS[0] + c, _TRIAL_OFFSETS)[0] for c in (-9, 9))
        return np.allclose(low + 18, high)


PoolingLike: TypeAlias = str | Pooling | ExpressionFunction


def _sums(values: Array, offsets: Indices) -> Array:
    return np.add.reduceat(values, offsets[:-1])


def _to_instances(values: Array, offsets: Indices) -> Array:
    return np.repeat(values, offsets[1:] - offsets[:-1])


@dataclass(frozen=True)
class Mean(Pooling):
    """The mean of a bag's scores, which makes the whole problem convex."""

    kind = "mean"

    def __call__(self, z: Array, offsets: Indices) -> tuple[Array, Array]:
        """Return each bag's value, and each instance's share."""
        sizes = np.diff(offsets)
        return _sums(z, offsets) / sizes, np.repeat(1 / sizes, sizes)


@dataclass(frozen=True, eq=False)
class Spread(Pooling):
    """The mean plus κ standard deviations: the ellipsoid's score, from the instances' own.

    `kappa` is a number, or one for each bag.
    """

    kappa: float | Array = 1.0
    kind = "ellipsoid"

    def __call__(self, z: Array, offsets: Indices) -> tuple[Array, Array]:
        """Return each bag's value, and each instance's share, which may be negative."""
        sizes = np.diff(offsets)
        # Measuring from the first instance makes equal scores deviate by exactly zero.
        firsts = z[offsets[:-1]]
        deviations = z - np.repeat(firsts, sizes)
        counts = sizes.astype(np.result_type(z, np.float32))
        means = _sums(deviations, offsets) / counts
        deviations -= np.repeat(means, sizes)
        freedom = np.maximum(counts - 1, 1)
        spreads = np.sqrt(_sums(deviations * deviations, offsets) / freedom)
        deviations *= np.repeat(self.kappa / (freedom * np.where(spreads > 0, spreads, 1)), sizes)
        deviations += np.repeat(1 / counts, sizes)
        return firsts + means + self.kappa * spreads, deviations


@dataclass(frozen=True)
class TopK(Pooling):
    """The mean of a bag's `k` highest instance scores. Pass it as `pooling=`.

    Parameters
    ----------
    k : float
        One or more; 1 is "max". A fraction takes that part of the next score. A bag with fewer
        than `k` instances gives its mean.
    """

    k: float
    kind = "top-k"

    def __post_init__(self) -> None:
        if check_number("TopK's k", self.k) < 1:
            raise InputError(f"TopK's k counts instances, so it must be 1 or more, not {self.k!r}.")

    def __call__(self, z: Array, offsets: Indices) -> tuple[Array, Array]:
        """Return each bag's value, and each instance's share."""
        counts, shares = np.minimum(self.k, np.diff(offsets)), np.zeros(len(z))
        if self.k <= _MOST_PASSES:
            left = z.copy()
            for rank in range(math.ceil(self.k)):
                highest = argmax_by_segment(left, offsets)
                shares[highest] += np.clip(counts - rank, 0, 1) / counts
                left[highest] = -np.inf
        else:
            owners = owners_of(offsets)
            ranks = np.arange(len(z)) - offsets[owners]
            shares[np.lexsort((-z, owners))] = np.clip(self.k - ranks, 0, 1) / counts[owners]
        return _sums(shares * z, offsets), shares

    def expression(self, z: cp.Expression) -> cp.Expression:
        """Pool each row in cvxpy: the least of t + Σ(z − t)₊/k over a new variable t."""
        if self.k >= z.shape[1]:
            return cp.mean(z, axis=1)
        if self.k == 1:
            return cp.max(z, axis=1)
        cut = cp.Variable((z.shape[0], 1), name="t")
        return cut[:, 0] + cp.sum(cp.pos(z - cut @ np.ones((1, z.shape[1]))), axis=1) / self.k

    def feasible_shares(self, shares: Array, offsets: Indices) -> Array:
        """Move rough shares to between 0 and 1/k, with a sum of one in each bag."""
        caps = _to_instances(1 / np.minimum(self.k, np.diff(offsets)), offsets)
        shares = np.clip(shares, 0, caps)
        shares /= _to_instances(np.maximum(_sums(shares, offsets), 1), offsets)
        room = caps - shares
        lacking, spare = 1 - _sums(shares, offsets), _sums(room, offsets)
        filled = np.clip(lacking / np.maximum(spare, 1e-300), 0, 1)
        return shares + room * _to_instances(filled, offsets)

    def conjugate(self, shares: Array, offsets: Indices) -> Array:
        """Return by how much shares·z can exceed each bag's value: not at all."""
        return np.zeros(len(offsets) - 1)


@dataclass(frozen=True)
class SoftMax(Pooling):
    """τ log mean exp(z/τ) of a bag's instance scores z. Pass it as `pooling=`.

    Parameters
    ----------
    tau : float
        Above zero, in units of the margin. Small values approach the maximum, and large ones
        the mean.
    """

    tau: float
    kind = "soft-max"

    def __post_init__(self) -> None:
        if not check_number("SoftMax's tau", self.tau, allow_zero=True):
            raise InputError("SoftMax's tau must be above zero. Its limit is `pooling='max'`.")

    def __call__(self, z: Array, offsets: Indices) -> tuple[Array, Array]:
        """Return each bag's value, and each instance's share."""
        sizes, highest = np.diff(offsets), np.maximum.reduceat(z, offsets[:-1])
        # Terms that would be subnormal count for nothing, and slow every later product.
        powers = np.exp(np.maximum((z - np.repeat(highest, sizes)) / self.tau, -60))
        totals = _sums(powers, offsets)
        return highest + self.tau * np.log(totals / sizes), powers / np.repeat(totals, sizes)

    def expression(self, z: cp.Expression) -> cp.Expression:
        """Pool each row in cvxpy, which takes exponential cones."""
        return self.tau * (cp.log_sum_exp(z / self.tau, axis=1) - math.log(z.shape[1]))

    def feasible_shares(self, shares: Array, offsets: Indices) -> Array:
        """Move rough shares to above zero, with a sum of one in each bag."""
        shares = np.maximum(shares, 1e-300)
        return shares / _to_instances(_sums(shares, offsets), offsets)

    def conjugate(self, shares: Array, offsets: Indices) -> Array:
        """Return by how much shares·z can exceed each bag's value: τ Σ s log(n s)."""
        relative = np.maximum(shares, 1e-300) * _to_instances(np.diff(offsets), offsets)
        return self.tau * _sums(shares * np.log(relative), offsets)


class ExpressionPooling(Pooling):
    """A function from one bag's scores, as a cvxpy vector, to a convex expression."""

    def __init__(self, function: ExpressionFunction) -> None:
        self._given = self._function = function
        self._of_size = cache(partial(of_one_variable, "pooling", _EXAMPLE, function))
        self._of_size(5)

    def __call__(self, z: Array, offsets: Indices) -> tuple[Array, Array]:
        """Return each bag's value, and each instance's share."""
        sizes = np.diff(offsets)
        values, shares = np.empty(len(sizes)), np.empty(len(z))
        for size in np.unique(sizes).tolist():
            rows = offsets[:-1][alike := sizes == size, None] + np.arange(size)
            values[alike], shares[rows] = values_and_slopes(self._of_size(size), z[rows])
        if np.isfinite(z).all() and np.isnan(values).any():
            raise InputError(f"The `pooling` gives NaN for a bag of {sizes[np.isnan(values)][0]}.")
        return values, shares

    def expression(self, z: cp.Expression) -> cp.Expression:
        """Pool each row in cvxpy."""
        return cp.hstack([self._function(z[bag]) for bag in range(z.shape[0])])

    def __reduce__(self) -> tuple[type, tuple[ExpressionFunction]]:
        """Leave the expressions behind: cvxpy numbers its variables afresh in each process."""
        return ExpressionPooling, (self._function,)


class _Adopted(Pooling):
    """A user's plain object, with what a pooling declares."""

    def __init__(self, given: Pooling) -> None:
        self._given: Pooling = given
        vars(self)["expression"] = given.expression

    def __call__(self, z: Array, offsets: Indices) -> tuple[Array, Array]:
        return self._given(z, offsets)


def as_pooling(pooling: PoolingLike, kappa: float | Array = 1.0) -> Pooling:
    """Return the pooling that a name or an object means. `kappa` is the ellipsoid's alone."""
    if isinstance(pooling, str) and not pooling.lower().startswith(("soft", "top")):
        if check_choice("pooling", pooling, POOLINGS) == "ellipsoid":
            return Spread(kappa)
        pooling = Mean() if pooling == "mean" else TopK(1)
    elif not callable(pooling) or (isinstance(pooling, type) and hasattr(pooling, "expression")):
        raise InputError(
            f"`pooling` must be one of {POOLINGS}, TopK(3), SoftMax(0.5), a function such as "
            f"{_EXAMPLE}, or an object with the methods __call__(z, offsets) and expression(z), "
            f"not {pooling!r}."
        )
    elif not isinstance(pooling, Pooling):
        is_class = hasattr(pooling, "expression")
        pooling = _Adopted(cast("Pooling", pooling)) if is_class else ExpressionPooling(pooling)
    if pooling.kind == "own":
        _check_own(pooling)
    if callable(kappa) or np.any(np.not_equal(kappa, 1)):
        raise InputError(
            f"`kappa` sizes the ellipsoid, and means nothing to {pooling!r}. Leave it at 1, or use "
            "`pooling='ellipsoid'`."
        )
    return pooling


def _check_own(pooling: Pooling) -> None:
    """Try a user's pooling: its two methods must agree, and its tangents must lie below it."""
    offsets, name = _TRIAL_OFFSETS, f"The `pooling` {pooling!r}"
    try:
        pairs = (pooling(z.copy(), offsets) for z in _TRIALS)
        values, shares = (np.array(part, float) for part in zip(*pairs, strict=True))
        written = pooling.expression(cp.Constant(_TRIALS[:, offsets[-2] :]))
    except Exception as error:
        raise InputError(f"{name} failed on trial scores: {error!r}") from error
    if (values.shape, shares.shape) != ((len(_TRIALS), len(offsets) - 1), _TRIALS.shape):
        raise InputError(f"{name} must return a pair: one value a bag, and one share an instance.")
    tangents = values + np.add.reduceat(shares * (_TRIALS[:, None] - _TRIALS), offsets[:-1], axis=2)
    if not (tangents <= (values + 1e-7 * (1 + np.abs(values)))[:, None]).all():
        raise InputError(
            f"{name} falls below its own tangent. It must be convex, and its shares its slopes."
        )
    if getattr(written, "shape", None) != (len(_TRIALS),):
        raise InputError(f"{name} must have an expression with one value for each row of z.")
    if written.variables():
        cp.Problem(cp.Minimize(cp.sum(written))).solve("CLARABEL")
    if not np.allclose(written.value, values[:, -1], 1e-5, 1e-5):
        raise InputError(
            f"{name} disagrees with itself: on one bag its expression gives "
            f"{written.value[0]:.4g}, and calling it gives {values[0, -1]:.4g}."
        )
