"""The linear system of one interior-point iteration, and what its forms share.

With M the slopes stacked on the factors, e the signs, and S = W² plus ξ_i/ν_i on each head (which
is all that eliminating the slack ξ_i leaves behind), the system is

    S dz − M dw − e db = target,    λ dw + Mᵀdz = −residual_w,    e·dz = −residual_b.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from scipy import sparse
from scipy.linalg import blas

from mil_socp.backends.native.hinge.cones import NesterovTodd
from mil_socp.builders.hinges import Hinges
from mil_socp.data.segments import stack_rows
from mil_socp.support.types import Array, Matrix


class Direction(NamedTuple):
    """A solution of the system, with `images` = M dw + e db."""

    w: Array
    b: float
    z: Array
    images: Array


class Step(NamedTuple):
    """A direction for the whole iterate, and how far along it the cones reach."""

    w: Array
    b: float
    pair: Array
    longest: float


class NewtonSystem(ABC):
    """One way to solve the system. `factor` is called once an iteration, and `solve` twice."""

    def __init__(self, hinges: Hinges) -> None:
        self.hinges = hinges
        self.count = len(hinges.signs)
        self.matrix = stack_rows([hinges.slopes, hinges.factors.rows])
        self.transposed = self.matrix.T.tocsr() if sparse.issparse(self.matrix) else self.matrix.T

    def images(self, w: Array, b: float) -> Array:
        """Return M w + e b."""
        images = self.matrix @ w
        images[: self.count] += b * self.hinges.signs
        return images

    def whole_step(
        self, pair: Array, determinants: Array, residual_w: Array, residual_b: float
    ) -> Step | None:
        """Return the iteration's corrected direction, if this form has a quicker way to it."""
        return None

    @abstractmethod
    def factor(self, scaling: NesterovTodd) -> None:
        """Prepare for this iteration's S. Raises `LinAlgError` where that breaks down."""

    @abstractmethod
    def solve(self, target: Array, residual_w: Array, residual_b: float) -> Direction:
        """Solve the system."""


def gram_of_columns(matrix: Matrix) -> Array:
    """Return matrixᵀ matrix, dense and in Fortran order. Only its lower triangle is sure."""
    if sparse.issparse(matrix):
        return (matrix.T @ matrix).toarray(order="F")
    if matrix.flags.f_contiguous:
        return blas.dsyrk(1.0, matrix, trans=1, lower=1)
    return blas.dsyrk(1.0, matrix.T, lower=1)


def solve_cholesky(factor: Array, vector: Array) -> Array:
    """Solve L Lᵀ x = vector."""
    half = blas.dtrsv(factor, vector, lower=1)
    return blas.dtrsv(factor, half, lower=1, trans=1, overwrite_x=1)
