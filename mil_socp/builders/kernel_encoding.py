"""Write the subproblems of MKL and CKL in cvxpy, and read their solutions back."""

from collections.abc import Callable
from fractions import Fraction

import cvxpy as cp
import numpy as np
from cvxpy.utilities.power_tools import gm_constrs
from scipy import sparse

from mil_socp.conic.encoding import Block, Encoding
from mil_socp.data.segments import offsets_of, stack_rows
from mil_socp.exceptions import SolverError
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine, Risk
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Matrix

# cvxpy holds several indexed copies of each coefficient while it compiles.
_BYTES_PER_COEFFICIENT = 150
# Eigenvalues below this part of the largest are rounding error.
_NEGLIGIBLE = 1e-13
# A power that is no fraction with a denominator up to this gets power cones.
_LARGEST_DENOMINATOR = 1024


def kernel_factor(kernels: KernelStack, m: int) -> Matrix:
    """Return Φ with ΦΦᵀ = K_m, and at least one column. A linear kernel keeps its own."""
    order = kernels.n_samples
    if m in kernels.grams:
        require_memory(32 * order**2, f"A factor of order {order}", "Use Newton, or libsvm.")
        eigenvalues, vectors = np.linalg.eigh(kernels.gram(m))
        kept = eigenvalues > _NEGLIGIBLE * max(eigenvalues[-1], 0)
        factor = vectors[:, kept] * np.sqrt(eigenvalues[kept])
    else:
        factor = kernels.features[np.flatnonzero(kernels.owners == m)].T * kernels.scales[m] ** 0.5
    return factor if factor.shape[1] else np.zeros((order, 1))


def leaf_factors(model: CKL) -> tuple[Matrix, Indices]:
    """Return the leaves' factors side by side, and the leaf of each column."""
    rows, total, tree = [], 0, model.hierarchy
    for m, scale in np.broadcast(tree.leaf_kernels, tree.leaf_scales):
        rows.append(kernel_factor(model.kernels, m).T * scale**0.5)
        total += rows[-1].size
        require_memory(_BYTES_PER_COEFFICIENT * total, "The cvxpy problem", "Use Newton.")
    return stack_rows(rows).T, np.repeat(np.arange(len(rows)), [each.shape[0] for each in rows])


class PrimalEncoding(Encoding):
    """The SVM on a factor of the model's one kernel, in the variables w, b and ξ."""

    def __init__(self, model: CKL, restore: Callable[[KernelMachine], KernelMachine]) -> None:
        self._model, self._restore = model, restore
        self._factor, self._owners = leaf_factors(model)
        self._w = cp.Variable(len(self._owners), name="w")
        loss = self._loss(model.risk, self._factor @ self._w + cp.Variable(name="b"))
        objective = cp.Minimize(0.5 * cp.sum_squares(self._penalised()) + loss)
        self.problem = cp.Problem(objective, [block.constraint for block in self.blocks])

    def decode(self) -> KernelMachine:
        """Read α from the margins' duals."""
        duals, risk = self.blocks[0].constraint.dual_value, self._model.risk
        if duals is None:
            raise SolverError("The solver gave no dual values, which α is read from.")
        alpha = np.ravel(duals).astype(float)
        if len(alpha) > len(risk.y):
            alpha = -(risk.terms.signs * alpha).reshape(2, -1).sum(axis=0)
        return self._restore(self._model.completed(self._leaf_sigma(alpha), alpha))

    def _penalised(self) -> cp.Variable:
        """Return the variable whose length is Ω, having added the blocks that make it so."""
        return self._w

    def _leaf_sigma(self, alpha: Array) -> Array:
        return np.ones(1)

    def _loss(self, risk: Risk, scores: cp.Expression) -> cp.Expression:
        """Return the loss, having started `blocks` with those that tie ξ to the scores."""
        samples = np.arange(len(risk.y)) if risk.loss.kind == "squared" else risk.terms.owners
        xi, caps = cp.Variable(len(samples), name="xi"), risk.caps[samples]
        if risk.loss.kind == "squared":
            self.blocks = [Block("margin", risk.y - scores == xi, samples, "sample")]
            return 0.5 * cp.sum_squares(cp.multiply(np.sqrt(caps), xi))
        excess = risk.terms.levels + cp.multiply(risk.terms.signs, scores[samples])
        self.blocks = [Block("margin", excess <= xi, samples, "sample")]
        if risk.loss.has_corner:
            self.blocks.append(Block("slack", xi >= 0, samples, "sample"))
            return caps @ xi
        # A sample of no weight would leave a cone whose variables nothing bounds.
        return caps[caps > 0] @ risk.loss.expression(xi[caps > 0])


