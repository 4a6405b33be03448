"""The dual of convex kernel learning, with one smooth constraint for each unit.

    minimise τ − Σα    subject to    h_l(α) ≤ τ,    0 ≤ α ≤ caps,    y·α = 0

That is for the hinge; another loss changes Σα and the bounds, as `Multipliers` tells.

A *unit* is a node that can be dropped as a whole: a kernel in MKL, a group in the group lasso,
and the root where nothing is sparse. With β = αy and t_m = βᵀK_mβ, h_l is half a nested norm of
the t_m under unit l. Its multiplier η_l is the unit's weight.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mil_socp.builders.kernel_problem import KernelProblem
from mil_socp.data.segments import offsets_of
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.kernel_machine import Risk
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.support.types import Array, Indices, Mask, Matrix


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
    def of(cls, program: KernelProblem) -> KernelDual:
        """Return the dual of `program`, without the units and samples that have no weight."""
        tier, risk = program.norm.powers.count(1), program.model.risk
        powers = tuple(power / 2 for power in program.norm.dual.powers[tier:])
        whole = cls(
            kernels=program.kernels,
            risk=risk,
            forest=NestedNorm(program.norm.parents[tier:], powers),
            leaf_kernels=program.leaf_kernels,
            leaf_scales=program.leaf_scales,
            leaves=np.arange(len(program.leaf_scales)),
            samples=np.arange(len(risk.y)),
        )
        units = np.bincount(whole.leaf_units, whole.leaf_scales) > 0
        return whole.take(units=units, samples=risk.caps > 0)

    def restrict(self, alpha: Array, leaf_shares: Array) -> tuple[Array, ...]:
        """Return α and η from a solution of the model, or nothing where that is f = 0."""
        eta = np.bincount(self.leaf_units, leaf_shares[self.leaves]).astype(float)
        return (alpha[self.samples], eta) if eta.any() else ()

    @cached_property
    def leaf_units(self) -> Indices:
        """The unit of each leaf."""
        parents = self.forest.parents
        return self.forest.spread(np.arange(parents[0].max() + 1 if parents else len(self.leaves)))

    @property
    def n_units(self) -> int:
        """The number of smooth constraints."""
        return int(self.leaf_units.max()) + 1

    def take(self, *, units: Mask, samples: Mask) -> KernelDual:
        """Keep some units and some samples. The others have η = 0 and α = 0."""
        leaves, rows = units[self.leaf_units], np.flatnonzero(samples)
        used, leaf_kernels = np.unique(self.leaf_kernels[leaves], return_inverse=True)
        return KernelDual(
            kernels=self.kernels.take(used, rows),
            risk=Risk(self.risk.loss, self.risk.y[rows], self.risk.caps[rows]),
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
        maps = [self._to_leaves]
        for tier in reversed(range(len(self.forest.powers))):
            parents = self.forest.parents[tier]
            slopes = self.forest.ratios(values, tier, self.forest.powers[tier] - 1)
            below, sizes = maps[-1], np.diff(maps[-1].indptr)
            # Each node takes over its children's entries. A kernel may stand twice in one row.
            owners = np.repeat(parents, sizes)
            order, starts = np.argsort(owners, kind="stable"), offsets_of(np.bincount(owners))
            entries = (below.data * np.repeat(slopes, sizes))[order]
            maps.append(
                sparse.csr_array(
                    (entries, below.indices[order], starts), (len(starts) - 1, below.shape[1])
                )
            )
        return maps[::-1]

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
    zero and its cap. The two terms of the squared loss merge into one whose a is free.

    Attributes
    ----------
    pulls, levels, caps : ndarray of shape (n_terms,)
    n_bounded : int
        The number of terms, or zero where they are free.
    unit : float
        The size of a typical margin.
    """

    def __init__(self, risk: Risk) -> None:
        self._risk, self._n_samples = risk, len(risk.y)
        self.free, self._entropic = risk.loss.kind == "squared", risk.loss.kind == "logistic"
        kept = slice(self._n_samples if self.free else 0, None)
        self._owners, self.pulls = risk.terms.owners[kept], -risk.terms.signs[kept]
        self.levels, self.caps = risk.dual_levels[kept], risk.caps[self._owners]
        self.n_bounded = 0 if self.free else len(self.caps)
        self.unit = risk.unit

    def beta(self, a: Array) -> Array:
        """Return each sample's coefficient."""
        return self._by_sample(self.pulls * a)

    def of(self, alpha: Array) -> Array:
        """Return the multipliers of a solution's α."""
        return alpha if self.free else self._risk.multipliers(alpha)

    def centre(self) -> Array:
        """Return multipliers well inside their bounds, with Σβ = 0 and yet β ≠ 0."""
        if self._risk.loss.regression:
            leaning = self.levels - self._risk.loss.level
            return self.caps * (0.5 + 0.25 * leaning / (np.abs(leaning).max() or 1.0))
        totals = np.where(self.pulls > 0, *(self.caps[self.pulls == s].sum() for s in (1, -1)))
        return 0.5 * self.caps * totals.min() / totals

    def positives(self, a: Array) -> Array:
        """Return what must stay above zero: a and then caps − a, unless a is free."""
        return a[:0] if self.free else np.concatenate([a, self.caps - a])

    def shortfalls(self, a: Array, room: Array, scores: Array) -> Array:
        """Return the dual's slope by each a, which the bounds' multipliers must cancel."""
        slopes = self.levels - self.pulls * scores[self._owners]
        if self._entropic:
            return slopes - np.log(a / room)
        return slopes - a / self.caps if self.free else slopes

    def curvatures(self, a: Array, room: Array) -> Array | float:
        """Return the second derivative of caps ρ*(a / caps)."""
        if self._entropic:
            return 1 / a + 1 / room
        return 1 / self.caps if self.free else 0.0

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
        shared = self._by_sample(side)[self._owners]
        return (shared + self.pulls * others * beta[self._owners]) / (diagonal + others)

    def _by_sample(self, values: Array) -> Array:
        return values if len(values) == self._n_samples else values.reshape(2, -1).sum(axis=0)
