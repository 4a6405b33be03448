"""Sheets with a row for each bag or sample: its id, its label, and whatever else is known."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from mil_socp.exceptions import InputError
from mil_socp.io.tables.cells import id_text, loosely, tidy
from mil_socp.io.tables.columns import ID_NAMES, LABEL_NAMES, listing, simplify
from mil_socp.io.tables.files import Table, cells_of, open_table, typed_table
from mil_socp.io.tables.labels import with_types
from mil_socp.io.tables.rows import Rows, frame_rows
from mil_socp.io.tables.source import TABLE_FORMATS, FilePath, Source

Sheet: TypeAlias = FilePath | pd.DataFrame | pd.Series | Mapping[Any, Any]
Sheets: TypeAlias = Sheet | Sequence[Sheet]
# Gives the bag or sample that a cell names, or else "".
Finder = Callable[[str], str]


def read_sheets(sheets: Sheets, names: list[str], settings: Mapping[str, Any]) -> Rows:
    """Read the rows that are about the bags or samples in `names`, with those as their ids.

    A sheet may hold no number at all, so its header and its column of ids are found from them.
    """
    find, each = finder(names), sheets if isinstance(sheets, list | tuple) and sheets else [sheets]
    tables = [_open(sheet, find if len(each) == 1 else None, settings) for sheet in each]
    table = tables[0] if len(tables) == 1 else _joined(tables, find)
    source, frame = table.source, table.whole()
    texts = _texts(table, frame)
    key = _id_column(table, texts, find, names)
    is_known = (found := texts[key].map(find)) != ""
    if lost := list(filter(None, texts[key][~is_known])):
        unit = "sample" if source.samples else "file"
        source.remark(f"{len(lost)} of {len(frame)} rows have no {unit}: {listing(lost)}.")
    rows = frame_rows(frame[is_known], table, table.sheet_roles(key), table.decimal)
    # A name may repeat, as the GDC's do for each treatment, but two names may not fit one file.
    firsts = found[is_known & ~texts[key].duplicated()]
    source.refuse_repeats("the name", firsts, firsts.index)
    return with_types(replace(rows, ids=found[is_known].to_numpy(str)))


def finder(names: Sequence[str]) -> Finder:
    """Match names in spite of folders, suffixes, letter case and zeros, where only one fits."""

    def stems(name: str) -> list[str]:
        # The second kind of suffix is the UUID that ends the name of a slide from TCGA.
        shorter = re.sub(r".*[/\\]|\.([^\W\d]\w*|\w{8}(-\w+){4})$", "", name, count=1)
        return [name] if shorter == name else [name, *stems(shorter)]

    def unique(pairs: list[tuple[str, str]]) -> dict[str, str]:
        counts = Counter(key for key, _ in pairs)
        return {key: name for key, name in pairs if counts[key] == 1}

    # An ending that all the names share, such as _features, may be left out.
    endings = {re.sub(r".*(?=[-_ ])", "", name) for name in names}
    shared = ["", *endings] if len(endings) == 1 else [""]
    keys = {(loosely(name.removesuffix(end)), name) for name in names for end in shared}
    exact, near = set(names), unique([(key, name) for key, name in keys if key])
    longer = unique([(stem, name) for name in names for stem in stems(name)[1:]])

    @cache
    def find(text: str) -> str:
        fits = (stem if stem in exact else near.get(loosely(stem)) for stem in stems(text[-255:]))
        return next(filter(None, fits), longer.get(text, ""))

    return find


def _open(sheet: object, find: Finder | None, settings: Mapping[str, Any]) -> Table:
    own: dict[str, Any] = {**settings, "format": None}
    if isinstance(sheet, str | os.PathLike):
        if (source := Source.at(sheet, **own)).format not in TABLE_FORMATS:
            raise source.error("a sheet of labels must be CSV, TSV, xlsx or Parquet.")
        return open_table(source, find, ID_NAMES)
    if isinstance(sheet, Mapping | pd.Series):
        sheet = pd.DataFrame(list(sheet.items()), columns=["bag", "label"])
    if not isinstance(sheet, pd.DataFrame) or sheet.empty:
        raise InputError(f"`labels` must be a path, or a DataFrame or dict of rows: {sheet!r:.60}.")
    is_counted = sheet.index.name is None and sheet.index.dtype.kind in "iu"
    frame = sheet if is_counted or sheet.index.name in sheet.columns else sheet.reset_index()
    source = Source(path=Path("labels"), **own | dict[str, Any](format="parquet"))
    return typed_table(frame, list(map(str, frame.columns)), source)


def _texts(table: Table, frame: pd.DataFrame) -> pd.DataFrame:
    texts = {j: [tidy(id_text(cell)) for cell in cells_of(frame[j], table.source)] for j in frame}
    return pd.DataFrame(texts, frame.index, dtype=object)


def _joined(tables: list[Table], find: Finder) -> Table:
    """Add to the sheet that names the most data the others' columns, by those that they share."""
    frames = {table: _texts(table, table.whole()) for table in tables}
    first, *others = sorted(tables, key=lambda t: -frames[t].map(find).nunique().max())
    source, names, joined = first.source, list(first.names or ()), frames[first]
    for table in others:
        own, places = frames[table], {simplify(name): j for j, name in enumerate(names) if name}
        shared, other = table.named(places), table.source.path
        if not shared:
            cause = f"this sheet has {listing(names)}, and {other} {listing(table.names or ())}"
            raise source.error(f"the sheets share no column to join them on: {cause}.")
        own = own[(own[shared] != "").all(axis=1)].drop_duplicates()
        ours = joined[[places[simplify(str(table.title(j)))] for j in shared]]
        keys, wanted = (f.map(loosely).agg(", ".join, axis=1) for f in (own[shared], ours))
        if not wanted.isin(keys).any():
            raise source.error(f"no row agrees with one of {other} in {table.titles(shared)}.")
        added = own.drop(columns=shared).set_axis(keys)
        names += [(table.names or [])[j] for j in added]
        added.columns = range(joined.shape[1], len(names))
        joined = joined.assign(key=wanted).join(added, on="key").drop(columns="key").fillna("")
        source = replace(source, path=Path(f"{other} joined to {source.path}"), format="csv")
    decimal = min(table.decimal for table in tables)
    return Table(source, names, len(names), [], lambda *_: [joined], decimal)


