"""Find a table's header and its first rows of data, among titles, comments and empty rows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from mil_socp.io.tables.cells import is_missing, is_number, tidy, unescape
from mil_socp.io.tables.columns import BAG_NAMES, LABEL_NAMES, SAMPLE_NAMES, as_list, simplify
from mil_socp.io.tables.source import Source

# A row's line in its file, and its cells.
Row = tuple[int, list[str]]
# Tells whether a cell is the id of a bag or a sample, which marks its row as data.
Known = Callable[[str], bool]

HEAD_ROWS = 60


def trimmed(cells: Sequence[str]) -> list[str]:
    """Strip the cells, and drop the empty ones at the end."""
    stripped = [cell.strip().lstrip("\ufeff") for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def is_comment(cells: list[str], width: int) -> bool:
    """Tell whether a row is a remark that starts with #, and not the data of a bag named #1."""
    is_marked = f"{cells[0]} ".startswith("# " if len(cells) == width else "#")
    return is_marked and not any(map(is_number, cells[1:]))


def find_layout(
    rows: Iterable[Row], source: Source, is_known: Known | None, titles: Collection[str]
) -> tuple[list[str] | None, list[Row], int]:
    """Return the columns' names, the first rows of data, and how many empty columns lie left."""
    top: list[Row] = []
    seen = 0.0
    for line, raw in rows:
        if cells := trimmed(raw):
            top.append((line, cells))
            # Fewer rows will do where they are wide, and comments do not count.
            seen += min(1 + len(cells) / 200, 5) * (not cells[0].startswith("# "))
        if seen >= HEAD_ROWS:
            break
    if not top:
        raise source.error("the file has no rows of data.")
    header, start = _find_header(top, source, is_known, titles)
    names = [] if header is None else top[header][1]
    head = [row for row in top[start:] if not is_comment(row[1], len(names))]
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
    body = [cells for cells in table if not is_comment(cells, 0)] or table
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
