"""Files of labelled bags for a cluster: how they are written, and what a worker keeps of one."""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.data.bag_data import BagData
from mil_socp.evaluation.workers import recorded_warnings
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.bag_files import read_bags, write_bags
from mil_socp.io.folders import SHARD_PATTERN
from mil_socp.io.tables.source import FilePath
from mil_socp.models.ellipsoids import Ellipsoids, Kappa
from mil_socp.models.hyperplane import ColumnMoments
from mil_socp.models.losses import Entrywise, Hinge
from mil_socp.models.scores import column_moments
from mil_socp.streaming.parts import checked_bags
from mil_socp.support.atomic import staging_folder
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array

# The positive label in an array of one, and the weight of a negative and of a positive bag.
Coding = tuple[NDArray[Any], Array]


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


@dataclass(frozen=True, eq=False)
class Shard:
    """What is kept of one file. The client has a copy of all but the ellipsoids."""

    path: str
    modified: int
    feature_names: list[str] | None
    columns: ColumnMoments
    y: NDArray[Any]
    ellipsoids: Ellipsoids
    warnings: list[Warning]

    @classmethod
    def read(cls, path: str, kappa: Kappa, settings: dict[str, Any]) -> "Shard":
        """Read the file, and keep no instances."""
        with recorded_warnings() as said:
            data = read_bags(path, **settings)
        if data.y is None:
            raise FileFormatError(f"{path}: the bags have no labels. Name them with `label=`.")
        shapes, modified = Ellipsoids.from_stream(data.bags, kappa=kappa), os.stat(path).st_mtime_ns
        return cls(path, modified, data.feature_names, column_moments(shapes), data.y, shapes, said)

    def __sizeof__(self) -> int:
        """Tell Dask the true size, so that it brings tasks to the shard and not the reverse."""
        return 8 * int(self.ellipsoids.centres.size + self.ellipsoids.factors.rows.size)

    def datafit(self, coding: Coding) -> Entrywise:
        """Return the hinge loss of these bags."""
        positive, weights = coding
        # A file of one class may read as numbers where another reads as text.
        hit = self.y.astype(positive.dtype) == positive
        return Entrywise(Hinge(), 2.0 * hit - 1, weights[1 * hit])

    def sample(self, coding: Coding, size: float) -> tuple[Ellipsoids, Array, Array]:
        """Return `size` bytes of each class's bags, their signs, and weights with its total."""
        most, own = int(size * len(self.y) / self.__sizeof__()) + 1, self.datafit(coding)
        order, codes = np.random.default_rng(0).permutation(len(self.y)), 1 * (own.y > 0)
        which = np.sort(np.concatenate([order[codes[order] == k][:most] for k in (0, 1)]))
        stands_for = np.maximum(np.bincount(codes) / most, 1)[codes]
        return self.ellipsoids.take(which), own.y[which], (stands_for * own.weights)[which]
