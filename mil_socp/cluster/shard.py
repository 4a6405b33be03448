"""One file's ellipsoids, as a worker holds them, and what is computed there."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.factors import Factors
from mil_socp.exceptions import FileFormatError
from mil_socp.io.bag_files import read_bags
from mil_socp.models.columns import ColumnMoments, column_moments
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.smoothing import Slope, smoothed_loss
from mil_socp.support.types import Array, Indices

# For each label: its sign, and the weight of a bag that has it.
Coding = dict[Any, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class ShardSummary:
    """What the client needs to know of a shard."""

    path: str
    counts: dict[Any, int]
    columns: ColumnMoments
    feature_names: list[str] | None
    checksum: int


@dataclass(frozen=True, eq=False)
class Shard:
    """The ellipsoids and labels of one file. Bag i has the label ``labels[codes[i]]``."""

    path: str
    ellipsoids: Ellipsoids
    labels: list[Any]
    codes: Indices
    feature_names: list[str] | None
    checksum: int

    @classmethod
    def read(cls, path: str, kappa: Any, settings: dict[str, Any]) -> "Shard":
        """Read the file, and keep no instances."""
        data = read_bags(path, **settings)
        if data.y is None:
            raise FileFormatError(
                f"{path}: the bags have no labels. Name the column with `label=`."
            )
        checksum = zlib.crc32(repr(data.y.tolist()).encode())
        for bag in data.bags:
            for part in (bag.data, bag.indices) if sparse.issparse(bag) else (bag,):
                checksum = zlib.crc32(part.tobytes(), checksum)
        labels, codes = np.unique(data.y, return_inverse=True)
        ellipsoids = Ellipsoids.from_stream(data.bags, kappa=kappa)
        return cls(path, ellipsoids, labels.tolist(), codes, data.feature_names, checksum)

    def __sizeof__(self) -> int:
        """Tell Dask the true size, so that it brings tasks to the shard and not the reverse."""
        matrices = (self.ellipsoids.centres, self.ellipsoids.factors.rows)
        return sum((16 if sparse.issparse(matrix) else 8) * matrix.size for matrix in matrices)

    def summary(self) -> ShardSummary:
        """Count the bags of each class, and measure the columns."""
        counts = dict(zip(self.labels, np.bincount(self.codes).tolist(), strict=True))
        columns = column_moments(self.ellipsoids)
        return ShardSummary(self.path, counts, columns, self.feature_names, self.checksum)

    def loss(self, coding: Coding, w: Array, b: float) -> float:
        """Return this shard's part of the hinge loss."""
        y, weights = self._targets(coding)
        return float(weights @ np.maximum(1 - y * self.ellipsoids.scores(w, b), 0))

    def slope(self, coding: Coding, w: Array, b: float, delta: float, centres_only: bool) -> Slope:
        """Return its part of the smoothed loss and gradient: of eMIL, or of the SVM on centres."""
        shapes = self.ellipsoids
        if centres_only:
            shapes = Ellipsoids(shapes.centres, Factors.empty(shapes.centres))
        return smoothed_loss(shapes, *self._targets(coding), w, b, delta)

    def scatter_times(self, coding: Coding, vector: Array) -> Array:
        """Return Σ y_i ω_i A_iᵀA_i times the vector."""
        y, weights = self._targets(coding)
        factors = self.ellipsoids.factors
        return ((y * weights)[factors.owners] * (factors.rows @ vector)) @ factors.rows

    def along(self, coding: Coding, direction: Array) -> Array:
        """Return four rows: each bag's centre and radius along `direction`, its sign and weight."""
        shapes = self.ellipsoids
        return np.array(
            [shapes.centres @ direction, shapes.radii(direction), *self._targets(coding)]
        )

    def _targets(self, coding: Coding) -> tuple[Array, Array]:
        y, weights = np.array([coding[label] for label in self.labels]).T
        return y[self.codes], weights[self.codes]
