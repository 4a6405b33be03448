"""Checked rows of a file, with their labels and metadata, and their sorting into bags."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from mil_socp.data.bag_data import BagData, sort_into_bags
from mil_socp.data.survival import as_survival, event_flags
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.tables import cells
from mil_socp.io.tables.cells import find_decimal, id_text, to_numbers
from mil_socp.io.tables.columns import Columns, Roles, as_list, listing
from mil_socp.io.tables.files import Table, cells_of
from mil_socp.io.tables.source import STREAM_ADVICE, Column, Source
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Mask, Matrix

_BY_ROW = ("X", "ids", "labels", "lines", "coordinates", "instance_labels")
_MAYBE_MISSING = re.compile(r"[-–—]+|\.|unknown|unk|missing|n\.?d\.?|not applicable", re.IGNORECASE)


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

    def take(self, which: Mask) -> "Rows":
        """Return some of the rows."""
        arrays = {key: own[which] for key in _BY_ROW if (own := getattr(self, key)) is not None}
        return replace(self, **arrays, metadata={k: v[which] for k, v in self.metadata.items()})

    def columns_like(self, model: "Rows") -> Matrix:
        """Return `X` with the columns of another file or chunk, by name where both have names."""
        own, names, other = self.feature_names, model.feature_names, model.source.path.name
        if own and names and own != names:
            if odd := sorted(set(names) ^ set(own)):
                raise self.source.error(f"this and {other} differ in the columns {odd}.")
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


def gather(rows: Rows, *, instance_labels: bool = False) -> BagData:
    """Sort rows into bags. With `instance_labels`, a bag takes its largest label."""
    index = BagIndex(instance_labels)
    owners = index.number(rows)
    first_rows = np.unique(owners, return_index=True)[1]
    columns = Columns(rows.source, list(rows.header), len(rows.header))
    asked = [columns.title(j) for j in columns.locate("metadata")] if rows.header else rows.metadata
    advice = "`metadata=` is for what holds throughout a bag. Leave it out with `ignore=`."
    firsts = {name: values[first_rows[owners]] for name, values in rows.metadata.items()}
    for name in filter(asked.__contains__, firsts):
        _refuse_conflict(rows, firsts[name], name, advice)
    steady = {name: own for name, own in firsts.items() if (own == rows.metadata[name]).all()}
    marks = rows.labels if instance_labels else rows.instance_labels
    return BagData(
        sort_into_bags(rows.X, owners),
        index.labels,
        index.ids,
        rows.feature_names,
        rows.credit,
        metadata=metadata_frame(replace(rows, metadata=steady), first_rows),
        coordinates=None if rows.coordinates is None else sort_into_bags(rows.coordinates, owners),
        instance_labels=None if marks is None else sort_into_bags(marks, owners),
    )


def _refuse_conflict(rows: Rows, firsts: NDArray[Any], column: str | None, advice: str) -> None:
    """Refuse a row whose label, or value in a column, is not that of its bag's first row."""
    values: Any = rows.metadata[column] if column else rows.labels
    for row in np.flatnonzero(values != firsts)[:1]:
        first = rows.lines[rows.names.index(bag := rows.names[row])]
        place = "before" if first == rows.lines[row] else f"on {rows.source.place(first)}"
        both = f"{'values' if column else 'labels'}: {values[row]} here and {firsts[row]} {place}"
        cause = f"bag {bag!r} has conflicting {both}. {advice}"
        raise rows.source.error(cause, rows.lines[row], column)


def metadata_frame(rows: Rows, chosen: Sequence[int] | Indices) -> pd.DataFrame | None:
    """Return the metadata of some rows as a table, if there is any."""
    columns = {name: values[chosen].tolist() for name, values in rows.metadata.items()}
    return pd.DataFrame(columns) if columns else None


