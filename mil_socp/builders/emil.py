"""The convex problems of eMIL: the start, both CCCP steps and the robust SVM."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import Hinges
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import symbols
from mil_socp.data.bags import Bags
from mil_socp.data.segments import scale_rows, stack_rows
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import check_normal
from mil_socp.models.losses import Loss
from mil_socp.models.parts import Line, Needs
from mil_socp.models.scores import Score
from mil_socp.support.checks import check_choice
from mil_socp.support.types import Array, Matrix

STEPS = ("paper", "tight")

_PAPER_STEP = Needs(loss=("hinge",), instead="Use `step='tight'`.")
_ROBUST = Needs(
    loss=("hinge",), pooling=("ellipsoid",), instead="It needs Ellipsoids and the hinge."
)
_CENTRE = "q_i·w + b"


@builder
def emil_socp(
    model: EMIL, w: ArrayLike, *, step: str = "paper", form: str = "epigraph"
) -> HingeProblem:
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
    score, (owners, signs, _) = model.score.for_steps, model.datafit.terms
    falling = signs < 0
    points, constants = score.tangents(w, np.bincount(owners, falling) > 0)
    slopes = stack_rows([score.linear, points]) if model.loss.regression else points
    hinges = _hinges(model, slopes, model.rising_factors, falling * constants[owners])
    title = "eMIL, the tight step" + _described(score)
    lines = _margins(
        model.loss, _exact(score), "p_i·w + c_i + b" if constants.any() else "p_i·w + b"
    )
    return HingeProblem(hinges, title, lines, form, moving=falling, bags=owners)


@builder
def centre_svm(model: EMIL, *, form: str = "quadratic") -> HingeProblem:
    """Build the SVM on the bags' centres (Eq. 18), where every loop starts.

    Parameters
    ----------
    model : EMIL
    form : {"quadratic", "epigraph"}
    """
    centres = model.score.centres[model.datafit.terms.owners]
    hinges = _hinges(model, centres, Bags.empty(centres))
    lines = _margins(model.loss, _CENTRE, _CENTRE)
    title = f"The {'SVM' if model.loss.kind == 'hinge' else 'fit'} on the centres"
    return HingeProblem(hinges, title, lines, form, bags=model.datafit.terms.owners)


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
    _ROBUST.check([model.loss, *filter(None, [shapes.pooling])], "The robust SVM")
    hinges = _hinges(model, shapes.centres, shapes.factors)
    return HingeProblem(
        hinges, "The robust SVM", [symbols("y_i (q_i·w + b) ≥ 1 − ξ_i + ‖A_i w‖")], form
    )


def check_step(step: str, loss: Loss) -> None:
    """Refuse the paper's step for any loss but the one that it was derived for."""
    if check_choice("step", step, STEPS) == "paper":
        _PAPER_STEP.check([loss], "The paper's step")


def _hinges(model: EMIL, points: Matrix, factors: Bags, constants: Array | float = 0.0) -> Hinges:
    """Give each term of the loss the score point·w + constant + b, and its factor's reach."""
    owners, signs, levels = model.datafit.terms
    return Hinges(
        lam=model.penalty.ridge,
        weights=model.weights[owners],
        levels=levels + signs * constants,
        slopes=scale_rows(points, signs),
        signs=signs,
        factors=factors,
        linear=np.zeros(model.n_features),
        loss=model.loss,
        pooling=model.score.for_steps.pooling if factors.offsets[-1] else None,
        penalty=model.penalty.without_ridge,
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
    line = symbols(f"{_exact(score)} ≤ ξ_i + y_i", note="for every bag")
    title = "eMIL, the paper's step" + _described(score)
    return HingeProblem(hinges, title, [line], form, symbols(" − Σ₊ ω_i (p_i·w + b)"))


def _described(score: Score) -> str:
    return "" if score.pooling is None else f", pooled by {score.pooling!r}"


def _exact(score: Score) -> str:
    if score.is_linear:
        return _CENTRE
    return "‖A_i w‖ + q_i·w + b" if score.pooling is None else "pool(X_i w) + b"


def _margins(loss: Loss, rising: str, falling: str) -> list[Line]:
    """Write the terms that rise and that fall with the score."""
    level = f"{loss.level:g} " if loss.level else ""
    plus = f"{level}+ " if level else ""
    if loss.regression:
        return [
            symbols(f"{plus}{rising} − y_i ≤ ξ_i"),
            symbols(f"{plus}y_i − ({falling}) ≤ ξ_(n+i)"),
        ]
    return [
        symbols(f"{plus}{rising} ≤ ξ_i", note="for negative bags"),
        symbols(f"{level}− ({falling}) ≤ ξ_i", note="for positive bags"),
    ]
