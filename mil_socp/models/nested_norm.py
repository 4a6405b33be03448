"""Norms of norms, on a forest whose leaves all lie at one depth: in numbers, and in cvxpy."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import sparse

from mil_socp.data.segments import offsets_of
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices, Mask

# A power that is no fraction with a denominator up to this gets power cones.
_LARGEST_DENOMINATOR = 1024


@dataclass(frozen=True, eq=False)
class NestedNorm:
    """Each node's value is a p-norm of its children's. Tier 0 holds the roots.

    Attributes
    ----------
    parents : tuple of ndarray of int
        ``parents[j]`` gives, for each node of tier j + 1, its parent in tier j. With no entries
        the leaves are the roots.
    powers : tuple of float
        ``powers[j]`` is the exponent that joins tier j + 1 into tier j. It may be infinite.
    """

    parents: tuple[Indices, ...]
    powers: tuple[float, ...]

    @property
    def dual(self) -> NestedNorm:
        """The same forest with the conjugate powers."""
        return NestedNorm(
            self.parents, tuple(p / (p - 1) if p > 1 else np.inf for p in self.powers)
        )

    def values(self, leaves: Array) -> list[Array]:
        """Return the values of every tier, from the roots to `leaves`, which are not negative."""
        tiers = [leaves]
        for parents, power in zip(self.parents[::-1], self.powers[::-1], strict=True):
            tiers.append(_norm_by_parent(tiers[-1], parents, power))
        return tiers[::-1]

    def below(self, tier: int) -> NestedNorm:
        """Return the forest whose roots are the nodes of `tier`."""
        return NestedNorm(self.parents[tier:], self.powers[tier:])

    def products(self, values: list[Array], shift: int, roots: Array, sign: int = 1) -> list[Array]:
        """Multiply (child / parent)^(sign (power + shift)) down from `roots`; return every tier.

        A shift of −1 gives the derivatives of Σ roots_l value_l, and 0 gives each node's share.
        """
        tiers = [roots]
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            for tier, (parents, power) in enumerate(zip(self.parents, self.powers, strict=True)):
                tiers.append(tiers[-1][parents] * self.ratios(values, tier, sign * (power + shift)))
        return tiers

    def ratios(self, values: list[Array], tier: int, exponent: float) -> Array:
        """Return (child / parent)^exponent for the children of `tier`, where 0/0 is zero."""
        children = values[tier + 1]
        live = np.flatnonzero(children != 0)
        ratios = np.full(len(children), np.power(0.0, exponent))
        ratios[live] = (children[live] / values[tier][self.parents[tier][live]]) ** exponent
        return ratios

    def spread(self, roots: np.ndarray) -> np.ndarray:
        """Give each leaf the entry of its root."""
        for parents in self.parents:
            roots = roots[parents]
        return roots

    def take(self, roots: Mask) -> NestedNorm:
        """Keep the chosen trees. Their leaves are those of ``spread(roots)``, in order."""
        kept = []
        for parents in self.parents:
            positions = np.cumsum(roots) - 1
            roots = roots[parents]
            kept.append(positions[parents[roots]])
        return NestedNorm(tuple(kept), self.powers)


def _norm_by_parent(values: Array, parents: Indices, power: float) -> Array:
    if power == 1:
        return np.bincount(parents, values).astype(float, copy=False)
    largest = np.zeros(parents.max() + 1)
    if len(live := np.flatnonzero(values != 0)) < len(values) / 2:
        # On wide sparse data nearly every leaf is zero.
        values, parents = values[live], parents[live]
    np.maximum.at(largest, parents, values)
    if np.isinf(power):
        return largest
    # Dividing by the largest child keeps high powers within range.
    ratios = values / np.where(largest > 0, largest, 1)[parents]
    return largest * np.bincount(parents, ratios**power, len(largest)) ** (1 / power)


def norm_cones(
    below: cp.Variable, parents: Indices, above: cp.Variable, power: float
) -> list[tuple[cp.Constraint, Indices]]:
    """Bound the norm of each node's children by its variable. Return each cone with its nodes.

    The children must not be negative, unless the power is two.
    """
    sizes, cones = np.bincount(parents), list[tuple[cp.Constraint, Indices]]()
    if power == np.inf:
        return [(below <= above[parents], parents)]
    if power == 2:
        order = np.argsort(parents, kind="stable")
        for size in np.unique(sizes):
            nodes = np.flatnonzero(sizes == size)
            children = below[order[(offsets_of(sizes)[nodes, None] + np.arange(size)).ravel()]]
            if size == 1:
                cones += [(sign * children <= above[nodes], nodes) for sign in (1, -1)]
            else:
                cones.append((cp.SOC(above[nodes], children.reshape((size, -1), order="F")), nodes))
        return cones
    shares, theta = below, Fraction(1 / power).limit_denominator(_LARGEST_DENOMINATOR)
    if power != 1:
        # child ≤ share^θ parent^(1−θ), with shares that add up to the parent.
        shares = cp.Variable(below.size, name=f"share_{below}")
        sides = [shares, above[parents]]
        if abs(theta * power - 1) < 1e-12:
            means = cp.utilities.power_tools.gm_constrs(below, sides, (theta, 1 - theta))
        else:
            means = [cp.PowCone3D(*sides, below, 1 / power)]
        cones = [(cone, parents) for cone in means]
    adding = sparse.csr_array((np.ones(below.size), (parents, np.arange(below.size))))
    return [*cones, (adding @ shares <= above, np.arange(len(sizes)))]
