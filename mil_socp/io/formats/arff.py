"""ARFF, Weka's or KEEL's: relational, with a bag a line, or flat, with an instance a line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.data.segments import stack_rows
from mil_socp.io.formats.sparse_text import sparse_numbers, stored_entries
from mil_socp.io.tables.cells import to_numbers
from mil_socp.io.tables.columns import Columns
from mil_socp.io.tables.files import table_of
from mil_socp.io.tables.header import Row
from mil_socp.io.tables.rows import Rows, as_ids, checked_rows, dense_if_full, table_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Indices, Matrix

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_NAME = re.compile(rf"{_QUOTED}|[^\s{{]+")
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}},]|[^\s{{}},%'\"]+|['\"]")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Lines = Iterator[tuple[int, str]]


@dataclass
class _Attribute:
    name: str
    # What a sparse row means when it leaves the attribute out.
    default: str
    inner: "list[_Attribute] | None" = None

    @cached_property
    def implied(self) -> dict[int, str]:
        """The values other than zero that a sparse instance of this bag may leave out."""
        return {j: item.default for j, item in enumerate(self.inner or ()) if item.default != "0"}


def is_keel(source: Source) -> bool:
    """Tell whether a file that its extension, such as .dat, calls a table is KEEL's ARFF."""
    if source.format != "csv":
        return False
    with source.text() as file:
        top = (line.strip() for line in file.read(2**12).split("\n"))
        first = next((line for line in top if line and not line.startswith("%")), "")
    return re.match(r"@relation(\s|$)", first, re.IGNORECASE) is not None


def arff_chunks(source: Source) -> Iterator[Rows]:
    """Yield the instances of an ARFF file, with their labels still as text."""
    with source.text() as file:
        lines = (
            (number, text)
            for number, line in enumerate(file, 1)
            if (text := line.strip()) and not text.startswith("%")
        )
        listed: dict[str, list[str]] = {}
        attributes = _read_header(lines, source, listed)
        rows = [(line, _values(text, attributes, line, source)) for line, text in lines]
    if not rows:
        raise source.error("the file is truncated: it has no rows after @data.")
    source = _with_keel_roles(listed, attributes, source)
    if any(attribute.inner is not None for attribute in attributes):
        yield _relational_rows(rows, attributes, source)
    else:
        names = [attribute.name for attribute in attributes]
        yield from table_rows(table_of(rows, names, [], source))


def _read_header(
    lines: Lines, source: Source, listed: dict[str, list[str]], *, nested: bool = False
) -> list[_Attribute]:
    """Return the attributes, and put the names after KEEL's @inputs and @outputs in `listed`."""
    attributes: list[_Attribute] = []
    for line, text in lines:
        keyword = text.split()[0].lower()
        if keyword == ("@end" if nested else "@data"):
            return attributes
        if keyword.removesuffix("s") in ("@input", "@output"):
            names = [token for token in _TOKEN.findall(text)[1:] if token[0] not in ",%"]
            listed[keyword.removesuffix("s")] = list(map(_unquote, names))
        elif keyword == "@attribute" and (declared := _declaration(text, lines)):
            name, kind = declared
            default = _unquote(kind[1]) if kind[0] == "{" and len(kind) > 1 else "0"
            is_bag = kind[0].lower() == "relational"
            if is_bag and nested:
                raise source.error("a bag within a bag cannot be read.", line)
            inner = _read_header(lines, source, listed, nested=True) if is_bag else None
            attributes.append(_Attribute(name, default, inner))
        elif keyword != "@relation":
            expected = "@end" if nested else "@data"
            raise source.error(f"expected @attribute or {expected}, not {text[:40]!r}.", line)
    raise source.error("the file is truncated: it ends before @data.")


def _declaration(text: str, lines: Lines) -> tuple[str, list[str]] | None:
    """Return an attribute's name and its type's tokens, which Weka lets run over several lines."""
    name, kind = "", []
    rest: str | None = text[len("@attribute") :].strip()
    while rest is not None:
        if not name and (match := _NAME.match(rest)):
            name, rest = match[0], rest[match.end() :]
        tokens = [token for token in _TOKEN.findall(rest) if token[0] != "%"]
        kind += tokens
        if name and kind and (kind[0] != "{" or "}" in tokens):
            return _unquote(name), kind
        following = next(lines, (0, "@"))[1]
        rest = None if following.startswith("@") else following
    return None


def _with_keel_roles(
    listed: dict[str, list[str]], attributes: list[_Attribute], source: Source
) -> Source:
    """Make the first input the bag and the output the label, where the user named no others."""
    inputs, outputs = listed.get("@input", []), listed.get("@output", [])
    outer = {attribute.name.casefold() for attribute in attributes if attribute.inner is None}
    if source.label is None and len(outputs) > 1:
        raise source.error(f"the outputs {outputs} could each be the label. Pass `label=`.")
    if source.label is None and outputs:
        source = replace(source, label=outputs[0])
    if source.bag is None and not source.samples and inputs and inputs[0].casefold() in outer:
        source = replace(source, bag=inputs[0])
    if source.features is not None or not inputs or len(outer) < len(attributes):
        return source
    columns = Columns(source, [attribute.name for attribute in attributes], len(attributes))
    taken, chosen = (
        columns.locate("bag") + columns.locate("label"),
        columns.locate("inputs", inputs),
    )
    return replace(source, features=[j for j in chosen if j not in taken])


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


