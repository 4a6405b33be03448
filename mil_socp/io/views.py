"""Several tables of the same samples, one for each view, joined on their ids."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.formats.sheets import read_sheet
from mil_socp.io.tables.cells import loosely
from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Column, FilePath, Source
from mil_socp.kernels.views import join_views, read_separate_views
from mil_socp.support.memory import require_memory


def read_views(
    paths: Mapping[str, FilePath],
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
    paths : dict from view to path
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
    settings |= {"bag": id, "samples": True, "allow_missing": True}
    own = settings if labels is None else settings | {"label": False, "metadata": None}
    views = {}
    for view, path in paths.items():
        if names and view not in names:
            raise InputError(
                f"The model has no view named {view!r}: its views are {listing(list(names))}. "
                "A view is named after its file, or by VIEW=FILE."
            )
        chosen = {"features": own_columns(view, names[view])} if names else {}
        views[view] = _read_view(Source.at(path, view=True, **own | chosen))
    first, *others = files = list(views.values())
    header = {name.casefold() for rows in files for name in rows.header}
    for key in sorted({"label", "metadata", "ignore"}.difference(first.source.may_lack)):
        for name in as_list(own.get(key)):
            if isinstance(name, str) and name.strip().casefold() not in header:
                raise FileFormatError(f"None of the files has a column named {name!r}.")
    ids = list(dict.fromkeys(name for rows in files for name in rows.names))
    if labels is not None:
        files.append(read_sheet(labels, set(ids).__contains__, settings, ids))
    _check_ids(files, ids)
    titles = {view: list(own) for view, own in (names or {}).items()} or {
        view: [f"{view}:{n}" for n in r.feature_names or (f"#{j}" for j in range(r.X.shape[1]))]
        for view, r in views.items()
    }
    columns = [title for own in titles.values() for title in own]
    require_memory(16 * len(ids) * len(columns), "Joining the views", "Give fewer columns.")
    frames = {view: pd.DataFrame(np.nan, ids, own) for view, own in titles.items()}
    for view, rows in views.items():
        if (width := rows.X.shape[1]) != (wanted := len(titles[view])):
            raise rows.source.error(f"there are {width} features, but the view had {wanted}.")
        frames[view] = pd.DataFrame(rows.X, rows.ids, titles[view])
    y = _merged(files, ids, None)
    lacking = [name for name, label in zip(ids, y.tolist(), strict=True) if label is None]
    if 0 < len(lacking) < len(ids) and "label" not in first.source.may_lack:
        raise FileFormatError(f"There is no label for {listing(lacking)} in any file.")
    X = np.array(join_views(frames, ids=ids), order="C")
    roles = dict(set(first.roles.items()).intersection(*(rows.roles.items() for rows in others)))
    metadata = {key: _merged(files, ids, key) for rows in files for key in rows.metadata}
    lines, labels = np.arange(len(ids)) + 1, None if lacking else y
    joined = Rows(X, np.array(ids), labels, columns, lines, first.source, roles, metadata=metadata)
    return joined, titles


class ViewTable(TransformerMixin, BaseEstimator):
    """Set views side by side in the order of `views`, since a scaler goes by position alone.

    `views` is the second result of `read_views`. A plain table passes through.
    """

    def __init__(self, views: dict[str, list[str]]) -> None:
        self.views = views

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn nothing."""
        return self

    def transform(self, X: Any) -> Any:
        """Return one table, from a dict of tables or from what `join_views` gave."""
        if (given := read_separate_views(X)) is None:
            return X
        columns = {
            view: own_columns(view, titles) or [f"x{j}" for j in range(len(titles))]
            for view, titles in self.views.items()
        }
        titles = [title for own in self.views.values() for title in own]
        return pd.DataFrame(given.table(columns), given.ids, titles)


def own_columns(view: str, titles: Sequence[str]) -> list[Column] | None:
    """Return a view's columns as its file names them, or None if it does not."""
    names: list[Column] = [title.removeprefix(f"{view}:") for title in titles]
    return None if names[0] == "#0" else names


def _read_view(source: Source) -> Rows:
    if (rows := read_rows(source)).ids is None:
        raise source.error("no column holds the ids that join the views. Name it with `id=`.")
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


def _check_ids(files: list[Rows], ids: list[str]) -> None:
    """Refuse ids that repeat or do not match, and remark on samples that a view lacks."""
    for rows in files:
        source, own = rows.source, set(rows.names)
        source.refuse_repeats("the id", rows.names, rows.lines)
        others = [name for other in files if other is not rows for name in other.names]
        if others and own.isdisjoint(others):
            cause = f"its ids, such as {listing(rows.names[:3])}, match none in the other files"
            raise source.error(f"{cause}, which have {listing(others[:3])}.")
        unmatched = {loosely(name): name for name in set(others) - own}
        for name, line in zip(rows.names, rows.lines, strict=True):
            if other := unmatched.get(loosely(name)):
                cause = f"the id {name!r} does not match {other!r} in another file."
                raise source.error(f"{cause} Spell each sample's id one way.", line)
        if lost := sorted(own.difference(ids)):
            raise source.error(f"no view has the samples {listing(lost)}.")
        if source.view and (absent := [name for name in ids if name not in own]):
            count = f"{len(absent)} of {len(ids)} samples"
            source.remark(f"this view is missing for {count}: {listing(absent)}.")


def _merged(files: list[Rows], ids: list[str], column: str | None) -> NDArray[Any]:
    """Return each sample's value in a column, or its label, from whichever files have one."""
    found: dict[str, tuple[Any, Source]] = {}
    for rows in files:
        if (values := rows.labels if column is None else rows.metadata.get(column)) is None:
            continue
        for name, value, line in zip(rows.names, values.tolist(), rows.lines, strict=True):
            if value is not None and found.setdefault(name, (value, rows.source))[0] != value:
                other, where = found[name]
                cause = f"sample {name!r} has {value!r} here and {other!r} in {where.path}."
                raise rows.source.error(cause, line, column)
    return np.array([found[name][0] if name in found else None for name in ids])
