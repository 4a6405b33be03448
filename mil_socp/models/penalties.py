"""Penalties on a hyperplane. The mixed norm over groups is `Hierarchy`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from mil_socp.support.types import Array

if TYPE_CHECKING:
    import cvxpy as cp


class Penalty(Protocol):
    """A convex function of w and b, which the objective adds to the loss."""

    def value(self, w: Array, b: float) -> float:
        """Return it."""

    def expression(self, w: cp.Expression, b: cp.Expression) -> cp.Expression:
        """Return it in cvxpy."""


@dataclass(frozen=True)
class Ridge:
    """(λ/2)‖w / scales‖²."""

    lam: float
    scales: Array | None = None

    def value(self, w: Array, b: float) -> float:
        """Return it."""
        scaled = w if self.scales is None else w / self.scales
        return 0.5 * self.lam * float(scaled @ scaled)

    def root(self, w: cp.Expression) -> cp.Expression:
        """Return the vector whose squared length it is, in cvxpy."""
        import cvxpy as cp

        return cp.multiply(np.sqrt(self.lam / 2) / (1 if self.scales is None else self.scales), w)

    def expression(self, w: cp.Expression, b: cp.Expression) -> cp.Expression:
        """Return it in cvxpy."""
        import cvxpy as cp

        # With λ outside the square, its size and that of the scales would not cancel.
        plain = self.scales is None
        return self.lam / 2 * cp.sum_squares(w) if plain else cp.sum_squares(self.root(w))
