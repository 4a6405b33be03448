"""A file that holds one bag: named arrays, or a table."""

import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.io.formats.npz import Member, as_coordinates, members, read_header
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.tables.columns import BAG_NAMES, Columns, listing, simplify
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra
from mil_socp.support.types import Array

ARRAY_FORMATS = {"npy": "an .npy file", "npz": "an .npz archive", "hdf5": "an HDF5 file"}
_FEATURES, _COORDINATES = ("features", "X", "feats", "embeddings"), ("coords", "coordinates")


@dataclass(frozen=True, eq=False)
class BagFile:
    """The outline of a file's instances. `load` reads them, which a table has had to already."""

    source: Source
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], NDArray[Any]]
    coordinates: Array | None = None
    names: list[str] | None = None


def is_one_bag(arrays: Collection[str]) -> bool:
    """Tell whether an .npz of these arrays is one bag. X alone may be many, less their `bag`."""
    signs = {*_FEATURES, *_COORDINATES, "arr_0"} - {"X"}
    return not signs.isdisjoint(arrays) and BAG_NAMES.isdisjoint(map(simplify, arrays))


def open_bag(source: Source) -> BagFile:
    """Check all that a file says of itself, and read its coordinates."""
    if source.format not in ARRAY_FORMATS:
        rows = read_rows(replace(source, samples=True, one_bag=True, bag=False, label=False))
        return BagFile(
            source, rows.X.shape, rows.X.dtype, lambda: rows.X, rows.coordinates, rows.feature_names
        )
    with _arrays(source) as arrays:
        if "bag" in arrays and len(np.unique(arrays["bag"][()])) > 1:
            raise source.error("the file holds several bags, and here a file is one bag.")
        others = [name for name in arrays if name not in _COORDINATES and "/" not in name]
        if not (keys := [key for key in _FEATURES if key in arrays] or others * (len(others) == 1)):
            raise source.error(
                "there is no array named 'features' at the top of the file, which has "
                f"{listing(list(arrays)) or 'none'}."
            )
        stored, dtype = arrays[keys[0]].shape or (), arrays[keys[0]].dtype
        # A data loader adds an axis for its batch of one.
        shape = stored[1:] if len(stored) == 3 and stored[0] == 1 else stored
        if len(shape) != 2 or not shape[1] or dtype.kind not in "biuf":
            raise source.error(
                f"a bag must be real numbers of shape (instances, features), not {dtype} of shape "
                f"{stored}.{' A pickle is never opened.' * dtype.hasobject}"
            )
        if not shape[0]:
            raise source.error("the bag is empty: it has no instances.")
        source.check_size(shape[0] * shape[1] * dtype.itemsize)
        found = [arrays[name] for name in _COORDINATES if name in arrays]
        places = as_coordinates(found[0], shape[0], source) if found else None
    chosen: Any = slice(None)
    if source.features is not None or source.ignore is not None:
        chosen = Columns(replace(source, coordinates=None), None, shape[1]).select().features

    def load() -> NDArray[Any]:
        with _arrays(source) as arrays:
            return arrays[keys[0]][()].reshape(shape)[:, chosen]

    return BagFile(source, (shape[0], len(np.arange(shape[1])[chosen])), dtype, load, places)


@contextmanager
def _arrays(source: Source) -> Iterator[Mapping[str, Member]]:
    """Open a file's arrays by name, without reading them."""
    with source.parsing(ARRAY_FORMATS[source.format]):
        if source.format == "npy":
            with source.path.open("rb") as file:
                shape, dtype = read_header(file, source.path.stat().st_size, source)
            yield {"features": Member(shape, dtype, lambda: source.path.open("rb"))}
        elif source.format == "npz":
            with zipfile.ZipFile(source.path) as archive:
                yield members(archive, source)
        else:
            h5py = import_extra("h5py", extra="hdf5", purpose="Reading HDF5")
            with h5py.File(source.path, "r") as store:
                store.visit((names := list[str]()).append)
                items = ((name, store.get(name)) for name in {*store, *names})
                yield {name: item for name, item in sorted(items) if isinstance(item, h5py.Dataset)}
