"""Files of labelled bags for a cluster: how they are written, and what a worker keeps of one."""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.bag_files import read_bags, write_bags
from mil_socp.io.folders import SHARD_PATTERN
from mil_socp.io.tables.source import FilePath
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.hyperplane import ColumnMoments, Slope
from mil_socp.models.losses import Entrywise, Hinge
from mil_socp.models.scores import column_moments
from mil_socp.streaming.parts import checked_bags
from mil_socp.support.atomic import staging_folder
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Indices

# For each label: its sign, and the weight of a bag that has it.
Coding = dict[Any, tuple[float, float]]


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
    names: Any = getattr(data, "feature_names", None)
    bags = checked_bags(data)
    parts = np.array_split(np.arange(len(labels)), min(n_shards, len(labels)))
    files = [f"shard-{number:05}.npz" for number in range(len(parts))]
    with staging_folder(directory, SHARD_PATTERN, "Delete it, or choose another folder.") as folder:
        for file, which in zip(files, parts, strict=True):
            if len(taken := list(islice(bags, len(which)))) < len(which):
                count = which[0] + len(taken)
                raise InputError(f"y has {len(labels)} labels, but there are {count} bags.")
            names = names or taken[0].feature_names
            shard = BagData([bag.rows for bag in taken], labels[which], ids[which], names)
            write_bags(folder / file, shard)
        if next(bags, None) is not None:
            raise InputError(f"y has {len(labels)} labels, but there are more bags.")
    return [folder.parent / file for file in files]


@dataclass(frozen=True, eq=False)
class ShardSummary:
    """What the client needs to know of a shard. `counts` gives each label's number of bags."""

    path: str
    counts: dict[Any, int]
    columns: ColumnMoments
    feature_names: list[str] | None
    modified: int
    bytes: int


@dataclass(frozen=True, eq=False)
class Shard:
    """The ellipsoids of one file. `codes` gives each bag's label, as a position in the counts."""

    summary: ShardSummary
    ellipsoids: Ellipsoids
    codes: Indices

    @classmethod
    def read(cls, path: str, kappa: Any, settings: dict[str, Any]) -> "Shard":
        """Read the file, and keep no instances."""
        data = read_bags(path, **settings)
        if data.y is None:
            raise FileFormatError(f"{path}: the bags have no labels. Name them with `label=`.")
        shapes = Ellipsoids.from_stream(data.bags, kappa=kappa)
        matrices, modified = (shapes.centres, shapes.factors.rows), os.stat(path).st_mtime_ns
        size = sum((16 if sparse.issparse(matrix) else 8) * matrix.size for matrix in matrices)
        labels, codes = np.unique(data.y, return_inverse=True)
        counts = dict(zip(labels.tolist(), np.bincount(codes).tolist(), strict=True))
        columns, names = column_moments(shapes), data.feature_names
        return cls(ShardSummary(path, counts, columns, names, modified, size), shapes, codes)

    def __sizeof__(self) -> int:
        """Tell Dask the true size, so that it brings tasks to the shard and not the reverse."""
        return self.summary.bytes

    def loss(self, coding: Coding, w: Array, b: float) -> float:
        """Return this shard's part of the hinge loss."""
        y, weights = self._targets(coding)
        return float(weights @ np.maximum(1 - y * self.ellipsoids.scores(w, b), 0))

    def slope(self, coding: Coding, w: Array, b: float, delta: float) -> Slope:
        """Return its part of the smoothed loss, with the gradient."""
        return self.ellipsoids.smoothed(Entrywise(Hinge(), *self._targets(coding)), w, b, delta)

    def sample(self, coding: Coding, shares: dict[Any, float]) -> tuple[Ellipsoids, Array, Array]:
        """Return a share of each label's bags, their signs, and weights with the same totals."""
        y, weights = self._targets(coding)
        chosen = []
        for code, (label, count) in enumerate(self.summary.counts.items()):
            size = min(count, int(np.ceil(shares[label] * count)))
            members = np.flatnonzero(self.codes == code)
            chosen.append(np.random.default_rng(0).choice(members, size, replace=False))
            weights[members] *= count / size
        which = np.sort(np.concatenate(chosen))
        return self.ellipsoids.take(which), y[which], weights[which]

    def _targets(self, coding: Coding) -> tuple[Array, Array]:
        y, weights = np.array([coding[label] for label in self.summary.counts]).T
        return y[self.codes], weights[self.codes]
