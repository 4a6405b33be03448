"""A sheet with one row for each bag or sample: its id, its label, and whatever else is known."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.exceptions import InputError
from mil_socp.io.tables.cells import (
    Row,
    find_decimal,
    is_missing,
    is_number,
    tidy,
    to_labels,
    to_metadata,
    unescape,
)
from mil_socp.io.tables.columns import (
    BAG_NAMES,
    LABEL_NAMES,
    SAMPLE_NAMES,
    as_list,
    listing,
    locate,
    simplify,
)
from mil_socp.io.tables.delimited import text_rows
from mil_socp.io.tables.excel import sheet_rows
from mil_socp.io.tables.frames import frame_cells, read_parquet
from mil_socp.io.tables.layout import is_comment, is_numbered, trimmed
from mil_socp.io.tables.rows import as_ids, id_text
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Indices

Known = Callable[[str], bool]
_SETTINGS = ("bag", "label", "metadata", "sheet", "encoding", "decimal", "separator", "header")
_ID_NAMES = BAG_NAMES | SAMPLE_NAMES | {"slide", "slideid", "file", "filename", "image", "imageid"}


@dataclass(frozen=True, eq=False)
class Sheet:
    """Each row's id, label, other columns and line."""

    source: Source
    ids: list[str]
    labels: NDArray[Any] | None
    metadata: dict[str, NDArray[Any]]
    lines: Indices


def read_sheet(
    sheet: Any,
    is_known: Known,
    settings: Mapping[str, Any],
    id_setting: str,
    examples: Sequence[str] = (),
) -> Sheet:
    """Read a file, a DataFrame, or a mapping from id to label.

    A sheet may hold no number at all, so its header and its column of ids are found from the ids
    that `is_known` accepts. `id_setting` is what the caller calls the setting "bag", and
    `examples` are ids for a message to show.
    """
    own = {key: settings[key] for key in _SETTINGS if key in settings}
    source, rows, frame = _open(sheet, is_known, own)
    if frame is None:
        names, rows = _table(rows, is_known, source)
        columns = [np.array([cells[j] for _, cells in rows], object) for j in range(len(names))]
        lines = np.array([line for line, _ in rows])
    else:
        names, lines = [str(name) for name in frame.columns], np.arange(len(frame)) + 1
        columns = [frame_cells(column) for _, column in frame.items()]
    if not len(lines):
        raise source.error("the sheet has no rows of data.")
    texts = [[tidy(id_text(value)) for value in column] for column in columns]
    key = _id_column(names, texts, is_known, id_setting, source, examples)
    ids = as_ids(texts[key], lines, names[key], replace(source, samples=True)).tolist()
    wanted = locate(source.metadata, "metadata", names, len(names), source)
    label = _label_column(names, [key, *wanted], source)
    if source.metadata is None:
        wanted = [j for j, name in enumerate(names) if name and j not in (key, label)]
    labels = None
    if label is not None:
        decimal = find_decimal(rows, [label], None, source) if frame is None else "."
        labels = to_labels(columns[label], lines, source, decimal=decimal)
    metadata = {names[j]: to_metadata(columns[j], source) for j in wanted}
    return Sheet(source, ids, labels, metadata, lines)


def _open(sheet: Any, is_known: Known, settings: dict[str, Any]) -> tuple[Source, list[Row], Any]:
    """Return the source, and either its rows of text or its DataFrame."""
    if isinstance(sheet, str | os.PathLike):
        source = Source.at(sheet, **settings)
        if source.format == "parquet":
            return source, [], read_parquet(source)
        if source.format == "xlsx":
            return (
                source,
                sheet_rows(source, lambda cells: any(map(is_known, map(tidy, cells)))),
                None,
            )
        if source.format not in ("csv", "tsv"):
            raise source.error("a sheet of labels must be CSV, TSV, xlsx or Parquet.")
        rows = text_rows(source, is_known)
        return source, [(line, list(map(unescape, cells))) for line, cells in rows], None
    import pandas as pd

    if isinstance(sheet, Mapping | pd.Series):
        sheet = pd.DataFrame(list(sheet.items()), columns=["bag", "label"])
    if not isinstance(sheet, pd.DataFrame):
        raise InputError(
            "`labels` must be a sheet's path, a DataFrame, or a dict from name to label, not a "
            f"{type(sheet).__name__}."
        )
    is_counted = sheet.index.name is None and sheet.index.dtype.kind in "iu"
    frame = sheet if is_counted or sheet.index.name in sheet.columns else sheet.reset_index()
    return Source(path=Path("labels"), format="parquet", **settings), [], frame


def _table(raw: list[Row], is_known: Known, source: Source) -> tuple[list[str], list[Row]]:
    """Return the columns' names, and the rows below them, all of one length."""
    rows = [(line, cells) for line, row in raw if (cells := [tidy(cell) for cell in trimmed(row)])]
    rows = [row for row in rows if not is_comment(row[1]) or any(map(is_known, row[1]))]
    if not rows or not (rows[1:] or any(map(is_known, rows[0][1]))):
        raise source.error("the sheet has no rows of data.")
    header, start = _header(rows, is_known, source)
    body = [row for row in rows[start:] if row[1] != header]
    width = len(header) or max((len(cells) for _, cells in body), default=0)
    for line, cells in body:
        if len(cells) > width:
            raise source.error(
                "the row has more cells than the header. Name every column, and put quotes round "
                "a cell that holds the separator.",
                line,
            )
    table = [header + [""] * (width - len(header))]
    table += [cells + [""] * (width - len(cells)) for _, cells in body]
    margin = next((j for j in range(width) if any(cells[j] for cells in table)), 0)
    names = table[0][margin:] if header else [str(j) for j in range(width - margin)]
    return names, [(line, cells[margin:]) for (line, _), cells in zip(body, table[1:], strict=True)]


