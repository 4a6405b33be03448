"""The Newton system reduced to dz, for problems with more columns than rows."""

from abc import abstractmethod

import numpy as np

from mil_socp.backends.native.cholesky import cholesky
from mil_socp.backends.native.hinge.newton_system import (
    Direction,
    NewtonSystem,
    gram_of_rows,
    solve_cholesky,
)
from mil_socp.backends.native.hinge.weighting import Weighting
from mil_socp.builders.hinges import Hinges
from mil_socp.support.types import Array


class RowSystem(NewtonSystem):
    """Solves (I + T M MᵀTᵀ/λ) y − T e db = …, for dz = Tᵀy."""

    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Keep T, and T e."""
        self.weighting, self.border = weighting, np.zeros(self.matrix.shape[0])
        self.border[: self.count] = weighting.heads * self.hinges.signs

    def solve(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        """Solve for (y, db), and recover dz and dw."""
        lam = self.hinges.lam
        right = self.weighting.apply(target - self.matrix @ (residual_w / lam))
        y, b = self.solve_bordered(right, residual_b)
        z = self.weighting.apply_transposed(y)
        return Direction((residual_w + self.transposed @ z) / -lam, b, z)

    @abstractmethod
    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Return y and db that give `right`, with border·y = −residual_b."""


class ByRows(RowSystem):
    """M Mᵀ is formed once, so an iteration is one Cholesky whose order is the number of rows."""

    def __init__(self, hinges: Hinges) -> None:
        super().__init__(hinges)
        self._gram = gram_of_rows(hinges)

    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Weigh the Gram matrix on both sides, and factor it."""
        super().factor(weighting, barrier)
        self._factor = cholesky(self._assemble, lower=True)
        self._solved_border = solve_cholesky(self._factor, self.border)
        self._pivot = self.border @ self._solved_border

    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Eliminate db with the factor."""
        y = solve_cholesky(self._factor, right)
        b = float(-(residual_b + self.border @ y) / self._pivot)
        return y + b * self._solved_border, b

    def _assemble(self) -> Array:
        matrix = self.weighting.apply_in_place(self._gram.copy()).T.copy()
        self.weighting.apply_in_place(matrix).ravel()[:: len(matrix) + 1] += 1
        return matrix.T
