"""The dual of convex kernel learning, with one smooth constraint for each unit.

    minimise τ − Σα    subject to    h_l(α) ≤ τ,    0 ≤ α ≤ caps,    y·α = 0

That is for the hinge; another loss changes Σα and the bounds, as `Multipliers` tells, and each
covariate adds an equality.

A *unit* is a node that can be dropped as a whole: a kernel in MKL, a group in the group lasso,
and the root where nothing is sparse. With β = αy and t_m = βᵀK_mβ, h_l is half a nested norm of
the t_m under unit l. Its multiplier η_l is the unit's weight.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mil_socp.backends.native.kernel.system import NestedSums, Products
from mil_socp.backends.protocol import relative_gap
from mil_socp.data.segments import offsets_of
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL, CoxRisk, KernelMachine, Risk
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.support.types import Array, Indices, Mask, Matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class Iterate:
    """A solution of a `KernelDual`'s problem, with its objective and a lower bound.

    Attributes
    ----------
    b : ndarray of shape (1 + n_covariates,)
    levels : ndarray of shape (n_units,)
        h.
    margins : ndarray of shape (n_samples,)
        Above one where a sample has room to spare, and so needs no α.
    finished : bool
        Its zeros are exact, and its gap is within the tolerance all the same.
    """

    alpha: Array
    eta: Array
    leaf_sigma: Array
    b: Array
    levels: Array
    margins: Array
    value: float
    bound: float
    finished: bool = False

    @property
    def gap(self) -> float:
        """The relative duality gap."""
        return relative_gap(self.value, self.bound)


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelDual:
    """The data of the dual.

    Attributes
    ----------
    kernels : KernelStack
    risk : Risk
    forest : NestedNorm
        One tree for each unit, over the squares t.
    leaf_kernels : ndarray of shape (n_leaves,)
    leaf_scales : ndarray of shape (n_leaves,)
        The multiplier of each leaf's kernel.
    leaves, samples : ndarray of int
        Their positions in the model.
    """

    kernels: KernelStack
    risk: Risk
    forest: NestedNorm
    leaf_kernels: Indices
    leaf_scales: Array
    leaves: Indices
    samples: Indices

    @classmethod
    def of(cls, model: CKL) -> KernelDual:
        """Return the dual of a convex model, without the units and samples that have no weight."""
        tree = model.hierarchy
        forest = tree.nested.below(tree.powers.count(1)).dual
        whole = cls(
            kernels=model.kernels,
            risk=model.risk,
            forest=NestedNorm(forest.parents, tuple(power / 2 for power in forest.powers)),
            leaf_kernels=tree.leaf_kernels,
            leaf_scales=np.ones(tree.n_leaves) * tree.leaf_scales,
            leaves=np.arange(tree.n_leaves),
            samples=np.arange(len(model.y)),
        )
        units = np.bincount(whole.leaf_units, whole.leaf_scales) > 0
        return whole.take(units=units, samples=model.risk.counted)

    def restrict(self, model: CKL, solution: KernelMachine) -> Iterate | None:
        """Return a start from a solution of the model, or None where that is f = 0."""
        norms, scores, _ = model.measure(solution, idle=False)
        shares = model.hierarchy.relevance(norms, -1)
        eta = np.bincount(self.leaf_units, shares[self.leaves]).astype(float)
        alpha, risk = solution.alpha, model.risk
        if risk.loss.kind in ("logistic", "cox"):
            # The slopes at the same scores lie inside the dual's domain, whatever C was.
            slopes = -risk.signs * risk.smoothed(scores, 0.0)[1]
            # α is nearer the optimum than they are, and the logistic loss lets it be rescaled.
            alpha = alpha * slopes.sum() / alpha.sum() if alpha.min() > 0 else slopes
        alpha = self.risk.feasible(alpha[self.samples])
        b = np.append(solution.b, solution.covariate_coef)
        return self.judge(alpha, eta, b) if eta.any() and alpha.any() else None

    def extend(self, model: CKL, found: Iterate) -> KernelMachine:
        """Return the model's solution for an iterate."""
        leaf_sigma, alpha = np.zeros(model.hierarchy.n_leaves), np.zeros(len(model.y))
        leaf_sigma[self.leaves], alpha[self.samples] = found.leaf_sigma, found.alpha
        b = float(found.b[0])
        whole = KernelMachine(sigma=leaf_sigma, alpha=alpha, b=b, covariate_coef=found.b[1:])
        return model.shared(whole, leaf_sigma)

    @cached_property
    def leaf_units(self) -> Indices:
        """The unit of each leaf."""
        return self.forest.spread(np.arange(len(self.leaves)))

    @cached_property
    def n_units(self) -> int:
        """The number of smooth constraints."""
        return int(self.leaf_units.max()) + 1

    def take(self, *, units: Mask, samples: Mask) -> KernelDual:
        """Keep some units and some samples. The others have η = 0 and α = 0."""
        leaves, rows = units[self.leaf_units], np.flatnonzero(samples)
        used, leaf_kernels = np.unique(self.leaf_kernels[leaves], return_inverse=True)
        return KernelDual(
            kernels=self.kernels.take(used, rows),
            risk=self.risk.take(rows),
            forest=self.forest.take(units),
            leaf_kernels=leaf_kernels,
            leaf_scales=self.leaf_scales[leaves],
            leaves=self.leaves[leaves],
            samples=self.samples[rows],
        )

    def softened(self, limit: float) -> KernelDual:
        """Return the problem with no power above `limit`."""
        if max(self.forest.powers, default=1) <= limit:
            return self
        powers = tuple(min(power, limit) for power in self.forest.powers)
        return replace(self, forest=NestedNorm(self.forest.parents, powers))

    def values(self, squares: Array) -> list[Array]:
        """Return every tier of the forest, given each kernel's t. Tier 0 is 2h."""
        return self.forest.values(np.maximum(squares, 0)[self.leaf_kernels] * self.leaf_scales)

    def leaf_sigma(self, values: list[Array], eta: Array) -> Array:
        """Return the weight of each leaf's kernel in the gradient of Σ η_l h_l."""
        return self.forest.products(values, -1, eta)[-1] * self.leaf_scales

    def by_kernel(self, leaf_values: Array) -> Array:
        """Add up the leaves of each kernel."""
        return np.bincount(self.leaf_kernels, leaf_values).astype(float, copy=False)

    @cached_property
    def _to_leaves(self) -> Matrix:
        starts = np.arange(len(self.leaves) + 1)
        return sparse.csr_array((self.leaf_scales, self.leaf_kernels, starts))

    def gradient_maps(self, values: list[Array]) -> list[Matrix]:
        """For each tier, return the sparse matrix from the K_mβ to its nodes' half gradients."""
        slopes, nodes, forest = self.leaf_scales, np.arange(len(self.leaves)), self.forest
        maps = [self._to_leaves]
        for tier in reversed(range(len(forest.powers))):
            slopes = slopes * forest.ratios(values, tier, forest.powers[tier] - 1)[nodes]
            nodes = forest.parents[tier][nodes]
            order, starts = np.argsort(nodes, kind="stable"), offsets_of(np.bincount(nodes))
            maps.insert(0, sparse.csr_array((slopes[order], self.leaf_kernels[order], starts)))
        return maps

    def judge(self, alpha: Array, eta: Array, b: Array, known: Products | None = None) -> Iterate:
        """Bound the optimum from both sides, with the best intercept where that is cheap."""
        risk, stack, eta, beta = self.risk, self.kernels, eta / eta.sum(), alpha * self.risk.signs
        values = self.values(known.dot(beta) if known else stack.squares(beta))
        levels, leaf_sigma = 0.5 * values[0], self.leaf_sigma(values, eta)
        sigma = self.by_kernel(leaf_sigma)
        scores = known.combine(sigma) if known else stack.measure(beta, sigma, idle=False)[1]
        scores, margins = scores + risk.free[:, 1:] @ b[1:], np.zeros(len(scores))
        if risk.loss.kind != "logistic":
            b = np.append(risk.best_bias(scores), b[1:])
        if risk.loss.has_corner:
            excess = risk.terms.excess(scores + b[0]).reshape(-1, len(scores))
            margins = 1 - excess.max(axis=0) / risk.unit
        balanced = risk.is_balanced(alpha)
        return Iterate(
            alpha=alpha,
            eta=eta,
            leaf_sigma=leaf_sigma,
            b=b,
            levels=levels,
            margins=margins,
            value=float(eta @ np.sqrt(levels)) ** 2 + risk.value(scores + b[0]),
            bound=float(risk.dual_value(alpha) - levels.max()) if balanced else -np.inf,
        )

    def curvatures(self, values: list[Array], eta: Array) -> list[Array]:
        """For each tier, return the weight of g gᵀ in the Hessian of Σ η_l h_l.

        Here g is half the gradient of a node's value. The rest of the Hessian is Σ σ_m K_m.
        """
        weights = self.forest.products(values, -1, eta)
        steps = np.diff([1.0, *self.forest.powers, 1.0])
        return [
            -2 * step * np.divide(weight, value, out=np.zeros(len(value)), where=value > 0)
            for step, weight, value in zip(steps, weights, values, strict=True)
        ]


