"""Checked rows of a file: from a table's frames, or from stored arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from mil_socp.io.tables.cells import find_decimal, id_text, to_numbers
from mil_socp.io.tables.columns import Columns, Roles
from mil_socp.io.tables.files import Table, cells_of
from mil_socp.io.tables.source import STREAM_ADVICE, Column, Source
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Mask, Matrix

_BY_ROW = ("X", "ids", "labels", "lines", "coordinates", "instance_labels")


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a file, or a run of them.

    Attributes
    ----------
    X : ndarray or csr_array of shape (n_rows, n_features)
        Finite. In float64, but for the float32 of an .h5ad or of one bag's file.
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
    instance_labels : ndarray of shape (n_rows,) or None
    decimal : str
        The table's decimal mark, which holds for its labels too.
    header : list of str
        The names of all of a table's columns.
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
    instance_labels: NDArray[Any] | None = None
    decimal: str = "."
    header: Sequence[str] = ()

    @cached_property
    def names(self) -> list[str]:
        """The ids as a list, which is empty if there are none."""
        return [] if self.ids is None else self.ids.tolist()

    @property
    def asked(self) -> list[Column]:
        """The columns that `metadata=` names. With no header, there are no others."""
        if not self.header:
            return list(self.metadata)
        columns = Columns(self.source, list(self.header), len(self.header))
        return [str(columns.title(j)) for j in columns.locate("metadata")]

    def take(self, which: Mask) -> "Rows":
        """Return some of the rows."""
        arrays = {key: own[which] for key in _BY_ROW if (own := getattr(self, key)) is not None}
        return replace(self, **arrays, metadata={k: v[which] for k, v in self.metadata.items()})

    def columns_like(self, model: "Rows") -> Matrix:
        """Return `X` with the columns of another file or chunk, by name where both have names."""
        own, names, other = self.feature_names, model.feature_names, model.source.path.name
        if own and names and own != names:
            if odd := sorted(set(names) ^ set(own)):
                cause = f"this and {other} differ in the columns {odd}"
                raise self.source.error(f"{cause}. Name those that all share in `features=`.")
            return self.X[:, pd.Index(own).get_indexer(names)]
        if (width := self.X.shape[1]) != (usual := model.X.shape[1]):
            raise self.source.error(f"there are {width} features, but {other} has {usual}.")
        return self.X


def table_rows(
    table: Table, chunk_bytes: int | None = None, skip: Iterable[int] = ()
) -> Iterator[Rows]:
    """Yield a table as checked chunks, whose labels and metadata are still text."""
    source, roles = table.source, table.roles(table.head, set(skip))
    numeric = roles.features + roles.axes
    top = (cells[j] for cells in table.head for j in numeric)
    decimal = source.decimal or ("." if source.is_typed else find_decimal(top, table.decimal))
    for frame in filter(len, table.frames(numeric, decimal, chunk_bytes)):
        yield frame_rows(frame, table, roles, decimal)


def frame_rows(frame: pd.DataFrame, table: Table, roles: Roles, decimal: str) -> Rows:
    """Check one of a table's frames."""
    source, lines, ids = table.source, frame.index.to_numpy(), None
    X = _numbers(frame, roles.features, table, decimal)
    if roles.bag is not None:
        ids = _ids(cells_of(frame[roles.bag], source), lines, table.title(roles.bag), source)
    y = [cells_of(frame[j], source) for j in roles.targets]
    labels = np.fromiter(zip(*y, strict=True), object) if len(y) > 1 else next(iter(y), None)
    names, marks = table.names and [table.names[j] for j in roles.features], roles.instance_label
    found = {"bag": roles.bag, "label": roles.targets[0] if len(roles.targets) == 1 else None}
    return replace(
        Rows(X, ids, labels, names, lines, source, decimal=decimal, header=table.names or ()),
        roles={role: table.title(j) for role, j in found.items() if j is not None},
        metadata={str(table.title(j)): cells_of(frame[j], source) for j in roles.metadata},
        coordinates=_numbers(frame, roles.axes, table, decimal) if roles.axes else None,
        instance_labels=None if marks is None else cells_of(frame[marks], source),
    )


