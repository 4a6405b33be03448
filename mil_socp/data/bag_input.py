"""How estimators read X as bags of rows or of time series, and hold new bags to the fit's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from mil_socp.data.bags import Bags, as_bags, bag_batches, batches_of, is_flat
from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import InputError
from mil_socp.support.resources import require_memory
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


def training_bags(
    estimator: BaseEstimator, X: Any, *, series: bool = False, in_place: bool = False
) -> Bags:
    """Check X, and remember its columns. A plain table is read as bags of one.

    With `in_place`, large bags are read as `BlockRows`, with no copy.
    """
    table = estimator.fitted_on_table_ = is_flat(X)
    if table and not series:
        return _bags_of_one(estimator, X, reset=True)
    try:
        bags = _series_bags(estimator, X) if series else as_bags(X, in_place=in_place)
    except InputError as error:
        if series or "gak" in str(error) or not looks_like_series(X):
            raise
        raise InputError(f"{error.template} Bags of time series need `kernel='gak'`.") from None
    remember_columns(estimator, bags.rows.shape[-1], bags.feature_names, table)
    return bags


def remember_columns(
    estimator: BaseEstimator, count: int, names: Sequence[str] | None, table: bool = False
) -> None:
    """Note the columns of a fit's bags, and whether those came as one `table`."""
    estimator.fitted_on_table_, estimator.n_features_in_ = table, count
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        if len(names) != count:
            raise InputError(f"There are {len(names)} feature_names for {count} features.")
        estimator.feature_names_in_ = np.array(names, dtype=object)


def new_batches(estimator: BaseEstimator, X: Any, *, series: bool = False) -> Iterator[Bags]:
    """Check X against the fit a few bags at a time, with named columns in the fit's order."""
    check_is_fitted(estimator)
    if series:
        return iter([_with_fitted_columns(estimator, _series_bags(estimator, X))])
    if estimator.fitted_on_table_ and is_flat(X):
        return batches_of(_bags_of_one(estimator, X, reset=False))
    return map(partial(_with_fitted_columns, estimator), bag_batches(X))


def _with_fitted_columns(estimator: BaseEstimator, bags: Bags) -> Bags:
    names = bags.feature_names and tuple(getattr(estimator, "feature_names_in_", ()))
    if names and bags.feature_names and bags.feature_names != names:
        if odd := sorted(set(names) ^ set(bags.feature_names)):
            raise InputError(f"These bags and the fitted ones differ in the columns {odd}.")
        order = [bags.feature_names.index(name) for name in names]
        bags = Bags(bags.rows[:, order], bags.offsets, names)
    if (width := bags.rows.shape[-1]) != estimator.n_features_in_:
        noun = "features" if len(bags.rows.shape) == 2 else "channels"
        hint = " For a single bag pass [X]." if noun == "channels" else ""
        raise InputError(
            f"X has {width} {noun}, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} {noun} as input.{hint}"
        )
    return bags


def _bags_of_one(estimator: BaseEstimator, X: Any, *, reset: bool) -> Bags:
    if isinstance(X, list | tuple) and len(sizes := {np.size(row) for row in X}) > 1:
        raise InputError(
            f"X is a list of 1-D arrays of {min(sizes)} to {max(sizes)} numbers. A bag is "
            "(instances, features): for one feature, pass each as bag[:, None]."
        )
    table = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=float)
    table = sparse.csr_array(table) if sparse.issparse(table) else table
    names = tuple(getattr(estimator, "feature_names_in_", ())) or None
    return Bags(table, np.arange(table.shape[0] + 1), names)


def _series_bags(estimator: BaseEstimator, X: Any) -> Bags:
    if not is_flat(X):
        return as_series_bags(X)
    if not estimator.fitted_on_table_:
        raise InputError("Expected bags, each a list of series. For a single bag pass [X].")
    series = as_series(X)
    return Bags(series, np.arange(len(series) + 1))
