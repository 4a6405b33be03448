"""Losses, and datafits: a datafit is a loss bound to targets and weights."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import entr, expit

from mil_socp.exceptions import InputError
from mil_socp.models.parts import Line, Part
from mil_socp.support import checks
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices

ALL = slice(None)
_MEMBERS = ("level", "regression", "steepest", "value", "smoothed", "conjugate", "expression")


class Loss(Part):
    """A convex function ρ that is never negative and never falls. Any object like it will do.

    A label y = ±1 with the score f costs ρ(level − y f). A numeric target costs
    ρ(level + f − y) + ρ(level + y − f). Every method works entry by entry.

    Attributes
    ----------
    level : float
        The excess where the score is zero, or equals a numeric target.
    regression : bool
        Whether the targets are numbers.
    steepest : float
        The largest slope of ρ, which may be infinite.
    """

    role, line = "loss", Line("ρ(ξ_i)", r"\rho(\xi_i)")
    level, regression, steepest = 0.0, False, np.inf

    def value(self, excess: Array) -> Array:
        """Return ρ. One that has a corner overrides this."""
        return self.smoothed(excess, 1.0)[0]

    @abstractmethod
    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return ρ with any corner rounded over a width `delta`, and the slope of that."""

    @abstractmethod
    def conjugate(self, slopes: Array) -> Array:
        """Return ρ*(a), the largest a·m − ρ(m), for slopes a from 0 to `steepest`."""

    @abstractmethod
    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return ρ in cvxpy, of a slack variable that is bounded below by the excess."""

    @property
    def has_corner(self) -> bool:
        """Whether ρ is exactly max(0, m), as for the hinge and the ε-insensitive loss."""
        return self.kind in ("hinge", "epsilon")

    def datafit(self, y: ArrayLike, weights: Array, noun: str = "bag") -> Entrywise:
        """Bind the loss to a checked copy of `y`. Messages call each target's owner `noun`."""
        if not self.regression:
            signs = checks.check_signs(y, len(weights), noun)
            checks.check_both_classes_weigh(signs, weights, noun)
            return Entrywise(self, signs, weights)
        values = np.asarray(y)
        if values.shape != weights.shape or values.dtype.kind not in "biuf":
            raise InputError(f"y must hold one number for each of the {len(weights)} {noun}s.")
        if not np.isfinite(values).all():
            raise InputError(f"y is NaN or infinite for {noun} {np.isfinite(values).argmin()}.")
        if not weights.any():
            raise InputError(f"Every {noun} has a weight of zero.")
        return Entrywise(self, values.astype(float), weights)


@dataclass(frozen=True)
class Hinge(Loss):
    """max(0, 1 − y f)."""

    kind, line = "hinge", Line("ξ_i", r"\xi_i")
    level = steepest = 1.0

    def value(self, excess: Array) -> Array:
        """Return max(0, m)."""
        return np.maximum(excess, 0)

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return 0, then m²/2δ up to δ, then m − δ/2; and its slope."""
        rounded = np.minimum(np.maximum(excess, 0), delta)
        slopes = rounded / delta
        return slopes * (excess - 0.5 * rounded), slopes

    def conjugate(self, slopes: Array) -> Array:
        """Return zeros."""
        return np.zeros_like(slopes)

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return max(0, m) in cvxpy."""
        return cp.pos(excess)


@dataclass(frozen=True)
class Epsilon(Hinge):
    """max(0, |y − f| − ε): the hinge's ρ, on both sides of a numeric target."""

    epsilon: float = 0.1
    kind, regression = "epsilon", True

    def __post_init__(self) -> None:
        checks.check_number("epsilon", self.epsilon, allow_zero=True)

    @property
    def level(self) -> float:  # type: ignore[override]
        """−ε."""
        return -float(self.epsilon)


@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(−y f))."""

    kind = "logistic"
    line = Line("log(1 + exp(ξ_i))", r"\log(1 + e^{\xi_i})")
    steepest = 1.0

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return log(1 + exp(m)), which has no corner, and its slope."""
        return np.logaddexp(0, excess), expit(excess)

    def conjugate(self, slopes: Array) -> Array:
        """Return minus the binary entropy."""
        return -entr(slopes) - entr(np.maximum(1 - slopes, 0))

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return log(1 + exp(m)) in cvxpy, which takes exponential cones."""
        return cp.logistic(excess)


@dataclass(frozen=True)
class Squared(Loss):
    """(y − f)²/2."""

    kind, line = "squared", Line("ξ_i²/2", r"\xi_i^2 / 2")
    regression = True

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return max(0, m)²/2, which has no corner, and its slope."""
        slopes = np.maximum(excess, 0)
        return 0.5 * slopes * slopes, slopes

    def conjugate(self, slopes: Array) -> Array:
        """Return a²/2."""
        return 0.5 * np.square(slopes)

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return ξ²/2, whose least value over ξ ≥ m is ρ(m)."""
        return cp.square(excess) / 2


class _Adopted(Loss):
    """A user's plain object, with what a loss declares."""

    def __init__(self, given: object) -> None:
        vars(self).update({name: getattr(given, name) for name in _MEMBERS}, _given=given)


