"""The builders of MKL and CKL: the SVM for fixed σ, and the whole problem as one cone program."""

from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.builders.kernel_problem import KernelProblem, kernel_factor
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import Encoding, symbols
from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.models.parts import Line
from mil_socp.support.checks import check_choice, check_weights
from mil_socp.support.types import Array, Matrix

# For each loss, its part of the dual objective and the constraints on α.
_BOX = ("y·α = 0", "0 ≤ α_i ≤ C ω_i")
_DUALS = {
    "hinge": ("Σ α_i", *_BOX),
    "logistic": ("Σ C ω_i H(α_i / C ω_i)", *_BOX),
    "squared": ("y·α + Σ α_i² / 2Cω_i", "Σ α_i = 0"),
    "epsilon": ("y·α + ε Σ |α_i|", "Σ α_i = 0", "|α_i| ≤ C ω_i"),
}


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
            gain, *constraints = _DUALS[self.model.loss.kind]
            beta = "α" if self.model.loss.regression else "(αy)"
            return [symbols(f) for f in (f"½ {beta}ᵀ(Σ_m σ_m K_m){beta} − {gain}", *constraints)]
        factor = symbols("φ_i·φ_j = Σ_m σ_m K_m(x_i, x_j)")
        return [*_primal_lines(self.model, "½‖w‖²", "φ_i·w"), factor]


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
        names, norms = ["Ω", *groups, "a"], list[Line]()
        for level, power in enumerate(self.norm.powers):
            ratio, (above, below) = (
                Fraction(power).limit_denominator(10**4),
                names[level : level + 2],
            )
            formula = f"‖{below}[l]‖{{}} ≤ {above}_l" if level else f"‖{below}‖{{}} ≤ {above}"
            norms.insert(0, symbols(formula, Line(f"_({ratio})", f"_{{{ratio}}}")))
        margins = _primal_lines(self.model, "½ Ω²", "Σ_m φ_m(x_i)·w_m")
        return [*margins, symbols("‖w_m‖ ≤ a_m"), *norms]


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


def _primal_lines(model: CKL, penalty: str, score: str) -> list[Line]:
    """Return the objective with this `penalty`, and the constraints that tie ξ to the `score`."""
    loss, score = model.loss, f"({score} + b)"
    if loss.kind == "squared":
        margin = f"y_i − {score} = ξ_i"
    elif loss.regression:
        margin = f"|y_i − {score}| ≤ {-loss.level:g} + ξ_i"
    else:
        margin = f"y_i {score} ≥ {loss.level:g} − ξ_i"
    objective = symbols(f"{penalty} + C Σ ω_i {{}}", loss.line)
    return [objective, symbols(margin), *[symbols("ξ ≥ 0")] * loss.has_corner]
