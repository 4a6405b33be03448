"""The kernels of a dictionary, and the ways of naming their columns and their groups."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from mil_socp.data.segments import dense
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian, KernelFunction, Linear, Polynomial
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Matrix

Path: TypeAlias = tuple[Hashable, ...]
_DEEPEST = 100
# Kernel values are computed in strips of about this many, and never for all samples at once.
_STRIP_ENTRIES = 2**20


def read_paths(groups: Any, names: Sequence[Any] | None, unit: str) -> list[tuple[Path, int]]:
    """Return (path, member) for each leaf, in the order in which groups are to be listed.

    `names` are those of the members, which `unit` calls "kernel", "column" or "view".
    """
    if groups is None:
        if names is None:
            raise InputError("groups=None is one group of everything, so it needs kernels= too.")
        return [(("all",), member) for member in range(len(names))]
    leaves = list((_walk if isinstance(groups, Mapping) else _read_labels)(groups, names, unit))
    first = leaves[0][0]
    for path, _ in leaves:
        if len(path) != len(first):
            raise InputError(
                f"The tree is ragged: {describe(path)} lies at depth {len(path)}, but "
                f"{describe(first)} at depth {len(first)}. Every branch must be equally deep."
            )
    return leaves


def describe(path: Path) -> str:
    """Name a node in a message."""
    return f"group {path[0]!r}" if len(path) == 1 else f"group {path!r}"


def find_members(
    members: Any, names: Sequence[Any] | None, owner: str, unit: str = "column"
) -> Indices:
    """Turn names, positions, a slice or a mask into positions among `names`."""
    if isinstance(members, slice) and names is not None:
        members = range(len(names))[members]
    listed = list(members) if np.iterable(members) and not isinstance(members, str) else [members]
    if listed and all(isinstance(member, bool | np.bool_) for member in listed):
        if names is not None and len(listed) != len(names):
            raise InputError(f"The mask of {owner} has {len(listed)} entries, not {len(names)}.")
        listed = np.flatnonzero(listed).tolist()
    if not listed:
        raise InputError(f"The {owner} is empty: give it at least one {unit}.")
    by_name = not all(isinstance(member, Integral) for member in listed)
    lookup = {name: at for at, name in enumerate(names or ())} if by_name else {}
    positions: dict[int, None] = {}
    for member in map(plain, listed):
        known = isinstance(member, Hashable) and member in lookup
        at = member if isinstance(member, int) else lookup[member] if known else -1
        if not 0 <= at < (len(names) if names else np.inf):
            last = f" to {len(names) - 1}, or names such as {names[0]!r}" if names else ""
            advice = f"Give positions from 0{last or ', or pass the names as kernels='}."
            raise InputError(f"The {owner} lists {member!r}, which is not a {unit}. {advice}")
        if at in positions:
            raise InputError(f"The {owner} lists {unit} {member!r} twice.")
        positions[at] = None
    return np.array(list(positions), dtype=np.intp)


def plain(label: Any) -> Any:
    """Return a NumPy scalar as Python's own, so that it prints and stores plainly."""
    return label.item() if isinstance(label, np.generic) else label


def _walk(
    node: Mapping[Any, Any], names: Sequence[Any] | None, unit: str, path: Path = ()
) -> Iterator[tuple[Path, int]]:
    if len(path) >= _DEEPEST:
        raise InputError(f"The tree of groups holds itself, or is over {_DEEPEST} levels deep.")
    if not node:
        raise InputError(f"The {describe(path) if path else 'dict of groups'} is empty.")
    for name, content in node.items():
        below = (*path, plain(name))
        if isinstance(content, Mapping):
            yield from _walk(content, names, unit, below)
        else:
            for member in find_members(content, names, describe(below), unit).tolist():
                yield below, member


def _read_labels(groups: Any, names: Sequence[Any] | None, unit: str) -> list[tuple[Path, int]]:
    if isinstance(groups, str) or not hasattr(groups, "__iter__"):
        raise InputError(
            f"Groups must be one label or path for each {unit}, or a dict from name to {unit}s, "
            f"not {groups!r}."
        )
    if hasattr(groups, "loc") and set(groups.index) == set(names or ()):
        groups = groups.loc[list(names or ())]
    labels = np.asarray(groups, dtype=object) if hasattr(groups, "columns") else list(groups)
    if not len(labels) or (names is not None and len(labels) != len(names)):
        wanted = f"each {unit}" if names is None else f"each of the {len(names)} {unit}s"
        raise InputError(f"Groups need one label for {wanted}, but there are {len(labels)}.")
    leaves = []
    for member, label in enumerate(labels):
        is_path = isinstance(label, tuple | list | np.ndarray)
        path = tuple(map(plain, label)) if is_path else (plain(label),)
        if not path or not all(isinstance(step, str | Real) and step == step for step in path):
            name = member if names is None else names[member]
            raise InputError(f"The {unit} {name!r} is in no group: its label is {plain(label)!r}.")
        leaves.append((path, member))
    numbered = all(isinstance(step, Real) for path, _ in leaves for step in path)
    return sorted(leaves) if numbered else leaves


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
