"""Checked rows of a file, from a table or from stored arrays, and their sorting into bags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bag_data import BagData, sort_into_bags
from mil_socp.io.tables.cells import find_decimal, id_text, is_number, to_numbers
from mil_socp.io.tables.columns import INDEX_NAMES, Columns, Roles, as_list, simplify
from mil_socp.io.tables.files import Table
from mil_socp.io.tables.source import Column, Source
from mil_socp.support.types import Array, Indices, Matrix

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a file, or a run of them.

    Attributes
    ----------
    X : ndarray or csr_array of shape (n_rows, n_features)
        Finite, in float64. A sheet of labels has no features.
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
    decimal: str = "."
    header: Sequence[str] = ()


def table_rows(
    table: Table, chunk_bytes: int | None = None, skip: Iterable[int] = ()
) -> Iterator[Rows]:
    """Yield a table as checked chunks, whose labels and metadata are still text."""
    source, roles = table.source, _table_roles(table, set(skip))
    numeric = roles.features + roles.axes
    top = (cells[j] for cells in table.head for j in numeric)
    decimal = source.decimal or ("." if source.is_typed else find_decimal(top, table.decimal))
    found = {"bag": roles.bag, "label": roles.label}
    for frame in filter(len, table.frames(numeric, decimal, chunk_bytes)):
        lines, X = frame.index.to_numpy(), frame_numbers(frame, numeric, table, decimal)
        ids = labels = None
        if roles.bag is not None:
            ids = as_ids(table.cells(frame[roles.bag]), lines, table.title(roles.bag), source)
        if roles.label is not None:
            labels = table.cells(frame[roles.label])
        yield replace(
            checked_rows(X, ids, labels, lines, table, roles),
            roles={role: table.title(j) for role, j in found.items() if j is not None},
            metadata={str(table.title(j)): table.cells(frame[j]) for j in roles.metadata},
            decimal=decimal,
            header=table.names or (),
        )


def _table_roles(table: Table, skip: set[int]) -> Roles:
    """Leave out the unnamed columns that hold nothing, or the row names that pandas and R write."""
    index = None
    for j, name in enumerate(table.names or ()):
        if not name or simplify(name) in INDEX_NAMES:
            values = [cells[j] for cells in table.head]
            if not any(values) or (j == 0 and all(c.isdigit() or not is_number(c) for c in values)):
                skip.add(j)
            # A leading zero marks a code, such as 007, where other numbers may only count the rows.
            is_worded = all(values) and any(not is_number(c) or re.match(r"0\d", c) for c in values)
            index = j if is_worded and (name or j == 0) else index
    return table.roles(skip, index)


def frame_numbers(frame: pd.DataFrame, numeric: list[int], table: Table, decimal: str) -> Array:
    """Return some of a frame's columns as floats, parsing those that are still text."""
    columns = [column for _, column in frame.items()]
    texts = [j for j in numeric if columns[j].dtype.kind not in "biuf"]
    cells = frame[texts].to_numpy(object, na_value="").tolist() if texts else []
    cells = [list(map(str, row)) for row in cells]
    titles = [table.title(j) for j in texts]
    parsed = to_numbers(cells, frame.index[: len(cells)], titles, decimal, table.source)
    values = dict(zip(texts, parsed.T, strict=True))
    arrays = [values[j] if j in values else columns[j].to_numpy(float) for j in numeric]
    X = np.empty((len(frame), len(numeric)))
    # A slab of this size stays in the processor's cache while columns are turned into rows.
    step = max(256, 2**17 // len(numeric))
    for start in range(0, len(X), step):
        X[start : start + step] = np.array([column[start : start + step] for column in arrays]).T
    return X


def checked_rows(
    X: Matrix,
    ids: NDArray[Any] | None,
    labels: NDArray[Any] | None,
    lines: Indices,
    columns: Columns,
    roles: Roles,
) -> Rows:
    """Check numbers whose columns are the features and then the coordinates, and part the two."""
    source, places = columns.source, None
    titles = [columns.title(j) for j in roles.features + roles.axes]
    X = as_features(X, source, lines, titles)
    if axes := len(roles.axes):
        X, places = X[:, :-axes].copy(), X[:, -axes:]
        places = places.toarray() if sparse.issparse(places) else places.copy()
    names = columns.names and [columns.names[j] for j in roles.features]
    return Rows(X, ids, labels, names, lines, source, coordinates=places)


def stored_rows(
    X: Matrix,
    ids: Sequence[object] | NDArray[Any],
    labels: NDArray[Any] | None,
    names: list[str] | None,
    source: Source,
    lines: Indices | None = None,
) -> Rows:
    """Check the arrays of a format that fixes the bag and the label, and apply the settings."""
    if (as_list(source.bag) or as_list(source.label)) and "label" not in source.may_lack:
        raise source.error(
            "this format says where the bag and the label are: drop `bag=` and `label=`."
        )
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise source.error(
            f"the features must be a matrix of real numbers, not {X.dtype} of shape {X.shape}."
        )
    for what, values in (("bag ids", ids), ("labels", labels)):
        if values is not None and len(values) != X.shape[0]:
            raise source.error(f"there are {len(values)} {what} for {X.shape[0]} instances.")
    if names is not None and len(names) != X.shape[1]:
        raise source.error(f"there are {len(names)} feature_names for {X.shape[1]} features.")
    lines = np.arange(len(ids)) + 1 if lines is None else lines
    columns, roles = Columns(source, names, X.shape[1]), Roles(list(range(X.shape[1])), [])
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    if any(given is not None for given in (source.features, source.ignore, source.coordinates)):
        roles = columns.select()
        X = X[:, roles.features + roles.axes]
    labels = None if source.label is False else labels
    return checked_rows(X, as_ids(ids, lines, None, source), labels, lines, columns, roles)


def join_rows(chunks: Iterable[Rows], source: Source) -> Rows:
    """Stack chunks. A sparse chunk must be the only one."""
    parts: list[Rows] = []
    for chunk in chunks:
        parts.append(chunk)
        # Short numbers take more room in memory than in the file.
        source.check_memory(sum(part.X.data.nbytes for part in parts) / 2)
    if not parts:
        raise source.error("the file has no rows of data.")
    if len(parts) == 1:
        return parts[0]
    stacked: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("X", "ids", "labels", "lines", "coordinates")
        if getattr(chunk, name) is not None
    }
    metadata = {name: np.concatenate([p.metadata[name] for p in parts]) for name in chunk.metadata}
    return replace(chunk, **stacked, metadata=metadata)


