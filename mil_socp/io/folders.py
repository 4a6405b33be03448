"""A folder with one file for each bag: which of its files are bags, and their labels."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.formats.sheets import Sheets, finder, read_sheets
from mil_socp.io.formats.single_bag import BAG_FORMATS, is_one_bag, read_bag
from mil_socp.io.tables.cells import is_number, tidy
from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.files import open_table
from mil_socp.io.tables.gathering import as_frame, check_named, merged, metadata_of
from mil_socp.io.tables.labels import labelled, report_left_out
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import FORMATS, TABLE_FORMATS, FilePath, Source, existing_file
from mil_socp.support.resources import require_memory

SHARD_PATTERN = "shard-*"
# These are as often prose, so they are bags only where a sheet names one, or nothing else is there.
_PROSE = {".txt", ".dat"}
# Where CLAM and Trident put the features. CLAM's .h5 files have the coordinates too.
_SUBFOLDERS = ("h5_files", "pt_files", "features_*", "*/features_*")
# Slideflow keeps the tiles' positions in these, beside their features.
_POSITIONS = (".index.npz", ".index.npy")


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
    for key in ("bag", "label", "time"):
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
    tables = [
        replace(b, ids=np.full(len(b.X), names[at])) for at, b in bag_of.items() if b.metadata
    ]
    described, ids = ([sheet] if sheet else []) + tables, [names[at] for at in kept]
    check_named(described or bags, "metadata")
    width = Counter(bag.X.shape[1] for bag in bags).most_common(1)[0][0]
    model = min(bags, key=lambda bag: (bag.X.shape[1] != width, not bag.feature_names))
    dtype = np.result_type(*{bag.X.dtype for bag in bags})
    return BagData(
        [bag.columns_like(model).astype(dtype, copy=False) for bag in bags],
        None if not known or known.labels is None else known.labels[kept],
        np.array(ids),
        model.feature_names,
        metadata=as_frame(metadata_of(described, ids)),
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
    formats = set(filter(None, map(_format, entries)))
    patterns = _SUBFOLDERS + (() if formats else ("*", "*/*"))
    for pattern in patterns if formats.isdisjoint(BAG_FORMATS) else ():
        if files := [file for file in folder.glob(f"{pattern}/*") if _format(file) in BAG_FORMATS]:
            if len(found := {file.parent for file in files}) == 1:
                return _listed(found.pop(), sheets)
            # STAMP keeps the slides' own subfolders. A name that repeats means other features.
            if len({file.stem for file in files}) < len(files):
                names = listing(sorted(f"{own.relative_to(folder)}/" for own in found))
                raise FileFormatError(f"{folder}: the subfolders {names} each hold bags. Give one.")
            entries = files
            break
    entries.sort(key=lambda e: re.sub(r"\d+", lambda n: n[0].zfill(20), e.name) + e.name)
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
