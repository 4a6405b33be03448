"""The file of one bag: .npy, .npz, HDF5, .pt, .fcs or a table."""

import pickle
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
from mil_socp.io.tables.columns import BAG_NAMES, as_list, listing, simplify
from mil_socp.io.tables.rows import Rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra

_FEATURES, _COORDINATES = ("features", "X", "feats", "embeddings"), ("coords", "coordinates")
# These name a sheet's columns, as does a position in `metadata`.
_OF_A_BAG: dict[str, Any] = dict.fromkeys(["sheet", "time", "event"])
_OF_A_BAG |= {"samples": True, "one_bag": True, "bag": False, "label": False}
_CLOCKS = {"time", "hdrt", "timestamp", "event", "eventnumber", "filenumber"}


def is_one_bag(path: Path) -> bool:
    """Tell whether an .npz is one bag. X alone may be many, less their `bag`."""
    # It is for the reader to say what is wrong with a damaged archive.
    with suppress(Exception), path.open("rb") as file, np.load(file) as arrays:
        signs = {*_FEATURES, *_COORDINATES, "arr_0"} - {"X"}
        return not signs.isdisjoint(arrays) and BAG_NAMES.isdisjoint(map(simplify, arrays))
    return False


def read_bag(path: Path, **settings: Any) -> Rows:
    """Read a bag's instances, with their coordinates."""
    names = [name for name in as_list(settings.get("metadata")) if isinstance(name, str)]
    source = Source.at(path, **settings | _OF_A_BAG | {"metadata": names})
    if source.format not in _OPENERS:
        return _read_fcs(source) if source.format == "fcs" else read_rows(source)
    with _OPENERS[source.format](source) as arrays:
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
    rows = _checked(X[0] if X.ndim == 3 and len(X) == 1 else X, None, source)
    return replace(rows, coordinates=as_coordinates(places[0], rows)) if places else rows


def _checked(X: NDArray[Any], names: list[str] | None, source: Source) -> Rows:
    if X.shape[:1] == (0,):
        raise source.error("the bag is empty: it has no instances.", cause="no_rows")
    own = source if names or source.coordinates is None else replace(source, coordinates=None)
    return stored_rows(X, None, None, names, own)


def _read_fcs(source: Source) -> Rows:
    """Read the events on a linear scale. A channel is named by its marker, if that is its own."""
    flowio = import_extra("flowio", extra="fcs", purpose="Reading .fcs")
    with source.parsing("an .fcs file"), source.path.open("rb") as file:
        data = flowio.FlowData(file, ignore_offset_error=True)
        X, markers = data.as_array(), [marker.strip() for marker in data.pns_labels]
        if len(X) != data.event_count:
            raise ValueError(f"it has {len(X)} of its {data.event_count} events")
    pairs = list(zip(markers, data.pnn_labels, strict=True))
    names = [own if own and markers.count(own) == 1 else f"{own} {at}".strip() for own, at in pairs]
    kept = [j for j, (_, detector) in enumerate(pairs) if simplify(detector) not in _CLOCKS]
    return _checked(X[:, kept], [names[j] for j in kept], source)


@contextmanager
def _open_pt(source: Source) -> Iterator[Arrays]:
    torch = import_extra("torch", extra="torch", purpose="Reading .pt")
    with source.parsing("a .pt file"):
        try:
            held = torch.load(source.path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            held = None
        tensors = held if isinstance(held, dict) else {"features": held}
        if not all(map(torch.is_tensor, tensors.values())):
            raise source.error("the file must hold a tensor, or a dict of tensors, and no more.")
        # NumPy has no bfloat16.
        tensors = {k: t.float() if t.dtype == torch.bfloat16 else t for k, t in tensors.items()}
        arrays: Arrays = {str(k): partial(t.numpy, force=True) for k, t in tensors.items()}
        # Slideflow keeps the tiles' positions in a file of their own.
        if (index := source.path.with_suffix(".index.npz")).is_file():
            with open_npz(replace(source, path=index)) as members:
                arrays["coords"] = members["arr_0"]().copy
        yield arrays


@contextmanager
def _open_npy(source: Source) -> Iterator[Arrays]:
    with source.parsing("an .npy file"):
        yield {"features": lambda: read_array(lambda: source.path.open("rb"))}


@contextmanager
def _open_hdf5(source: Source) -> Iterator[Arrays]:
    h5py = import_extra("h5py", extra="hdf5", purpose="Reading HDF5")

    def read(dataset: Any) -> NDArray[Any]:
        source.check_size(dataset.nbytes)
        return dataset[...]

    with source.parsing("an HDF5 file"), h5py.File(source.path, "r") as store:
        store.visit((names := list(store)).append)
        items = {name: store.get(name) for name in dict.fromkeys(names)}
        yield {name: partial(read, item) for name, item in items.items() if hasattr(item, "dtype")}


_OPENERS = {"npy": _open_npy, "npz": open_npz, "hdf5": _open_hdf5, "pt": _open_pt}
BAG_FORMATS = (*_OPENERS, "fcs")
