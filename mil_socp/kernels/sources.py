"""Read and check what a KernelStack is made from, before anything large is built."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.exceptions import InputError
from mil_socp.kernels.grams import triangle_size
from mil_socp.kernels.group_paths import find_members, plain
from mil_socp.kernels.kernel import Kernel
from mil_socp.support.types import Matrix


def read_table(X: Any) -> Matrix:
    """Return a copy of X as a 2-D array of floats, which is sparse if X is."""
    if sparse.issparse(X) and X.ndim == 2 and min(X.shape):
        rows = sparse.csr_array(X, dtype=float, copy=True)
        rows.sum_duplicates()
        return rows
    try:
        table = np.array(X, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a table of numbers: {error}") from None
    if table.ndim != 2 or not table.size:
        raise InputError(f"X must have shape (n_samples, n_columns), not {table.shape}.")
    return table


def column_names(X: Any, count: int) -> list[Any]:
    """Return a DataFrame's column names, or else x0, x1 and so on."""
    if hasattr(X, "columns"):
        return [plain(name) for name in X.columns]
    return [f"x{column}" for column in range(count)]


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


def read_grams(grams: Any, names: Iterable[Any] | None) -> dict[Any, Any]:
    """Return the matrices by name, having checked that they are all of one shape."""
    if isinstance(grams, Mapping):
        names, grams = list(grams) if names is None else names, list(grams.values())
    elif isinstance(grams, np.ndarray):
        grams = _split(grams)
    matrices = list(grams)
    named = dict(zip(read_names(names, len(matrices)), matrices, strict=True))
    first = next(iter(named))
    for name, matrix in named.items():
        if np.shape(matrix) != np.shape(named[first]):
            raise InputError(
                f"The kernels differ in size: {name!r} has shape {np.shape(matrix)}, "
                f"and {first!r} has shape {np.shape(named[first])}."
            )
    return named


def _split(stacked: np.ndarray) -> Sequence[Any]:
    if stacked.ndim == 2:
        return [stacked]
    if stacked.ndim != 3:
        raise InputError(f"Gram matrices must have shape (n, n, n_kernels), not {stacked.shape}.")
    rows, columns, last = stacked.shape
    kernels_first = rows != columns and columns == last
    return list(stacked if kernels_first else np.moveaxis(stacked, -1, 0))


def read_kernels(kernels: Any, columns: Sequence[Any]) -> list[Kernel]:
    """Return `Kernel`s that all have a name, and positions among `columns` or None.

    `kernels` is one kernel, a list of them, or a dict from name to kernel. Each is a `Kernel`,
    a function, or a pair of a function and its columns.
    """
    if isinstance(kernels, Mapping):
        given = [(name, _as_kernel(kernel)) for name, kernel in kernels.items()]
    else:
        single = isinstance(kernels, str) or not isinstance(kernels, Iterable)
        given = [(k.name, k) for k in map(_as_kernel, [kernels] if single else kernels)]
    labels = [_label(kernel.function) if name is None else name for name, kernel in given]
    counts = Counter(labels)
    numbered = [
        f"{label} {m}" if name is None and counts[label] > 1 else label
        for m, (label, (name, _)) in enumerate(zip(labels, given, strict=True))
    ]
    return [
        Kernel(kernel.function, _positions(kernel.columns, columns, name), name=name)
        for name, (_, kernel) in zip(read_names(numbered, len(given)), given, strict=True)
    ]


def _as_kernel(entry: Any) -> Kernel:
    if isinstance(entry, Kernel):
        return entry
    return Kernel(*entry) if isinstance(entry, tuple) and len(entry) == 2 else Kernel(entry)


def _label(function: Any) -> str:
    if isinstance(function, str):
        return function
    return getattr(function, "__name__", type(function).__name__.lower()).strip("<>")


def _positions(wanted: Any, columns: Sequence[Any], name: Any) -> Any:
    if wanted is None:
        return None
    owner = f"kernel {name!r}"
    if isinstance(wanted, np.ndarray) and wanted.ndim == 2:
        return find_members(wanted.ravel(), columns, owner, "column").reshape(wanted.shape)
    return find_members(wanted, columns, owner, "column")


def gram_bytes(n_grams: int, n_samples: int) -> float:
    """Return the memory that so many stored Gram matrices take."""
    return 8.0 * n_grams * triangle_size(n_samples)


def work_bytes(n_samples: int) -> float:
    """Return the memory that a loop needs for the combined kernel and its factor."""
    return 16.0 * n_samples**2


def refuse_categories(X: Any, owner: str = "X") -> None:
    """Refuse columns of text or of categories."""
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OUS":
        import pandas as pd

        X = pd.DataFrame(X)
    if not hasattr(X, "loc"):
        return
    frame = X if hasattr(X, "columns") else X.to_frame()
    for at, kind in enumerate(frame.dtypes):
        if kind.kind in "OS" and (kind.name == "category" or _is_text(frame.iloc[:, at])):
            raise InputError(
                f"The column {frame.columns[at]!r} of {owner} is categorical. Turn it into numbers "
                "first, with scikit-learn's OneHotEncoder or with pandas.get_dummies."
            )


def _is_text(column: Any) -> bool:
    try:
        column.dropna().astype(float)
    except (TypeError, ValueError):
        return any(isinstance(cell, str | bytes) for cell in column)
    return False
