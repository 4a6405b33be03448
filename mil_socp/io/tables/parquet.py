"""Parquet tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mil_socp.io.tables.cells import to_numbers
from mil_socp.io.tables.columns import assign_roles
from mil_socp.io.tables.delimited import CHUNK_BYTES
from mil_socp.io.tables.rows import Rows, as_ids, id_text, not_finite
from mil_socp.io.tables.source import Source
from mil_socp.support.extras import import_extra
from mil_socp.support.types import Array, Indices


def parquet_chunks(source: Source, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Rows]:
    """Yield checked chunks, each with about `chunk_bytes` of numbers."""
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
    with (
        source.parsing("a Parquet file"),
        source.path.open("rb") as handle,
        parquet.ParquetFile(handle, buffer_size=2**16, pre_buffer=False) as file,
    ):
        names = file.schema_arrow.names
        roles = assign_roles(names, len(names), source)
        feature_names = [names[j] for j in roles.features]
        source.check_size(8 * file.metadata.num_rows * len(roles.features))
        done = 0
        for batch in file.iter_batches(batch_size=1 + chunk_bytes // (8 * len(names))):
            lines = np.arange(done, done + batch.num_rows) + 1
            done += batch.num_rows
            columns = [_numbers(batch.column(j), names[j], lines, source) for j in roles.features]
            ids = labels = None
            if roles.bag is not None:
                texts = [id_text(value) for value in batch.column(roles.bag).to_pylist()]
                ids = as_ids(texts, lines, names[roles.bag], source)
            if roles.label is not None:
                labels = np.array(batch.column(roles.label).to_pylist(), dtype=object)
            X = np.column_stack(columns)
            yield Rows(X, ids, labels, feature_names, lines, roles.by_name(names))


def _numbers(column: Any, name: str, lines: Indices, source: Source) -> Array:
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "biuf" or column.null_count:
        cells = [["" if value is None else str(value)] for value in column.to_pylist()]
        return to_numbers(cells, lines.tolist(), [name], source.decimal or ".", source)[:, 0]
    if not (finite := np.isfinite(values)).all():
        row = np.argmin(finite)
        raise not_finite(values[row], lines[row], name, source)
    return values.astype(float, copy=False)
