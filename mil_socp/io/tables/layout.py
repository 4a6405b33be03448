"""Find the header, the data and the decimal mark from the first rows of a table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mil_socp.io.tables.cells import Row, find_decimal, is_missing, is_number, unescape
from mil_socp.io.tables.columns import (
    BAG_NAMES,
    LABEL_NAMES,
    SAMPLE_NAMES,
    Roles,
    as_list,
    assign_roles,
    simplify,
)
from mil_socp.io.tables.source import Source

# How far down a header is looked for.
_MOST_TITLE_ROWS = 30


@dataclass(frozen=True)
class Layout:
    """Where a table's data is, and what its columns hold.

    Attributes
    ----------
    first_line : int
        Lines before this one are the title and the header.
    margin, width : int
        The number of empty columns on the left, and of the columns after them.
    names : list of str or None
    roles : Roles
        Positions count from the margin.
    decimal : str
    """

    first_line: int
    margin: int
    width: int
    names: list[str] | None
    roles: Roles
    decimal: str

    def title(self, position: int) -> str | int:
        """Return what an error message calls a column."""
        return (self.names and self.names[position]) or position

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the features, where there is a header."""
        return self.names and [self.names[j] for j in self.roles.features]


def find_layout(head: Sequence[Row], source: Source, separator: str | None = None) -> Layout:
    """Work out a table's layout from its first rows."""
    rows = [(line, cells) for line, raw in head if (cells := trimmed(raw))]
    if not rows:
        raise source.error("the file has no rows of data.")
    header, start = _find_header(rows, source)
    data = [row for row in rows[start:] if not is_comment(row[1])]
    if not data:
        raise source.error("the file has a header but no rows of data.", rows[-1][0])
    table = data if header is None else [rows[header], *data]
    margin = min(next(j for j, cell in enumerate(cells) if cell) for _, cells in table)
    data = [(line, cells[margin:]) for line, cells in data]
    names = None if header is None else _names(rows[header][1][margin:])
    width = len(names) if names else _usual_width(data)
    skip, index = _padding(names, data) if names else (), [cells[0] for _, cells in data]
    # A leading zero marks a code, such as 007, where other numbers may only count the rows.
    is_worded = all(index) and any(not is_number(c) or re.match(r"0\d", c) for c in index)
    roles = assign_roles(names, width, source, skip=skip, worded=[0] * is_worded)
    decimal = find_decimal(data, roles.features, separator, source)
    return Layout(rows[start][0], margin, width, names, roles, decimal)


def trimmed(cells: Sequence[str]) -> list[str]:
    """Strip the cells, and drop the empty ones at the end."""
    stripped = [cell.strip().lstrip("\ufeff") for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def is_comment(cells: Sequence[str]) -> bool:
    """Tell whether a row is a remark that starts with #, and not the data of a bag named #1."""
    return cells[0].startswith("#") and not any(map(is_number, cells[1:]))


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _find_header(rows: list[Row], source: Source) -> tuple[int | None, int]:
    """Return the header's place among `rows`, if there is one, and the first data row's."""
    body = rows[len(rows) // 2 :]
    counts = Counter(j for _, cells in body for j, cell in enumerate(cells) if is_number(cell))
    numeric = [j for j, count in counts.items() if 2 * count >= len(body)]
    full = max(_filled(cells) for _, cells in body)
    top = [cells for _, cells in rows[:_MOST_TITLE_ROWS]]
    wide = [i for i, cells in enumerate(top) if 2 * _filled(cells) > full]
    if not numeric and source.header is not False:
        return (wide[0], wide[0] + 1) if wide else (None, 0)
    first = next((i for i in wide if 2 * _numbers(top[i], numeric) > len(numeric)), len(top) - 1)
    # Without a header, a row that holds any number may be data, and is never skipped.
    start = next((i for i in range(first) if any(map(is_number, top[i]))), first)
    if source.header is False:
        return None, start
    above = [i for i in wide if i <= first]
    header = _named_row(above, rows, source)
    if header is None:
        header = _text_row([i for i in above if i < first], top, numeric)
    if header is None and (source.header or _is_pandas_header(top[start:], source)):
        header = above[0] if above else start
    if header is not None:
        return header, header + 1
    if start in wide:
        _refuse_doubtful_header(rows[start], numeric, source)
    return None, start


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _numbers(cells: list[str], columns: list[int]) -> int:
    return sum(is_number(cells[j]) for j in columns if j < len(cells))


def _words(cells: list[str], columns: list[int]) -> list[str]:
    inside = (cells[j] for j in columns if j < len(cells))
    return [cell for cell in inside if not is_number(cell) and not is_missing(cell)]


def _named_row(candidates: list[int], rows: list[Row], source: Source) -> int | None:
    """Return the row that holds the most names of a bag or label column."""
    given = [*as_list(source.bag), *as_list(source.label)]
    wanted = BAG_NAMES | LABEL_NAMES | {simplify(name) for name in given if isinstance(name, str)}
    wanted |= SAMPLE_NAMES if source.samples else set()

    def score(index: int) -> int:
        cells = rows[index][1]
        below = [other for _, other in rows[index + 1 :] if other != cells]
        # A word that comes again further down, such as the class "target", is a value.
        return sum(
            not any(other[j : j + 1] == [cell] for other in below)
            for j, cell in enumerate(cells)
            if cell and simplify(cell) in wanted
        )

    best = max(reversed(candidates), key=score, default=None)
    return best if best is not None and score(best) else None


def _text_row(candidates: list[int], top: list[list[str]], numeric: list[int]) -> int | None:
    """Return the last row with words where the rows below it have numbers."""
    headers = [i for i in candidates if 2 * len(_words(top[i], numeric)) > len(numeric)]
    return headers[-1] if headers else None


def is_numbered(cells: list[str]) -> bool:
    """Tell whether a row is 0, 1, 2, ..., as pandas names columns that have no names."""
    return bool(cells) and cells == [str(j) for j in range(len(cells))]


def _is_pandas_header(top: list[list[str]], source: Source) -> bool:
    """Tell whether the first row counts the columns: beside an index, or above floats alone."""
    cells, *below = top
    if not cells[0]:
        return is_numbered(cells[1:]) and (len(cells) > 3 or source.samples)
    are_floats = bool(below) and not any(c.lstrip("-").isdigit() for row in below for c in row)
    return is_numbered(cells) and len(cells) > 2 and source.samples and are_floats


def _refuse_doubtful_header(row: Row, numeric: list[int], source: Source) -> None:
    line, cells = row
    words = _words(cells, numeric)
    # A long table may well start with bag 0 and label 1.
    if words or (is_numbered(cells) and (len(cells) > 3 or source.one_bag)):
        sign = f"{words[0]!r} stands above numbers" if words else "it counts 0, 1, 2, ..."
        raise source.error(
            f"this may be a header or data: {sign}. Pass `header=True` or `header=False`.", line
        )


def _names(cells: list[str]) -> list[str]:
    # numpy.savetxt starts its header with "# ".
    return [unescape(cell) for cell in [cells[0].removeprefix("# "), *cells[1:]]]


def _padding(names: list[str], data: list[Row]) -> list[int]:
    """Return the unnamed columns that hold nothing, or the row names that pandas and R write."""
    padding = []
    for j in (j for j, name in enumerate(names) if not name):
        values = [cells[j] for _, cells in data if j < len(cells) and cells[j]]
        if not values or (j == 0 and all(cell.isdigit() or not is_number(cell) for cell in values)):
            padding.append(j)
    return padding
