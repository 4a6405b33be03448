"""Nested norms in cvxpy: the penalty of the one-shot program, and the set that σ lies in."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import numpy as np
from scipy import sparse

from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import InputError
from mil_socp.models.expressions import call_constraints
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.support.lazy import cp
from mil_socp.support.types import Array, Indices

# A power that is no fraction with a denominator up to this gets power cones.
_LARGEST_DENOMINATOR = 1024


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
