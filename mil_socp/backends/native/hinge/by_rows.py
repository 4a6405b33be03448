"""The Newton system reduced to dz, for problems with more columns than rows."""

from abc import abstractmethod

import numpy as np

from mil_socp.backends.native.cholesky import cholesky
from mil_socp.backends.native.hinge.cones import NesterovTodd
from mil_socp.backends.native.hinge.newton_system import (
    Direction,
    NewtonSystem,
    gram_of_columns,
    solve_cholesky,
)
from mil_socp.builders.hinges import Hinges
from mil_socp.data.segments import offsets_of, ranges
from mil_socp.support.types import Array, Indices


class RowSystem(NewtonSystem):
    """Solves (M Mᵀ/λ + S) dz − e db = …, where S has one small block for each cone."""

    def __init__(self, hinges: Hinges) -> None:
        super().__init__(hinges)
        self.members = np.concatenate([np.arange(self.count), hinges.factors.owners])
        self.border = np.concatenate([hinges.signs, np.zeros(len(hinges.factors.owners))])
        self.by_cone = np.argsort(self.members, kind="stable")

    def pairs(self, largest_block: int) -> tuple[Indices, Indices]:
        """Return the later and earlier row of each pair in a block. A large cone has several."""
        places = np.arange(len(self.members))
        starts = offsets_of(self.hinges.factors.heights + 1)[self.members[self.by_cone]]
        partners = (places - starts) % largest_block + 1
        return np.repeat(self.by_cone, partners), self.by_cone[
            ranges(places + 1 - partners, partners)
        ]

    def split_scaling(self, scaling: NesterovTodd) -> tuple[Array, Array]:
        """Write S as a diagonal plus, for each cone, one vector times its transpose."""
        eta_squared = scaling.eta_squared[self.count :][self.members]
        diagonal = -eta_squared * scaling.cones.reflection[self.count :]
        diagonal[: self.count] += scaling.eta_squared[: self.count]
        return diagonal, np.sqrt(2 * eta_squared) * scaling.axis[self.count :]

    def solve(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        """Solve for (dz, db), and recover dw."""
        lam = self.hinges.lam
        z, b = self.solve_bordered(target - self.matrix @ (residual_w / lam), residual_b)
        w = (residual_w + self.transposed @ z) / -lam
        return Direction(w, b, z, self.images(w, b))

    @abstractmethod
    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Return dz and db with (M Mᵀ/λ + S) dz − e db = right and e·dz = −residual_b."""


class ByRows(RowSystem):
    """M Mᵀ is formed once, so an iteration is one Cholesky whose order is the number of rows."""

    def __init__(self, hinges: Hinges) -> None:
        super().__init__(hinges)
        self._gram = gram_of_columns(self.matrix.T)
        self._gram /= hinges.lam
        self._later, self._earlier = self.pairs(len(self.members))
        self._blocks = self._later + len(self.members) * self._earlier
        self._work = np.empty_like(self._gram)

    def factor(self, scaling: NesterovTodd) -> None:
        """Add S to the Gram matrix, and factor the sum."""
        self._factor = cholesky(lambda: self._assemble(*self.split_scaling(scaling)), lower=True)
        self._solved_border = solve_cholesky(self._factor, self.border)
        self._pivot = self.border @ self._solved_border

    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Eliminate db with the factor."""
        z = solve_cholesky(self._factor, right)
        b = float(-(residual_b + self.border @ z) / self._pivot)
        return z + b * self._solved_border, b

    def _assemble(self, diagonal: Array, axes: Array) -> Array:
        self._work[...] = self._gram
        entries = self._work.ravel(order="F")
        entries[self._blocks] += axes[self._later] * axes[self._earlier]
        entries[:: len(diagonal) + 1] += diagonal
        return self._work
