"""Views: joined on their ids, matched to a fit and to y, and missing where NaN throughout.

Rows have one order, the table's. Nothing is reordered unless `join_views` is asked to.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from mil_socp.data.segments import stack_rows
from mil_socp.data.survival import is_survival
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import takes_series
from mil_socp.kernels.kernel import ColumnKernels, Kernel, column_names, read_names
from mil_socp.support.types import Array, Indices, Mask, Matrix

# Fewer values than this may well be distinct by chance.
_FEWEST_IDS = 10
_ID_TITLE = re.compile(r"(.*[\W_])?(id|sample|patient|subject|case|donor)|.*(?-i:ID|Id)", re.I)


@dataclass(frozen=True, eq=False)
class Views:
    """Tables with the same rows, and their columns' names. `ids` is None for arrays alone."""

    tables: dict[Hashable, Matrix]
    names: dict[Hashable, list[str]]
    ids: pd.Index | None

    def table(self, fitted: Mapping[Any, Sequence[Hashable]]) -> Matrix:
        """Set the views side by side, with the columns of a fit. One that is not here is NaN."""
        # Names are compared as text, which is all that a joined table keeps of them.
        here = {str(view): view for view in self.tables}
        if odd := here.keys() - map(str, fitted):
            raise InputError(f"The view {_some(odd)} was not in the fit, which had {list(fitted)}.")
        return side_by_side(
            [self._in_order(here.get(str(view)), list(map(str, fitted[view]))) for view in fitted]
        )

    def _in_order(self, view: Hashable, wanted: list[str]) -> Matrix:
        """Match columns by name, or by position where one side was an array."""
        if view not in self.tables:
            return np.full((next(iter(self.tables.values())).shape[0], len(wanted)), np.nan)
        table, given = self.tables[view], self.names[view]
        if differing := set(given) ^ set(wanted):
            if len(given) == len(wanted) and column_names(None, len(given)) in (given, wanted):
                return table
            raise InputError(f"The view {view!r} differs from the fit in {_some(differing)}.")
        places = {name: at for at, name in enumerate(given)}
        return table if given == wanted else table[:, [places[name] for name in wanted]]


def join_views(views: Mapping[Any, Any], *, ids: Iterable[Any] | None = None) -> pd.DataFrame:
    """Join tables on their index into one, which cross-validation can split by rows.

    MKL and CKL read the result as they read the dict: a kernel on each view, under its name.

    Parameters
    ----------
    views : dict from name to DataFrame or array
        A sample that a table does not list lacks that view. The rows of an array, or of a table
        with only row numbers, are those of the other tables of its length, or else of `ids`.
    ids : sequence, optional
        The samples, in order, such as ``y.index``. Rows with other ids are left out. By default
        those of the tables that list every sample, which must agree on their order.

    Returns
    -------
    DataFrame of shape (n_samples, n_columns)
        Its columns are named "view::column". A missing view is NaN throughout.
    """
    joined = _joined(views, None if ids is None else pd.Index(ids))
    if sparse.issparse(table := joined.table(joined.names)):
        raise InputError(
            "A DataFrame would make a sparse view dense. Join them with scipy.sparse.hstack, and "
            "name their columns with `views=`."
        )
    return pd.DataFrame(table, joined.ids, joined_names(joined.names))


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """Join tables of the same rows. The result is sparse if any of them is."""
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.hstack(parts) if len(parts) > 1 else parts[0]


def joined_names(names: Mapping[Any, Sequence[Hashable]]) -> list[str]:
    """Name the columns of several views, in turn. The view "" holds those that are in no view."""
    return [f"{view}::{name}".removeprefix("::") for view in names for name in names[view]]


def separate_tables(X: Any) -> Mapping[Any, Any] | None:
    """Return the tables of a dict, or of a frame most of whose columns have joined names."""
    if not isinstance(X, pd.DataFrame):
        return X if isinstance(X, Mapping) and not sparse.issparse(X) else None
    pairs = [["", *str(title).split("::", 1)][-2:] for title in X.columns]
    if 2 * sum(bool(view) for view, _ in pairs) <= len(pairs):
        return None
    views, names = np.array(pairs, dtype=object).T
    return {v: X.loc[:, views == v].set_axis(names[views == v], axis=1) for v in pd.unique(views)}


def read_separate_views(X: Any) -> Views | None:
    """Read a dict of tables, or what `join_views` gave; otherwise return None."""
    return None if (tables := separate_tables(X)) is None else _joined(tables, None)


