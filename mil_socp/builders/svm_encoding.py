"""Write the σ-reweighted SVM as a cvxpy problem, and read its solution back."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from mil_socp.conic.encoding import Block, Encoding
from mil_socp.data.segments import scale_rows
from mil_socp.exceptions import SolverError
from mil_socp.models.kernel_machine import KernelMachine, Risk
from mil_socp.models.losses import Squared, has_corner
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Matrix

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
        self._risk, self._is_residual = risk, type(risk.loss) is Squared
        scores = factor @ self.w + cp.Variable(name="b")
        samples = np.arange(len(risk.y)) if self._is_residual else risk.terms.owners
        xi, caps = cp.Variable(len(samples), name="xi"), risk.caps[samples]
        if self._is_residual:
            self.loss = 0.5 * cp.sum_squares(cp.multiply(np.sqrt(caps), xi))
            self.blocks = [Block("margin", risk.y - scores == xi, samples, "sample")]
            return
        excess = risk.terms.levels + cp.multiply(risk.terms.signs, scores[samples])
        self.blocks = [Block("margin", excess <= xi, samples, "sample")]
        if has_corner(risk.loss):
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
        if type(risk.loss) is Squared:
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
    if has_corner(risk.loss):
        return cp.sum(alpha)
    caps, weighed = risk.caps[risk.caps > 0], alpha[risk.caps > 0]
    return -cp.sum(cp.rel_entr(weighed, caps) + cp.rel_entr(caps - weighed, caps))
