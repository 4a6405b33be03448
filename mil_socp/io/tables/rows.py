"""Checked rows of a file, and how they become bags."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bag_data import BagData, sort_into_bags
from mil_socp.io.tables.columns import select_features
from mil_socp.io.tables.source import Column, Source
from mil_socp.support.types import Indices, Matrix


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a file, or a run of them.

    Attributes
    ----------
    X : ndarray or csr_array of shape (n_rows, n_features)
        Finite, in float64.
    ids : ndarray of str, of shape (n_rows,), or None
        Each row's bag or, in a table of samples, its name.
    labels : ndarray of shape (n_rows,) or None
    feature_names : list of str or None
    lines : ndarray of shape (n_rows,)
        Where each row stands in the file, from 1.
    roles : dict
        The columns that a table's "bag" and "label" came from: by name, where they have one.
    """

    X: Matrix
    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    feature_names: list[str] | None
    lines: Indices
    roles: dict[str, Column] = field(default_factory=dict)


def join_rows(chunks: Iterable[Rows], source: Source) -> Rows:
    """Stack chunks, whose labels stay as they are. A sparse chunk must be the only one."""
    parts: list[Rows] = []
    X: Matrix = None
    for chunk in chunks:
        X = chunk.X if X is None else _extend(X, chunk.X, source)
        parts.append(replace(chunk, X=None))
    if not parts:
        raise source.error("the file has no rows of data.")
    ids, labels, lines = (
        None
        if getattr(parts[0], name) is None
        else np.concatenate([getattr(part, name) for part in parts])
        for name in ("ids", "labels", "lines")
    )
    return replace(parts[0], X=X, ids=ids, labels=labels, lines=np.asarray(lines))


def _extend(X: Matrix, rows: Matrix, source: Source) -> Matrix:
    """Grow `X` in place, which is quicker than keeping every chunk for one last copy."""
    # Short numbers take more room in memory than in the file.
    source.check_memory(X.nbytes + rows.nbytes)
    X = np.require(X, requirements=("C", "O"))
    X.resize((len(X) + len(rows), X.shape[1]), refcheck=False)
    X[len(X) - len(rows) :] = rows
    return X


def as_ids(texts: list[str], lines: Any, column: Any, source: Source) -> NDArray[Any]:
    """Return ids as an array of text, none of which may be empty."""
    if "" in texts:
        what = "id" if source.samples else "bag id"
        raise source.error(
            f"the {what} is missing. Give every row its {what}.", lines[texts.index("")], column
        )
    return np.array(texts, dtype=str)


def id_text(value: Any) -> str:
    """Write an id that a binary format stored as a number or as text. A missing one is empty."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_features(X: Any, source: Source) -> Matrix:
    """Return a stored matrix in float64, or name its first entry that is not finite."""
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise source.error(
            f"the features must be a matrix of real numbers, not {X.dtype} of shape {X.shape}."
        )
    X = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, dtype=float)
    if not np.isfinite(X.data if sparse.issparse(X) else X).all():
        entries = sparse.coo_array(X)
        at = np.argmin(np.isfinite(entries.data))
        raise not_finite(entries.data[at], entries.row[at] + 1, int(entries.col[at]), source)
    return X


def not_finite(value: float, line: int, column: Any, source: Source) -> Exception:
    """Return the error for a stored NaN or infinity."""
    cause = "the cell is missing (NaN)." if np.isnan(value) else f"{value} is not a finite number."
    return source.error(cause, line, column)


def dense_if_full(X: Matrix, source: Source) -> Matrix:
    """Make a matrix dense where a sparse layout holds more than half of its entries."""
    if not sparse.issparse(X) or 2 * X.nnz <= X.shape[0] * X.shape[1]:
        return X
    source.check_size(8 * X.shape[0] * X.shape[1])
    return X.toarray()


def with_settings(rows: Rows, source: Source) -> Rows:
    """Apply the settings that mean something where the format fixes the bag and the label."""
    if source.bag is not None or not (source.label is None or source.label is False):
        raise source.error(
            "this format says where the bag and the label are: drop `bag=` and `label=`."
        )
    if source.label is False:
        rows = replace(rows, labels=None)
    if source.features is None and source.ignore is None:
        return rows
    names = rows.feature_names
    chosen = select_features(names, rows.X.shape[1], source)
    return replace(rows, X=rows.X[:, chosen], feature_names=names and [names[j] for j in chosen])


def gather(rows: Rows, source: Source, *, instance_labels: bool = False) -> BagData:
    """Sort rows into bags. With `instance_labels`, a bag takes its largest label."""
    assert rows.ids is not None
    labels = rows.labels
    if labels is not None:
        _, first_rows, owners = np.unique(rows.ids, return_index=True, return_inverse=True)
        if instance_labels:
            labels = _largest_by_bag(labels, first_rows, owners, source)
        elif (conflicts := np.flatnonzero(labels != labels[first_rows[owners]])).size:
            row = conflicts[0]
            first = first_rows[owners[row]]
            raise source.error(
                f"bag {str(rows.ids[row])!r} has conflicting labels: {labels[row]} here and "
                f"{labels[first]} on {source.place(rows.lines[first])}. A bag takes one label. "
                "If these label the instances, pass `instance_labels=True`.",
                rows.lines[row],
            )
    return sort_into_bags(rows.X, rows.ids, labels, rows.feature_names, copy=False)


def _largest_by_bag(
    labels: NDArray[Any], first_rows: Indices, owners: Indices, source: Source
) -> NDArray[Any]:
    if labels.dtype.kind not in "biuf" or len(np.unique(labels)) > 2:
        raise source.error(
            "`instance_labels=True` needs two classes, as numbers or booleans, of which the larger "
            f"is the positive one. The labels here include {np.unique(labels)[:5].tolist()}."
        )
    largest = labels[first_rows]
    np.maximum.at(largest, owners, labels)
    return largest[owners]
