"""A file that holds one bag: named arrays, or a table."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.io.formats.npz import Arrays, as_coordinates, open_npz, read_array
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.tables.columns import BAG_NAMES, listing, simplify
from mil_socp.io.tables.rows import Rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra

_FEATURES, _COORDINATES = ("features", "X", "feats", "embeddings"), ("coords", "coordinates")


def is_one_bag(path: Path) -> bool:
    """Tell whether an .npz is one bag. X alone may be many, less their `bag`."""
    # It is for the reader to say what is wrong with a damaged archive.
    with suppress(Exception), path.open("rb") as file, np.load(file) as arrays:
        signs = {*_FEATURES, *_COORDINATES, "arr_0"} - {"X"}
        return not signs.isdisjoint(arrays) and BAG_NAMES.isdisjoint(map(simplify, arrays))
    return False


def read_bag(source: Source) -> Rows:
    """Read a bag's instances, with their coordinates."""
    source = replace(source, samples=True, one_bag=True, bag=False, label=False)
    if source.format not in ARRAY_FORMATS:
        return read_rows(source)
    with ARRAY_FORMATS[source.format](source) as arrays:
        if "bag" in arrays and len(set(arrays["bag"]().flat)) > 1:
            raise source.error("the file holds several bags, and here a file is one bag.")
        others = [name for name in arrays if name not in _COORDINATES and "/" not in name]
        if not (keys := [key for key in _FEATURES if key in arrays] or others * (len(others) == 1)):
            raise source.error(
                "there is no array named 'features' at the top of the file, which has "
                f"{listing(list(arrays)) or 'none'}."
            )
        X, places = arrays[keys[0]](), [arrays[name]() for name in _COORDINATES if name in arrays]
    # A data loader adds an axis for its batch of one.
    X = X[0] if X.ndim == 3 and len(X) == 1 else X
    if X.shape[:1] == (0,):
        raise source.error("the bag is empty: it has no instances.")
    rows = stored_rows(X, None, None, None, replace(source, coordinates=None))
    return replace(rows, coordinates=as_coordinates(places[0], rows)) if places else rows


@contextmanager
def _open_npy(source: Source) -> Iterator[Arrays]:
    with source.parsing("an .npy file"):
        yield {"features": partial(read_array, partial(source.path.open, "rb"))}


@contextmanager
def _open_hdf5(source: Source) -> Iterator[Arrays]:
    h5py = import_extra("h5py", extra="hdf5", purpose="Reading HDF5")

    def read(name: str) -> NDArray[Any]:
        source.check_size(store[name].nbytes)
        return store[name][...]

    with source.parsing("an HDF5 file"), h5py.File(source.path, "r") as store:
        store.visit((names := list(store)).append)
        yield {name: partial(read, name) for name in names if hasattr(store.get(name), "dtype")}


ARRAY_FORMATS = {"npy": _open_npy, "npz": open_npz, "hdf5": _open_hdf5}
