"""A folder with one file for each bag, and a sheet of labels that names the files."""

import os
import re
import warnings
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import FileFormatError, InputError, ReadingWarning
from mil_socp.io.formats.sheets import read_sheet
from mil_socp.io.formats.single_bag import ARRAY_FORMATS, BagFile, is_one_bag, open_bag
from mil_socp.io.tables.cells import is_number, tidy
from mil_socp.io.tables.columns import Columns, as_list, listing, remark_on_columns
from mil_socp.io.tables.files import open_table
from mil_socp.io.tables.rows import Rows, as_features, metadata_frame
from mil_socp.io.tables.source import FORMATS, TABLE_FORMATS, FilePath, Source, existing_file
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array

SHARD_PATTERN = "shard-*"
_OF_THE_SHEET = ("bag", "label", "metadata", "sheet")
# These are as often prose, so they are bags only where a sheet names them.
_PROSE = (".txt", ".dat")
# A sheet often names the image that a bag's instances were taken from.
_IMAGE = re.compile(r"\.(svs|ndpi|mrxs|scn|czi|dcm|tiff?|png|jpe?g)$", re.IGNORECASE)


def is_shard_folder(path: object) -> bool:
    """Tell whether `path` is a folder such as `write_shards` fills."""
    is_path = isinstance(path, str | os.PathLike)
    return is_path and any(Path(path).expanduser().glob(SHARD_PATTERN))  # type: ignore[arg-type]


def holds_whole_bags(path: object, format: str | None) -> bool:
    """Tell whether `path` is a folder, or a file of arrays that holds one bag."""
    if not isinstance(path, str | os.PathLike):
        return False
    given = Path(path).expanduser()
    format = format or FORMATS.get(given.suffix.lower())
    if format == "npz":
        # It is for the reader to say what is wrong with a damaged archive.
        with suppress(Exception), zipfile.ZipFile(given) as archive:
            return is_one_bag([name.removesuffix(".npy") for name in archive.namelist()])
    return given.is_dir() or format in ("npy", "hdf5")


def read_folder(path: FilePath, labels: Any = None, **settings: Any) -> BagData:
    """Read a folder, or the file of one bag, with the settings of `read_bags`.

    The bags come in the sheet's order, or else by name. They are views of one array, which is
    filled a file at a time, so that reading holds little more than the data.
    """
    folder, sheet = Path(path).expanduser(), None
    entries = _listed(folder, labels) if folder.is_dir() else [existing_file(path)]
    files = list(filter(_may_be_bag, entries)) if folder.is_dir() else entries
    named = [k for k in _OF_THE_SHEET[:3] if as_list(settings.get(k))]
    if labels is not None and files:
        files, sheet = _matched(files, labels, settings, folder)
    elif labels is None and named and not settings.get("may_lack"):
        raise InputError(f"`{named[0]}=` names a column of a sheet. Give the sheet as `labels=`.")
    elif folder.is_dir():
        files = _without_sheets(files, files)
    if not files:
        raise FileFormatError(f"{folder} holds no .npy, .npz, .h5 or table of a bag.")
    _refuse_namesakes(files)
    own = {key: value for key, value in settings.items() if key not in _OF_THE_SHEET}
    bags = [open_bag(Source.at(file, **own)) for file in files]
    if stray := sorted(entry.name for entry in set(entries) - set(files)):
        text = f"{folder}: passed over {listing(stray)}, as no bag."
        warnings.warn(text, ReadingWarning, stacklevel=3)
    lacking = [bag.source.path.name for bag in bags if bag.coordinates is None]
    if 0 < len(lacking) < len(bags):
        text = f"No coordinates are kept, since there are none in {listing(lacking)}."
        warnings.warn(text, ReadingWarning, stacklevel=3)
    instances, feature_names = _stacked(bags, folder)
    return BagData(
        instances,
        sheet.labels if sheet else None,
        np.array([tidy(file.stem) for file in files]),
        feature_names,
        metadata=metadata_frame(sheet, np.arange(len(files))) if sheet else None,
        coordinates=None if lacking else [np.asarray(bag.coordinates) for bag in bags],
    )


def _listed(folder: Path, labels: object) -> list[Path]:
    """Return a folder's entries but for the sheet, with the numbers in their names in order."""
    sheet = existing_file(labels).resolve() if isinstance(labels, str | os.PathLike) else None
    try:
        entries = [entry for entry in folder.iterdir() if entry.resolve() != sheet]
    except OSError as error:
        raise FileFormatError(f"{folder}: the folder cannot be read: {error.strerror}.") from None
    return sorted(entries, key=lambda e: re.sub(r"\d+", lambda n: n[0].zfill(20), e.name) + e.name)


def _may_be_bag(entry: Path) -> bool:
    # Finder and Excel leave files that have a bag's name, after one of these marks.
    is_hidden = entry.name.startswith((".", "~$")) or entry.is_dir()
    return FORMATS.get(entry.suffix.lower()) in (*ARRAY_FORMATS, *TABLE_FORMATS) and not is_hidden


