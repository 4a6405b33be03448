"""Bags in MATLAB's files: plain arrays, a cell array, or a PRTools dataset."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.io import matlab

from mil_socp.data.segments import stack_rows
from mil_socp.io.tables.cells import id_text
from mil_socp.io.tables.rows import Rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Matrix


def read_matlab(source: Source) -> Rows:
    """Read the instances of a MAT-file of version 7 or before."""
    with source.parsing("a MATLAB file of bags"), source.path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            raise source.error("this is a version 7.3 MAT-file. Save it in MATLAB with '-v7'.")
        variables = {k: v for k, v in matlab.loadmat(file).items() if not k.startswith("__")}
        X, ids, labels = _unpack(variables, source)
        y = np.array(labels or [""] * len(ids), object)
        if not any(map(_is_cell, variables.values())) or "bag_ids" in map(str.lower, variables):
            return stored_rows(X, ids, y, None, source)
        # A cell array ends each instance with its own label, which would give the answer away.
        last = (X[:, [-1]].toarray() if sparse.issparse(X) else X[:, -1]).ravel()
        is_label = np.isin(last, (-1, 0, 1)).all() or set(_texts(last)) <= set(labels)
        is_label = is_label and X.shape[1] > 1
        rows = stored_rows(X[:, :-1] if is_label else X, ids, y, None, source)
        # Often that is only the bag's label again.
        is_own = is_label and len(set(zip(ids, last, strict=True))) > len(set(ids))
        return replace(rows, instance_labels=np.array(_texts(last), object) if is_own else None)


def _unpack(variables: dict[str, Any], source: Source) -> tuple[Matrix, list[str], list[str]]:
    named = {name.lower(): value for name, value in variables.items()}
    if {"features", "bag_ids"} <= named.keys():
        return named["features"], _texts(named["bag_ids"]), _texts(named.get("labels", []))
    found = [name for name, value in variables.items() if _is_cell(value) or _is_dataset(value)]
    if len(found) > 1:
        raise source.error(f"{found} each hold bags. Save each in a file of its own.")
    for value in map(variables.__getitem__, found):
        return (_from_cell if _is_cell(value) else _from_dataset)(value, source)
    is_object = any(isinstance(value, matlab.MatlabOpaque) for value in variables.values())
    held = "a MATLAB class object, which only MATLAB can open" if is_object else list(variables)
    raise source.error(
        f"no bags were found in {held}. Save the arrays features, labels and bag_ids; a cell array "
        "with a bag and its label in each row; or a PRTools dataset with ident.milbag."
    )


def _is_cell(value: Any) -> bool:
    is_pairs = value.dtype == object and value.shape[1:] == (2,) and len(value) > 0
    return is_pairs and all(bag.dtype.kind in "biuf" for bag in value[:, 0])


def _is_dataset(value: Any) -> bool:
    return {"data", "nlab", "ident"} <= set(value.dtype.names or ())


def _texts(values: Any) -> list[str]:
    """Return a vector of numbers, a character matrix or a cell of strings as text."""
    flat = np.ravel(values.toarray() if sparse.issparse(values) else values)
    items = [item.item() if item.size else None for item in map(np.asarray, flat)]
    return [id_text(item).strip() for item in items]


def _from_cell(cell: NDArray[Any], source: Source) -> tuple[Matrix, list[str], list[str]]:
    ids, labels = [], []
    for number, (bag, label) in enumerate(cell, 1):
        if not bag.shape[0] or bag.shape[1] != cell[0, 0].shape[1]:
            cause = f"the bag is empty, or its {bag.shape[1]} columns are not those of the first."
            raise source.error(cause, number)
        if len(own := set(_texts(label))) > 1:
            raise source.error(f"the bag has conflicting labels: {sorted(own)}.", number)
        ids += [str(number)] * bag.shape[0]
        labels += [own.pop() if own else ""] * bag.shape[0]
    return stack_rows(list(cell[:, 0])), ids, labels


def _from_dataset(record: NDArray[Any], source: Source) -> tuple[Matrix, list[str], list[str]]:
    dataset = record.flat[0]
    classes, current = dataset["lablist"], 0
    if classes.dtype == object and classes.shape[1] == 4:
        # Each row is one labelling, and the last row says which of them is in use.
        current = int(classes[-1, 1].item()) - 1
        classes = classes[current, 0]
    # Class 0 means unlabelled.
    names = ["", *_texts(classes)]
    labels = [names[int(number)] for number in dataset["nlab"][:, current]]
    return dataset["data"], _texts(dataset["ident"].flat[0]["milbag"]), labels
