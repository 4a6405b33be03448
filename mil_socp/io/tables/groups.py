"""Files that put columns, views or kernels into groups: JSON, or a table of memberships."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from mil_socp.io.tables.cells import Row, tidy, unescape
from mil_socp.io.tables.columns import listing, locate, simplify
from mil_socp.io.tables.delimited import text_rows
from mil_socp.io.tables.layout import trimmed
from mil_socp.io.tables.source import Column, FilePath, Source

_MEMBER_TITLES = ("column", "feature", "view", "kernel")
_REMARKS = re.compile(r"(remark|note|comment|description|explanation)s?")
_EXAMPLE = '{"left": ["x0", "x1"], "right": ["x2"]}'


def read_groups(
    path: FilePath,
    names: Sequence[str] | None,
    encoding: str | None,
    levels: Sequence[Column] | None = None,
) -> dict[str, Any]:
    """Return a dict from group to members, nested to any depth.

    In a table, a whole number is a position from 0, unless it is one of the columns' `names`.
    `encoding` is a table's; JSON is always UTF-8. `levels` are a table's columns, from the top;
    by default, all but those headed as remarks.
    """
    suffix = Path(path).suffix.lower()
    source = Source.at(path, format="csv")
    if suffix == ".json":
        if levels is not None:
            raise source.error("`levels=` names columns of a table, and this is JSON.")
        return _from_json(source)
    if suffix not in (".csv", ".tsv", ".txt"):
        raise source.error("a file of groups must be .json, .csv or .tsv.")
    return _from_table(
        replace(source, encoding=encoding or source.encoding), set(names or ()), levels
    )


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
        except RecursionError:
            raise source.error("the groups are nested hundreds deep.") from None
    if not isinstance(groups, dict):
        raise source.error(f"the groups must be one JSON object, such as {_EXAMPLE}.")
    return groups


def _from_table(source: Source, names: set[str], chosen: Sequence[Column] | None) -> dict[str, Any]:
    rows = [(line, [unescape(tidy(cell)) for cell in raw]) for line, raw in text_rows(source)]
    rows = [(line, cells) for line, raw in rows if (cells := trimmed(raw))]
    start, member, levels = _header(rows, source)
    header, groups = rows[start][1], dict[str, Any]()
    body = [(line, cells) for line, cells in rows[start + 1 :] if cells != header]
    if chosen is None:
        levels = _likely_levels(levels, header, [cells for _, cells in body], source)
    elif member in (levels := locate(chosen, "levels", header, len(header), source)) or not levels:
        raise source.error(
            f"`levels=` takes columns of groups, and {header[member]!r} holds members."
        )
    spellings: dict[tuple[str, ...], str] = {}
    for line, cells in body:
        if len(cells) > len(header):
            raise source.error("the row has more cells than the header.", line)
        if len(cells) == 1 and cells[0].startswith("#"):
            continue
        for j in (member, *levels):
            if j >= len(cells) or not cells[j]:
                advice = _found(levels, header) if len(levels) > 1 and j != member else ""
                raise source.error(f"the cell is missing. {advice}".strip(), line, header[j])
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


def _likely_levels(
    levels: list[int], header: list[str], table: list[list[str]], source: Source
) -> list[int]:
    """Leave out the columns of remarks, and name any other that does not look like a level."""
    kept = [j for j in levels if not _REMARKS.fullmatch(simplify(header[j]))] or levels
    if remarks := [header[j] for j in levels if j not in kept]:
        source.remark(f"{listing(remarks)} is taken for remarks. {_found(kept, header)}")
    table = [cells for cells in table if len(cells) > max(kept) and all(cells[j] for j in kept)]
    for above, j in pairwise(kept):
        parents = Counter(name for name, _ in {(cells[j], cells[above]) for cells in table})
        if shared := sorted(name for name, count in parents.items() if count > 1):
            fault = f"does not nest: {shared[0]!r} stands under more than one {header[above]!r}"
        elif 2 * sum(len(name.split()) > 2 for name in parents) > len(parents):
            fault = "reads like free text"
        else:
            continue
        source.remark(f"the column {header[j]!r} {fault}. {_found(kept, header)}")
    return kept


def _found(levels: list[int], header: list[str]) -> str:
    found = listing([header[j] for j in levels])
    return f"The levels found are {found}; choose others with `levels=`."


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
