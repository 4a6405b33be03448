"""A file that holds one bag: .npy, .npz, HDF5 or a table. Its shape is known before it is read."""

import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.io.formats.npz import as_coordinates, member_names, read_header, read_member
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.tables.columns import BAG_NAMES, Columns, listing, simplify
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra
from mil_socp.support.types import Array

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

    def instances(self) -> NDArray[Any]:
        """Read the instances, as a matrix of `shape`."""
        with self.source.parsing("a file of one bag"):
            return self.load().reshape(self.shape)


def is_one_bag(arrays: Collection[str]) -> bool:
    """Tell whether an .npz of these arrays is one bag. X alone may be many, less their `bag`."""
    signs = {*_FEATURES, *_COORDINATES, "arr_0"} - {"X"}
    return not signs.isdisjoint(arrays) and BAG_NAMES.isdisjoint(map(simplify, arrays))


def open_bag(source: Source) -> BagFile:
    """Check all that a file says of itself, and read its coordinates."""
    if source.format not in ARRAY_FORMATS:
        table = replace(source, samples=True, one_bag=True, bag=False, label=False)
        rows = read_rows(table)
        return BagFile(
            source, rows.X.shape, rows.X.dtype, lambda: rows.X, rows.coordinates, rows.feature_names
        )
    kind, outline = ARRAY_FORMATS[source.format]
    with source.parsing(kind):
        bag = outline(source)
    # A data loader adds an axis for its batch of one.
    shape = bag.shape[1:] if len(bag.shape) == 3 and bag.shape[0] == 1 else bag.shape
    if len(shape) != 2 or not shape[1] or bag.dtype.kind not in "biuf":
        raise source.error(
            f"a bag must be real numbers of shape (instances, features), not {bag.dtype} of shape "
            f"{bag.shape}."
        )
    if not shape[0]:
        raise source.error("the bag is empty: it has no instances.")
    source.check_size(shape[0] * shape[1] * bag.dtype.itemsize)
    places = bag.coordinates
    if places is not None:
        places = as_coordinates(
            places[0] if places.ndim == 3 and len(places) == 1 else places, shape[0], source
        )
    bag = replace(bag, shape=shape, coordinates=places)
    if source.features is None and source.ignore is None:
        return bag
    chosen = Columns(replace(source, coordinates=None), None, shape[1]).select().features
    return replace(bag, shape=(shape[0], len(chosen)), load=lambda: bag.instances()[:, chosen])


def _npy(source: Source) -> BagFile:
    with source.path.open("rb") as file:
        shape, dtype = read_header(file, source.path.stat().st_size, source)
    return BagFile(source, shape, dtype, lambda: np.load(source.path, allow_pickle=False))


def _npz(source: Source) -> BagFile:
    def load() -> NDArray[Any]:
        with zipfile.ZipFile(source.path) as archive:
            return read_member(archive, key, source)

    source.check_unpacked_size()
    with zipfile.ZipFile(source.path) as archive:
        names = member_names(archive)
        if "bag" in names and len(np.unique(read_member(archive, "bag", source))) > 1:
            raise source.error("the file holds several bags, and here a file is one bag.")
        others = [name for name in names if name not in _COORDINATES]
        key = others[0] if len(others) == 1 else _features_among(names, "array", source)
        with archive.open(f"{key}.npy") as file:
            shape, dtype = read_header(file, archive.getinfo(f"{key}.npy").file_size, source)
        places = next((read_member(archive, n, source) for n in _COORDINATES if n in names), None)
    return BagFile(source, shape, dtype, load, places)


def _hdf5(source: Source) -> BagFile:
    h5py = import_extra("h5py", extra="hdf5", purpose="Reading HDF5")

    def load() -> NDArray[Any]:
        with h5py.File(source.path, "r") as file:
            return np.asarray(file[key][()])

    with h5py.File(source.path, "r") as file:
        names = [name for name in file if isinstance(file.get(name), h5py.Dataset)]
        # What lies within groups is listed only for the message.
        if set(_FEATURES).isdisjoint(names):
            file.visit(lambda name: names.append(name) if "/" in name else None)
        key, places = _features_among(names, "dataset", source), None
        for name in [name for name in _COORDINATES if name in names][:1]:
            source.check_size(file[name].nbytes)
            places = np.asarray(file[name][()])
        return BagFile(source, file[key].shape or (), file[key].dtype, load, places)


def _features_among(names: Collection[str], kind: str, source: Source) -> str:
    for name in _FEATURES:
        if name in names:
            return name
    raise source.error(
        f"there is no {kind} named 'features' at the top of the file, which has "
        f"{listing(list(names)) or 'none'}."
    )


ARRAY_FORMATS = {
    "npy": ("an .npy file", _npy),
    "npz": ("an .npz archive", _npz),
    "hdf5": ("an HDF5 file", _hdf5),
}
