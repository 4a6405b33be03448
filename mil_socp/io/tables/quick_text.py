"""The quick way through delimited text, where each line is one whole row of finite numbers.

These functions give None for any other text, and leave it to the slow way to say what is wrong.
"""

import io
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.io.tables.grid import assemble
from mil_socp.io.tables.layout import Layout
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Array, Indices

# This many numbers stay in the processor's cache while columns are turned into rows.
_SLAB_CELLS = 2**18


def parse_file(separator: str, layout: Layout, source: Source) -> Rows | None:
    """Parse a whole file. The rows of a bag are brought together, which saves a copy later."""
    last_line, has_spaces = _survey(source.path)
    lines = range(layout.first_line, last_line + 1)
    source.check_memory(8 * len(lines) * layout.width)
    # An absolute path cannot be mistaken for an address.
    frame = _read(
        source.path.absolute(),
        separator,
        layout,
        encoding=source.encoding,
        skiprows=lines.start - 1,
        # Being ready to skip spaces slows pandas by a fifth.
        skipinitialspace=has_spaces,
    )
    if frame is None or _may_be_short(frame, layout):
        return None
    order = np.arange(len(frame))
    if layout.roles.bag is not None and not source.samples:
        order = np.argsort(frame[layout.margin + layout.roles.bag].factorize()[0], kind="stable")
    return _as_rows(frame, order, lines, layout, source)


def parse_block(
    block: str, lines: range, separator: str, layout: Layout, source: Source
) -> Rows | None:
    """Parse some lines of a file."""
    text = io.BytesIO(block.encode())
    frame = _read(text, separator, layout, low_memory=False, skipinitialspace=True)
    if frame is None:
        return None
    if _may_be_short(frame, layout) and block.count(separator) != frame.size - len(frame):
        return None
    return _as_rows(frame, np.arange(len(frame)), lines, layout, source)


def _survey(path: Path) -> tuple[int, bool]:
    """Count the lines up to the last that is not empty, and tell whether any has a space."""
    ends, tail, has_spaces = 0, b"", False
    with path.open("rb") as file:
        for piece in iter(partial(file.read, 2**18), b""):
            ends += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
            tail, has_spaces = piece, has_spaces or b" " in piece
    return 1 + ends - tail.count(b"\n", len(tail.rstrip(b"\r\n"))), has_spaces


def _read(text: Any, separator: str, layout: Layout, **options: Any) -> Any:
    import pandas as pd

    if separator == layout.decimal or not separator.isascii():
        return None
    end = layout.margin + layout.width
    # Told to expect numbers, pandas stops at anything else, where it would otherwise warn.
    numbers = [layout.margin + j for j in layout.roles.features]
    types = dict.fromkeys(range(end + 1), np.dtype(object)) | dict.fromkeys(
        numbers, np.dtype(float)
    )
    # Before 3.1, pandas' default parser can be wrong in the last digit.
    if tuple(map(int, re.findall(r"\d+", pd.__version__)[:2])) < (3, 1):
        options["float_precision"] = "round_trip"
    options |= {"sep": separator, "decimal": layout.decimal, "dtype": types, "compression": None}
    try:
        frame = pd.read_csv(text, header=None, na_filter=False, **options)
    except ValueError:
        return None
    return frame if frame.shape[1] >= end else None


def _may_be_short(frame: Any, layout: Layout) -> bool:
    """Tell whether the last column has empty cells, with which pandas also fills a short row."""
    last = frame[layout.margin + layout.width - 1]
    return last.dtype == object and bool((last == "").any())


def _as_rows(
    frame: Any, order: Indices, lines: range, layout: Layout, source: Source
) -> Rows | None:
    margin, roles = layout.margin, layout.roles
    outside = [*range(margin), *range(margin + layout.width, frame.shape[1])]
    if len(frame) != len(lines) or any((frame[j] != "").any() for j in outside):
        return None
    X = _by_rows([frame[margin + j].to_numpy() for j in roles.features], order)
    if X is None:
        return None

    def column(position: int) -> list[str]:
        return frame[margin + position].to_numpy()[order].tolist()

    return assemble(X, column, lines.start + order, layout, source)


def _by_rows(columns: list[Array], order: Indices) -> Array | None:
    """Return ``np.column_stack(columns)[order]`` if it is finite, with no copy between."""
    X = np.empty((len(order), len(columns)))
    places = np.argsort(order)
    step = max(256, _SLAB_CELLS // len(columns))
    for start in range(0, len(X), step):
        slab = slice(start, start + step)
        block = np.array([column[slab] for column in columns])
        if not np.isfinite(block).all():
            return None
        X[places[slab]] = block.T
    return X
