"""From an estimator's `kernels`, `views` and `feature_groups` to named kernels and their groups."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian, Polynomial
from mil_socp.kernels.group_paths import Path, read_paths
from mil_socp.kernels.kernel import (
    ColumnKernels,
    Kernel,
    column_names,
    names_of,
    read_kernels,
    read_names,
)
from mil_socp.support.checks import check_count, check_number, is_word
from mil_socp.support.types import Indices

USUAL_WIDTHS = (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20)
USUAL_DEGREES = (1, 2, 3)


def design_kernels(
    kernels: Any, views: Any, groups: Any, names: Any, given: Sequence[Any], shape: tuple[int, ...]
) -> tuple[Sequence[Kernel], Any]:
    """Return the kernels, and their groups as `Hierarchy` takes them.

    A sample has this `shape`, and its columns are called `given` unless there are `names`.
    `groups` describes the first of these that it fits: the kernels, the views, the columns.
    """
    if len(shape) == 1:
        columns = read_names(given if names is None else names, shape[0], "column")
    else:
        channels = read_names(range(shape[0]) if names is None else names, shape[0], "channel")
        columns = [f"{channel}[{frame}]" for channel in channels for frame in range(shape[1])]
        by_channel = np.repeat(np.array(channels, dtype=object), shape[1])
        if is_word(groups, "channels"):
            groups = "views" if is_word(views, "channels") else by_channel
        views = by_channel if is_word(views, "channels") else views
    if kernels is None and views is None:
        return ColumnKernels(columns), groups
    usual = is_word(kernels, "usual")
    listed = sweep() if usual else read_kernels("linear" if kernels is None else kernels, columns)
    named = _read_views(views, columns) if views is not None or usual else {}
    if is_word(groups, "views") and not named:
        raise InputError('`feature_groups="views"` needs `views=` too.')
    made = _on_views(listed, named) if named else listed
    if groups is None or _fits(groups, names_of(made)):
        return made, groups
    groups = list(named) if is_word(groups, "views") else groups
    if _fits(groups, titles := _view_names(named)):
        return made, _tree(read_paths(groups, titles, "view"), len(listed))
    if views is not None or any(kernel.columns is not None for kernel in listed):
        return made, groups
    named = _read_views(groups, columns)
    for missing in sorted(set(range(len(columns))).difference(*named.values()))[:1]:
        raise InputError(f"The column {columns[missing]!r} is in no group.")
    return _on_views(listed, named), [path for path in named for _ in listed]


def kernel_dictionary(
    X: Any,
    *,
    widths: Sequence[float] = USUAL_WIDTHS,
    degrees: Sequence[int] = USUAL_DEGREES,
    views: Any = None,
) -> list[Kernel]:
    """List Gaussian and polynomial kernels on each view; by default, MKL's usual dictionary.

    That has 13 (d + 1) kernels. It is meant for standardised columns, with unit trace
    (``kernel_scaling="trace"``) and C = 100. Nothing is computed here.

    Parameters
    ----------
    X : array, DataFrame or int
        The data, for the number and names of its columns; or just their number.
    widths : sequence of float
        Each gives exp(−‖x − x′‖² / (2 width²)).
    degrees : sequence of int
        Each gives (x·x′ + 1)^degree.
    views : dict, sequence or "columns", optional
        A dict from name to columns, or one label for each column. By default, all the columns
        together and then each alone.

    Returns
    -------
    list of Kernel
        View by view, with names such as "age: rbf 0.5".
    """
    columns = column_names(X, np.shape(X)[1] if np.ndim(X) == 2 else check_count("X", X))
    return _on_views(sweep(widths, degrees), _read_views(views, columns))


def sweep(
    widths: Sequence[float] = USUAL_WIDTHS, degrees: Sequence[int] = USUAL_DEGREES
) -> list[Kernel]:
    """Return the kernels that a dictionary puts on each view."""
    return [
        *(Kernel(Gaussian(0.5 / check_number("A width", w) ** 2), name=f"rbf {w}") for w in widths),
        *(Kernel(Polynomial(check_count("A degree", d)), name=f"poly {d}") for d in degrees),
    ]


def _read_views(views: Any, columns: Sequence[Any]) -> dict[Path, Indices]:
    """Return the positions of each view's columns, by the view's path of names.

    `views` is "columns" for each column alone, or is written as groups are: labels, paths, or a
    dict from name to columns. Views may overlap, and need not cover the columns. None is the
    usual dictionary's: all the columns together, and then each alone.
    """
    if views is None or is_word(views, "columns"):
        whole = {("all columns",): np.arange(len(columns))} if views is None else {}
        return whole | {(name,): np.array([at]) for at, name in enumerate(columns)}
    members: dict[Path, list[int]] = {}
    for path, column in read_paths(views, columns, "column"):
        members.setdefault(path, []).append(column)
    return {path: np.array(listed) for path, listed in members.items()}


def _view_names(views: Iterable[Path]) -> list[Any]:
    return [path[0] if len(path) == 1 else "/".join(map(str, path)) for path in views]


def _on_views(kernels: Sequence[Kernel], views: Mapping[Path, Indices]) -> list[Kernel]:
    """Put each kernel on each view. Where there is one kernel, it takes the views' names."""
    for kernel in [kernel for kernel in kernels if kernel.columns is not None][:1]:
        raise InputError(f"The kernel {kernel.name!r} has columns, so it takes no views.")
    return [
        Kernel(kernel.function, columns, name=f"{view}: {kernel.name}" if kernels[1:] else view)
        for view, columns in zip(_view_names(views), views.values(), strict=True)
        for kernel in kernels
    ]


def _fits(groups: Any, names: Sequence[Any]) -> bool:
    """Tell whether `groups` places each of these names, and nothing else."""
    try:
        return bool(names) and len({m for _, m in read_paths(groups, names, "")}) == len(names)
    except InputError:
        return False


def _tree(leaves: list[tuple[Path, int]], each: int) -> dict[Any, Any]:
    """Turn the paths of views into a nested dict of the `each` kernels on every view."""
    tree: dict[Any, Any] = {}
    for (*above, name), view in leaves:
        node = reduce(lambda node, step: node.setdefault(step, {}), above, tree)
        node.setdefault(name, []).extend(range(each * view, each * view + each))
    return tree