def _values(text: str, attributes: list[_Attribute], line: int, source: Source) -> list[str]:
    """Split a row, which commas or white space part, and fill in a sparse one."""
    if not re.search(r"""[\s{}%?'"]|,$""", text):
        cells = text.split(",")
    elif (tokens := _tokens(text, line, source))[:1] == ["{"]:
        entries = _sparse_entries(tokens, len(attributes), line, source)
        cells = [entries.get(j, attribute.default) for j, attribute in enumerate(attributes)]
    else:
        cells = [
            "" if token == "," else _unquote(token)
            for before, token in zip([",", *tokens], tokens, strict=False)
            if token != "," or before == ","
        ]
    if len(cells) != len(attributes):
        short = "a cell is missing, or the file is truncated"
        cause = short if len(cells) < len(attributes) else "there is a value too many"
        raise source.error(
            f"{cause}: a row has {len(cells)} values for {len(attributes)} attributes.", line
        )
    return cells


def _sparse_entries(tokens: list[str], width: int, line: int, source: Source) -> dict[int, str]:
    items = [token for token in tokens[1:-1] if token != ","]
    indices = [int(index) if index.isdecimal() else width for index in items[::2]]
    if tokens[-1] != "}":
        raise source.error("the file is truncated, or a brace is never closed.", line)
    if len(items) % 2 or max(indices, default=0) >= width or len(set(indices)) < len(indices):
        raise source.error(
            f"a sparse row must be {{index value, ...}}, with distinct indices below {width}.", line
        )
    return dict(zip(indices, map(_unquote, items[1::2]), strict=True))


def _relational_rows(rows: list[Row], attributes: list[_Attribute], source: Source) -> Rows:
    if source.samples:
        raise source.error("the file holds bags, not a table of samples.")
    bag, content, label = _outer_roles(attributes, source)
    names = [item.name for item in attributes[content].inner or ()]
    roles = (columns := Columns(source, names, len(names))).select()
    seen: dict[str, int] = {}
    for index, (line, cells) in enumerate(rows):
        if seen.setdefault(text := str(index) if bag is None else cells[bag], line) != line:
            raise source.error(f"bag {text!r} is on line {seen[text]} too. Rename one.", line)
    chosen = np.array(roles.features + roles.axes)
    bags = [_instances(cells[content], attributes[content], chosen, n, source) for n, cells in rows]
    owners = np.repeat(np.arange(len(bags)), [matrix.shape[0] for matrix in bags])
    lines = np.array(list(seen.values()))
    ids = as_ids(list(seen), lines, None, source)[owners]
    labels = None if label is None else np.array([row[1][label] for row in rows], object)[owners]
    X = dense_if_full(stack_rows(bags), source)
    return checked_rows(X, ids, labels, lines[owners], columns, roles)


def _outer_roles(
    attributes: list[_Attribute], source: Source
) -> tuple[int | None, int, int | None]:
    """Return the places of the id, the instances and the class. Weka has them in that order."""
    columns = Columns(source, [attribute.name for attribute in attributes], len(attributes))
    content, *more = (j for j, attribute in enumerate(attributes) if attribute.inner is not None)
    if more:
        raise source.error("the file has several relational attributes, and a bag is one.")
    bag, label = columns.locate("bag"), columns.locate("label")
    if content in (*bag, *label):
        cause = "this holds the instances, not an id or a label."
        raise source.error(cause, column=columns.title(content))
    bag = bag or [j for j in range(content) if j not in label]
    if source.label is None:
        label = [j for j in range(content + 1, columns.width) if j not in bag]
    return columns.only(bag, "bag"), content, columns.only(label, "label")


def _instances(
    text: str, content: _Attribute, chosen: Indices, line: int, source: Source
) -> Matrix:
    attributes = content.inner or []
    texts = [row for part in text.split("\n") if (row := part.strip())]
    if not texts:
        raise source.error("the bag is empty: it has no instances.", line)
    if not all(row.startswith("{") for row in texts):
        table = np.array([_values(row, attributes, line, source) for row in texts], object)
        names = [attributes[j].name for j in chosen]
        return to_numbers(table[:, chosen].tolist(), [line] * len(table), names, ".", source)
    tokens = (_tokens(row, line, source) for row in texts)
    rows = [content.implied | _sparse_entries(own, len(attributes), line, source) for own in tokens]
    return sparse_numbers(rows, [line] * len(rows), len(attributes), source)[:, chosen]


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
        file.writelines(
            f"  @attribute {_quote(name)} numeric\n" for name in data.feature_names or ()
        )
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
