"""Turn rows of text cells into checked rows, for every format that is a table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from mil_socp.io.tables.cells import Row, tidy, to_numbers, unescape
from mil_socp.io.tables.layout import Layout, find_layout, is_comment, trimmed
from mil_socp.io.tables.rows import Rows, as_ids
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Array, Indices

HEAD_ROWS = 100
_CHUNK_CELLS = 2**19


def grid_chunks(
    rows: Iterable[Row], source: Source, layout: Layout | None = None, open_end: int | None = None
) -> Iterator[Rows]:
    """Yield checked chunks of a table, whose layout is found from its top unless it is given."""
    rows = (row for row in rows if any(row[1]))
    if layout is None:
        head = list(islice(rows, HEAD_ROWS))
        layout = find_layout(head, source)
        rows = chain(head, rows)
    while batch := list(islice(rows, 1 + _CHUNK_CELLS // layout.width)):
        if chunk := check_cells(batch, layout, source, open_end):
            yield chunk


def check_cells(
    rows: Iterable[Row], layout: Layout, source: Source, open_end: int | None = None
) -> Rows | None:
    """Check rows cell by cell. `open_end` is the last line, if the file stops within it."""
    lines, table = [], []
    for line, raw in rows:
        if line < layout.first_line or not (cells := trimmed(raw)) or is_comment(cells):
            continue
        end = layout.margin + layout.width
        if len(raw) < end or len(cells) > end or any(cells[: layout.margin]):
            raise _width_error(line, raw, layout, source, truncated=line == open_end)
        lines.append(line)
        table.append((cells + [""] * (end - len(cells)))[layout.margin :])
    if not lines:
        return None
    roles = layout.roles
    features = [[cells[j] for j in roles.features] for cells in table]
    titles = [layout.title(j) for j in roles.features]
    X = to_numbers(features, lines, titles, layout.decimal, source)
    return assemble(X, lambda j: [cells[j] for cells in table], lines, layout, source)


def assemble(
    X: Array,
    column: Callable[[int], list[str]],
    lines: Sequence[int] | Indices,
    layout: Layout,
    source: Source,
) -> Rows:
    """Put checked numbers together with the other columns' cells, which stay text for now."""
    roles, is_escaped = layout.roles, source.format in ("csv", "tsv")

    def clean(position: int) -> list[str]:
        cells = column(position)
        meaning = {cell: unescape(tidy(cell)) if is_escaped else tidy(cell) for cell in set(cells)}
        return [meaning[cell] for cell in cells]

    return Rows(
        X,
        None
        if roles.bag is None
        else as_ids(clean(roles.bag), lines, layout.title(roles.bag), source),
        None if roles.label is None else np.array(clean(roles.label), dtype=object),
        layout.feature_names,
        np.array(lines, dtype=np.intp),
        source,
        roles.by_name(layout.names),
        metadata={name: np.array(clean(j), dtype=object) for name, j in roles.metadata.items()},
        decimal=layout.decimal,
    )


def _width_error(
    line: int, raw: list[str], layout: Layout, source: Source, *, truncated: bool
) -> Exception:
    count = len(raw) - layout.margin
    start = repr(" ".join(trimmed(raw))[:40])
    if count >= layout.width:
        cause = (
            f"the row that starts {start} has cells outside the table's {layout.width} columns. "
            "Name every column, and put quotes round a cell that holds the separator."
        )
    elif truncated:
        cause = f"the file is truncated: it stops after {count} of this row's {layout.width} cells."
    else:
        cause = (
            f"a cell is missing: the row that starts {start} has {max(count, 0)} of "
            f"{layout.width}. Fill it in, or remove the row."
        )
    return source.error(cause, line)
