"""Composite kernel learning: its solution, its objective and its duality gap."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import entr, rel_entr

from mil_socp.exceptions import InputError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.cox import CoxDatafit
from mil_socp.models.expressions import call_constraints
from mil_socp.models.hierarchy import Hierarchy, check_hierarchy
from mil_socp.models.losses import Entrywise, Loss, LossLike, as_loss
from mil_socp.models.nested_norm import norm_cones
from mil_socp.models.parts import Datafit, Part, require
from mil_socp.support.checks import check_number, check_weights
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices, Mask

# An equality of the dual holds if it fails by this share of its terms' sizes.
_BALANCED = 1e-11
_MOST_PROJECTIONS = 20
# A loss of the user's own is taken over the excesses within this many typical scores of zero.
_REACH = 1e3
_ROUNDING_OF_ALPHA = 1e-13


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelMachine:
    """Kernel weights and an SVM: f_m(x) = σ_m Σ_i α_i y_i K_m(x_i, x), and the score is Σ f_m + b.

    Attributes
    ----------
    sigma : ndarray of shape (n_kernels,)
    alpha : ndarray of shape (n_samples,)
        For numeric targets it has either sign, and y_i is left out of f_m.
    b : float
    leaf_sigma : ndarray of shape (n_leaves,) or None
        Where groups overlap, how each σ_m is shared among the kernel's copies. None is evenly.
    covariate_coef : ndarray of shape (n_covariates,)
        γ. The covariates z add z·γ to the score.
    """

    sigma: Array
    alpha: Array
    b: float
    leaf_sigma: Array | None = None
    covariate_coef: Array = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, eq=False)
class Risk(Entrywise):
    """The datafit times C, with its part of the dual. Its weights are the caps Cω.

    The dual needs β = α·`signs` to be orthogonal to the `free` columns: ones, and the covariates.
    """

    loss: Loss
    C: float
    free: Array

    @property
    def counted(self) -> Mask:
        """The samples that the loss depends on."""
        return self.weights > 0

    @cached_property
    def signs(self) -> Array:
        """What turns α into the coefficients β: the labels, or ones for numeric targets."""
        return np.ones(len(self.y)) if self.loss.regression else self.y

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The least and the largest α of each sample."""
        caps, slopes = self.weights[self.terms.owners], self.loss.steepest
        if self.loss.kind == "own":
            far = np.full(len(caps), _REACH * self.unit)
            with np.errstate(all="ignore"):
                slopes = np.fmin((self.loss.value(2 * far) - self.loss.value(far)) / far, np.inf)
        *above, below = (caps * np.where(caps > 0, slopes, 0)).reshape(-1, len(self.y))
        return -above[0] if above else 0 * self.weights, below

    @cached_property
    def dual_levels(self) -> Array:
        """The terms' levels, for centred targets. As Σβ = 0, that only saves rounding error."""
        centred = self.residuals if self.loss.regression else self.y
        return Entrywise(self.loss, centred, self.weights).terms.levels

    def take(self, rows: Indices) -> Self:
        """Return the loss of some samples."""
        return replace(self, y=self.y[rows], weights=self.weights[rows], free=self.free[rows])

    def multipliers(self, alpha: Array) -> Array:
        """Return the multiplier of each term. Of a number's two terms, one has none."""
        return np.concatenate([-alpha, alpha]).clip(min=0) if self.loss.regression else alpha

    def is_balanced(self, alpha: Array) -> bool:
        """Tell whether β is orthogonal to the covariates."""
        beta, covariates = alpha * self.signs, self.free.T[1:]
        return all(abs(beta @ z) <= _BALANCED * abs(beta) @ abs(z) for z in covariates)

    def dual_value(self, alpha: Array) -> float:
        """Return the dual objective at a feasible α, but for the penalty's part."""
        a, caps = self.multipliers(alpha), self.weights[self.terms.owners]
        slopes = np.divide(a, caps, out=np.zeros(len(a)), where=caps > 0)
        conjugate = self._conjugate if self.loss.kind == "own" else self.loss.conjugate
        return float(a @ self.dual_levels - caps @ conjugate(slopes.clip(max=self.loss.steepest)))

    def feasible(self, alpha: Array) -> Array:
        """Move rough multipliers within their limits and to balance, keeping zeros at zero."""
        (low, high), free, signs = self.limits, self.free, self.signs
        alpha = alpha.clip(low, high)
        for _ in range(_MOST_PROJECTIONS):
            # Those between their limits can give way at no first-order cost, so they go first.
            room = np.minimum(abs(alpha), np.minimum(alpha - low, high - alpha))
            if not self.is_balanced(alpha):
                shift = np.linalg.lstsq(free.T * room @ free, alpha * signs @ free, rcond=None)[0]
                alpha = (alpha - signs * room * (free @ shift)).clip(low, high)
            excess = float(signs @ alpha)
            heavy = signs * alpha * excess > 0
            room = (room if room @ heavy >= abs(excess) else abs(alpha)) * heavy
            alpha = alpha - np.sign(alpha) * room * min(abs(excess) / float(room.sum() or 1), 1)
            if self.is_balanced(alpha):
                break
        return alpha

    def _conjugate(self, slopes: Array) -> Array:
        """Return the largest a·m − ρ(m), which is concave in m, from ever finer grids."""
        best, steps = np.zeros(len(slopes)), np.linspace(-1, 1, 17)[:, None]
        for width in _REACH * self.unit / 8.0 ** np.arange(12):
            excess = best + width * steps
            with np.errstate(all="ignore"):
                gains = slopes * excess - self.loss.value(excess)
            best = excess[gains.argmax(axis=0), np.arange(len(best))]
        return gains.max(axis=0)


