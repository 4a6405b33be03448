"""Tables whose columns have types of their own: Parquet files, and chunks in memory."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bags import column_names
from mil_socp.exceptions import InputError
from mil_socp.io.tables.cells import to_numbers
from mil_socp.io.tables.columns import Roles, assign_roles
from mil_socp.io.tables.delimited import CHUNK_BYTES
from mil_socp.io.tables.rows import Rows, as_features, as_ids, id_text, stored_rows
from mil_socp.io.tables.seal import check_seal
from mil_socp.io.tables.source import Source
from mil_socp.support.extras import import_extra
from mil_socp.support.types import Array, Indices


@contextmanager
def _parquet_file(source: Source) -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
    options = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}
    with (
        source.parsing("a Parquet file"),
        source.path.open("rb") as handle,
        parquet.ParquetFile(handle, **options) as file,
    ):
        check_seal(source.path)
        yield file


def read_parquet(source: Source) -> Any:
    """Return a small Parquet table as a DataFrame."""
    with _parquet_file(source) as file:
        return file.read().to_pandas(ignore_metadata=True)


def parquet_chunks(source: Source, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Rows]:
    """Yield checked chunks, each with about `chunk_bytes` of numbers."""
    with _parquet_file(source) as file:
        names, done = file.schema_arrow.names, 0
        worded = [j for j, kind in enumerate(file.schema_arrow.types) if "string" in str(kind)]
        roles = assign_roles(names, len(names), source, worded=worded)
        source.check_size(8 * file.metadata.num_rows * len(roles.features))
        for batch in file.iter_batches(batch_size=1 + chunk_bytes // (8 * len(names))):
            # Split, the columns are not copied.
            frame = batch.to_pandas(ignore_metadata=True, split_blocks=True, use_threads=False)
            yield _table_rows(frame, roles, source, done)
            done += batch.num_rows


def memory_chunks(chunks: Any, **columns: Any) -> Iterator[Rows]:
    """Yield the rows of each table or tuple (X, bag_ids, y), with a source that names the chunk.

    `columns` holds `label`, `bag`, `features` and `ignore`, as for `read_bags`.
    """
    if getattr(chunks, "ndim", None) == 2:
        chunks = [chunks]
    if isinstance(chunks, Mapping) or not isinstance(chunks, Iterable):
        raise InputError(f"Expected a path or an iterable of tables, not {type(chunks).__name__}.")
    for index, chunk in enumerate(chunks):
        # Like Parquet, a table in memory has rows rather than lines, and types of its own.
        source = Source(path=Path(f"Chunk {index}"), format="parquet", size_limit=None, **columns)
        if isinstance(chunk, tuple):
            yield from _tuple_rows(chunk, source)
        elif len(frame := _as_frame(chunk, source)):
            roles = assign_roles(column_names(frame), frame.shape[1], source)
            yield _table_rows(frame, roles, source)


def _table_rows(frame: Any, roles: Roles, source: Source, before: int = 0) -> Rows:
    lines, names = np.arange(len(frame)) + 1 + before, column_names(frame)
    features = [names[j] for j in roles.features] if names else None
    X = as_features(_numbers(frame, roles.features, lines, source), source, lines, features)
    ids = labels = None
    if roles.bag is not None:
        texts = frame_cells(frame.iloc[:, roles.bag], id_text).tolist()
        ids = as_ids(texts, lines, frame.columns[roles.bag], source)
    if roles.label is not None:
        labels = frame_cells(frame.iloc[:, roles.label])
    metadata = {name: frame_cells(frame.iloc[:, j]) for name, j in roles.metadata.items()}
    return Rows(X, ids, labels, features, lines, source, roles.by_name(names), metadata=metadata)


def _tuple_rows(chunk: tuple[Any, ...], source: Source) -> Iterator[Rows]:
    if len(chunk) not in (2, 3):
        raise source.error("a tuple must be (X, bag_ids, y) or (X, bag_ids).")
    X, ids, *rest = chunk
    labels: Any = rest[0] if rest else None
    X = X if sparse.issparse(X) else _as_frame(X, source)
    for name, values in (("bag_ids", ids), ("y", labels)):
        if np.shape(values) != X.shape[:1] and (name == "bag_ids" or values is not None):
            raise source.error(f"X has {X.shape[0]} rows, but {name} has shape {np.shape(values)}.")
    if X.shape[0]:
        names = list(column_names(X) or ()) or None
        if not sparse.issparse(X):
            X = _numbers(X, range(X.shape[1]), np.arange(len(X)) + 1, source)
        labels = None if labels is None else frame_cells(labels)
        yield stored_rows(X, frame_cells(ids, id_text).tolist(), labels, names, source)


def _as_frame(table: Any, source: Source) -> Any:
    import pandas as pd

    if sparse.issparse(table) or getattr(table, "ndim", None) != 2:
        raise source.error(
            f"expected a DataFrame, a 2-D array or a tuple (X, bag_ids, y), not "
            f"{type(table).__name__}. A sparse X goes in a tuple."
        )
    return pd.DataFrame(table, copy=False)


def frame_cells(column: Any, convert: Any = lambda value: value) -> NDArray[Any]:
    """Return a column as objects, with None for what is missing. Each is converted only once."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(pd.Series(column))
    except TypeError:
        # Cells that hold lists can be compared only as text.
        codes, distinct = pd.factorize(pd.Series(column).map(str))
    return np.array([*map(convert, [*distinct.tolist(), None])], dtype=object)[codes]


def _numbers(frame: Any, positions: Iterable[int], lines: Indices, source: Source) -> Array:
    def numbers(column: Any) -> Array:
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)
        cells = [["" if value is None else str(value)] for value in frame_cells(column)]
        return to_numbers(cells, lines.tolist(), [column.name], source.decimal or ".", source)

    # One at a time, since pandas copies a selection of columns.
    columns = [column for _, column in frame.items()]
    return np.column_stack([numbers(columns[j]) for j in positions])
