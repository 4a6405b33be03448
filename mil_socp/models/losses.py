"""Losses. Each is a convex, rising function of an excess, which is affine in the score."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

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


@dataclass(frozen=True)
class Hinge:
    """max(0, 1 − y f)."""

    level: ClassVar[float] = 1.0
    regression: ClassVar[bool] = False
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
    order = np.argsort(corners)
    # The slope starts at minus the falling terms' total, and every corner adds its own weight.
    slopes = np.cumsum(weights[order]) - weights[terms.signs < 0].sum()
    flat = 1e-12 * weights.sum()
    ends = np.minimum(np.searchsorted(slopes, [-flat, flat]), len(order) - 1)
    return float(corners[order[ends]].mean())
