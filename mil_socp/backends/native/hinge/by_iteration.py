"""The row form of the Newton system, solved by conjugate gradients, for large sparse problems."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mil_socp.backends.native.hinge.by_rows import ByRows, RowSystem
from mil_socp.backends.native.hinge.weighting import Weighting
from mil_socp.builders.hinges import Hinges
from mil_socp.data.segments import offsets_of, ranges
from mil_socp.support.types import Array

# The residual lands in the slacks, each of which T brings to the size √μ.
_RESIDUAL_SHARE = 0.1
_MOST_STEPS = 2000
# Blocks are cut at this order, so that one huge bag cannot widen the whole band.
_LARGEST_BLOCK = 32


class ByIteration(RowSystem):
    """Never forms M Mᵀ. Only each term's own block is factored, as the preconditioner.

    Sparse instances overlap mostly within their bag, so those blocks hold most of the matrix.
    After `patience` steps in one solve it hands over to `ByRows` for good; None never does.
    """

    def __init__(self, hinges: Hinges, patience: int | None) -> None:
        super().__init__(hinges)
        self._patience = patience
        self._direct: ByRows | None = None
        self._terms = np.concatenate([np.arange(self.count), hinges.factors.owners])
        self._by_term = np.argsort(self._terms, kind="stable")
        self._places = np.argsort(self._by_term)
        # In order of term, a row is paired with itself and the earlier rows of its block.
        places = np.arange(len(self._terms))
        starts = offsets_of(hinges.factors.heights + 1)[self._terms[self._by_term]]
        partners = (places - starts) % _LARGEST_BLOCK + 1
        later, earlier = np.repeat(places, partners), ranges(places + 1 - partners, partners)
        self._band_entries = (later - earlier, earlier)
        self._pairs = later, earlier = self._by_term[later], self._by_term[earlier]
        self._own = self.matrix[later].multiply(self.matrix[earlier]).sum(axis=1) / hinges.lam
        half = sparse.csr_array((self._own / (1 + (later == earlier)), self._pairs))
        self._own_gram = half + half.T

    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Factor the blocks, which form a narrow band once the rows are in order of term."""
        super().factor(weighting, barrier)
        if self._direct:
            return self._direct.factor(weighting, barrier)
        self._barrier = barrier
        band = np.zeros((self._band_entries[0].max() + 1, len(self._terms)), order="F")
        band[self._band_entries] = self._weighted_blocks(weighting)
        band[0] = (band[0] + 1) * (1 + 1e-14)
        self._band, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        if failed:
            raise np.linalg.LinAlgError("A term's block is not positive definite.")
        self._solved_border = self._solve_blocks(self.border)
        self._solved_border /= self.border @ self._solved_border

    def solve_bordered(self, right: Array, residual_b: float) -> tuple[Array, float]:
        """Run conjugate gradients within the plane border·y = −residual_b."""
        if self._direct:
            return self._direct.solve_bordered(right, residual_b)
        y, b = -residual_b * self._solved_border, 0.0
        residual = right - self._multiply(y)
        direction, earlier_energy = np.zeros_like(y), 1.0
        for _ in range(self._patience or _MOST_STEPS):
            # What lies along the border is db's to remove; the rest keeps y in the plane.
            shift = float(self._solved_border @ residual)
            b -= shift
            residual -= shift * self.border
            if np.abs(residual).max() <= _RESIDUAL_SHARE * np.sqrt(self._barrier):
                return y, b
            preconditioned = self._solve_blocks(residual)
            energy = float(preconditioned @ residual)
            direction = preconditioned + energy / earlier_energy * direction
            image = self._multiply(direction)
            length = energy / (direction @ image)
            y += length * direction
            residual -= length * image
            earlier_energy = energy
        if self._patience is None:
            return y, b
        self._direct = ByRows(self.hinges)
        self._direct.factor(self.weighting, self._barrier)
        return self._direct.solve_bordered(right, residual_b)

    def _weighted_blocks(self, weighting: Weighting) -> Array:
        """Return the paired entries of T G Tᵀ, where G is the blocks of M Mᵀ/λ.

        Row j of T is d_j times a unit vector, plus its entry of each mixer times a whole vector.
        """
        (later, earlier), zeros = self._pairs, np.zeros(self.count)
        diagonal = np.concatenate([weighting.heads, weighting.tails])
        mixers = np.block([[weighting.heads, 0 * weighting.axes], [zeros, -weighting.axes]])
        vectors = np.block([[zeros, weighting.shares], [zeros, weighting.axes * weighting.tails]])
        images = vectors @ self._own_gram
        entries = diagonal[later] * self._own * diagonal[earlier]
        for mixer, image in zip(mixers, images, strict=True):
            inner = [np.bincount(self._terms, image * vector)[self._terms] for vector in vectors]
            partner = diagonal * image + (mixers * inner).sum(axis=0) / 2
            entries += mixer[later] * partner[earlier] + partner[later] * mixer[earlier]
        return entries

    def _multiply(self, vector: Array) -> Array:
        pull = self.transposed @ self.weighting.apply_transposed(vector / self.hinges.lam)
        return vector + self.weighting.apply(self.matrix @ pull)

    def _solve_blocks(self, vector: Array) -> Array:
        return lapack.dpbtrs(self._band, vector[self._by_term], lower=1)[0][self._places]
