"""Write tables in which text stays text when a spreadsheet opens them."""

import csv
import io
import math
import re
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from mil_socp.exceptions import InputError
from mil_socp.io.tables.cells import escape
from mil_socp.io.tables.source import FilePath, format_of
from mil_socp.support.atomic import atomic_path
from mil_socp.support.checks import import_extra

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_NOT_XML = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def write_table(path: FilePath, frame: pd.DataFrame, *, format: str | None = None) -> None:
    """Write a table without its index, atomically, as CSV, TSV, xlsx or Parquet."""
    format = format_of(Path(path), format)
    with atomic_path(path) as temporary:
        if format == "xlsx":
            temporary.write_bytes(_workbook(frame))
        elif format == "parquet":
            import_extra("pyarrow", extra="parquet", purpose="Writing Parquet")
            frame.to_parquet(temporary, engine="pyarrow", index=False, write_page_checksum=True)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                write_delimited(file, frame, separator="\t" if format == "tsv" else ",")


def write_delimited(file: TextIO, frame: pd.DataFrame, *, separator: str = ",") -> None:
    """Write CSV to an open file, with an apostrophe before text that would run as a formula."""

    def escaped(cell: object) -> object:
        return escape(cell) if isinstance(cell, str) else cell

    frame = frame.apply(lambda column: column.map(escaped) if column.dtype.kind == "O" else column)
    # All text is quoted, since a spreadsheet may split cells at another separator than ours.
    frame.rename(columns=escaped).to_csv(
        file, sep=separator, index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
    )


def _workbook(frame: pd.DataFrame) -> bytes:
    """Return an xlsx file. `DataFrame.to_excel` would round numbers, and write formulas."""
    from openpyxl import Workbook

    if len(frame) >= _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        most = f"{_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
        raise InputError(f"An xlsx sheet holds {most} at most. Write CSV or Parquet instead.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")
    try:
        for row in chain([frame.columns], frame.itertuples(index=False, name=None)):
            sheet.append([_cell(sheet, value) for value in row])
    finally:
        sheet.close()
        # Saving is also what removes openpyxl's own temporary file.
        book.save(packed := io.BytesIO())
    return packed.getvalue()


def _cell(sheet: Any, value: object) -> object:
    from openpyxl.cell.cell import WriteOnlyCell

    # A spreadsheet keeps 15 digits of a number.
    value = str(value) if isinstance(value, int) and abs(value) >= 10**15 else value
    if isinstance(value, str):
        if _NOT_XML.search(value) or len(value) > _CELL_CHARACTERS:
            cause = "it has a control character or is too long"
            raise InputError(f"xlsx cannot hold {value[:40]!r}: {cause}.")
        cell = WriteOnlyCell(sheet, value)
        cell.data_type, cell.quotePrefix = "s", escape(value) != value
    elif isinstance(value, float) and math.isfinite(value):
        cell = WriteOnlyCell(sheet, repr(float(value)))
        cell.data_type = "n"
    else:
        return value
    return cell
