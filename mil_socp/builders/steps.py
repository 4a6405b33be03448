"""The convex problems of the models of bags, and which of them CCCP solves for each model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import Hinges, svm_hinges
from mil_socp.builders.subproblem import Subproblem, builder
from mil_socp.data.bags import Bags
from mil_socp.data.segments import means_by_segment, scale_rows, stack_rows
from mil_socp.exceptions import InputError
from mil_socp.models.cox import CoxDatafit
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, SmoothModel, check_normal
from mil_socp.models.instance_svms import MISVM, Annealed, InstanceModel, Labelling
from mil_socp.models.losses import Loss, Terms
from mil_socp.models.parts import Needs
from mil_socp.models.scores import Score
from mil_socp.support.checks import check_choice
from mil_socp.support.types import Array, Indices, Matrix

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
        never higher, has no cones for positive bags, and serves every loss. Under Cox's, it
        takes the tangent of each event's own score.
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
    score = model.score.for_steps
    pooled = "" if score.pooling is None else f", pooled by {score.pooling!r}"
    if step == "paper":
        return _paper_step(model, w, form, f"eMIL, the paper's step{pooled}")
    if model.loss.kind == "cox":
        return _cox_step(model, score, w, form, f"eMIL, the step of Cox's loss{pooled}")
    owners, signs, levels = model.datafit.terms
    falling = signs < 0
    points, constants = score.tangents(w, np.bincount(owners, falling) > 0)
    slopes = stack_rows([score.linear, points]) if model.loss.regression else points
    terms = Terms(owners, signs, levels - falling * constants[owners])
    hinges = _hinges(model, slopes, model.rising_factors, terms)
    title = f"eMIL, the tight step{pooled}"
    lines = _margins(model.loss, _exact(score), f"p_i·w{' + c_i' * bool(constants.any())} + b")
    return HingeProblem(hinges, title, lines, form, moving=falling, bags=owners)


@builder
def centre_svm(model: EMIL, *, form: str = "quadratic") -> HingeProblem:
    """Build the SVM on the bags' centres (Eq. 18), where every loop starts.

    Parameters
    ----------
    model : EMIL
    form : {"quadratic", "epigraph"}
    """
    title = f"The {'SVM' if model.loss.kind == 'hinge' else 'fit'} on the centres"
    if model.loss.kind == "cox":
        return _cox_step(model, model.on_centres().score, np.zeros(model.n_features), form, title)
    centres = model.score.centres[owners := model.datafit.terms.owners]
    hinges = _hinges(model, centres, Bags.empty(centres))
    return HingeProblem(hinges, title, _margins(model.loss, _CENTRE, _CENTRE), form, bags=owners)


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
    return HingeProblem(hinges, "The robust SVM", ["y_i (q_i·w + b) ≥ 1 − ξ_i + ‖A_i w‖"], form)


def check_step(step: str, loss: Loss) -> None:
    """Refuse the paper's step for any loss but the one that it was derived for."""
    if check_choice("step", step, STEPS) == "paper":
        _PAPER_STEP.check([loss], "The paper's step")


def _hinges(model: EMIL, points: Matrix, factors: Bags, terms: Terms | None = None) -> Hinges:
    """Give each term of the loss the score point·w + b, and its factor's reach."""
    owners, signs, levels = terms or model.datafit.terms
    return Hinges(
        lam=model.penalty.ridge,
        weights=model.weights[owners],
        levels=levels,
        slopes=scale_rows(points, signs),
        signs=signs,
        factors=factors,
        linear=np.zeros(model.n_features),
        loss=model.loss,
        pooling=model.score.for_steps.pooling if factors.offsets[-1] else None,
        penalty=model.penalty.without("ridge"),
        scale=model.datafit.scale,
    )


def _less_tangents(model: EMIL, score: Score, w: Array, levels: Array, falling: Array) -> Hinges:
    """Return a term that rises with each exact score, less `falling` times its tangent at `w`."""
    points, constants = score.tangents(w, falling > 0)
    terms = Terms(np.arange(len(levels)), np.ones(len(levels)), levels)
    return replace(
        _hinges(model, score.linear, score.factors, terms),
        linear=-(falling @ points),
        linear_bias=-float(falling.sum()),
        constant=-float(falling @ constants),
    )


def _paper_step(model: EMIL, w: Array, form: str, title: str) -> HingeProblem:
    """Use max(0, 1 − f) = max(0, f − 1) − (f − 1), with the tangent in the last f alone."""
    score = model.score.for_steps
    hinges = _less_tangents(model, score, w, -model.y, model.weights * (model.y > 0))
    hinges = replace(hinges, constant=hinges.constant - hinges.linear_bias)
    line = f"{_exact(score)} ≤ ξ_i + y_i; for every bag"
    return HingeProblem(hinges, title, [line], form, " − Σ₊ ω_i (p_i·w + b)")


def _cox_step(model: EMIL, score: Score, w: Array, form: str, title: str) -> HingeProblem:
    """Each risk set's log-sum-exp rises with the scores, and each event's own score falls."""
    cox = cast("CoxDatafit", model.datafit)
    hinges = _less_tangents(model, score, w, np.zeros(len(score)), cox.event_weights)
    lines = [f"{_exact(score)} ≤ ξ_i; for every bag, whose event e is 0 or 1", "b = 0"]
    return HingeProblem(replace(hinges, cox=cox), title, lines, form, " − Σ ω_i e_i p_i·w")


