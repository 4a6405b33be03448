"""Read and write files of bags, and write shards for a cluster."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mil_socp.data.bag_data import BagData, make_bags
from mil_socp.data.bags import as_bags
from mil_socp.data.segments import stack_rows
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.folders import SHARD_PATTERN, holds_whole_bags, is_shard_folder, read_folder
from mil_socp.io.formats.npz import write_npz
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.formats.sheets import Sheets
from mil_socp.io.formats.sparse_text import write_sparse_text
from mil_socp.io.formats.weka import write_arff
from mil_socp.io.tables.cells import id_text, tidy
from mil_socp.io.tables.columns import BAG_NAMES, INSTANCE_NAMES, LABEL_NAMES, listing, simplify
from mil_socp.io.tables.gathering import gather
from mil_socp.io.tables.labels import Missing, with_types
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import (
    SIZE_LIMIT,
    TABLE_FORMATS,
    Column,
    FilePath,
    Source,
    existing_file,
    format_of,
)
from mil_socp.io.tables.writer import write_table
from mil_socp.streaming.parts import checked_bags
from mil_socp.support.atomic import atomic_path, staging_folder
from mil_socp.support.checks import check_count
from mil_socp.support.resources import require_memory

_SETTINGS = {field.name for field in fields(Source)} - {"path"}
_WRITERS = {"npz": write_npz, "arff": write_arff, "sparse": write_sparse_text}


def read_bags(
    path: FilePath,
    *,
    labels: Sheets | None = None,
    label: Column | None = None,
    time: Column | None = None,
    event: Column | None = None,
    missing: str | Sequence[str | float] | None = None,
    bag: Column | None = None,
    features: Sequence[Column] | None = None,
    ignore: Column | Sequence[Column] | None = None,
    metadata: Column | Sequence[Column] | None = None,
    coordinates: Sequence[Column] | None = None,
    instance_labels: bool = False,
    layer: str | None = None,
    format: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: Column | None = None,
    encoding: str = "utf-8-sig",
    n_features: int | None = None,
    index_base: int | None = None,
    size_limit: float = SIZE_LIMIT,
) -> BagData:
    """Read bags from a table, an .h5ad, .npz, ARFF, C4.5, MATLAB or sparse file, or a folder.

    Parameters
    ----------
    path : str or path
        A folder holds one .npy, .npz, .h5, .pt, .fcs or table for each bag, or else shards.
    labels : path or DataFrame, or a list of them, optional
        For a folder: a sheet with a row for each bag, which names its file. Several sheets are
        joined on the columns that they share. The settings that name columns then refer to it.
    label, bag : str or int, optional
        Columns of a table or of `obs`, each by name or by position from 0. With a header, the
        default is the column with an obvious name, such as "class" or "bag_id". A table with no
        header needs both. ``label=False`` reads no labels.
    time, event : str or int, optional
        The columns of a censored time, in place of `label`. `y` is then a structured array.
    missing : str or sequence, optional
        What else marks a missing label, besides such marks as NA. With "" among them, text that
        could be either, such as "unknown", is a class.
    features : sequence of str or int, optional
        The columns to read, in this order. The default is all the others, except those named like
        ids, labels or positions, which become metadata and coordinates.
    ignore : str, int or a sequence of them, optional
        Columns to leave out.
    metadata : str, int or a sequence of them, optional
        Columns that describe a bag, such as its patient. Of a sheet of `labels`, the default is
        all the other columns.
    coordinates : sequence of str or int, optional
        Columns that say where an instance lies.
    instance_labels : bool
        Whether the labels are those of instances. A bag then takes the largest of its own.
    layer : str, optional
        The layer or the entry of `obsm` to read from an .h5ad, in place of `X`.
    format : str, optional
        Such as "csv", "c45", "sparse" or "matlab". By default, what the extension stands for.
    header : bool, optional
        Whether a table has a row of names. By default, this is found from its first rows.
    separator, decimal : str, optional
        The marks between cells and within numbers. By default, found from the first rows.
    sheet : str or int, optional
        The sheet of a workbook that has several tables.
    encoding : str
        The encoding of a text file.
    n_features : int, optional
        The width of sparse text, whose last columns may never appear in it.
    index_base : {0, 1}, optional
        The first index of sparse text. By default it is 1, unless the file holds a 0.
    size_limit : float
        The most bytes that a file may hold, once unpacked.

    Returns
    -------
    BagData
        Bags in order of first appearance, with their ids as text. `y` is None if the file has no
        labels. The bags of a folder stay float32 if all its files are.

    Raises
    ------
    FileFormatError
        With the file, the line or column, and the cause.
    MemoryLimitError
        If the file is past `size_limit`, or would not fit in memory.

    Warns
    -----
    ReadingWarning
        Of bags left out for want of a label, and of columns and files passed over.
    """
    settings = {name: value for name, value in locals().items() if name in _SETTINGS}
    if labels is None and is_shard_folder(path):
        return _read_shards(Path(path).expanduser(), instance_labels, settings)
    if holds_whole_bags(path, format):
        if instance_labels:
            raise InputError("`instance_labels=True` is for a long table, not for a file a bag.")
        return read_folder(path, labels, **settings)
    if labels is not None:
        cause = f"`labels=` is the sheet for a folder of bags, but {existing_file(path)} is a file"
        raise InputError(f"{cause}. Name its column of labels with `label=`.")
    return gather(read_rows(Source.at(path, **settings)), instance_labels=instance_labels)


def _read_shards(folder: Path, instance_labels: bool, settings: dict[str, Any]) -> BagData:
    paths = sorted(folder.glob(SHARD_PATTERN))
    first, *_ = parts = [read_bags(p, instance_labels=instance_labels, **settings) for p in paths]
    kinds = [(part.bags[0].shape[1], part.feature_names, part.y is None) for part in parts]
    for path in (path for path, kind in zip(paths, kinds, strict=True) if kind != kinds[0]):
        raise FileFormatError(f"{path} and {paths[0]} differ in their features or having labels.")
    y = None if first.y is None else np.concatenate([np.asarray(part.y) for part in parts])
    bags, ids = [b for p in parts for b in p.bags], np.concatenate([p.bag_ids for p in parts])
    sheets = [pd.DataFrame(part.metadata, range(len(part.bags))) for part in parts]
    known = pd.concat(sheets, ignore_index=True)
    return BagData(bags, y, ids, first.feature_names, metadata=known if known.size else None)


def write_bags(path: FilePath, data: Any, y: Any = None, *, format: str | None = None) -> None:
    """Write bags so that `read_bags` gives them back, with every number exact.

    An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    path : str or path
        Ends in .npz, .csv, .tsv, .parquet, .xlsx, .arff or .svm.
    data : BagData, or bags in any form that the estimators take
    y : array-like of shape (n_bags,), optional
        The labels, in place of ``data.y``.
    format : {"npz", "csv", "tsv", "parquet", "xlsx", "arff", "sparse"}, optional
        By default, what the extension stands for.
    """
    if isinstance(data, str | Path):
        raise InputError("The file's name comes first: write_bags(path, data).")
    format = format_of(Path(path), format)
    if format not in (*_WRITERS, *TABLE_FORMATS):
        others = ".npz, .csv, .tsv, .parquet, .xlsx, .arff or .svm"
        raise InputError(f"Cannot write {path}: that format is only read. Use {others}.")
    data = _checked(data, y, "biufUV" if format == "npz" else "biufU")
    if data.feature_names is None and format not in ("npz", "sparse"):
        data = replace(data, feature_names=[f"x{j}" for j in range(data.bags[0].shape[1])])
    source = Source(path=Path(path), format=format, missing="")
    if changed := _changed_by_reading(data, source):
        raise InputError(
            f"{listing(changed)} would not read back from {path}: text may not have white space "
            "at its ends, a label may not look missing or like another, and a feature may not be "
            "named like an id or a label. Rename them, or write .npz."
        )
    if format not in TABLE_FORMATS:
        with atomic_path(path) as temporary:
            return _WRITERS[format](temporary, data)
    X, sizes = stack_rows(data.bags), [bag.shape[0] for bag in data.bags]
    require_memory(8 * X.shape[0] * X.shape[1], f"Writing {path}", "Write .npz instead.")
    frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=data.feature_names)
    frame.insert(0, "label", None if data.y is None else np.repeat(data.y, sizes))
    frame.insert(0, "bag", np.repeat(data.bag_ids, sizes))
    write_table(path, frame, format=format)


def _checked(data: Any, y: Any, kinds: str) -> BagData:
    """Return bags in float64, with one label and one distinct text id each."""
    bags = as_bags(data)
    data = data if isinstance(data, BagData) else BagData([], None, np.arange(len(bags)))
    ids, y = list(map(id_text, np.asarray(data.bag_ids).tolist())), data.y if y is None else y
    names = list(map(str, data.feature_names or bags.feature_names or ())) or None
    for what, own in (("bag ids", ids), ("labels", y), ("rows of metadata", data.metadata)):
        if own is not None and len(own) != len(bags):
            raise InputError(f"There are {len(own)} {what}, but {len(bags)} bags.")
    if names and len(names) != bags.n_features:
        raise InputError(f"There are {len(names)} feature names, but {bags.n_features} features.")
    for parts in (data.coordinates, data.instance_labels):
        if parts is not None and list(map(len, parts)) != bags.sizes.tolist():
            raise InputError("Coordinates and instance labels need one row for each instance.")
    for texts in (ids, names or ()):
        for text in (t for t, uses in Counter(map(tidy, texts)).items() if uses > 1 or not t):
            raise InputError(f"The bag id or feature name {text!r} is empty or repeated.")
    if y is not None:
        y = np.asarray(make_bags(np.zeros((len(bags), 1)), ids, y).y)
        if (y := np.array(y.tolist()) if y.dtype == object else y).dtype.kind not in kinds:
            raise InputError(f"Cannot write labels of {y.dtype}. Survival needs .npz.")
    return replace(data, bags=list(bags), y=y, bag_ids=np.array(ids), feature_names=names)


def _changed_by_reading(data: BagData, source: Source) -> list[str]:
    """Return the labels, ids and names that a format would lose, merge or misread."""
    classes = [] if data.y is None or source.format == "npz" else np.unique(data.y).tolist()
    texts, lines = list(map(str, classes)), np.arange(len(classes))
    try:
        back = with_types(Rows(None, None, np.array(texts, object), None, lines, source)).labels
    except FileFormatError:
        return texts
    if len({label for label in np.asarray(back) if not isinstance(label, Missing)}) < len(texts):
        return texts
    names = (data.feature_names or []) * (is_table := source.format in TABLE_FORMATS)
    texts += names + data.bag_ids.tolist() * is_table
    taken = [name for name in names if simplify(name) in BAG_NAMES | LABEL_NAMES | INSTANCE_NAMES]
    return taken + [text for text in texts if text != text.strip() or "\r" in text]


def write_shards(directory: FilePath, data: Any, y: Any = None, *, n_shards: int = 8) -> list[Path]:
    """Write labelled bags, in order, to ``shard-00000.npz`` and so on: all of them, or none.

    Parameters
    ----------
    directory : str or path
        Made if it is missing. It may not hold shards already.
    data : BagData, or an iterable of bags
        A generator is read once, and only one shard is in memory at a time.
    y : array-like of shape (n_bags,), optional
        The labels, in place of ``data.y``.
    n_shards : int
        Best a multiple of the number of workers. There are never more shards than bags.

    Returns
    -------
    list of Path
    """
    check_count("n_shards", n_shards)
    labels = np.asarray(getattr(data, "y", None) if y is None else y)
    if labels.ndim != 1 or not len(labels):
        raise InputError("Shards need one label for each bag: pass y, or labelled BagData.")
    ids = np.asarray(getattr(data, "bag_ids", range(len(labels))))
    names, metadata = (getattr(data, key, None) for key in ("feature_names", "metadata"))
    bags = checked_bags(data)
    parts = np.array_split(np.arange(len(labels)), min(n_shards, len(labels)))
    files = [f"shard-{number:05}.npz" for number in range(len(parts))]
    with staging_folder(directory, SHARD_PATTERN, "Delete it, or choose another folder.") as folder:
        for file, which in zip(files, parts, strict=True):
            if len(taken := list(islice(bags, len(which)))) < len(which):
                count = which[0] + len(taken)
                raise InputError(f"y has {len(labels)} labels, but there are {count} bags.")
            names = list(names or taken[0].feature_names or ()) or None
            own = {} if metadata is None else {"metadata": metadata.iloc[which]}
            shard = BagData([bag.rows for bag in taken], labels[which], ids[which], names, **own)
            write_bags(folder / file, shard)
        if next(bags, None) is not None:
            raise InputError(f"y has {len(labels)} labels, but there are more bags.")
    return [folder.parent / file for file in files]
