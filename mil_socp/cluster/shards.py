"""Write labelled bags as files for a cluster's workers."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import InputError
from mil_socp.io.bag_files import write_bags
from mil_socp.io.folders import SHARD_PATTERN
from mil_socp.io.tables.source import FilePath
from mil_socp.streaming.parts import checked_bags
from mil_socp.support.atomic import staging_folder
from mil_socp.support.checks import check_count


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
