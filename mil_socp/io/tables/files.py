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

from mil_socp.io.tables.cells import id_text, is_missing, is_number, tidy, unescape
from mil_socp.io.tables.columns import (
    BAG_NAMES,
    LABEL_NAMES,
    SAMPLE_NAMES,
    Columns,
    as_list,
    simplify,
)
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra

if TYPE_CHECKING:
    import pandas as pd

# A row's line in its file, and its cells.
Row = tuple[int, list[str]]
# Tells whether a cell is the id of a bag or a sample, which marks its row as data.
Known = Callable[[str], bool]

CHUNK_BYTES = 2**23
HEAD_ROWS = 60
_HEAD_CELLS, _FEWEST_HEAD_ROWS = 10_000, 12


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
        names, head, margin = _layout(rows, source, is_known, titles)
        return table_of([row for row in rows if row[0] >= head[0][0]], names, head, source, margin)
    separator, skip = _find_separator(source, is_shared=is_known is not None)
    with closing(_split(source, separator)) as lines:
        names, head, margin = _layout(islice(lines, skip, None), source, is_known, titles)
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

        frame = pd.DataFrame([cells for _, cells in rows], [line for line, _ in rows], dtype=object)
        columns = range(max(frame.shape[1], margin + width))
        yield _data_rows(frame.reindex(columns=columns), table, margin)

    top = [(trimmed(cells)[margin:] + [""] * width)[:width] for _, cells in head]
    return (table := Table(source, names, width, top, frames))


def typed_table(frame: pd.DataFrame, names: Sequence[str] | None, source: Source) -> Table:
    """Return a DataFrame, whose columns have types of their own, as a table."""
    frame = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis=1)
    head = [list(map(str, row)) for row in frame.head(2).to_numpy(object)]
    return Table(source, list(names) if names else None, frame.shape[1], head, lambda *_: [frame])


