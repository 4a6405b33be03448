"""Write tables in which text stays text when a spreadsheet opens them."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.io.tables.cells import escape
from mil_socp.io.tables.seal import seal
from mil_socp.io.tables.source import FilePath, format_of
from mil_socp.support.atomic import atomic_path
from mil_socp.support.extras import import_extra

TABLE_FORMATS = ("csv", "tsv", "xlsx", "parquet")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_GROUP_CELLS = 2**20

Table = Iterable[Sequence[Any]]


def write_table(
    path: FilePath, header: Sequence[str], rows: Table, *, format: str | None = None
) -> None:
    """Write a table atomically, as CSV, TSV, xlsx or Parquet.

    Parameters
    ----------
    path : str or path
    header : sequence of str
    rows : iterable of sequences
        Each cell is text, a number, a boolean, or None for an empty one.
    format : {"csv", "tsv", "xlsx", "parquet"}, optional
        By default, what the extension stands for.
    """
    format = format_of(Path(path), format)
    if format not in TABLE_FORMATS:
        raise InputError(f"Cannot write {path}: a table must be .csv, .tsv, .xlsx or .parquet.")
    with atomic_path(path) as temporary:
        if format == "xlsx":
            _write_workbook(temporary, header, rows)
        elif format == "parquet":
            _write_parquet(temporary, header, rows)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                write_delimited(file, header, rows, separator="\t" if format == "tsv" else ",")


def write_delimited(
    file: TextIO, header: Sequence[str], rows: Table, *, separator: str = ","
) -> None:
    """Write CSV to an open file, with an apostrophe before text that would run as a formula."""
    # All text is quoted, since a spreadsheet may split cells at another separator than ours.
    writer = csv.writer(
        file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
    )
    for row in chain([header], rows):
        writer.writerow([escape(cell) if isinstance(cell, str) else cell for cell in _plain(row)])


def _plain(row: Sequence[Any]) -> list[Any]:
    return [cell.item() if isinstance(cell, np.generic) else cell for cell in row]


def _write_workbook(path: Path, header: Sequence[str], rows: Table) -> None:
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")
    try:
        for count, row in enumerate(chain([header], rows), 1):
            if count > _SHEET_ROWS or len(row) > _SHEET_COLUMNS:
                raise InputError(
                    f"An xlsx sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns at "
                    "most. Write CSV or Parquet instead."
                )
            sheet.append([_cell(sheet, value) for value in _plain(row)])
    finally:
        sheet.close()
        # Saving is also what removes openpyxl's own temporary file.
        book.save(packed := io.BytesIO())
    # A zip archive that fails on its way to the disk complains again as it is collected.
    path.write_bytes(packed.getbuffer())


def _cell(sheet: Any, value: Any) -> Any:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if isinstance(value, float) and math.isfinite(value):
        # Given the float itself, openpyxl would round it to 16 digits.
        cell = WriteOnlyCell(sheet, repr(value))
        cell.data_type = "n"
    elif isinstance(value, str):
        if ILLEGAL_CHARACTERS_RE.search(value) or len(value) > _CELL_CHARACTERS:
            raise InputError(
                f"xlsx cannot hold {value[:40]!r}: it has a control character or is too long."
            )
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        cell.quotePrefix = escape(value) != value
    else:
        return value
    return cell


def _write_parquet(path: Path, header: Sequence[str], rows: Table) -> None:
    arrow = import_extra("pyarrow", extra="parquet", purpose="Writing Parquet")
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="Writing Parquet")
    remaining = iter(rows)

    def next_group() -> Any:
        batch = [_plain(row) for row in islice(remaining, 1 + _GROUP_CELLS // len(header))]
        columns = list(zip(*batch, strict=True)) or [() for _ in header]
        return arrow.table([arrow.array(column) for column in columns], names=list(header))

    group = next_group()
    with parquet.ParquetWriter(path, group.schema, write_page_checksum=True) as writer:
        while group.num_rows:
            writer.write_table(group.cast(writer.schema))
            group = next_group()
    if path.is_file():
        seal(path)
