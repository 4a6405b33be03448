"""The convex problems of composite eMIL: eMIL's own, on columns scaled by sqrt(σ)."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import Conditioning, HingePoint, Hinges
from mil_socp.builders.steps import Steps, centre_svm, emil_socp, register_model
from mil_socp.builders.subproblem import builder
from mil_socp.exceptions import InputError
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.parts import require
from mil_socp.models.penalties import OwnTerms
from mil_socp.support.checks import check_weights
from mil_socp.support.types import Array, Indices


class CompositeStep(HingeProblem):
    """One of eMIL's problems, without the columns whose σ is zero and with the others scaled.

    Attributes
    ----------
    columns : ndarray of int
        The model's columns that the variable w stands for.
    scales : ndarray
        sqrt(σ) for each of them. The model's weights are these times the variable w.
    unscaled : Hinges
        The problem on all the columns, as they are.
    """

    columns: Indices
    unscaled: Hinges

    def __init__(self, whole: HingeProblem, scales: Array) -> None:
        vars(self).update(vars(whole), unscaled=whole.hinges, columns=np.flatnonzero(scales))
        self.title = f"{whole.title}, on {len(self.columns)} columns scaled by sqrt(σ)"
        self.scales, penalty = scales[self.columns], whole.hinges.penalty
        change = Conditioning(np.zeros(len(scales)), self.columns, 1 / self.scales)
        if (scales != 1).any():
            self.hinges = change.apply(whole.hinges)
        if penalty.own:
            restoring = sparse.diags_array(scales, format="csc")[:, self.columns]
            functions = penalty.own.penalty, penalty.own.constraints
            scaled = (f and (lambda w, b, f=f: f(restoring @ w, b)) for f in functions)
            penalty = replace(penalty, members=(OwnTerms(*scaled),))
            self.hinges = replace(self.hinges, penalty=penalty)

    def restore(self, solution: HingePoint | Hyperplane) -> Hyperplane:
        """Turn a solution of this problem into a hyperplane on the model's columns."""
        w = np.zeros(self.unscaled.n_features)
        w[self.columns] = self.scales * solution.w
        return Hyperplane(w, solution.b)

    def forward(self, point: Hyperplane) -> Hyperplane:
        """Express a hyperplane of the model in this problem's variables."""
        return Hyperplane(point.w[self.columns] / self.scales, point.b)


@builder
def composite_socp(
    model: CompositeEMIL,
    w: ArrayLike,
    sigma: ArrayLike,
    *,
    step: str = "paper",
    form: str = "epigraph",
) -> CompositeStep:
    """Build one CCCP step of composite eMIL, with the blocks' weights held at `sigma`.

    Where `sigma` comes from the model's hierarchy, the problem bounds the objective from above,
    and it touches at `w` if `sigma` is that of ``model.plane(w, b)``.

    Parameters
    ----------
    model : CompositeEMIL
    w : array of shape (n_features,)
        Where the positive bags' witnesses are taken.
    sigma : array of shape (n_blocks,)
        Zero or more. A block of weight zero is left out of the problem.
    step, form
        As for `emil_socp`.

    Returns
    -------
    CompositeStep
        Its variable w is in scaled units: ``restore(decode())`` gives the model's hyperplane.
    """
    require(model, CompositeEMIL, "composite_socp", "a CompositeEMIL model")
    sigma = check_weights(sigma, model.hierarchy.n_kernels, "block", name="sigma")
    if not sigma.any():
        raise InputError("Every sigma is zero: at least one block must have a weight.")
    whole = emil_socp(model.plain, w, step=step, form=form)
    return CompositeStep(whole, np.sqrt(sigma)[model.blocks])


@builder
def composite_start(model: CompositeEMIL) -> CompositeStep:
    """Build the SVM on the bags' centres, with all leaves of the hierarchy counted as equal."""
    sigma = model.hierarchy.equal_sigma
    return CompositeStep(centre_svm(model.plain), np.sqrt(sigma)[model.blocks])


def _bound(model: CompositeEMIL, point: Hyperplane, **settings: str) -> CompositeStep:
    return composite_socp(model, point.w, model.hierarchy.equal_sigma, **settings)


register_model(CompositeEMIL, Steps(first=composite_start, bound=_bound))
