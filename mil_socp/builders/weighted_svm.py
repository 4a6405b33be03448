"""The SVM on the kernel Σ σ_m K_m: the first step of each round of the wrapper."""

from functools import cached_property
from typing import Any

import numpy as np

from mil_socp.builders.hinges import HingePoint, Hinges, svm_hinges
from mil_socp.builders.kernel_lines import dual_lines, primal_lines
from mil_socp.builders.kernel_problem import KernelProblem, kernel_factor
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import Encoding, Line
from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.losses import Epsilon, Hinge, Squared, is_built_in
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.support.checks import check_choice, check_weights
from mil_socp.support.types import Array, Matrix

_FACTOR = Line(
    "φ_i·φ_j = Σ σ_m K_m(x_i, x_j)", r"\phi_i^\top \phi_j = \sum_m \sigma_m K_m(x_i, x_j)"
)


class WeightedSVM(KernelProblem):
    """The σ-reweighted SVM. `weighted_svm` builds it.

    Attributes
    ----------
    sigma : ndarray of shape (n_kernels,)
    form : {"primal", "dual"}
    """

    norm, leaf_kernels, leaf_scales = NestedNorm((), ()), np.zeros(1, dtype=np.intp), np.ones(1)

    def __init__(self, model: CKL, sigma: Any, form: str) -> None:
        self.form = check_choice("form", form, ("primal", "dual"))
        super().__init__(model, f"The σ-reweighted SVM ({form})")
        if form == "dual" and not is_built_in(model.loss):
            raise InputError("A loss of your own has no dual in cvxpy: use `form='primal'`.")
        if sigma is None:
            sigma = model.constant_machine().sigma
        self.sigma = check_weights(sigma, len(model.kernels), "kernel", name="sigma")

    @property
    def needs_cones(self) -> bool:
        """False where the loss makes both forms quadratic programs."""
        return type(self.model.loss) not in (Hinge, Epsilon, Squared)

    @property
    def is_linear(self) -> bool:
        """Whether every kernel with a weight is kept as columns."""
        return not self.kernels.grams

    @cached_property
    def kernels(self) -> KernelStack:  # type: ignore[override]
        """The one kernel Σ σ_m K_m."""
        return self.model.kernels.merged(self.sigma)

    @property
    def gram(self) -> Array:
        """Σ σ_m K_m, of shape (n_samples, n_samples)."""
        return self.kernels.gram(0)

    @cached_property
    def factor(self) -> Matrix:
        """Φ with ΦΦᵀ = `gram`: the columns times sqrt(σ) if `is_linear`, else from eigenvectors."""
        return kernel_factor(self.kernels, np.ones(1))

    def solution(self, leaf_sigma: Array, alpha: Array, b: float) -> KernelMachine:
        """Return the SVM, whose weights are fixed."""
        return KernelMachine(sigma=self.sigma, alpha=alpha, b=b)

    def leaf_sigma(self, solution: KernelMachine) -> Array:
        """Return one, for the one kernel."""
        return np.ones(1)

    def machine(self, alpha: Array) -> KernelMachine:
        """Make a solution of a solver's multipliers: feasible, and with the best b for them."""
        alpha = self.model.risk.feasible(alpha)
        _, scores = self.kernels.measure(alpha * self.model.risk.signs, np.ones(1))
        return self.solution(self.sigma, alpha, self.model.risk.best_bias(scores))

    def encode(self) -> Encoding:
        """Write the problem in cvxpy."""
        from mil_socp.builders.svm_encoding import DualEncoding, PrimalEncoding

        kind = PrimalEncoding if self.form == "primal" else DualEncoding
        return kind(self.model.risk, self.factor, self.machine)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        if self.form == "dual":
            return dual_lines(self.model.loss)
        penalty, score = Line("½‖w‖²", r"\tfrac12 \|w\|^2"), Line("φ_i·w", r"\phi_i^\top w")
        objective, margin, *slack = primal_lines(self.model.loss, penalty, score)
        margin = Line(
            f"{margin.text}, where {_FACTOR.text}", rf"{margin.latex}, \quad {_FACTOR.latex}"
        )
        return [objective, margin, *slack]

    def as_hinges(self) -> Hinges | None:
        """Return the SVM on `factor`, where the loss is the hinge."""
        if type(self.model.loss) is not Hinge:
            return None
        return svm_hinges(self.factor, self.model.y, self.model.caps, lam=1.0)

    def from_hinge_point(self, point: HingePoint) -> KernelMachine:
        """Turn the hinges' multipliers into α."""
        return self.machine(point.a)


@builder
def weighted_svm(model: CKL, sigma: Any = None, *, form: str = "primal") -> WeightedSVM:
    """Build the SVM whose kernel is Σ σ_m K_m, or its like under the model's loss.

    Its optimum is the least of ½ Σ ‖f_m‖²/σ_m + C Σ ω_i ℓ_i. For σ on the hierarchical simplex
    that is an upper bound on J.

    Parameters
    ----------
    model : CKL
    sigma : array of shape (n_kernels,), optional
        Zero or more. By default the equal weights from which the loops start.
    form : {"primal", "dual"}
        The primal has the variables w, b and xi. The dual has alpha, and is a maximisation with
        the same optimal value.

    Returns
    -------
    Subproblem
        Its `problem` is a plain cvxpy problem, and its solution a `KernelMachine`.
    """
    return WeightedSVM(model, sigma, form)
