"""Chunks of a long table that are already in memory, checked as a file's are."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bags import column_names
from mil_socp.exceptions import InputError
from mil_socp.io.tables.cells import to_labels
from mil_socp.io.tables.columns import assign_roles
from mil_socp.io.tables.rows import Rows, as_features, as_ids, id_text, not_finite, with_settings
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Array, Indices, Matrix


def memory_chunks(chunks: Any, **columns: Any) -> Iterator[tuple[Rows, Source]]:
    """Yield the rows of each table or tuple (X, bag_ids, y), with a source that names the chunk.

    `columns` holds `label`, `bag`, `features` and `ignore`, as for `read_bags`.
    """
    if getattr(chunks, "ndim", None) == 2:
        chunks = [chunks]
    if isinstance(chunks, Mapping) or not isinstance(chunks, Iterable):
        raise InputError(f"Expected a path or an iterable of tables, not {type(chunks).__name__}.")
    first = None
    for index, chunk in enumerate(chunks):
        # Like Parquet, a table in memory has rows rather than lines, and types of its own.
        source = Source(path=Path(f"Chunk {index}"), format="parquet", size_limit=None, **columns)
        rows = _of_tuple(chunk, source) if isinstance(chunk, tuple) else _of_table(chunk, source)
        if rows is not None:
            first = first or replace(rows, X=rows.X[:0].copy())
            yield _aligned(rows, first, source), source


def _of_table(table: Any, source: Source) -> Rows | None:
    frame = _as_frame(table, source)
    if not len(frame):
        return None
    names = column_names(frame)
    roles = assign_roles(names, frame.shape[1], source)
    labels = None if roles.label is None else frame.iloc[:, roles.label]
    return _rows(frame.iloc[:, roles.features], frame.iloc[:, roles.bag], labels, source)


def _of_tuple(chunk: tuple[Any, ...], source: Source) -> Rows | None:
    if len(chunk) not in (2, 3):
        raise source.error("a tuple must be (X, bag_ids, y) or (X, bag_ids).")
    X, ids, *rest = chunk
    labels: Any = rest[0] if rest else None
    X = X if sparse.issparse(X) else _as_frame(X, source)
    for name, values in (("bag_ids", ids), ("y", labels)):
        if np.shape(values) != X.shape[:1] and (name == "bag_ids" or values is not None):
            raise source.error(f"X has {X.shape[0]} rows, but {name} has shape {np.shape(values)}.")
    return with_settings(_rows(X, ids, labels, source), source) if X.shape[0] else None


def _as_frame(table: Any, source: Source) -> Any:
    import pandas as pd

    if sparse.issparse(table) or getattr(table, "ndim", None) != 2:
        raise source.error(
            f"expected a DataFrame, a 2-D array or a tuple (X, bag_ids, y), not "
            f"{type(table).__name__}. A sparse X goes in a tuple."
        )
    return pd.DataFrame(table, copy=False)


def _rows(X: Any, ids: Any, labels: Any, source: Source) -> Rows:
    lines = np.arange(X.shape[0]) + 1
    codes, distinct = _factorise(ids)
    texts = np.array([id_text(name) for name in distinct], dtype=object)
    if labels is not None:
        label_codes, classes = _factorise(labels)
        labels = to_labels(classes[label_codes], lines, source)
    names = column_names(X)
    features: Matrix = as_features(X, source) if sparse.issparse(X) else _numbers(X, lines, source)
    ids = as_ids(texts[codes].tolist(), lines, None, source)
    return Rows(features, ids, labels, (names and list(names)) or None, lines)


def _factorise(values: Any) -> tuple[Indices, NDArray[Any]]:
    """Return codes into the distinct values, which end with None for any that is missing."""
    import pandas as pd

    codes, distinct = pd.factorize(pd.Series(values))
    return codes, np.array([*distinct.tolist(), None], dtype=object)


def _numbers(frame: Any, lines: Indices, source: Source) -> Array:
    numbers = np.empty(frame.shape, order="F")
    for j, (name, column) in enumerate(frame.items()):
        try:
            if column.dtype.kind in "cmM":
                raise TypeError(f"its type is {column.dtype}")
            numbers[:, j] = column.to_numpy(dtype=float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise source.error(
                f"the column does not hold real numbers ({error}). If it is not a feature, name "
                "it with `label=` or `ignore=`.",
                column=name,
            ) from None
        if not (finite := np.isfinite(numbers[:, j])).all():
            row = np.argmin(finite)
            raise not_finite(numbers[row, j], lines[row], name, source)
    return numbers


def _aligned(rows: Rows, first: Rows, source: Source) -> Rows:
    """Check a chunk against the first, and put named columns in its order."""
    if _kind_of_labels(rows) != _kind_of_labels(first):
        raise source.error(
            f"the labels are {_kind_of_labels(rows)}, but those before are "
            f"{_kind_of_labels(first)}. Label every row, and all in one way."
        )
    names, own = first.feature_names, rows.feature_names
    if names and own and names != own:
        if odd := sorted(set(names) ^ set(own)):
            raise source.error(f"this chunk and the first differ in the columns {odd}.")
        rows = replace(rows, X=rows.X[:, [own.index(name) for name in names]])
    if (width := rows.X.shape[1]) != first.X.shape[1]:
        raise source.error(f"there are {width} features, but the first has {first.X.shape[1]}.")
    return replace(rows, feature_names=names)


def _kind_of_labels(rows: Rows) -> str:
    if rows.labels is None:
        return "missing"
    return "numbers" if rows.labels.dtype.kind in "biuf" else "text"
