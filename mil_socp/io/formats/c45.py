"""C4.5 data files, as UCI keeps MUSK: bag, instance name, features, class."""

import re
from collections.abc import Iterator
from dataclasses import replace

from mil_socp.io.tables.cells import is_missing, is_number
from mil_socp.io.tables.columns import BAG_NAMES, as_list, simplify
from mil_socp.io.tables.files import check_width, open_table, table_of
from mil_socp.io.tables.header import HEAD_ROWS, trimmed
from mil_socp.io.tables.rows import Rows, table_rows
from mil_socp.io.tables.source import Source

_COMMENT = re.compile(r"(?<!\\)\|.*")
_COMMA = re.compile(r"(?<!\\),")


def c45_chunks(source: Source) -> Iterator[Rows]:
    """Yield checked chunks. A .names file beside the data gives the names, where there is one."""
    with source.text() as file:
        rows = [(line, cells) for line, text in enumerate(file, 1) if any(cells := _cells(text))]
    head = [trimmed(cells) for _, cells in rows[:HEAD_ROWS]]
    if not _is_c45(head, source):
        # The extension is also used for any table at all.
        return table_rows(open_table(replace(source, format="csv")))
    width = max(map(len, head), key=[len(cells) for cells in head].count)
    names, skip = _declared(source, width)
    # An instance's name follows its bag's.
    seconds = [cells[1] for cells in head if len(cells) > 2]
    if not source.samples and not any(is_number(cell) or is_missing(cell) for cell in seconds):
        skip.append(1)
    bag = 0 if source.bag is None and not source.samples else source.bag
    source = replace(source, bag=bag, label=-1 if source.label is None else source.label)
    table = table_of(rows, names, rows[:HEAD_ROWS], source)
    for row in rows:
        check_width(*row, table)
    return table_rows(table, skip=skip + [width - 1] * (source.label is False))


def _is_c45(head: list[list[str]], source: Source) -> bool:
    """Tell whether the rows are parted by commas and start at once, with no header or title."""
    if not head or source.header or source.separator or source.decimal:
        return False
    given = [name for name in as_list(source.bag) if isinstance(name, str)]
    is_header = not set(map(simplify, head[0])).isdisjoint(BAG_NAMES | set(map(simplify, given)))
    is_parted_otherwise = any(mark in cell for cell in head[0] for mark in ";\t")
    return not is_header and not is_parted_otherwise and any(map(is_number, head[0][1:]))


def _cells(line: str) -> list[str]:
    text = _COMMENT.sub("", line).strip().removesuffix(".")
    if "\\" not in text:
        return text.split(",")
    return [re.sub(r"\\(.)", r"\1", cell) for cell in _COMMA.split(text)]


def _declared(source: Source, width: int) -> tuple[list[str] | None, list[int]]:
    """Return the names in the .names file, and the columns that it says to ignore.

    Many such files at UCI are prose. One that does not declare every column is not used.
    """
    path = source.path.with_suffix(".NAMES" if source.path.suffix.isupper() else ".names")
    if not path.is_file():
        return None, []
    with replace(source, path=path).text() as file:
        entries = re.findall(r"^\s*([^:,|\n]+?)\s*:\s*([^|\n]*)", file.read(), re.MULTILINE)
    kinds = [kind.strip(" .\t").lower() for _, kind in entries]
    if len(entries) != width - 1 or "continuous" not in kinds:
        return None, []
    ignored = [j for j, kind in enumerate(kinds) if kind == "ignore"]
    return [*(name for name, _ in entries), "class"], ignored
