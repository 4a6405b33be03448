"""Files that put columns, views or kernels into groups: JSON, or a table of memberships."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from mil_socp.io.tables.columns import simplify
from mil_socp.io.tables.files import open_table
from mil_socp.io.tables.source import Column, FilePath, Source

_MEMBER_TITLES = [
    name + end for name in ("column", "feature", "view", "kernel") for end in ("", "s")
]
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
    source = Source.at(path, format="csv", encoding=(suffix != ".json" and encoding) or "utf-8-sig")
    if suffix == ".json":
        if levels is not None:
            raise source.error("`levels=` names columns of a table, and this is JSON.")
        return _from_json(source)
    if suffix not in (".csv", ".tsv", ".txt"):
        raise source.error("a file of groups must be .json, .csv or .tsv.")
    return _from_table(source, set(names or ()), levels)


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
    table = open_table(source, titles=_MEMBER_TITLES)
    titles = [simplify(name) for name in table.names or ()]
    member = next((titles.index(title) for title in _MEMBER_TITLES if title in titles), None)
    others = [j for j, title in enumerate(titles) if title and j != member]
    if member is None or not others:
        raise source.error(
            "a table of groups needs a header with 'column' (or 'view' or 'kernel') and then the "
            "levels from the top, such as: column,region,electrode."
        )
    levels = [j for j in others if not _REMARKS.fullmatch(titles[j])] or others
    if chosen is not None and (member in (levels := table.locate("levels", chosen)) or not levels):
        raise source.error(
            f"`levels=` takes columns of groups, and {table.title(member)!r} holds members."
        )
    (columns, lines), groups = table.whole(), dict[str, Any]()
    advice = f"The levels found are {table.titles(levels)}; choose others with `levels=`."
    spellings: dict[tuple[str, ...], str] = {}
    for line, *cells in zip(lines, *columns, strict=True):
        for j in (j for j in (member, *levels) if not cells[j]):
            raise source.error(f"the cell is missing. {advice}", line, table.title(j))
        node: Any = groups
        for depth, j in enumerate(levels):
            loosely = unicodedata.normalize("NFKC", cells[j]).casefold().rstrip(".")
            first = spellings.setdefault((*(cells[k] for k in levels[:depth]), loosely), cells[j])
            if first != cells[j]:
                cause = f"{cells[j]!r} and {first!r} look like one group. Spell them alike."
                raise source.error(f"{cause} If they are two, use JSON.", line, table.title(j))
            node = node.setdefault(cells[j], [] if j == levels[-1] else {})
        name = cells[member]
        node.append(int(name) if name.isdecimal() and name not in names else name)
    if chosen is None and (remarks := [j for j in others if j not in levels]):
        source.remark(f"{table.titles(remarks)} is taken for remarks. {advice}")
    for above, j in pairwise(levels if chosen is None else ()):
        parents = Counter(name for name, _ in set(zip(columns[j], columns[above], strict=True)))
        if shared := sorted(name for name, count in parents.items() if count > 1):
            source.remark(
                f"the column {table.title(j)!r} does not nest: {shared[0]!r} stands under more "
                f"than one {table.title(above)!r}. {advice}"
            )
    return groups
