"""Write the σ-reweighted SVM as a cvxpy problem, and read its solution back."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from mil_socp.conic.encoding import Block, Encoding
from mil_socp.exceptions import SolverError
from mil_socp.models.kernel_machine import KernelMachine, Risk
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array

# cvxpy holds several indexed copies of each coefficient while it compiles.
_BYTES_PER_COEFFICIENT = 150


def require_room_for(coefficients: int) -> None:
    """Refuse a cvxpy problem with too many coefficients to compile."""
    require_memory(_BYTES_PER_COEFFICIENT * coefficients, "The cvxpy problem", "Use Newton.")


class Margins:
    """The variables w, b and ξ of a classifier on `factor`, with their loss and constraints."""

    def __init__(self, risk: Risk, factor: Array) -> None:
        require_room_for(factor.size)
        self.w = cp.Variable(factor.shape[1], name="w")
        b, xi = cp.Variable(name="b"), cp.Variable(len(factor), name="xi")
        self.loss = risk.caps @ xi
        margin = (factor * risk.y[:, None]) @ self.w + risk.y * b >= 1 - xi
        samples = np.arange(len(factor))
        self.blocks = [
            Block("margin", margin, samples, "sample"),
            Block("slack", xi >= 0, samples, "sample"),
        ]

    @property
    def alpha(self) -> Array:
        """The multipliers of the margins, once solved."""
        duals = self.blocks[0].constraint.dual_value
        if duals is None:
            raise SolverError("The solver gave no dual values, which α is read from.")
        return np.ravel(duals).astype(float)


def problem_of(objective: cp.Minimize | cp.Maximize, blocks: list[Block]) -> cp.Problem:
    """Return the problem that has one constraint for each block."""
    return cp.Problem(objective, [block.constraint for block in blocks])


class PrimalEncoding(Encoding):
    """The SVM on a factor of the combined kernel."""

    def __init__(
        self, risk: Risk, factor: Array, machine: Callable[[Array], KernelMachine]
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
        self, risk: Risk, factor: Array, machine: Callable[[Array], KernelMachine]
    ) -> None:
        require_room_for(factor.size)
        y, samples = risk.y, np.arange(len(factor))
        self._machine = machine
        self._alpha = alpha = cp.Variable(len(y), name="alpha")
        self.blocks = [
            Block("balance", y @ alpha == 0),
            Block("floor", alpha >= 0, samples, "sample"),
            Block("cap", alpha <= risk.caps, samples, "sample"),
        ]
        objective = cp.sum(alpha) - 0.5 * cp.sum_squares((factor.T * y) @ alpha)
        self.problem = problem_of(cp.Maximize(objective), self.blocks)

    def decode(self) -> KernelMachine:
        """Read α."""
        return self._machine(np.array(self._alpha.value, dtype=float))
