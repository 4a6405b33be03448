"""Dictionaries of kernels: a few functions, each on a few views of the columns."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian, Polynomial
from mil_socp.kernels.group_paths import Path, read_paths
from mil_socp.kernels.kernel import Kernel
from mil_socp.kernels.sources import column_names
from mil_socp.support.checks import check_count, check_number
from mil_socp.support.types import Indices

USUAL_WIDTHS = (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20)
USUAL_DEGREES = (1, 2, 3)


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
    if not isinstance(X, Integral) and np.ndim(X) != 2:
        raise InputError(f"X must be a table or its number of columns, not of shape {np.shape(X)}.")
    columns = column_names(X, check_count("X", X) if isinstance(X, Integral) else np.shape(X)[1])
    named = usual_views(columns) if views is None else read_views(views, columns)
    return on_views(sweep(widths, degrees), named)


def sweep(
    widths: Sequence[float] = USUAL_WIDTHS, degrees: Sequence[int] = USUAL_DEGREES
) -> list[Kernel]:
    """Return the kernels that a dictionary puts on each view."""
    return [
        *(Kernel(Gaussian(0.5 / check_number("A width", w) ** 2), name=f"rbf {w}") for w in widths),
        *(Kernel(Polynomial(check_count("A degree", d)), name=f"poly {d}") for d in degrees),
    ]


def usual_views(columns: Sequence[Any]) -> dict[Path, Indices]:
    """Return all the columns together, and then each alone."""
    return {("all columns",): np.arange(len(columns))} | read_views("columns", columns)


def read_views(views: Any, columns: Sequence[Any]) -> dict[Path, Indices]:
    """Return the positions of each view's columns, by the view's path of names.

    `views` is "columns" for each column alone, or is written as groups are: labels, paths, or a
    dict from name to columns. Views may overlap, and need not cover the columns.
    """
    if isinstance(views, str) and views == "columns":
        return {(name,): np.array([at]) for at, name in enumerate(columns)}
    members: dict[Path, list[int]] = {}
    for path, column in read_paths(views, columns, "column"):
        members.setdefault(path, []).append(column)
    return {path: np.array(listed) for path, listed in members.items()}


def view_name(path: Path) -> Any:
    """Return the one name of a view."""
    return path[0] if len(path) == 1 else "/".join(map(str, path))


def on_views(kernels: Sequence[Kernel], views: Mapping[Path, Indices]) -> list[Kernel]:
    """Put each kernel on each view. Where there is one kernel, it takes the views' names."""
    for kernel in kernels:
        if kernel.columns is not None:
            raise InputError(f"The kernel {kernel.name!r} has columns, so it takes no views.")
    return [
        Kernel(
            kernel.function,
            columns,
            name=f"{view_name(path)}: {kernel.name}" if len(kernels) > 1 else view_name(path),
        )
        for path, columns in views.items()
        for kernel in kernels
    ]
