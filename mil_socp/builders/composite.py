"""The convex problems of composite eMIL: eMIL's own, on columns scaled by sqrt(σ)."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.builders.emil import centre_svm, emil_socp
from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import HingePoint
from mil_socp.builders.subproblem import builder
from mil_socp.data.factors import Factors
from mil_socp.data.segments import scale_columns
from mil_socp.models.composite import CompositeEMIL, check_composite
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.support.types import Array, Matrix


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

    def __init__(self, whole: HingeProblem, scales: Array) -> None:
        self.columns = np.flatnonzero(scales)
        self.scales = scales[self.columns]
        hinges = scaled = self.unscaled = whole.hinges
        if (scales != 1).any():
            scaled = replace(
                hinges,
                slopes=self._scaled(hinges.slopes),
                factors=Factors(self._scaled(hinges.factors.rows), hinges.factors.offsets),
                linear=hinges.linear[self.columns] * self.scales,
            )
        title = f"{whole.title}, on {len(self.columns)} columns scaled by sqrt(σ)"
        super().__init__(
            scaled,
            title,
            whole._margins,
            whole.form,
            whole._linear_term,
            moving=whole.moving,
            bags=whole.bags,
        )

    def restore(self, solution: HingePoint | Hyperplane) -> Hyperplane:
        """Turn a solution of this problem into a hyperplane on the model's columns."""
        w = np.zeros(self.unscaled.n_features)
        w[self.columns] = self.scales * solution.w
        return Hyperplane(w, solution.b)

    def forward(self, point: Hyperplane) -> Hyperplane:
        """Express a hyperplane of the model in this problem's variables."""
        return Hyperplane(point.w[self.columns] / self.scales, point.b)

    def dual_parts(self, solution: HingePoint) -> tuple[float, Array]:
        """Return the dual objective's linear part, and the loss's slope along every column."""
        hinges = self.unscaled
        return hinges.dual_parts(*hinges.feasible_duals(solution.a, solution.u))

    def _scaled(self, matrix: Matrix) -> Matrix:
        if len(self.columns) < matrix.shape[1]:
            dense = not sparse.issparse(matrix)
            matrix = matrix.take(self.columns, axis=1) if dense else matrix[:, self.columns]
        return scale_columns(matrix, self.scales)


@builder
def composite_socp(
    model: CompositeEMIL, w: Any, sigma: Any, *, step: str = "paper", form: str = "epigraph"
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
    scales = check_composite(model, "composite_socp").column_scales(sigma)
    return CompositeStep(emil_socp(model.plain, w, step=step, form=form), scales)


@builder
def composite_start(model: CompositeEMIL) -> CompositeStep:
    """Build the SVM on the bags' centres, with all leaves of the hierarchy counted as equal."""
    hierarchy = check_composite(model, "composite_start").hierarchy
    scales = model.column_scales(hierarchy.sum_by_kernel(hierarchy.sigma()))
    return CompositeStep(centre_svm(model.plain), scales)
