"""Composite kernel learning: the objective, the mixed norm and the duality gap."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.hierarchy import Hierarchy, check_hierarchy
from mil_socp.models.kernel_machine import KernelMachine, Risk
from mil_socp.models.losses import LossLike, as_loss
from mil_socp.models.parts import Part
from mil_socp.support.checks import (
    check_number,
    check_weights,
)
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """What one pass over the kernels tells about a solution.

    Attributes
    ----------
    objective : float
        J.
    bound : float or None
        A lower bound on the least J, where the problem is convex.
    norms : ndarray of shape (n_leaves,)
        a = ‖f_m‖.
    scores : ndarray of shape (n_samples,)
        Σ f_m(x_i) + b.
    """

    objective: float
    bound: float | None
    norms: Array
    scores: Array

    @property
    def gap(self) -> float | None:
        """The relative duality gap, where there is a bound."""
        if self.bound is None:
            return None
        return max(1 - self.bound / self.objective, 0.0) if self.objective else 0.0


class CKL:
    """Minimise J = ½ Ω(‖f_1‖, …, ‖f_M‖)² + C Σ_i ω_i ℓ(y_i, Σ_m f_m(x_i) + b).

    Parameters
    ----------
    kernels : KernelStack
    y : array of shape (n_samples,)
        Labels, +1 or −1; or numbers, under a regression loss.
    hierarchy : Hierarchy, optional
        The mixed norm Ω. By default the ℓ1 norm, which is MKL.
    C : float
    weights : array of shape (n_samples,), optional
        ω, one by default.
    loss : str or Loss
        ℓ: "hinge" or "logistic" for labels, and "squared" or ``Epsilon(epsilon)`` for numbers.
        A loss of your own needs a general solver, which "auto" then picks.

    Attributes
    ----------
    caps : ndarray of shape (n_samples,)
        Cω, which bounds |α| under every built-in loss but the squared one.
    """

    def __init__(
        self,
        kernels: KernelStack,
        y: ArrayLike,
        hierarchy: Hierarchy | None = None,
        *,
        C: float = 1.0,
        weights: ArrayLike | None = None,
        loss: LossLike = "hinge",
    ) -> None:
        if not isinstance(kernels, KernelStack):
            raise InputError(
                f"kernels must be a KernelStack, not {type(kernels).__name__}. "
                "Use KernelStack.linear, .from_grams or .from_kernels."
            )
        self.kernels = kernels
        self.hierarchy = check_hierarchy(hierarchy, kernels.names, "kernel")
        self.loss = as_loss(loss, regression=None)
        self.C = check_number("C", C)
        self.weights = check_weights(weights, kernels.n_samples, "sample")
        self.y = self.loss.datafit(y, self.weights, "sample").y
        self.caps = self.C * self.weights
        self.risk = Risk(self.loss, self.y, self.caps)

    def __repr__(self) -> str:
        return f"CKL({self.kernels!r}, {self.hierarchy!r}, C={self.C})"

    @property
    def parts(self) -> tuple[Part, ...]:
        """What loops and backends check their needs against."""
        return (self.loss,)

    @property
    def is_convex(self) -> bool:
        """Whether J is convex, so that there is a duality gap."""
        return self.hierarchy.is_convex

    def objective(self, solution: KernelMachine) -> float:
        """Return J."""
        return self.evaluate(solution).objective

    def norms(self, solution: KernelMachine) -> Array:
        """Return ‖f_m‖ for each leaf, of shape (n_leaves,)."""
        return self._measure(solution, idle=False)[0]

    def scores(self, solution: KernelMachine) -> Array:
        """Return Σ f_m(x_i) + b, of shape (n_samples,)."""
        return self._measure(solution, idle=False)[1]

    def mixed_norm(self, solution: KernelMachine) -> float:
        """Return Ω."""
        return self.hierarchy.norm(self.norms(solution))

    def gap(self, solution: KernelMachine) -> float | None:
        """Return (J − bound) / J, with the bound from the solution's α; None if not convex."""
        return self.evaluate(solution).gap

    def lower_bound(self, alpha: Array) -> float:
        """Return the dual objective, Σα − ½ Ω*(u)² under the hinge, after making α feasible.

        The problem must be convex.
        """
        alpha = self.risk.feasible(alpha)
        return self._dual(alpha, self.kernels.squares(alpha * self.risk.signs))

    def evaluate(self, solution: KernelMachine) -> Evaluation:
        """Return J, its lower bound, the norms and the scores together."""
        alpha, (norms, scores, squares) = solution.alpha, self._measure(solution, self.is_convex)
        objective = 0.5 * self.hierarchy.norm(norms) ** 2 + self.risk.value(scores)
        bound = None
        if self.is_convex:
            moved = np.abs(self.risk.feasible(alpha) - alpha).sum()
            feasible = moved <= 1e-13 * np.abs(alpha).sum()
            bound = self._dual(alpha, squares) if feasible else self.lower_bound(alpha)
        return Evaluation(objective=objective, bound=bound, norms=norms, scores=scores)

    def machine(self, leaf_sigma: Array, alpha: Array, b: float) -> KernelMachine:
        """Return the solution that has these weights on the leaves."""
        shares = leaf_sigma if self.hierarchy.overlaps else None
        sigma = self.hierarchy.sum_by_kernel(leaf_sigma)
        return KernelMachine(sigma=sigma, alpha=alpha, b=b, leaf_sigma=shares)

    def constant_machine(self) -> KernelMachine:
        """Return the best solution with f = 0, under equal weights."""
        zeros = np.zeros(len(self.y))
        return self.machine(self.hierarchy.sigma(), zeros, self.risk.best_bias(zeros))

    def leaf_sigma(self, solution: KernelMachine) -> Array:
        """Return the weight of each leaf, having checked that `solution` suits this model."""
        if not isinstance(solution, KernelMachine):
            raise InputError(
                f"Expected the .solution of a Result of MKL or CKL, not {type(solution).__name__}."
            )
        if solution.sigma.shape != (len(self.kernels),) or solution.alpha.shape != self.y.shape:
            raise InputError(
                f"The solution has {len(solution.sigma)} kernels and {len(solution.alpha)} "
                f"samples, but the model has {len(self.kernels)} and {len(self.y)}."
            )
        return self.hierarchy.divide(solution.sigma, solution.leaf_sigma)

    def _measure(self, solution: KernelMachine, idle: bool) -> tuple[Array, Array, Array]:
        leaf_sigma, beta = self.leaf_sigma(solution), solution.alpha * self.risk.signs
        squares, scores = self.kernels.measure(beta, solution.sigma, idle=idle)
        return leaf_sigma * self._by_leaf(squares), scores + solution.b, squares

    def _by_leaf(self, squares: Array) -> Array:
        return np.sqrt(squares)[self.hierarchy.leaf_kernels]

    def _dual(self, alpha: Array, squares: Array) -> float:
        return (
            self.risk.dual_value(alpha) - self.hierarchy.dual_norm(self._by_leaf(squares)) ** 2 / 2
        )
