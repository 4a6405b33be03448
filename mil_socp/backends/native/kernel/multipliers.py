"""The loss's part of the dual: one multiplier a for each of its terms, from which β follows.

    maximise Σ_t (levels_t a_t − caps_t ρ*(a_t / caps_t)),    β_i = Σ over i's terms of pulls_t a_t

A label has one term, and a number under the ε-insensitive loss has two; each a lies between zero
and its cap. The two terms of the squared loss merge into one whose a is free.
"""

import numpy as np

from mil_socp.models.kernel_machine import Risk
from mil_socp.models.losses import Logistic, Squared
from mil_socp.support.types import Array


class Multipliers:
    """What the method needs to know of a built-in loss.

    Attributes
    ----------
    pulls, levels, caps : ndarray of shape (n_terms,)
    n_bounded : int
        The number of terms, or zero where they are free.
    unit : float
        The size of a typical margin.
    """

    def __init__(self, risk: Risk) -> None:
        self._risk, self._n_samples = risk, len(risk.y)
        self.free, self._entropic = isinstance(risk.loss, Squared), isinstance(risk.loss, Logistic)
        kept = slice(self._n_samples if self.free else 0, None)
        self._owners, self.pulls = risk.terms.owners[kept], -risk.terms.signs[kept]
        self.levels, self.caps = risk.dual_levels[kept], risk.caps[self._owners]
        self.n_bounded = 0 if self.free else len(self.caps)
        self.unit = risk.unit

    def beta(self, a: Array) -> Array:
        """Return each sample's coefficient."""
        return self._by_sample(self.pulls * a)

    def of(self, alpha: Array) -> Array:
        """Return the multipliers of a solution's α."""
        return alpha if self.free else self._risk.multipliers(alpha)

    def centre(self) -> Array:
        """Return multipliers well inside their bounds, with Σβ = 0 and yet β ≠ 0."""
        if self._risk.loss.regression:
            leaning = self.levels - self._risk.loss.level
            return self.caps * (0.5 + 0.25 * leaning / (np.abs(leaning).max() or 1.0))
        totals = np.where(self.pulls > 0, *(self.caps[self.pulls == s].sum() for s in (1, -1)))
        return 0.5 * self.caps * totals.min() / totals

    def positives(self, a: Array) -> Array:
        """Return what must stay above zero: a and then caps − a, unless a is free."""
        return a[:0] if self.free else np.concatenate([a, self.caps - a])

    def shortfalls(self, a: Array, room: Array, scores: Array) -> Array:
        """Return the dual's slope by each a, which the bounds' multipliers must cancel."""
        slopes = self.levels - self.pulls * scores[self._owners]
        if self._entropic:
            return slopes - np.log(a / room)
        return slopes - a / self.caps if self.free else slopes

    def curvatures(self, a: Array, room: Array) -> Array | float:
        """Return the second derivative of caps ρ*(a / caps)."""
        if self._entropic:
            return 1 / a + 1 / room
        return 1 / self.caps if self.free else 0.0

    def merge(self, diagonal: Array) -> Array:
        """Return the Newton matrix's diagonal by sample, given it by term."""
        return diagonal if len(diagonal) == self._n_samples else 1 / self._by_sample(1 / diagonal)

    def merge_side(self, side: Array, diagonal: Array) -> Array:
        """Do the same for the right-hand side."""
        if len(side) == self._n_samples:
            return self.pulls * side
        return self.merge(diagonal) * self.beta(side / diagonal)

    def split(self, beta: Array, side: Array, diagonal: Array) -> Array:
        """Return the terms' directions, given that of β."""
        if len(side) == self._n_samples:
            return self.pulls * beta
        others = np.roll(diagonal, self._n_samples)
        shared = self._by_sample(side)[self._owners]
        return (shared + self.pulls * others * beta[self._owners]) / (diagonal + others)

    def _by_sample(self, values: Array) -> Array:
        return values if len(values) == self._n_samples else values.reshape(2, -1).sum(axis=0)
