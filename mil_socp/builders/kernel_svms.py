"""The builders of MKL and CKL: the SVM for fixed σ, and the whole problem as one cone program."""

from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.builders.kernel_problem import KernelProblem, kernel_factor
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import Encoding
from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.losses import Loss
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.models.parts import Line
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

    def __init__(self, model: CKL, sigma: ArrayLike | None, form: str) -> None:
        self.form = check_choice("form", form, ("primal", "dual"))
        super().__init__(model, f"The σ-reweighted SVM ({form})")
        if form == "dual" and model.loss.kind not in _DUALS:
            raise InputError("A loss of your own has no dual in cvxpy: use `form='primal'`.")
        sigma = model.hierarchy.equal_sigma if sigma is None else sigma
        self.sigma = check_weights(sigma, len(model.kernels), "kernel", name="sigma")

    @property
    def needs_cones(self) -> bool:
        """False where the loss makes both forms quadratic programs."""
        return self.model.loss.cone not in ("linear", "quadratic")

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
        from mil_socp.builders.kernel_encoding import DualEncoding, PrimalEncoding

        kind = PrimalEncoding if self.form == "primal" else DualEncoding
        return kind(self.model.risk, self.factor, self.machine)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        if self.form == "dual":
            return _dual_lines(self.model.loss)
        penalty, score = Line("½‖w‖²", r"\tfrac12 \|w\|^2"), Line("φ_i·w", r"\phi_i^\top w")
        objective, margin, *slack = _primal_lines(self.model.loss, penalty, score)
        margin = Line(
            f"{margin.text}, where {_FACTOR.text}", rf"{margin.latex}, \quad {_FACTOR.latex}"
        )
        return [objective, margin, *slack]


@builder
def weighted_svm(
    model: CKL, sigma: ArrayLike | None = None, *, form: str = "primal"
) -> WeightedSVM:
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


class MixedNormSVM(KernelProblem):
    """The SVM under the mixed norm. `mixed_norm_svm` builds it."""

    needs_cones = True

    def __init__(self, model: CKL, norms: Array | None, sigma: Array | None) -> None:
        super().__init__(model, "The mixed-norm SVM")
        hierarchy, self.kernels, self.sigma = model.hierarchy, model.kernels, sigma
        self.norm = NestedNorm(hierarchy.parents, tuple(max(p, 1.0) for p in hierarchy.powers))
        self.leaf_kernels, self.leaf_scales = hierarchy.leaf_kernels, np.ones(hierarchy.n_leaves)
        if model.is_convex:
            return
        if norms is None:
            raise InputError(
                f"{model.hierarchy!r} is not convex, so no one cone program solves it: p and q "
                "must add up to at most 1. Use Newton or Wrapper."
            )
        # Ω is concave in the norms g_l of its lowest sparse level, so the tangent Σ c_l g_l bounds
        # it from above. That divides the kernels by c_l², and leaves out the nodes at zero.
        level = hierarchy.sparse_levels[-1]
        slopes = hierarchy.gradient(norms if np.any(norms) else self.leaf_scales, level)
        self.leaf_scales = np.nan_to_num(slopes**-2.0)[hierarchy.leaf_nodes(level)]
        self.title += ", on a tangent to its norm"

    def encode(self) -> Encoding:
        """Write the problem in cvxpy."""
        from mil_socp.builders.kernel_encoding import MixedNormEncoding

        return MixedNormEncoding(self)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        depth = self.model.hierarchy.depth
        groups = ["g"] if depth == 2 else [f"g{level}" for level in range(depth - 1)]
        symbols = [("Ω", r"\Omega"), *((g, g) for g in groups), ("a", "a")]
        norms = []
        for level, power in enumerate(self.norm.powers):
            (above, above_latex), (below, below_latex) = symbols[level : level + 2]
            ratio, node = Fraction(power).limit_denominator(10**4), "_l" if level else ""
            within = "[l]" if level else ""
            norms.append(
                Line(
                    f"‖{below}{within}‖_({ratio}) ≤ {above}{node}",
                    rf"\|{below_latex}_{{{within}}}\|_{{{ratio}}} \le {above_latex}{node}",
                )
            )
        score = Line("Σ_m φ_m(x_i)·w_m", r"\sum_m \phi_m(x_i)^\top w_m")
        return [
            *_primal_lines(self.model.loss, Line("½ Ω²", r"\tfrac12 \Omega^2"), score),
            Line("‖w_m‖ ≤ a_m", r"\|w_m\| \le a_m"),
            *norms[::-1],
        ]


