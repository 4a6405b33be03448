"""Checked rows of a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.io.tables.columns import select_features
from mil_socp.io.tables.source import Column, Source
from mil_socp.support.types import Array, Indices, Matrix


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
    source : Source
    roles : dict
        The settings that the reader settled: a table's "bag" and "label" columns, by name where
        they have one, or sparse text's "index_base".
    credit : str
    metadata : dict of ndarray, each of shape (n_rows,)
    coordinates : ndarray of shape (n_rows, n_axes) or None
    decimal : str
        The table's decimal mark, which holds for its labels too.
    """

    X: Matrix
    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    feature_names: list[str] | None
    lines: Indices
    source: Source
    roles: dict[str, Column] = field(default_factory=dict)
    credit: str = ""
    metadata: dict[str, NDArray[Any]] = field(default_factory=dict)
    coordinates: Array | None = None
    decimal: str = "."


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
    metadata = {
        name: np.concatenate([part.metadata[name] for part in parts]) for name in parts[0].metadata
    }
    return replace(
        parts[0], X=X, ids=ids, labels=labels, lines=np.asarray(lines), metadata=metadata
    )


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


def as_features(X: Any, source: Source, lines: Indices, names: list[str] | None) -> Matrix:
    """Return a stored matrix in float64, or name its first entry that is not finite."""
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise source.error(
            f"the features must be a matrix of real numbers, not {X.dtype} of shape {X.shape}."
        )
    X = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, dtype=float)
    is_wrong = np.isinf if source.allow_missing else lambda cells: ~np.isfinite(cells)
    values = X.data if sparse.issparse(X) else X
    if not np.isfinite(values).all() and is_wrong(values).any():
        entries = sparse.coo_array(X)
        at = np.argmax(is_wrong(entries.data))
        value, j = entries.data[at], int(entries.col[at])
        cause = (
            "the cell is missing (NaN). Fill it in, or remove its row"
            if np.isnan(value)
            else f"{value} is not a finite number"
        )
        raise source.error(f"{cause}.", lines[entries.row[at]], names[j] if names else j)
    return X


def as_coordinates(places: NDArray[Any], count: int, source: Source) -> Array:
    """Return the stored places of `count` instances."""
    if places.ndim != 2 or len(places) != count or places.dtype.kind not in "iuf":
        raise source.error(
            f"the coordinates (coords) must be numbers, with one row for each of the {count} "
            f"instances, but are {places.dtype} of shape {places.shape}."
        )
    if not np.isfinite(places).all():
        row = int(np.isfinite(places).all(axis=1).argmin()) + 1
        raise source.error("a coordinate is not a finite number.", row)
    return places.astype(float)


def dense_if_full(X: Matrix, source: Source) -> Matrix:
    """Make a matrix dense where a sparse layout holds more than half of its entries."""
    if not sparse.issparse(X) or 2 * X.nnz <= X.shape[0] * X.shape[1]:
        return X
    source.check_size(8 * X.shape[0] * X.shape[1])
    return X.toarray()


def stored_rows(
    X: Any,
    ids: list[str],
    labels: NDArray[Any] | None,
    names: list[str] | None,
    source: Source,
    lines: Indices | None = None,
) -> Rows:
    """Check the arrays of a format that fixes the bag and the label, and apply the settings."""
    if source.bag is not None or not (source.label is None or source.label is False):
        raise source.error(
            "this format says where the bag and the label are: drop `bag=` and `label=`."
        )
    for what, values in (("bag ids", ids), ("labels", labels)):
        if values is not None and len(values) != X.shape[0]:
            raise source.error(f"there are {len(values)} {what} for {X.shape[0]} instances.")
    if names is not None and len(names) != X.shape[-1]:
        raise source.error(f"there are {len(names)} feature_names for {X.shape[-1]} features.")
    lines = np.arange(len(ids)) + 1 if lines is None else lines
    X = as_features(X, source, lines, names)
    if any(columns is not None for columns in (source.features, source.ignore, source.coordinates)):
        chosen = select_features(names, X.shape[1], source)
        X, names = X[:, chosen], names and [names[j] for j in chosen]
    labels = None if source.label is False else labels
    return Rows(X, as_ids(ids, lines, None, source), labels, names, lines, source)
