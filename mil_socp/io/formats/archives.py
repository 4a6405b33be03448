"""Files of named arrays that hold many bags: our .npz, AnnData's .h5ad, and MATLAB's layouts."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.io import matlab

from mil_socp.data.bag_data import BagData
from mil_socp.data.bags import column_names
from mil_socp.data.segments import stack_rows
from mil_socp.exceptions import FileFormatError
from mil_socp.io.tables.cells import id_text
from mil_socp.io.tables.columns import BAG_NAMES, INSTANCE_LABEL_NAMES, listing
from mil_socp.io.tables.files import typed_table
from mil_socp.io.tables.rows import Rows, as_features, frame_rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra
from mil_socp.support.types import Array, Matrix

FORMAT_VERSION = 1
_CSR_KEYS = ("data", "indices", "indptr", "shape")
_KEYS = {*_CSR_KEYS, "X", "bag", "bag_ids", "y", "instance_y", "feature_names", "metadata_names"}
_SAMPLE_NAMES = {"sample", "sampleid", "samplename", "origident", "slide", "slideid"}
# A file's arrays by name. Each is read when it is called.
Arrays = dict[str, Callable[[], NDArray[Any]]]


def read_array(open_file: Callable[[], IO[bytes]]) -> NDArray[Any]:
    """Read an .npy to its last byte, which is where an archive checks its checksum."""
    with open_file() as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):
            raise ValueError("an array is longer than its header says")
    return array


@contextmanager
def open_npz(source: Source) -> Iterator[Arrays]:
    """Open an archive's arrays."""
    with source.parsing("an .npz archive of bags"), zipfile.ZipFile(source.path) as archive:
        source.check_unpacked_size()
        arrays: Arrays = {}
        for info in archive.infolist():
            # The list of members has no checksum, so hold it to each member's own header.
            archive.open(info).close()
            if b"PK\x01\x02" in info.comment + info.extra:
                raise ValueError("its list of arrays is cut short")
            if info.filename.endswith(".npy"):
                arrays[info.filename[:-4]] = partial(read_array, partial(archive.open, info))
        yield arrays


def as_coordinates(stored: NDArray[Any], rows: Rows) -> Array:
    """Check the stored places of some instances."""
    count, source = len(rows.lines), rows.source
    if stored.shape[:-1] not in ((count,), (1, count)) or stored.dtype.kind not in "iuf":
        raise source.error(
            f"the coordinates (coords) must be numbers, with one row for each of the {count} "
            f"instances, but are {stored.dtype} of shape {stored.shape}."
        )
    places = stored.reshape(count, -1).astype(float)
    return as_features(places, source, rows.lines, ["coords"] * places.shape[1])


def read_npz(source: Source) -> Rows:
    """Read the instances. An archive with no version is the plain layout."""
    with open_npz(source) as members:
        arrays = {name: read() for name, read in members.items()}
        if (version := int(arrays.get("format_version", 0))) > FORMAT_VERSION:
            raise source.error(f"the format version {version} is a later one. Upgrade mil_socp.")
        if "bag" not in arrays or not ("X" in arrays or set(_CSR_KEYS) <= arrays.keys()):
            raise source.error(
                f"expected the arrays bag and X (or {', '.join(_CSR_KEYS)}), not {list(arrays)}. "
                "If the file is one bag, name its array features."
            )
        X, bag = arrays.get("X"), arrays["bag"]
        if X is None:
            *parts, shape = (arrays[key] for key in _CSR_KEYS)
            (X := sparse.csr_array(tuple(parts), shape=tuple(shape))).check_format(full_check=True)
        ids = _by_row(arrays["bag_ids"], "bag_ids", bag, source) if "bag_ids" in arrays else bag
        labels = _by_row(arrays["y"], "y", bag, source) if "y" in arrays else None
        if labels is not None and labels.dtype.kind == "f" and np.isnan(labels).any():
            labels = np.where(np.isnan(labels), "", labels.astype(object))
        names = arrays["feature_names"].tolist() if "feature_names" in arrays else None
        rows = stored_rows(X, ids, labels, names, source)
        titles = {f"metadata_{j}": str(n) for j, n in enumerate(arrays.get("metadata_names", ()))}
        metadata = {}
        for key in (key for key in arrays if key not in _KEYS):
            with suppress(FileFormatError):
                metadata[titles.get(key, key)] = _by_row(arrays[key], key, bag, source)
        if "coords" in arrays:
            rows = replace(rows, coordinates=as_coordinates(arrays["coords"], rows))
        if (marks := arrays.get("instance_y")) is not None and marks.shape == bag.shape:
            rows = replace(rows, instance_labels=marks)
        credit = str(arrays.get("credit", ""))
        return replace(rows, credit=credit, metadata=metadata, header=list(metadata))


