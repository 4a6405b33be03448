"""The kernels of a dictionary: each a function, the columns that it reads, and a name."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mil_socp.data.segments import dense
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian, KernelFunction, Linear, Polynomial
from mil_socp.kernels.group_paths import find_members, plain
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Matrix

# Kernel values are computed in strips of about this many, and never for all samples at once.
_STRIP_ENTRIES = 2**20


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
        is_usual = type(self.function) in (Linear, Gaussian, Polynomial)
        return is_usual and min(vars(self.function).values(), default=0) >= 0

    def view(self, X: Matrix) -> Matrix:
        """Return the part of X that it reads. Its columns must be positions by now."""
        return X if self.columns is None else X[:, self.columns]

    def between(self, left: Matrix, right: Matrix) -> Array:
        """Return the kernel matrix of two views, checked for shape and finiteness."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.function(left, right)
        matrix = np.asarray(dense(values), dtype=float)
        if matrix.shape != (shape := (np.shape(left)[0], np.shape(right)[0])):
            raise InputError(
                f"The kernel {self.name!r} must map {shape[0]} and {shape[1]} samples to a "
                f"matrix of shape {shape}, but gave shape {matrix.shape}."
            )
        if not np.isfinite(matrix.sum()):
            raise InputError(
                f"The kernel {self.name!r} gives NaN or infinity. "
                "Look for missing values, or standardise its columns."
            )
        return matrix

    def times(
        self,
        left: Matrix,
        right: Matrix,
        coefficients: Array,
        rows: Indices | None = None,
        out: Array | None = None,
    ) -> Array:
        """Return ``between(left, right) @ coefficients`` by strips, or fill `rows` of `out`."""
        if out is None:
            shape = left.shape[0], coefficients.shape[1]
            require_memory(8.0 * shape[0] * shape[1], "The mapped instances", "Lower `max_basis`.")
            out = np.empty(shape)
        rows = np.arange(len(out)) if rows is None else rows
        height = _STRIP_ENTRIES // len(coefficients) + 1
        for strip in (rows[at : at + height] for at in range(0, len(rows), height)):
            out[strip] = self.between(left[strip], right) @ coefficients
        return out


@dataclass(frozen=True, eq=False)
class ColumnKernels(Sequence[Kernel]):
    """One linear kernel on each column, or on each of `columns`. It makes a `Kernel` on demand."""

    names: list[Any]
    columns: Indices | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: Any) -> Any:
        column = (range(len(self)) if self.columns is None else self.columns)[at]
        return Kernel(Linear(), np.array([column]), name=self.names[at])


def names_of(kernels: Sequence[Kernel]) -> list[Any]:
    """Return each kernel's name."""
    return kernels.names if isinstance(kernels, ColumnKernels) else [k.name for k in kernels]


def linear_columns(kernels: Sequence[Kernel], width: int) -> tuple[Indices, Indices]:
    """Return the columns that the linear kernels read, in turn, and the kernel of each."""
    every = np.arange(width)
    if isinstance(kernels, ColumnKernels):
        return every if kernels.columns is None else kernels.columns, every[: len(kernels)]
    read = [k.view(every[None]).ravel() if k.is_linear else every[:0] for k in kernels]
    return np.concatenate(read), np.repeat(np.arange(len(read)), [len(each) for each in read])


def column_names(X: Any, count: int) -> list[Any]:
    """Return a DataFrame's column names, or else x0, x1 and so on."""
    return list(map(plain, X.columns)) if hasattr(X, "columns") else [f"x{j}" for j in range(count)]


def read_names(names: Iterable[Any] | None, count: int, unit: str = "kernel") -> list[Any]:
    """Return one distinct name for each `unit`; k0, k1 and so on by default."""
    listed = [f"k{m}" for m in range(count)] if names is None else [plain(n) for n in names]
    if not count:
        raise InputError(f"There must be at least one {unit}.")
    if len(listed) != count:
        raise InputError(f"There are {count} {unit}s but {len(listed)} names.")
    name, times = Counter(listed).most_common(1)[0]
    if times > 1:
        raise InputError(f"{times} {unit}s are named {name!r}: each needs a name of its own.")
    return listed


def read_kernels(kernels: Any, columns: Sequence[Any]) -> list[Kernel]:
    """Return `Kernel`s that all have a name, and positions among `columns` or None.

    `kernels` is one kernel, a list of them, or a dict from name to kernel. Each is a `Kernel`,
    a function, or a pair of a function and its columns.
    """
    single = isinstance(kernels, str) or not isinstance(kernels, Iterable)
    entries = kernels.values() if isinstance(kernels, Mapping) else [kernels] if single else kernels
    given = [
        k if isinstance(k, Kernel) else Kernel(*k) if isinstance(k, tuple) else Kernel(k)
        for k in entries
    ]
    labels = [_label(kernel.function) if kernel.name is None else kernel.name for kernel in given]
    counts = Counter(labels)
    names = [
        f"{label} {m}" if given[m].name is None and counts[label] > 1 else label
        for m, label in enumerate(labels)
    ]
    names = read_names(kernels if isinstance(kernels, Mapping) else names, len(given))
    return [
        Kernel(kernel.function, _positions(kernel.columns, columns, name), name=name)
        for name, kernel in zip(names, given, strict=True)
    ]


def _label(function: KernelFunction | str) -> str:
    unnamed = function if isinstance(function, str) else type(function).__name__.lower()
    return getattr(function, "__name__", unnamed).strip("<>")


def _positions(wanted: Any, columns: Sequence[Any], name: Any) -> Any:
    if wanted is None:
        return None
    is_table = isinstance(wanted, np.ndarray) and wanted.ndim == 2
    found = find_members(wanted.ravel() if is_table else wanted, columns, f"kernel {name!r}")
    return found.reshape(wanted.shape) if is_table else found
