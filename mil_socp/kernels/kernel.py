"""One kernel of a dictionary: a function, the columns that it reads, and a name."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian, Linear, Polynomial
from mil_socp.support.types import Array, Indices, Matrix


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel on some columns of X.

    Parameters
    ----------
    function : callable or str
        Maps (left, right) to a matrix of shape (n_left, n_right), as ``Gaussian(gamma)`` does.
        The estimators also take "linear", "rbf", "poly" and "gak".
    columns : sequence of int or str, slice or mask, optional
        All of them by default. A 2-D array of positions, of shape (length, channels), gives the
        function one series with several channels for each sample.
    name : str, optional
        Its name in weights and errors.
    """

    function: Any
    columns: Any = None
    _: KW_ONLY
    name: Any = None

    @property
    def is_linear(self) -> bool:
        """Whether it can be kept as columns, with no Gram matrix."""
        return isinstance(self.function, Linear)

    @property
    def is_known_definite(self) -> bool:
        """Whether its formula makes every Gram matrix positive semidefinite."""
        if isinstance(self.function, Polynomial):
            return self.function.gamma >= 0 and self.function.coef0 >= 0
        return self.is_linear or (isinstance(self.function, Gaussian) and self.function.gamma >= 0)

    def view(self, X: Matrix) -> Matrix:
        """Return the part of X that it reads. Its columns must be positions by now."""
        return X if self.columns is None else X[:, self.columns]

    def between(self, left: Matrix, right: Matrix) -> Array:
        """Return the kernel matrix of two views, checked for shape and finiteness."""
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = np.asarray(self.function(left, right), dtype=float)
        if matrix.shape != (shape := (np.shape(left)[0], np.shape(right)[0])):
            raise InputError(
                f"The kernel {self.name!r} must map {shape[0]} and {shape[1]} samples to a "
                f"matrix of shape {shape}, but gave shape {matrix.shape}."
            )
        return self.finite(matrix)

    def finite(self, matrix: Array) -> Array:
        """Return values of this kernel, unless some are NaN or infinite."""
        if not np.isfinite(matrix.sum()):
            raise InputError(
                f"The kernel {self.name!r} gives NaN or infinity. "
                "Look for missing values, or standardise its columns."
            )
        return matrix


@dataclass(frozen=True, eq=False)
class ColumnKernels(Sequence[Kernel]):
    """One linear kernel on each column. It makes a `Kernel` only when asked for one."""

    names: list[Any]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[column] for column in range(len(self))[at]]
        return Kernel(Linear(), np.array([range(len(self))[at]]), name=self.names[at])


def names_of(kernels: Sequence[Kernel]) -> list[Any]:
    """Return each kernel's name."""
    return kernels.names if isinstance(kernels, ColumnKernels) else [k.name for k in kernels]


def linear_columns(kernels: Sequence[Kernel], width: int) -> tuple[Indices, Indices]:
    """Return the columns that the linear kernels read, in turn, and the kernel of each."""
    every = np.arange(width)
    if isinstance(kernels, ColumnKernels):
        return every, every
    read = [
        kernel.view(every[None]).ravel() if kernel.is_linear else every[:0] for kernel in kernels
    ]
    return np.concatenate(read), np.repeat(np.arange(len(read)), [len(each) for each in read])
