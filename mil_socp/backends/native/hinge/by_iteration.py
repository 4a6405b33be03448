"""The row form of the Newton system, solved by conjugate gradients, for large sparse problems."""

import numpy as np
from scipy.linalg import lapack

from mil_socp.backends.native.hinge.by_rows import ByRows, RowSystem
from mil_socp.backends.native.hinge.cones import NesterovTodd
from mil_socp.builders.hinges import Hinges
from mil_socp.support.types import Array

# The residual lands in the slacks, so it must be small beside the smallest of them, μ/a_i.
_RESIDUAL_SHARE = 0.1
_MOST_STEPS = 2000
# Blocks are cut at this order, so that one huge bag cannot widen the whole band.
_LARGEST_BLOCK = 32


class ByIteration(RowSystem):
    """Never forms M Mᵀ. Only each cone's own block is factored, as the preconditioner.

    Sparse instances overlap mostly within their bag, so those blocks hold most of the matrix.
    After `patience` steps in one solve it hands over to `ByRows` for good; None never does.
    """

    def __init__(self, hinges: Hinges, patience: int | None) -> None:
        super().__init__(hinges)
        self._patience = patience
        self._direct: ByRows | None = None
        self._later, self._earlier = self.pairs(_LARGEST_BLOCK)
        self._places = np.argsort(self.by_cone)
        later, earlier = self._places[self._later], self._places[self._earlier]
        self._band_entries = (later - earlier, earlier)
        products = self.matrix[self._later].multiply(self.matrix[self._earlier])
        self._own_gram = products.sum(axis=1) / hinges.lam

    def factor(self, scaling: NesterovTodd) -> None:
        """Factor the blocks, which form a narrow band once the rows are in order of cone."""
        if self._direct:
            return self._direct.factor(scaling)
        self._scaling = scaling
        self._diagonal, self._axes = self.split_scaling(scaling)
        band = np.zeros((self._band_entries[0].max() + 1, len(self.members)), order="F")
        band[self._band_entries] = (
            self._own_gram + self._axes[self._later] * self._axes[self._earlier]
        )
        band[0] += self._diagonal[self.by_cone]
        band[0] *= 1 + 1e-14
        self._band, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        if failed:
            raise np.linalg.LinAlgError("A cone's block is not positive definite.")
        self._solved_border = self._solve_blocks(self.border)
        self._solved_border /= self.border @ self._solved_border
        multipliers = scaling.dual[self.count :][self.members]
        self._sensitivity = multipliers / (_RESIDUAL_SHARE * scaling.determinants.mean())

    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Run conjugate gradients within the plane e·dz = −residual_b."""
        if self._direct:
            return self._direct.solve_bordered(right, residual_b)
        z, b = -residual_b * self._solved_border, 0.0
        residual = right - self._multiply(z)
        direction, earlier_energy = np.zeros_like(z), 1.0
        for _ in range(self._patience or _MOST_STEPS):
            # What lies along the border is db's to remove; the rest keeps dz in the plane.
            shift = float(self._solved_border @ residual)
            b -= shift
            residual -= shift * self.border
            if np.abs(residual * self._sensitivity).max() <= 1:
                return z, b
            preconditioned = self._solve_blocks(residual)
            energy = float(preconditioned @ residual)
            direction = preconditioned + energy / earlier_energy * direction
            image = self._multiply(direction)
            length = energy / (direction @ image)
            z += length * direction
            residual -= length * image
            earlier_energy = energy
        if self._patience is None:
            return z, b
        self._direct = ByRows(self.hinges)
        self._direct.factor(self._scaling)
        return self._direct.solve_bordered(right, residual_b)

    def _multiply(self, vector: Array) -> Array:
        along = np.bincount(self.members, self._axes * vector)[self.members]
        coupled = self.matrix @ (self.transposed @ (vector / self.hinges.lam))
        return coupled + self._diagonal * vector + along * self._axes

    def _solve_blocks(self, vector: Array) -> Array:
        return lapack.dpbtrs(self._band, vector[self.by_cone], lower=1)[0][self._places]
