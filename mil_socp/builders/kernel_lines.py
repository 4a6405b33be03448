"""The loss of MKL and CKL in symbols, for the formulations of their subproblems."""

from mil_socp.conic.encoding import Line
from mil_socp.models.losses import Epsilon, Hinge, Logistic, Loss, Squared

_SLACK = Line("ξ ≥ 0", r"\xi \ge 0")
_COSTS: dict[type, Line] = {
    Hinge: Line("ξ_i", r"\xi_i"),
    Epsilon: Line("ξ_i", r"\xi_i"),
    Logistic: Line("log(1 + exp ξ_i)", r"\log(1 + e^{\xi_i})"),
    Squared: Line("ξ_i²/2", r"\xi_i^2 / 2"),
}
_BOX = [
    Line("y·α = 0", r"y^\top \alpha = 0"),
    Line("0 ≤ α_i ≤ C ω_i", r"0 \le \alpha_i \le C \omega_i"),
]
_BALANCE = Line("Σ α_i = 0", r"\sum_i \alpha_i = 0")
_DUALS: dict[type, list[Line]] = {
    Hinge: [Line("Σ α_i", r"\sum_i \alpha_i"), *_BOX],
    Logistic: [
        Line("Σ C ω_i H(α_i / C ω_i)", r"\sum_i C \omega_i H(\alpha_i / C \omega_i)"),
        *_BOX,
    ],
    Squared: [
        Line("y·α + Σ α_i² / 2Cω_i", r"y^\top \alpha + \sum_i \alpha_i^2 / 2 C \omega_i"),
        _BALANCE,
    ],
    Epsilon: [
        Line("y·α + ε Σ |α_i|", r"y^\top \alpha + \varepsilon \|\alpha\|_1"),
        _BALANCE,
        Line("|α_i| ≤ C ω_i", r"|\alpha_i| \le C \omega_i"),
    ],
}


def primal_lines(loss: Loss, penalty: Line, score: Line) -> list[Line]:
    """Return the objective with this `penalty`, and the constraints that tie ξ to the `score`."""
    cost, kind = _COSTS.get(type(loss), Line("ρ(ξ_i)", r"\rho(\xi_i)")), type(loss)
    text, latex = f"({score.text} + b)", rf"\Big({score.latex} + b\Big)"
    if kind is Squared:
        margin = Line(f"y_i − {text} = ξ_i", rf"y_i - {latex} = \xi_i")
    elif loss.regression:
        width = f"{-loss.level:g}"
        margin = Line(f"|y_i − {text}| ≤ {width} + ξ_i", rf"|y_i - {latex}| \le {width} + \xi_i")
    else:
        level = f"{loss.level:g}"
        margin = Line(f"y_i {text} ≥ {level} − ξ_i", rf"y_i {latex} \ge {level} - \xi_i")
    objective = Line(
        f"{penalty.text} + C Σ ω_i {cost.text}",
        rf"{penalty.latex} + C \sum_i \omega_i {cost.latex}",
    )
    return [objective, margin, *([_SLACK] if kind in (Hinge, Epsilon) else [])]


def dual_lines(loss: Loss) -> list[Line]:
    """Return the dual of the σ-reweighted problem, for a built-in loss."""
    gain, *constraints = _DUALS[type(loss)]
    text, latex = ("α", r"\alpha") if loss.regression else ("(αy)", r"(\alpha y)")
    objective = Line(
        f"½ {text}ᵀ(Σ σ_m K_m){text} − {gain.text}",
        rf"\tfrac12 {latex}^\top \Big(\sum_m \sigma_m K_m\Big) {latex} - {gain.latex}",
    )
    return [objective, *constraints]