class Multipliers:
    """The loss's part of the dual: one multiplier a for each of its terms, from which β follows.

        maximise Σ_t (levels_t a_t − caps_t ρ*(a_t / caps_t)),    β_i = Σ_{t of i} pulls_t a_t

    A label has one term, and a number under the ε-insensitive loss has two; each a lies between
    zero and its cap. The two terms of the squared loss merge into one whose a is `free`.
    """

    def __init__(self, risk: Risk) -> None:
        self.risk, self.unit, self._n_samples = risk, risk.unit, len(risk.y)
        self.free, self._entropic = risk.loss.kind == "squared", risk.loss.kind == "logistic"
        kept = slice(self._n_samples if self.free else 0, None)
        self.owners, self.pulls = risk.terms.owners[kept], -risk.terms.signs[kept]
        self.levels, self.caps = risk.dual_levels[kept], risk.weights[self.owners]
        self._room = np.zeros(0) if self.free else np.append(0 * self.caps, self.caps)
        self.n_bounds = len(self._room)

    def beta(self, a: Array) -> Array:
        """Return each sample's coefficient."""
        return self._by_sample(self.pulls * a)

    def centre(self) -> Array:
        """Return multipliers well inside their bounds, with Σβ = 0 and yet β ≠ 0."""
        if self.free:
            return self.caps * self.levels
        if self.risk.loss.regression:
            leaning = self.levels - self.risk.loss.level
            return self.caps * (0.5 + 0.25 * leaning / (np.abs(leaning).max() or 1.0))
        totals = np.where(self.pulls > 0, *(self.caps[self.pulls == s].sum() for s in (1, -1)))
        return 0.5 * self.caps * totals.min() / totals

    def positives(self, a: Array) -> Array:
        """Return the room to each bound: a and then caps − a, unless a is free."""
        return self._room + self.moves(a)

    def moves(self, change: Array) -> Array:
        """Return how a change in a moves the `positives`."""
        return np.concatenate([change, -change])[: self.n_bounds]

    def push(self, forces: Array) -> Array | float:
        """Return the force on a of one at each bound: the transpose of `moves`."""
        return 0.0 if self.free else forces[: len(self.caps)] - forces[len(self.caps) :]

    def freedom(self, positives: Array) -> Array:
        """Return about how far each a moves for a unit of slope."""
        return self.caps if self.free else np.multiply(*positives.reshape(2, -1)) / self.caps

    def shortfalls(self, a: Array, positives: Array, scores: Array) -> Array:
        """Return the dual's slope by each a, which the bounds' multipliers must cancel."""
        slopes = self.levels - self.pulls * scores[self.owners]
        if self._entropic:
            return slopes - np.log(a / positives[len(a) :])
        return slopes - a / self.caps if self.free else slopes

    def curvature(self, positives: Array, barrier: Array) -> tuple[Array, NestedSums | None]:
        """Return minus the Hessian, with the bounds' `barrier`: a diagonal, and the rest."""
        by_bound = (barrier + 1 / positives if self._entropic else barrier).reshape(2, -1)
        return 1 / self.caps if self.free else np.add(*by_bound), None

    def merge(self, diagonal: Array) -> Array:
        """Return the Newton matrix's diagonal by sample, given it by term."""
        return diagonal if len(diagonal) == self._n_samples else 1 / self._by_sample(1 / diagonal)

    def merge_side(self, side: Array, diagonal: Array) -> Array:
        """Do the same for the right-hand side."""
        if len(side) == self._n_samples:
            return self.pulls * side
        return self.merge(diagonal) * self.beta(side / diagonal)

    def split(self, beta: Array, side: Array, diagonal: Array) -> Array:
        """Return the terms' directions, given that of β."""
        if len(side) == self._n_samples:
            return self.pulls * beta
        others = np.roll(diagonal, self._n_samples)
        shared = self._by_sample(side)[self.owners]
        return (shared + self.pulls * others * beta[self.owners]) / (diagonal + others)

    def _by_sample(self, values: Array) -> Array:
        return values if len(values) == self._n_samples else values.reshape(2, -1).sum(axis=0)


