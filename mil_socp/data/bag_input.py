"""How estimators and transformers read X as bags, and hold new bags to the fitted columns.

Like scikit-learn's `validate_data`, these set and read the attributes of the estimator that they
are given. For time series, `n_features_in_` counts channels.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from mil_socp.data.bags import Bags, as_bags, bag_batches, batches_of, is_flat
from mil_socp.data.series import as_series, as_series_bags, looks_like_series
from mil_socp.exceptions import InputError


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
        raise InputError(
            f"X has {width} {noun}, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} {noun} as input."
            + " For a single bag pass [X]."
            * (noun == "channels")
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
