"""The convex problems of eMIL: the start, both CCCP steps and the robust SVM."""

from dataclasses import replace
from typing import Any

import numpy as np

from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import Hinges
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import Line
from mil_socp.data.factors import Factors
from mil_socp.data.segments import scale_rows, stack_rows
from mil_socp.exceptions import InputError
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import check_normal
from mil_socp.models.losses import Hinge, Loss
from mil_socp.models.scores import Score
from mil_socp.support.checks import check_choice
from mil_socp.support.types import Array, Matrix

STEPS = ("paper", "tight")

_NEGATIVE = Line(
    "‖A_i w‖ + q_i·w + b ≤ ξ_i − 1    for negative bags",
    r"\|A_i w\| + q_i^\top w + b \le \xi_i - 1 \quad (y_i = -1)",
)
_WITNESS = Line(
    "p_i·w + b ≥ 1 − ξ_i    for positive bags, with witness p_i",
    r"p_i^\top w + b \ge 1 - \xi_i \quad (y_i = +1)",
)
_ELLIPSOID = Line("‖A_i w‖ + q_i·w + b", r"\|A_i w\| + q_i^\top w + b")
_POOLED = Line("pool(X_i w) + b", r"\operatorname{pool}(X_i w) + b")
_AT_CENTRE = Line("q_i·w + b", r"q_i^\top w + b")
_TANGENT = Line("p_i·w + c_i + b", r"p_i^\top w + c_i + b")
_PAPER_LINEAR = Line(" − Σ₊ ω_i (p_i·w + b)", r" - \sum_{y_i = +1} \omega_i (p_i^\top w + b)")
_CENTRE = Line("y_i (q_i·w + b) ≥ 1 − ξ_i", r"y_i (q_i^\top w + b) \ge 1 - \xi_i")
_ROBUST = Line(
    "y_i (q_i·w + b) ≥ 1 − ξ_i + ‖A_i w‖", r"y_i (q_i^\top w + b) \ge 1 - \xi_i + \|A_i w\|"
)


@builder
def emil_socp(model: EMIL, w: Any, *, step: str = "paper", form: str = "epigraph") -> HingeProblem:
    """Build one CCCP step: a convex bound on the objective that touches it at `w`.

    Parameters
    ----------
    model : EMIL
    w : array of shape (n_features,)
        Where the positive bags' witnesses are taken.
    step : {"paper", "tight"}
        "paper" is Eq. 21 and 22. "tight" replaces each positive bag by its witness: the bound is
        never higher, has no cones for positive bags, and serves every loss.
    form : {"epigraph", "quadratic"}
        "epigraph" minimises θ, as Eq. 22 does. "quadratic" keeps (λ/2)‖w‖² in the objective,
        which is better scaled for small λ.

    Returns
    -------
    HingeProblem
        ``problem.value + offset`` is the bound. The variables are w, b and xi; theta in the
        epigraph form; and z, the instances' scores, where they are pooled.
    """
    check_step(step, model.loss)
    w = check_normal(w, model.n_features)
    if step == "paper":
        return _paper_step(model, w, form)
    score, (owners, signs, _) = model.score.for_steps, model.terms
    falling = signs < 0
    points, constants = score.tangents(w, np.bincount(owners, falling) > 0)
    slopes = stack_rows([score.linear, points]) if model.loss.regression else points
    hinges = _hinges(model, slopes, model.rising_factors, falling * constants[owners])
    title = "eMIL, the tight step" + _described(score)
    lines = _margins(model, _exact(score), _TANGENT) or [_NEGATIVE, _WITNESS]
    return HingeProblem(hinges, title, lines, form, moving=falling, bags=owners)


@builder
def centre_svm(model: EMIL, *, form: str = "quadratic") -> HingeProblem:
    """Build the SVM on the bags' centres (Eq. 18), where every loop starts.

    Parameters
    ----------
    model : EMIL
    form : {"quadratic", "epigraph"}
    """
    centres = model.score.centres[model.terms.owners]
    hinges = _hinges(model, centres, Factors.empty(centres))
    lines = [_CENTRE] if type(model.loss) is Hinge else _margins(model, _AT_CENTRE, _AT_CENTRE)
    title = "The SVM on the centres" if type(model.loss) is Hinge else "The fit on the centres"
    return HingeProblem(hinges, title, lines, form, bags=model.terms.owners)


