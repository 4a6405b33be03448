"""From an estimator's `kernels`, `views` and `feature_groups` to named kernels and their groups."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.kernels.bandwidth import bandwidth_fault, evenly_spaced, warn_about_bandwidths
from mil_socp.kernels.dictionary import on_views, read_views, sweep, usual_views, view_name
from mil_socp.kernels.functions import Linear, Polynomial
from mil_socp.kernels.group_paths import Path, check_depth, read_paths
from mil_socp.kernels.kernel import ColumnKernels, Kernel
from mil_socp.kernels.named import make_kernel
from mil_socp.kernels.sources import read_kernels, read_names
from mil_socp.support.types import Array, Indices, Mask, Matrix

_PROBED_SAMPLES = 300


@dataclass(frozen=True, eq=False)
class Design:
    """The kernels, and their groups in a form that `Hierarchy` takes.

    `unit` is what the groups' members are called in errors.
    """

    kernels: Sequence[Kernel]
    groups: Any
    unit: str = "kernel"


def is_word(setting: Any, word: str) -> bool:
    """Tell whether a setting, which may be an array, is this string."""
    return isinstance(setting, str) and setting == word


def name_columns(names: Any, given: Sequence[Any], shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Return the names of the columns, and of the channels where `shape` is (channels, frames)."""
    if len(shape) == 1:
        return read_names(given if names is None else names, shape[0], "column"), None
    channels = read_names(range(shape[0]) if names is None else names, shape[0], "channel")
    return [f"{channel}[{frame}]" for channel in channels for frame in range(shape[1])], channels


def design_kernels(
    kernels: Any, views: Any, groups: Any, columns: Sequence[Any], channels: Sequence[Any] | None
) -> Design:
    """Work out the kernels on these columns. `channels` names the equal blocks of a 3-D X."""
    check_depth(groups)
    if channels is not None:
        by_channel = np.repeat(np.array(channels, dtype=object), len(columns) // len(channels))
        if is_word(groups, "channels"):
            groups = "views" if is_word(views, "channels") else by_channel
        views = by_channel if is_word(views, "channels") else views
    if kernels is None and views is None:
        return Design(ColumnKernels(list(columns)), groups, "column")
    usual = is_word(kernels, "usual")
    listed = sweep() if usual else read_kernels("linear" if kernels is None else kernels, columns)
    by_view = is_word(groups, "views")
    if views is not None:
        named = read_views(views, columns)
    elif not by_view and _groups_columns(groups, listed, len(columns) if usual else 0):
        named, by_view = read_views(groups, columns), True
        for missing in sorted(set(range(len(columns))).difference(*named.values()))[:1]:
            raise InputError(f"The column {columns[missing]!r} is in no group.")
    elif usual:
        named = usual_views(columns)
    elif by_view:
        raise InputError('`feature_groups="views"` needs `views=` too.')
    else:
        return Design(listed, groups)
    groups = list(named) if by_view else groups
    return Design(on_views(listed, named), _views_to_kernels(groups, named, len(listed)))


def with_functions(
    kernels: Sequence[Kernel],
    table: Matrix,
    *,
    weights: Array | None = None,
    missing: Mapping[int, Mask] | None = None,
    **settings: Any,
) -> Sequence[Kernel]:
    """Turn names such as "rbf" into functions, each with a bandwidth that suits its own view."""
    if isinstance(kernels, ColumnKernels):
        return kernels
    made, weights = list(kernels), np.ones(table.shape[0]) if weights is None else weights
    gammas: Any = settings.get("gamma")
    if np.ndim(gammas) and np.shape(gammas) != (len(kernels),):
        raise InputError(f"`gamma` must be one number, or one for each of {len(kernels)} kernels.")
    for m, kernel in enumerate(kernels):
        if np.ndim(gammas):
            settings["gamma"] = None if gammas[m] != gammas[m] else gammas[m]
        rows = _rows_of(m, table.shape[0], weights, missing)
        if not rows.size:
            raise InputError(
                f"No sample with any weight has the view of the kernel {kernel.name!r}."
            )
        if not callable(kernel.function):
            view = None if is_word(kernel.function, "linear") else kernel.view(table)[rows]
            try:
                function = make_kernel(kernel.function, view, weights=weights[rows], **settings)
            except InputError as error:
                raise type(error)(f"In the kernel {kernel.name!r}: {error.template}") from None
            made[m] = replace(kernel, function=function)
    return made


def _rows_of(
    m: int, count: int, weights: Array | None, missing: Mapping[int, Mask] | None
) -> Indices:
    """Return the samples that have both a weight and the view of kernel m."""
    weights = np.ones(count) if weights is None else weights
    return np.flatnonzero(weights * ~missing[m] if missing and m in missing else weights)


def probe_samples(count: int, weights: Array | None = None) -> Indices:
    """Return evenly spaced samples that have a weight, enough to judge a bandwidth by."""
    return evenly_spaced(_rows_of(0, count, weights, None), _PROBED_SAMPLES)


def probe_grams(
    kernels: Sequence[Kernel],
    table: Matrix,
    weights: Array | None = None,
    missing: Mapping[int, Mask] | None = None,
) -> Iterable[tuple[Any, Array]]:
    """Yield a small Gram matrix of each kernel that has a bandwidth to get wrong."""
    # The usual dictionary runs from too narrow to too wide on purpose.
    usual = tuple(f": {kernel.name}" for kernel in sweep())
    for m, kernel in enumerate(() if isinstance(kernels, ColumnKernels) else kernels):
        if not (
            isinstance(kernel.function, Linear | Polynomial) or str(kernel.name).endswith(usual)
        ):
            probe = kernel.view(
                table[evenly_spaced(_rows_of(m, table.shape[0], weights, missing), _PROBED_SAMPLES)]
            )
            yield kernel.name, kernel.between(probe, probe)


def check_bandwidths(grams: Iterable[tuple[Any, Array]]) -> None:
    """Give one `BandwidthWarning` for all the Gram matrices that earn one."""
    warn_about_bandwidths(bandwidth_fault(gram, name) for name, gram in grams)


def _groups_columns(groups: Any, kernels: list[Kernel], usual_columns: int) -> bool:
    """Tell whether `groups` is about the columns, since it does not fit the kernels."""
    if groups is None or any(kernel.columns is not None for kernel in kernels):
        return False
    if usual_columns:
        return isinstance(groups, Mapping) or np.shape(groups)[:1] == (usual_columns,)
    try:
        leaves = read_paths(groups, [kernel.name for kernel in kernels], "kernel")
    except InputError:
        return True
    return len({member for _, member in leaves}) < len(kernels)


def _views_to_kernels(groups: Any, views: Mapping[Path, Indices], each: int) -> Any:
    """Where `groups` speaks of views, make it speak of the `each` kernels on every view."""
    if isinstance(groups, Mapping):
        starts = {view_name(path): each * at for at, path in enumerate(views)}
        return {name: _expand(content, starts, each) for name, content in groups.items()}
    if isinstance(groups, Sized) and not isinstance(groups, str) and len(groups) == len(views):
        return [label for label in np.asarray(groups, dtype=object) for _ in range(each)]
    return groups


def _expand(content: Any, starts: dict[Any, int], each: int) -> Any:
    if isinstance(content, Mapping):
        return {name: _expand(below, starts, each) for name, below in content.items()}
    expanded: list[Any] = []
    for member in [content] if np.isscalar(content) else content:
        is_view = isinstance(member, str) and member in starts
        expanded += range(starts[member], starts[member] + each) if is_view else [member]
    return expanded