def as_ids(
    values: Sequence[object] | NDArray[Any], lines: Indices, column: Column | None, source: Source
) -> NDArray[np.str_]:
    """Return ids as an array of text, none of which may be empty."""
    raw = values.tolist() if isinstance(values, np.ndarray) else values
    ids = np.array([value if type(value) is str else id_text(value) for value in raw], dtype=str)
    for line in lines[ids == ""][:1]:
        what = "id" if source.samples else "bag id"
        raise source.error(f"the {what} is missing. Give every row its {what}.", line, column)
    return ids


def as_features(X: Matrix, source: Source, lines: Indices, titles: Sequence[Column]) -> Matrix:
    """Return a matrix in float64, or name its first entry that is not finite."""
    X = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, dtype=float)
    is_wrong = np.isinf if source.allow_missing else lambda cells: ~np.isfinite(cells)
    if is_wrong(X.data if sparse.issparse(X) else X).any():
        entries = sparse.coo_array(X)
        at = np.argmax(is_wrong(entries.data))
        cause = (
            "the cell is missing. Fill it in, or remove its row."
            if np.isnan(entries.data[at])
            else f"{entries.data[at]} is not a finite number."
        )
        raise source.error(cause, lines[entries.row[at]], titles[entries.col[at]])
    return X


def dense_if_full(X: Matrix, source: Source) -> Matrix:
    """Make a matrix dense where a sparse layout holds more than half of its entries."""
    if not sparse.issparse(X) or 2 * X.nnz <= X.shape[0] * X.shape[1]:
        return X
    source.check_size(8 * X.shape[0] * X.shape[1])
    return X.toarray()


