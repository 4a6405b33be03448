"""Excel workbooks."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from mil_socp.io.tables.cells import Row, is_number
from mil_socp.io.tables.grid import HEAD_ROWS, grid_chunks
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Source


def excel_chunks(source: Source) -> Iterator[Rows]:
    """Yield checked chunks of one sheet. A formula counts as the value last saved for it."""
    with _open_sheet(source, lambda cells: any(map(is_number, cells))) as rows:
        yield from grid_chunks(rows, source)


def sheet_rows(source: Source, is_data: Callable[[list[str]], bool]) -> list[Row]:
    """Return the cells of a small sheet: the one with rows that `is_data` accepts."""
    with _open_sheet(source, is_data) as rows:
        return list(rows)


@contextmanager
def _open_sheet(source: Source, is_data: Callable[[list[str]], bool]) -> Iterator[Iterator[Row]]:
    import openpyxl

    with source.parsing("an xlsx workbook"), source.path.open("rb") as file:
        source.check_unpacked_size()
        options = {"read_only": True, "data_only": True, "keep_links": False}
        with closing(openpyxl.load_workbook(file, **options)) as book:
            yield _rows(_choose_sheet(book.worksheets, is_data, source), source.decimal or ".")


def _choose_sheet(sheets: list[Any], is_data: Callable[[list[str]], bool], source: Source) -> Any:
    titles = [sheet.title for sheet in sheets]
    if source.sheet is not None:
        for position, sheet in enumerate(sheets):
            if source.sheet in (position, sheet.title):
                return sheet
        raise source.error(f"there is no sheet {source.sheet!r}. The sheets are {titles}.")
    tables = [
        sheet
        for sheet in sheets
        if sheet.sheet_state == "visible"
        and sum(is_data(cells) for _, cells in islice(_rows(sheet), HEAD_ROWS)) > 1
    ]
    if len(tables) > 1:
        raise source.error(
            f"the sheets {[sheet.title for sheet in tables]} each hold a table. "
            "Name one with `sheet=`."
        )
    return (tables or sheets)[0]


def _rows(sheet: Any, decimal: str = ".") -> Iterator[Row]:
    # Some programs record a wrong size for the sheet, which would cut rows off.
    sheet.reset_dimensions()
    width = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        width = max(width, len(row))
        yield line, [_text(cell, decimal) for cell in row] + [""] * (width - len(row))


def _text(cell: Any, decimal: str) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, float):
        return repr(cell.value).removesuffix(".0").replace(".", decimal)
    # The number 7 in the format 000 is shown, and meant, as 007.
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)
