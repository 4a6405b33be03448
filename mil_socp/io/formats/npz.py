"""NumPy's .npz archives of bags, read with their checksums and with no pickle."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.data.segments import stack_rows
from mil_socp.exceptions import FileFormatError
from mil_socp.io.tables.rows import Rows, as_features, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Array

FORMAT_VERSION = 1
_CSR_KEYS = ("data", "indices", "indptr", "shape")
_KEYS = {*_CSR_KEYS, "X", "bag", "bag_ids", "y", "instance_y", "feature_names", "metadata_names"}
Arrays = dict[str, NDArray[Any]]


def read_array(file: IO[bytes]) -> NDArray[Any]:
    """Read an .npy to its last byte, which is where an archive checks its checksum."""
    with file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):
            raise ValueError("an array is longer than its header says")
    return array


def read_archive(source: Source, choose: Callable[[list[str]], list[str]] = list) -> Arrays:
    """Read the arrays that `choose` picks from the names of all."""
    source.check_unpacked_size()
    with zipfile.ZipFile(source.path) as archive:
        for info in archive.infolist():
            # The list of members has no checksum, so hold it to each member's own header.
            archive.open(info).close()
            if b"PK\x01\x02" in info.comment + info.extra:
                raise ValueError("its list of arrays is cut short")
        names = choose([name[:-4] for name in archive.namelist() if name.endswith(".npy")])
        return {name: read_array(archive.open(f"{name}.npy")) for name in names}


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
    with source.parsing("an .npz archive of bags"):
        arrays = read_archive(source)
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
