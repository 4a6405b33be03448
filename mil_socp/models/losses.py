"""Losses, and datafits: a datafit is a loss bound to targets and weights."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import entr, expit

from mil_socp.exceptions import InputError
from mil_socp.models.cox import CoxDatafit, check_survival
from mil_socp.models.expressions import ExpressionFunction, of_one_variable
from mil_socp.models.parts import Datafit, Line, Part
from mil_socp.support import checks
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices

_MEMBERS = ("level", "regression", "value", "smoothed", "expression")
_EXAMPLE = "lambda m: cp.huber(cp.pos(1 - m))"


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
        The largest slope of ρ. Optional.
    """

    role, line = "loss", Line("ρ(ξ_i)", r"\rho(\xi_i)")
    level, regression, steepest = 0.0, False, np.inf

    def value(self, excess: Array) -> Array:
        """Return ρ. One that has a corner overrides this."""
        return self.smoothed(excess, 1.0)[0]

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return ρ with any corner rounded over a width `delta`, and the slope of that."""
        raise NotImplementedError

    def conjugate(self, slopes: Array) -> Array:
        """Return ρ*(a), the largest a·m − ρ(m), for slopes a from 0 to `steepest`. Optional."""
        raise NotImplementedError

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return ρ in cvxpy, of a slack variable that is bounded below by the excess."""
        raise NotImplementedError

    @property
    def has_corner(self) -> bool:
        """Whether ρ is exactly max(0, m), as for the hinge and the ε-insensitive loss."""
        return self.kind in ("hinge", "epsilon")

    def datafit(self, y: ArrayLike, weights: Array, noun: str = "bag") -> Datafit:
        """Bind the loss to a checked copy of `y`. Messages call each target's owner `noun`."""
        values = np.asarray(y)
        wanted = "a finite number" if self.regression else "+1 or -1"
        if values.shape != weights.shape or values.dtype.kind not in "biuf":
            raise InputError(f"y must hold {wanted} for each of the {len(weights)} {noun}s.")
        if not (valid := np.isfinite(values) if self.regression else np.abs(values) == 1).all():
            at = valid.argmin()
            raise InputError(f"y must be {wanted}, but {noun} {at} has {values[at]}.")
        if not weights.any():
            raise InputError(f"Every {noun} has a weight of zero.")
        if not self.regression and not np.ptp(values[weights > 0]):
            raise InputError(f"y has one class only, among the {noun}s that have a weight.")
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


@dataclass(frozen=True)
class Cox(Loss):
    """Minus the log of Cox's partial likelihood. It is not entrywise, so it has only a datafit."""

    kind = "cox"
    line = Line("log Σ_{t_j ≥ t_i} ω_j exp ξ_j", r"\log \sum_{t_j \ge t_i} \omega_j e^{\xi_j}")
    regression = True

    def datafit(self, y: ArrayLike, weights: Array, noun: str = "bag") -> CoxDatafit:
        """Bind it to a checked copy of `y`, whose rows are an event and a time."""
        return CoxDatafit(self, check_survival(y, weights, noun), weights)


