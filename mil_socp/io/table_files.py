"""Tables in any format: whole, as samples, or a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mil_socp.io.formats.arff import arff_chunks
from mil_socp.io.formats.c45 import c45_chunks
from mil_socp.io.tables.cells import to_labels
from mil_socp.io.tables.delimited import CHUNK_BYTES, delimited_chunks, read_delimited
from mil_socp.io.tables.excel import excel_chunks
from mil_socp.io.tables.parquet import parquet_chunks
from mil_socp.io.tables.rows import Rows, join_rows
from mil_socp.io.tables.source import Column, FilePath, Source
from mil_socp.support.checks import check_count

_STREAMED = {"csv": delimited_chunks, "tsv": delimited_chunks, "parquet": parquet_chunks}
TABLE_READERS: dict[str, Callable[[Source], Iterator[Rows]]] = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "parquet": parquet_chunks,
    "xlsx": excel_chunks,
    "c45": c45_chunks,
    "arff": arff_chunks,
}


def read_table(source: Source) -> Rows:
    """Read all of a table."""
    if source.format not in TABLE_READERS:
        raise source.error("a table must be CSV, TSV, Parquet, xlsx, ARFF or C4.5.")
    rows = join_rows(TABLE_READERS[source.format](source), source)
    _refuse_totals(rows, source)
    if rows.labels is not None:
        return replace(rows, labels=to_labels(rows.labels, rows.lines, source))
    left_to_us = source.label is None and source.features is None
    if left_to_us and not source.samples and source.format != "arff":
        _refuse_hidden_label(rows, source)
    return rows


def _refuse_totals(rows: Rows, source: Source) -> None:
    """Refuse a last row of totals, which would pass for one more bag or sample."""
    if source.format not in ("csv", "tsv", "xlsx") or len(rows.lines) < 3 or not rows.X[-1].any():
        return
    is_named = rows.ids is not None and "total" in rows.ids[-1].lower()
    # In a short or narrow table, a row may be the sum of the others by chance.
    is_telling = len(rows.lines) >= 10 and np.count_nonzero(rows.X[-1]) >= 3
    if (is_named or is_telling) and np.allclose(rows.X[:-1].sum(axis=0), rows.X[-1], 1e-4, 0):
        raise source.error("the row holds the totals of those above it. Remove it.", rows.lines[-1])


def _refuse_hidden_label(rows: Rows, source: Source) -> None:
    """Ask about a column that looks like a label, which must not pass for a feature unnoticed."""
    _, first_rows, owners = np.unique(np.asarray(rows.ids), return_index=True, return_inverse=True)
    by_bag = rows.X[first_rows]
    if len(by_bag) == len(owners):
        return
    low, high = by_bag.min(axis=0), by_bag.max(axis=0)
    for j in np.flatnonzero((low < high) & ((by_bag == low) | (by_bag == high)).all(axis=0)):
        if np.array_equal(rows.X[:, j], by_bag[owners, j]):
            name = (rows.feature_names or [])[j]
            raise source.error(
                "this looks like the label: it has two values, and is the same throughout each "
                f"bag. Pass `label={name!r}`, or `label=False` if it is a feature.",
                column=name,
            )


def read_samples(path: FilePath, *, id: Column | None = None, **settings: Any) -> Rows:
    """Read a plain table, with one sample a row and no bags.

    Parameters
    ----------
    path : str or path
    id : str, int or False, optional
        The column that names the samples. By default, one named id, sample, sample_id or name.
    **settings
        As for `read_bags`, without `bag`. With no header and no `label`, there are no labels.

    Returns
    -------
    Rows
        With `X`, `feature_names`, and `labels` and `ids`, either of which may be None.
    """
    return read_table(Source.at(path, bag=id, samples=True, **settings))


def read_table_chunks(
    path: FilePath, *, chunk_bytes: int = CHUNK_BYTES, **settings: Any
) -> Iterator[Rows]:
    """Yield a long CSV, TSV or Parquet table of any size as checked chunks.

    A bag may span chunks, so it is for the caller to check that its labels agree. The first
    chunk settles whether there are labels, and whether they are text.

    Parameters
    ----------
    path : str or path
    chunk_bytes : int
        Roughly how much of the file makes one chunk.
    **settings
        As for `read_bags`.

    Yields
    ------
    Rows
        With `X`, `ids`, `labels` (or None), `feature_names`, and `lines` for error messages.
    """
    source = Source.at(path, size_limit=None, **settings)
    if source.format not in _STREAMED:
        raise source.error(
            "only CSV, TSV and Parquet can be streamed. Use `read_bags`.", cause="not_streamable"
        )
    first_kind = None
    for chunk in _STREAMED[source.format](source, check_count("chunk_bytes", chunk_bytes)):
        labels = chunk.labels
        if labels is not None:
            labels = to_labels(labels, chunk.lines, source, as_text=first_kind == "text")
        kind = "missing" if labels is None else "text" if labels.dtype.kind == "U" else "numbers"
        first_kind = first_kind or kind
        if kind != first_kind:
            raise source.error(
                f"labels from here to {source.place(chunk.lines[-1])} are {kind}, but those "
                f"before are {first_kind}. Label every row, and all in one way.",
                chunk.lines[0],
            )
        yield replace(chunk, labels=labels)
    if first_kind is None:
        raise source.error("the file has no rows of data.")
