"""The linear system of one interior-point iteration, and what its forms share.

With M the slopes stacked on the factors, e the signs, and T the iteration's `Weighting`, it is

    dz = TᵀT (target + M dw + e db),    λ dw + Mᵀdz = −residual_w,    e·dz = −residual_b.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mil_socp.backends.native.hinge.weighting import Weighting
from mil_socp.builders.hinges import Hinges
from mil_socp.data.factors import Factors
from mil_socp.data.segments import stack_rows
from mil_socp.support.types import Array, Matrix

_GRAMS: WeakKeyDictionary[Factors, Array] = WeakKeyDictionary()


class Direction(NamedTuple):
    """A solution of the system."""

    w: Array
    b: float
    z: Array


class NewtonSystem(ABC):
    """One way to solve the system. Each iteration calls `factor` once, and then `solve`."""

    def __init__(self, hinges: Hinges) -> None:
        self.hinges = hinges
        self.count = len(hinges.signs)
        self.matrix = stack_rows([hinges.slopes, hinges.factors.rows])
        self.transposed = self.matrix.T.tocsr() if sparse.issparse(self.matrix) else self.matrix.T

    @abstractmethod
    def factor(self, weighting: Weighting, barrier: float) -> None:
        """Prepare for this iteration's T and μ. Raises `LinAlgError` where that breaks down."""

    @abstractmethod
    def solve(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        """Solve the system."""


def images_of(hinges: Hinges, w: Array, b: float) -> Array:
    """Return M w + e b."""
    return np.concatenate([hinges.slopes @ w + b * hinges.signs, hinges.factors.rows @ w])


def gram_of_columns(matrix: Matrix) -> Array:
    """Return matrixᵀ matrix, dense and in Fortran order."""
    return (
        (matrix.T @ matrix).toarray(order="F") if sparse.issparse(matrix) else (matrix.T @ matrix).T
    )


def gram_of_rows(hinges: Hinges) -> Array:
    """Return M Mᵀ/λ. The factors' own block is made once for all the rounds that share them."""
    slopes, factors = hinges.slopes, hinges.factors
    if factors not in _GRAMS:
        _GRAMS[factors] = gram_of_columns(factors.rows.T)
    count, cross = slopes.shape[0], factors.rows @ slopes.T
    gram = np.empty((count + cross.shape[0],) * 2)
    gram[:count, :count], gram[count:, count:] = gram_of_columns(slopes.T), _GRAMS[factors].T
    gram[count:, :count] = cross.toarray() if sparse.issparse(cross) else cross
    gram[:count, count:] = gram[count:, :count].T
    gram /= hinges.lam
    return gram


def solve_cholesky(factor: Array, vector: Array) -> Array:
    """Solve L Lᵀ x = vector."""
    half = blas.dtrsv(factor, vector, lower=1)
    return blas.dtrsv(factor, half, lower=1, trans=1, overwrite_x=1)
