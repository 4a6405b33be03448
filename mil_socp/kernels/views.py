"""Views that come as separate tables: joined on their ids, and matched to a fit and to y.

Rows have one order, the table's. Nothing is reordered unless `join_views` is asked to.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from mil_socp.data.segments import stack_rows
from mil_socp.exceptions import InputError
from mil_socp.kernels.kernel import column_names
from mil_socp.support.types import Matrix

if TYPE_CHECKING:
    import pandas as pd

# The names of a joined frame's two levels of columns, by which it is known after any slicing.
_LEVELS = ["view", "column"]
_SEPARATOR = "::"


@dataclass(frozen=True, eq=False)
class Views:
    """Tables with the same rows, by name. `ids` is None where none of them had an index."""

    tables: dict[Any, Matrix]
    columns: dict[Any, list[Any] | None]
    ids: pd.Index | None
    is_reordered = False

    @property
    def names(self) -> dict[Any, list[Any]]:
        """Each view's column names, which for an array are x0, x1 and so on."""
        return {
            view: self.columns[view] or column_names(table, table.shape[1])
            for view, table in self.tables.items()
        }

    def table(self, fitted: Mapping[Any, Sequence[Any]]) -> Matrix:
        """Set the views side by side, with the columns of a fit. One that is not here is NaN."""
        for view in [view for view in self.tables if view not in fitted][:1]:
            raise InputError(f"The view {view!r} was not in the fit, which had {list(fitted)}.")
        count = next(iter(self.tables.values())).shape[0]
        parts = [
            self._in_order(view, names)
            if view in self.tables
            else np.full((count, len(names)), np.nan)
            for view, names in fitted.items()
        ]
        return side_by_side(parts)

    def _in_order(self, view: Hashable, wanted: Sequence[Any]) -> Matrix:
        table, given = self.tables[view], self.columns[view]
        if given is None or list(wanted) == [f"x{at}" for at in range(len(wanted))] != given:
            if table.shape[1] != len(wanted):
                raise InputError(
                    f"The view {view!r} has {table.shape[1]} columns, but had {len(wanted)} in fit."
                )
            return table
        places = {name: at for at, name in enumerate(given)}
        if differing := places.keys() ^ set(wanted):
            raise InputError(f"The view {view!r} differs from the fit in {_some(differing)}.")
        return table[:, [places[name] for name in wanted]]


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
        Its columns have the levels "view" and "column". A missing view is NaN throughout.
    """
    import pandas as pd

    if not isinstance(views, Mapping):
        raise InputError(f"`views` must be a dict from name to table, not {type(views).__name__}.")
    joined = _joined(views, None if ids is None else pd.Index(ids))
    if sparse.issparse(table := joined.table(joined.names)):
        raise InputError(
            "A DataFrame would make a sparse view dense. Join them with scipy.sparse.hstack, and "
            "name their columns with `views=`."
        )
    pairs = [(view, name) for view, names in joined.names.items() for name in names]
    columns = pd.MultiIndex.from_tuples(pairs, names=_LEVELS)
    return pd.DataFrame(table, index=joined.ids, columns=columns)


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """Join tables of the same rows. The result is sparse if any of them is."""
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.hstack(parts) if len(parts) > 1 else parts[0]


def separate_tables(X: Any) -> Mapping[Any, Any] | None:
    """Return the tables of a dict, or of what `join_views` gave; otherwise None."""
    if list(getattr(getattr(X, "columns", None), "names", ())) == _LEVELS:
        return {view: X[view] for view in X.columns.unique("view")}
    return X if isinstance(X, Mapping) and not sparse.issparse(X) else None


def joined_name(view: Hashable, column: Hashable) -> str:
    """Name a view's column in a joined table."""
    return f"{view}{_SEPARATOR}{column}"


def split_name(title: Any) -> tuple[str | None, Any]:
    """Return the view and the column of a `joined_name`. Any other name has no view."""
    view, found, column = title.partition(_SEPARATOR) if isinstance(title, str) else ("", "", "")
    return (view, column) if found else (None, title)


def read_separate_views(X: Any, y: Any = None) -> Views | None:
    """Read a dict of tables, or what `join_views` gave; otherwise return None."""
    check_row_order(X, y=y)
    return None if (tables := separate_tables(X)) is None else _joined(tables, None)


def in_order_of(views: Views | None, values: Any, name: str) -> Any:
    """Goes once evaluate calls `check_row_order`."""
    if views is not None and views.ids is not None:
        check_row_order(views.ids.to_series(), **{name: values})
    return values


def check_row_order(X: Any, **columns: Any) -> None:
    """Refuse a y, groups or weights whose ids are not those of X's rows, in their order.

    Aligning them here would not do: scikit-learn's scorers and wrappers take them by position.
    """
    rows = _row_index(X) if isinstance(X, Mapping) else _index_of(X)
    for name, values in columns.items():
        if rows is None or (index := _index_of(values)) is None or not _conflict(rows, index):
            continue
        lacking, joined = rows.difference(index, sort=False), f"join_views(X, ids={name}.index)"
        if lacking.empty:
            cause = "lists them in another order" if len(index) == len(rows) else "has others too"
            line = joined if isinstance(X, Mapping) else f"{name}.loc[X.index]"
        else:
            cause = f"lacks {_some(lacking)}"
            line = joined if isinstance(X, Mapping) else f"X.loc[{name}.index]"
        raise InputError(
            f"The ids of X and of {name} do not match: {name} {cause}. Align them with {line}, "
            f"or, if their rows already correspond, give {name}.to_numpy()."
        )