class ExpressionLoss(Loss):
    """A function ℓ of cvxpy's margins y·f, or under `regression` of its residuals y − f.

    ℓ need not be symmetric, so under `regression` every method takes all the `Terms` in order.
    """

    def __init__(self, function: ExpressionFunction, regression: bool | None) -> None:
        self._given = self._function = function
        half = np.geomspace(1e-3, 1e6, 19)
        points = np.concatenate([-half[::-1], [0], half])
        of_one_variable("loss", _EXAMPLE, function, 4)
        values, self._least = self._at(points), self._at(np.zeros(1))[0]
        if not np.allclose(self._at(points[1:-2][::-1]), values[1:-2][::-1], equal_nan=True):
            raise InputError(f"The `loss` must work entry by entry, as {_EXAMPLE} does.")
        if np.isnan(values).any() or not np.isfinite(values[np.abs(points) <= 10]).all():
            raise InputError("The `loss` must be finite for every score.")
        self.regression = bool(values[-1] > self._least) if regression is None else regression
        if self.regression and values.min() < self._least:
            raise InputError("The `loss` of the residual y − f must be least where that is zero.")
        if not self.regression and (values[1:] > values[:-1] + 1e-12 * np.abs(values[:-1])).any():
            raise InputError(
                f"The `loss` rises with the margin y·f, so it would punish right answers. It must "
                f"never rise, as {_EXAMPLE} does not."
            )
        if values[-1] < values[-2] - 0.1:
            raise InputError("The `loss` falls without limit as the margin y·f grows.")

    def value(self, excess: Array) -> Array:
        """Return ℓ at the margins, or at the part of each residual that its term stands for."""
        if not self.regression:
            return self._at(-excess)
        above, below = np.split(np.maximum(excess, 0), 2, axis=-1)
        values = self._at(np.concatenate([-above, below], axis=-1))
        values[..., above.shape[-1] :] -= self._least
        return values

    def smoothed(self, excess: Array, delta: float) -> tuple[Array, Array]:
        """Return the quadratic spline on ρ's values at multiples of `delta`, which is convex."""
        nearest = np.round(excess / delta)
        before, at, after = self.value(np.stack([nearest - 1, nearest, nearest + 1]) * delta)
        step, slope, bend = excess / delta - nearest, (after - before) / 2, before - 2 * at + after
        return at + slope * step + bend * (step**2 / 2 + 1 / 8), (slope + bend * step) / delta

    def expression(self, excess: cp.Expression) -> cp.Expression:
        """Return ℓ of each slack, whose least value over ξ ≥ m is ρ(m)."""
        if not self.regression:
            return self._function(-excess)
        half = excess.size // 2
        below = self._function(excess[half:]) - self._least
        return cp.hstack([self._function(-excess[:half]), below])

    def _at(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            values = self._function(cp.Constant(points.ravel().astype(float))).value
        return np.array(values, float).reshape(points.shape)


class _Adopted(Loss):
    """A user's plain object, with what a loss declares."""

    def __init__(self, given: object) -> None:
        names = [name for name in (*_MEMBERS, "steepest", "conjugate") if hasattr(given, name)]
        vars(self).update({name: getattr(given, name) for name in names}, _given=given)


LossLike: TypeAlias = str | Loss | ExpressionFunction
LOSSES, REGRESSION_LOSSES = ("hinge", "logistic"), ("squared", "epsilon", "cox")


def as_loss(loss: LossLike, *, regression: bool | None = False, epsilon: float = 0.1) -> Loss:
    """Return the loss that a name, a function or an object means.

    `regression=None` takes either kind: a function that never rises is then one of margins.
    """
    names = {False: LOSSES, True: REGRESSION_LOSSES, None: LOSSES + REGRESSION_LOSSES}[regression]
    if isinstance(loss, str):
        if checks.check_choice("loss", loss, names) == "epsilon":
            return Epsilon(epsilon)
        return {"hinge": Hinge, "logistic": Logistic, "squared": Squared, "cox": Cox}[loss]()
    if not isinstance(loss, type | Loss) and all(hasattr(loss, name) for name in _MEMBERS):
        loss = _Adopted(loss)
    elif callable(loss) and not hasattr(loss, "expression"):
        return ExpressionLoss(loss, regression)
    if not isinstance(loss, Loss):
        raise InputError(
            f"`loss` must be one of {names}, a function such as {_EXAMPLE}, or an object with "
            f"{', '.join(_MEMBERS)}; not {loss!r}."
        )
    if regression not in (None, loss.regression):
        kind = "numeric targets" if loss.regression else "class labels"
        raise InputError(f"The `loss` {loss!r} is for {kind}. Here it may be one of {names}.")
    if loss.kind == "own" and not isinstance(loss, ExpressionLoss):
        _check_methods(loss)
    return loss


def _check_methods(loss: Loss) -> None:
    """Try a user's class on a few numbers: each of its methods must describe the same ρ."""
    excess, step = np.sort([1e-5, *np.linspace(-6.1, 7.3, 24)]), 1e-6
    try:
        values, (smooth, slopes) = loss.value(excess.copy()), loss.smoothed(excess.copy(), step)
        written = loss.expression(cp.Constant(excess)).value
        pairs = {
            # A slack may rise above its excess, so only the least value from there on counts.
            "expression": (np.minimum.accumulate(written[::-1])[::-1], values),
            "smoothed value": (smooth, values),
            "smoothed slope": (slopes, (loss.value(excess + step) - values) / step),
            "steepest": (np.minimum(slopes, loss.steepest), slopes),
        }
        with suppress(NotImplementedError):
            pairs["conjugate"] = loss.conjugate(slopes), slopes * excess - values
    except Exception as error:
        raise InputError(f"The `loss` {loss!r} failed on trial numbers: {error!r}") from error
    if min(slopes.min(), np.diff(slopes).min()) < -step:
        raise InputError(f"The `loss` {loss!r} must be convex, and never fall as its excess grows.")
    for name, (given, wanted) in pairs.items():
        if (odd := np.flatnonzero(~np.isclose(given, wanted, rtol=1e-3, atol=1e-4))).size:
            raise InputError(
                f"The `loss` {loss!r} disagrees with itself: at an excess of {excess[odd[0]]:.3g} "
                f"its {name} gives {given[odd[0]]:.4g}, where its value implies "
                f"{wanted[odd[0]]:.4g}."
            )


class Terms(NamedTuple):
    """A loss as a sum: term t costs ρ(levels[t] + signs[t] · the score of owners[t])."""

    owners: Indices
    signs: Array
    levels: Array

    def excess(self, scores: Array) -> Array:
        """Return each term's argument, given one score for each target."""
        return self.levels + self.signs * scores[self.owners]


class Entrywise(Datafit):
    """Σ ω_i loss(f_i, y_i). `smoothed` also takes one row of scores and weights for each model."""

    loss: Loss
    is_entrywise = True

    @cached_property
    def terms(self) -> Terms:
        """One term for each label, or two for each numeric target: all above, then all below."""
        y, level, owners = self.y, self.loss.level, np.arange(len(self.y))
        if not self.loss.regression:
            return Terms(owners, -y, np.full(len(y), level))
        signs = np.repeat([1.0, -1.0], len(y))
        return Terms(np.tile(owners, 2), signs, level - signs * np.tile(y, 2))

    @cached_property
    def unit(self) -> float:  # type: ignore[override]
        """One for labels, and the spread of numeric targets."""
        return float(self.y[self.weights > 0].std() or 1) if self.loss.regression else 1.0

    @cached_property
    def scale(self) -> float:  # type: ignore[override]
        """One for labels, and for numeric targets the mean loss of a constant prediction."""
        if not self.loss.regression:
            return 1.0
        return abs(self.value(self.y - self.residuals)) / float(self.weights.sum()) or self.unit

    @cached_property
    def residuals(self) -> Array:
        """The targets less their mean."""
        return self.y - np.average(self.y, weights=self.weights)

    def value(self, scores: Array) -> float:
        """Return the weighted loss."""
        return float(self.weights[self.terms.owners] @ self.loss.value(self.terms.excess(scores)))

    def smoothed(self, scores: Array, delta: float) -> tuple[Array, Array]:
        """Return it with corners rounded over a width `delta`, and its slope by each score."""
        loss, y, weights = self.loss, self.y, self.weights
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
        middle = float(weights @ corners / weights.sum())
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