class BagIndex:
    """Numbers the bags in order of first appearance, and keeps one label for each."""

    def __init__(self, instance_labels: bool) -> None:
        self._instance_labels = instance_labels
        self._numbers: dict[str, int] = {}
        self.labels: NDArray[Any] | None = None

    @property
    def ids(self) -> NDArray[Any]:
        """The bags so far."""
        return np.array(list(self._numbers))

    def number(self, rows: Rows) -> Indices:
        """Return the number of each row's bag."""
        known, numbers, source = len(self._numbers), self._numbers, rows.source
        codes, names = pd.factorize(np.array(rows.names, object))
        owners = np.array([numbers.setdefault(name, len(numbers)) for name in names])[codes]
        if rows.labels is None or (known and self.labels is None):
            self.labels = None
            return owners
        present, first_rows = np.unique(owners, return_index=True)
        labels = rows.labels[first_rows[present >= known]]
        self.labels = labels if self.labels is None else np.concatenate([self.labels, labels])
        if self._instance_labels:
            classes = np.union1d(self.labels, rows.labels)
            if classes.dtype.kind not in "biuf" or len(classes) > 2:
                raise source.error(
                    "`instance_labels=True` needs two classes, as numbers or booleans, the larger "
                    f"being the positive one. The labels include {classes[:5].tolist()}."
                )
            np.maximum.at(self.labels, owners, rows.labels)
        elif "label" not in source.may_lack:
            advice = "If these label the instances, pass `instance_labels=True`."
            _refuse_conflict(rows, self.labels[owners], None, advice)
        elif (rows.labels != self.labels[owners]).any():
            self.labels = None
        return owners


class Missing(str):
    """Stands for a label that is not there, and says what was found in its place."""


def with_types(rows: Rows, *, as_text: bool = False) -> Rows:
    """Give labels and metadata their natural types. `labelled` settles the missing ones."""
    labels, marks = rows.labels, rows.instance_labels
    if labels is not None and labels.dtype == object:
        labels = None
        with suppress(FileFormatError) if "label" in rows.source.may_lack else nullcontext():
            labels = _labels(rows, np.asarray(rows.labels), as_text)
    metadata = {name: _metadata(rows, values) for name, values in rows.metadata.items()}
    if marks is not None and (marks := _metadata(rows, marks)).dtype == object:
        marks = None
    return replace(rows, labels=labels, metadata=metadata, instance_labels=marks)


def _first_lines(rows: Rows, values: NDArray[Any]) -> tuple[dict[Any, int], dict[Any, Missing]]:
    """Return the line where each value first stands, and apart from those, the missing values."""
    source, present, missing = rows.source, {}, {}
    stated = {cells.id_text(text).casefold() for text in as_list(source.missing)} | {""}

    def is_missing(text: str) -> bool:
        # A format with nulls of its own can mean NA, and our own .npz means all that it says.
        is_meant = source.format == "npz" or (source.is_typed and text == "NA")
        return text.casefold() in stated or (cells.is_missing(text) and not is_meant)

    for line, value in pd.Series(values, rows.lines, object).drop_duplicates().items():
        parts = map(cells.id_text, value if isinstance(value, tuple) else [value])
        if gaps := list(filter(is_missing, parts)):
            missing[value] = Missing(f"{gaps[0]!r} on {source.place(line)}")
        else:
            present[value] = line
    return present, missing


def _metadata(rows: Rows, values: NDArray[Any]) -> NDArray[Any]:
    """Give a column its natural type, unless two values would merge. What is missing is None."""
    line_of, meaning = _first_lines(rows, values)[0], {}
    with suppress(FileFormatError):
        meaning = {} if rows.source.is_typed else cells.natural(line_of, rows.decimal, rows.source)
    if len(set(meaning.values())) < len(line_of):
        meaning = {value: value for value in line_of}
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array([meaning.get(value) for value in distinct.tolist()])[codes]