class CoxRisk(CoxDatafit, Risk):
    """The same for Cox's loss, whose α is each weighted event less its expectation."""

    is_entrywise, unit, best_bias = False, 1.0, Datafit.best_bias

    @property
    def counted(self) -> Mask:
        """The samples at risk at some event."""
        return np.bincount(self.risk_sets.members, minlength=len(self.y)) > 0

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The least and the largest α of each sample."""
        return np.where(self.counted, -np.inf, 0), self.event_weights

    def value(self, scores: Array) -> float:
        """Return C times the loss under the weights ω, which the caps raise by a constant."""
        return Datafit.value(self, scores) - np.log(self.C) * self.event_weights.sum()

    def surplus(self, alpha: Array) -> Array:
        """Return what each risk set but the largest expects beyond its events: −Σα over it."""
        sets = self.risk_sets
        return -np.cumsum(alpha[sets.members])[sets.ends[:-1]]

    def dual_value(self, alpha: Array) -> float:
        """Return the dual objective but for the penalty's part, or −inf outside its domain."""
        surplus, events = np.append(self.surplus(alpha), 0), self.risk_sets.events
        if surplus.min() < -_BALANCED * events.sum():
            return -np.inf
        surplus, expected = surplus.clip(min=0), (self.event_weights - alpha).clip(min=0)
        of_sets = (entr(surplus) - entr(surplus + events)).sum() - np.log(self.C) * events.sum()
        return float(of_sets - rel_entr(expected, self.weights).sum())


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
        return excess and excess / (abs(self.objective) or 1.0)


