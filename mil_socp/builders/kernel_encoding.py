"""Write the subproblems of MKL and CKL in cvxpy, and read their solutions back."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mil_socp.builders.kernel_problem import KernelProblem, kernel_factor
from mil_socp.conic.encoding import Block, Encoding
from mil_socp.data.segments import offsets_of, owners_of, scale_rows, stack_rows
from mil_socp.exceptions import SolverError
from mil_socp.models.kernel_machine import KernelMachine, Risk
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Matrix

# cvxpy holds several indexed copies of each coefficient while it compiles.
_BYTES_PER_COEFFICIENT = 150


def require_room_for(coefficients: int) -> None:
    """Refuse a cvxpy problem with too many coefficients to compile."""
    require_memory(_BYTES_PER_COEFFICIENT * coefficients, "The cvxpy problem", "Use Newton.")


class Margins:
    """The variables w, b and ξ of a predictor on `factor`, with their loss and constraints."""

    def __init__(self, risk: Risk, factor: Matrix) -> None:
        require_room_for(factor.size)
        self.w = cp.Variable(factor.shape[1], name="w")
        self._risk, self._is_residual = risk, risk.loss.kind == "squared"
        scores = factor @ self.w + cp.Variable(name="b")
        samples = np.arange(len(risk.y)) if self._is_residual else risk.terms.owners
        xi, caps = cp.Variable(len(samples), name="xi"), risk.caps[samples]
        if self._is_residual:
            self.loss = 0.5 * cp.sum_squares(cp.multiply(np.sqrt(caps), xi))
            self.blocks = [Block("margin", risk.y - scores == xi, samples, "sample")]
            return
        excess = risk.terms.levels + cp.multiply(risk.terms.signs, scores[samples])
        self.blocks = [Block("margin", excess <= xi, samples, "sample")]
        if risk.loss.has_corner:
            self.loss = caps @ xi
            self.blocks.append(Block("slack", xi >= 0, samples, "sample"))
        else:
            # A sample of no weight would leave a cone whose variables nothing bounds.
            self.loss = caps[caps > 0] @ risk.loss.expression(xi[caps > 0])

    @property
    def alpha(self) -> Array:
        """The multipliers of the margins, once solved."""
        duals = self.blocks[0].constraint.dual_value
        if duals is None:
            raise SolverError("The solver gave no dual values, which α is read from.")
        duals, risk = np.ravel(duals).astype(float), self._risk
        if self._is_residual or not risk.loss.regression:
            return duals
        return -(risk.terms.signs * duals).reshape(2, -1).sum(axis=0)


def problem_of(objective: cp.Minimize | cp.Maximize, blocks: list[Block]) -> cp.Problem:
    """Return the problem that has one constraint for each block."""
    return cp.Problem(objective, [block.constraint for block in blocks])


class PrimalEncoding(Encoding):
    """The SVM on a factor of the combined kernel."""

    def __init__(
        self, risk: Risk, factor: Matrix, machine: Callable[[Array], KernelMachine]
    ) -> None:
        self._machine = machine
        self._margins = margins = Margins(risk, factor)
        self.blocks = margins.blocks
        objective = 0.5 * cp.sum_squares(margins.w) + margins.loss
        self.problem = problem_of(cp.Minimize(objective), self.blocks)

    def decode(self) -> KernelMachine:
        """Read α from the margins' duals."""
        return self._machine(self._margins.alpha)


class DualEncoding(Encoding):
    """Its dual. The kernel enters by its factor, since quad_form rejects some of low rank."""

    def __init__(
        self, risk: Risk, factor: Matrix, machine: Callable[[Array], KernelMachine]
    ) -> None:
        require_room_for(factor.size)
        self._machine, samples, caps = machine, np.arange(len(risk.y)), risk.caps
        self._alpha = alpha = cp.Variable(len(samples), name="alpha")
        self.blocks = [Block("balance", risk.signs @ alpha == 0)]
        if risk.loss.kind == "squared":
            reciprocals = np.divide(1, caps, out=np.zeros(len(caps)), where=caps > 0)
            gain = risk.y @ alpha - 0.5 * cp.sum_squares(cp.multiply(np.sqrt(reciprocals), alpha))
            if (idle := samples[caps == 0]).size:
                self.blocks.append(Block("cap", alpha[idle] == 0, idle, "sample"))
        else:
            self.blocks += [
                Block("floor", alpha >= (-caps if risk.loss.regression else 0), samples, "sample"),
                Block("cap", alpha <= caps, samples, "sample"),
            ]
            gain = _bounded_gain(risk, alpha)
        objective = gain - 0.5 * cp.sum_squares(scale_rows(factor, risk.signs).T @ alpha)
        self.problem = problem_of(cp.Maximize(objective), self.blocks)

    def decode(self) -> KernelMachine:
        """Read α."""
        return self._machine(np.array(self._alpha.value, dtype=float))


def _bounded_gain(risk: Risk, alpha: cp.Variable) -> cp.Expression:
    """Return the loss's part of the dual objective, for the losses that bound α."""
    if risk.loss.regression:
        return risk.y @ alpha + risk.loss.level * cp.norm1(alpha)
    if risk.loss.has_corner:
        return cp.sum(alpha)
    caps, weighed = risk.caps[risk.caps > 0], alpha[risk.caps > 0]
    return -cp.sum(cp.rel_entr(weighed, caps) + cp.rel_entr(caps - weighed, caps))