def check_row_order(X: Any, **columns: Any) -> None:
    """Refuse a y, groups or weights whose ids are not those of X's rows, in their order.

    Aligning them here would not do: scikit-learn's scorers and wrappers take them by position.
    """
    rows = _row_index(X.values() if isinstance(X, Mapping) else [X])
    for name, values in columns.items():
        if rows is None or not hasattr(values, "loc") or not _conflict(rows, values.index):
            continue
        cause = "lists them in another order" if len(values) == len(rows) else "has others too"
        line = f"{name}.loc[X.index]"
        if len(lacking := rows.difference(values.index, sort=False)):
            cause, line = f"lacks {_some(lacking)}", f"X.loc[{name}.index]"
        line = f"join_views(X, ids={name}.index)" if isinstance(X, Mapping) else line
        bare = "to_records(index=False)" if is_survival(values) else "to_numpy()"
        raise InputError(
            f"The ids of X and of {name} do not match: {name} {cause}. Align them with {line}, "
            f"or, if their rows already correspond, give {name}.{bare}."
        )


def _may_be_row_numbers(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.name is None


def _holds_ids(index: pd.Index) -> bool:
    return not (_may_be_row_numbers(index) and index.equals(pd.RangeIndex(len(index))))


def _conflict(rows: pd.Index, other: pd.Index) -> bool:
    """Tell whether two indexes say that rows at one position are different samples."""
    # Row numbers, whole or sliced into folds, say something only where both hold the same ones.
    are_ids = not (_may_be_row_numbers(rows) or _may_be_row_numbers(other))
    return not rows.equals(other) and (are_ids or set(rows) == set(other))


def _row_index(tables: Iterable[Any]) -> pd.Index | None:
    """Return the first of the longest indexes, of ids if there is one."""
    indexes = [table.index for table in tables if hasattr(table, "loc")]
    return max(indexes, key=lambda index: (_holds_ids(index), len(index)), default=None)


def _joined(views: Mapping[Any, Any], ids: pd.Index | None) -> Views:
    """Put the tables' rows in the order of `ids`, or of the tables that list every sample."""
    if not isinstance(views, Mapping) or not views:
        raise InputError("The views must be a dict from name to table, and not an empty one.")
    _refuse_id_columns(views)
    tables = {name: _numbers(name, table) for name, table in views.items()}
    names = {k: list(map(str, column_names(views[k], tables[k].shape[1]))) for k in views}
    longest, first = max(table.shape[0] for table in tables.values()), _row_index(views.values())
    rows = first if ids is None else ids
    if first is None or not (_holds_ids(first) or pd.Index(rows).isin(first).all()):
        first = rows
    indexes = {name: table.index for name, table in views.items() if hasattr(table, "loc")}
    agree = not any(len(one) == longest and _conflict(first, one) for one in indexes.values())
    for name, table in list(tables.items()):
        if (index := indexes.get(name)) is None or not _holds_ids(index):
            index = first
            if not agree or {table.shape[0], longest if first is None else len(first)} != {longest}:
                raise InputError(
                    f"The view {name!r} has no ids, and its {table.shape[0]} rows cannot be "
                    "matched by position, since the views differ in their samples or their order. "
                    "Row numbers are not ids: index each table by the samples' ids, as in "
                    "table.set_index('id'), or mark a missing view by a row of NaN."
                )
        if index is not None and not index.equals(rows):
            # A sample that the table does not list has the place −1, which is this row.
            padded = stack_rows([table, np.full((1, table.shape[1]), np.nan)])
            tables[name] = padded[_places(name, index, rows, chosen=ids is not None)]
    return Views(tables, names, rows)


def _places(view: Hashable, index: pd.Index, rows: pd.Index, *, chosen: bool) -> Indices:
    """Find each of `rows` in a view. Only where they were `chosen` may it hold others."""
    if len(twice := index[index.duplicated()].unique()):
        raise InputError(f"The view {view!r} lists {_some(twice)} more than once.")
    strangers = index.difference(rows, sort=False)
    if len(strangers) > (len(index) - 1 if chosen else 0):
        raise InputError(
            f"The ids of the views do not match: {view!r} has {_some(strangers)}, but the samples "
            f"are {_some(rows)}. If each view lacks some samples, name them all, with "
            "join_views(views, ids=...)."
        )
    if not chosen and len(index) == len(rows):
        raise InputError(
            f"The view {view!r} lists the samples in another order than the views before it. "
            "Put them in one order with join_views(views, ids=y.index)."
        )
    return index.get_indexer(rows)


def _refuse_id_columns(views: Mapping[Any, Any]) -> None:
    """Refuse a column of distinct values that is named like ids, or leads two views alike."""
    earlier: list[Any] = []
    for view, table in views.items():
        for at, title in enumerate(table.columns if hasattr(table, "select_dtypes") else ()):
            if not ((is_named := _ID_TITLE.fullmatch(str(title))) or at == 0):
                continue
            column = table.iloc[:, at]
            if column.dtype.kind in "iuO" and len(column) == column.nunique() >= _FEWEST_IDS:
                if is_named or column.isin(earlier).mean() > 0.5:
                    raise InputError(
                        f"The column {title!r} of the view {view!r} looks like the samples' ids. "
                        f"Use table.set_index({title!r}), or give a measurement as floats."
                    )
                earlier += column.tolist()


def _numbers(name: Hashable, table: Any) -> Matrix:
    """Return one view as floats."""
    if sparse.issparse(table):
        return sparse.csr_array(table, dtype=float)
    refuse_categories(table, f"the view {name!r}")
    if hasattr(table, "columns"):
        read_names(table.columns, table.shape[1], "column")
    table = table.astype(float) if hasattr(table, "loc") else table
    table = check_array(table, ensure_2d=False, ensure_all_finite=False, input_name=str(name))
    return table.reshape(len(table), -1).astype(float, copy=False)


def refuse_categories(X: Any, owner: str = "X") -> None:
    """Refuse columns of text or of categories."""
    if not (hasattr(X, "loc") or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == object)):
        return

    for title, column in pd.DataFrame(X).select_dtypes(exclude=["number", "bool"]).items():
        words = column[pd.to_numeric(column.astype(object), errors="coerce").isna()]
        if column.dtype == "category" or any(isinstance(cell, str | bytes) for cell in words):
            raise InputError(
                f"The column {title!r} of {owner} is categorical. Turn it into numbers first, "
                "with scikit-learn's OneHotEncoder or with pandas.get_dummies."
            )