class WeightSet:
    """The σ on or under the hierarchical simplex of a convex tree that meet `constraints`.

    That is the unit ball of the nested norm whose level j has the power 1/(p_j + … + q).

    Attributes
    ----------
    leaves : cvxpy.Expression of shape (n_leaves,)
    simplex, own : list of cvxpy.Constraint
    """

    def __init__(self, tree: Hierarchy, constraints: Callable[..., object] | None) -> None:
        below = cp.Variable(tree.n_leaves, name="leaf")
        sigma = cp.Variable(tree.n_kernels, name="sigma")
        self.leaves = cp.multiply(tree.leaf_scales, below)
        adding = sparse.csr_array((np.ones(below.size), (tree.leaf_kernels, np.arange(below.size))))
        self.simplex = [sigma == adding @ self.leaves, below >= 0]
        for level, parents in reversed(list(enumerate(tree.parents))):
            above, power = cp.Variable(parents.max() + 1, name=f"level{level}"), tree.powers[level]
            cones = norm_cones(below, parents, above, power / (2 - power) if power < 2 else np.inf)
            self.simplex, below = [*self.simplex, *(cone for cone, _ in cones)], above
        self.simplex.append(below <= 1)
        example = "lambda sigma: [sigma[0] >= 0.2]"
        self.own = [] if constraints is None else call_constraints(example, constraints, sigma)

    def farthest(self, direction: Array) -> Array:
        """Return the leaves' weights that maximise direction·σ; for zeros, an inner point."""
        objective = cp.Maximize(direction / (direction.max() or 1) @ self.leaves)
        problem = cp.Problem(objective, [*self.simplex, *self.own])
        problem.solve(cp.CLARABEL)
        if self.leaves.value is None:
            raise InputError(
                "No σ on the hierarchical simplex meets the `constraints`. The weights are never "
                "negative, and under the 1-norm they add up to at most one."
            )
        return np.maximum(self.leaves.value, 0)


