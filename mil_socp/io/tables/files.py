"""CSV, TSV, xlsx and Parquet files as a header and DataFrames."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mil_socp.io.tables.cells import id_text, is_number, tidy, unescape
from mil_socp.io.tables.columns import Columns
from mil_socp.io.tables.header import HEAD_ROWS, Known, Row, find_layout, is_comment, trimmed
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra

CHUNK_BYTES = 2**23
_OPEN_QUOTE = "a quote is never closed, or the file is truncated."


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

    def whole(self) -> pd.DataFrame:
        """Return all the rows, with no text parsed."""
        return pd.concat(self.frames((), ".", None))


def cells_of(column: ArrayLike, source: Source) -> NDArray[Any]:
    """Return a column as objects: tidy text or typed values, and "" for what is missing."""
    try:
        codes, distinct = pd.factorize(pd.Series(column))
    except TypeError:
        # Cells that hold lists can be compared only as text.
        codes, distinct = pd.factorize(pd.Series(column).map(str))
    values = distinct.tolist() if source.is_typed else list(map(tidy, distinct))
    if source.format in ("csv", "tsv"):
        values = list(map(unescape, values))
    return np.array([*values, ""], dtype=object)[codes]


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
    return replace(table, frames=frames, decimal="," if separator == ";" else ".")


def table_of(
    rows: list[Row], names: list[str] | None, head: list[Row], source: Source, margin: int = 0
) -> Table:
    """Return rows that are already split as a table. `head` are the first that hold data."""
    widths = Counter(len(trimmed(cells)) - margin for _, cells in head)
    width = len(names) if names else max(widths, key=lambda width: (widths[width], width))

    def frames(*_: object) -> Iterator[pd.DataFrame]:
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
        raise source.error("this is no text table, unless UTF-16: pass `encoding='utf-16-le'`.")
    hint = re.fullmatch(r'"?sep=(.?)"?', "".join(top[:1]), re.IGNORECASE)
    lines = [line for line in top if not line.startswith("# ")][-10:] or top
    sample = "\n".join(line + '"' * (line.count('"') % 2) for line in lines)
    if source.separator and (source.separator in sample or not is_known):
        return source.separator, bool(hint)
    if hint:
        return hint[1] or "\t", 1
    # Names may hold a mark too, as in TP53|7157, but a separator sets some number or id apart.
    is_data = is_known or is_number
    sample = re.sub(r'"([^"\n]*)"', lambda cell: "1" if is_data(cell[1]) else "x", sample)
    sample = re.sub(r" *([,;\t|]) *", r"\1", sample)
    marks = [mark for mark in ",;\t| " if mark in (last := sample.rpartition("\n")[2])]
    parting = [mark for mark in marks if any(map(is_data, last.split(mark)))]
    # Its import takes a fifth of a second, which other formats need not wait for.
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=parting or [*",;\t|", *marks[:1]])
    return (dialect and dialect.delimiter) or [*parting, ","][0], 0


def _split(source: Source, separator: str) -> Generator[Row, None, None]:
    """Yield each row's line and cells, to find the header or the place of a fault."""
    with source.text() as file:
        reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True), 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            raise source.error(_OPEN_QUOTE, line) from None


