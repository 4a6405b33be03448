"""From an estimator's `kernels`, `views` and `feature_groups` to named kernels and their groups."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from mil_socp.data.covariates import find_covariates
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import (
    KERNELS,
    PROBED_SAMPLES,
    Gaussian,
    Linear,
    Polynomial,
    Sharpness,
    check_bandwidths,
    evenly_spaced,
    make_kernel,
)
from mil_socp.kernels.kernel import (
    ColumnKernels,
    Kernel,
    Path,
    column_names,
    names_of,
    read_kernels,
    read_names,
    read_paths,
)
from mil_socp.support.checks import check_choice, check_count, check_number, is_word
from mil_socp.support.types import Array, Indices, Mask, Matrix

USUAL_WIDTHS = (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20)
USUAL_DEGREES = (1, 2, 3)


def design_kernels(
    settings: Mapping[str, Any], given: Sequence[Any], shape: tuple[int, ...]
) -> tuple[Sequence[Kernel], Any, dict[str, int]]:
    """Return an estimator's kernels, their groups for `Hierarchy`, and its covariates' columns.

    A sample has this `shape`, and its columns are called `given` unless there are names. The
    groups describe the first of these that they cover: the kernels, the views, the columns.
    """
    kernels, views = settings["kernels"], settings["views"]
    groups, names = settings["feature_groups"], settings["names"]
    if len(shape) == 1:
        columns = read_names(given if names is None else names, shape[0], "column")
    else:
        channels = read_names(range(shape[0]) if names is None else names, shape[0], "channel")
        columns = [f"{channel}[{frame}]" for channel in channels for frame in range(shape[1])]
        by_channel = np.repeat(np.array(channels, dtype=object), shape[1])
        if is_word(groups, "channels"):
            groups = "views" if is_word(views, "channels") else by_channel
        views = by_channel if is_word(views, "channels") else views
    free = covariate_columns(settings.get("covariates"), views, columns)
    if not (kept := np.delete(np.arange(len(columns)), list(free.values()))).size:
        raise InputError("Every column is one of the `covariates`, which leaves no kernel.")
    if kernels is not None or views is not None:
        return *_kernels_and_groups(kernels, views, groups, columns, kept), free
    if free and groups is not None:
        sets = _read_views(groups, columns, kept).items()
        groups = _tree([(path, at) for path, own in sets for at in kept.searchsorted(own)], 1)
    return ColumnKernels([columns[at] for at in kept], kept if free else None), groups, free


def _kernels_and_groups(
    kernels: Any, views: Any, groups: Any, columns: Sequence[Any], kept: Indices
) -> tuple[list[Kernel], Any]:
    usual = is_word(kernels, "usual")
    listed = sweep() if usual else read_kernels("linear" if kernels is None else kernels, columns)
    placed = [kernel for kernel in listed if kernel.columns is not None]
    for kernel in placed:
        if views is not None:
            raise InputError(f"The kernel {kernel.name!r} has columns, so it takes no views.")
        if not np.isin(kernel.columns, kept).all():
            raise InputError(f"The kernel {kernel.name!r} reads one of the `covariates`.")
    named = _read_views(views, columns, kept) if views is not None or usual else {}
    if is_word(groups, "views") and not named:
        raise InputError('`feature_groups="views"` needs `views=` too.')
    titles, groups = _view_names(named), list(named) if is_word(groups, "views") else groups
    # A dict of kernels under the views' names gives each view its own.
    own = isinstance(kernels, Mapping) and kernels.keys() == set(titles)
    whole = [replace(k, columns=kept) if k.columns is None else k for k in listed]
    made = _on_views(listed, named, own) if named else whole if len(kept) < len(columns) else listed
    if groups is None or placed or _fits(groups, names_of(made)):
        return made, groups
    if _fits(groups, titles):
        return made, _tree(read_paths(groups, titles, "view"), len(made) // len(named))
    try:
        sets, named = _read_views(groups, columns, kept), {(): kept} if views is None else named
    except InputError as error:
        count = f"the {len(made)} kernels" + f", nor the {len(named)} views" * bool(named)
        text = f"`feature_groups` covers neither {count}, nor the columns. {error.template}"
        raise InputError(text) from None
    for stray in np.setdiff1d(np.hstack([*named.values()]), np.hstack([*sets.values()]))[:1]:
        raise InputError(f"The column {columns[stray]!r} is in no group.")
    # Each group gets the kernels on its part of each view.
    parts = {(g, v): sets[g][np.isin(sets[g], named[v])] for g in sets for v in named}
    parts = {pair: part for pair, part in parts.items() if part.size}
    made = _on_views(listed, {g + v: part for (g, v), part in parts.items()}, own)
    return made, [g for g, _ in parts for _ in range(len(made) // len(parts))]


def covariate_columns(covariates: Any, views: Any, columns: Sequence[Any]) -> dict[Any, int]:
    """Find the covariates. A name is a column's; or else a view's, or a column's in one view."""
    listed, every = list[Any](), np.arange(len(columns))
    for name in () if covariates is None else np.ravel(np.asarray(covariates, dtype=object)):
        if isinstance(name, str) and name not in columns:
            view = None if views is None else _read_views(views, columns, every).get((name,))
            alike = [at for at, title in enumerate(columns) if str(title).endswith(f"::{name}")]
            listed += list(view) if view is not None else alike if len(alike) == 1 else [name]
        else:
            listed.append(name)
    return find_covariates(listed, columns, len(columns))


