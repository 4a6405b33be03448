"""Cox's partial likelihood, with Breslow's rule for tied times."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mil_socp.data.survival import read_survival
from mil_socp.exceptions import InputError
from mil_socp.models.parts import Datafit
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices


class RiskSets(NamedTuple):
    """The nested sets of those at risk, from the latest time of an event to the earliest.

    Set k is ``members[:ends[k] + 1]``, and `firsts` has the first set that holds each member.
    """

    members: Indices
    firsts: Indices
    ends: Indices
    times: Array
    events: Array


class CoxDatafit(Datafit):
    """Σ_events ω_i [log Σ_{t_j ≥ t_i} ω_j exp f_j − f_i]. Each row of y is an event and a time."""

    has_intercept = False

    @cached_property
    def event_weights(self) -> Array:
        """The weight of each score in the part that falls with it."""
        return self.weights * self.y[:, 0]

    @cached_property
    def risk_sets(self) -> RiskSets:
        """Who is at risk at each event. Those censored before the first one never are."""
        happened, ages = self.event_weights > 0, self.y[:, 1]
        times, which = np.unique(-ages[happened], return_inverse=True)
        members = np.flatnonzero((self.weights > 0) & (ages >= -times[-1]))
        members = members[np.argsort(-ages[members], kind="stable")]
        ends = np.searchsorted(-ages[members], times, side="right") - 1
        events = np.bincount(which, self.event_weights[happened]).astype(float)
        return RiskSets(members, np.searchsorted(times, -ages[members]), ends, -times, events)

    @cached_property
    def residuals(self) -> Array:
        """The martingale residuals at f = 0: each event, less the hazard up to its time."""
        slopes = self.smoothed(np.zeros(len(self.y)), 0.0)[1]
        return np.divide(-slopes, self.weights, out=np.zeros(len(slopes)), where=self.weights > 0)

    def smoothed(self, scores: Array, delta: float) -> tuple[Array, Array]:
        """Return the value, which has no corner, and its slope by each score."""
        sets, (risks, totals, hazards) = self.risk_sets, self._logs(scores)
        slopes = -self.event_weights
        slopes[sets.members] += np.exp(risks + hazards[sets.firsts])
        return sets.events @ totals - self.event_weights @ scores, slopes

    def baseline_hazard(self, scores: Array) -> tuple[Array, Array]:
        """Return the times of the events, ascending, and the log of Breslow's cumulative hazard."""
        return self.risk_sets.times[::-1], self._logs(scores)[2][::-1]

    def expression(self, upper: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """Return the part that rises with the scores, in cvxpy, and its exponential cones.

        A variable bounds each set's log-sum-exp through that of the set within it, so there is
        one cone for each member and one for each set.
        """
        sets = self.risk_sets
        count, size = len(sets.ends), len(sets.members)
        totals = cp.Variable(count, name="log_risk")
        risks = upper[sets.members] + np.log(self.weights[sets.members])
        joining = sparse.csr_array((np.ones(size), (sets.firsts, np.arange(size))))
        shares = joining @ cp.exp(risks - totals[sets.firsts])
        if count > 1:
            shares += sparse.eye_array(count, count - 1, k=-1) @ cp.exp(-cp.diff(totals))
        return sets.events @ totals, [shares <= 1]

    def _logs(self, scores: Array) -> tuple[Array, Array, Array]:
        """Return the logs of each member's risk, each set's total and its cumulative hazard."""
        sets = self.risk_sets
        risks = scores[sets.members] + np.log(self.weights[sets.members])
        totals = np.logaddexp.accumulate(risks)[sets.ends]
        return risks, totals, np.logaddexp.accumulate((np.log(sets.events) - totals)[::-1])[::-1]


def check_survival(y: ArrayLike, weights: Array, noun: str) -> Array:
    """Return a copy of `y` as rows of an event and a time, from those or a structured array."""
    given = np.asarray(y)
    if given.shape == (len(weights), 2):
        given = np.rec.fromarrays(given.T, dtype=[("event", given.dtype), ("time", given.dtype)])
    if not given.dtype.names or given.shape != weights.shape:
        raise InputError(f"Under `loss='cox'`, y must hold an event and a time for each {noun}.")
    events, times = read_survival(given)
    if not weights[events].any():
        raise InputError(f"There are no events: every {noun} is censored, or has no weight.")
    return np.column_stack([events, times])