@builder
def mixed_norm_svm(
    model: CKL, norms: Array | None = None, *, sigma: Array | None = None
) -> MixedNormSVM:
    """Build the one cone program whose optimum is the least J.

    The variables are w (the leaves' coefficients, one after another), b, xi, a (a bound on each
    leaf's norm) and omega. A Gram matrix enters by a factor. Powers that are simple fractions
    are written in second-order cones, which ECOS takes; any others need power cones.

    Parameters
    ----------
    model : CKL
    norms : array of shape (n_leaves,), optional
        Needed where J is not convex. The program then minimises the convex bound on J that
        touches it at these norms ‖f_m‖, such as ``model.norms(solution)``.
    sigma : array of shape (n_kernels,), optional
        The weights that a round of `Newton` reached, kept as `sigma`. They change nothing.

    Returns
    -------
    Subproblem
        Its `problem` is a plain cvxpy problem, and its solution a `KernelMachine`.
    """
    return MixedNormSVM(model, norms, sigma)


_SLACK = Line("ξ ≥ 0", r"\xi \ge 0")
_BOX = [
    Line("y·α = 0", r"y^\top \alpha = 0"),
    Line("0 ≤ α_i ≤ C ω_i", r"0 \le \alpha_i \le C \omega_i"),
]
_BALANCE = Line("Σ α_i = 0", r"\sum_i \alpha_i = 0")
_DUALS: dict[str, list[Line]] = {
    "hinge": [Line("Σ α_i", r"\sum_i \alpha_i"), *_BOX],
    "logistic": [
        Line("Σ C ω_i H(α_i / C ω_i)", r"\sum_i C \omega_i H(\alpha_i / C \omega_i)"),
        *_BOX,
    ],
    "squared": [
        Line("y·α + Σ α_i² / 2Cω_i", r"y^\top \alpha + \sum_i \alpha_i^2 / 2 C \omega_i"),
        _BALANCE,
    ],
    "epsilon": [
        Line("y·α + ε Σ |α_i|", r"y^\top \alpha + \varepsilon \|\alpha\|_1"),
        _BALANCE,
        Line("|α_i| ≤ C ω_i", r"|\alpha_i| \le C \omega_i"),
    ],
}


def _primal_lines(loss: Loss, penalty: Line, score: Line) -> list[Line]:
    """Return the objective with this `penalty`, and the constraints that tie ξ to the `score`."""
    text, latex = f"({score.text} + b)", rf"\Big({score.latex} + b\Big)"
    if loss.kind == "squared":
        margin = Line(f"y_i − {text} = ξ_i", rf"y_i - {latex} = \xi_i")
    elif loss.regression:
        width = f"{-loss.level:g}"
        margin = Line(f"|y_i − {text}| ≤ {width} + ξ_i", rf"|y_i - {latex}| \le {width} + \xi_i")
    else:
        level = f"{loss.level:g}"
        margin = Line(f"y_i {text} ≥ {level} − ξ_i", rf"y_i {latex} \ge {level} - \xi_i")
    objective = Line(
        f"{penalty.text} + C Σ ω_i {loss.line.text}",
        rf"{penalty.latex} + C \sum_i \omega_i {loss.line.latex}",
    )
    return [objective, margin, *([_SLACK] if loss.has_corner else [])]


def _dual_lines(loss: Loss) -> list[Line]:
    """Return the dual of the σ-reweighted problem, for a built-in loss."""
    gain, *constraints = _DUALS[loss.kind]
    text, latex = ("α", r"\alpha") if loss.regression else ("(αy)", r"(\alpha y)")
    objective = Line(
        f"½ {text}ᵀ(Σ σ_m K_m){text} − {gain.text}",
        rf"\tfrac12 {latex}^\top \Big(\sum_m \sigma_m K_m\Big) {latex} - {gain.latex}",
    )
    return [objective, *constraints]