def _matched(
    files: list[Path], labels: object, settings: dict[str, Any], folder: Path
) -> tuple[list[Path], Rows]:
    """Return the file of each of the sheet's rows."""
    by_name: dict[str, list[Path]] = {}
    alike: dict[str, list[Path]] = {}
    for file in files:
        for name in (file.stem, file.name):
            by_name.setdefault(tidy(name), []).append(file)
            alike.setdefault(_loosely(tidy(name)), []).append(file)

    def find(name: str) -> list[Path]:
        stem = _IMAGE.sub("", last := re.split(r"[/\\]", name)[-1])
        near = alike.get(_loosely(stem), [])
        found = by_name.get(last) or by_name.get(stem) or near * (len(near) == 1)
        return [file for file in found if file.suffix.lower() not in _PROSE] or found

    sheet = read_sheet(labels, lambda name: bool(find(name)), settings, [f.name for f in files])
    ids, lines = np.asarray(sheet.ids).tolist(), dict[Path, int]()
    for found, line in zip(map(find, ids), sheet.lines.tolist(), strict=True):
        _refuse_namesakes(found)
        if found and lines.setdefault(found[0], line) != line:
            first = sheet.source.place(lines[found[0]])
            raise sheet.source.error(f"{found[0].name} is on {first} too. Keep one row.", line)
    unlisted = _without_sheets([file for file in files if file not in lines], files)
    _refuse_namesakes([*lines, *unlisted])
    faults = []
    if lost := [name for name in ids if not find(name)]:
        faults.append(f"There is no file in {folder} for {listing(lost)}.")
    if unlisted:
        faults.append(f"There is no label for {listing([file.name for file in unlisted])}.")
    if faults:
        raise sheet.source.error(
            f"the rows and the files do not match. {' '.join(faults)} A row names its file, "
            "with or without the suffix."
        )
    return list(lines), sheet


def _loosely(name: str) -> str:
    """Drop the letter case, and the zeros that a spreadsheet takes from the start of a number."""
    return name.casefold().lstrip("0") or "0" * bool(name)


def _without_sheets(files: list[Path], every: list[Path]) -> list[Path]:
    """Leave out prose, and the tables whose first rows name other files of the folder."""
    names = {tidy(name): file for file in every for name in (file.stem, file.name)}

    def is_bag(file: Path) -> bool:
        if FORMATS[file.suffix.lower()] in ARRAY_FORMATS:
            return True
        if file.suffix.lower() in _PROSE or file.stem.lower() in ("labels", "metadata", "readme"):
            return False
        # Its size shows most tables to be no sheet, which saves opening them twice.
        if file.stat().st_size < 2**14 + 300 * len(every):
            with suppress(FileFormatError):
                head = open_table(Source.at(file, header=False), names.__contains__).head
                words = {cell for cells in head for cell in cells if not is_number(cell)}
                return all(names.get(_IMAGE.sub("", word), file) == file for word in words)
        return True

    return list(filter(is_bag, files))


def _refuse_namesakes(files: list[Path]) -> None:
    for stem, count in Counter(tidy(file.stem) for file in files).most_common(1):
        if count > 1:
            names = listing([file.name for file in files if tidy(file.stem) == stem])
            raise FileFormatError(
                f"{files[0].parent}: the bag {stem!r} has {count} files, {names}. Keep one."
            )


def _stacked(bags: list[BagFile], folder: Path) -> tuple[list[Array], list[str] | None]:
    """Return the bags, in float32 if all the files are, and the names of their features."""
    width = Counter(bag.shape[1] for bag in bags).most_common(1)[0][0]
    usual = next(bag for bag in bags if bag.shape[1] == width)
    named = next((bag for bag in bags if bag.names), usual)
    for bag in bags:
        if bag.names and (odd := sorted(set(bag.names) ^ set(named.names or ()))):
            cause = f"this file and {named.source.path.name} differ in the columns {listing(odd)}."
            raise bag.source.error(cause)
        if bag.shape[1] != width:
            cause = (
                f"the bag has {bag.shape[1]} features, but {usual.source.path.name} has {width}."
            )
            raise bag.source.error(cause)
    remark_on_columns(named.names, named.source)
    is_single = all(bag.dtype.kind == "f" and bag.dtype.itemsize <= 4 for bag in bags)
    dtype, ends = (
        np.dtype(np.float32 if is_single else float),
        np.cumsum([b.shape[0] for b in bags]),
    )
    way_out = "Give fewer files, or pass the bags one at a time to Ellipsoids.from_stream."
    require_memory(ends[-1] * width * dtype.itemsize, f"Reading {folder}", way_out)
    views = np.split(np.empty((ends[-1], width), dtype), ends[:-1])
    for bag, view in zip(bags, views, strict=True):
        view[:] = bag.load()
        if bag.names and bag.names != named.names:
            view[:] = view[:, Columns(bag.source, bag.names, width).locate("features", named.names)]
        if not np.isfinite(view).all():
            as_features(view, bag.source, np.arange(len(view)) + 1, named.names or range(width))
    return views, named.names