def _by_row(values: NDArray[Any], key: str, bag: NDArray[Any], source: Source) -> NDArray[Any]:
    """Spread an array with one entry a bag over the instances."""
    distinct, first_rows, owners = np.unique(bag, return_index=True, return_inverse=True)
    is_index = bag.dtype.kind in "iuf" and np.array_equal(distinct, np.arange(len(distinct)))
    # Unless bag is an index, the bags' order is clear only if they come in sorted order.
    if values.shape == distinct.shape and (is_index or (np.diff(first_rows) > 0).all()):
        return values[owners]
    if values.shape == bag.shape:
        return values
    raise source.error(
        f"{key} has shape {values.shape}. It needs an entry for each of the {len(bag)} instances, "
        f"or for each of the {len(distinct)} bags, with bag as an index from 0."
    )


def write_npz(path: Path, data: BagData) -> None:
    """Write the plain layout, with all else that the data has and a format version beside it."""
    X = stack_rows(data.bags)
    arrays = {key: getattr(X, key) for key in _CSR_KEYS} if sparse.issparse(X) else {"X": X}
    arrays |= {
        "format_version": FORMAT_VERSION,
        "bag": np.repeat(np.arange(len(data.bags)), [bag.shape[0] for bag in data.bags]),
        "bag_ids": data.bag_ids,
        "y": data.y,
        "feature_names": data.feature_names,
        "credit": data.credit,
    }
    for key, parts in (("coords", data.coordinates), ("instance_y", data.instance_labels)):
        arrays[key] = None if parts is None else np.concatenate(parts)
    if data.metadata is not None:
        arrays["metadata_names"] = list(map(str, data.metadata))
        for j, (_, column) in enumerate(data.metadata.items()):
            is_number = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
            texts = column.astype(object).where(column.notna(), "")
            arrays[f"metadata_{j}"] = column.to_numpy() if is_number else np.array(texts, dtype=str)
    with path.open("wb") as file:
        np.savez_compressed(file, **{key: own for key, own in arrays.items() if own is not None})


def read_h5ad(source: Source) -> Rows:
    """Read `obs` and one matrix: `X`, or the layer or the entry of `obsm` that `layer` names."""
    read = import_extra("anndata.io", extra="anndata", purpose="Reading .h5ad").read_elem
    h5py = import_extra("h5py", extra="anndata", purpose="Reading .h5ad")
    with source.parsing("an .h5ad file"), h5py.File(source.path, "r") as store:
        keys = {name: f"{at}/{name}" for at in ("obsm", "layers") for name in store.get(at, ())}
        keys |= {name: key for name, key in (("X", "X"), ("raw", "raw/X")) if key in store}
        if (key := keys.get(layer := source.layer or "X")) is None:
            raise source.error(f"there is no {layer!r}. `layer=` may be {listing(list(keys))}.")
        stored = store[key] if hasattr(store[key], "shape") else store[key].get("data")
        # Sparse values take eight bytes each, and their indices four more.
        size = 12 if stored != store[key] else max(stored.dtype.itemsize, 4)
        source.check_size(size * math.prod(getattr(stored, "shape", ())))
        X, obs = read(store[key]), read(store["obs"])
        var = None if key.startswith("obsm") else store["raw/var" if layer == "raw" else "var"]
        names = list(column_names(X) or ()) if var is None else list(map(str, read(var).index))
    table = typed_table(obs, list(map(str, obs.columns)), source)
    bags = table.locate("bag") or table.named(BAG_NAMES) or table.named(_SAMPLE_NAMES)
    if (bag := table.only(bags, "bag")) is None:
        raise source.error(f"name a cell's bag with `bag=`, among {listing(table.names or ())}.")
    frame = table.whole()
    varies = frame.groupby(frame[bag], observed=True).nunique().gt(1).any()
    roles = table.sheet_roles(bag, set(varies.index[varies]))
    marks = next(iter(table.named(INSTANCE_LABEL_NAMES)), None)
    roles = replace(roles, axes=table.locate("coordinates"), instance_label=marks)
    rows = frame_rows(frame, table, roles, ".")
    X = X if sparse.issparse(X) else np.asarray(X)
    cells = stored_rows(X, rows.ids, None, names or None, replace(source, coordinates=None))
    return replace(rows, X=cells.X, feature_names=cells.feature_names)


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