class CKL:
    """Minimise J = ½ Ω(‖f_1‖, …, ‖f_M‖)² + C Σ_i ω_i ℓ(y_i, Σ_m f_m(x_i) + z_i·γ + b).

    Parameters
    ----------
    kernels : KernelStack
    y : array of shape (n_samples,)
        Labels, +1 or −1; numbers, under a regression loss; or rows of an event and a time.
    hierarchy : Hierarchy, optional
        The mixed norm Ω. By default the ℓ1 norm, which is MKL.
    C : float
    weights : array of shape (n_samples,), optional
        ω, one by default.
    loss : str, function or Loss
        ℓ: "hinge" or "logistic" for labels, "squared" or ``Epsilon(epsilon)`` for numbers, and
        "cox" for survival. A loss of your own needs a general solver, which "auto" then picks.
    covariates : array of shape (n_samples, n_covariates), optional
        z, whose coefficients have no penalty.
    constraints : function, optional
        Takes σ as a cvxpy variable, and returns a list of constraints. The model must be convex,
        and only `Wrapper` runs it. J then has the solution's own Σ ‖f_m‖²/σ_m in place of Ω².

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
        covariates: ArrayLike | None = None,
        constraints: Callable[..., object] | None = None,
    ) -> None:
        if not isinstance(kernels, KernelStack):
            raise InputError("kernels must be a KernelStack: use .linear, .from_grams or the like.")
        self.kernels = kernels
        self.hierarchy = check_hierarchy(hierarchy, kernels.names, "kernel")
        self.loss = as_loss(loss, regression=None)
        self.C = check_number("C", C)
        self.weights = check_weights(weights, kernels.n_samples, "sample")
        datafit, n = self.loss.datafit(y, self.weights, "sample"), kernels.n_samples
        self.y, self.caps, self.constraints = datafit.y, self.C * self.weights, constraints
        Z = np.empty((n, 0)) if covariates is None else np.asarray(covariates, dtype=float)
        if Z.shape[:1] != (n,) or Z.ndim > 2 or not np.isfinite(Z).all():
            raise InputError(f"`covariates` must hold finite numbers, in a row for each of {n}.")
        kind = Risk if datafit.is_entrywise else CoxRisk
        self.risk = kind(self.loss, self.y, self.caps, self.C, np.column_stack([np.ones(n), Z]))
        if constraints is not None:
            if not self.is_convex:
                raise InputError("`constraints` on σ need a convex model: p + q at most 1.")
            self.weight_set.farthest(self.hierarchy.sigma())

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
        return self.measure(solution, idle=False)[0]

    def scores(self, solution: KernelMachine) -> Array:
        """Return Σ f_m(x_i) + z_i·γ + b, of shape (n_samples,)."""
        return self.measure(solution, idle=False)[1]

    def mixed_norm(self, solution: KernelMachine) -> float:
        """Return Ω."""
        return self.hierarchy.norm(self.norms(solution))

    def gap(self, solution: KernelMachine) -> float | None:
        """Return (J − bound) / J, with the bound from the solution's α; None if not convex."""
        return self.evaluate(solution).gap

    def evaluate(self, solution: KernelMachine) -> Evaluation:
        """Return J and the norms; and where J is convex, the dual objective at a feasible α."""
        risk, (norms, scores, squares) = self.risk, self.measure(solution, self.is_convex)
        penalty = solution.sigma @ squares if self.constraints else self.hierarchy.norm(norms) ** 2
        objective, bound = float(0.5 * penalty + risk.value(scores)), None
        if self.is_convex:
            alpha = risk.feasible(solution.alpha)
            if np.abs(alpha - solution.alpha).sum() > _ROUNDING_OF_ALPHA * np.abs(alpha).sum():
                squares = self.kernels.squares(alpha * risk.signs)
            pulls = squares[self.hierarchy.leaf_kernels]
            most = self.hierarchy.dual_norm(np.sqrt(pulls)) ** 2
            most = float(pulls @ self.weight_set.farthest(pulls)) if self.constraints else most
            bound = float(risk.dual_value(alpha) - most / 2) if risk.is_balanced(alpha) else -np.inf
        return Evaluation(solution=solution, objective=objective, bound=bound, norms=norms)

    def on(self, kernels: KernelStack, hierarchy: Hierarchy) -> Self:
        """Return the model of the same samples and loss, with these kernels and this norm alone."""
        other = copy(self)
        other.kernels, other.hierarchy, other.constraints = kernels, hierarchy, None
        return other

    @property
    def weight_set(self) -> WeightSet:
        """Return the weights that are allowed, in cvxpy."""
        return WeightSet(self.hierarchy, self.constraints)

    def equal_sigma(self) -> Array:
        """Return the leaves' weights at which the loops start: equal, or well inside their set."""
        equal = self.hierarchy.sigma()
        return self.weight_set.farthest(0 * equal) if self.constraints else equal

    def shared(self, solution: KernelMachine, leaf_sigma: Array) -> KernelMachine:
        """Return `solution` with these weights on the leaves."""
        shares = leaf_sigma if self.hierarchy.overlaps else None
        return replace(solution, sigma=self.hierarchy.sum_by_kernel(leaf_sigma), leaf_sigma=shares)

    def completed(self, leaf_sigma: Array, alpha: Array, gamma: Array) -> KernelMachine:
        """Make a solution of a solver's multipliers: feasible, and with the best b for them."""
        alpha = self.risk.feasible(alpha)
        found = KernelMachine(sigma=leaf_sigma, alpha=alpha, b=0.0, covariate_coef=gamma)
        found = self.shared(found, leaf_sigma)
        return replace(found, b=self.risk.best_bias(self.scores(found)))

    def constant_machine(self) -> KernelMachine:
        """Return the best solution whose scores are all the same."""
        return self.completed(self.equal_sigma(), 0 * self.caps, 0 * self.risk.free[0, 1:])

    def measure(self, solution: KernelMachine, idle: bool) -> tuple[Array, Array, Array]:
        """Return the norms, the scores and each βᵀK_mβ; of unused Gram matrices only if `idle`."""
        require(solution, KernelMachine, "CKL", "the .solution of a Result of MKL or CKL")
        given = len(solution.sigma), len(solution.alpha), len(solution.covariate_coef)
        if given != (wanted := (len(self.kernels), len(self.y), self.risk.free.shape[1] - 1)):
            sizes = "{} kernels and {} samples, with {} covariates".format
            raise InputError(f"The solution has {sizes(*given)}; the model has {sizes(*wanted)}.")
        leaf_sigma = self.hierarchy.divide(solution.sigma, solution.leaf_sigma)
        beta = solution.alpha * self.risk.signs
        squares, scores = self.kernels.measure(beta, solution.sigma, idle=idle)
        norms = leaf_sigma * np.sqrt(squares)[self.hierarchy.leaf_kernels]
        return norms, scores + self.risk.free @ [solution.b, *solution.covariate_coef], squares
