"""Views that come as separate tables: joined on their ids, and matched to a fit or to y."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from mil_socp.exceptions import InputError, LabelWarning
from mil_socp.kernels.sources import column_names, refuse_categories
from mil_socp.support.types import Matrix

if TYPE_CHECKING:
    import pandas as pd

# The names of a joined frame's two levels of columns, by which it is known after any slicing.
_LEVELS = ["view", "column"]


@dataclass(frozen=True, eq=False)
class Views:
    """Tables with the same rows, by name. `ids` is None where none of them had an index.

    `is_reordered` says that the rows came in one order and were put into another.
    """

    tables: dict[Any, Matrix]
    columns: dict[Any, list[Any] | None]
    ids: pd.Index | None
    is_reordered: bool = False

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
        if any(map(sparse.issparse, parts)):
            return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        return np.hstack(parts)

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
        A sample that a table does not list lacks that view. An array's rows are those of the
        DataFrames of its length, or else of `ids`.
    ids : sequence, optional
        The samples, in order, such as ``y.index``. Rows with other ids are left out. By default
        those of the longest table, which must then list every sample.

    Returns
    -------
    DataFrame of shape (n_samples, n_columns)
        Its columns have the levels "view" and "column". A missing view is NaN throughout.
    """
    import pandas as pd

    if not isinstance(views, Mapping):
        raise InputError(f"`views` must be a dict from name to table, not {type(views).__name__}.")
    joined = _matched(views, None if ids is None else pd.Index(ids))
    if sparse.issparse(table := joined.table(joined.names)):
        raise InputError(
            "A DataFrame would make a sparse view dense. Join them with scipy.sparse.hstack, and "
            "name their columns with `views=`."
        )
    pairs = [(view, name) for view, names in joined.names.items() for name in names]
    columns = pd.MultiIndex.from_tuples(pairs, names=_LEVELS)
    return pd.DataFrame(table, index=joined.ids, columns=columns)


def separate_tables(X: Any) -> Mapping[Any, Any] | None:
    """Return the tables of a dict, or of what `join_views` gave; otherwise None."""
    if list(getattr(getattr(X, "columns", None), "names", ())) == _LEVELS:
        return {view: X[view] for view in X.columns.unique("view")}
    return X if isinstance(X, Mapping) and not sparse.issparse(X) else None


def read_separate_views(X: Any, y: Any = None) -> Views | None:
    """Read a dict of tables, or what `join_views` gave; otherwise return None.

    Where y is indexed by the same ids, the rows follow it.
    """
    if isinstance(X, Views):
        return X
    if (X := separate_tables(X)) is None:
        return None
    indexes = [table.index for table in X.values() if _has_ids(table)]
    if not (indexes and _has_ids(y)):
        return _matched(X, None)
    listed = indexes[0].append(indexes[1:]).unique()
    if (strangers := listed.difference(y.index, sort=False)).empty:
        _question_row_numbers(max(indexes, key=len), y.index)
        return _matched(X, y.index)
    # Row numbers that pandas made up, whole or sliced by cross-validation, are no ids.
    numbered = y.index.dtype.kind in "iu" and len(y) == max(map(len, indexes))
    if numbered and (len(strangers) == len(listed) or y.index.equals(_row_numbers(len(y)))):
        return _matched(X, None)
    raise InputError(
        f"The ids of the views and of y do not match: y lacks {_some(strangers)}. Keep only y's "
        "samples with join_views(views, ids=y.index), or match by position with y.to_numpy()."
    )


def in_order_of(views: Views | None, values: Any, name: str) -> Any:
    """Put a Series that is indexed by the samples' ids into the order of the rows."""
    if views is None or views.ids is None or not np.ndim(values):
        return values
    if _has_ids(values):
        if values.index.equals(views.ids):
            return values
        if (lacking := views.ids.difference(values.index, sort=False)).empty:
            return values.loc[views.ids]
        if values.index.dtype.kind not in "iu" or len(values) != len(views.ids):
            raise InputError(
                f"The ids of `{name}` do not match the views: it lacks {_some(lacking)}."
            )
    if views.is_reordered:
        raise InputError(
            f"The views and y are in different orders, and `{name}` could follow either. Give it "
            "as a Series that is indexed by the samples' ids, or put y in the views' order."
        )
    return values