def _index_of(table: Any) -> pd.Index | None:
    return table.index if hasattr(table, "loc") else None


def _may_be_row_numbers(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.name is None


def _is_row_numbers(index: pd.Index) -> bool:
    return _may_be_row_numbers(index) and np.array_equal(index, np.arange(len(index)))


def _conflict(rows: pd.Index, other: pd.Index) -> bool:
    """Tell whether two indexes say that rows at one position are different samples."""
    if rows.equals(other):
        return False
    # Row numbers, whole or sliced into folds, say something only where both hold the same ones.
    if _may_be_row_numbers(rows) or _may_be_row_numbers(other):
        return bool(rows.isin(other).all() and other.isin(rows).all())
    return True


def _row_index(views: Mapping[Any, Any]) -> pd.Index | None:
    """Return the index of the longest table; of equals, the first that has ids."""
    indexes = [index for index in map(_index_of, views.values()) if index is not None]
    return max(indexes, key=lambda index: (not _is_row_numbers(index), len(index)), default=None)


def _joined(views: Mapping[Any, Any], ids: pd.Index | None) -> Views:
    """Put the tables' rows in the order of `ids`, or of the tables that list every sample."""
    if not views:
        raise InputError("The dict of views is empty.")
    tables = {name: _numbers(name, table) for name, table in views.items()}
    rows = _row_index(views) if ids is None else ids
    indexes = _ids_by_view(views, {name: table.shape[0] for name, table in tables.items()}, rows)
    for name, index in indexes.items():
        if rows is None or index.equals(rows):
            continue
        if index.has_duplicates:
            twice = index[index.duplicated()].unique()
            raise InputError(f"The view {name!r} lists {_some(twice)} more than once.")
        strangers = index.difference(rows, sort=False)
        if len(strangers) and (ids is None or len(strangers) == len(index)):
            raise InputError(
                f"The ids of the views do not match: {name!r} has {_some(strangers)}, but the "
                f"samples are {_some(rows)}. If each view lacks some samples, name them all, with "
                "join_views(views, ids=...)."
            )
        if ids is None and len(index) == len(rows):
            raise InputError(
                f"The view {name!r} lists the samples in another order than the views before it. "
                "Put them in one order with join_views(views, ids=y.index)."
            )
        # A sample that the table does not list has the place −1, which is this row.
        blank = np.full((1, tables[name].shape[1]), np.nan)
        tables[name] = stack_rows([tables[name], blank])[index.get_indexer(rows)]
    columns = {
        name: column_names(table, 0) if hasattr(table, "columns") else None
        for name, table in views.items()
    }
    return Views(tables, columns, rows)


def _ids_by_view(
    views: Mapping[Any, Any], lengths: dict[Any, int], rows: pd.Index | None
) -> dict[Any, Any]:
    """Give a table without ids those of the tables of its length, or else those of `rows`."""
    given = {name: _index_of(table) for name, table in views.items()}
    own = {k: index for k, index in given.items() if not (index is None or _is_row_numbers(index))}
    indexes, longest = dict(own), max(lengths.values())
    for name in (name for name in views if name not in own):
        alike = [index for index in own.values() if len(index) == lengths[name]]
        numbers = given[name]
        if not own and numbers is not None and rows is not None and rows.isin(numbers).all():
            alike = [numbers]
        first = indexes[name] = alike[0] if alike else rows
        whole = lengths[name] == longest and (first is None or len(first) == longest)
        others = alike if numbers is None else [*alike, numbers]
        if not whole or any(_conflict(first, index) for index in others):
            raise InputError(
                f"The view {name!r} has no ids, and its {lengths[name]} rows cannot be matched by "
                "position, since the views differ in their samples or their order. Row numbers "
                "are not ids: index each table by the samples' ids, as in table.set_index('id'), "
                "or mark a missing view by a row of NaN."
            )
    return indexes


def _numbers(name: Hashable, table: Any) -> Matrix:
    """Return one view as floats."""
    if sparse.issparse(table):
        return sparse.csr_array(table, dtype=float)
    refuse_categories(table, f"the view {name!r}")
    if hasattr(table, "columns") and table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"The view {name!r} has more than one column named {_some(twice)}.")
    try:
        values = np.asarray(table.astype(float) if hasattr(table, "loc") else table, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The view {name!r} must be a table of numbers: {error}") from None
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(f"The view {name!r} must be a table, not of shape {values.shape}.")
    return values


def refuse_categories(X: Any, owner: str = "X") -> None:
    """Refuse columns of text or of categories."""
    if not (hasattr(X, "loc") or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == object)):
        return
    import pandas as pd

    for title, column in pd.DataFrame(X).select_dtypes(exclude=["number", "bool"]).items():
        words = column[pd.to_numeric(column.astype(object), errors="coerce").isna()]
        if column.dtype == "category" or any(isinstance(cell, str | bytes) for cell in words):
            raise InputError(
                f"The column {title!r} of {owner} is categorical. Turn it into numbers first, "
                "with scikit-learn's OneHotEncoder or with pandas.get_dummies."
            )


def _some(items: Any) -> str:
    listed = items.tolist() if hasattr(items, "tolist") else sorted(items, key=str)
    more = f" and {len(listed) - 3} more" if len(listed) > 3 else ""
    return ", ".join(map(repr, listed[:3])) + more
