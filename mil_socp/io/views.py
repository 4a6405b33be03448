"""Several tables of the same samples, one for each view, joined on their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from mil_socp.exceptions import InputError
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.formats.sheets import Sheets, read_sheets
from mil_socp.io.tables.cells import loosely
from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.gathering import check_named, merged, metadata_of
from mil_socp.io.tables.labels import labelled
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Column, FilePath, Source
from mil_socp.kernels.views import join_views, read_separate_views
from mil_socp.support.resources import require_memory


def read_views(
    paths: Mapping[str, FilePath],
    *,
    id: Column | None = None,
    labels: Sheets | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
    padded: bool = False,
    **settings: Any,
) -> tuple[Rows, dict[str, list[str]]]:
    """Return one table of every sample, and each view's columns in it, named "view:column".

    A sample that a file lacks, or whose row there is empty, has NaN for that view.

    Parameters
    ----------
    paths : dict from view to path
    id : str or int, optional
        The column that names the samples.
    labels : path or DataFrame, or a list of them, optional
        Sheets of the samples' labels and metadata, where the views do not hold them.
    names : dict, optional
        The second result for the files that a model was fitted on. It fixes the columns and their
        order, and a view that has no file is missing for every sample.
    padded : bool
        Whether a row may end in empty cells, as a short time series does.
    **settings
        As for `read_bags`. The columns that they name need be in only one file.
    """
    settings |= {"bag": id, "samples": True, "allow_missing": True, "view": True}
    own = dict(settings)
    if labels is not None:
        # A position is one of the sheet's, and a name may be in any file.
        own["metadata"] = [name for name in as_list(own.get("metadata")) if isinstance(name, str)]
        if not isinstance(own.get("time") or own.get("label"), str):
            own |= {"label": False, "time": None, "event": None}
    views = {}
    for view, path in paths.items():
        if names and view not in names:
            cause = f"The model has no view named {view!r}: its views are {listing(list(names))}"
            raise InputError(f"{cause}. A view is named after its file, or by VIEW=FILE.")
        chosen: dict[str, Any] = {"features": own_columns(view, names[view])} if names else {}
        views[view] = read_rows(Source.at(path, **own | chosen))
    files = list(views.values())
    ids = list(dict.fromkeys(name for rows in files for name in rows.names))
    _check_views(files, ids, padded)
    if labels is not None:
        files.append(sheet := read_sheets(labels, ids, settings))
        label = sheet.roles.get("label")
        for rows in (rows for rows in views.values() if label in (rows.feature_names or ())):
            raise rows.source.error("this is the sheet's label. Pass `label=`.", column=label)
    check_named(files[::-1], "label", "time", "event", "metadata", "ignore")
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
    X = np.array(join_views(frames, ids=ids), order="C")
    known = replace(
        merged(files, ids), X=X, feature_names=columns, metadata=metadata_of(files, ids)
    )
    (joined,) = labelled([known])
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


def _check_views(files: list[Rows], ids: list[str], padded: bool) -> None:
    """Refuse gaps, and ids that repeat or do not match. Remark on samples that a view lacks."""
    for rows in (rows for rows in files if rows.ids is None):
        raise rows.source.error("no column holds the ids that join the views. Name it with `id=`.")
    for rows in sorted(files, key=lambda rows: set(ids).isdisjoint(rows.header)):
        source, own = rows.source, set(rows.names)
        others = [name for other in files if other is not rows for name in other.names]
        if others and own.isdisjoint(others):
            cause = f"its ids, such as {listing(rows.names[:3])}, match none in the other files"
            hint = f"which have {listing(others[:3])}"
            if not set(others).isdisjoint(rows.header):
                hint = "but its header does. Transpose whichever file has its samples in columns"
            raise source.error(f"{cause}, {hint}.")
        source.refuse_repeats("the id", rows.names, rows.lines)
        unmatched = {loosely(name): name for name in set(others) - own}
        for name, line in zip(rows.names, rows.lines, strict=True):
            if other := unmatched.get(loosely(name)):
                cause = f"the id {name!r} does not match {other!r} in another file."
                raise source.error(f"{cause} Spell each sample's id one way.", line)
        gaps = np.isnan(rows.X)
        is_padded = padded & (gaps[:, :-1] <= gaps[:, 1:]).all(axis=1)
        for at in np.flatnonzero(gaps.any(axis=1) & ~gaps.all(axis=1) & ~is_padded)[:1]:
            cause = "the cell is missing, and only a whole row can be a missing view. Impute it."
            title = (rows.feature_names or range(gaps.shape[1]))[gaps[at].argmax()]
            raise source.error(cause, rows.lines[at], title)
        if absent := [name for name in ids if name not in own]:
            count = f"{len(absent)} of {len(ids)} samples"
            source.remark(f"this view is missing for {count}: {listing(absent)}.")
