"""Several tables of the same samples, one for each view, joined on their ids."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.formats.sheets import read_sheet
from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Column, FilePath, Source
from mil_socp.kernels.views import join_views
from mil_socp.support.memory import require_memory


def read_views(
    paths: Sequence[FilePath] | Mapping[str, FilePath],
    *,
    id: Column | None = None,
    labels: Any = None,
    names: Mapping[str, Sequence[str]] | None = None,
    **settings: Any,
) -> tuple[Rows, dict[str, list[str]]]:
    """Return one table of every sample, and each view's columns in it, named "view:column".

    A sample that a file lacks, or whose row there is empty, has NaN for that view.

    Parameters
    ----------
    paths : sequence of paths, or dict from view to path
        A view is otherwise named after its file.
    id : str or int, optional
        The column that names the samples.
    labels : path or DataFrame, optional
        A sheet of the samples' labels and metadata, where the views do not hold them.
    names : dict, optional
        The second result for the files that a model was fitted on. It fixes the columns and their
        order, and a view that has no file is missing for every sample.
    **settings
        As for `read_bags`. The columns `label`, `metadata` and `ignore` need be in only one file.
    """
    import pandas as pd

    settings |= {"bag": id, "samples": True, "allow_missing": True}
    own = settings if labels is None else settings | {"label": False, "metadata": None}
    views = {}
    for view, path in _named(paths, names).items():
        chosen = {"features": own_columns(view, names[view])} if names else {}
        views[view] = _read_view(Source.at(path, view=True, **own | chosen))
    first, *others = files = list(views.values())
    header = {name.casefold() for rows in files for name in rows.header}
    for key in sorted({"label", "metadata", "ignore"}.difference(first.source.may_lack)):
        for name in as_list(own.get(key)):
            if isinstance(name, str) and name.strip().casefold() not in header:
                raise FileFormatError(f"None of the files has a column named {name!r}.")
    ids = list(dict.fromkeys(name for rows in files for name in _ids(rows)))
    if labels is not None:
        files.append(read_sheet(labels, set(ids).__contains__, settings, ids))
    _check_ids(files, ids)
    titles = {view: list(own) for view, own in (names or {}).items()} or {
        view: [f"{view}:{n}" for n in r.feature_names or (f"#{j}" for j in range(r.X.shape[1]))]
        for view, r in views.items()
    }
    frames = {view: pd.DataFrame(np.nan, ids, own) for view, own in titles.items()}
    for view, rows in views.items():
        if (width := rows.X.shape[1]) != len(titles[view]):
            cause = f"there are {width} features, but the view had {len(titles[view])}."
            raise rows.source.error(cause)
        frames[view] = pd.DataFrame(rows.X, rows.ids, titles[view])
    columns = [title for own in titles.values() for title in own]
    require_memory(16 * len(ids) * len(columns), "Joining the views", "Give fewer columns.")
    y = _merged(files, ids, None)
    lacking = [name for name, label in zip(ids, y.tolist(), strict=True) if label is None]
    if 0 < len(lacking) < len(ids) and "label" not in first.source.may_lack:
        raise FileFormatError(
            f"There is no label for {listing(lacking)}: the files that hold labels lack these ids."
        )
    X = np.array(join_views(frames, ids=ids), order="C")
    roles = dict(set(first.roles.items()).intersection(*(rows.roles.items() for rows in others)))
    metadata = {key: _merged(files, ids, key) for rows in files for key in rows.metadata}
    lines, labels = np.arange(len(ids)) + 1, None if lacking else y
    joined = Rows(X, np.array(ids), labels, columns, lines, first.source, roles, metadata=metadata)
    return joined, titles


def own_columns(view: str, titles: Sequence[str]) -> list[Column] | None:
    """Return a view's columns as its file names them, or None if it does not."""
    names: list[Column] = [title.removeprefix(f"{view}:") for title in titles]
    return None if names[0] == "#0" else names