def _question_row_numbers(rows: pd.Index, labelled: pd.Index) -> None:
    """Warn where one side was shuffled and the other may have been numbered afresh since."""
    numbers = _row_numbers(len(labelled))
    if len(rows) == len(labelled) and rows.equals(numbers) != labelled.equals(numbers):
        warnings.warn(
            "The views and y hold the same row numbers in different orders, and were matched by "
            "those numbers. If their rows already correspond, as after reset_index, give "
            "y.to_numpy(). If the numbers are ids, sort_index() on both ends this warning.",
            LabelWarning,
            stacklevel=2,
        )


def _row_numbers(count: int) -> pd.Index:
    import pandas as pd

    return pd.RangeIndex(count)


def _has_ids(table: Any) -> bool:
    return hasattr(table, "loc")


def _matched(views: Mapping[Any, Any], ids: pd.Index | None) -> Views:
    if not views:
        raise InputError("The dict of views is empty.")
    frames = {name: table for name, table in views.items() if _has_ids(table)}
    if ids is None and frames:
        longest = max(frames, key=lambda name: len(frames[name]))
        ids = frames[longest].index
        for name, frame in frames.items():
            if not (strangers := frame.index.difference(ids, sort=False)).empty:
                raise InputError(
                    f"The ids of the views do not match: {name!r} has {_some(strangers)}, which "
                    f"{longest!r} lacks. If each view lacks some samples, name them all, with "
                    "join_views(views, ids=...)."
                )
    tables = {name: _numbers(name, table, ids) for name, table in views.items()}
    tables |= {k: _with_frames(k, v, frames, ids) for k, v in tables.items() if k not in frames}
    count = tables[first := next(iter(frames or tables))].shape[0]
    for name, table in tables.items():
        if table.shape[0] != count:
            raise InputError(
                f"The view {name!r} has {table.shape[0]} rows, and {first!r} has "
                f"{count}. Arrays are matched by position: mark a missing view by a row of NaN, "
                "or give DataFrames that are indexed by id."
            )
    columns = {
        name: column_names(table, 0) if hasattr(table, "columns") else None
        for name, table in views.items()
    }
    in_order = [frame.index.equals(ids) for frame in frames.values() if len(frame) == count]
    return Views(tables, columns, ids, is_reordered=bool(in_order) and not any(in_order))


def _with_frames(name: Hashable, table: Matrix, frames: Mapping[Any, Any], ids: Any) -> Matrix:
    """Move an array's rows as those of the frames of its length are moved."""
    alike = [frame.index for frame in frames.values() if len(frame) == table.shape[0]]
    if all(index.equals(ids) for index in alike):
        return table
    if not (all(index.equals(alike[0]) for index in alike) and ids.isin(alike[0]).all()):
        raise InputError(
            f"The view {name!r} has no ids, and the other views differ in their samples or their "
            "order, so its rows cannot be matched. Give it as a DataFrame that is indexed by id, "
            "or put the others in its order."
        )
    return table[alike[0].get_indexer(ids)]


def _numbers(name: Hashable, table: Any, ids: pd.Index | None) -> Matrix:
    """Return one view as floats, with a row for each of `ids`."""
    if sparse.issparse(table):
        return sparse.csr_array(table, dtype=float)
    refuse_categories(table, f"the view {name!r}")
    if hasattr(table, "columns") and table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"The view {name!r} has more than one column named {_some(twice)}.")
    if ids is not None and _has_ids(table) and not table.index.equals(ids):
        if table.index.has_duplicates:
            twice = table.index[table.index.duplicated()].unique()
            raise InputError(f"The view {name!r} lists {_some(twice)} more than once.")
        if len(table) and not ids.isin(table.index).any():
            raise InputError(
                f"The ids of the view {name!r} do not match: it has {_some(table.index)}, but the "
                f"samples are {_some(ids)}."
            )
        table = table.reindex(ids)
    try:
        values = np.asarray(table.astype(float) if _has_ids(table) else table, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The view {name!r} must be a table of numbers: {error}") from None
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not values.size:
        raise InputError(f"The view {name!r} must be a table, not of shape {values.shape}.")
    return values


def _some(items: Any) -> str:
    listed = items.tolist() if hasattr(items, "tolist") else sorted(items, key=str)
    more = f" and {len(listed) - 3} more" if len(listed) > 3 else ""
    return ", ".join(map(repr, listed[:3])) + more