def all_nan(view: Matrix) -> Mask:
    """Tell for each sample whether its view is NaN throughout."""
    view = view.reshape((view.shape[0], -1))
    return (view != view).sum(axis=1) == view.shape[1]


def find_missing(
    table: Matrix, kernels: Sequence[Kernel], samples: Sequence[Hashable], *, allowed: bool
) -> dict[int, Mask]:
    """Return, by a kernel's position, the samples that lack its view. Refuse any other NaN.

    `samples` holds their names. The NaN that pads a time series is no gap.
    """
    missing, odd = {}, np.flatnonzero(~np.isfinite(table.sum(axis=0))).tolist()
    if isinstance(kernels, ColumnKernels) and kernels.columns is not None:
        odd = kernels.columns.searchsorted(odd).tolist()
    for m in odd if isinstance(kernels, ColumnKernels) or not odd else range(len(kernels)):
        view = kernels[m].view(table).reshape((len(samples), -1))
        absent = all_nan(view) & allowed
        gaps = ~(np.isfinite(view.sum(axis=1)) | absent | takes_series(kernels[m].function))
        if gaps.any():
            raise InputError(
                f"The kernel {kernels[m].name!r} reads NaN or infinity in sample "
                f"{samples[gaps.argmax()]!r}. Fill the gaps first, with scikit-learn's "
                "SimpleImputer or KNNImputer. A view counts as missing only if it is NaN "
                "throughout, and is one of the `views`."
            )
        if absent.any():
            missing[m] = absent
    if len(missing) == len(kernels) and (empty := np.all(list(missing.values()), axis=0)).any():
        raise InputError(
            f"The sample {samples[empty.argmax()]!r} has no view at all: no table has numbers "
            "for it. Leave it out, of y too."
        )
    return missing


def column_means(table: Matrix, weights: Array) -> Array:
    """Return each column's weighted mean over the samples that have it."""
    totals = weights.sum() - weights @ (table != table)
    return weights @ with_means(table, np.zeros(len(totals))) / np.where(totals > 0, totals, 1)


def with_means(table: Matrix, means: Array) -> Matrix:
    """Return a copy of `table` with each NaN replaced by its column's entry of `means`."""
    if not sparse.issparse(table):
        return np.where(np.isnan(table), means, table)
    filled = table.copy()
    filled.data = np.where(np.isnan(table.data), means[table.indices], table.data)
    return filled


def _some(items: Iterable[Any]) -> str:
    listed = items.tolist() if hasattr(items, "tolist") else sorted(items, key=str)
    return ", ".join(map(repr, listed[:3])) + f" and {len(listed) - 3} more" * (len(listed) > 3)
