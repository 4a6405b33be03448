"""The subproblem that eMIL's builders give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.encoding import Encoding, Line
from mil_socp.conic.residuals import Certificate, Residuals
from mil_socp.models.losses import Epsilon, Hinge, Logistic, Squared, has_corner
from mil_socp.models.poolings import SoftMax, TopK
from mil_socp.support.checks import check_choice
from mil_socp.support.tables import escape_latex
from mil_socp.support.types import Array, Indices, Mask

FORMS = ("epigraph", "quadratic")
_LOSSES: dict[type, Line] = {
    Hinge: Line("ξ_i", r"\xi_i"),
    Epsilon: Line("ξ_i", r"\xi_i"),
    Logistic: Line("log(1 + exp(ξ_i))", r"\log(1 + e^{\xi_i})"),
    Squared: Line("ξ_i²/2", r"\xi_i^2 / 2"),
}


class HingeProblem(Subproblem):
    """A ridge penalty plus hinges of norms. Its solution is a `HingePoint`.

    Parameters
    ----------
    hinges : Hinges
        The arrays.
    title : str
    margins : list of Line
        The hinges as constraints, in symbols.
    form : {"epigraph", "quadratic"}
    linear_term : Line, optional
        The objective's linear part in symbols, with its sign.
    moving : ndarray of bool of shape (n_terms,), optional
        The terms whose slopes change from round to round. They must have no norm.
    bags : ndarray of int of shape (n_terms,), optional
        The bag of each term, where that is not one term a bag.
    """

    unit, structure = "bag", "hinges"

    def __init__(
        self,
        hinges: Hinges,
        title: str,
        margins: Sequence[Line],
        form: str = "quadratic",
        linear_term: Line | None = None,
        *,
        moving: Mask | None = None,
        bags: Indices | None = None,
    ) -> None:
        self.hinges = hinges
        self.title = title
        self.form = check_choice("form", form, FORMS)
        count = len(hinges.levels)
        self.moving = np.zeros(count, dtype=bool) if moving is None else moving
        self.bags = np.arange(count) if bags is None else bags
        self._margins = list(margins)
        self._linear_term = linear_term or Line("", "")

    @property
    def offset(self) -> float:
        """The constant that `problem` leaves out: in Eq. 22, the positive bags' total weight."""
        return self.hinges.constant

    @property
    def needs_cones(self) -> bool:
        """False where this is known to be a quadratic program."""
        hinges = self.hinges
        curved = bool(hinges.factors.offsets[-1]) and not isinstance(hinges.pooling, TopK)
        return (
            self.form == "epigraph"
            or curved
            or bool(hinges.own_part)
            or self.needs_exponential_cones
        )

    @property
    def needs_exponential_cones(self) -> bool:
        """Whether the loss is logistic, or the pooling a soft maximum."""
        return isinstance(self.hinges.loss, Logistic) or isinstance(self.hinges.pooling, SoftMax)

    def encode(self) -> Encoding:
        """Write the problem in cvxpy, on the data as they are."""
        from mil_socp.builders.hinge_encoding import HingeEncoding

        return HingeEncoding(self.hinges, self.form, self.bags)

    def encode_for_reuse(self) -> Encoding:
        """Write it for a backend: conditioned and refillable, or checkable in the standard form."""
        from mil_socp.builders.reusable_encoding import ReusableEncoding
        from mil_socp.conic.compilation import StandardEncoding

        if self.hinges.own_part:
            return StandardEncoding(self.encode(), self.offset)
        return ReusableEncoding(self)

    def as_hinges(self) -> Hinges | None:
        """Return the arrays, unless a part is the user's own."""
        return None if self.hinges.own_part else self.hinges

    def dual_residuals(self, solution: HingePoint) -> Residuals:
        """Return the standard form's residuals if they were kept, and else the multipliers'."""
        if solution.residuals or self.hinges.own_part:
            return solution.residuals or super().dual_residuals(solution)
        hinges, certificate = self.hinges, self.certify(solution)
        a, u = hinges.feasible_duals(solution.a, solution.u)
        moved = np.abs(a - solution.a)
        np.maximum.at(moved, hinges.factors.owners, np.abs(u - solution.u))
        slopes = np.abs(hinges.lam * solution.w + hinges.dual_parts(a, u)[1])
        in_w, in_margin = f"w[{slopes.argmax()}]", f"margin of bag {self.bags[moved.argmax()]}"
        return Residuals(
            primal=0.0,
            dual=float(max(moved.max(), slopes.max())),
            value=certificate.value,
            dual_value=certificate.bound,
            worst_primal="",
            worst_dual=in_w if slopes.max() > moved.max() else in_margin if moved.any() else "",
        )

    @property
    def has_own_terms(self) -> bool:
        """Whether the user added a penalty or constraints."""
        return self.hinges.own is not None

    def is_feasible(self) -> bool:
        """Tell whether any point meets the user's constraints."""
        return self.hinges.own is None or self.hinges.own.is_feasible(self.hinges.n_features)

    def admits(self, solution: HingePoint) -> bool:
        """Tell whether `solution` meets the user's constraints."""
        return self.hinges.own is None or self.hinges.own.admits(solution.w, solution.b)

    def certify(self, solution: HingePoint) -> Certificate:
        """Bound the optimum from both sides."""
        return self.hinges.certify(solution)

    def multipliers(self, solution: Any) -> Array:
        """Return each bag's dual value, between 0 and its weight for each of its terms."""
        return np.bincount(self.bags, np.clip(solution.a, 0, self.hinges.caps)).astype(float)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        hinges = self.hinges
        loss = _LOSSES.get(type(hinges.loss), Line("ρ(ξ_i)", r"\rho(\xi_i)"))
        text, latex = f"Σ ω_i {loss.text}", rf"\sum_i \omega_i {loss.latex}"
        if hinges.own and hinges.own.penalty:
            text, latex = f"{text} + penalty(w, b)", rf"{latex} + \text{{penalty}}(w, b)"
        text, latex = text + self._linear_term.text, latex + self._linear_term.latex
        if self.form == "quadratic":
            head = [Line(f"(λ/2)‖w‖² + {text}", rf"\frac{{\lambda}}{{2}} \|w\|^2 + {latex}")]
        else:
            head = [
                Line("θ", r"\theta"),
                Line(
                    "‖(γ, sqrt(λ/2) w)‖ ≤ 1 − γ",
                    r"\|(\gamma, \sqrt{\lambda/2}\, w)\| \le 1 - \gamma",
                ),
                Line(f"γ = ½ [1 + {text} − θ]", rf"\gamma = \tfrac12 [1 + {latex} - \theta]"),
            ]
        tail = [Line("ξ ≥ 0", r"\xi \ge 0")] if has_corner(hinges.loss) else []
        if hinges.own and hinges.own.constraints:
            written = (b.constraint for b in self.encoding.blocks if b.name == "own constraint")
            tail += [Line(str(entry), rf"\text{{{escape_latex(entry)}}}") for entry in written]
        return [*head, *self._margins, *tail]
