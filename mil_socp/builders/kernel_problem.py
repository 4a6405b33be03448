"""What the subproblems of MKL and CKL share."""

import numpy as np
from scipy import sparse

from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.residuals import Certificate, Residuals
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.models.parts import Part, require
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Matrix

# Eigenvalues below this part of the largest are rounding error.
_NEGLIGIBLE = 1e-13


class KernelProblem(Subproblem):
    """A convex problem on a `CKL` model, whose solution is a `KernelMachine`.

    It minimises the model's loss plus half the square of `norm`, taken of the leaves' norms. Leaf
    j has the kernel ``leaf_kernels[j]`` of `kernels`, times ``leaf_scales[j]``.
    """

    unit, structure = "sample", "kernels"
    kernels: KernelStack
    norm: NestedNorm
    leaf_kernels: Indices
    leaf_scales: Array

    def __init__(self, model: CKL, title: str) -> None:
        self.model = require(model, CKL, title, "a CKL model")
        self.title = title

    @property
    def parts(self) -> tuple[Part, ...]:
        """The model's."""
        return self.model.parts

    def multipliers(self, solution: KernelMachine) -> Array:
        """Return |α|."""
        return np.abs(solution.alpha)

    def solution(self, leaf_sigma: Array, alpha: Array, b: float) -> KernelMachine:
        """Return the model's solution that has these weights on this problem's leaves."""
        return self.model.machine(leaf_sigma, alpha, b)

    def leaf_sigma(self, solution: KernelMachine) -> Array:
        """Undo `solution`."""
        return self.model.leaf_sigma(solution)

    def leaf_shares(self, solution: KernelMachine) -> Array:
        """Return each leaf's share of the penalty, for a solver that starts near `solution`."""
        return self.norm.products(self._measure(solution, idle=False)[0], 0, np.ones(1))[-1]

    def certify(self, solution: KernelMachine) -> Certificate:
        """Bound the optimum from both sides."""
        risk, (norms, squares, scores) = self.model.risk, self._measure(solution, idle=True)
        alpha = risk.feasible(solution.alpha)
        if np.abs(alpha - solution.alpha).sum() > _NEGLIGIBLE * np.abs(alpha).sum():
            squares = self.kernels.squares(alpha * risk.signs)
        pulls = self.norm.dual.values(np.sqrt(squares[self.leaf_kernels] * self.leaf_scales))
        value = norms[0][0] ** 2 / 2 + risk.value(scores + solution.b)
        return Certificate(float(value), float(risk.dual_value(alpha) - pulls[0][0] ** 2 / 2))

    def dual_residuals(self, solution: KernelMachine) -> Residuals:
        """Measure α's own conditions. The functions, slacks and norms all follow from α and σ."""
        alpha, found = solution.alpha, self.certify(solution)
        outside = np.abs(alpha - self.model.risk.clip(alpha))
        imbalance = abs(float(self.model.risk.signs @ alpha))
        worst = f"margin of sample {outside.argmax()}" if outside.max() > imbalance else "b"
        breach = max(imbalance, float(outside.max()))
        return Residuals(
            primal=0.0,
            dual=breach,
            value=found.value,
            dual_value=found.bound,
            worst_primal="",
            worst_dual=worst if breach else "",
        )

    def _measure(self, solution: KernelMachine, *, idle: bool) -> tuple[list[Array], Array, Array]:
        """Return every tier of the norm, each kernel's βᵀKβ, and the scores without b."""
        weights, scales = self.leaf_sigma(solution), self.leaf_scales
        sigma = np.bincount(self.leaf_kernels, weights).astype(float)
        squares, scores = self.kernels.measure(
            solution.alpha * self.model.risk.signs, sigma, idle=idle
        )
        norms = weights * np.sqrt(squares[self.leaf_kernels] / np.where(scales > 0, scales, np.inf))
        return self.norm.values(norms), squares, scores


def kernel_factor(kernels: KernelStack, sigma: Array) -> Matrix:
    """Return Φ with ΦΦᵀ = Σ σ_m K_m, and at least one column. Linear kernels keep their own."""
    if any(sigma[m] for m in kernels.grams):
        order = kernels.n_samples
        require_memory(32 * order**2, f"A factor of order {order}", "Use Newton, or libsvm.")
        eigenvalues, vectors = np.linalg.eigh(kernels.combine(sigma))
        kept = eigenvalues > _NEGLIGIBLE * max(eigenvalues[-1], 0)
        factor = vectors[:, kept] * np.sqrt(eigenvalues[kept])
    else:
        factor = kernels.weighted_features(sigma).T
        factor = factor.tocsr() if sparse.issparse(factor) else np.ascontiguousarray(factor)
    return factor if factor.shape[1] else np.zeros((kernels.n_samples, 1))