LossLike: TypeAlias = str | Loss
LOSSES, REGRESSION_LOSSES = ("hinge", "logistic"), ("squared", "epsilon")


def as_loss(loss: LossLike, *, regression: bool | None = False, epsilon: float = 0.1) -> Loss:
    """Return the loss that a name or an object means. `regression=None` takes either kind."""
    names = {False: LOSSES, True: REGRESSION_LOSSES, None: LOSSES + REGRESSION_LOSSES}[regression]
    if isinstance(loss, str):
        if checks.check_choice("loss", loss, names) == "epsilon":
            return Epsilon(epsilon)
        return {"hinge": Hinge(), "logistic": Logistic(), "squared": Squared()}[loss]
    if isinstance(loss, type) or not all(hasattr(loss, name) for name in _MEMBERS):
        raise InputError(
            f"`loss` must be one of {names}, or an object with {_MEMBERS}, not {loss!r}."
        )
    if regression not in (None, loss.regression):
        kind = "numeric targets" if loss.regression else "class labels"
        raise InputError(f"The `loss` {loss!r} is for {kind}. Here it may be one of {names}.")
    return loss if isinstance(loss, Loss) else _Adopted(loss)


class Terms(NamedTuple):
    """A loss as a sum: term t costs ρ(levels[t] + signs[t] · the score of owners[t])."""

    owners: Indices
    signs: Array
    levels: Array

    def excess(self, scores: Array) -> Array:
        """Return each term's argument, given one score for each target."""
        return self.levels + self.signs * scores[self.owners]


def terms_of(loss: Loss, y: Array) -> Terms:
    """Return one term for each label, or two for each numeric target: all above, then all below."""
    owners = np.arange(len(y))
    if not loss.regression:
        return Terms(owners, -y, np.full(len(y), loss.level))
    signs = np.repeat([1.0, -1.0], len(y))
    return Terms(np.tile(owners, 2), signs, loss.level - signs * np.tile(y, 2))


@dataclass(frozen=True, eq=False)
class Entrywise:
    """The datafit Σ ω_i loss(f_i, y_i): a function of all the scores. It checks nothing."""

    loss: Loss
    y: Array
    weights: Array

    @cached_property
    def terms(self) -> Terms:
        """The loss as a sum of terms."""
        return terms_of(self.loss, self.y)

    @cached_property
    def unit(self) -> float:
        """One for labels, and the spread of numeric targets."""
        return float(self.y[self.weights > 0].std() or 1) if self.loss.regression else 1.0

    @cached_property
    def residuals(self) -> Array:
        """The targets less their mean."""
        return self.y - np.average(self.y, weights=self.weights)

    def value(self, scores: Array) -> float:
        """Return the weighted loss."""
        return float(self.weights[self.terms.owners] @ self.loss.value(self.terms.excess(scores)))

    def smoothed(self, scores: Array, delta: float, run: slice = ALL) -> tuple[Array, Array]:
        """Return it with corners rounded over a width `delta`, and its slope by each score.

        The scores may be those of only a `run` of the targets. They and the weights may have one
        row for each of several models.
        """
        loss, y, weights = self.loss, self.y[run], self.weights[..., run]
        if loss.regression:
            excess = loss.level + np.concatenate([scores - y, y - scores], axis=-1)
            (values, slopes), n = loss.smoothed(excess, delta), len(y)
            values, slopes = values[..., :n] + values[..., n:], slopes[..., :n] - slopes[..., n:]
            return (weights * values).sum(axis=-1), weights * slopes
        values, slopes = loss.smoothed(loss.level - y * scores, delta)
        return (weights * values).sum(axis=-1), -y * weights * slopes

    def best_bias(self, scores: Array) -> float:
        """Return the b with the least loss for scores + b; of a whole interval, the middle."""
        signs, weights = self.terms.signs, self.weights[self.terms.owners]
        corners = -signs * self.terms.excess(scores)
        middle = float(np.average(corners, weights=weights))
        if self.loss.kind == "squared":
            return middle
        if not self.loss.has_corner:
            found = minimize_scalar(lambda b: self.value(scores + b), (middle, middle + self.unit))
            # Where the loss falls for ever, or the scores have overflowed, no b is best.
            return float(found.x) if abs(found.x) < np.inf and found.fun < np.inf else middle
        order = np.argsort(corners)
        # The slope starts at minus the falling terms' total, and every corner adds its own weight.
        slopes = np.cumsum(weights[order]) - weights[signs < 0].sum()
        flat = 1e-12 * weights.sum()
        ends = np.minimum(np.searchsorted(slopes, [-flat, flat]), len(order) - 1)
        return float(corners[order[ends]].mean())