def _numbers(frame: pd.DataFrame, chosen: list[int], table: Table, decimal: str) -> Array:
    """Return some of a frame's columns as floats, parsing those that are still text."""
    source, lines, wanted = table.source, frame.index.to_numpy(), set(chosen)
    columns = {j: column.to_numpy() for j, column in frame.items() if j in wanted}
    if texts := [j for j in chosen if columns[j].dtype.kind not in "biuf"]:
        cells = frame[texts].to_numpy(object, na_value="")
        parsed = as_features(cells, source, lines, list(map(table.title, texts)), decimal)
        columns |= zip(texts, parsed.T, strict=True)
    X = np.empty((len(frame), len(chosen)))
    # A slab of this size stays in the processor's cache while columns are turned into rows.
    for at in range(0, len(X), step := 256 + 2**17 // (len(chosen) + 1)):
        X[at : at + step] = np.array([columns[j][at : at + step] for j in chosen]).T
    return as_features(X, source, lines, list(map(table.title, chosen)))


def stored_rows(
    X: Matrix,
    ids: ArrayLike | None,
    labels: NDArray[Any] | None,
    names: list[str] | None,
    source: Source,
    lines: Indices | None = None,
) -> Rows:
    """Check the arrays of a format that fixes the bag and the label, and apply the settings."""
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biufO":
        raise source.error(f"features must be a matrix of numbers, not {X.dtype}, shape {X.shape}.")
    height, width = X.shape
    for what, values in (("bag ids", ids), ("labels", labels), ("feature names", names)):
        count, unit = (width, "features") if values is names else (height, "instances")
        if values is not None and np.shape(values) != (count,):
            raise source.error(f"there are {np.size(values)} {what} for {count} {unit}.")
    lines = np.arange(height) + 1 if lines is None else lines
    X, places = sparse.csr_array(X) if sparse.issparse(X) else X, None
    titles: Sequence[Column] = names or range(width)
    if any(given is not None for given in (source.features, source.ignore, source.coordinates)):
        roles = (columns := Columns(source, names, width)).select()
        if roles.axes:
            axes = X[:, roles.axes].toarray() if sparse.issparse(X) else X[:, roles.axes]
            places = as_features(axes, source, lines, list(map(columns.title, roles.axes)))
        X, titles = X[:, roles.features], [columns.title(j) for j in roles.features]
    # A format with no dense layout of its own stores dense data as sparse.
    if sparse.issparse(X) and 2 * X.nnz > height * X.shape[1] and not source.is_typed:
        source.check_size(8 * height * X.shape[1])
        X = X.toarray()
    X = as_features(X, source, lines, titles)
    ids = None if ids is None else _ids(ids, lines, None, source)
    labels = None if source.label is False else labels
    return Rows(X, ids, labels, names and [*map(str, titles)], lines, source, coordinates=places)


def join_rows(chunks: Iterable[Rows], source: Source) -> Rows:
    """Stack chunks. A sparse chunk must be the only one."""
    parts: list[Rows] = []
    for chunk in chunks:
        parts.append(chunk)
        # Short numbers take more room in memory than in the file.
        require_memory(sum(p.X.data.nbytes for p in parts), f"Reading {source.path}", STREAM_ADVICE)
    if not parts:
        raise source.error("the file has no rows of data.")
    if len(parts) == 1:
        return chunk
    stacked: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in _BY_ROW
        if getattr(chunk, name) is not None
    }
    metadata = {name: np.concatenate([p.metadata[name] for p in parts]) for name in chunk.metadata}
    return replace(chunk, **stacked, metadata=metadata)


def _ids(values: ArrayLike, lines: Indices, column: Column | None, source: Source) -> NDArray[Any]:
    """Return ids as an array of text, none of which may be empty."""
    codes, distinct = pd.factorize(np.asarray(values, dtype=object))
    ids = np.array([*map(id_text, distinct), ""])[codes]
    for line in lines[ids == ""][:1]:
        raise source.error(f"the {'id' if source.samples else 'bag id'} is missing.", line, column)
    return ids


def as_features(
    X: Matrix, source: Source, lines: Indices, titles: Sequence[Column], decimal: str = "."
) -> Matrix:
    """Return numbers or their text as floats, or name the first entry that is not finite."""
    if X.dtype == object:
        cells = [list(map(str, row)) for row in X.tolist()]
        return to_numbers(cells, lines, titles, decimal, source)
    may_be_single = source.one_bag or (source.format == "h5ad" and not sparse.issparse(X))
    is_single = may_be_single and X.dtype in (np.float16, np.float32)
    X = X.astype(np.float32 if is_single else float, copy=False)
    numbers = X.data if sparse.issparse(X) else X.ravel("K")
    is_wrong = np.isinf if source.allow_missing else lambda cells: ~np.isfinite(cells)
    # The sum of squares takes one quick pass, and is finite unless some entry is huge or is not.
    if not np.isfinite(np.vdot(numbers, numbers)) and is_wrong(numbers).any():
        entries = sparse.coo_array(X)
        at = np.argmax(is_wrong(entries.data))
        # A number's text gets the same message as a cell of a table would.
        line, title = lines[entries.row[at]], titles[entries.col[at]]
        to_numbers([[id_text(entries.data[at])]], [line], [title], ".", source)
    return X
