"""The vectors K_mβ, carried along so that a step needs only one pass over the kernels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mil_socp.kernels.stack import KernelStack
from mil_socp.support.types import Array, Matrix


@dataclass(frozen=True, eq=False)
class Products:
    """K_mβ is ``factors[m] * rows[m]``. For kernels of one column, the rows are the data."""

    rows: Matrix
    factors: Array

    @classmethod
    def of(cls, kernels: KernelStack, beta: Array) -> Products:
        """Multiply every kernel by β."""
        if kernels.by_column:
            return cls(kernels.features, kernels.features @ beta * kernels.scales)
        return cls(kernels.products(beta), np.ones(len(kernels)))

    def dot(self, vector: Array) -> Array:
        """Return vᵀK_mβ for every kernel."""
        return self.factors * (self.rows @ vector)

    def combine(self, sigma: Array) -> Array:
        """Return Σ σ_m K_mβ."""
        return (sigma * self.factors) @ self.rows

    def mix(self, mixing: sparse.csr_array) -> Matrix:
        """Return one such sum for each row of `mixing`."""
        if (self.factors == 1).all():
            return mixing @ self.rows
        entries = mixing.data * self.factors[mixing.indices]
        return sparse.csr_array((entries, mixing.indices, mixing.indptr), mixing.shape) @ self.rows

    def plus(self, length: float, change: Products) -> Products:
        """Return the products a step away."""
        if change.rows is self.rows:
            return Products(self.rows, self.factors + length * change.factors)
        return Products(self.rows + length * change.rows, self.factors)
