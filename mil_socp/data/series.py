"""Check time series of any lengths, and stack them in one array padded with NaN."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import InputError
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array


def as_series(samples: Any) -> Array:
    """Return a collection of series as an (n, longest, channels) array that ends in NaN."""
    return _padded(_checked_collection(samples, "X", "Series"))


def as_series_bags(X: Any) -> Bags:
    """Return bags of series, with `rows` of shape (n_series, longest, channels)."""
    X = getattr(X, "bags", X)
    if isinstance(X, Bags):
        return Bags(as_series(X.rows), X.offsets)
    bags = [_checked_collection(bag, f"Bag {i}", f"Bag {i}, series") for i, bag in enumerate(X)]
    if not bags:
        raise InputError("There are no bags.")
    instances = _padded({place: series for bag in bags for place, series in bag.items()})
    return Bags(instances, offsets_of([len(bag) for bag in bags]))


def looks_like_series(X: Any) -> bool:
    """Tell whether some bag's instances differ in length, or have channels."""
    X = getattr(X, "bags", X)
    if isinstance(X, Bags):
        return bool(X.rows.ndim == 3)
    is_listed = isinstance(X, list | tuple | np.ndarray) or getattr(X, "ndim", 0) == 1
    return is_listed and any(map(_holds_series, X))


def _holds_series(bag: Any) -> bool:
    if not isinstance(bag, list | tuple) and getattr(bag, "dtype", None) != np.dtype(object):
        return getattr(bag, "ndim", 0) == 3
    try:
        shapes = {np.shape(instance) for instance in bag}
    except ValueError:
        return False
    return len(shapes - {()}) > 1 or any(len(shape) == 2 for shape in shapes)


def _checked_collection(collection: Any, name: str, item: str) -> dict[str, Array]:
    """Return the series, each under what an error would call it."""
    if sparse.issparse(collection) or not np.iterable(collection):
        raise InputError(f"{name} must be a list of dense series, not {collection!r:.60}.")
    collection = np.asarray(collection) if hasattr(collection, "iloc") else collection
    series = {
        f"{item} {index}": _checked_series(values, f"{item} {index}")
        for index, values in enumerate(collection)
        if not (np.ma.isMaskedArray(values) and values.size and np.ma.getmaskarray(values).all())
    }
    if not series:
        raise InputError(f"{name} is empty: it has no series.")
    return series


def _checked_series(values: Any, place: str) -> Array:
    """Return one series as (length, channels), without its padding."""
    try:
        series = np.ma.filled(np.asanyarray(values).astype(float, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place} is not a series of numbers: {error}") from None
    if series.ndim not in (1, 2):
        raise InputError(
            f"{place} has shape {series.shape}, but a series is (length,) or (length, channels). "
            "Write a bag of one series as [series]."
        )
    series = series[:, None] if series.ndim == 1 else series
    if not (present := np.flatnonzero(~np.isnan(series).all(axis=1))).size:
        raise InputError(f"{place} is empty, or all NaN. Leave padding out, or mask it.")
    series = series[: present[-1] + 1]
    for step in np.flatnonzero(~np.isfinite(series).all(axis=1)):
        raise InputError(f"{place} holds NaN or infinity at step {step}. NaN may only pad its end.")
    return series


def _padded(series: Mapping[str, Array]) -> Array:
    shape = (len(series), max(map(len, series.values())), next(iter(series.values())).shape[1])
    require_memory(8.0 * math.prod(shape), "Padding the series", "Downsample the longest ones.")
    padded = np.full(shape, np.nan)
    for row, (place, values) in zip(padded, series.items(), strict=True):
        if values.shape[1] != shape[2]:
            raise InputError(
                f"{place} has {values.shape[1]} channels, but the first has {shape[2]}."
            )
        row[: len(values)] = values
    return padded