def _id_column(table: Table, texts: pd.DataFrame, find: Finder, examples: list[str]) -> int:
    """Return the column that names the most of the data."""
    found = {j: tuple(map(find, texts[j])) for j in table.locate("bag") or texts}
    counts = {j: len(set(own) - {""}) for j, own in found.items()}
    if not (most := max(counts.values())):
        raise table.source.error(
            f"no column holds the names of the data, such as {listing(examples[:3])}: the columns "
            f"are {table.titles(list(found))}, and the first row is {listing([*texts.iloc[0]])}. "
            f"{'A view needs one sample a row. ' * table.source.samples}Spell them alike, or add "
            "to `labels=` a sheet that gives each name's patient."
        )
    # Row numbers that pandas or R wrote have no name.
    taken = [*table.named({"", *LABEL_NAMES}), *table.locate("label")]
    free, usual = [j for j in found if j not in taken], table.named(ID_NAMES)
    best = [j for j in free if counts[j] == most] or [j for j in found if counts[j] == most]
    if all(map(str.isdecimal, texts[best[0]])):
        # A row counter may match more files than the ids do, where some files are missing.
        best += [j for j in free if 2 * counts[j] > most or (j in usual and best[0] not in usual)]
    distinct = {found[j]: j for j in best[::-1]}
    table.only(sorted(distinct.values()), "id" if table.source.samples else "bag")
    return best[0]
