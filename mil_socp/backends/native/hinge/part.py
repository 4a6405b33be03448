"""Some of a problem's terms and factor rows, conditioned for the solver."""

import copy
from dataclasses import replace

import numpy as np
from scipy import sparse

from mil_socp.backends.native.hinge.choice import choose_form
from mil_socp.backends.native.hinge.terms import top_of
from mil_socp.builders.conditioning import Conditioning, usual_shares
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.data.factors import Factors
from mil_socp.data.segments import offsets_of, scale_rows
from mil_socp.support.types import Mask, Matrix

# A part serves a later round that wants at least this share of its rows.
_FULL_ENOUGH = 0.75


class Part:
    """A smaller problem, and the way to it and back.

    From one round of CCCP to the next only the slopes of the positive bags change. A part takes
    those in, and keeps its factors and all that was made from them.

    Parameters
    ----------
    whole : Hinges
    chosen : ndarray of bool of shape (n_terms + n_factor_rows,)
        A row counts only if its term does.

    Attributes
    ----------
    hinges : Hinges
    form : Form
    """

    def __init__(self, whole: Hinges, chosen: Mask) -> None:
        count, owners = len(whole.signs), whole.factors.owners
        self._whole, self.chosen = whole, _without_orphans(whole, chosen)
        self._terms, self._rows = map(np.flatnonzero, np.split(self.chosen, [count]))
        self._owners = np.searchsorted(self._terms, owners[self._rows])
        self._heights = np.bincount(self._owners, minlength=len(self._terms))
        rows = (
            whole.factors.rows if len(self._rows) == len(owners) else whole.factors.rows[self._rows]
        )
        factors = Factors(rows, offsets_of(self._heights))
        self._means: Matrix | None = None
        self._kept_rows = self._rows
        if whole.pooling is not None and len(self._rows):
            factors = self._take_out_means(factors)
        restricted = self._restrict(whole, factors)
        self._conditioning = Conditioning.of(restricted)
        self.hinges = self._conditioning.apply(restricted)
        self.form = choose_form(self.hinges)

    def updated(self, whole: Hinges, wanted: Mask) -> "Part | None":
        """Return this part of another problem, if that has these factors and wants these rows."""
        old, wanted = self._whole, _without_orphans(whole, wanted)
        if whole.factors is not old.factors or (whole.pooling, whole.lam) != (old.pooling, old.lam):
            return None
        if (wanted > self.chosen).any() or wanted.sum() < _FULL_ENOUGH * self.chosen.sum():
            return None
        restricted = self._restrict(whole, self.hinges.factors)
        if not (restricted.weights.all() and self._conditioning.suits(restricted)):
            return None
        part = copy.copy(self)
        part.hinges = self._conditioning.apply(restricted, restricted.factors)
        return part

    def forward(self, point: HingePoint) -> HingePoint:
        """Express a point of the whole problem in the part."""
        a, u = point.a[self._terms], point.u[self._kept_rows]
        return self._conditioning.forward(HingePoint(point.w, point.b, a, u))

    def restore(self, point: HingePoint) -> HingePoint:
        """Express a point of the part in the whole problem."""
        a, u = np.split(np.zeros(len(self.chosen)), [len(self._whole.signs)])
        a[self._terms] = point.a
        if self._means is not None:
            u[self._rows] = point.a[self._owners] / self._heights[self._owners]
        u[self._kept_rows] = point.u
        return self._conditioning.restore(HingePoint(point.w, point.b, a, u))

    def _restrict(self, whole: Hinges, factors: Factors) -> Hinges:
        terms = self._terms
        slopes = whole.slopes if len(terms) == len(whole.signs) else whole.slopes[terms]
        return replace(
            whole,
            weights=whole.weights[terms],
            levels=whole.levels[terms],
            signs=whole.signs[terms],
            slopes=slopes if self._means is None else slopes + self._means,
            factors=factors,
        )

    def _take_out_means(self, factors: Factors) -> Factors:
        """A pooling moves with its scores, so a bag's mean row may go to its term's slope.

        That centres a dense bag. And the top k of at most k scores is their mean: no row is left.
        """
        owners, short = self._owners, self._heights <= max(top_of(self._whole), 1)
        shares = np.where(short[owners], 1.0, usual_shares(factors.rows, self._whole.lam))
        means = factors.combine(shares / np.bincount(owners, shares)[owners])
        kept = ~short[owners]
        rows, self._kept_rows = factors.rows[kept], self._rows[kept]
        if sparse.issparse(means):
            means = scale_rows(means, short.astype(float))
        else:
            rows -= means[owners[kept]]
        self._means = means
        return Factors(rows, offsets_of(self._heights * ~short))


def _without_orphans(whole: Hinges, chosen: Mask) -> Mask:
    count = len(whole.signs)
    return np.concatenate([chosen[:count], chosen[count:] & chosen[whole.factors.owners]])
