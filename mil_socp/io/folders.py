"""A folder with one file for each bag: each kind of file, and the sheets that name them."""

import os
import pickle
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.formats.archives import Arrays, as_coordinates, open_npz, read_array
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.formats.sheets import Sheets, finder, merged, read_sheets
from mil_socp.io.tables.cells import is_number, tidy
from mil_socp.io.tables.columns import BAG_NAMES, as_list, listing, simplify
from mil_socp.io.tables.files import open_table
from mil_socp.io.tables.rows import Rows, labelled, metadata_frame, report_left_out, stored_rows
from mil_socp.io.tables.source import FORMATS, TABLE_FORMATS, FilePath, Source, existing_file
from mil_socp.support.checks import import_extra
from mil_socp.support.resources import require_memory

SHARD_PATTERN = "shard-*"
# These are as often prose, so they are bags only where a sheet names one, or nothing else is there.
_PROSE = {".txt", ".dat"}
# Where CLAM and Trident put the features. CLAM's .h5 files have the coordinates too.
_SUBFOLDERS = ("h5_files", "pt_files", "features_*", "*/features_*")
# Slideflow keeps the tiles' positions in these, beside their features.
_POSITIONS = (".index.npz", ".index.npy")
_FEATURES, _COORDINATES = ("features", "X", "feats", "embeddings"), ("coords", "coordinates")
# The settings that name a sheet's columns do not apply to a bag's own file.
_OF_A_BAG: dict[str, Any] = dict.fromkeys(["metadata", "sheet", "time", "event"])
_OF_A_BAG |= {"samples": True, "one_bag": True, "bag": False, "label": False}
_CLOCKS = {"time", "hdrt", "timestamp", "event", "eventnumber", "filenumber"}


def is_shard_folder(path: object) -> bool:
    """Tell whether `path` is a folder such as `write_shards` fills."""
    return isinstance(path, str | os.PathLike) and any(Path(path).expanduser().glob(SHARD_PATTERN))


def holds_whole_bags(path: object, format: str | None) -> bool:
    """Tell whether `path` is a folder, or a file of arrays that holds one bag."""
    if not isinstance(path, str | os.PathLike):
        return False
    given = Path(path).expanduser()
    if (format := format or FORMATS.get(given.suffix.lower())) == "npz":
        return is_one_bag(given)
    return given.is_dir() or format in BAG_FORMATS


def read_folder(path: FilePath, labels: Sheets | None = None, **settings: Any) -> BagData:
    """Read a folder, or the file of one bag, with the settings of `read_bags`.

    The bags come in the sheet's order, or else by name.
    """
    for key in ("bag", "label", "time", "metadata"):
        if labels is None and as_list(settings.get(key)) and not settings.get("may_lack"):
            raise InputError(f"`{key}=` names a column of a sheet. Give the sheet as `labels=`.")
    given = labels if isinstance(labels, list | tuple) else [labels]
    sheets = {existing_file(own) for own in given if isinstance(own, str | os.PathLike)}
    folder, entries = _listed(Path(path).expanduser(), sheets)
    source = Source(path=folder, format="folder")
    files = [entry for entry in entries if _format(entry) or entry == folder]
    files = [file for file in files if not (file.name.endswith(_POSITIONS) or file.is_dir())]
    names = list(dict.fromkeys(tidy(file.stem) for file in files))
    sheet = None if labels is None or not files else read_sheets(labels, names, settings)
    if not (file_of := _bag_files(files, sheet.names if sheet else [], source)):
        held = listing([entry.name + "/" * entry.is_dir() for entry in entries]) or "nothing"
        kinds = ".npy, .npz, .h5, .pt, .fcs or table"
        raise source.error(f"there is no {kinds} with a bag's features here, only {held}.")
    others = set(entries).difference(file_of.values())
    if stray := sorted(entry.name for entry in others if not entry.name.endswith(_POSITIONS)):
        source.remark(f"passed over {listing(stray)}, as no bag.")
    (known,) = labelled([merged([sheet], list(file_of))]) if sheet else [None]
    names = known.names if known else list(file_of)
    bag_of = _read_files([file_of[name] for name in names], settings, source)
    kept, bags = list(bag_of), list(bag_of.values())
    width = Counter(bag.X.shape[1] for bag in bags).most_common(1)[0][0]
    model = min(bags, key=lambda bag: (bag.X.shape[1] != width, not bag.feature_names))
    dtype = np.result_type(*{bag.X.dtype for bag in bags})
    return BagData(
        [bag.columns_like(model).astype(dtype, copy=False) for bag in bags],
        None if not known or known.labels is None else known.labels[kept],
        np.array(names)[kept],
        model.feature_names,
        metadata=metadata_frame(known, kept) if known else None,
        coordinates=_of_each(bags, "coordinates", source),
        instance_labels=_of_each(bags, "instance_labels", source),
    )


