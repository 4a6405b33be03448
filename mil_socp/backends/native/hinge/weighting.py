"""The weights of the least-squares problem that one Newton step is."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mil_socp.data.factors import Factors
from mil_socp.data.segments import summing_matrix
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class Weighting:
    """The matrix T with TᵀT = S⁻¹, which has one block for each term.

    It maps a term's head m and tail t to ``heads · (m + shares·t)`` and
    ``(I − axes axesᵀ)(tails ∘ t)``. Norms and poolings differ only in these four arrays.

    Attributes
    ----------
    factors : Factors
        Says which term each tail entry belongs to.
    heads : ndarray of shape (n_terms,)
    tails, shares, axes : ndarray of shape (n_factor_rows,)
        No term's axis is longer than one.
    """

    factors: Factors
    heads: Array
    tails: Array
    shares: Array
    axes: Array

    def apply(self, vector: Array) -> Array:
        """Return T times a vector."""
        head, tail = vector[: len(self.heads)], vector[len(self.heads) :]
        head = self.heads * (head + self._sums(self.shares * tail))
        return np.concatenate([head, self._flatten(self.tails * tail)])

    def apply_transposed(self, vector: Array) -> Array:
        """Return Tᵀ times a vector."""
        head = self.heads * vector[: len(self.heads)]
        tail = self.tails * self._flatten(vector[len(self.heads) :])
        return np.concatenate([head, tail + self.shares * head[self.factors.owners]])

    def apply_in_place(self, matrix: Array) -> Array:
        """Overwrite a dense matrix with T times it, and return it."""
        head, tail = matrix[: len(self.heads)], matrix[len(self.heads) :]
        head += summing_matrix(self.factors.offsets, self.shares) @ tail
        head *= self.heads[:, None]
        tail *= self.tails[:, None]
        along = summing_matrix(self.factors.offsets, self.axes)
        tail -= along.T @ (along @ tail)
        return matrix

    def _sums(self, tail: Array) -> Array:
        return cast("Array", np.bincount(self.factors.owners, tail, len(self.heads)))

    def _flatten(self, tail: Array) -> Array:
        return tail - self.axes * self._sums(self.axes * tail)[self.factors.owners]