def trimmed(cells: Sequence[str]) -> list[str]:
    """Strip the cells, and drop the empty ones at the end."""
    stripped = [cell.strip().lstrip("\ufeff") for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def _is_comment(cells: list[str], width: int) -> bool:
    """Tell whether a row is a remark that starts with #, and not the data of a bag named #1."""
    is_marked = cells[0].startswith("# " if len(cells) == width else "#")
    return is_marked and not any(map(is_number, cells[1:]))


def _layout(
    rows: Iterable[Row], source: Source, is_known: Known | None, titles: Collection[str]
) -> tuple[list[str] | None, list[Row], int]:
    """Return the columns' names, the first rows of data, and how many empty columns lie left."""
    top: list[Row] = []
    for line, raw in rows:
        top += [(line, cells)] if (cells := trimmed(raw)) else []
        enough = max(_FEWEST_HEAD_ROWS, min(HEAD_ROWS, _HEAD_CELLS / (len(raw) + 1)))
        if sum(not cells[0].startswith("# ") for _, cells in top) >= enough:
            break
    if not top:
        raise source.error("the file has no rows of data.")
    header, start = _find_header(top, source, is_known, titles)
    names = [] if header is None else top[header][1]
    head = [row for row in top[start:] if not _is_comment(row[1], len(names))]
    if not head:
        raise source.error("the file has a header but no rows of data.", top[-1][0])
    table = [cells for _, cells in head] + [names] * bool(names)
    margin = min(next(j for j, cell in enumerate(cells) if cell) for cells in table)
    # numpy.savetxt starts its header with "# ".
    names = [unescape(tidy(name.removeprefix("# "))) for name in names[margin:]]
    return names or None, head, margin


def _find_header(
    rows: list[Row], source: Source, is_known: Known | None, titles: Collection[str]
) -> tuple[int | None, int]:
    """Return the header's place among `rows`, if there is one, and that of the first row of data.

    The lower half of the rows shows what data looks like. The header is the row above the data
    that holds the most expected names, or else the last that is unlike the data.
    """
    table = [cells for _, cells in rows]
    body = [cells for cells in table if not _is_comment(cells, 0)] or table
    body = body[len(body) // 2 :]
    shapes = Counter((j, _shape(cell)) for cells in body for j, cell in enumerate(cells))
    width, full = max(map(len, body)), max(len(cells) - cells.count("") for cells in body)
    numeric = [j for j in range(width) if 2 * shapes[j, "0"] >= len(body)]
    wide = [i for i, c in enumerate(table) if 2 * (len(c) - c.count("")) > full or len(c) == width]

    def likeness(cells: list[str]) -> tuple[int, int]:
        judged = [j for j in (range(width) if is_known else numeric) if j < len(cells)]
        alike = [shapes[j, _shape(cells[j])] > 0 for j in judged if not is_missing(cells[j])]
        return sum(alike), len(alike) - sum(alike)

    def is_data(cells: list[str]) -> bool:
        if is_known:
            return any(is_known(tidy(cell)) for cell in cells)
        return 2 * sum(is_number(cells[j]) for j in numeric if j < len(cells)) > len(numeric)

    given = [name for name in as_list(source.bag) + as_list(source.label) if isinstance(name, str)]
    wanted = {*BAG_NAMES, *LABEL_NAMES, *titles, *map(simplify, given)}
    wanted |= SAMPLE_NAMES if source.samples else set()

    def names_in(i: int) -> int:
        # A word that is in other rows too, such as the class "target", is a value.
        others = [cells for cells in table if cells != table[i]]
        found = [(j, cell) for j, cell in enumerate(table[i]) if simplify(cell) in wanted]
        return sum(all(cells[j : j + 1] != [cell] for cells in others) for j, cell in found)

    first = next((i for i in wide if is_data(table[i])), len(table) - 1)
    above = [i for i in wide if i < first]
    # Without a header, a row that holds any number may be data, and is never skipped.
    numbered = (i for i in range(first) if any(map(is_number, table[i])))
    start = next(iter(above) if is_known else numbered, first)
    named = max([*above, first][::-1], key=names_in)
    # In a sheet of labels, `header=False` may be meant for the files of data.
    if source.header is False and not (is_known and names_in(named)):
        return None, start
    unlike = [i for i in above if np.subtract(*likeness(table[i])) < 0]
    if names_in(named):
        return named, named + 1
    if unlike:
        return unlike[-1], unlike[-1] + 1
    if source.header or not (numeric or is_known) or _is_pandas_header(table[start:], source):
        return (header := [*above, first][0]), header + 1
    cells = table[start]
    words = [cells[j] for j in numeric if j < len(cells) and not is_number(cells[j])]
    words = [word for word in words if not is_missing(word)]
    # A long table may well start with bag 0 and label 1.
    counts = _counts_columns(cells) and (len(cells) > 3 or source.one_bag)
    if start in wide and not is_known and (words or counts):
        sign = f"{words[0]!r} stands above numbers" if words else "it counts 0, 1, 2, ..."
        cause = f"this may be a header or data: {sign}. Pass `header=True` or `header=False`."
        raise source.error(cause, rows[start][0])
    return None, start


def _shape(cell: str) -> str:
    return "0" if is_number(cell) else re.sub(r"\d+", "0", cell)


def _counts_columns(cells: list[str]) -> bool:
    return bool(cells) and cells == [str(j) for j in range(len(cells))]


def _is_pandas_header(table: list[list[str]], source: Source) -> bool:
    """Tell whether the first row is pandas' 0, 1, 2, ...: beside an index, or above floats."""
    cells, *below = table
    if not cells[0]:
        return _counts_columns(cells[1:]) and (len(cells) > 3 or source.samples)
    if not (_counts_columns(cells) and len(cells) > 2 and source.samples and below):
        return False
    return not any(cell.lstrip("-").isdigit() for row in below for cell in row)


def _find_separator(source: Source, *, is_shared: bool) -> tuple[str, int]:
    """Return the separator, and how many lines declare it, as Excel's ``sep=;`` does.

    A stated one that `is_shared` with other files holds only if this file has it.
    """
    with source.text() as file:
        top = [line[:400].rstrip() for line in islice(filter(str.strip, file), HEAD_ROWS)]
    if any("\0" in line for line in top):
        raise source.error(
            "the file holds NUL characters, so it is not a text table. If it is UTF-16, save it "
            "as UTF-8 or pass `encoding='utf-16-le'`."
        )
    hint = re.fullmatch(r'"?sep=(.?)"?', "".join(top[:1]), re.IGNORECASE)
    lines = [line for line in top if not line.startswith("# ")][-10:] or top
    sample = "\n".join(line + '"' * (line.count('"') % 2) for line in lines)
    if source.separator and (source.separator in sample or not is_shared):
        return source.separator, bool(hint)
    if hint:
        return hint[1] or "\t", 1
    from clevercsv import Detector

    # A space within one column's name parts nothing.
    dialect = Detector().detect(sample, delimiters=[*",;\t|", *{" "} & set("".join(top[-1:]))])
    return (dialect and dialect.delimiter) or ",", 0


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
    if not cells or _is_comment(cells, width):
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
            size = 1 + (chunk_bytes or 4 * CHUNK_BYTES) // len(separator.join(head[0][1]) + "\n")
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
        if not cells or cells[margin:] == names or _is_comment(cells, table.width):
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
