"""The sparse text of Andrews et al.: ``instance:bag:label index:value ...`` on each line."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, filterfalse
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.io.tables.cells import to_numbers
from mil_socp.io.tables.rows import Rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import check_count
from mil_socp.support.types import Matrix

# Our own files open with this comment. It keeps the width and the names, which the format cannot,
# and says that ids and labels are percent-encoded.
_NOTE = "# mil_socp "
_ENTRY = re.compile(r"\d{1,15}:[^:]+")


def read_sparse_text(source: Source) -> Rows:
    """Read the instances. Unless it is stated, indices count from 0 only if the file holds a 0."""
    note: dict[str, Any] = {}
    lines, keys, entries = [], [], []
    with source.text() as file:
        for line, text in enumerate(file, 1):
            if text.startswith(_NOTE + "{"):
                with source.parsing("sparse text"):
                    note = dict(json.loads(text.removeprefix(_NOTE)))
            elif tokens := re.sub(r"(?:^|\s)#.*", "", text).split():
                lines.append(line)
                entries.append(_entries(tokens, line, source))
                keys.append([unquote(part) if note else part for part in tokens[0].split(":")[1:]])
    if not lines:
        raise source.error("the file has no rows of data.")
    # Our own files count from 1, whatever the file that a model was fitted on did.
    base = 1 if note else source.index_base
    base = int(not any(0 in row for row in entries)) if base is None else base
    if base not in (0, 1):
        raise source.error(f"`index_base=` must be 0 or 1, not {base!r}.")
    width = source.n_features or note.get("n_features")
    end = check_count("n_features", width) + base if width else math.inf
    for line, row in zip(lines, entries, strict=True):
        if not base <= min(row, default=base) <= max(row, default=base) < end:
            cause = f"an index is outside {base} to {end - 1}. See `index_base=` and `n_features=`."
            raise source.error(cause, line)
    width = width or max(max(row, default=base) for row in entries) + 1 - base
    X = sparse_numbers(entries, lines, width, source, base)
    names = note["feature_names"] if len(note.get("feature_names") or ()) == width else None
    ids, labels = np.array(keys, dtype=object).T
    rows = stored_rows(X, ids, labels, names, source, np.array(lines))
    return replace(rows, roles={"index_base": base})


def _entries(tokens: list[str], line: int, source: Source) -> dict[int, str]:
    if tokens[0].count(":") != 2:
        raise source.error(f"expected instance:bag:label, not {tokens[0][:40]!r}.", line)
    for token in filterfalse(_ENTRY.fullmatch, tokens[1:]):
        raise source.error(f"the file is truncated, or {token[:40]!r} is no index:value.", line)
    entries = {int(index): value for index, value in (token.split(":") for token in tokens[1:])}
    if len(entries) < len(tokens) - 1:
        raise source.error("an index is given twice.", line)
    return entries


def sparse_numbers(
    rows: list[dict[int, str]], lines: list[int], width: int, source: Source, base: int = 0
) -> Matrix:
    """Return a matrix from each row's cells by index, where the first index is `base`."""
    values = [
        to_numbers([list(row.values())], [line], list(row), source.decimal or ".", source)[0]
        for row, line in zip(rows, lines, strict=True)
    ]
    columns = np.array([j for row in rows for j in row], dtype=np.int64) - base
    offsets = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((np.concatenate(values), columns, offsets), (len(rows), width))


def stored_entries(bag: Matrix) -> list[Iterator[tuple[int, float]]]:
    """Return each row's columns and values, in order, without its zeros."""
    matrix = sparse.lil_array(bag, copy=True)
    return list(map(zip, matrix.rows, matrix.data))


def write_sparse_text(path: Path, data: BagData) -> None:
    """Write one instance a line, with its bag's label, or ? if there is none."""
    note = {"n_features": data.bags[0].shape[1], "feature_names": data.feature_names}
    labels = ["?"] * len(data.bags) if data.y is None else [quote(f"{y}", "+") for y in data.y]
    numbers = count()
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{_NOTE}{json.dumps(note)}\n")
        for name, bag, label in zip(data.bag_ids.tolist(), data.bags, labels, strict=True):
            for row in stored_entries(bag):
                entries = "".join(f" {j + 1}:{value!r}" for j, value in row)
                file.write(f"{next(numbers)}:{quote(name, '+')}:{label}{entries}\n")