def _labels(rows: Rows, values: NDArray[Any], as_text: bool) -> NDArray[Any]:
    source, (line_of, missing) = rows.source, _first_lines(rows, values)
    if source.time is not None:
        meaning = _survival(line_of, rows.decimal, source)
    else:
        meaning = {} if as_text or source.is_typed else cells.natural(line_of, rows.decimal, source)
    if not meaning and source.format != "npz":
        _check_classes({k: line for k, line in line_of.items() if isinstance(k, str)}, source)
    codes, distinct = pd.factorize(values)
    meant = [missing.get(value) or meaning.get(value, value) for value in distinct]
    is_final = source.time is None and not missing
    return (np.array(meant) if is_final else np.fromiter(meant, object))[codes]


def _check_classes(line_of: dict[str, int], source: Source) -> None:
    """Refuse text that may not be a class of its own."""
    words = [text for text in line_of if not cells.is_number(text)]
    is_signed = any("+" in text for text in words)
    for text in () if "" in as_list(source.missing) else words:
        is_mark = _MAYBE_MISSING.fullmatch(text) and not (is_signed and text[0] in "-–")
        if is_mark or 4 * len(words) < len(line_of):
            raise source.error(
                f"{text[:40]!r}{'' if is_mark else ', among numbers,'} may be a class or a missing "
                f"label. Correct it, or pass `missing={text!r}` to leave such rows out, or "
                "`missing=''` if it is a class.",
                line_of[text],
            )
    cells.refuse_lookalikes("label", line_of, source)


def _survival(line_of: dict[Any, int], decimal: str, source: Source) -> dict[Any, Any]:
    """Return the event and the time that each pair of cells spells."""
    times = [[cells.id_text(time)] for _, time in line_of]
    decimal = source.decimal or cells.find_decimal((time for (time,) in times), decimal)
    numbers = cells.to_numbers(times, line_of.values(), as_list(source.time), decimal, source)
    meaning = {}
    for (pair, line), (time,) in zip(line_of.items(), numbers, strict=True):
        if time < 0:
            raise source.error(f"the time is {time:g}, but cannot be negative.", line, source.time)
        try:
            meaning[pair] = bool(event_flags(pair[:1], str(source.event))[0]), time
        except InputError as error:
            raise source.error(error.template, line) from None
    return meaning


def labelled(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Leave out the bags or samples whose label is `Missing`, and then say which they were.

    Rows to be scored are never left out: one missing label then means that there are none.
    """
    kept, lost = set[str](), dict[str, Missing]()
    for rows in chunks:
        source, y, gaps = rows.source, rows.labels, np.zeros(len(rows.lines), bool)
        if y is not None and y.dtype == object:
            gaps = np.array([type(label) is Missing for label in y])
        if y is None or (gaps.any() and (source.may_lack or (gaps.all() and not kept))):
            yield replace(rows, labels=None)
            continue
        ids = np.arange(len(y)).astype(str) if rows.ids is None else rows.ids
        lost |= zip(ids[gaps].tolist(), y[gaps], strict=True)
        kept.update(compress(rows.names or ids, (~gaps).tolist()))
        for name in () if source.samples else kept & lost.keys():
            line = rows.lines[np.argmax((ids == name) * (1 + gaps))]
            raise source.error(f"the label is missing in only some rows of bag {name!r}.", line)
        if y.dtype != object:
            yield rows
        elif not gaps.all():
            y = np.array(y[~gaps].tolist())
            rows = replace(rows, ids=ids).take(~gaps) if gaps.any() else rows
            yield replace(rows, labels=y if source.time is None else as_survival(*y.T))
    if lost:
        what = "label" if source.time is None else "time or event"
        marks = ", ".join(list(dict.fromkeys(lost.values()))[:5])
        report_left_out(source, list(lost), len(kept), f"no {what} ({marks})")


def report_left_out(source: Source, names: list[str], kept: int, lack: str) -> None:
    """Count and name the bags or samples that are left out, and refuse if they are the most."""
    unit = "samples" if source.samples else "bags"
    text = f"{len(names)} of {len(names) + kept} {unit} have {lack}: {listing(names)}."
    if len(names) > kept:
        raise source.error(f"{text} Under half would remain. If that is meant, remove the others.")
    source.remark(f"{text} They are left out.")
