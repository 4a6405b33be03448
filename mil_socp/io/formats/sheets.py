"""A sheet with one row for each bag or sample: its id, its label, and whatever else is known."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mil_socp.exceptions import InputError
from mil_socp.io.formats.readers import with_types
from mil_socp.io.tables.cells import id_text, tidy
from mil_socp.io.tables.columns import ID_NAMES, LABEL_NAMES, Roles, listing, simplify
from mil_socp.io.tables.files import Table, cells_of, open_table, typed_table
from mil_socp.io.tables.header import Known
from mil_socp.io.tables.rows import Rows, frame_rows
from mil_socp.io.tables.source import TABLE_FORMATS, Source


def read_sheet(
    sheet: Any, is_known: Known, settings: Mapping[str, Any], examples: Sequence[str]
) -> Rows:
    """Read a file, a DataFrame, or a mapping from id to label, as rows with no features.

    A sheet may hold no number at all, so its header and its column of ids are found from the ids
    that `is_known` accepts. `examples` are ids for a message to show.
    """
    table = _open(sheet, is_known, settings)
    source, frame = table.source, table.whole()
    (key,) = table.locate("bag") or [_id_column(table, frame, is_known, examples)]
    wanted, labels = table.locate("metadata"), table.locate("label")
    others = [j for j in range(table.width) if j != key and (not table.names or table.names[j])]
    if source.label is None:
        free = [j for j in others if j not in wanted]
        labels = [j for j in free if simplify(str(table.title(j))) in LABEL_NAMES | {"y"}] or free
    if (label := table.only(labels, "label", ", or pass `label=False`")) == key:
        raise source.error("one column cannot be both the id and the label.")
    if source.metadata is None:
        wanted = [j for j in others if j != label]
    return with_types(frame_rows(frame, table, Roles([], [], key, label, wanted), table.decimal))


def _open(sheet: Any, is_known: Known, settings: Mapping[str, Any]) -> Table:
    own: dict[str, Any] = {**settings, "format": None}
    if isinstance(sheet, str | os.PathLike):
        if (source := Source.at(sheet, **own)).format not in TABLE_FORMATS:
            raise source.error("a sheet of labels must be CSV, TSV, xlsx or Parquet.")
        return open_table(source, is_known, ID_NAMES)

    if isinstance(sheet, Mapping | pd.Series):
        sheet = pd.DataFrame(list(sheet.items()), columns=["bag", "label"])
    if not isinstance(sheet, pd.DataFrame) or sheet.empty:
        raise InputError(f"`labels` must be a path, or a DataFrame or dict of rows: {sheet!r:.60}.")
    is_counted = sheet.index.name is None and sheet.index.dtype.kind in "iu"
    frame = sheet if is_counted or sheet.index.name in sheet.columns else sheet.reset_index()
    source = Source(path=Path("labels"), **own | dict[str, Any](format="parquet"))
    return typed_table(frame, list(map(str, frame.columns)), source)


def _id_column(table: Table, frame: pd.DataFrame, is_known: Known, examples: Sequence[str]) -> int:
    """Return the column that names the most of the data."""
    texts = [[tidy(id_text(cell)) for cell in cells_of(frame[j], table.source)] for j in frame]
    counts = [sum(map(is_known, set(column))) for column in texts]
    if not max(counts):
        raise table.source.error(
            f"no column holds the names of the data, such as {listing(examples[:3])}: the columns "
            f"are {table.titles(range(table.width))}, and the first row is "
            f"{listing([own[0] for own in texts])}. Spell the names alike."
        )
    # Row numbers that pandas or R wrote have no name.
    names = [simplify(name) for name in table.names or map(str, range(table.width))]
    free = [j for j, name in enumerate(names) if name and name not in LABEL_NAMES]
    free = [j for j in free if j not in table.locate("label")]
    best = [j for j, count in enumerate(counts) if count == max(counts)]
    best = [j for j in best if j in free] or best
    if all(map(str.isdecimal, texts[best[0]])):
        # A row counter may match more files than the ids do, where some files are missing.
        usual = [j for j in free if names[j] in ID_NAMES and names[best[0]] not in ID_NAMES]
        best += [j for j in free if 2 * counts[j] > max(counts)] + usual
    distinct = {tuple(os.path.splitext(text)[0] for text in texts[j]): j for j in best[::-1]}
    table.only(sorted(distinct.values()), "id" if table.source.samples else "bag")
    return best[0]