# A power that needs more second-order cones than this for each node gets one power cone.
_LONGEST_CHAIN = 24


class MixedNormEncoding(Encoding):
    """One variable for each node's norm, bounded below by the norm of its children."""

    def __init__(self, program: KernelProblem) -> None:
        self._model, self._scales = program.model, program.leaf_scales
        hierarchy = program.model.hierarchy
        self._factor, widths = _leaf_factors(program)
        self._owners = owners_of(offsets_of(widths))
        self._margins = Margins(program.model.risk, self._factor)
        self.blocks = list(self._margins.blocks)

        below = cp.Variable(hierarchy.n_leaves, name="a")
        self._labels: dict[int, tuple[Indices | None, str]] = {}
        self._label(below, hierarchy.leaf_kernels, "kernel")
        self._euclidean("kernel norm", self._margins.w, self._owners, below)
        for level in reversed(range(hierarchy.depth)):
            parents, power = hierarchy.parents[level], program.norm.powers[level]
            count = parents.max() + 1
            name = "omega" if level == 0 else "g" if hierarchy.depth == 2 else f"g{level - 1}"
            above = cp.Variable(count, name=name)
            self._label(above, np.arange(count) if level else None, "group" if level else "")
            self._join("group norm" if level else "mixed norm", below, parents, above, power)
            below = above
        objective = 0.5 * cp.sum_squares(below) + self._margins.loss
        self.problem = problem_of(cp.Minimize(objective), self.blocks)

    def decode(self) -> KernelMachine:
        """Read α from the margins' duals, and each σ as the multiple of Φᵀ(αy) nearest to w."""
        model = self._model
        alpha = model.risk.feasible(self._margins.alpha)
        pulls = (alpha * model.risk.signs) @ self._factor
        along = np.bincount(self._owners, pulls * self._margins.w.value).clip(min=0)
        squares = np.bincount(self._owners, pulls**2)
        sigma = np.divide(along, squares, out=np.zeros(len(squares)), where=squares > 0)
        scores = self._factor @ (sigma[self._owners] * pulls)
        return model.machine(sigma * self._scales, alpha, model.risk.best_bias(scores))

    def _label(self, variable: Any, owners: Indices | None, unit: str) -> None:
        self._labels[variable.id] = owners, unit

    def _add(self, name: str, constraint: Any, variable: Any, nodes: Any = slice(None)) -> None:
        owners, unit = self._labels[variable.id]
        self.blocks.append(Block(name, constraint, None if owners is None else owners[nodes], unit))

    def _join(self, name: str, below: Any, parents: Indices, above: Any, power: float) -> None:
        """Bound the norm of each node's children, which are not negative, by its variable."""
        if power == 2:
            self._euclidean(name, below, parents, above)
            return
        count = len(parents)
        adding = sparse.csr_array((np.ones(count), (parents, np.arange(count))))
        shares = below
        if power != 1:
            # child ≤ share^θ parent^(1−θ), with shares that add up to the parent.
            shares = cp.Variable(count, name=f"share_{below.name()}")
            for cone in _geometric_mean_cones(below, shares, above[parents], 1 / power):
                self._add(name, cone, below)
        self._add(name, adding @ shares <= above, above)

    def _euclidean(self, name: str, below: Any, parents: Indices, above: Any) -> None:
        sizes, order = np.bincount(parents), np.argsort(parents, kind="stable")
        starts = offsets_of(sizes)
        for size in np.unique(sizes):
            nodes = np.flatnonzero(sizes == size)
            children = below[order[(starts[nodes, None] + np.arange(size)).ravel()]]
            if size == 1:
                cones = [children <= above[nodes], -children <= above[nodes]]
            else:
                cones = [cp.SOC(above[nodes], cp.reshape(children, (size, len(nodes)), order="F"))]
            for cone in cones:
                self._add(name, cone, above, nodes)


def _leaf_factors(program: KernelProblem) -> tuple[Matrix, Indices]:
    """Return the leaves' factors side by side, and their widths."""
    factors, total = [], 0
    for m, scale in zip(program.leaf_kernels, program.leaf_scales, strict=True):
        factors.append(kernel_factor(program.kernels.take(np.array([m])), np.array([scale])))
        total += factors[-1].size
        require_room_for(total)
    return stack_rows([factor.T for factor in factors]).T, np.array(
        [factor.shape[1] for factor in factors]
    )


def _geometric_mean_cones(x: Any, first: Any, second: Any, theta: float) -> list[Any]:
    """Write x ≤ first^θ second^(1−θ), entry by entry.

    The mean for θ is the square root of `first` or `second` times the mean for 2θ mod 1.
    For a fraction that chain ends or comes round to an earlier link.
    """
    weight = Fraction(theta).limit_denominator(10**4)
    links = {weight: x, Fraction(0): second}
    cones: list[Any] = []
    while abs(float(next(iter(links))) - theta) < 1e-12 and len(cones) < _LONGEST_CHAIN:
        following = 2 * weight % 1
        closes = following in links
        if not closes:
            links[following] = cp.Variable(x.shape, name=f"mean_{x.name()}_{len(cones)}")
        left, right = first if 2 * weight >= 1 else second, links[following]
        cones.append(cp.SOC(left + right, cp.vstack([2 * links[weight], left - right])))
        if closes:
            return cones
        weight = following
    return [cp.PowCone3D(first, second, x, theta)]
