"""Hinges under the 1-norm, which make a linear program."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.conic.encoding import Line
from mil_socp.conic.residuals import Certificate
from mil_socp.models.own_terms import OwnTerms

if TYPE_CHECKING:
    import cvxpy as cp


class LassoProblem(HingeProblem):
    """A `HingeProblem` with no norms, and with λ‖w‖₁ in place of the ridge.

    Attributes
    ----------
    lam : float
    loss : Hinges
        All but the 1-norm.
    """

    def __init__(self, hinges: Hinges, *arguments: Any, **settings: Any) -> None:
        self.lam, self.loss = hinges.lam, replace(hinges, lam=0.0)
        own = OwnTerms(self._penalty, hinges.own.constraints if hinges.own else None)
        super().__init__(replace(self.loss, own=own), *arguments, **settings)

    @property
    def has_own_terms(self) -> bool:
        """Whether the user added a penalty or constraints."""
        return self.loss.own is not None

    @property
    def needs_cones(self) -> bool:
        """False where this is known to be a linear program."""
        return self.has_own_terms or self.form == "epigraph"

    def admits(self, solution: HingePoint) -> bool:
        """Tell whether `solution` meets the user's constraints."""
        return not self.has_own_terms or super().admits(solution)

    def certify(self, solution: HingePoint) -> Certificate:
        """Bound the optimum from both sides. Multipliers give h·a, once ‖Σ a_i g_i‖∞ ≤ λ."""
        if self.has_own_terms:
            return super().certify(solution)
        loss = self.loss
        a = loss.feasible_duals(solution.a, solution.u)[0]
        shrink = self.lam / max(np.abs(a @ loss.slopes).max(), self.lam)
        value = loss.value(solution.w, solution.b) + self.lam * float(np.abs(solution.w).sum())
        return Certificate(value, float(shrink * a @ loss.levels))

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        own = self.loss.own is not None and self.loss.own.penalty is not None
        head = Line(
            "λ‖w‖₁ + Σ ω_i ξ_i" + " + penalty(w, b)" * own,
            r"\lambda \|w\|_1 + \sum_i \omega_i \xi_i" + r" + \text{penalty}(w, b)" * own,
        )
        return [head, *super().formulation_lines()[1 if self.form == "quadratic" else 3 :]]

    def _penalty(self, w: cp.Variable, b: cp.Variable) -> cp.Expression:
        import cvxpy as cp

        return self.lam * cp.norm1(w) + (self.loss.own.expression(w, b) if self.loss.own else 0)