def _format(entry: Path) -> str | None:
    """Return the format of a file that may be a bag."""
    # Finder and Excel leave files that have a bag's name, after one of these marks.
    is_hidden = entry.name.startswith((".", "~$"))
    format = FORMATS.get(entry.suffix.lower())
    return format if format in (*BAG_FORMATS, *TABLE_FORMATS) and not is_hidden else None


def _listed(folder: Path, sheets: set[Path]) -> tuple[Path, list[Path]]:
    """Return the folder that holds the bags, and its entries, with numbers in names in order."""
    if not folder.is_dir():
        return folder, [existing_file(folder)]
    with Source(path=folder, format="folder").parsing("a folder that can be read"):
        own = {sheet.name for sheet in sheets if sheet.parent.samefile(folder)}
        entries = [entry for entry in folder.iterdir() if entry.name not in own]
    entries.sort(key=lambda e: re.sub(r"\d+", lambda n: n[0].zfill(20), e.name) + e.name)
    formats = set(filter(None, map(_format, entries)))
    for pattern in (*_SUBFOLDERS, *"*" * (not formats)) if formats.isdisjoint(BAG_FORMATS) else ():
        found = {
            file.parent for file in folder.glob(f"{pattern}/*") if _format(file) in BAG_FORMATS
        }
        if len(found) > 1:
            names = listing(sorted(f"{own.relative_to(folder)}/" for own in found))
            raise FileFormatError(f"{folder}: the subfolders {names} each hold bags. Give one.")
        if found:
            return _listed(found.pop(), sheets)
    return folder, entries


def _bag_files(files: list[Path], listed: list[str], source: Source) -> dict[str, Path]:
    """Return each bag's file by name, those `listed` first, and leave out sheets and prose."""
    find, named = finder([tidy(file.stem) for file in files]), set(listed)

    def is_bag(file: Path) -> bool:
        if file == source.path or _format(file) in BAG_FORMATS or tidy(file.stem) in named:
            return True
        if file.stem.lower() in ("labels", "metadata", "readme"):
            return False
        # A sheet names other files. Its size shows most tables to be none, which saves a reading.
        if file.stat().st_size < 2**14 + 300 * len(files):
            with suppress(FileFormatError):
                head = open_table(Source.at(file, header=False), find).head
                words = (cell for cells in head for cell in cells if not is_number(cell))
                return set(map(find, words)) <= {"", tidy(file.stem)}
        return True

    plain = [file for file in files if file.suffix.lower() not in _PROSE and is_bag(file)]
    taken = {tidy(file.stem) for file in plain}
    prose = [f for f in files if f.suffix.lower() in _PROSE and tidy(f.stem) not in taken]
    file_of: dict[str, Path] = {}
    for file in plain + list(filter(is_bag, prose if not plain or named - taken else ())):
        if (first := file_of.setdefault(tidy(file.stem), file)) != file:
            raise source.error(f"{first.name} and {file.name} would be one bag. Keep one.")
    return {name: file_of[name] for name in (*listed, *file_of)}


def _read_files(files: list[Path], settings: dict[str, Any], source: Source) -> dict[int, Rows]:
    """Return the bags that have instances, by position. Refuse early if they would not fit."""
    bags, sizes = dict[int, Rows](), np.array([file.stat().st_size for file in files])
    for at, file in enumerate(files):
        try:
            bags[at] = read_bag(file, quiet=bool(bags), **settings)
        except FileFormatError as error:
            if error.cause != "no_rows" or len(files) == 1:
                raise
        if (count := at + 1).bit_count() == 1:
            held = sum(bag.X.nbytes for bag in bags.values())
            way_out = "Give fewer files, or pass the bags one at a time to Ellipsoids.from_stream."
            rest = held / sizes[:count].sum() * sizes[count:].sum()
            require_memory(rest, f"Reading the rest of {source.path}", way_out)
    if empty := [file.name for at, file in enumerate(files) if at not in bags]:
        report_left_out(source, empty, len(bags), "no instances")
    return bags


def _of_each(bags: list[Rows], field: str, source: Source) -> list[Any] | None:
    """Return what each bag says of its instances, if all of them do."""
    lacking = [bag.source.path.name for bag in bags if getattr(bag, field) is None]
    if 0 < len(lacking) < len(bags):
        source.remark(f"no {field} are kept, since there are none in {listing(lacking)}.")
    return None if lacking else [getattr(bag, field) for bag in bags]


def is_one_bag(path: Path) -> bool:
    """Tell whether an .npz is one bag. X alone may be many, less their `bag`."""
    # It is for the reader to say what is wrong with a damaged archive.
    with suppress(Exception), path.open("rb") as file, np.load(file) as arrays:
        signs = {*_FEATURES, *_COORDINATES, "arr_0"} - {"X"}
        return not signs.isdisjoint(arrays) and BAG_NAMES.isdisjoint(map(simplify, arrays))
    return False


def read_bag(path: Path, **settings: Any) -> Rows:
    """Read a bag's instances, with their coordinates."""
    source = Source.at(path, **settings | _OF_A_BAG)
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
