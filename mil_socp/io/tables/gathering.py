"""From rows to bags or samples, each with one label and one value of each kind of metadata."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mil_socp.data.bag_data import BagData, sort_into_bags
from mil_socp.exceptions import ReadingWarning, warn_caller
from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.labels import Missing
from mil_socp.io.tables.rows import Rows
from mil_socp.support.types import Indices


def gather(rows: Rows, *, instance_labels: bool = False) -> BagData:
    """Sort rows into bags. With `instance_labels`, a bag takes its largest label."""
    index = BagIndex(instance_labels)
    owners = index.number(rows)
    marks = rows.labels if instance_labels else rows.instance_labels
    return BagData(
        sort_into_bags(rows.X, owners),
        index.labels,
        index.ids,
        rows.feature_names,
        rows.credit,
        metadata=as_frame(metadata_of([rows], index.ids.tolist())),
        coordinates=None if rows.coordinates is None else sort_into_bags(rows.coordinates, owners),
        instance_labels=None if marks is None else sort_into_bags(marks, owners),
    )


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
        elif (conflicts := np.flatnonzero(rows.labels != self.labels[owners])).size:
            if "label" not in source.may_lack:
                row, first = conflicts[0], rows.names.index(rows.names[conflicts[0]])
                place = "before" if first == row else f"on {source.place(rows.lines[first])}"
                both = f"{rows.labels.item(row)!r} here and {self.labels.item(owners[row])!r}"
                cause = f"bag {rows.names[row]!r} has conflicting labels: {both} {place}"
                advice = "If these label the instances, pass `instance_labels=True`."
                raise source.error(f"{cause}. {advice}", rows.lines[row])
            self.labels = None
        return owners


def merged(files: list[Rows], ids: list[str]) -> Rows:
    """Return each id's label, from whichever files have one, as rows with no features."""
    having = [rows for rows in files if rows.labels is not None]
    found, _ = _first_values(having, None, must_agree=True)
    y = np.fromiter((found.get(name, Missing("no row")) for name in ids), object)
    X, lines = np.empty((len(ids), 0)), np.arange(len(ids)) + 1
    return Rows(X, np.array(ids), y if having else None, None, lines, files[-1].source)


def metadata_of(files: list[Rows], ids: list[str]) -> dict[str, NDArray[Any]]:
    """Return the columns that have one value for each id, which some of its rows may leave blank.

    One that varies for most ids describes instances, and is dropped. One that varies for a few is
    left blank for them, so that a slip in a patient's name does not lose the column.
    """
    kept = {}
    for column in dict.fromkeys(column for rows in files for column in rows.metadata):
        having = [rows for rows in files if column in rows.metadata]
        is_asked = any(column in rows.asked for rows in having)
        found, mixed = _first_values(having, column, must_agree=is_asked)
        if 2 * len(mixed) < len(ids):
            kept[column] = np.fromiter(map((found | mixed).get, ids), object)
        if mixed and column in kept:
            cause = f"The rows of {listing(list(mixed))} differ in the column {column!r}"
            warn_caller(f"{cause}, so it counts as missing there.", ReadingWarning)
    return kept


def as_frame(metadata: dict[str, NDArray[Any]]) -> pd.DataFrame | None:
    """Return metadata as a table, if there is any."""
    return pd.DataFrame({key: own.tolist() for key, own in metadata.items()}) if metadata else None


def _first_values(
    files: list[Rows], column: str | None, *, must_agree: bool
) -> tuple[dict[str, Any], dict[str, None]]:
    """Return each id's first value in a column, or its label, and the ids with two in one file."""
    found, places, mixed = dict[str, Any](), {}, dict[str, None]()
    for rows in files:
        ids = np.asarray(rows.ids)
        values = np.asarray(rows.labels) if column is None else rows.metadata[column]
        is_new = np.append(True, (ids[1:] != ids[:-1]) | (values[1:] != values[:-1]))
        news = (own[is_new].tolist() for own in (rows.lines, ids, values))
        for line, name, value in zip(*news, strict=True):
            if isinstance(first := found.get(name), Missing | None):
                found[name], places[name] = value, (rows.source, line)
            elif value != first and not isinstance(value, Missing | None):
                other, at = places[name]
                if must_agree:
                    both = f"{value!r} here and {first!r} on {other.place(at)} of {other.path.name}"
                    cause = f"{name!r} has conflicting {'values' if column else 'labels'}: {both}."
                    raise rows.source.error(cause, line, column)
                if other is rows.source:
                    mixed[name] = None
    return found, mixed


def check_named(files: list[Rows], *settings: str) -> None:
    """Refuse a column that one of these settings names, and that none of the files has."""
    source, header = files[0].source, [*dict.fromkeys(name for r in files for name in r.header)]
    for key in (key for key in settings if key not in source.may_lack):
        for name in as_list(getattr(source, key)):
            if isinstance(name, str) and name.strip().casefold() not in map(str.casefold, header):
                cause = f"no column is named {name!r}{' in any file' * (len(files) > 1)}"
                raise source.error(f"{cause}. There are {listing(header) or 'only features'}.")
