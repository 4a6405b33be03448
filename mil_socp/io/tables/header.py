"""Find a table's header and its first rows of data, among titles, comments and empty rows."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import dropwhile, zip_longest

from mil_socp.io.tables.cells import is_missing, is_number, tidy, unescape
from mil_socp.io.tables.columns import BAG_NAMES, LABEL_NAMES, SAMPLE_NAMES, simplify
from mil_socp.io.tables.source import Source

# A row's line in its file, and its cells.
Row = tuple[int, list[str]]
# Tells whether a cell is the id of a bag or a sample, which marks its row as data.
Known = Callable[[str], object]

HEAD_ROWS = 60


def trimmed(cells: Sequence[str]) -> list[str]:
    """Strip the cells, and drop the empty ones at the end."""
    stripped = [cell.strip().lstrip("\ufeff") for cell in reversed(cells)]
    return list(dropwhile("".__eq__, stripped))[::-1]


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
    header, start = _find_header(top, source, is_known, titles) if top else (None, 0)
    names = [] if header is None else top[header][1]
    if not (head := [row for row in top[start:] if not is_comment(row[1], len(names))]):
        raise source.error("the file has no rows of data.", cause="no_rows")
    table = [cells for _, cells in head] + [names] * bool(names)
    margin = min(next(j for j, cell in enumerate(cells) if cell) for cells in table)
    # numpy.savetxt starts its header with "# ".
    names = [unescape(tidy(name.removeprefix("# "))) for name in names[margin:]]
    return names or None, head, margin


def _find_header(
    rows: list[Row], source: Source, is_known: Known | None, titles: Collection[str]
) -> tuple[int | None, int]:
    """Return the header's place among `rows`, if there is one, and that of the first row of data.

    The lower half of the rows shows which columns hold numbers. The header is the row above the
    data that holds the most expected names, or else the last with words in those columns.
    """
    table = [cells for _, cells in rows]
    body = [cells for cells in table if not is_comment(cells, 0)] or table
    body = body[len(body) // 2 :]
    width, full = max(map(len, body)), max(len(cells) - cells.count("") for cells in body)
    columns = list(zip_longest(*body, fillvalue=""))
    numeric = [j for j, own in enumerate(columns) if 2 * sum(map(is_number, own)) >= len(body)]
    wide = [i for i, c in enumerate(table) if 2 * (len(c) - c.count("")) > full or len(c) == width]
    given = [name for name in (source.bag, source.label, source.time) if isinstance(name, str)]
    wanted = {*BAG_NAMES, *LABEL_NAMES, *titles, *map(simplify, given)}
    wanted |= SAMPLE_NAMES if source.samples else set()

    def numbers(i: int) -> int:
        return sum(is_number(table[i][j]) for j in numeric if j < len(table[i]))

    def is_data(i: int) -> bool:
        # Above cBioPortal's header, one of the rows that start with # holds numbers.
        if table[i][0].startswith("#") and not body[0][0].startswith("#") and i + 1 < len(table):
            return False
        cells = map(tidy, table[i])
        return any(map(is_known, cells)) if is_known else 2 * numbers(i) > len(numeric)

    def words(i: int) -> list[str]:
        cells = (table[i][j] for j in numeric if j < len(table[i]))
        return [cell for cell in cells if not is_number(cell) and not is_missing(cell)]

    def recurs(i: int, j: int, start: int = 0) -> bool:
        # A word that is in other rows too, but for its digits, is a value.
        others = (cells[j] for cells in table[start:] if cells != table[i] and j < len(cells))
        return re.sub(r"\d+", "0", table[i][j]) in {re.sub(r"\d+", "0", cell) for cell in others}

    def names_in(i: int) -> int:
        found = (j for j, cell in enumerate(table[i]) if simplify(cell) in wanted)
        # TCGA's sheets have a second header above the data, which repeats some names.
        return sum(not recurs(i, j, first if i < first else 0) for j in found)

    first = next(filter(is_data, wide), len(table) - 1)
    above = [i for i in wide if i < first]
    # Without a header, a row that holds any number may be data, and is never skipped.
    numbered = (i for i in range(first) if any(map(is_number, table[i])))
    start = next(iter(above) if is_known else numbered, first)
    named = max([*above, first][::-1], key=names_in)
    # In a sheet of labels, `header=False` may be meant for the files of data.
    if source.header is False and not (is_known and names_in(named)):
        return None, start
    unlike = [i for i in above if len(words(i)) > numbers(i) or (is_known and not numeric)]
    if is_known:
        unlike = [i for i in unlike if not any(recurs(i, j) for j in range(len(table[i])))]
    if headers := [named] if names_in(named) else unlike:
        return headers[-1], headers[-1] + 1
    if source.header or not (numeric or is_known) or _is_pandas_header(table[start:], source):
        return (header := [*above, first][0]), header + 1
    # A long table may well start with bag 0 and label 1.
    counts = _counts_columns(table[start]) and (len(table[start]) > 3 or source.one_bag)
    if start in wide and not is_known and (words(start) or counts):
        sign = "it counts 0, 1, 2, ..." if counts else f"{words(start)[0]!r} stands above numbers"
        cause = f"this may be a header or data: {sign}. Pass `header=True` or `header=False`."
        raise source.error(cause, rows[start][0])
    return None, start


def _counts_columns(cells: list[str]) -> bool:
    return bool(cells) and cells == [str(j) for j in range(len(cells))]


def _is_pandas_header(table: list[list[str]], source: Source) -> bool:
    """Tell whether the first row is pandas' 0, 1, 2, ...: beside an index, or above floats."""
    cells, *below = table
    if not cells[0]:
        return _counts_columns(cells[1:]) and (len(cells) > 3 or source.samples)
    are_floats = below and not any(cell.lstrip("-").isdigit() for row in below for cell in row)
    return bool(are_floats and _counts_columns(cells) and len(cells) > 2 and source.samples)