def gather(rows: Rows, *, instance_labels: bool = False) -> BagData:
    """Sort rows into bags. With `instance_labels`, a bag takes its largest label."""
    index = BagIndex(instance_labels)
    owners = index.number(rows)
    first_rows = np.unique(owners, return_index=True)[1]
    for name, values in rows.metadata.items():
        for row in np.flatnonzero(values != values[first_rows[owners]])[:1]:
            first = first_rows[owners[row]]
            raise rows.source.error(
                f"the bag has {values[row]} here and {values[first]} on "
                f"{rows.source.place(rows.lines[first])}, but `metadata=` is for what holds "
                "throughout a bag. Leave a column that varies out with `ignore=`.",
                rows.lines[row],
                name,
            )
    return BagData(
        sort_into_bags(rows.X, owners),
        index.labels,
        index.ids,
        rows.feature_names,
        rows.credit,
        metadata=metadata_frame(rows, first_rows),
        coordinates=None if rows.coordinates is None else sort_into_bags(rows.coordinates, owners),
    )


def metadata_frame(rows: Rows, chosen: Sequence[int] | Indices) -> pd.DataFrame | None:
    """Return the metadata of some rows as a table, if there is any."""
    if not rows.metadata:
        return None
    import pandas as pd

    return pd.DataFrame({name: values[chosen].tolist() for name, values in rows.metadata.items()})


class BagIndex:
    """Numbers the bags in order of first appearance, and keeps one label for each."""

    def __init__(self, instance_labels: bool) -> None:
        self._instance_labels = instance_labels
        self._classes: set[Any] = set()
        self._numbers: dict[str, int] = {}
        self.labels: NDArray[Any] | None = None

    @property
    def ids(self) -> NDArray[Any]:
        """The bags so far."""
        return np.array(list(self._numbers))

    def number(self, rows: Rows) -> Indices:
        """Return the number of each row's bag."""
        assert rows.ids is not None
        known, numbers, source = len(self._numbers), self._numbers, rows.source
        owners = np.array([numbers.setdefault(name, len(numbers)) for name in rows.ids.tolist()])
        if rows.labels is None or (known and self.labels is None):
            self.labels = None
            return owners
        present, first_rows = np.unique(owners, return_index=True)
        labels = rows.labels[first_rows[present >= known]]
        self.labels = labels if self.labels is None else np.concatenate([self.labels, labels])
        if self._instance_labels:
            self._classes.update(np.unique(rows.labels).tolist())
            if rows.labels.dtype.kind not in "biuf" or len(self._classes) > 2:
                raise source.error(
                    "`instance_labels=True` needs two classes, as numbers or booleans, the larger "
                    f"being the positive one. The labels include {sorted(self._classes)[:5]}."
                )
            np.maximum.at(self.labels, owners, rows.labels)
        elif (conflicts := np.flatnonzero(rows.labels != self.labels[owners])).size:
            row, bag = conflicts[0], owners[conflicts[0]]
            first = source.place(rows.lines[np.argmax(owners == bag)])
            if "label" not in source.may_lack:
                raise source.error(
                    f"bag {str(rows.ids[row])!r} has conflicting labels: {rows.labels[row]} here "
                    f"and {self.labels[bag]} {'before' if bag < known else f'on {first}'}. A bag "
                    "takes one label. If these label the instances, pass `instance_labels=True`.",
                    rows.lines[row],
                )
            self.labels = None
        return owners
