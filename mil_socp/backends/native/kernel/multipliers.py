"""The loss's part of the dual: its variables a, from which β follows, and their bounds."""

import numpy as np

from mil_socp.backends.native.kernel.system import NestedSums
from mil_socp.models.kernel_machine import CoxRisk, Risk
from mil_socp.support.types import Array


class Multipliers:
    """One multiplier for each term of an entrywise loss.

        maximise Σ_t (levels_t a_t − caps_t ρ*(a_t / caps_t)),    β_i = Σ_{t of i} pulls_t a_t

    A label has one term, and a number under the ε-insensitive loss has two; each a lies between
    zero and its cap. The two terms of the squared loss merge into one whose a is `free`.
    """

    def __init__(self, risk: Risk) -> None:
        self.risk, self.unit, self._n_samples = risk, risk.unit, len(risk.y)
        self.free, self._entropic = risk.loss.kind == "squared", risk.loss.kind == "logistic"
        kept = slice(self._n_samples if self.free else 0, None)
        self.owners, self.pulls = risk.terms.owners[kept], -risk.terms.signs[kept]
        self.levels, self.caps = risk.dual_levels[kept], risk.weights[self.owners]
        self._room = np.zeros(0) if self.free else np.append(0 * self.caps, self.caps)
        self.n_bounds = len(self._room)

    def beta(self, a: Array) -> Array:
        """Return each sample's coefficient."""
        return self._by_sample(self.pulls * a)

    def centre(self) -> Array:
        """Return multipliers well inside their bounds, with Σβ = 0 and yet β ≠ 0."""
        if self.free:
            return self.caps * self.levels
        if self.risk.loss.regression:
            leaning = self.levels - self.risk.loss.level
            return self.caps * (0.5 + 0.25 * leaning / (np.abs(leaning).max() or 1.0))
        totals = np.where(self.pulls > 0, *(self.caps[self.pulls == s].sum() for s in (1, -1)))
        return 0.5 * self.caps * totals.min() / totals

    def positives(self, a: Array) -> Array:
        """Return the room to each bound: a and then caps − a, unless a is free."""
        return self._room + self.moves(a)

    def moves(self, change: Array) -> Array:
        """Return how a change in a moves the `positives`."""
        return np.concatenate([change, -change])[: self.n_bounds]

    def push(self, forces: Array) -> Array | float:
        """Return the force on a of one at each bound: the transpose of `moves`."""
        return 0.0 if self.free else forces[: len(self.caps)] - forces[len(self.caps) :]

    def freedom(self, positives: Array) -> Array:
        """Return about how far each a moves for a unit of slope."""
        return self.caps if self.free else np.multiply(*positives.reshape(2, -1)) / self.caps

    def shortfalls(self, a: Array, positives: Array, scores: Array) -> Array:
        """Return the dual's slope by each a, which the bounds' multipliers must cancel."""
        slopes = self.levels - self.pulls * scores[self.owners]
        if self._entropic:
            return slopes - np.log(a / positives[len(a) :])
        return slopes - a / self.caps if self.free else slopes

    def curvature(self, positives: Array, barrier: Array) -> tuple[Array, NestedSums | None]:
        """Return minus the Hessian, with the bounds' `barrier`: a diagonal, and the rest."""
        by_bound = (barrier + 1 / positives if self._entropic else barrier).reshape(2, -1)
        return 1 / self.caps if self.free else np.add(*by_bound), None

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
        shared = self._by_sample(side)[self.owners]
        return (shared + self.pulls * others * beta[self.owners]) / (diagonal + others)

    def _by_sample(self, values: Array) -> Array:
        return values if len(values) == self._n_samples else values.reshape(2, -1).sum(axis=0)


class CoxMultipliers(Multipliers):
    """a = β. Each sample's expected events, and each risk set's surplus, must stay positive."""

    risk: CoxRisk

    def __init__(self, risk: CoxRisk) -> None:
        self.risk, self.unit, self.free, self._n_samples = risk, 1.0, False, len(risk.y)
        self.owners, self.pulls, sets = np.arange(len(risk.y)), risk.signs, risk.risk_sets
        self._firsts, self._events = sets.firsts[np.argsort(sets.members)], sets.events[:-1]
        self._room = np.append(risk.event_weights, 0 * self._events)
        self.n_bounds = len(self._room)

    def centre(self) -> Array:
        """Return the multipliers at f = 0."""
        return self.risk.residuals * self.risk.weights

    def moves(self, change: Array) -> Array:
        """Return how a change in a moves the expected events, and then the surpluses."""
        return np.concatenate([-change, self.risk.surplus(change)])

    def push(self, forces: Array) -> Array:
        """Return the transpose of `moves`."""
        n = self._n_samples
        return -forces[:n] - NestedSums(self._firsts, forces[n:]).tails()

    def freedom(self, positives: Array) -> Array:
        """Return the expected events."""
        return positives[: self._n_samples]

    def shortfalls(self, a: Array, positives: Array, scores: Array) -> Array:
        """Return the scores at which a would be the loss's own multipliers, less the `scores`."""
        expected, surplus = np.split(positives, [len(a)])
        logs = np.append(np.log(self.risk.weights / expected), np.log1p(self._events / surplus))
        return self.push(logs) - scores

    def curvature(self, positives: Array, barrier: Array) -> tuple[Array, NestedSums]:
        """Return minus the Hessian, with the `barrier`'s at each bound."""
        (expected, surplus), n = np.split(positives, [self._n_samples]), self._n_samples
        of_sets = self._events / (surplus * (surplus + self._events)) + barrier[n:]
        return 1 / expected + barrier[:n], NestedSums(self._firsts, of_sets)