def _header(rows: list[Row], is_known: Known, source: Source) -> tuple[list[str], int]:
    """Return the header's cells, if there is one, and the place of the first row of data.

    Above the first known id stand titles, the header, and rows whose data is missing.
    """
    table = [cells for _, cells in rows]
    known = [i for i, cells in enumerate(table) if any(map(is_known, cells))]
    # A header that counts 0, 1, 2, ... may hold a file's name by chance.
    known = known[bool(source.header and known[:1] == [0]) :]
    below = [table[i] for i in known] or table[len(table) // 2 :]
    first, width = known[0] if known else len(table) - len(below), mode(map(len, below))
    values = [{c[j] for c in below if c[j:] and not is_missing(c[j])} for j in range(width)]
    key = max(range(width), key=lambda j: sum(map(is_known, values[j])))
    numeric = {j for j in range(width) if values[j] and all(map(is_number, values[j]))}
    patterns = {re.sub(r"\d+", "0", name) for name in values[key]}
    given = {simplify(n) for n in as_list(source.bag) + as_list(source.label) if isinstance(n, str)}

    def is_data(index: int) -> bool:
        cells = table[index][:width]
        name = "".join(cells[key : key + 1])
        if re.sub(r"\d+", "0", name) in patterns:
            return True
        alike = (c in values[j] or (j in numeric and is_number(c)) for j, c in enumerate(cells))
        return bool(name) and not is_numbered(cells[not cells[0] :]) and any(alike)

    def likeness(index: int) -> tuple[int, int, bool]:
        titles = [simplify(cell) for cell in table[index]]
        usual = sum(
            title in (_ID_NAMES | {""} if j == key else LABEL_NAMES)
            for j, title in enumerate(titles[:width])
            if table[index][j] not in values[j]
        )
        over = [cell for j, cell in enumerate(table[index]) if j in numeric]
        heads_numbers = any(not is_number(cell) and not is_missing(cell) for cell in over)
        is_open = source.header is not False and not is_data(index)
        return len(given.intersection(titles)), usual, heads_numbers and is_open

    wide = [i for i in range(first) if len(table[i]) >= width]
    parted = [i for i in range(first) if i in wide or sum(map(bool, table[i])) > 1]
    start = max(reversed(parted), key=likeness, default=None)
    if start is None or not any(likeness(start)):
        if not wide or source.header is False or (is_data(wide[0]) and not source.header):
            return [], next(i for i in range(first + 1) if i in (first, *wide) or is_data(i))
        start = wide[0]
    if known and start + 1 in wide and not is_data(start + 1) and not likeness(start)[0]:
        raise source.error(
            f"{table[start + 1][key]!r} names none of the data. If this row is the header, and a "
            "title stands above it, name the labels' column with `label=`.",
            rows[start + 1][0],
            cause="doubtful_header",
        )
    return table[start], start + 1


def _id_column(
    names: list[str],
    texts: list[list[str]],
    is_known: Known,
    setting: str,
    source: Source,
    examples: Sequence[str],
) -> int:
    if given := locate(source.bag, setting, names, len(names), source):
        return given[0]
    counts = [sum(map(is_known, set(column))) for column in texts]
    if not max(counts):
        raise source.error(
            f"no column holds the names of the data, such as {listing(examples[:3])}: the columns "
            f"are {listing(names)}, and the first row is {listing([own[0] for own in texts])}. "
            "Spell the names alike."
        )
    labels = locate(source.label, "label", names, len(names), source)
    free = [
        j for j, name in enumerate(names) if j not in labels and simplify(name) not in LABEL_NAMES
    ]
    best = [j for j, count in enumerate(counts) if count == max(counts)]
    # Row numbers that pandas or R wrote have no name.
    best = [j for j in best if names[j]] or best
    named = [j for j in best if j in free] or best
    if all(map(str.isdecimal, texts[named[0]])):
        # A row counter may match more files than the ids do, where some files are missing.
        usual = [j for j in free if simplify(names[j]) in _ID_NAMES]
        rivals = [j for j in free if names[j] and 2 * counts[j] > max(counts)]
        named = sorted(
            {*named, *rivals, *(() if named[0] in usual else usual)}, key=lambda j: -counts[j]
        )
    stems = {tuple(os.path.splitext(text)[0] for text in texts[j]) for j in named}
    if len(stems) > 1:
        titles = listing([names[j] or str(j) for j in named])
        raise source.error(f"{titles} could each hold the names. Pass `{setting}=`.")
    return named[0]


def _label_column(names: list[str], taken: list[int], source: Source) -> int | None:
    if source.label is not None:
        found = locate(source.label, "label", names, len(names), source)
        if taken[0] in found:
            raise source.error("one column cannot be both the id and the label.")
        return found[0] if found else None
    free = [j for j, name in enumerate(names) if name and j not in taken]
    found = [j for j in free if simplify(names[j]) in LABEL_NAMES | {"y"}] or free
    if len(found) > 1:
        raise source.error(
            f"{listing([names[j] for j in found])} could each be the label. Name one with "
            "`label=`, or pass `label=False`."
        )
    return found[0] if found else None
