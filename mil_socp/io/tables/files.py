"""CSV, TSV, xlsx and Parquet files as a header and DataFrames."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.io.tables.cells import id_text, is_number, tidy, unescape
from mil_socp.io.tables.columns import Columns
from mil_socp.io.tables.header import HEAD_ROWS, Known, Row, find_layout, is_comment, trimmed
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra

if TYPE_CHECKING:
    import pandas as pd

CHUNK_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class Table(Columns):
    """A table whose header has been read.

    Attributes
    ----------
    head : list of list of str
        The first rows of data, each of `width` cells.
    frames : function of (numeric, decimal, chunk_bytes)
        Yields the rows, indexed by their lines, under the columns 0, 1, 2 and so on. Those in
        `numeric` may have been parsed with that decimal mark. Without `chunk_bytes`, a frame may
        be of any length.
    decimal : str
        The mark to assume where the numbers show none.
    """

    head: list[list[str]]
    frames: Callable[[Sequence[int], str, int | None], Iterable[pd.DataFrame]]
    decimal: str = "."

    def cells(self, column: Any) -> NDArray[Any]:
        """Return a column as objects: tidy text or typed values, and "" for what is missing."""
        import pandas as pd

        try:
            codes, distinct = pd.factorize(pd.Series(column))
        except TypeError:
            # Cells that hold lists can be compared only as text.
            codes, distinct = pd.factorize(pd.Series(column).map(str))
        values = distinct.tolist()
        if not self.source.is_typed:
            is_escaped = self.source.format in ("csv", "tsv")
            values = [unescape(tidy(text)) if is_escaped else tidy(text) for text in values]
        return np.array([*values, ""], dtype=object)[codes]

    def whole(self) -> tuple[list[NDArray[Any]], NDArray[np.intp]]:
        """Return the `cells` of every column, and the rows' lines."""
        import pandas as pd

        frame = pd.concat(self.frames((), ".", None))
        return [self.cells(column) for _, column in frame.items()], frame.index.to_numpy()


def open_table(
    source: Source, is_known: Known | None = None, titles: Collection[str] = ()
) -> Table:
    """Read the top of a table, and find its header.

    A table of words needs `is_known`, or `titles`, the simplified names that its header may hold.
    """
    if source.format == "parquet":
        return _open_parquet(source)
    if source.format == "xlsx":
        rows = _workbook_rows(source, is_known or is_number)
        names, head, margin = find_layout(rows, source, is_known, titles)
        return table_of([row for row in rows if row[0] >= head[0][0]], names, head, source, margin)
    separator, skip = _find_separator(source, is_known or (titles.__contains__ if titles else None))
    with closing(_split(source, separator)) as lines:
        names, head, margin = find_layout(islice(lines, skip, None), source, is_known, titles)
    table = table_of([], names, head, source, margin)
    frames = partial(_parse, table, head, margin, separator)
    return Table(source, names, table.width, table.head, frames, "," if separator == ";" else ".")


def table_of(
    rows: list[Row], names: list[str] | None, head: list[Row], source: Source, margin: int = 0
) -> Table:
    """Return rows that are already split as a table. `head` are the first that hold data."""
    widths = Counter(len(trimmed(cells)) - margin for _, cells in head)
    width = len(names) if names else max(widths, key=lambda width: (widths[width], width))

    def frames(*_: object) -> Iterator[pd.DataFrame]:
        import pandas as pd

        end = max(margin + width, *(len(cells) for _, cells in rows))
        padded = [cells + [None] * (end - len(cells)) for _, cells in rows]
        yield _data_rows(pd.DataFrame(padded, [n for n, _ in rows], dtype=object), table, margin)

    top = [(trimmed(cells)[margin:] + [""] * width)[:width] for _, cells in head]
    return (table := Table(source, names, width, top, frames))


def typed_table(frame: pd.DataFrame, names: Sequence[str] | None, source: Source) -> Table:
    """Return a DataFrame, whose columns have types of their own, as a table."""
    frame = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis=1)
    head = [list(map(str, row)) for row in frame.head(2).to_numpy(object)]
    return Table(source, list(names) if names else None, frame.shape[1], head, lambda *_: [frame])


