"""What every linear model of bags shares: its solution, its targets, its loss and its penalty."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.data.bags import BagsLike
from mil_socp.exceptions import InputError
from mil_socp.models.losses import LossLike, as_loss
from mil_socp.models.parts import Part
from mil_socp.models.penalties import (
    BoundsLike,
    ConstraintFunction,
    OwnTerms,
    Penalties,
    Penalty,
    PenaltyFunction,
    Ridge,
)
from mil_socp.support.checks import check_number, check_weights
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class Hyperplane:
    """The instance score x ↦ w·x + b.

    Attributes
    ----------
    w : ndarray of shape (n_features,)
    b : float
    """

    w: Array
    b: float


class Slope(NamedTuple):
    """A function's value at (w, b), and its derivatives there.

    Attributes
    ----------
    value : float
    w : ndarray of shape (n_features,)
    b : float
    """

    value: float
    w: Array
    b: float


class ColumnMoments(NamedTuple):
    """Each column's mean and variance, of shape (n_features,). A constant has variance zero."""

    means: Array
    variances: Array


@runtime_checkable
class BagModel(Protocol):
    """A model whose solution is a `Hyperplane`."""

    n_features: int

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return the objective at (w, b)."""


@runtime_checkable
class SmoothModel(BagModel, Protocol):
    """A model of bags that has a gradient, with the ridge `lam` and its losses' `weights`."""

    lam: float
    weights: Array

    @property
    def columns(self) -> ColumnMoments:
        """Each feature's mean and variance."""

    def smoothed(self, w: ArrayLike, b: float, delta: float) -> Slope:
        """Return the objective with its corners rounded over a width `delta`, and its gradient."""


def check_normal(w: ArrayLike, n_features: int) -> Array:
    """Return `w` as a finite vector with one entry a feature."""
    normal = np.asarray(w, dtype=float)
    if normal.shape != (n_features,):
        raise InputError(f"w must have shape ({n_features},), not {normal.shape}.")
    if not np.isfinite(normal).all():
        raise InputError("w holds NaN or infinity.")
    return normal


def as_hyperplane(start: Any, n_features: int) -> Hyperplane:
    """Return a checked copy of a start given as a solution, a Result or a pair (w, b)."""
    start = getattr(start, "solution", start)
    given = start if isinstance(start, Hyperplane) else Hyperplane(np.zeros(0), 0.0)
    pair = (start.w, start.b) if hasattr(start, "w") else start
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and np.size(pair[1]) == 1
    if not (is_pair and np.isfinite(b := float(np.ravel(pair[1])[0]))):
        raise InputError("start must be a solution, or a pair (w, b) with one finite b.")
    return replace(given, w=check_normal(pair[0], n_features).copy(), b=b)


class SupervisedBags(ABC):
    """A weighted loss plus a penalty. A subclass says what the loss is taken of.

    Attributes
    ----------
    n_features : int
        The length of w.
    extra : Penalties
        The penalties and constraints other than the `regulariser`.
    free : ndarray of int
        The columns that have no penalty.
    """

    def __init__(
        self,
        bags: BagsLike,
        y: ArrayLike,
        *,
        lam: float = 1.0,
        weights: ArrayLike | None = None,
        loss: LossLike = "hinge",
        constraints: ConstraintFunction | None = None,
        penalty: PenaltyFunction | None = None,
        l1: float = 0.0,
        bounds: BoundsLike | None = None,
        covariates: Iterable[int] | Mapping[str, int] = (),
    ) -> None:
        (count, self.n_features), self.loss = self._keep(bags), as_loss(loss, regression=None)
        self.weights = check_weights(weights, count, "bag")
        self.datafit = self.loss.datafit(y, self.weights)
        named = covariates if isinstance(covariates, Mapping) else {k: k for k in covariates}
        own = OwnTerms(penalty, constraints)
        extra = Penalties.of(self.n_features, [*named.values()], bounds, own).with_l1(l1)
        self.extra = replace(extra, unit=self.datafit.unit)
        self.y, self.free = self.datafit.y, extra.free
        self.lam = check_number("lam", lam, allow_zero=bool(extra.lines))
        if named:
            self._check_covariates(named)

    def _check_covariates(self, named: Mapping[Any, int]) -> None:
        raise InputError(f"{type(self).__name__} takes no `covariates`.")

    @abstractmethod
    def _keep(self, bags: BagsLike) -> tuple[int, int]:
        """Keep the bags, and return their number and their width."""

    @property
    def regulariser(self) -> Penalty:
        """The penalty whose strength is λ."""
        return Ridge(self.lam)

    @cached_property
    def penalty(self) -> Penalties:
        """All the penalties and constraints."""
        return replace(self.extra, members=(self.regulariser, *self.extra))

    @property
    def parts(self) -> tuple[Part, ...]:
        """What loops and backends check their needs against."""
        return (self.loss, *self.penalty)

    @abstractmethod
    def total_loss(self, w: ArrayLike, b: float) -> float:
        """Return the objective without its penalty."""

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return the objective at (w, b): for eMIL, F (Eq. 6)."""
        w = check_normal(w, self.n_features)
        return self.total_loss(w, b) + self.penalty.value(w, b)

    def evaluate(self, point: Hyperplane) -> tuple[Hyperplane, float]:
        """Return the solution that a loop should record for `point`, and its objective."""
        b = point.b * self.datafit.has_intercept
        w, objective = self.penalty.settle(point.w, lambda w: self.objective(w, b))
        return Hyperplane(w, b), objective

    @cached_property
    def constant_objective(self) -> float:
        """The least objective at w = 0, which a fit that has learnt anything is below."""
        zeros, best = np.zeros(self.n_features), self.datafit.best_bias(np.zeros(len(self.y)))
        # Where a bag has several hinges, the least is at one of their corners.
        return min(self.objective(zeros, b) for b in (best, -1.0, 1.0))

    def changed(self, **attributes: Any) -> Self:
        """Return the same model with other values of these attributes, which are not checked."""
        other = copy.copy(self)
        for cached in ("constant_objective", "penalty"):
            vars(other).pop(cached, None)
        if "l1" in attributes:
            other.extra = self.extra.with_l1(attributes.pop("l1"))
        vars(other).update(attributes)
        other.datafit = replace(self.datafit, weights=other.weights)
        return other

    def easier(self) -> list[Self]:
        """Return the model with a tenth of its `l1`, and with equal weight on both classes.

        Those weights go by bags and by losses, which differ where a bag may have several losses.
        A change that changes nothing is left out.
        """
        weaker = [self.changed(l1=self.extra.l1 / 10)] if self.extra.l1 else []
        if self.loss.regression:
            return weaker
        positive, zeros = self.y > 0, np.zeros(self.n_features)
        missed, mistaken = self.total_loss(zeros, -1.0), self.total_loss(zeros, 1.0)
        shares = [self.weights[positive].sum() / self.weights.sum()]
        shares += [missed / (missed + mistaken)] if self.loss.has_corner else []
        return weaker + [
            self.changed(weights=self.weights / np.where(positive, 2 * share, 2 - 2 * share))
            for share in dict.fromkeys(np.round(shares, 9))
            if share != 0.5
        ]
