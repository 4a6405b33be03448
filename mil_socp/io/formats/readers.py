"""Each format's reader, and the checks that all share: for a whole file, or chunk by chunk."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any

from scipy import sparse

from mil_socp.exceptions import FileFormatError
from mil_socp.io.formats.arff import arff_chunks, is_keel
from mil_socp.io.formats.c45 import c45_chunks
from mil_socp.io.formats.matlab import read_matlab
from mil_socp.io.formats.npz import read_npz
from mil_socp.io.formats.sparse_text import read_sparse_text
from mil_socp.io.tables.cells import to_labels, to_metadata
from mil_socp.io.tables.columns import as_list
from mil_socp.io.tables.delimited import CHUNK_BYTES, delimited_chunks, read_delimited
from mil_socp.io.tables.excel import excel_chunks
from mil_socp.io.tables.frames import parquet_chunks
from mil_socp.io.tables.rows import Rows, join_rows
from mil_socp.io.tables.source import Column, FilePath, Source
from mil_socp.io.tables.suspects import refuse_hidden_label, refuse_totals, remark_on_columns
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
_BAG_READERS = {"matlab": read_matlab, "npz": read_npz, "sparse": read_sparse_text}


def read_rows(source: Source) -> Rows:
    """Read all of a file's instances, or samples."""
    if is_keel(source):
        source = replace(source, format="arff")
    if source.format in TABLE_READERS:
        rows = join_rows(TABLE_READERS[source.format](source), source)
        refuse_totals(rows)
        left_to_us = source.label is None and source.features is None
        if rows.labels is None and left_to_us and not source.samples and source.format != "arff":
            refuse_hidden_label(rows)
    elif source.samples or source.format not in _BAG_READERS:
        raise source.error("a table must be CSV, TSV, Parquet, xlsx, ARFF or C4.5.")
    else:
        rows = _BAG_READERS[source.format](source)
    if as_list(source.metadata) and not rows.metadata:
        raise source.error("`metadata=` names columns of a long table, which this file is not.")
    rows = _finished(rows)
    # The files of a folder get one remark in all.
    if not source.one_bag:
        remark_on_columns(rows.feature_names, rows.source)
    return rows


def _finished(rows: Rows, *, as_text: bool = False) -> Rows:
    """Give the labels and the metadata their types, and part the coordinates from the features."""
    source, names = rows.source, rows.feature_names
    if rows.labels is not None and rows.labels.dtype == object:
        labels = to_labels(rows.labels, rows.lines, source, as_text=as_text, decimal=rows.decimal)
        rows = replace(rows, labels=labels)
    if axes := len(as_list(source.coordinates)):
        X, places = rows.X[:, :-axes].copy(), rows.X[:, -axes:]
        places = places.toarray() if sparse.issparse(places) else places.copy()
        rows = replace(rows, X=X, coordinates=places, feature_names=names and names[:-axes])
    metadata = {name: to_metadata(values, source) for name, values in rows.metadata.items()}
    return replace(rows, metadata=metadata)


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
    return read_rows(Source.at(path, bag=id, samples=True, **settings))


def read_table_chunks(
    path: FilePath, *, chunk_bytes: int = CHUNK_BYTES, **settings: Any
) -> Generator[Rows, None, None]:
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
    if source.format not in _STREAMED or is_keel(source):
        raise source.error(
            "only CSV, TSV and Parquet can be streamed. Use `read_bags`.", cause="not_streamable"
        )
    yield from alike(
        _STREAMED[source.format](source, check_count("chunk_bytes", chunk_bytes)), str(path)
    )


def alike(chunks: Iterable[Rows], name: str) -> Generator[Rows, None, None]:
    """Hold each chunk to the first: its kind of labels, and its columns in their order."""
    first_kind, names, width = "", None, 0
    for chunk in chunks:
        rows, source = _finished(chunk, as_text=first_kind == "text"), chunk.source
        labels, own = rows.labels, rows.feature_names
        kind = "missing" if labels is None else "numbers" if labels.dtype.kind in "biuf" else "text"
        if not first_kind:
            first_kind, names, width = kind, own, rows.X.shape[1]
            remark_on_columns(own, source)
        if kind != first_kind:
            raise source.error(
                f"labels from here to {source.place(rows.lines[-1])} are {kind}, but those "
                f"before are {first_kind}. Label every row, and all in one way.",
                rows.lines[0],
            )
        if names and own and names != own:
            if odd := sorted(set(names) ^ set(own)):
                raise source.error(f"this chunk and the first differ in the columns {odd}.")
            rows = replace(rows, X=rows.X[:, [own.index(name) for name in names]])
        if rows.X.shape[1] != width:
            raise source.error(f"there are {rows.X.shape[1]} features, but the first has {width}.")
        yield replace(rows, feature_names=names)
    if not first_kind:
        raise FileFormatError(f"{name}: there are no rows of data.")
