"""The builders of MKL and CKL: the SVM for fixed σ, the σ for fixed f, and both at once."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.builders import kernel_encoding as written
from mil_socp.builders.subproblem import Subproblem, builder
from mil_socp.conic.encoding import Encoding, symbols
from mil_socp.conic.summary import Certificate, Residuals
from mil_socp.exceptions import InputError
from mil_socp.models.ckl import CKL, KernelMachine
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.models.parts import Line, require
from mil_socp.support.checks import check_choice, check_weights
from mil_socp.support.types import Array

_ONE_KERNEL = Hierarchy(p=0, q=1, kernels=1)
# For each loss, its part of the dual objective and the constraints on α.
_BOX = ("y·α = 0", "0 ≤ α_i ≤ C ω_i")
_DUALS = {
    "hinge": ("Σ α_i", *_BOX),
    "logistic": ("Σ C ω_i H(α_i / C ω_i)", *_BOX),
    "squared": ("y·α + Σ α_i² / 2Cω_i", "Σ α_i = 0"),
    "epsilon": ("y·α + ε Σ |α_i|", "Σ α_i = 0", "|α_i| ≤ C ω_i"),
}


class KernelProblem(Subproblem):
    """A convex problem on a `CKL` model, whose solution is a `KernelMachine`.

    Attributes
    ----------
    model : CKL
    sigma : ndarray of shape (n_kernels,)
        The kernels' weights in the round that it belongs to.
    """

    unit, structure = "sample", "kernels"
    form: str
    sigma: Array | None

    def __init__(self, model: CKL) -> None:
        self.model, self.parts = require(model, CKL, self.title, "a CKL model"), model.parts

    @cached_property
    def convex(self) -> CKL:
        """The convex model whose J this problem minimises."""
        return self.model

    def to_convex(self, solution: KernelMachine) -> KernelMachine:
        """Express a solution of `model` as one of `convex`."""
        return solution

    def from_convex(self, solution: KernelMachine) -> KernelMachine:
        """Undo `to_convex`."""
        return solution

    def encode(self, *, scaled: bool = False) -> Encoding:
        """Write the problem in cvxpy."""
        if self.form == "dual":
            return written.DualEncoding(self.convex, self.from_convex)
        kind = written.PrimalEncoding if self.form == "primal" else written.MixedNormEncoding
        return kind(self.convex, self.from_convex, scaled=scaled)

    def encode_for_reuse(self) -> Encoding:
        """Write it in units that suit a solver."""
        return self.encode(scaled=True)

    def multipliers(self, solution: KernelMachine) -> Array:
        """Return |α|."""
        return np.abs(solution.alpha)

    def certify(self, solution: KernelMachine) -> Certificate:
        """Bound the optimum from both sides."""
        seen = self.convex.evaluate(self.to_convex(solution))
        return Certificate(seen.objective, cast("float", seen.bound))

    def dual_residuals(self, solution: KernelMachine) -> Residuals:
        """Measure α's own conditions. The functions, slacks and norms all follow from α and σ."""
        alpha, risk, found = solution.alpha, self.model.risk, self.certify(solution)
        outside = np.abs(alpha - alpha.clip(*risk.limits))
        imbalance = np.abs(alpha * risk.signs @ risk.free).max()
        worst = f"margin of sample {outside.argmax()}" if outside.max() > imbalance else "b"
        breach = float(max(imbalance, outside.max()))
        return Residuals(
            dual=breach,
            value=found.value,
            dual_value=found.bound,
            worst_dual=worst if breach else "",
        )


