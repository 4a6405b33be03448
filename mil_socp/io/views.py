"""Several tables of the same samples, one for each view, joined on their ids."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.formats.sheets import Sheet, read_sheet
from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Column, FilePath, Source
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array


def read_views(
    paths: Sequence[FilePath] | Mapping[str, FilePath],
    *,
    id: Column | None = None,
    label: Column | None = None,
    labels: Any = None,
    metadata: Column | Sequence[Column] | None = None,
    ignore: Column | Sequence[Column] | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
    **settings: Any,
) -> tuple[Rows, dict[str, list[str]]]:
    """Return one table of every sample, and each view's columns in it, named "view:column".

    A sample that a file lacks, or whose row there is empty, has NaN for that view.

    Parameters
    ----------
    paths : sequence of paths, or dict from view to path
        A view is otherwise named after its file.
    id, label, metadata, ignore
        Columns, of which all but the first may be in only some of the files.
    labels : path or DataFrame, optional
        A sheet of the samples' labels and metadata, where the views do not hold them.
    names : dict, optional
        The second result for the files that a model was fitted on. It fixes the columns and their
        order, and a view that has no file is missing for every sample.
    **settings
        As for `read_bags`.
    """
    files = _named(paths, names)
    optional: dict[str, Any] = {"label": label, "metadata": metadata, "ignore": ignore}
    if labels is not None:
        optional |= {"label": False, "metadata": None}
    views, lacked = {}, Counter[Any]()
    for view, path in files.items():
        source = Source.at(path, bag=id, samples=True, allow_missing=True, **settings)
        if names:
            source = replace(source, features=own_columns(view, names[view]))
        views[view] = _whole_rows(_read_view(source, optional, lacked))
    for column in (column for column, count in lacked.items() if count == len(views)):
        raise FileFormatError(f"None of the files has a column named {column!r}.")
    sheets = [Sheet(r.source, _ids(r), r.labels, r.metadata, r.lines) for r in views.values()]
    ids = list(dict.fromkeys(name for sheet in sheets for name in sheet.ids))
    places = {name: at for at, name in enumerate(ids)}
    if labels is not None:
        own = settings | {"bag": id, "label": label, "metadata": metadata}
        sheets.append(read_sheet(labels, places.__contains__, own, "id", ids))
    _check_ids(sheets, places, len(views))
    titles = {view: _titles(view, rows) for view, rows in views.items()}
    titles = {view: list(own) for view, own in (names or titles).items()}
    first, *others = views.values()
    joined = Rows(
        _side_by_side(views, titles, places),
        np.array(ids),
        _labels(sheets, ids),
        [title for own in titles.values() for title in own],
        np.arange(len(ids)) + 1,
        first.source,
        dict(set(first.roles.items()).intersection(*(rows.roles.items() for rows in others))),
        metadata={key: _merged(sheets, ids, key) for sheet in sheets for key in sheet.metadata},
    )
    return joined, titles


def _side_by_side(
    views: dict[str, Rows], titles: dict[str, list[str]], places: dict[str, int]
) -> Array:
    ends = np.cumsum([len(own) for own in titles.values()])
    require_memory(8 * len(places) * ends[-1], "Joining the views", "Give fewer columns.")
    X = np.full((len(places), ends[-1]), np.nan)
    for view, block in zip(titles, np.split(X, ends[:-1], axis=1), strict=True):
        if view in views:
            if (width := views[view].X.shape[1]) != block.shape[1]:
                raise views[view].source.error(
                    f"there are {width} features, but the view had {block.shape[1]}."
                )
            block[[places[name] for name in _ids(views[view])]] = views[view].X
    return X


def _named(paths: Any, known: Iterable[str] | None) -> dict[str, FilePath]:
    if isinstance(paths, str | os.PathLike) or not len(paths):
        raise InputError("The views must be a list of files, or a dict from view to file.")
    pairs = (
        list(paths.items()) if isinstance(paths, Mapping) else [(Path(p).stem, p) for p in paths]
    )
    view, count = Counter(view for view, _ in pairs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} files would each be the view {view!r}. Give each its own name.")
    if known is not None and (odd := [view for view, _ in pairs if view not in known]):
        raise InputError(
            f"The model has no view named {listing(odd)}: its views are {listing(list(known))}. "
            "A view is named after its file, or by VIEW=FILE."
        )
    return dict(pairs)


def _read_view(source: Source, optional: dict[str, Any], lacked: Counter[Any]) -> Rows:
    """Read a file with those of the `optional` columns that it has, and count the others."""
    try:
        return read_rows(replace(source, **optional))
    except FileFormatError as error:
        if error.cause != "no_such_column" or error.setting not in optional:
            raise
        lacked[error.value] += 1
        left = [column for column in as_list(optional[error.setting]) if column != error.value]
        fewer = {error.setting: False if error.setting == "label" else left}
    return _read_view(source, optional | fewer, lacked)


def _whole_rows(rows: Rows) -> Rows:
    """Refuse a gap within a row, while its line is known. One at the end may pad a time series."""
    gaps = np.isnan(rows.X)
    for at in np.flatnonzero((gaps[:, :-1] & ~gaps[:, 1:]).any(axis=1))[:1]:
        j = int(gaps[at].argmax())
        raise rows.source.error(
            "the cell is missing, but others in its row are not. Only a row that is empty "
            "throughout is a missing view: fill the gap, as scikit-learn's SimpleImputer would.",
            rows.lines[at],
            rows.feature_names[j] if rows.feature_names else j,
        )
    return rows


def _ids(rows: Rows) -> list[str]:
    if rows.ids is None:
        raise rows.source.error(
            "views are joined on their samples' ids, and no column holds those. Name it with `id=`."
        )
    return list(rows.ids.tolist())


def _titles(view: str, rows: Rows) -> list[str]:
    return [
        f"{view}:{name}" for name in rows.feature_names or (f"#{j}" for j in range(rows.X.shape[1]))
    ]


def own_columns(view: str, titles: Sequence[str]) -> list[Column] | None:
    """Undo `_titles`. Columns that have no names are taken as they come."""
    names: list[Column] = [title.removeprefix(f"{view}:") for title in titles]
    return None if names[0] == "#0" else names


def _check_ids(sheets: list[Sheet], places: dict[str, int], n_views: int) -> None:
    """Refuse ids that repeat or nearly match, and remark on samples that a view lacks."""
    spellings: dict[str, tuple[str, Sheet]] = {}
    counts = Counter(name for sheet in sheets for name in set(sheet.ids))
    for sheet in sheets:
        lines: dict[str, int] = {}
        for name, line in zip(sheet.ids, sheet.lines.tolist(), strict=True):
            if lines.setdefault(name, line) != line:
                first = sheet.source.place(lines[name])
                raise sheet.source.error(f"the id {name!r} is on {first} too. Keep one row.", line)
        for name, line in lines.items():
            other, where = spellings.setdefault(_likeness(name), (name, sheet))
            if other not in lines and name not in where.ids:
                raise sheet.source.error(
                    f"the id {name!r} does not match {other!r} in {where.source.path}. Spell each "
                    "sample's id one way.",
                    line,
                )
    for index, sheet in enumerate(sheets):
        if len(sheets) > 1 and all(counts[name] == 1 for name in sheet.ids):
            unlike = sheets[1 if index == 0 else 0]
            raise sheet.source.error(
                f"its ids, such as {listing(sheet.ids[:3])}, match none in the other files: "
                f"{unlike.source.path} has {listing(unlike.ids[:3])}."
            )
    for sheet in sheets[n_views:]:
        if lost := [name for name in sheet.ids if name not in places]:
            raise sheet.source.error(f"no view has the samples {listing(lost)}.")
    for sheet in sheets[:n_views]:
        if absent := sorted(places.keys() - set(sheet.ids), key=places.__getitem__):
            sheet.source.remark(
                f"this view is missing for {len(absent)} of {len(places)} samples: "
                f"{listing(absent)}."
            )


def _likeness(name: str) -> str:
    """Drop what spreadsheets and R change in an id: case, punctuation and leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\W_]+", " ", name.casefold())).strip()


def _merged(sheets: list[Sheet], ids: list[str], column: str | None) -> NDArray[Any]:
    """Return each sample's value in a column, or its label, from whichever files have one."""
    found: dict[str, tuple[Any, Sheet]] = {}
    for sheet in sheets:
        values = sheet.labels if column is None else sheet.metadata.get(column)
        if values is None:
            continue
        for name, value, line in zip(sheet.ids, values.tolist(), sheet.lines, strict=True):
            if value is not None and (first := found.setdefault(name, (value, sheet)))[0] != value:
                raise sheet.source.error(
                    f"sample {name!r} has {value!r} here and {first[0]!r} in "
                    f"{first[1].source.path}.",
                    line,
                    column,
                )
    return np.array([found[name][0] if name in found else None for name in ids])


def _labels(sheets: list[Sheet], ids: list[str]) -> NDArray[Any] | None:
    labels = _merged(sheets, ids, None)
    lacking = [name for name, label in zip(ids, labels.tolist(), strict=True) if label is None]
    if 0 < len(lacking) < len(ids):
        raise FileFormatError(
            f"There is no label for {listing(lacking)}: the files that hold labels lack these ids."
        )
    return None if lacking else labels