class MixedNormEncoding(PrimalEncoding):
    """The same on every leaf's factor, with a variable that bounds each node's norm."""

    def __init__(self, model: CKL) -> None:
        super().__init__(model, lambda solution: solution)

    def _penalised(self) -> cp.Variable:
        tree = self._model.hierarchy
        below, labels = cp.Variable(tree.n_leaves, name="a"), (tree.leaf_kernels, "kernel")
        self.blocks += _euclidean_cones("kernel norm", self._w, self._owners, below, labels)
        for level, parents in reversed(list(enumerate(tree.parents))):
            power, role = tree.powers[level], "group norm" if level else "mixed norm"
            name = "omega" if level == 0 else "g" if tree.depth == 2 else f"g{level - 1}"
            above = cp.Variable(parents.max() + 1, name=name)
            children, labels = labels, (np.arange(above.size), "group")
            if power == 2:
                self.blocks += _euclidean_cones(role, below, parents, above, labels)
            else:
                # With θ = 1/power, child ≤ share^θ parent^(1−θ); the shares add up to the parent.
                shares = below if power == 1 else cp.Variable(below.size, name=f"share_{below}")
                cones = geometric_mean_cones(below, shares, above[parents], 1 / power)
                self.blocks += [Block(role, cone, *children) for cone in cones]
                adding = sparse.csr_array((np.ones(below.size), (parents, np.arange(below.size))))
                total = adding @ shares <= above
                self.blocks.append(Block(role, total, *labels) if level else Block(role, total))
            below = above
        return below

    def _leaf_sigma(self, alpha: Array) -> Array:
        """Read each σ as the multiple of Φᵀ(αy) that is nearest to w."""
        risk = self._model.risk
        pulls = (risk.feasible(alpha) * risk.signs) @ self._factor
        along = np.bincount(self._owners, pulls * self._w.value).clip(min=0)
        squares = np.bincount(self._owners, pulls**2)
        return along / np.where(squares > 0, squares, 1) * self._model.hierarchy.leaf_scales


class DualEncoding(Encoding):
    """The SVM's dual. The kernel enters by its factor, since quad_form rejects some of low rank."""

    def __init__(self, model: CKL, restore: Callable[[KernelMachine], KernelMachine]) -> None:
        self._model, self._restore, risk, caps = model, restore, model.risk, model.caps
        self._alpha = alpha = cp.Variable(len(caps), name="alpha")
        samples, live = np.arange(len(caps)), caps > 0
        self.blocks = [Block("balance", risk.signs @ alpha == 0)]
        if risk.loss.kind == "squared":
            gain = risk.y @ alpha - 0.5 * cp.sum_squares(alpha[live] / np.sqrt(caps[live]))
            self.blocks += [Block("cap", alpha[~live] == 0, samples[~live], "sample")] * (0 in caps)
        else:
            floors = -caps if risk.loss.regression else 0
            self.blocks.append(Block("floor", alpha >= floors, samples, "sample"))
            self.blocks.append(Block("cap", alpha <= caps, samples, "sample"))
            if risk.loss.regression:
                gain = risk.y @ alpha + risk.loss.level * cp.norm1(alpha)
            elif risk.loss.has_corner:
                gain = cp.sum(alpha)
            else:
                gain = -sum(cp.sum(cp.rel_entr(a[live], caps[live])) for a in (alpha, caps - alpha))
        factor = sparse.diags_array(risk.signs) @ leaf_factors(model)[0]
        objective = cp.Maximize(gain - 0.5 * cp.sum_squares(factor.T @ alpha))
        self.problem = cp.Problem(objective, [block.constraint for block in self.blocks])

    def decode(self) -> KernelMachine:
        """Read α."""
        return self._restore(self._model.completed(np.ones(1), np.array(self._alpha.value, float)))


def geometric_mean_cones(
    x: cp.Expression, first: cp.Expression, second: cp.Expression, theta: float
) -> list[cp.Constraint]:
    """Write x ≤ first^θ second^(1−θ), entry by entry, in second-order cones where θ allows."""
    weight = Fraction(theta).limit_denominator(_LARGEST_DENOMINATOR)
    if abs(weight - theta) > 1e-12:
        return [cp.PowCone3D(first, second, x, theta)]
    return [] if first is x else gm_constrs(x, [first, second], (weight, 1 - weight))


def _euclidean_cones(
    role: str, below: cp.Variable, parents: Indices, above: cp.Variable, labels: tuple[Indices, str]
) -> list[Block]:
    """Bound the length of each node's children by its variable. `labels` name the nodes."""
    sizes, order, blocks = np.bincount(parents), np.argsort(parents, kind="stable"), []
    for size in np.unique(sizes):
        nodes = np.flatnonzero(sizes == size)
        children = below[order[(offsets_of(sizes)[nodes, None] + np.arange(size)).ravel()]]
        if size == 1:
            cones = [children <= above[nodes], -children <= above[nodes]]
        else:
            cones = [cp.SOC(above[nodes], cp.reshape(children, (size, len(nodes)), order="F"))]
        blocks += [Block(role, cone, labels[0][nodes], labels[1]) for cone in cones]
    return blocks
