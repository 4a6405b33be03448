"""Write the subproblems of MKL and CKL in cvxpy, and read their solutions back."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mil_socp.conic.encoding import Block, Encoding
from mil_socp.data.segments import stack_rows
from mil_socp.kernels.stack import KernelStack
from mil_socp.models.ckl import CKL, CoxRisk, KernelMachine
from mil_socp.models.nested_norm import norm_cones
from mil_socp.support.lazy import cp
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Matrix

# cvxpy holds several indexed copies of each coefficient while it compiles.
_BYTES_PER_COEFFICIENT = 150
# Eigenvalues below this part of the largest are rounding error.
_NEGLIGIBLE = 1e-13
_Restore = Callable[[KernelMachine], KernelMachine]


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
    """The SVM on a factor of the model's one kernel, in the variables w, b, γ and ξ.

    Solvers' tolerances are partly absolute, so for them it is `scaled`: y is centred, and the
    variables are in units of its spread.
    """

    def __init__(self, model: CKL, restore: _Restore, *, scaled: bool = False) -> None:
        self._model, self._restore, risk = model, restore, model.risk
        self._factor, self._owners = leaf_factors(model)
        self._unit, self._w = risk.unit if scaled else 1.0, cp.Variable(len(self._owners), name="w")
        scores = self._factor @ self._w + (cp.Variable(name="b") if risk.has_intercept else 0)
        covariates, self._gamma = risk.free[:, 1:], None
        if covariates.size:
            self._gamma = cp.Variable(covariates.shape[1], name="gamma")
            scores += covariates @ self._gamma
        loss = self._loss(scores, scaled)
        objective = cp.Minimize(0.5 * cp.sum_squares(self._penalised()) + loss)
        self.problem = cp.Problem(objective, [block.constraint for block in self.blocks])

    def decode(self) -> KernelMachine:
        """Read α from the margins' duals."""
        alpha, risk = np.ravel(self.blocks[0].constraint.dual_value), self._model.risk
        if len(alpha) > len(risk.y):
            alpha = -(risk.terms.signs * alpha).reshape(2, -1).sum(axis=0)
        gamma = np.zeros(0) if self._gamma is None else self._unit * self._gamma.value
        alpha = self._unit * alpha
        return self._restore(self._model.completed(self._leaf_sigma(alpha), alpha, gamma))

    def _penalised(self) -> cp.Variable:
        """Return the variable whose length is Ω, having added the blocks that make it so."""
        return self._w

    def _leaf_sigma(self, alpha: Array) -> Array:
        return np.ones(1)

    def _loss(self, scores: cp.Expression, scaled: bool) -> cp.Expression:
        """Return the loss, having started `blocks` with those that tie ξ to the scores."""
        risk, unit = self._model.risk, self._unit
        by_sample = risk.loss.kind in ("squared", "cox")
        samples = np.arange(len(risk.y)) if by_sample else risk.terms.owners
        xi, caps = cp.Variable(len(samples), name="xi"), risk.weights[samples]
        if isinstance(risk, CoxRisk):
            rising, cones = risk.expression(xi)
            self.blocks = [Block("margin", xi - scores == 0, samples, "sample")]
            self.blocks += [Block("risk set", cone) for cone in cones]
            return rising - risk.event_weights @ (xi + np.log(risk.C))
        if by_sample:
            y = risk.residuals / unit if scaled else risk.y
            self.blocks = [Block("margin", y - scores == xi, samples, "sample")]
            return 0.5 * cp.sum_squares(cp.multiply(np.sqrt(caps), xi))
        levels = risk.dual_levels / unit if scaled else risk.terms.levels
        excess = levels + cp.multiply(risk.terms.signs, scores[samples])
        self.blocks = [Block("margin", excess <= xi, samples, "sample")]
        if risk.loss.has_corner:
            self.blocks.append(Block("slack", xi >= 0, samples, "sample"))
            return caps / unit @ xi
        # A sample of no weight would leave a cone whose variables nothing bounds.
        return caps[caps > 0] / unit**2 @ risk.loss.expression(unit * xi[caps > 0])


class MixedNormEncoding(PrimalEncoding):
    """The same on every leaf's factor, with a variable that bounds each node's norm."""

    def _penalised(self) -> cp.Variable:
        tree = self._model.hierarchy
        below = cp.Variable(tree.n_leaves, name="a")
        for cone, leaves in norm_cones(self._w, self._owners, below, 2):
            self.blocks.append(Block("kernel norm", cone, tree.leaf_kernels[leaves], "kernel"))
        for level, parents in reversed(list(enumerate(tree.parents))):
            name = "omega" if level == 0 else "g" if tree.depth == 2 else f"g{level - 1}"
            above = cp.Variable(parents.max() + 1, name=name)
            for cone, nodes in norm_cones(below, parents, above, tree.powers[level]):
                group = Block("group norm", cone, nodes, "group")
                self.blocks.append(group if level else Block("mixed norm", cone))
            below = above
        return below

    def _leaf_sigma(self, alpha: Array) -> Array:
        """Read each σ as the multiple of Φᵀ(αy) that is nearest to w."""
        risk = self._model.risk
        pulls = (risk.feasible(alpha) * risk.signs) @ self._factor
        along = np.bincount(self._owners, pulls * self._w.value * self._unit).clip(min=0)
        squares = np.bincount(self._owners, pulls**2)
        return along / np.where(squares > 0, squares, 1) * self._model.hierarchy.leaf_scales


class DualEncoding(Encoding):
    """The SVM's dual. The kernel enters by its factor, since quad_form rejects some of low rank."""

    def __init__(self, model: CKL, restore: _Restore) -> None:
        self._model, self._restore, risk, caps = model, restore, model.risk, model.caps
        self._alpha = alpha = cp.Variable(len(caps), name="alpha")
        samples, live = np.arange(len(caps)), caps > 0
        self.blocks = [Block("balance", (risk.free.T * risk.signs) @ alpha == 0)]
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
        """Read α, and γ from the duals of the balance."""
        alpha, gamma = np.array(self._alpha.value), self.blocks[0].constraint.dual_value[1:]
        return self._restore(self._model.completed(np.ones(1), alpha, gamma))


class Weights(NamedTuple):
    """A σ step's solution: each leaf's weight, and the objective's fall for a unit more of it."""

    sigma: Array
    prices: Array


class SigmaEncoding(Encoding):
    """The σ step. Each t_m bounds a_m²/σ_m, as a share of Ω², by a rotated cone."""

    def __init__(self, model: CKL, norms: Array) -> None:
        weights, omega = model.weight_set, model.hierarchy.norm(norms) or 1.0
        self._leaves, t = weights.leaves, cp.Variable(len(norms), name="t")
        cones = cp.SOC(t + self._leaves, cp.vstack([2 * norms / omega, t - self._leaves]))
        self.blocks = [Block("share", cones, model.hierarchy.leaf_kernels, "kernel")]
        self.blocks += [Block("simplex", each) for each in weights.simplex]
        self.blocks += [Block("own constraint", each) for each in weights.own]
        objective = cp.Minimize(0.5 * omega**2 * cp.sum(t))
        self.problem = cp.Problem(objective, [block.constraint for block in self.blocks])

    def decode(self) -> Weights:
        """Read the leaves' weights, and their prices from the cones' duals."""
        head, tail = self.blocks[0].constraint.dual_value
        return Weights(self._leaves.value.clip(min=0), (head - tail[1]).clip(min=0))
