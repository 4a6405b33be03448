"""Composite kernel learning: the objective, the mixed norm and the duality gap."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.hierarchy import Hierarchy, check_hierarchy
from mil_socp.models.kernel_machine import KernelMachine, Risk
from mil_socp.models.losses import LossLike, as_loss
from mil_socp.models.parts import Part, require
from mil_socp.support.checks import check_number, check_weights
from mil_socp.support.types import Array

_ROUNDING_OF_ALPHA = 1e-13


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """What one pass over the kernels tells about a solution.

    Attributes
    ----------
    solution : KernelMachine
    objective : float
        J.
    bound : float or None
        A lower bound on the least J, where the problem is convex.
    norms : ndarray of shape (n_leaves,)
        a = ‖f_m‖.
    """

    solution: KernelMachine
    objective: float
    bound: float | None
    norms: Array

    @property
    def gap(self) -> float | None:
        """The relative duality gap, where there is a bound."""
        excess = None if self.bound is None else max(self.objective - self.bound, 0.0)
        return excess and excess / (self.objective or 1.0)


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
            raise InputError("kernels must be a KernelStack: use .linear, .from_grams or the like.")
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

    def evaluate(self, solution: KernelMachine) -> Evaluation:
        """Return J and the norms; and where J is convex, the dual objective at a feasible α."""
        risk, (norms, scores, squares) = self.risk, self._measure(solution, self.is_convex)
        objective, bound = 0.5 * self.hierarchy.norm(norms) ** 2 + risk.value(scores), None
        if self.is_convex:
            alpha = risk.feasible(solution.alpha)
            if np.abs(alpha - solution.alpha).sum() > _ROUNDING_OF_ALPHA * np.abs(alpha).sum():
                squares = self.kernels.squares(alpha * risk.signs)
            pulls = np.sqrt(squares)[self.hierarchy.leaf_kernels]
            bound = risk.dual_value(alpha) - 0.5 * self.hierarchy.dual_norm(pulls) ** 2
        return Evaluation(solution=solution, objective=objective, bound=bound, norms=norms)

    def on(self, kernels: KernelStack, hierarchy: Hierarchy) -> "CKL":
        """Return the model of the same samples and loss, with these kernels and this norm."""
        other = copy(self)
        other.kernels, other.hierarchy = kernels, hierarchy
        return other

    def shared(self, solution: KernelMachine, leaf_sigma: Array) -> KernelMachine:
        """Return `solution` with these weights on the leaves."""
        shares = leaf_sigma if self.hierarchy.overlaps else None
        return replace(solution, sigma=self.hierarchy.sum_by_kernel(leaf_sigma), leaf_sigma=shares)

    def completed(self, leaf_sigma: Array, alpha: Array) -> KernelMachine:
        """Make a solution of a solver's multipliers: feasible, and with the best b for them."""
        alpha = self.risk.feasible(alpha)
        found = self.shared(KernelMachine(sigma=leaf_sigma, alpha=alpha, b=0.0), leaf_sigma)
        return replace(found, b=self.risk.best_bias(self.scores(found)))

    def constant_machine(self) -> KernelMachine:
        """Return the best solution with f = 0, under equal weights."""
        return self.completed(self.hierarchy.sigma(), np.zeros(len(self.y)))

    def leaf_sigma(self, solution: KernelMachine) -> Array:
        """Return the weight of each leaf, having checked that `solution` suits this model."""
        require(solution, KernelMachine, "CKL", "the .solution of a Result of MKL or CKL")
        if solution.sigma.shape != (len(self.kernels),) or solution.alpha.shape != self.y.shape:
            raise InputError(
                f"The solution has {len(solution.sigma)} kernels and {len(solution.alpha)} "
                f"samples, but the model has {len(self.kernels)} and {len(self.y)}."
            )
        return self.hierarchy.divide(solution.sigma, solution.leaf_sigma)

    def _measure(self, solution: KernelMachine, idle: bool) -> tuple[Array, Array, Array]:
        leaf_sigma, beta = self.leaf_sigma(solution), solution.alpha * self.risk.signs
        squares, scores = self.kernels.measure(beta, solution.sigma, idle=idle)
        norms = leaf_sigma * np.sqrt(squares)[self.hierarchy.leaf_kernels]
        return norms, scores + solution.b, squares
