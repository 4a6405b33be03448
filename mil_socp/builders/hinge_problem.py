"""The subproblem that eMIL's builders give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mil_socp.builders.hinge_encoding import HingeEncoding, ReusableEncoding
from mil_socp.builders.hinges import Conditioning, HingePoint, Hinges
from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.encoding import Encoding, symbols
from mil_socp.conic.summary import Certificate, Residuals
from mil_socp.models.parts import Line
from mil_socp.models.penalties import Ridge
from mil_socp.support.checks import check_choice
from mil_socp.support.tables import escape_latex
from mil_socp.support.types import Array, Indices, Mask

FORMS = ("epigraph", "quadratic")
# General solvers equilibrate sizes within this factor of one well enough themselves.
_MODERATE = 30


class HingeProblem(Subproblem):
    """A ridge penalty plus hinges of norms. Its solution is a `HingePoint`.

    Parameters
    ----------
    hinges : Hinges
        The arrays.
    title : str
    margins : list of Line or str
        The hinges as constraints, in symbols. In text, a note may follow "; ".
    form : {"epigraph", "quadratic"}
    linear_term : str, optional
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
        margins: Sequence[Line | str],
        form: str = "quadratic",
        linear_term: str = "",
        *,
        moving: Mask | None = None,
        bags: Indices | None = None,
    ) -> None:
        self.hinges, self.title, self.offset = hinges, title, hinges.constant
        self.parts, self.has_own_terms = hinges.parts, hinges.penalty.own is not None
        self.form = check_choice("form", form, FORMS)
        count = len(hinges.levels)
        self.moving = np.zeros(count, dtype=bool) if moving is None else moving
        self.bags = np.arange(count) if bags is None else bags
        self._margins = list(margins)
        self._linear_term = linear_term

    def encode(self) -> Encoding:
        """Write the problem in cvxpy, on the data as they are."""
        return HingeEncoding(self.hinges, self.form, self.bags)

    def encode_for_reuse(self) -> Encoding:
        """Write it for a backend: refillable, or else a standard form in its own units."""
        from mil_socp.conic.compilation import StandardEncoding

        hinges, unit = self.hinges, self.hinges.penalty.unit
        change = Conditioning.of(hinges, rescale=True)
        sizes = np.array(change.scales)
        extreme = np.abs(np.log([*sizes, unit])) > np.log(_MODERATE)
        # Under the ridge alone, the scale of a column can go to its penalty.
        in_own_units = extreme.any() if hinges.penalty else extreme[-1]
        if hinges.has_closed_dual and not (in_own_units or hinges.penalty.free.size):
            return ReusableEncoding(self, replace(change, scales=np.where(extreme[:-1], sizes, 1)))
        w = np.full(hinges.n_features, unit / np.median(sizes))
        w[change.columns] = unit / sizes
        units: dict[str, Array | float] = {"w": w, "b": unit, "xi": unit, "z": unit}
        centring = Conditioning(change.origin, np.arange(len(w)))
        inner = HingeEncoding(centring.apply(hinges), self.form, self.bags, centring)
        return StandardEncoding(inner, self.offset, units, hinges.weights.mean() * hinges.scale)

    def dual_residuals(self, solution: HingePoint) -> Residuals:
        """Return the standard form's residuals if they were kept, and else the multipliers'."""
        if solution.residuals or not self.hinges.has_closed_dual:
            return solution.residuals or super().dual_residuals(solution)
        hinges, certificate = self.hinges, self.certify(solution)
        a, u = hinges.feasible_duals(solution.a, solution.u)
        moved = np.abs(a - solution.a)
        np.maximum.at(moved, hinges.factors.owners, np.abs(u - solution.u))
        slopes = np.abs(
            hinges.lam * hinges.penalty.penalised(solution.w) + hinges.dual_parts(a, u)[1]
        )
        slopes = np.maximum(slopes - hinges.penalty.l1, 0)
        in_w, in_margin = f"w[{slopes.argmax()}]", f"margin of bag {self.bags[moved.argmax()]}"
        return Residuals(
            dual=float(max(moved.max(), slopes.max())),
            value=certificate.value,
            dual_value=certificate.bound,
            worst_dual=in_w if slopes.max() > moved.max() else in_margin if moved.any() else "",
        )

    def is_feasible(self) -> bool:
        """Tell whether any point meets the user's constraints."""
        return self.hinges.penalty.is_feasible(self.hinges.n_features)

    def admits(self, solution: HingePoint) -> bool:
        """Tell whether `solution` meets the user's constraints."""
        return self.hinges.penalty.admits(solution.w, solution.b)

    def certify(self, solution: HingePoint) -> Certificate:
        """Bound the optimum from both sides."""
        return self.hinges.certify(solution)

    def multipliers(self, solution: HingePoint) -> Array:
        """Return each bag's dual value, between 0 and its weight for each of its terms."""
        return np.bincount(self.bags, np.clip(solution.a, 0, self.hinges.caps)).astype(float)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        hinges = self.hinges
        penalties = "".join(" + {}" for _ in hinges.penalty.lines)
        formula = f"Σ ω_i {'e_i ' * bool(hinges.cox)}{{}}{penalties}{self._linear_term}"
        rest = symbols(formula, hinges.loss.line, *hinges.penalty.lines)
        head = [symbols("{} + {}", Ridge.line, rest) if hinges.lam else rest]
        if self.form == "epigraph":
            cone = symbols("‖(γ, sqrt(λ/2) w)‖ ≤ 1 − γ")
            head = [symbols("θ"), cone, symbols("γ = ½ [1 + {} − θ]", rest)]
        tail = [symbols("ξ ≥ 0")] if hinges.loss.has_corner else []
        tail += [member.line for member in hinges.penalty if member.kind == "bounds"]
        if hinges.penalty.free.size:
            tail.append(symbols(f"w_j; has no penalty for j in {hinges.penalty.free.tolist()}"))
        if self.has_own_terms:
            written = (b.constraint for b in self.encoding.blocks if b.name == "own constraint")
            tail += [Line(str(entry), rf"\text{{{escape_latex(entry)}}}") for entry in written]
        return [*head, *(symbols(m) if isinstance(m, str) else m for m in self._margins), *tail]