def _named(paths: Any, known: Collection[str] | None) -> dict[str, FilePath]:
    if isinstance(paths, str | os.PathLike) or not len(paths):
        raise InputError("The views must be a list of files, or a dict from view to file.")
    files = dict(paths) if isinstance(paths, Mapping) else {Path(p).stem: p for p in paths}
    if len(files) < len(paths):
        raise InputError("Two files would be one view. Give each its own name.")
    if known is not None and (odd := [view for view in files if view not in known]):
        raise InputError(
            f"The model has no view named {listing(odd)}: its views are {listing(list(known))}. "
            "A view is named after its file, or by VIEW=FILE."
        )
    return files


def _read_view(source: Source) -> Rows:
    rows = read_rows(source)
    if rows.ids is None:
        raise source.error(
            "views are joined on their samples' ids, and no column holds those. Name it with `id=`."
        )
    # Gaps at the end of a row may pad a time series.
    gaps = np.isnan(rows.X)
    for at in np.flatnonzero((gaps[:, :-1] & ~gaps[:, 1:]).any(axis=1))[:1]:
        j = int(gaps[at].argmax())
        raise source.error(
            "the cell is missing, but others in its row are not. Only a row that is empty "
            "throughout is a missing view: fill the gap, as scikit-learn's SimpleImputer would.",
            rows.lines[at],
            rows.feature_names[j] if rows.feature_names else j,
        )
    return rows


def _ids(rows: Rows) -> list[str]:
    return np.asarray(rows.ids).tolist()


def _check_ids(files: list[Rows], ids: list[str]) -> None:
    """Refuse ids that repeat or nearly match, and remark on samples that a view lacks."""
    spellings: dict[str, tuple[str, Source, Collection[str]]] = {}
    counts = Counter(name for rows in files for name in set(_ids(rows)))
    for rows in files:
        source, lines = rows.source, dict[str, int]()
        for name, line in zip(_ids(rows), rows.lines.tolist(), strict=True):
            if (first := lines.setdefault(name, line)) != line:
                cause = f"the id {name!r} is on {source.place(first)} too. Keep one row."
                raise source.error(cause, line)
        for name, line in lines.items():
            # Spreadsheets and R change an id's letter case, punctuation and leading zeros.
            key = re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\W_]+", " ", name.casefold())).strip()
            other, where, its_ids = spellings.setdefault(key, (name, source, lines))
            if other not in lines and name not in its_ids:
                cause = f"the id {name!r} does not match {other!r} in {where.path}."
                raise source.error(f"{cause} Spell each sample's id one way.", line)
    for rows, unlike in zip(files, files[1:2] + files[:-1], strict=False):
        if all(counts[name] == 1 for name in _ids(rows)):
            raise rows.source.error(
                f"its ids, such as {listing(_ids(rows)[:3])}, match none in the other files: "
                f"{unlike.source.path} has {listing(_ids(unlike)[:3])}."
            )
    for rows in files:
        own = dict.fromkeys(_ids(rows))
        if lost := sorted(own.keys() - ids):
            raise rows.source.error(f"no view has the samples {listing(lost)}.")
        if rows.source.view and (absent := [name for name in ids if name not in own]):
            rows.source.remark(
                f"this view is missing for {len(absent)} of {len(ids)} samples: {listing(absent)}."
            )


def _merged(files: list[Rows], ids: list[str], column: str | None) -> NDArray[Any]:
    """Return each sample's value in a column, or its label, from whichever files have one."""
    found: dict[str, tuple[Any, Source]] = {}
    for rows in files:
        if (values := rows.labels if column is None else rows.metadata.get(column)) is None:
            continue
        for name, value, line in zip(_ids(rows), values.tolist(), rows.lines, strict=True):
            if value is not None and found.setdefault(name, (value, rows.source))[0] != value:
                other, where = found[name]
                cause = f"sample {name!r} has {value!r} here and {other!r} in {where.path}."
                raise rows.source.error(cause, line, column)
    return np.array([found[name][0] if name in found else None for name in ids])
