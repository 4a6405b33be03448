"""The sparse text of Andrews et al.: ``instance:bag:label index:value ...`` on each line."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.io.tables.cells import to_numbers
from mil_socp.io.tables.rows import Rows, dense_if_full, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Matrix

# Our own files open with this comment. It keeps the width and the names, which the format cannot,
# and says that ids and labels are percent-encoded.
_NOTE = "# mil_socp "
_ENTRY = re.compile(r"(\d{1,15}):([^:]+)")


def read_sparse_text(source: Source) -> Rows:
    """Read the instances. Unless it is stated, indices count from 0 only if the file holds a 0."""
    note: dict[str, Any] = {}
    lines, keys, indices, values = [], [], [], []
    with source.text() as file:
        for line, text in enumerate(file, 1):
            if text.startswith(_NOTE + "{"):
                note = _read_note(text, line, source)
            elif tokens := re.sub(r"(?:^|\s)#.*", "", text).split():
                key, columns, numbers = _parse_line(tokens, line, text.endswith("\n"), source)
                lines.append(line)
                keys.append([unquote(part) for part in key] if note else key)
                indices.append(columns)
                values.append(numbers)
    if not lines:
        raise source.error("the file has no rows of data.")
    # Our own files count from 1, whatever the file that a model was fitted on did.
    base = 1 if note else source.index_base
    if base is None:
        base = int(not any(0 in row for row in indices))
    X = _matrix(indices, values, lines, base, source.n_features or note.get("n_features"), source)
    names = note.get("feature_names")
    names = names if names and len(names) == X.shape[1] else None
    ids, labels = np.array(keys, dtype=object).T
    rows = stored_rows(
        dense_if_full(X, source), ids.tolist(), labels, names, source, np.array(lines)
    )
    return replace(rows, roles={"index_base": base})


def _read_note(text: str, line: int, source: Source) -> dict[str, Any]:
    try:
        return dict(json.loads(text.removeprefix(_NOTE)))
    except ValueError as error:
        raise source.error(
            f"the opening comment is truncated or damaged ({error}).", line
        ) from None


def _parse_line(
    tokens: list[str], line: int, is_whole: bool, source: Source
) -> tuple[list[str], list[int], Array]:
    def malformed(token: str, form: str) -> Exception:
        cut = "the file is truncated: " if not is_whole and token is tokens[-1] else ""
        return source.error(f"{cut}expected {form}, not {token[:40]!r}.", line)

    key = tokens[0].split(":")
    if len(key) != 3:
        raise malformed(tokens[0], "instance:bag:label")
    columns, cells = [], []
    for token in tokens[1:]:
        if not (match := _ENTRY.fullmatch(token)):
            raise malformed(token, "index:value")
        columns.append(int(match[1]))
        cells.append(match[2])
    if len(set(columns)) < len(columns):
        twice = next(a for a, b in pairwise(sorted(columns)) if a == b)
        raise source.error("the index is given twice.", line, twice)
    return key[1:], columns, to_numbers([cells], [line], columns, source.decimal or ".", source)[0]


def _matrix(
    indices: list[list[int]],
    values: list[Array],
    lines: list[int],
    base: int,
    width: Any,
    source: Source,
) -> Matrix:
    columns = np.array([j for row in indices for j in row], dtype=np.int64)
    columns -= base
    offsets = np.cumsum([0, *map(len, indices)])
    if columns.min(initial=0) < 0:
        raise source.error(
            "there is an index 0, but the indices were to count from 1. If this file counts from "
            "0, pass `index_base=0`.",
            next(line for line, row in zip(lines, indices, strict=True) if 0 in row),
        )
    needed = int(columns.max(initial=0)) + 1
    if width is not None and check_count("n_features", width) < needed:
        row = np.searchsorted(offsets, np.argmax(columns >= width), side="right") - 1
        raise source.error(
            f"an index is past the {width} features. Raise `n_features=`.", lines[row]
        )
    return sparse.csr_array(
        (np.concatenate(values), columns, offsets), (len(lines), width or needed)
    )


def stored_entries(bag: Matrix) -> Iterator[list[tuple[int, float]]]:
    """Yield each row's columns and values, in order, without its zeros."""
    matrix = sparse.csr_array(bag, copy=True)
    matrix.sum_duplicates()
    entries = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
    for start, stop in pairwise(matrix.indptr):
        yield entries[start:stop]


def write_sparse_text(path: Path, data: BagData) -> None:
    """Write one instance a line, with its bag's label, or ? if there is none."""
    note = {"n_features": data.bags[0].shape[1], "feature_names": data.feature_names}
    labels = (
        ["?"] * len(data.bags) if data.y is None else [quote(str(y), "+") for y in data.y.tolist()]
    )
    numbers = count()
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{_NOTE}{json.dumps(note)}\n")
        for name, bag, label in zip(data.bag_ids.tolist(), data.bags, labels, strict=True):
            for row in stored_entries(bag):
                entries = "".join(f" {j + 1}:{value!r}" for j, value in row)
                file.write(f"{next(numbers)}:{quote(name, '+')}:{label}{entries}\n")