def check_width(line: int, raw: list[str], table: Table, margin: int = 0) -> bool:
    """Tell whether a row is data, and refuse one with too few cells or some outside the table."""
    cells, width = trimmed(raw), table.width
    if not cells or is_comment(cells, width) or cells[margin:] == table.names:
        return False
    start = f"the row that starts {' '.join(cells)[:40]!r}"
    if len(cells) > margin + width or any(cells[:margin]):
        cause = f"{start} has cells outside the table's {width} columns. Name every column"
        raise table.source.error(f"{cause}, and quote a cell that holds the separator.", line)
    if len(raw) < margin + width:
        cause = f"a cell is missing, or the file is truncated: {start} is too short."
        raise table.source.error(cause, line)
    return True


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
            # pandas takes as long over a column of a chunk as over hundreds of its cells.
            size = size if chunk_bytes else max(size, 500)
            with read(file, dtype=texts, chunksize=size, low_memory=False) as chunks:
                yield from chunks

    with closing(_split(source, separator)) as split:
        rows, line = (row for row in split if row[0] >= first), first
        try:
            for frame in parsed():
                heights = np.ones(len(frame), np.intp)
                for j in texts:
                    if "\n" in "".join(cells := frame[j].to_numpy(object, na_value="")):
                        heights += [cell.count("\n") for cell in cells]
                frame.index = pd.Index(line + heights.cumsum() - heights)
                line += heights.sum()
                frame = _data_rows(frame, table, margin)
                # pandas pads a short row, in which the cells may have moved left.
                gaps = frame.index[frame[table.width - 1].isna()]
                for at, cells in rows if numeric and gaps.size else ():
                    if check_width(at, cells, table, margin) and at >= gaps[-1]:
                        break
                yield frame
        except pd.errors.ParserError:
            for line, cells in rows:
                check_width(line, cells + [""] * end, table, margin)
            raise source.error(_OPEN_QUOTE, line) from None


def _data_rows(frame: pd.DataFrame, table: Table, margin: int) -> pd.DataFrame:
    """Drop empty rows, comments, repeats of the header, and the empty columns around the table."""
    end, names = margin + table.width, table.names
    outside = [*range(margin), *range(end, frame.shape[1])]
    odd = frame[outside].notna().any(axis=1).to_numpy(bool, copy=True)
    if (lead := frame[margin]).dtype.kind in "biuf":
        odd |= lead.isna().to_numpy()
    else:
        codes, distinct = lead.factorize()
        starts = [*(str(cell).strip() for cell in distinct), ""]
        odd |= np.array([c[:1] in "#" or [c] == (names or [])[:1] for c in starts])[codes]
    rows = zip(frame.index[odd], frame[odd].to_numpy(object), strict=True)
    dropped = [n for n, row in rows if not check_width(n, list(map(id_text, row)), table, margin)]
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
        filled = (line for line, cells in islice(rows(sheet), 100) if any(map(is_data, cells)))
        return sheet.sheet_state == "visible" and len(list(islice(filled, 2))) == 2

    with source.parsing("an xlsx workbook"), source.path.open("rb") as file:
        source.check_unpacked_size()
        options = {"read_only": True, "data_only": True, "keep_links": False}
        with closing(openpyxl.load_workbook(file, **options)) as book:
            sheets = book.worksheets
            if source.sheet is None:
                found = list(filter(holds_data, sheets)) or sheets[:1]
            else:
                found = [own for at, own in enumerate(sheets) if source.sheet in (at, own.title)]
            if len(found) != 1:
                cause = "several hold a table" if found else f"none is {source.sheet!r}"
                titles = [sheet.title for sheet in found or sheets]
                raise source.error(f"of the sheets {titles}, {cause}. Name one with `sheet=`.")
            return list(rows(found[0]))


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

    def frames(_: object, __: object, chunk_bytes: int | None) -> Iterator[pd.DataFrame]:
        with source.parsing("a Parquet file"), parquet.ParquetFile(source.path, **options) as file:
            width, line = file.metadata.num_columns, 1
            source.check_size(8 * file.metadata.num_rows * width)
            for batch in file.iter_batches(1 + (chunk_bytes or CHUNK_BYTES) // (8 * width)):
                # Split, the columns are not copied.
                frame = batch.to_pandas(ignore_metadata=True, split_blocks=True, use_threads=False)
                names[:], frame.columns = frame.columns, range(frame.shape[1])
                frame.index = range(line, line := line + len(frame))
                yield frame

    names: list[str] = []
    if (first := next(frames((), ".", 1), None)) is None:
        raise source.error("the file has no rows of data.", cause="no_rows")
    return replace(typed_table(first, names, source), frames=frames)
