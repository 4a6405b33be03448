"""NumPy's arrays, whose headers are checked first, and the .npz that keeps all of `BagData`."""

import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.data.segments import stack_rows
from mil_socp.io.tables.rows import Rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.types import Array, Matrix

FORMAT_VERSION = 1
_CSR_KEYS = ("data", "indices", "indptr", "shape")


def read_header(file: IO[bytes], size: int, source: Source) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and type of the array that `size` bytes hold, without reading it."""
    is_first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    claimed, found = math.prod(shape) * dtype.itemsize, size - file.tell()
    if claimed != found and not dtype.hasobject:
        raise source.error(
            f"the file is truncated or damaged: an array of shape {shape} takes {claimed:,} bytes, "
            f"but has {found:,}."
        )
    return shape, dtype


@dataclass(frozen=True)
class Member:
    """An array of an archive. As with an HDF5 dataset, ``member[()]`` reads it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], IO[bytes]]

    def __getitem__(self, _: tuple[()]) -> NDArray[Any]:
        # Its checksum is checked at its last byte.
        with self.open() as file:
            return np.lib.format.read_array(file, allow_pickle=False)


def members(archive: zipfile.ZipFile, source: Source) -> dict[str, Member]:
    """Return the arrays of an .npz archive by name."""
    found = {}
    source.check_unpacked_size()
    for info in archive.infolist():
        # The list of members has no checksum, so hold it to each member's own header.
        with archive.open(info) as file:
            if b"PK\x01\x02" in info.comment + info.extra:
                raise ValueError("its list of arrays is cut short")
            if info.filename.endswith(".npy"):
                shape, dtype = read_header(file, info.file_size, source)
                found[info.filename[:-4]] = Member(shape, dtype, partial(archive.open, info))
    return found


def as_coordinates(stored: Member | NDArray[Any], count: int, source: Source) -> Array:
    """Return the stored places of `count` instances."""
    if stored.shape[:-1] not in ((count,), (1, count)) or stored.dtype.kind not in "iuf":
        raise source.error(
            f"the coordinates (coords) must be numbers, with one row for each of the {count} "
            f"instances, but are {stored.dtype} of shape {stored.shape}."
        )
    source.check_size(8 * math.prod(stored.shape))
    places = stored[()].reshape(count, stored.shape[-1]).astype(float)
    for row in np.flatnonzero(~np.isfinite(places).all(axis=1))[:1]:
        raise source.error("a coordinate is not a finite number.", row + 1)
    return places


def read_npz(source: Source) -> Rows:
    """Read the instances. An archive with no version is the plain layout."""
    with source.parsing("an .npz archive of bags"):
        with zipfile.ZipFile(source.path) as archive:
            arrays = {name: member[()] for name, member in members(archive, source).items()}
        if (version := int(arrays.get("format_version", 0))) > FORMAT_VERSION:
            raise source.error(
                f"the file has format version {version}, and this mil_socp reads up to "
                f"{FORMAT_VERSION}. Upgrade mil_socp."
            )
        if "bag" not in arrays or not ("X" in arrays or set(_CSR_KEYS) <= arrays.keys()):
            raise source.error(
                f"expected the arrays bag and X (or {', '.join(_CSR_KEYS)}), not {list(arrays)}. "
                "If the file is one bag, name its array features."
            )
        X, bag = arrays["X"] if "X" in arrays else _csr(arrays), arrays["bag"]
        if bag.shape != X.shape[:1]:
            raise source.error(f"bag has shape {bag.shape}, but there are {X.shape[0]} instances.")
        ids = _by_row(arrays["bag_ids"], "bag_ids", bag, source) if "bag_ids" in arrays else bag
        labels = _by_row(arrays["y"], "y", bag, source) if "y" in arrays else None
        if labels is not None and labels.dtype.kind == "f" and np.isnan(labels).any():
            labels = np.where(np.isnan(labels), "", labels.astype(object))
        names = arrays["feature_names"].tolist() if "feature_names" in arrays else None
        rows = stored_rows(X, ids, labels, names, source)
        titles = arrays["metadata_names"].tolist() if "metadata_names" in arrays else []
        metadata = {
            title: _by_row(arrays[f"metadata_{j}"], title, bag, source)
            for j, title in enumerate(titles)
        }
        if "coords" in arrays:
            rows = replace(rows, coordinates=as_coordinates(arrays["coords"], len(bag), source))
        return replace(rows, credit=str(arrays.get("credit", "")), metadata=metadata)


def _csr(arrays: dict[str, Any]) -> Matrix:
    *parts, shape = (arrays[key] for key in _CSR_KEYS)
    matrix = sparse.csr_array(tuple(parts), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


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
    if data.coordinates is not None:
        arrays["coords"] = np.concatenate(data.coordinates)
    if data.metadata is not None:
        arrays["metadata_names"] = list(map(str, data.metadata))
        for j, (_, column) in enumerate(data.metadata.items()):
            is_number = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
            texts = column.astype(object).where(column.notna(), "")
            arrays[f"metadata_{j}"] = column.to_numpy() if is_number else np.array(texts, dtype=str)
    with path.open("wb") as file:
        np.savez_compressed(
            file, **{key: value for key, value in arrays.items() if value is not None}
        )
