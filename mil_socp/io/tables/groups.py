"""Files that put columns, views or kernels into groups: JSON, or a table of memberships."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mil_socp.io.tables.cells import Row, tidy, unescape
from mil_socp.io.tables.columns import simplify
from mil_socp.io.tables.delimited import text_rows
from mil_socp.io.tables.layout import trimmed
from mil_socp.io.tables.source import FilePath, Source

_MEMBER_TITLES = ("column", "feature", "view", "kernel")
_EXAMPLE = '{"left": ["x0", "x1"], "right": ["x2"]}'


def read_groups(
    path: FilePath, names: Sequence[str] | None, encoding: str | None
) -> dict[str, Any]:
    """Return a dict from group to members, nested to any depth.

    In a table, a whole number is a position from 0, unless it is one of the columns' `names`.
    `encoding` is a table's; JSON is always UTF-8.
    """
    suffix = Path(path).suffix.lower()
    source = Source.at(path, format="csv")
    if suffix == ".json":
        return _from_json(source)
    if suffix not in (".csv", ".tsv", ".txt"):
        raise source.error("a file of groups must be .json, .csv or .tsv.")
    return _from_table(replace(source, encoding=encoding or source.encoding), set(names or ()))


def _from_json(source: Source) -> dict[str, Any]:
    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise source.error(f"the group {name!r} is given {count} times. Join them.")
        return dict(pairs)

    with source.text() as file:
        try:
            groups = json.load(file, object_pairs_hook=distinct)
        except json.JSONDecodeError as error:
            raise source.error(f"this is not JSON: {error.msg}.", error.lineno) from None
    if not isinstance(groups, dict):
        raise source.error(f"the groups must be one JSON object, such as {_EXAMPLE}.")
    return groups


def _from_table(source: Source, names: set[str]) -> dict[str, Any]:
    rows = [(line, [unescape(tidy(cell)) for cell in raw]) for line, raw in text_rows(source)]
    rows = [(line, cells) for line, raw in rows if (cells := trimmed(raw))]
    start, member, levels = _header(rows, source)
    header, groups = rows[start][1], dict[str, Any]()
    spellings: dict[tuple[str, ...], str] = {}
    for line, cells in rows[start + 1 :]:
        if len(cells) > len(header):
            raise source.error("the row has more cells than the header.", line)
        if cells == header or (len(cells) == 1 and cells[0].startswith("#")):
            continue
        for j in (member, *levels):
            if j >= len(cells) or not cells[j]:
                raise source.error("the cell is missing.", line, header[j])
        node: Any = groups
        for depth, j in enumerate(levels):
            likeness = (*(cells[k] for k in levels[:depth]), _likeness(cells[j]))
            if (first := spellings.setdefault(likeness, cells[j])) != cells[j]:
                cause = f"{cells[j]!r} and {first!r} look like one group. Spell them alike."
                raise source.error(f"{cause} If they are two, use JSON.", line, header[j])
            node = node.setdefault(cells[j], [] if j == levels[-1] else {})
        name = cells[member]
        is_position = name.isdecimal() and name not in names
        node.append(int(name) if is_position else name)
    if not groups:
        raise source.error("the file has a header but no groups.")
    return groups


def _likeness(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _header(rows: list[Row], source: Source) -> tuple[int, int, list[int]]:
    """Return the header's place among the rows, the members' column, and the levels' columns."""
    for start, (_, cells) in enumerate(rows):
        titles = {simplify(cell).removesuffix("s"): j for j, cell in enumerate(cells)}
        member = next((titles[title] for title in _MEMBER_TITLES if title in titles), None)
        levels = [j for j, cell in enumerate(cells) if cell and j != member]
        if member is not None and levels:
            return start, member, levels
    raise source.error(
        "a table of groups needs a header with 'column' (or 'view' or 'kernel') and then the "
        "levels from the top, such as: column,region,electrode."
    )
