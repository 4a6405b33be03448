"""The text formats of Weka and its kin: ARFF, KEEL's ARFF, and C4.5.

ARFF is relational, with a bag a line, or flat, with an instance a line. C4.5 is as UCI keeps MUSK:
bag, instance name, features, class.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.io.formats.sparse_text import sparse_numbers, stored_entries
from mil_socp.io.tables.cells import is_missing, is_number
from mil_socp.io.tables.columns import BAG_NAMES, Columns, as_list, simplify
from mil_socp.io.tables.files import check_width, open_table, table_of
from mil_socp.io.tables.header import HEAD_ROWS, Row, trimmed
from mil_socp.io.tables.rows import Rows, stored_rows, table_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Matrix

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}},]|[^\s{{}},%'\"]+|['\"]")
# Weka lets a declaration run over several lines, with comments between them.
_GAP = r"(?:\s|%.*)*+"
_DECLARATION = re.compile(
    rf"^@end|^@attribute{_GAP}({_QUOTED}|[^\s{{]+){_GAP}"
    rf"(?:\{{{_GAP}({_QUOTED}|[^\s,}}]+)|(relational))?",
    re.IGNORECASE | re.MULTILINE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

# Each attribute's name, and what a sparse row means when it leaves the attribute out.
Attributes = list[tuple[str, str]]


def is_keel(source: Source) -> bool:
    """Tell whether a file that its extension, such as .dat, calls a table is KEEL's ARFF."""
    if source.format != "csv":
        return False
    with source.text() as file:
        return re.match(rf"{_GAP}@relation(\s|$)", file.read(2**12), re.IGNORECASE) is not None


def arff_chunks(source: Source) -> Iterator[Rows]:
    """Yield the instances of an ARFF file, with their labels still as text."""
    with source.text() as file:
        lines = ((n, text) for n, text in enumerate(map(str.strip, file), 1) if text[:1] not in "%")
        top = "\n".join(takewhile(lambda t: t[:5].lower() != "@data", (text for _, text in lines)))
        outer, inner, contents = _declared(top)
        rows = [(line, _values(text, outer, line, source)) for line, text in lines]
    if not rows:
        raise source.error("the file is truncated: it ends before @data or its rows.")
    names = [name for name, _ in outer]
    source = _with_keel_roles(top, Columns(source, names, len(names)), contents)
    if not contents:
        yield from table_rows(table_of(rows, names, [], source))
    elif source.samples or len(contents) > 1:
        raise source.error("bags need one relational attribute, and a table of samples none.")
    else:
        yield _relational_rows(rows, Columns(source, names, len(names)), contents[0], inner)


def _declared(header: str) -> tuple[Attributes, Attributes, list[int]]:
    """Return a row's attributes, an instance's, and the places of the relational ones."""
    outer, inner, contents = Attributes(), Attributes(), []
    level = outer
    for name, first_value, is_relational in _DECLARATION.findall(header):
        if name:
            level.append((_unquote(name), _unquote(first_value or "0")))
        if is_relational:
            contents.append(len(outer) - 1)
        level = inner if is_relational else level if name else outer
    return outer, inner, contents


def _with_keel_roles(header: str, columns: Columns, contents: list[int]) -> Source:
    """Make the first input the bag and the output the label, where the user named no others."""

    def listed(keyword: str) -> list[int]:
        text = "\n".join(re.findall(rf"(?im)^@{keyword}s?\b(.*)", header))
        names = [_unquote(token) for token in _TOKEN.findall(text) if token[0] not in ",%"]
        # In a relational file, the later inputs may be attributes of an instance.
        return columns.locate(keyword, names[:1] if contents else names)

    source, inputs = columns.source, listed("input")
    if source.label is source.time is None:
        source = replace(source, label=columns.only(listed("output"), "label"))
    if source.bag is None and not source.samples and inputs and inputs[0] not in contents:
        source = replace(source, bag=inputs[0])
    keys = columns.locate("bag", source.bag) + columns.locate("label", source.label)
    is_free = source.features is None and inputs and not contents
    return replace(source, features=[j for j in inputs if j not in keys]) if is_free else source