class WeightedSVM(KernelProblem):
    """The σ-reweighted SVM. `weighted_svm` builds it."""

    sigma: Array

    def __init__(self, model: CKL, sigma: ArrayLike | None, form: str) -> None:
        self.form = check_choice("form", form, ("primal", "dual"))
        self.title = f"The σ-reweighted SVM ({form})"
        super().__init__(model)
        if form == "dual" and model.loss.kind not in _DUALS:
            raise InputError(f"{model.loss!r} has no dual in cvxpy: use `form='primal'`.")
        sigma = model.hierarchy.equal_sigma if sigma is None else sigma
        self.sigma = check_weights(sigma, len(model.kernels), "kernel", name="sigma")

    @property
    def needs_cones(self) -> bool:
        """False where the loss makes both forms quadratic programs."""
        return self.model.loss.kind not in ("hinge", "epsilon", "squared")

    @cached_property
    def convex(self) -> CKL:
        """The model of the one kernel Σ σ_m K_m."""
        return self.model.on(self.model.kernels.merged(self.sigma), _ONE_KERNEL)

    def to_convex(self, solution: KernelMachine) -> KernelMachine:
        """Give the one kernel a weight of one."""
        return replace(solution, sigma=np.ones(1), leaf_sigma=None)

    def from_convex(self, solution: KernelMachine) -> KernelMachine:
        """Give the model's kernels their fixed weights."""
        return replace(solution, sigma=self.sigma)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        if self.form == "dual":
            gain, *constraints = _DUALS[self.model.loss.kind]
            beta = "α" if self.model.loss.regression else "(αy)"
            constraints += [f"Zᵀ{beta} = 0"] * (self.model.risk.free.shape[1] > 1)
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

    title, form, needs_cones = "The mixed-norm SVM", "one-shot", True

    def __init__(self, model: CKL, norms: Array | None, sigma: Array | None) -> None:
        super().__init__(model)
        self.sigma = sigma
        if model.constraints:
            raise InputError("With `constraints` on σ, use Wrapper (`method='wrapper'`).")
        if model.is_convex:
            return
        if norms is None:
            raise InputError(
                f"{model.hierarchy!r} is not convex, so no one cone program solves it: p and q "
                "must add up to at most 1. Use Newton or Wrapper."
            )
        self.convex = model.on(model.kernels, model.hierarchy.tangent(norms))
        self.title += ", on a tangent to its norm"

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        tree, lines = self.convex.hierarchy, _primal_lines(self.model, "½ Ω²", "Σ_m φ_m(x_i)·w_m")
        names = ["Ω", *(f"g{j}" if tree.depth > 2 else "g" for j in range(tree.depth - 1)), "a"]
        lines.append(symbols("‖w_m‖ ≤ a_m"))
        for level, power in reversed(list(enumerate(tree.powers))):
            above, below = names[level : level + 2]
            formula = f"‖{below}[l]‖{{}} ≤ {above}_l" if level else f"‖{below}‖{{}} ≤ Ω"
            ratio = Fraction(power).limit_denominator(10**4)
            lines.append(symbols(formula, Line(f"_({ratio})", f"_{{{ratio}}}")))
        return lines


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


class SigmaStep(Subproblem):
    """Minimise ½ Σ a_m²/σ_m. `sigma_step` builds it."""

    title, unit, needs_cones = "The σ step", "kernel", True

    def __init__(self, model: CKL, norms: ArrayLike) -> None:
        self.model = require(model, CKL, "sigma_step", "a CKL model")
        if not model.is_convex:
            raise InputError(f"{model.hierarchy!r} is not convex: p + q must be at most 1.")
        self.norms = check_weights(norms, model.hierarchy.n_leaves, "leaf", name="norms")

    def encode(self) -> Encoding:
        """Write the problem in cvxpy."""
        return written.SigmaEncoding(self.model, self.norms)

    def formulation_lines(self) -> list[Line]:
        """Return the objective and then the constraints, in symbols."""
        own = (Line(str(each), rf"\verb|{each}|") for each in self.model.weight_set.own)
        simplex = symbols("σ ≤ s; for some s on the hierarchical simplex")
        return [symbols("½ Σ_m a_m² / σ_m"), simplex, *own]

    def multipliers(self, solution: written.Weights) -> Array:
        """Return the leaves' prices."""
        return solution.prices

    def certify(self, solution: written.Weights) -> Certificate:
        """Bound the optimum from below by Cauchy and Schwarz's inequality, with the prices."""
        (sigma, prices), norms = solution, self.norms
        value = 0.5 * norms**2 @ (1 / np.where(sigma > 0, sigma, np.inf))
        most = prices @ self.model.weight_set.farthest(prices)
        return Certificate(float(value), float(0.5 * (norms @ np.sqrt(prices)) ** 2 / (most or 1)))


@builder
def sigma_step(model: CKL, norms: ArrayLike) -> SigmaStep:
    """Build the problem of the best σ for fixed functions: minimise ½ Σ a_m²/σ_m.

    σ ranges over the hierarchical simplex, under the model's `constraints`. With none, the
    optimum is ½ Ω², at ``model.hierarchy.sigma(norms)``.

    Parameters
    ----------
    model : CKL
        It must be convex.
    norms : array of shape (n_leaves,)
        a = ‖f_m‖, such as ``model.norms(solution)``.

    Returns
    -------
    Subproblem
        Its `problem` has the variable sigma, and its solution the leaves' `sigma` and `prices`.
    """
    return SigmaStep(model, norms)


def _primal_lines(model: CKL, penalty: str, score: str) -> list[Line]:
    """Return the objective with this `penalty`, and the constraints that tie ξ to the `score`."""
    loss, score = model.loss, score + " + z_i·γ" * (model.risk.free.shape[1] > 1)
    if not model.risk.is_entrywise:
        objective = symbols(f"{penalty} + C Σ ω_i ({{}} − ξ_i); over the events", loss.line)
        return [objective, symbols(f"{score} = ξ_i")]
    score = f"({score} + b)"
    if loss.kind == "squared":
        margin = f"y_i − {score} = ξ_i"
    elif loss.regression:
        margin = f"|y_i − {score}| ≤ {-loss.level:g} + ξ_i"
    else:
        margin = f"y_i {score} ≥ {loss.level:g} − ξ_i"
    objective = symbols(f"{penalty} + C Σ ω_i {{}}", loss.line)
    return [objective, symbols(margin), *[symbols("ξ ≥ 0")] * loss.has_corner]