def _exact(score: Score) -> str:
    if not score.factors.offsets[-1]:
        return _CENTRE
    return "‖A_i w‖ + q_i·w + b" if score.pooling is None else "pool(X_i w) + b"


def _margins(loss: Loss, rising: str, falling: str) -> list[str]:
    """Write the terms that rise and that fall with the score."""
    level = f"{loss.level:g} " if loss.level else ""
    plus = f"{level}+ " if level else ""
    if loss.regression:
        return [f"{plus}{rising} − y_i ≤ ξ_i", f"{plus}y_i − ({falling}) ≤ ξ_(n+i)"]
    below = f"{level}− ({falling}) ≤ ξ_i; for positive bags"
    return [f"{plus}{rising} ≤ ξ_i; for negative bags", below]


@builder
def copied_label_svm(model: InstanceModel, *, form: str = "quadratic") -> HingeProblem:
    """Build the SVM on all instances, each with its bag's label. mi-SVM starts there."""
    return _labelled_svm(model, model.copied_labels(), "The SVM on copied labels", form)


@builder
def mean_witness_svm(model: InstanceModel, *, form: str = "quadratic") -> HingeProblem:
    """Build MI-SVM's start: the negative instances against the means of the positive bags."""
    instances = model.bags.rows
    negatives, positives = np.flatnonzero(model.y[model.owners] < 0), np.flatnonzero(model.y > 0)
    means = means_by_segment(instances, model.bags.offsets)[positives]
    bags = np.concatenate([model.owners[negatives], positives])
    points = stack_rows([instances[negatives], means])
    hinges = svm_hinges(points, model.y[bags], model.weights[bags], model.lam)
    return _instance_problem(model, hinges, bags, f"{type(model).__name__}, the start", form)


@builder
def relabelled_svm(
    model: InstanceModel, w: ArrayLike, b: float, *, form: str = "quadratic"
) -> HingeProblem:
    """Build one CCCP step: the SVM on the witnesses, or the labels, that are best at (w, b)."""
    return _labelled_svm(model, model.labelling(w, b), f"{type(model).__name__}, one step", form)


@builder
def annealed_svm(
    model: Annealed, beliefs: Array, temperature: float, *, form: str = "quadratic"
) -> HingeProblem:
    """Build one step of annealing. Its value is the annealed objective at these `beliefs`."""
    title = f"{type(model).__name__}, one step at T = {temperature:.3g}"
    return _labelled_svm(model, model.believed(beliefs, temperature), title, form)


def _labelled_svm(model: InstanceModel, chosen: Labelling, title: str, form: str) -> HingeProblem:
    points = model.bags.rows[chosen.rows]
    hinges = svm_hinges(points, chosen.labels, model.weights_of(chosen), model.lam)
    hinges = replace(hinges, constant=chosen.price)
    return _instance_problem(model, hinges, model.owners[chosen.rows], title, form)


def _instance_problem(
    model: InstanceModel, hinges: Hinges, bags: Indices, title: str, form: str
) -> HingeProblem:
    hinges = replace(hinges, lam=model.penalty.ridge, penalty=model.penalty.without("ridge"))
    # Only the negative bags' terms stay the same from round to round.
    moving = model.y[bags] > 0
    margin = "y_i (x_i·w + b) ≥ 1 − ξ_i"
    return HingeProblem(hinges, title, [margin], form, moving=moving, bags=bags)


@dataclass(frozen=True, kw_only=True)
class Steps:
    """How to bound a model's objective. The model needs `objective(w, b)` and `n_features`.

    Attributes
    ----------
    first : callable
        ``first(model)`` builds the problem whose solution is the start.
    bound : callable
        ``bound(model, point, step=, form=)`` builds a convex upper bound on the objective that
        touches it at the `Hyperplane` `point`. `step` and `form` are CCCP's settings.
    """

    first: Callable[[Any], Subproblem]
    bound: Callable[..., Subproblem]


_STEPS: dict[type, Steps] = {}


def register_model(kind: type, steps: Steps) -> None:
    """Let `CCCP` run models of the class `kind`, and of its subclasses.

    Parameters
    ----------
    kind : type
    steps : Steps
    """
    _STEPS[kind] = steps


def steps_for(model: object) -> Steps:
    """Return the steps registered for the model's class."""
    for kind in type(model).__mro__:
        if kind in _STEPS:
            return _STEPS[kind]
    if isinstance(model, SmoothModel):
        raise InputError(f"{type(model).__name__} has no convex steps for CCCP. Use LBFGS.")
    raise InputError(
        f"This loop takes a model of bags, such as EMIL, not {type(model).__name__}. "
        "Kernel models go to Wrapper or Newton."
    )


def _instance_bound(model: InstanceModel, point: Hyperplane, *, step: str, form: str) -> Subproblem:
    return relabelled_svm(model, point.w, point.b, form=form)


register_model(InstanceModel, Steps(first=copied_label_svm, bound=_instance_bound))
register_model(MISVM, Steps(first=mean_witness_svm, bound=_instance_bound))
register_model(EMIL, Steps(first=centre_svm, bound=lambda m, at, **how: emil_socp(m, at.w, **how)))
