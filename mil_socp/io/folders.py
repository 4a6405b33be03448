"""A folder with one file for each bag, and a sheet of labels that names the files."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import FileFormatError, InputError, ReadingWarning, warn_caller
from mil_socp.io.formats.sheets import read_sheet
from mil_socp.io.formats.single_bag import ARRAY_FORMATS, is_one_bag, read_bag
from mil_socp.io.tables.cells import is_number, loosely, tidy
from mil_socp.io.tables.columns import as_list, listing, remark_on_columns
from mil_socp.io.tables.files import open_table
from mil_socp.io.tables.rows import Rows, metadata_frame
from mil_socp.io.tables.source import FORMATS, TABLE_FORMATS, FilePath, Source, existing_file
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array

SHARD_PATTERN = "shard-*"
# These are as often prose, so they are bags only where a sheet names them.
_PROSE = (".txt", ".dat")
# A sheet often names the image that a bag's instances were taken from.
_IMAGE = re.compile(r"\.(svs|ndpi|mrxs|scn|czi|dcm|tiff?|png|jpe?g)$", re.IGNORECASE)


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
    return given.is_dir() or format in ARRAY_FORMATS


def read_folder(path: FilePath, labels: Any = None, **settings: Any) -> BagData:
    """Read a folder, or the file of one bag, with the settings of `read_bags`.

    The bags come in the sheet's order, or else by name.
    """
    folder, sheet = Path(path).expanduser(), None
    entries = _listed(folder, labels) if folder.is_dir() else [existing_file(path)]
    files = [entry for entry in entries if entry == folder or _may_be_bag(entry)]
    if labels is not None and files:
        files, sheet = _matched(files, labels, settings, folder)
    elif folder.is_dir():
        files = _without_sheets(files, files)
    if not files:
        raise FileFormatError(f"{folder} holds no .npy, .npz, .h5 or table of a bag.")
    for key in ("bag", "label", "metadata"):
        if not sheet and as_list(settings.get(key)) and not settings.get("may_lack"):
            raise InputError(f"`{key}=` names a column of a sheet. Give the sheet as `labels=`.")
    _refuse_namesakes(files)
    if stray := sorted(entry.name for entry in set(entries) - set(files)):
        warn_caller(f"{folder}: passed over {listing(stray)}, as no bag.", ReadingWarning)
    bags = _read_files(files, settings | {"metadata": None, "sheet": None})
    lacking = [bag.source.path.name for bag in bags if bag.coordinates is None]
    if 0 < len(lacking) < len(bags):
        text = f"No coordinates are kept, since there are none in {listing(lacking)}."
        warn_caller(text, ReadingWarning)
    instances, feature_names = _aligned(bags)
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
    with Source(path=folder, format="folder").parsing("a folder that can be read"):
        entries = [entry for entry in folder.iterdir() if entry.resolve() != sheet]
    return sorted(entries, key=lambda e: re.sub(r"\d+", lambda n: n[0].zfill(20), e.name) + e.name)


def _may_be_bag(entry: Path) -> bool:
    # Finder and Excel leave files that have a bag's name, after one of these marks.
    is_hidden = entry.name.startswith((".", "~$")) or entry.is_dir()
    return FORMATS.get(entry.suffix.lower()) in (*ARRAY_FORMATS, *TABLE_FORMATS) and not is_hidden


def _matched(
    files: list[Path], labels: object, settings: dict[str, Any], folder: Path
) -> tuple[list[Path], Rows]:
    """Return the file of each of the sheet's rows."""
    by_name, alike = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
    for file in files:
        for name in map(tidy, (file.stem, file.name)):
            by_name[name].append(file)
            alike[loosely(name)].append(file)

    def find(name: str) -> list[Path]:
        near = alike[loosely(stem := _IMAGE.sub("", last := re.split(r"[/\\]", name)[-1]))]
        found = by_name[last] or by_name[stem] or near * (len(near) == 1)
        return [file for file in found if file.suffix.lower() not in _PROSE] or found

    sheet = read_sheet(labels, lambda name: bool(find(name)), settings, [f.name for f in files])
    listed = [file for name in sheet.names for file in find(name)]
    unlisted = _without_sheets(sorted(set(files) - set(listed)), files)
    _refuse_namesakes([*set(listed), *unlisted])
    if lost := [name for name in sheet.names if not find(name)]:
        raise sheet.source.error(f"there is no file in {folder} for {listing(lost)}.")
    if unlisted:
        raise sheet.source.error(f"there is no row for {listing([f.name for f in unlisted])}.")
    sheet.source.refuse_repeats("the file", (file.name for file in listed), sheet.lines)
    return listed, sheet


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
    seen: dict[str, Path] = {}
    for file in sorted(files):
        if (first := seen.setdefault(tidy(file.stem), file)) != file:
            raise FileFormatError(f"{first} and {file.name} would be one bag. Keep one.")


def _read_files(files: list[Path], settings: dict[str, Any]) -> list[Rows]:
    """Read each file, and refuse early if those so far show that the rest would not fit."""
    bags, sizes = [], np.array([file.stat().st_size for file in files])
    for count, file in enumerate(files, 1):
        bags.append(read_bag(Source.at(file, **settings)))
        if count.bit_count() == 1:
            rest = sum(bag.X.nbytes for bag in bags) / sizes[:count].sum() * sizes[count:].sum()
            way_out = "Give fewer files, or pass the bags one at a time to Ellipsoids.from_stream."
            require_memory(rest, f"Reading the rest of {file.parent}", way_out)
    return bags


def _aligned(bags: list[Rows]) -> tuple[list[Array], list[str] | None]:
    """Return the bags in one precision and one order of columns, and the columns' names."""
    width = Counter(bag.X.shape[1] for bag in bags).most_common(1)[0][0]
    usual = [bag for bag in bags if bag.X.shape[1] == width]
    model = next((bag for bag in usual if bag.feature_names), usual[0])
    remark_on_columns(model.feature_names, model.source)
    dtype = np.result_type(*{bag.X.dtype for bag in bags})
    return [bag.columns_like(model).astype(dtype, copy=False) for bag in bags], model.feature_names