def _unquote(token: str) -> str:
    if token[0] not in "'\"":
        return "" if token == "?" else token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _tokens(text: str, line: int, source: Source) -> list[str]:
    tokens = [token for token in _TOKEN.findall(text) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise source.error("the file is truncated, or a quote is never closed.", line)
    while tokens and tokens[-1] == ",":
        tokens.pop()
    if "{" in tokens[1:]:
        raise source.error("a weight in braces cannot be read. Remove the weights.", line)
    return tokens


def _values(text: str, attributes: Attributes, line: int, source: Source) -> list[str]:
    """Split a row, which commas or white space part, and fill in a sparse one."""
    if not re.search(r"""[\s{}%?'"]|,$""", text):
        cells = text.split(",")
    elif text.startswith("{"):
        entries = _sparse_entries(text, len(attributes), line, source)
        cells = [entries.get(j, default) for j, (_, default) in enumerate(attributes)]
    else:
        pairs = pairwise([",", *_tokens(text, line, source)])
        cells = ["" if b == "," else _unquote(b) for a, b in pairs if b != "," or a == ","]
    if len(cells) != len(attributes):
        cause = f"a row has {len(cells)} values for {len(attributes)} attributes"
        raise source.error(f"a cell is missing or spare, or the file is truncated: {cause}.", line)
    return cells


def _sparse_entries(text: str, width: int, line: int, source: Source) -> dict[int, str]:
    tokens = _tokens(text, line, source)
    items = [token for token in tokens[1:-1] if token != ","]
    indices = [int(index) if index.isdecimal() else width for index in items[::2]]
    is_whole = tokens[-1] == "}" and len(items) == 2 * len(set(indices))
    if not is_whole or max(indices, default=0) >= width:
        cause = f"a sparse row must be {{index value, ...}}, with distinct indices below {width}"
        raise source.error(f"{cause}. Is the file truncated?", line)
    return dict(zip(indices, map(_unquote, items[1::2]), strict=True))


def _relational_rows(rows: list[Row], outer: Columns, content: int, inner: Attributes) -> Rows:
    """Return the bags' instances. Weka has the id before them, and the class after."""
    source, bags, labels = outer.source, outer.locate("bag"), outer.locate("label")
    if content in bags + labels or source.time is not None:
        raise source.error("a relational file has only an id, the instances and a label to name.")
    bag = outer.only(bags or [j for j in range(content) if j not in labels], "bag")
    others = [j for j in range(content + 1, outer.width) if j != bag]
    label = outer.only(others if source.label is None else labels, "label")
    names = [str(at) if bag is None else cells[bag] for at, (_, cells) in enumerate(rows)]
    source.refuse_repeats("bag", names, (line for line, _ in rows))
    instances = []
    for name, (line, cells) in zip(names, rows, strict=True):
        if not (own := [text for part in cells[content].split("\n") if (text := part.strip())]):
            raise source.error("the bag is empty: it has no instances.", line)
        instances += [(text, line, name, "" if label is None else cells[label]) for text in own]
    texts, lines, ids, y = zip(*instances, strict=True)
    X = _instances(list(zip(texts, lines, strict=True)), inner, source)
    return stored_rows(X, ids, np.array(y, object), [n for n, _ in inner], source, np.array(lines))


def _instances(rows: list[tuple[str, int]], attributes: Attributes, source: Source) -> Matrix:
    """Return the cells as text or, if every row is sparse, as a sparse matrix."""
    if not all(text.startswith("{") for text, _ in rows):
        return np.array([_values(text, attributes, line, source) for text, line in rows], object)
    width, implied = len(attributes), {j: v for j, (_, v) in enumerate(attributes) if v != "0"}
    entries = [implied | _sparse_entries(text, width, line, source) for text, line in rows]
    return sparse_numbers(entries, [line for _, line in rows], width, source)


def write_arff(path: Path, data: BagData) -> None:
    """Write relational ARFF, with sparse rows for sparse bags."""
    ids = [_quote(name) for name in data.bag_ids.tolist()]
    classes = "" if data.y is None else ",".join(map(_quote, np.unique(data.y).tolist()))
    is_measured = data.y is not None and data.y.dtype.kind == "f" and (data.y % 1).any()
    kind = "numeric" if is_measured else f"{{{classes}}}"
    labels = [""] * len(ids) if data.y is None else [f",{_quote(y)}" for y in data.y.tolist()]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"@relation bags\n\n@attribute bag_id {{{','.join(ids)}}}\n")
        file.write("@attribute bag relational\n")
        file.writelines(f"  @attribute {_quote(n)} numeric\n" for n in data.feature_names or ())
        file.write("@end bag\n")
        file.write(f"@attribute class {kind}\n\n@data\n" if classes else "\n@data\n")
        for name, bag, label in zip(ids, data.bags, labels, strict=True):
            instances = "\\n".join(_instance_texts(bag))
            file.write(f'{name},"{instances}"{label}\n')


