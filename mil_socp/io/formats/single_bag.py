"""The file of one bag: .npy, .npz, HDF5, .pt, .fcs or a table."""

import pickle
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.io.formats.npz import Arrays, as_coordinates, read_archive, read_array
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.tables.columns import BAG_NAMES, as_list, listing, simplify
from mil_socp.io.tables.rows import Rows, stored_rows
from mil_socp.io.tables.source import Source
from mil_socp.support.checks import import_extra

BAG_FORMATS = ("npy", "npz", "hdf5", "pt", "fcs")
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
    settings["metadata"] = [n for n in as_list(settings.get("metadata")) if isinstance(n, str)]
    source = Source.at(path, **settings | _OF_A_BAG)
    if source.format not in BAG_FORMATS:
        return read_rows(source)
    with source.parsing(f"a bag's {path.suffix} file"):
        arrays, names = _read_fcs(source) if source.format == "fcs" else (_arrays(source), None)
    X, places = next(iter(arrays.values())), [arrays[key] for key in _COORDINATES if key in arrays]
    if np.unique(arrays.get("bag", [])).size > 1:
        raise source.error("the file holds several bags, and here a file is one bag.")
    # A data loader adds an axis for its batch of one.
    X = X[0] if X.ndim == 3 and len(X) == 1 else X
    if X.shape[:1] == (0,):
        raise source.error("the bag is empty: it has no instances.", cause="no_rows")
    rows = stored_rows(X, None, None, names, source if names else replace(source, coordinates=None))
    return replace(rows, coordinates=as_coordinates(places[0], rows)) if places else rows


def _wanted(source: Source, names: list[str]) -> list[str]:
    """Return the name of the features' array, and then those of any coordinates and bag ids."""
    others = [name for name in names if name not in (*_COORDINATES, "bag") and "/" not in name]
    if not (keys := [key for key in _FEATURES if key in names] or others * (len(others) == 1)):
        cause = "there is no array named 'features' at the top of the file"
        raise source.error(f"{cause}, which has {listing(names) or 'none'}.")
    return [keys[0], *(name for name in (*_COORDINATES, "bag") if name in names)]


def _arrays(source: Source) -> Arrays:
    """Read the arrays that are `_wanted`, in that order."""
    if source.format == "npy":
        return {"features": read_array(source.path.open("rb"))}
    if source.format == "npz":
        return read_archive(source, partial(_wanted, source))
    if source.format == "pt":
        return _read_tensors(source)
    with import_extra("h5py", extra="hdf5", purpose="Reading HDF5").File(source.path, "r") as store:
        store.visit((names := list(store)).append)
        keys = _wanted(source, [n for n in dict.fromkeys(names) if hasattr(store.get(n), "dtype")])
        source.check_size(sum(store[key].nbytes for key in keys))
        return {key: store[key][...] for key in keys}


def _read_tensors(source: Source) -> Arrays:
    torch, held = import_extra("torch", extra="torch", purpose="Reading .pt"), None
    with suppress(pickle.UnpicklingError):
        held = torch.load(source.path, map_location="cpu", weights_only=True)
    tensors: dict[Any, Any] = held if isinstance(held, dict) else {"features": held}
    if not all(map(torch.is_tensor, tensors.values())):
        raise source.error("the file must hold a tensor, or a dict of tensors, and no more.")
    # NumPy has no bfloat16.
    tensors = {str(k): t.float() if t.dtype == torch.bfloat16 else t for k, t in tensors.items()}
    arrays = {key: tensors[key].numpy(force=True) for key in _wanted(source, list(tensors))}
    # Slideflow keeps the tiles' positions in a file of their own.
    if (index := source.path.with_suffix(".index.npz")).is_file():
        with (source := replace(source, path=index)).parsing("Slideflow's index"):
            arrays["coords"] = read_archive(source)["arr_0"]
    return arrays


def _read_fcs(source: Source) -> tuple[Arrays, list[str]]:
    """Read the events on a linear scale. A channel is named by its marker, if that is its own."""
    flowio = import_extra("flowio", extra="fcs", purpose="Reading .fcs")
    with source.path.open("rb") as file:
        data = flowio.FlowData(file, ignore_offset_error=True)
    X, markers = data.as_array(), [marker.strip() for marker in data.pns_labels]
    if len(X) != data.event_count:
        raise ValueError(f"it has {len(X)} of its {data.event_count} events")
    pairs = list(zip(markers, data.pnn_labels, strict=True))
    names = [own if own and markers.count(own) == 1 else f"{own} {at}".strip() for own, at in pairs]
    kept = [j for j, (_, detector) in enumerate(pairs) if simplify(detector) not in _CLOCKS]
    return {"features": X[:, kept]}, [names[j] for j in kept]
