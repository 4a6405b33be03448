"""The whole of a convex MKL or CKL problem, or a convex bound on it, as one cone program."""

from fractions import Fraction

import numpy as np

from mil_socp.builders.kernel_lines import primal_lines
from mil_socp.builders.kernel_problem import KernelProblem
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import Encoding, Line
from mil_socp.exceptions import InputError
from mil_socp.models.ckl import CKL
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.support.types import Array


class MixedNormSVM(KernelProblem):
    """The SVM under the mixed norm. `mixed_norm_svm` builds it."""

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
        from mil_socp.builders.mixed_norm_encoding import MixedNormEncoding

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
            *primal_lines(self.model.loss, Line("½ Ω²", r"\tfrac12 \Omega^2"), score),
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
