"""CSV and TSV.

pandas parses a file, or a block of one, that is regular. Any other block is checked cell by cell,
which takes longer but can name the line.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TextIO

from mil_socp.io.tables.cells import Row, is_number, tidy
from mil_socp.io.tables.grid import HEAD_ROWS, check_cells
from mil_socp.io.tables.layout import Layout, find_layout
from mil_socp.io.tables.quick_text import parse_block, parse_file
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Source

CHUNK_BYTES = 2**23
# A comma comes last because it may be a decimal mark beside any of the others.
_SEPARATORS = "\t;|,"
_LONGEST_QUOTED_CELL = 100  # in lines


def read_delimited(source: Source) -> Iterator[Rows]:
    """Yield a regular file as one chunk, which pandas parses on several threads, or else blocks."""
    separator, layout = _inspect(source)
    if whole := parse_file(separator, layout, source):
        yield whole
    else:
        yield from _blocks(separator, layout, source, CHUNK_BYTES)


def delimited_chunks(source: Source, chunk_bytes: int) -> Iterator[Rows]:
    """Yield checked chunks, each from about `chunk_bytes` of text."""
    yield from _blocks(*_inspect(source), source, chunk_bytes)


def _blocks(separator: str, layout: Layout, source: Source, chunk_bytes: int) -> Iterator[Rows]:
    with source.text() as file:
        for _ in range(layout.first_line - 1):
            file.readline()
        line = layout.first_line
        while block := _close_quotes(file.read(chunk_bytes) + file.readline(), file):
            is_open = not block.endswith("\n")
            lines = range(line, line + block.count("\n") + is_open)
            chunk = parse_block(block, lines, separator, layout, source)
            if chunk is None:
                rows = _split(block, line, separator, source)
                chunk = check_cells(rows, layout, source, lines[-1] if is_open else None)
            line = lines.stop
            if chunk:
                yield chunk


def text_rows(source: Source, is_known: Callable[[str], bool] = lambda _: False) -> list[Row]:
    """Return the cells of a small table of words, with each row's line.

    The separator is the one that sets apart the names that `is_known` accepts, or else parts the
    rows. A stated one may be meant for other files, so it only comes first among equals.
    """
    with source.text() as file:
        text = file.read()

    def score(mark: str) -> tuple[int, ...]:
        rows = _sample(text.splitlines(), mark)
        known = sum(any(is_known(tidy(cell)) for cell in cells) for cells in rows)
        parted = [len(cells) > 1 for cells in rows]
        # Spaces part any title, so they must part the lower rows, and do so alone.
        is_table = 4 * sum(parted[len(rows) // 2 :]) > len(rows)
        return known, is_table, mark == source.separator, mark != " ", sum(parted)

    return _rows(text, source, lambda: max(f"{_SEPARATORS} {source.separator or ''}", key=score))[1]


def _inspect(source: Source) -> tuple[str, Layout]:
    with source.text() as file:
        top = file.readlines(2**15)
        top += islice(file, max(0, HEAD_ROWS // 2 - len(top)))
        head = _close_quotes("".join(top), file)
    separator, rows = _rows(head, source, lambda: _find_separator(top), source.separator)
    return separator, find_layout(rows, source, separator)


def _rows(
    head: str, source: Source, find: Callable[[], str], stated: str | None = None
) -> tuple[str, list[Row]]:
    """Split `head`, at the separator that is stated, or else found."""
    if "\0" in head:
        raise source.error(
            "the file holds NUL characters, so it is not a text table. If it is UTF-16, save it "
            "as UTF-8 or pass `encoding='utf-16-le'`."
        )
    # Excel lets a file name its own separator on its first line.
    hint = re.match(r'"?sep=(.)"?\n', head, re.IGNORECASE)
    separator = stated or (hint[1] if hint else find())
    return separator, list(_split(head, 1, separator, source))[bool(hint) :]


def _sample(lines: list[str], separator: str) -> list[list[str]]:
    top = [line[:2000] for line in lines if line.strip()][: HEAD_ROWS // 2]
    return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top]


def _find_separator(lines: list[str]) -> str:
    """Return the separator that sets the most numbers apart."""

    def score(separator: str) -> tuple[int, int]:
        parted = [cells for cells in _sample(lines, separator) if len(cells) > 1]
        return sum(is_number(cell) for cells in parted for cell in cells), len(parted)

    best = max(_SEPARATORS, key=score)
    numbers, parted = score(best)
    if (not numbers or 2 * parted < len(_sample(lines, best))) and score(" ")[0] > numbers:
        return " "
    return best if parted else ","


def _close_quotes(block: str, file: TextIO) -> str:
    """Read on, if the block ends within a quoted cell."""
    if '"' in block and block.count('"') % 2:
        for line in islice(iter(file.readline, ""), _LONGEST_QUOTED_CELL):
            block += line
            if line.count('"') % 2:
                break
    return block


def _split(block: str, first_line: int, separator: str, source: Source) -> Iterator[Row]:
    # The extra line is read as an empty row, unless a quote was left open and swallows it.
    text = io.StringIO(block.removesuffix("\n") + "\n\n")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    last, line = first_line + text.getvalue().count("\n") - 1, first_line
    try:
        for cells in reader:
            following = first_line + reader.line_num
            if cells and following > last:
                raise source.error("a quote is never closed, or the file is truncated.", line)
            yield line, cells
            line = following
    except csv.Error as error:
        raise source.error(
            f"a quote is never closed, or a cell is too long ({error}).", line
        ) from None
