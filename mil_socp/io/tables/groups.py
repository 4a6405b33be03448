"""Files that put columns, views or kernels into groups: JSON, or a table of memberships."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from mil_socp.exceptions import InputError
from mil_socp.io.tables.cells import refuse_lookalikes
from mil_socp.io.tables.columns import simplify
from mil_socp.io.tables.files import cells_of, open_table
from mil_socp.io.tables.source import Column, FilePath, Source

_MEMBER_TITLES = ["column", "columns", "feature", "features", "view", "views", "kernel", "kernels"]
_REMARKS = re.compile(r"(remark|note|comment|description|explanation)s?")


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
    if Path(path).suffix.lower() != ".json":
        source = Source.at(path, encoding=encoding or "utf-8-sig")
        return _from_table(source, set(names or ()), levels)
    if levels is not None:
        raise InputError(f"`levels=` names columns of a table, and {path} is JSON.")
    return _from_json(Source.at(path, format="csv"))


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
        raise source.error('the groups must be one JSON object, such as {"left": ["x0", "x1"]}.')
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
        raise source.error(f"`levels=` takes groups, and {table.title(member)!r} holds members.")
    frame, groups = table.whole(), dict[str, Any]()
    advice = f"The levels found are {table.titles(levels)}; choose others with `levels=`."
    cells = pd.DataFrame({j: cells_of(frame[j], source) for j in (*levels, member)}, frame.index)
    for j, column in cells.items():
        for line in column.index[column == ""][:1]:
            raise source.error(f"the cell is missing. {advice}", line, table.title(j))
        if j != member:
            refuse_lookalikes("group", column, source)
    for *above, group, name in cells.itertuples(index=False):
        node = reduce(lambda node, key: node.setdefault(key, {}), above, groups)
        is_position = name.isdecimal() and name not in names
        node.setdefault(group, []).append(int(name) if is_position else name)
    # A column of remarks under another heading gives itself away by not nesting.
    pairs = (cells[[a, b]].drop_duplicates()[b] for a, b in pairwise(levels))
    if chosen is None and (levels != others or any(lower.duplicated().any() for lower in pairs)):
        source.remark(f"some columns are taken for remarks, or do not nest. {advice}")
    return groups
