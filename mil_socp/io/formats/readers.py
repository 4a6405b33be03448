"""Each format's reader, and the checks that all share: for a whole file, or chunk by chunk."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mil_socp.data.bags import column_names
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.formats.h5ad import read_h5ad
from mil_socp.io.formats.matlab import read_matlab
from mil_socp.io.formats.npz import read_npz
from mil_socp.io.formats.sparse_text import read_sparse_text
from mil_socp.io.formats.weka import arff_chunks, c45_chunks, is_keel
from mil_socp.io.tables.columns import as_list
from mil_socp.io.tables.files import CHUNK_BYTES, cells_of, open_table, typed_table
from mil_socp.io.tables.gathering import check_named
from mil_socp.io.tables.labels import labelled, with_types
from mil_socp.io.tables.rows import Rows, join_rows, stored_rows, table_rows
from mil_socp.io.tables.source import TABLE_FORMATS, FilePath, Source
from mil_socp.support.checks import check_count

TABLE_READERS = (*TABLE_FORMATS, "c45", "arff")
_BAG_READERS = {"matlab": read_matlab, "npz": read_npz, "sparse": read_sparse_text}


def read_rows(source: Source) -> Rows:
    """Read all of a file's instances, or samples."""
    source = replace(source, format="arff") if is_keel(source) else source
    if source.format in TABLE_READERS:
        own = {"arff": arff_chunks, "c45": c45_chunks}.get(source.format)
        rows = join_rows(own(source) if own else table_rows(open_table(source)), source)
        _refuse_totals(rows)
        left_to_us = source.label is source.time is source.features is None
        if rows.labels is None and left_to_us and not source.samples and source.format != "arff":
            _refuse_hidden_label(rows)
    elif source.samples or source.format not in (*_BAG_READERS, "h5ad"):
        raise source.error("a table must be CSV, TSV, Parquet, xlsx, ARFF or C4.5.")
    elif source.format == "h5ad":
        rows = read_h5ad(source)
    elif as_list(source.bag) + as_list(source.label) + as_list(source.time) and not source.may_lack:
        raise source.error("this format has its own bags and labels: drop `bag=` and `label=`.")
    else:
        rows = _BAG_READERS[source.format](source)
    if not (source.view or source.one_bag):
        check_named([rows], "metadata")
    # Another view may hold the labels that this one lacks.
    (rows,) = [with_types(rows)] if source.view else labelled([with_types(rows)])
    return rows


def _refuse_totals(rows: Rows) -> None:
    """Refuse a last row of totals, which would pass for one more bag or sample."""
    source = rows.source
    if source.format not in ("csv", "tsv", "xlsx") or len(rows.lines) < 3 or not rows.X[-1].any():
        return
    texts = rows.names[-1:] + [own[-1] for own in rows.metadata.values()]
    is_named = any("total" in text.lower() for text in texts)
    # In a short or narrow table, a row may be the sum of the others by chance.
    is_telling = len(rows.lines) >= 10 and np.count_nonzero(rows.X[-1]) >= 3
    X = rows.X[:, np.flatnonzero(rows.X[-1])[:8]]
    if (is_named or is_telling) and np.allclose(X[:-1].sum(axis=0), X[-1], 1e-4, 0):
        raise source.error("the row holds the totals of those above it. Remove it.", rows.lines[-1])


def _refuse_hidden_label(rows: Rows) -> None:
    """Ask about a column that looks like a label, which must not pass for a feature unnoticed."""
    _, first_rows, owners = np.unique(np.asarray(rows.ids), return_index=True, return_inverse=True)
    low, high = (by_bag := rows.X[first_rows]).min(axis=0), by_bag.max(axis=0)
    for j in np.flatnonzero((low < high) & ((by_bag == low) | (by_bag == high)).all(axis=0)):
        if len(by_bag) < len(owners) and np.array_equal(rows.X[:, j], by_bag[owners, j]):
            cause = "this looks like the label: it has two values, and one throughout each bag"
            advice = "Name it with `label=`, or pass `label=False` if it is a feature."
            raise rows.source.error(f"{cause}. {advice}", column=(rows.feature_names or [])[j])


def read_table_chunks(
    path: FilePath, *, chunk_bytes: int = CHUNK_BYTES, **settings: Any
) -> Generator[Rows, None, None]:
    """Yield a long CSV, TSV or Parquet table of any size, about `chunk_bytes` at a time.

    The settings are those of `read_bags`. A bag may span chunks, so it is for the caller to check
    that its labels agree.
    """
    source = Source.at(path, size_limit=None, **settings)
    if source.format not in ("csv", "tsv", "parquet") or is_keel(source):
        raise source.error("only CSV, TSV and Parquet can be streamed.", cause="not_streamable")
    chunks = table_rows(open_table(source), check_count("chunk_bytes", chunk_bytes))
    yield from alike(chunks, str(path))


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
        own: dict[str, Any] = columns | {"size_limit": None, "quiet": index > 0}
        source = Source(path=Path(f"Chunk {index}"), format="parquet", **own)
        is_tuple = isinstance(chunk, tuple) and len(chunk) in (2, 3)
        parts: Any = (*chunk, None) if is_tuple else (chunk, None, None)
        X, ids, y = parts[:3]
        if getattr(X, "ndim", None) != 2 or (sparse.issparse(X) and not is_tuple):
            forms = "a DataFrame, a 2-D array or a tuple (X, bag_ids, y), whose X may be sparse"
            raise source.error(f"expected {forms}, not {type(X).__name__}.")
        names = list(column_names(X) or ()) or None
        if X.shape[0] and is_tuple:
            X = X if sparse.issparse(X) else np.asarray(X)
            y = None if y is None else cells_of(y, source)
            yield stored_rows(X, cells_of(ids, source), y, names, source)
        elif X.shape[0]:
            yield from table_rows(typed_table(pd.DataFrame(X, copy=False), names, source))


def alike(chunks: Iterable[Rows], name: str) -> Generator[Rows, None, None]:
    """Hold each chunk to the first: its kind of labels, and its columns in their order."""
    first_kind = ""
    for rows in labelled(with_types(chunk, as_text=first_kind == "text") for chunk in chunks):
        source, labels = rows.source, rows.labels
        kind = "missing" if labels is None else "numbers" if labels.dtype.kind in "biuf" else "text"
        if not first_kind:
            first_kind, first = kind, replace(rows, X=rows.X[:0].copy())
        if kind != first_kind and "label" not in source.may_lack:
            cause = f"labels from here on are {kind}, but those before are {first_kind}"
            raise source.error(f"{cause}. Label the first rows, and all in one way.", rows.lines[0])
        X, labels = rows.columns_like(first), labels if kind == first_kind else None
        yield replace(rows, X=X, feature_names=first.feature_names, labels=labels)
    if not first_kind:
        raise FileFormatError(f"{name}: there are no rows of data.")