class CoxMultipliers(Multipliers):
    """a = β. Each sample's expected events, and each risk set's surplus, must stay positive."""

    risk: CoxRisk

    def __init__(self, risk: CoxRisk) -> None:
        self.risk, self.unit, self.free, self._n_samples = risk, 1.0, False, len(risk.y)
        self.owners, self.pulls, sets = np.arange(len(risk.y)), risk.signs, risk.risk_sets
        self._firsts, self._events = sets.firsts[np.argsort(sets.members)], sets.events[:-1]
        self._room = np.append(risk.event_weights, 0 * self._events)
        self.n_bounds = len(self._room)

    def centre(self) -> Array:
        """Return the multipliers at f = 0."""
        return self.risk.residuals * self.risk.weights

    def moves(self, change: Array) -> Array:
        """Return how a change in a moves the expected events, and then the surpluses."""
        return np.concatenate([-change, self.risk.surplus(change)])

    def push(self, forces: Array) -> Array:
        """Return the transpose of `moves`."""
        n = self._n_samples
        return -forces[:n] - NestedSums(self._firsts, forces[n:]).tails()

    def freedom(self, positives: Array) -> Array:
        """Return the expected events."""
        return positives[: self._n_samples]

    def shortfalls(self, a: Array, positives: Array, scores: Array) -> Array:
        """Return the scores at which a would be the loss's own multipliers, less the `scores`."""
        expected, surplus = np.split(positives, [len(a)])
        logs = np.append(np.log(self.risk.weights / expected), np.log1p(self._events / surplus))
        return self.push(logs) - scores

    def curvature(self, positives: Array, barrier: Array) -> tuple[Array, NestedSums]:
        """Return minus the Hessian, with the `barrier`'s at each bound."""
        (expected, surplus), n = np.split(positives, [self._n_samples]), self._n_samples
        of_sets = self._events / (surplus * (surplus + self._events)) + barrier[n:]
        return 1 / expected + barrier[:n], NestedSums(self._firsts, of_sets)
