"""Files that put columns, views or kernels into groups: gene sets, JSON, or a table."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import pandas as pd

from mil_socp.io.tables.cells import id_text, refuse_lookalikes, tidy
from mil_socp.io.tables.columns import listing
from mil_socp.io.tables.files import Table, cells_of, open_table
from mil_socp.io.tables.source import Column, FilePath, Source

_MEMBERS = "column feature view kernel gene genesymbol genename hgncsymbol hugosymbol symbol"
_MEMBER_TITLES = [name + end for name in _MEMBERS.split() for end in ("", "s")]
_REMARKS = r"(remark|note|comment|description|explanation)s?|"
# From a group's name to its members, or to the groups within it.
Groups = dict[str, Any]


def read_groups(
    path: FilePath,
    columns: Iterable[Any] | None = None,
    encoding: str | None = None,
    levels: Sequence[Column] | None = None,
) -> Groups:
    """Read gene sets or other groups of columns, as `feature_groups` and `views` take them.

    Parameters
    ----------
    path : str or path
        A .gmt file; JSON; or a table, with either a column for each group, or a row for each
        membership, as in ``gene,pathway`` or ``column,region,electrode``.
    columns : sequence of str, optional
        The data's columns. Members that are not among them are dropped, and the columns that no
        group holds make one more, "other". A member also fits its column in each view.
    encoding : str, optional
        That of a table or a .gmt file. The default is UTF-8.
    levels : sequence of str or int, optional
        A table's columns of groups, from the top. By default, all but those headed as remarks.

    Returns
    -------
    dict
        From each group to its members, or to the groups within it.
    """
    reader = {".json": _from_json, ".gmt": _from_gmt}.get(Path(path).suffix.lower())
    encoding = (reader is not _from_json and encoding) or "utf-8-sig"
    source = Source.at(path, format="csv" if reader else None, encoding=encoding, header=True)
    if reader and levels is not None:
        raise source.error("`levels=` names columns of a table, and JSON and .gmt files have none.")
    names = None if columns is None else list(columns)
    groups = reader(source) if reader else _from_table(source, set(names or ()), levels)
    return groups if names is None else _among(groups, names, source)


def _among(groups: Groups, columns: list[Any], source: Source) -> Groups:
    """Keep the members that are columns, and add a group of the columns that are left."""
    exact, alike, absent, held = set(columns), defaultdict(list), {}, set()
    for column in columns:
        # Such as rna::TP53 in joined views, or TP53|7157 in TCGA's tables.
        for key in {str(column), *str(column).rpartition(":")[2].split("|")}:
            alike[key.casefold()].append(column)

    def kept(node: Any) -> Any:
        if isinstance(node, dict):
            return {name: own for name, child in node.items() if (own := kept(child))}
        if isinstance(node, list):
            return list(dict.fromkeys(column for member in node for column in kept(member)))
        is_position = isinstance(node, int) and 0 <= node < len(columns)
        found = [node] if node in exact else alike[str(node).casefold()]
        held.update(found := found or ([columns[node]] if is_position else []))
        absent[node] = not found
        return found

    groups, count = kept(groups), len(groups)
    lost = [member for member, is_absent in absent.items() if is_absent]
    if not groups:
        cause = f"no member, such as {listing(lost[:3])}, is a column"
        raise source.error(f"{cause}, such as {listing(columns[:3])}. Name them alike.")
    rest: Any = [column for column in columns if column not in held]
    notes = [f"{len(lost)} of {len(absent)} members are no column: {listing(lost)}"] * bool(lost)
    notes += [f"{count - len(groups)} of {count} groups are left empty"] * (count > len(groups))
    if rest:
        name = "other" if "other" not in groups else "other columns"
        notes.append(f"{len(rest)} of {len(columns)} columns are in no group, and make {name!r}")
        node = next(iter(groups.values()))
        while isinstance(node, dict):
            node, rest = next(iter(node.values())), {name: rest}
        groups[name] = rest
    if notes:
        source.remark(f"{'; '.join(notes)}.")
    return groups


def _from_gmt(source: Source) -> Groups:
    with source.text() as file:
        rows = {n: [tidy(c).strip('"') for c in text.split("\t")] for n, text in enumerate(file, 1)}
    rows = {line: cells for line, cells in rows.items() if any(cells) and cells[0][:1] != "#"}
    for line in (line for line, cells in rows.items() if len(cells) < 3):
        raise source.error("a set needs a name, a description and genes, parted by tabs.", line)
    source.refuse_repeats("the set", (cells[0] for cells in rows.values()), rows)
    return {name: [*dict.fromkeys(filter(None, genes))] for name, _, *genes in rows.values()}


def _from_json(source: Source) -> Groups:
    def distinct(pairs: list[tuple[str, Any]]) -> Groups:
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


def _from_table(source: Source, names: set[Any], chosen: Sequence[Column] | None) -> Groups:
    table = open_table(source, titles=_MEMBER_TITLES)
    frame, groups = table.whole(), Groups()
    cells = pd.DataFrame({j: cells_of(frame[j], source) for j in frame}, frame.index).map(id_text)
    if (member := next((j for t in _MEMBER_TITLES for j in table.named({t})), None)) is None:
        return _by_column(table, cells, names)
    others = [j for j in frame if j != member and table.title(j) != j]
    levels = [j for j in others if j not in table.like(_REMARKS)] or others
    levels = levels if chosen is None else table.locate("levels", chosen)
    if member in levels or not levels:
        raise source.error(f"{table.title(member)!r} holds members, and another must hold groups.")
    if len(levels) > 1 and chosen is None and cells[levels].isin(["0", "1", ""]).all(axis=None):
        return {str(table.title(j)): cells[member][cells[j] == "1"].tolist() for j in levels}
    advice = f"The levels found are {table.titles(levels)}; choose others with `levels=`."
    for j in (member, *levels):
        for line in cells.index[cells[j] == ""][:1]:
            raise source.error(f"the cell is missing. {advice}", line, table.title(j))
        firsts = cells[j].drop_duplicates().items() if j != member else ()
        refuse_lookalikes("group", {text: line for line, text in firsts}, source)
    may_count = member in table.like("(column|feature|view|kernel)s?")
    for *above, group, name in cells[[*levels, member]].drop_duplicates().itertuples(index=False):
        node = reduce(lambda node, key: node.setdefault(key, {}), above, groups)
        is_position = may_count and name.isdecimal() and name not in names
        node.setdefault(group, []).append(int(name) if is_position else name)
    if chosen is None and levels != others:
        source.remark(f"some columns are taken for remarks. {advice}")
    return groups


def _by_column(table: Table, cells: pd.DataFrame, names: set[Any]) -> Groups:
    """Read a table with a column for each group. One of memberships repeats its groups' names."""
    cells = cells.drop(columns=table.like(_REMARKS))
    groups = {str(table.title(j)): [*filter(None, cells[j])] for j in cells}
    repeats = any(len({name, *own}) <= 0.9 * (len(own) + 1) for name, own in groups.items())
    if repeats or len(groups) < max(1, cells.shape[1]) or not names.isdisjoint(groups):
        raise table.source.error(
            "a table of groups needs a header: either each group's name above its members, or "
            "'gene' (or 'column', 'view' or 'kernel') and then the levels from the top."
        )
    return {name: list(dict.fromkeys(own)) for name, own in groups.items()}
