"""The SVM on the kernel Σ σ_m K_m: the first step of each round of the wrapper."""

from functools import cached_property
from typing import Any

import numpy as np

from mil_socp.builders.hinges import HingePoint, Hinges, svm_hinges
from mil_socp.builders.kernel_problem import LOSS, SLACK, KernelProblem, kernel_factor
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import Encoding, Line
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.support.checks import check_choice, check_weights
from mil_socp.support.types import Array

_PRIMAL = [
    Line(f"½‖w‖² + {LOSS.text}", rf"\tfrac12 \|w\|^2 + {LOSS.latex}"),
    Line(
        "y_i (φ_i·w + b) ≥ 1 − ξ_i, where φ_i·φ_j = Σ σ_m K_m(x_i, x_j)",
        r"y_i (\phi_i^\top w + b) \ge 1 - \xi_i, \quad "
        r"\phi_i^\top \phi_j = \sum_m \sigma_m K_m(x_i, x_j)",
    ),
    SLACK,
]
_DUAL = [
    Line(
        "½ (αy)ᵀ(Σ σ_m K_m)(αy) − Σ α_i",
        r"\tfrac12 (\alpha y)^\top \Big(\sum_m \sigma_m K_m\Big) (\alpha y) - \sum_i \alpha_i",
    ),
    Line("y·α = 0", r"y^\top \alpha = 0"),
    Line("0 ≤ α_i ≤ C ω_i", r"0 \le \alpha_i \le C \omega_i"),
]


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
        if sigma is None:
            sigma = model.constant_machine().sigma
        self.sigma = check_weights(sigma, len(model.kernels), "kernel", name="sigma")

    @property
    def needs_cones(self) -> bool:
        """False: both forms are quadratic programs."""
        return False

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
    def factor(self) -> Array:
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
        scores = self.kernels.products(alpha * self.model.y)[0]
        return self.solution(self.sigma, alpha, self.model.risk.best_bias(scores))

    def encode(self) -> Encoding:
        """Write the problem in cvxpy."""
        from mil_socp.builders.svm_encoding import DualEncoding, PrimalEncoding

        kind = PrimalEncoding if self.form == "primal" else DualEncoding
        return kind(self.model.risk, self.factor, self.machine)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        return list(_PRIMAL if self.form == "primal" else _DUAL)

    def as_hinges(self) -> Hinges:
        """Return the SVM on `factor`."""
        return svm_hinges(self.factor, self.model.y, self.model.caps, lam=1.0)

    def from_hinge_point(self, point: HingePoint) -> KernelMachine:
        """Turn the hinges' multipliers into α."""
        return self.machine(point.a)


@builder
def weighted_svm(model: CKL, sigma: Any = None, *, form: str = "primal") -> WeightedSVM:
    """Build the SVM whose kernel is Σ σ_m K_m.

    Its optimum is the least of ½ Σ ‖f_m‖²/σ_m + C Σ ω_i ξ_i. For σ on the hierarchical simplex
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
