"""Losses. Each is a convex, rising function of an excess, which is affine in the score."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, expit

from mil_socp.exceptions import InputError
from mil_socp.support.checks import (
    check_both_classes_weigh,
    check_choice,
    check_number,
    check_signs,
)
from mil_socp.support.types import Array, Indices

if TYPE_CHECKING:
    import cvxpy as cp


@runtime_checkable
class Loss(Protocol):
    """The protocol for a loss: a convex function ρ that is never negative and never falls.

    A label y = ±1 with the score f costs ρ(level − y f). A numeric target costs
    ρ(level + f − y) + ρ(level + y − f). Every method works entry by entry.
    """

    @property
    def level(self) -> float:
        """The excess where the score is zero, or equals a numeric target."""

    @property
    def regression(self) -> bool:
        """Whether the targets are numbers."""

    @property
    def steepest(self) -> float:
        """The largest slope of ρ, which may be infinite."""

    def value(self, excess: Array) -> Array:
        """Return ρ."""

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return ρ with any corner rounded over a width `delta`, and the slope of that."""

    def conjugate(self, slopes: Array) -> Array:
        """Return ρ*(a), the largest a·m − ρ(m), for slopes a from 0 to `steepest`."""

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return ρ in cvxpy."""


class _Ramp:
    """ρ(m) = max(0, m)."""

    steepest: ClassVar[float] = 1.0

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
        import cvxpy as cp

        return cp.pos(excess)


@dataclass(frozen=True)
class Hinge(_Ramp):
    """max(0, 1 − y f)."""

    level: ClassVar[float] = 1.0
    regression: ClassVar[bool] = False


@dataclass(frozen=True)
class Epsilon(_Ramp):
    """max(0, |y − f| − ε)."""

    epsilon: float = 0.1
    regression: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, allow_zero=True)

    @property
    def level(self) -> float:
        """−ε."""
        return -float(self.epsilon)


@dataclass(frozen=True)
class Logistic:
    """log(1 + exp(−y f))."""

    level: ClassVar[float] = 0.0
    regression: ClassVar[bool] = False
    steepest: ClassVar[float] = 1.0

    def value(self, excess: Array) -> Array:
        """Return log(1 + exp(m))."""
        return np.logaddexp(0, excess)

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return the value, which has no corner, and its slope."""
        return self.value(excess), expit(excess)

    def conjugate(self, slopes: Array) -> Array:
        """Return minus the binary entropy."""
        return -entr(slopes) - entr(np.maximum(1 - slopes, 0))

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return log(1 + exp(m)) in cvxpy, which takes exponential cones."""
        import cvxpy as cp

        return cp.logistic(excess)


@dataclass(frozen=True)
class Squared:
    """(y − f)²/2."""

    level: ClassVar[float] = 0.0
    regression: ClassVar[bool] = True
    steepest: ClassVar[float] = np.inf

    def value(self, excess: Array) -> Array:
        """Return max(0, m)²/2."""
        return 0.5 * np.square(np.maximum(excess, 0))

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return the value, which has no corner, and its slope."""
        return self.value(excess), np.maximum(excess, 0)

    def conjugate(self, slopes: Array) -> Array:
        """Return a²/2."""
        return 0.5 * np.square(slopes)

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return max(0, m)²/2 in cvxpy."""
        import cvxpy as cp

        return cp.square(cp.pos(excess)) / 2


LossLike: TypeAlias = str | Loss
LOSSES, REGRESSION_LOSSES = ("hinge", "logistic"), ("squared", "epsilon")


def has_corner(loss: Loss) -> bool:
    """Tell whether ρ is exactly max(0, m), as for the hinge and the ε-insensitive loss."""
    return type(loss) in (Hinge, Epsilon)


def is_built_in(loss: Loss) -> bool:
    """Tell whether the native solvers know this loss."""
    return type(loss) in (Hinge, Epsilon, Logistic, Squared)


def as_loss(loss: LossLike, *, regression: bool | None = False, epsilon: float = 0.1) -> Loss:
    """Return the loss that a name or an object means. `regression=None` takes either kind."""
    names = {False: LOSSES, True: REGRESSION_LOSSES, None: LOSSES + REGRESSION_LOSSES}[regression]
    if isinstance(loss, str):
        if check_choice("loss", loss, names) == "epsilon":
            return Epsilon(epsilon)
        return {"hinge": Hinge(), "logistic": Logistic(), "squared": Squared()}[loss]  # type: ignore[return-value]
    if isinstance(loss, type) or not isinstance(loss, Loss):
        raise InputError(
            f"`loss` must be one of {names}, or an object with level, regression, steepest, value, "
            f"smoothed, conjugate and expression, not {loss!r}."
        )
    if regression not in (None, loss.regression):
        kind = "numeric targets" if loss.regression else "class labels"
        raise InputError(f"The `loss` {loss!r} is for {kind}. Here it may be one of {names}.")
    return loss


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


def best_bias(loss: Loss, terms: Terms, weights: Array, scores: Array) -> float:
    """Return the b with the least loss for scores + b; of a whole interval, the middle.

    `weights` and `scores` have one entry for each target.
    """
    weights, corners = weights[terms.owners], -terms.signs * terms.excess(scores)
    if not has_corner(loss):
        return _balancing_bias(loss, terms.signs, corners, weights)
    order = np.argsort(corners)
    # The slope starts at minus the falling terms' total, and every corner adds its own weight.
    slopes = np.cumsum(weights[order]) - weights[terms.signs < 0].sum()
    flat = 1e-12 * weights.sum()
    ends = np.minimum(np.searchsorted(slopes, [-flat, flat]), len(order) - 1)
    return float(corners[order[ends]].mean())


def _balancing_bias(loss: Loss, signs: Array, corners: Array, weights: Array) -> float:
    from scipy.optimize import brentq

    def slope(b: float) -> float:
        return float((weights * signs) @ loss.smoothed(signs * (b - corners), 1e-9)[1])

    middle, width = float(np.average(corners, weights=weights)), 1.0
    if type(loss) is Squared:
        return middle
    while slope(middle - width) > 0 or slope(middle + width) < 0:
        width *= 8
        if width > 1e6 * (1 + np.ptp(corners)):
            # The loss falls for ever, or the scores have overflowed: no b is best.
            return middle
    return float(brentq(slope, middle - width, middle + width, maxiter=500, disp=False))


def check_targets(loss: Loss, y: ArrayLike, weights: Array, unit: str) -> Array:
    """Return a copy of `y`: finite numbers for regression, or ±1 with weight on both."""
    if not loss.regression:
        signs = check_signs(y, len(weights), unit)
        check_both_classes_weigh(signs, weights, unit)
        return signs
    values = np.asarray(y)
    if values.shape != weights.shape or values.dtype.kind not in "biuf":
        raise InputError(f"y must hold one number for each of the {len(weights)} {unit}s.")
    if not np.isfinite(values).all():
        raise InputError(f"y is NaN or infinite for {unit} {np.isfinite(values).argmin()}.")
    if not weights.any():
        raise InputError(f"Every {unit} has a weight of zero.")
    return values.astype(float)
