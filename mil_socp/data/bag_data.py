"""Labelled bags with their names, and how to make them from a long table."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bags import Bags, column_names
from mil_socp.data.segments import offsets_of
from mil_socp.exceptions import InputError
from mil_socp.support.checks import first_missing
from mil_socp.support.types import Array, Indices, Matrix


@dataclass(frozen=True, eq=False, repr=False)
class BagData:
    """Bags with their labels and names.

    Attributes
    ----------
    bags : list of ndarray or csr_array, each of shape (n_i, n_features)
        A bag of time series is a list of arrays instead.
    y : ndarray of shape (n_bags,) or None
        One label, or one event and time, a bag. None for unlabelled bags.
    bag_ids : ndarray of shape (n_bags,)
        In order of first appearance.
    feature_names : list of str or None
    credit : str
        Whom to credit, for a public data set.
    metadata : DataFrame or None
        What else is known of each bag, such as its patient: row i is bag i.
    coordinates : list of ndarray, each of shape (n_i, n_axes), or None
        Where each instance lies.
    instance_labels : list of ndarray, each of shape (n_i,), or None
        Each instance's own label. None of these three is ever a feature.
    """

    bags: list[Matrix]
    y: NDArray[Any] | None
    bag_ids: NDArray[Any]
    feature_names: list[str] | None = None
    credit: str = ""
    metadata: pd.DataFrame | None = field(default=None, kw_only=True)
    coordinates: list[Array] | None = field(default=None, kw_only=True)
    instance_labels: list[NDArray[Any]] | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        start = f"{type(self).__name__}({len(self.bags)} bags"
        if not self.bags or isinstance(self.bags[0], list):
            return f"{start}, {sum(map(len, self.bags))} series)"
        instances = sum(bag.shape[0] for bag in self.bags)
        return f"{start}, {instances} instances, {self.bags[0].shape[1]} features)"


def make_bags(X: Any, bag_ids: Any, y: Any = None) -> BagData:
    """Gather the rows of a long table into bags.

    Parameters
    ----------
    X : array, sparse matrix or DataFrame of shape (n_instances, n_features)
    bag_ids : array-like of shape (n_instances,)
        The bag of each row. A bag's rows need not be adjacent.
    y : array-like of shape (n_instances,) or (n_bags,), or mapping, optional
        The bag's label on each of its rows; or one label a bag, in order of first appearance;
        or a dict or a Series from bag id to label.

    Returns
    -------
    BagData
    """
    if np.ma.is_masked(X):
        raise InputError("X has masked entries. Drop padding rows, and impute missing values.")
    try:
        table = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must hold numbers only, without ids or labels: {error}") from None
    if table.ndim != 2 or table.shape[0] == 0:
        raise InputError(f"X must be (instances, features) and not empty, but is {table.shape}.")
    ids = np.asarray(bag_ids)
    if ids.shape != (table.shape[0],):
        raise InputError(f"bag_ids has shape {ids.shape}, but X has {table.shape[0]} rows.")
    if (row := first_missing(ids)) is not None:
        raise InputError(f"Row {row} has no bag id.")
    indexes = [own.index for own in (X, bag_ids, y) if hasattr(own, "iloc")]
    if any(not a.equals(b) and set(a) == set(b) for a, b in combinations(indexes, 2)):
        raise InputError("X, bag_ids and y differ in the order of their index. Align them.")
    names, (owners, unique_ids) = column_names(X), pd.factorize(ids)
    labels = None if y is None else _bag_labels(y, unique_ids, owners)
    bags = sort_into_bags(table, owners, copy=True)
    return BagData(bags, labels, unique_ids, list(names) if names else None)


def sort_into_bags(rows: Matrix, owners: Indices, *, copy: bool = False) -> list[Matrix]:
    """Return the rows of each bag. Without `copy`, rows that are already in order are shared."""
    if copy or (np.diff(owners) < 0).any():
        rows = rows[np.argsort(owners, kind="stable")]
    return list(Bags(rows, offsets_of(np.bincount(owners))))


def _bag_labels(y: Any, ids: NDArray[Any], owners: Indices) -> NDArray[Any]:
    names = ids.tolist()
    # The order of a Series such as groupby gives is not the table's.
    if isinstance(y, pd.Series) and len(y) == len(names) and set(y.index) == set(names):
        if y.index.name is not None or list(y.index) != list(range(len(names))):
            y = y.to_dict()
        elif len(names) < len(owners) and names != list(y.index):
            raise InputError(
                "y's index may be bag ids or just row numbers, and the two give different labels. "
                "Pass y.to_dict() for the first, or y.to_numpy() for the second."
            )
    if isinstance(y, dict):
        if missing := [name for name in names if name not in y]:
            raise InputError(f"Bag {missing[0]!r} has no label in y.")
        return np.array([y[name] for name in names])
    labels = np.array(y)
    if labels.shape not in (owners.shape, ids.shape):
        wanted = f"one label a row ({len(owners)}) or one a bag ({len(ids)})"
        raise InputError(f"y must hold {wanted}, but has shape {labels.shape}.")
    by_row = labels if labels.shape == owners.shape else labels[owners]
    if (row := first_missing(by_row.astype(object))) is not None:
        raise InputError(f"Bag {names[owners[row]]!r} has a missing label, on row {row}.")
    first_rows = np.unique(owners, return_index=True)[1]
    by_bag = by_row[first_rows]
    for row in np.flatnonzero(by_row != by_bag[owners])[:1]:
        raise InputError(
            f"Bag {names[owners[row]]!r} has conflicting labels: {by_bag[owners[row]]} on row "
            f"{first_rows[owners[row]]} and {by_row[row]} on row {row}. A bag takes one label."
        )
    return by_bag