def _instance_texts(bag: Matrix) -> list[str]:
    if not sparse.issparse(bag):
        return [",".join(map(repr, row)) for row in bag.tolist()]
    return [f"{{{','.join(f'{j} {value!r}' for j, value in row)}}}" for row in stored_entries(bag)]


def _quote(value: object) -> str:
    text = str(value)
    if re.fullmatch(r"[\w.+-]+", text):
        return text
    for letter, character in {"\\": "\\", "'": "'", **_ESCAPES}.items():
        text = text.replace(character, f"\\{letter}")
    return f"'{text}'"


def c45_chunks(source: Source) -> Iterator[Rows]:
    """Yield checked chunks. A .names file beside the data gives the names, where there is one."""
    with source.text() as file:
        rows = [row for row in enumerate(map(_c45_cells, file), 1) if any(row[1])]
    head = [trimmed(cells) for _, cells in rows[:HEAD_ROWS]]
    if not _is_c45(head, source):
        # The extension is also used for any table at all.
        return table_rows(open_table(replace(source, format="csv")))
    width = max(map(len, head), key=[len(cells) for cells in head].count)
    names, skip = _names_file(source, width)
    # An instance's name follows its bag's.
    seconds = [cells[1] for cells in head if len(cells) > 2]
    if not source.samples and not any(is_number(cell) or is_missing(cell) for cell in seconds):
        skip.append(1)
    bag = 0 if source.bag is None and not source.samples else source.bag
    source = replace(source, bag=bag, label=-1 if source.label is None else source.label)
    table = table_of(rows, names, rows[:HEAD_ROWS], source)
    for row in rows:
        check_width(*row, table)
    return table_rows(table, skip=skip + [width - 1] * (source.label is False))


def _is_c45(head: list[list[str]], source: Source) -> bool:
    """Tell whether the rows are parted by commas and start at once, with no header or title."""
    if not head or source.header or source.separator or source.decimal:
        return False
    given = [name for name in as_list(source.bag) if isinstance(name, str)]
    is_header = not set(map(simplify, head[0])).isdisjoint(BAG_NAMES | set(map(simplify, given)))
    is_parted_otherwise = any(mark in cell for cell in head[0] for mark in ";\t")
    return not is_header and not is_parted_otherwise and any(map(is_number, head[0][1:]))


def _c45_cells(line: str) -> list[str]:
    text = re.sub(r"(?<!\\)\|.*", "", line).strip().removesuffix(".")
    if "\\" not in text:
        return text.split(",")
    return [re.sub(r"\\(.)", r"\1", cell) for cell in re.split(r"(?<!\\),", text)]


def _names_file(source: Source, width: int) -> tuple[list[str] | None, list[int]]:
    """Return the names in the .names file, and the columns that it says to ignore.

    Many such files at UCI are prose. One that does not declare every column is not used.
    """
    path = source.path.with_suffix(".NAMES" if source.path.suffix.isupper() else ".names")
    if not path.is_file():
        return None, []
    with replace(source, path=path).text() as file:
        entries = re.findall(r"^\s*([^:,|\n]+?)\s*:\s*([^|\n]*)", file.read(), re.MULTILINE)
    kinds = [kind.strip(" .\t").lower() for _, kind in entries]
    if len(entries) != width - 1 or "continuous" not in kinds:
        return None, []
    ignored = [j for j, kind in enumerate(kinds) if kind == "ignore"]
    return [*(name for name, _ in entries), "class"], ignored
