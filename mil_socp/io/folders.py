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
from mil_socp.io.formats.sheets import Sheet, read_sheet
from mil_socp.io.formats.single_bag import ARRAY_FORMATS, BagFile, is_one_bag, open_bag
from mil_socp.io.formats.stacking import coordinates_of, stacked
from mil_socp.io.tables.cells import is_number, tidy
from mil_socp.io.tables.columns import listing
from mil_socp.io.tables.gathering import as_frame
from mil_socp.io.tables.source import FORMATS, FilePath, Source, existing_file

_SHEET_BYTES, _ROW_BYTES = 2**14, 300
SHARD_PATTERN = "shard-*"
_BAG_FORMATS = (*ARRAY_FORMATS, "csv", "tsv", "xlsx", "parquet")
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
    folder = Path(path).expanduser()
    files, stray = _listed(folder, labels) if folder.is_dir() else ([existing_file(path)], [])
    sheet = None
    if labels is not None:
        files, sheet = _matched(files, stray, labels, settings, folder)
    elif named := [
        key for key in ("bag", "label", "metadata") if settings.get(key) not in (None, False)
    ]:
        raise InputError(f"`{named[0]}=` names a column of a sheet. Give the sheet as `labels=`.")
    elif folder.is_dir():
        files = _without_strays(files, files, stray)
    if not files:
        raise FileFormatError(f"{folder} holds no .npy, .npz, .h5 or table of a bag.")
    _refuse_namesakes(files)
    bags = [_opened(file, settings) for file in files]
    if stray:
        names = listing(sorted(file.name for file in stray))
        warnings.warn(f"{folder}: passed over {names}, as no bag.", ReadingWarning, stacklevel=3)
    instances, feature_names = stacked(bags, folder)
    return BagData(
        instances,
        sheet.labels if sheet else None,
        np.array([tidy(file.stem) for file in files]),
        feature_names,
        metadata=as_frame(sheet.metadata) if sheet else None,
        coordinates=coordinates_of(bags),
    )


def _listed(folder: Path, labels: Any) -> tuple[list[Path], list[Path]]:
    """Return the files that may be bags, with numbers in their names in order, and the others."""
    sheet = existing_file(labels) if isinstance(labels, str | os.PathLike) else None
    try:
        entries = [
            entry
            for entry in folder.iterdir()
            if not (sheet and entry.resolve() == sheet.resolve())
        ]
    except OSError as error:
        raise FileFormatError(f"{folder}: the folder cannot be read: {error.strerror}.") from None
    files, stray = list[Path](), list[Path]()
    for entry in sorted(
        entries, key=lambda e: re.sub(r"\d+", lambda n: n[0].zfill(20), e.name) + e.name
    ):
        # Finder and Excel leave files that have a bag's name, after one of these marks.
        is_hidden = entry.name.startswith((".", "~$")) or entry.is_dir()
        is_bag = FORMATS.get(entry.suffix.lower()) in _BAG_FORMATS and not is_hidden
        (files if is_bag else stray).append(entry)
    return files, stray


def _matched(
    files: list[Path], stray: list[Path], labels: Any, settings: dict[str, Any], folder: Path
) -> tuple[list[Path], Sheet]:
    """Return the file of each of the sheet's rows."""
    by_name: dict[str, list[Path]] = {}
    for file in files:
        by_name.setdefault(tidy(file.stem), []).append(file)
    by_name = {tidy(file.name): [file] for file in files} | by_name
    alike: dict[str, list[list[Path]]] = {}
    for name, own in by_name.items():
        alike.setdefault(_loosely(name), []).append(own)

    def find(name: str) -> list[Path]:
        last = re.split(r"[/\\]", name)[-1]
        stem = _IMAGE.sub("", last)
        near = alike.get(_loosely(stem), [])
        return by_name.get(last) or by_name.get(stem) or (near[0] if len(near) == 1 else [])

    if not files:
        raise FileFormatError(f"{folder} holds no .npy, .npz, .h5 or table of a bag.")
    sheet = read_sheet(
        labels, lambda name: bool(find(name)), settings, "bag", [file.name for file in files]
    )
    rows: dict[Path, int] = {}
    for name, line in zip(sheet.ids, sheet.lines.tolist(), strict=True):
        found = [file for file in find(name) if file.suffix.lower() not in _PROSE] or find(name)
        _refuse_namesakes(found)
        if found and rows.setdefault(found[0], line) != line:
            first = sheet.source.place(rows[found[0]])
            raise sheet.source.error(f"{found[0].name} is on {first} too. Keep one row.", line)
    unlisted = _without_strays([file for file in files if file not in rows], files, stray)
    _refuse_namesakes([*rows, *unlisted])
    faults = []
    if lost := [name for name in sheet.ids if not find(name)]:
        faults.append(f"There is no file in {folder} for {listing(lost)}.")
    if unlisted:
        faults.append(f"There is no label for {listing([file.name for file in unlisted])}.")
    if faults:
        raise sheet.source.error(
            f"the rows and the files do not match. {' '.join(faults)} A row names its file, "
            "with or without the suffix."
        )
    return list(rows), sheet


def _loosely(name: str) -> str:
    """Drop the letter case, and the zeros that a spreadsheet takes from the start of a number."""
    return name.casefold().lstrip("0") or "0" * bool(name)


def _without_strays(files: list[Path], every: list[Path], stray: list[Path]) -> list[Path]:
    """Move to `stray` the prose, and the tables that are about the bags, such as a sheet."""
    names = {tidy(name): file for file in every for name in (file.stem, file.name)}

    def is_stray(file: Path) -> bool:
        if FORMATS[file.suffix.lower()] in ARRAY_FORMATS:
            return False
        if file.suffix.lower() in _PROSE or file.stem.lower() in ("labels", "metadata", "readme"):
            return True

        # A number in a bag's table may be another bag's name by chance.
        def is_other(name: str) -> bool:
            return names.get(_IMAGE.sub("", name), file) != file and not is_number(name)

        try:
            # Its size shows most tables to be no sheet, which saves reading them twice.
            if file.stat().st_size > _SHEET_BYTES + _ROW_BYTES * len(every):
                return False
            read_sheet(file, is_other, {"label": False, "metadata": []}, "bag")
        except FileFormatError as error:
            return error.cause == "doubtful_header"
        return True

    stray += (found := list(filter(is_stray, files)))
    return [file for file in files if file not in found]


def _refuse_namesakes(files: list[Path]) -> None:
    for stem, count in Counter(tidy(file.stem) for file in files).most_common(1):
        if count > 1:
            names = listing([file.name for file in files if tidy(file.stem) == stem])
            raise FileFormatError(
                f"{files[0].parent}: the bag {stem!r} has {count} files, {names}. Keep one."
            )


def _opened(file: Path, settings: dict[str, Any]) -> BagFile:
    own = {k: v for k, v in settings.items() if k not in ("bag", "label", "metadata", "sheet")}
    return open_bag(Source.at(file, **own))