def _find_separator(source: Source, is_known: Known | None) -> tuple[str, int]:
    """Return the separator, and how many lines declare it, as Excel's ``sep=;`` does.

    In a table of words, a stated one may be meant for other files, and holds only if it occurs.
    """
    with source.text() as file:
        top = [line[:300].rstrip() for line in islice(filter(str.strip, file), HEAD_ROWS)]
    if any("\0" in line for line in top):
        raise source.error(
            "the file holds NUL characters, so it is not a text table. If it is UTF-16, save it "
            "as UTF-8 or pass `encoding='utf-16-le'`."
        )
    hint = re.fullmatch(r'"?sep=(.?)"?', "".join(top[:1]), re.IGNORECASE)
    lines = [line for line in top if not line.startswith("# ")][-10:] or top
    sample = "\n".join(line + '"' * (line.count('"') % 2) for line in lines)
    if source.separator and (source.separator in sample or not is_known):
        return source.separator, bool(hint)
    if hint:
        return hint[1] or "\t", 1
    from clevercsv import Detector

    # Names may hold a mark too, as in TP53|7157, but a separator sets some number or id apart.
    is_data = is_known or is_number
    sample = re.sub(r'"([^"\n]*)"', lambda cell: "1" if is_data(cell[1]) else "x", sample)
    sample = re.sub(r" *([,;\t|]) *", r"\1", sample)
    marks = [mark for mark in ",;\t| " if mark in (last := sample.rpartition("\n")[2])]
    parting = [mark for mark in marks if any(map(is_data, last.split(mark)))]
    dialect = Detector().detect(sample, delimiters=parting or [*",;\t|", *marks[:1]])
    return (dialect and dialect.delimiter) or [*parting, ","][0], 0


def _split(source: Source, separator: str) -> Any:
    """Yield each row's line and cells, to find the header or the place of a fault."""
    with source.text() as file:
        # The last line is read as a row of its own, unless an open quote swallows it.
        reader = csv.reader(chain(file, ["\x04"]), delimiter=separator, skipinitialspace=True)
        line, cells = 1, [""]
        with suppress(csv.Error):
            for cells in reader:
                if cells and cells[-1].endswith("\x04"):
                    break
                yield line, cells
                line = reader.line_num + 1
        if cells != ["\x04"]:
            raise source.error("a quote is never closed, or the file is truncated.", line)


def check_width(line: int, raw: list[str], table: Table, margin: int = 0) -> None:
    """Refuse a row of data with too few cells, or with some outside the table."""
    cells, width = trimmed(raw), table.width
    if not cells or is_comment(cells, width):
        return
    start = f"the row that starts {' '.join(cells)[:40]!r}"
    if len(cells) > margin + width or any(cells[:margin]):
        raise table.source.error(
            f"{start} has cells outside the table's {width} columns. "
            "Name every column, and put quotes round a cell that holds the separator.",
            line,
        )
    if len(raw) < margin + width:
        raise table.source.error(
            f"a cell is missing, or the file is truncated: {start} has "
            f"{max(len(raw) - margin, 0)} of {width} cells. Fill it in, or remove the row.",
            line,
        )