@builder
def robust_svm(model: EMIL, *, form: str = "quadratic") -> HingeProblem:
    """Build the robust SVM (Eq. 17 times λ, with C = 1/λ), which separates whole ellipsoids.

    Parameters
    ----------
    model : EMIL
        Gives the ellipsoids, labels, weights and λ.
    form : {"quadratic", "epigraph"}
    """
    shapes = model.score.for_steps
    if shapes.pooling is not None or type(model.loss) is not Hinge:
        raise InputError("The robust SVM takes a model with Ellipsoids and the hinge loss.")
    hinges = _hinges(model, shapes.centres, shapes.factors)
    return HingeProblem(hinges, "The robust SVM", [_ROBUST], form)


def check_step(step: str, loss: Loss) -> None:
    """Refuse the paper's step for any loss but the one that it was derived for."""
    if check_choice("step", step, STEPS) == "paper" and type(loss) is not Hinge:
        raise InputError(
            f"The paper's step is for the hinge loss, not {loss!r}. Use `step='tight'`."
        )


def _hinges(
    model: EMIL, points: Matrix, factors: Factors, constants: Array | float = 0.0
) -> Hinges:
    """Give each term of the loss the score point·w + constant + b, and its factor's reach."""
    owners, signs, levels = model.terms
    return Hinges(
        lam=model.lam,
        weights=model.weights[owners],
        levels=levels + signs * constants,
        slopes=scale_rows(points, signs),
        signs=signs,
        factors=factors,
        linear=np.zeros(model.n_features),
        loss=model.loss,
        pooling=model.score.for_steps.pooling if factors.offsets[-1] else None,
        own=model.own,
    )


def _paper_step(model: EMIL, w: Array, form: str) -> HingeProblem:
    """Use max(0, 1 − f) = max(0, f − 1) − (f − 1), with the tangent in the last f alone."""
    score, positive = model.score.for_steps, model.y > 0
    weights, (points, constants) = model.weights * positive, score.tangents(w, positive)
    hinges = replace(
        _hinges(model, score.linear, score.factors),
        levels=-model.y,
        slopes=score.linear,
        signs=np.ones(len(model.y)),
        linear=-(weights @ points),
        linear_bias=-float(weights.sum()),
        constant=float(weights @ (1 - constants)),
    )
    exact = _exact(score)
    line = Line(f"{exact.text} ≤ ξ_i + y_i    for every bag", rf"{exact.latex} \le \xi_i + y_i")
    title = "eMIL, the paper's step" + _described(score)
    return HingeProblem(hinges, title, [line], form, _PAPER_LINEAR)


def _described(score: Score) -> str:
    return "" if score.pooling is None else f", pooled by {score.pooling!r}"


def _exact(score: Score) -> Line:
    return _AT_CENTRE if score.is_linear else _ELLIPSOID if score.pooling is None else _POOLED


def _margins(model: EMIL, rising: Line, falling: Line) -> list[Line]:
    """Write the terms that rise and that fall with the score; nothing for the paper's own model."""
    if type(model.loss) is Hinge and model.score.for_steps.pooling is None:
        return []
    level = f"{model.loss.level:g} " if model.loss.level else ""
    plus = f"{level}+ " if level else ""
    if model.loss.regression:
        return [
            Line(f"{plus}{rising.text} − y_i ≤ ξ_i", rf"{plus}{rising.latex} - y_i \le \xi_i"),
            Line(
                f"{plus}y_i − ({falling.text}) ≤ ξ_(n+i)",
                rf"{plus}y_i - ({falling.latex}) \le \xi_{{n+i}}",
            ),
        ]
    return [
        Line(
            f"{plus}{rising.text} ≤ ξ_i    for negative bags",
            rf"{plus}{rising.latex} \le \xi_i \quad (y_i = -1)",
        ),
        Line(
            f"{level}− ({falling.text}) ≤ ξ_i    for positive bags",
            rf"{level}- ({falling.latex}) \le \xi_i \quad (y_i = +1)",
        ),
    ]