def with_functions(
    kernels: Sequence[Kernel],
    table: Matrix,
    weights: Array,
    missing: Mapping[int, Mask],
    gamma: Any,
    degree: int,
    coef0: float,
) -> Sequence[Kernel]:
    """Turn names such as "rbf" into functions, from the rows that have a weight and the view."""
    if isinstance(kernels, ColumnKernels):
        return kernels
    if np.ndim(gamma) and np.shape(gamma) != (len(kernels),):
        raise InputError(f"`gamma` must be one number, or one for each of {len(kernels)} kernels.")
    # The usual dictionary runs from too narrow to too wide on purpose, and a search judges its own.
    exempt = "" if isinstance(gamma, Sharpness) else tuple(f": {k.name}" for k in sweep())
    made, probed = [], []
    for m, kernel in enumerate(kernels):
        if not (rows := np.flatnonzero(weights * ~missing[m] if m in missing else weights)).size:
            raise InputError(f"No sample with any weight has the view of {kernel.name!r}.")
        function = kernel.function
        if not callable(function):
            own = gamma if not np.ndim(gamma) else None if gamma[m] != gamma[m] else gamma[m]
            check_choice(f"The kernel {kernel.name!r}", function, KERNELS)
            view = None if function == "linear" else kernel.view(table)[rows]
            function = make_kernel(function, view, weights[rows], own, degree, coef0)
        made.append(Kernel(function, kernel.columns, name=kernel.name))
        if not (isinstance(function, Linear | Polynomial) or str(kernel.name).endswith(exempt)):
            probed.append((made[m], evenly_spaced(rows, PROBED_SAMPLES)))
    check_bandwidths((k.name, k.between(*[k.view(table[rows])] * 2)) for k, rows in probed)
    return made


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
    return _on_views(sweep(widths, degrees), _read_views(views, columns, np.arange(len(columns))))


def sweep(
    widths: Sequence[float] = USUAL_WIDTHS, degrees: Sequence[int] = USUAL_DEGREES
) -> list[Kernel]:
    """Return the kernels that a dictionary puts on each view."""
    return [
        *(Kernel(Gaussian(0.5 / check_number("A width", w) ** 2), name=f"rbf {w}") for w in widths),
        *(Kernel(Polynomial(check_count("A degree", d)), name=f"poly {d}") for d in degrees),
    ]


def _read_views(views: Any, columns: Sequence[Any], kept: Indices) -> dict[Path, Indices]:
    """Return the positions of each view's columns among those `kept`, by the view's path of names.

    `views` is "columns" for each column alone, or is written as groups are: labels, paths, or a
    dict from name to columns. Views may overlap, and need not cover the columns. None is the
    usual dictionary's: all the columns together, and then each alone.
    """
    if views is None or is_word(views, "columns"):
        whole = {("all columns",): kept} if views is None else {}
        return whole | {(columns[at],): np.array([at]) for at in kept}
    # Labels may be given for the kept columns alone.
    is_short = (
        isinstance(views, Sized) and not isinstance(views, Mapping) and len(views) == len(kept)
    )
    listed, wanted = kept if is_short else range(len(columns)), set(kept.tolist())
    members: dict[Path, list[int]] = {}
    for path, at in read_paths(views, [columns[at] for at in listed], "column"):
        if listed[at] in wanted:
            members.setdefault(path, []).append(listed[at])
    return {path: np.array(own) for path, own in members.items()}


def _view_names(views: Iterable[Path]) -> list[Any]:
    return [path[0] if len(path) == 1 else "/".join(map(str, path)) for path in views]


def _on_views(
    kernels: Sequence[Kernel], views: Mapping[Path, Indices], own: bool = False
) -> list[Kernel]:
    """Put each kernel on each view, or its `own`. A view's only kernel takes its name."""
    several = len(kernels) > 1 and not own
    return [
        Kernel(kernel.function, views[path], name=f"{view}: {kernel.name}" if several else view)
        for view, path in zip(_view_names(views), views, strict=True)
        for kernel in kernels
        if not own or kernel.name == path[-1]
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