def _parse(
    table: Table,
    head: list[Row],
    margin: int,
    separator: str,
    numeric: Sequence[int],
    decimal: str,
    chunk_bytes: int | None,
) -> Iterator[pd.DataFrame]:
    """Yield the `frames` of delimited text."""
    import pandas as pd

    source, first, end = table.source, head[0][0], margin + table.width
    numbers = [margin + j for j in numeric]
    # Spare columns catch a cell too many, which pandas can drop at the start of a chunk.
    columns = range(max(end, *(len(cells) for _, cells in head)) + 2)
    texts: dict[int, type] = dict.fromkeys(set(columns).difference(numbers), object)
    options: dict[str, Any] = {"sep": separator, "decimal": decimal, "names": columns}
    options |= {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False}
    options |= {"skipinitialspace": True, "index_col": False, "compression": None}
    # From 3.1, pandas is exact in the last digit by default, and parses a whole file in parallel.
    is_recent = tuple(map(int, re.findall(r"\d+", pd.__version__)[:2])) >= (3, 1)
    read = partial(pd.read_csv, **options, **{} if is_recent else {"float_precision": "round_trip"})

    def parsed() -> Iterator[pd.DataFrame]:
        with source.text() as file:
            skip = len(list(csv.reader(islice(file, first - 1), delimiter=separator)))
            if is_recent and not chunk_bytes and source.path.stat().st_size > CHUNK_BYTES:
                with suppress(ValueError):
                    types = texts | dict.fromkeys(numbers, float)
                    path, encoding = source.path.absolute(), source.encoding
                    yield read(path, encoding=encoding, skiprows=skip, dtype=types)
                    return
            size = 1 + (chunk_bytes or CHUNK_BYTES // 2) // len(separator.join(head[0][1]) + "\n")
            with read(file, dtype=texts, chunksize=size, low_memory=False) as chunks:
                yield from chunks

    with closing(_split(source, separator)) as rows:

        def check_rows(last: float) -> None:
            for line, cells in rows:
                if line >= first:
                    check_width(line, cells if numeric else cells + [""] * end, table, margin)
                if line >= last:
                    return

        try:
            line = first
            for frame in parsed():
                heights = np.ones(len(frame), np.intp)
                for j in texts:
                    if "\n" in "".join(cells := frame[j].to_numpy(object, na_value="")):
                        heights += [cell.count("\n") for cell in cells]
                frame.index = pd.Index(line + heights.cumsum() - heights)
                line += heights.sum()
                frame = _data_rows(frame, table, margin)
                # pandas pads a short row, in which the cells may have moved left.
                if numeric and (gaps := frame.index[frame[table.width - 1].isna()]).size:
                    check_rows(gaps[-1])
                yield frame
        except pd.errors.ParserError as error:
            check_rows(np.inf)
            raise source.error(f"the file is not a regular table ({error}).") from None


def _data_rows(frame: pd.DataFrame, table: Table, margin: int) -> pd.DataFrame:
    """Drop empty rows, comments, repeats of the header, and the empty columns around the table."""
    end, names = margin + table.width, table.names
    odd = np.zeros(len(frame), bool)
    for j in [*range(margin), *range(end, frame.shape[1])]:
        odd |= frame[j].notna().to_numpy()
    if (lead := frame[margin]).dtype.kind in "biuf":
        odd |= lead.isna().to_numpy()
    else:
        codes, distinct = lead.factorize()
        starts = [*(str(cell).strip() for cell in distinct), ""]
        odd |= np.array([c[:1] in "#" or [c] == (names or [])[:1] for c in starts])[codes]
    dropped = []
    for line, row in zip(frame.index[odd], frame[odd].to_numpy(object), strict=True):
        cells = trimmed(raw := list(map(id_text, row)))
        if not cells or cells[margin:] == names or is_comment(cells, table.width):
            dropped.append(line)
        else:
            check_width(line, raw, table, margin)
    frame = frame.iloc[:, margin:end]
    frame.columns = range(table.width)
    return frame.drop(dropped) if dropped else frame


def _workbook_rows(source: Source, is_data: Known) -> list[Row]:
    """Return the cells of the sheet that holds data. A formula counts as its saved value."""
    import openpyxl

    def rows(sheet: Any) -> Iterator[Row]:
        # Some programs record a wrong size for the sheet, which would cut rows off.
        sheet.reset_dimensions()
        for line, row in enumerate(sheet.iter_rows(), 1):
            yield line, [_cell_text(cell, source.decimal or ".") for cell in row]

    def holds_data(sheet: Any) -> bool:
        filled = (any(map(is_data, cells)) for _, cells in islice(rows(sheet), 100))
        return sheet.sheet_state == "visible" and sum(filled) > 1

    with source.parsing("an xlsx workbook"), source.path.open("rb") as file:
        source.check_unpacked_size()
        options = {"read_only": True, "data_only": True, "keep_links": False}
        with closing(openpyxl.load_workbook(file, **options)) as book:
            sheets = book.worksheets
            if source.sheet is None:
                found = list(filter(holds_data, sheets)) or sheets[:1]
            else:
                found = [own for at, own in enumerate(sheets) if source.sheet in (at, own.title)]
            if len(found) == 1:
                return list(rows(found[0]))
            titles = [sheet.title for sheet in found or sheets]
            raise source.error(
                f"the sheets {titles} each hold a table. Name one with `sheet=`."
                if found
                else f"there is no sheet {source.sheet!r}. The sheets are {titles}."
            )


def _cell_text(cell: Any, decimal: str) -> str:
    if isinstance(cell.value, float):
        return repr(cell.value).removesuffix(".0").replace(".", decimal)
    # The number 7 in the format 000 is shown, and meant, as 007.
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return id_text(cell.value)


def _open_parquet(source: Source) -> Table:
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
    options = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}

    def batches(size: int) -> Iterator[pd.DataFrame]:
        with (
            source.parsing("a Parquet file"),
            source.path.open("rb") as handle,
            parquet.ParquetFile(handle, **options) as file,
        ):
            source.check_size(8 * file.metadata.num_rows * file.metadata.num_columns)
            for batch in file.iter_batches(batch_size=1 + size // (8 * file.metadata.num_columns)):
                # Split, the columns are not copied.
                yield batch.to_pandas(ignore_metadata=True, split_blocks=True, use_threads=False)

    def frames(_: object, __: object, chunk_bytes: int | None) -> Iterator[pd.DataFrame]:
        line = 1
        for frame in batches(chunk_bytes or CHUNK_BYTES):
            frame.index, frame.columns = range(line, line := line + len(frame)), range(top.width)
            yield frame

    if (first := next(batches(0), None)) is None:
        raise source.error("the file has no rows of data.")
    top = typed_table(first, list(first.columns), source)
    return Table(source, top.names, top.width, top.head, frames)
