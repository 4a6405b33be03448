"""Many eMIL objectives on the same bags, evaluated together: one matrix product serves them all."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, offsets_of
from mil_socp.models.losses import Entrywise, Hinge
from mil_socp.models.poolings import Pooling
from mil_socp.models.scores import smoothed_loss
from mil_socp.support.types import Array

# A search only ranks settings, and single precision doubles its speed.
PRECISION: Any = np.float32
# The width over which the hinge's corner is rounded.
_DELTA = 0.5


class EMILBatch:
    """Smoothed eMIL objectives for each pooling and fold, each divided by its total weight.

    A batch of points has shape (n_features + 1, n_poolings × n_folds), with the folds of a pooling
    side by side. Its last row holds the scores at the mean instance, which unlike b are nearly
    independent of w. The columns must be of moderate size.

    Parameters
    ----------
    parts : sequence of Bags
        The bags in turn, in `PRECISION`. A part is read for its scores and its gradient while it
        is in the cache.
    y : ndarray of shape (n_bags,)
        ±1.
    weights : ndarray of shape (n_folds, n_bags)
        A bag of weight zero has no effect on that objective, which is how a fold leaves it out.
    """

    def __init__(self, parts: Sequence[Bags], y: Array, weights: Array) -> None:
        tables, self.n_folds = [part.rows for part in parts], len(weights)
        count = sum(table.shape[0] for table in tables)
        self.means = sum(table.sum(axis=0) for table in tables) / PRECISION(count)
        self.variances = np.maximum(sum(map(column_squares, tables)) / count - self.means**2, 0)
        self.y, self.weights = y, weights / weights.sum(axis=1, keepdims=True)
        self.parts = parts

    def intercepts(self, points: Array) -> Array:
        """Return b for each point."""
        return points[-1] - self.means @ points[:-1]

    def scores(self, points: Array, poolings: Sequence[Pooling]) -> Array:
        """Return f_i of shape (n_points, n_bags), for the bags that have no weight too."""
        values = [self._pool(poolings, (part.rows @ points[:-1]).T, part)[0] for part in self.parts]
        return np.hstack(values) + self.intercepts(points)[:, None]

    def smoothed(
        self, points: Array, poolings: Sequence[Pooling], ridge: float
    ) -> tuple[Array, Array]:
        """Return each point's value and gradient. `ridge` is λ over the total weight."""
        w, b = points[:-1], self.intercepts(points)[:, None]
        datafit = Entrywise(Hinge(), self.y, np.tile(self.weights, (len(poolings), 1)))
        pool = partial(self._pool, poolings)
        total, by_w, slopes = smoothed_loss(self.parts, pool, datafit, w.T, b, _DELTA)
        by_b = slopes.sum(axis=1)
        gradients = np.vstack([by_w.T + ridge * w - np.outer(self.means, by_b), by_b])
        total += 0.5 * ridge * np.einsum("ij,ij->j", w, w)
        return total.astype(points.dtype), gradients.astype(points.dtype)

    def _pool(self, poolings: Sequence[Pooling], images: Array, part: Bags) -> tuple[Array, Array]:
        """Pool all the folds' scores in one call, as if they were further bags."""
        blocks, values = np.ascontiguousarray(images).reshape(len(poolings), -1), []
        offsets = offsets_of(np.tile(part.sizes, self.n_folds))
        for pooling, z in zip(poolings, blocks, strict=True):
            pooled, z[:] = pooling(z, offsets)
            values.append(pooled)
        return np.reshape(values, (len(images), -1)), blocks.reshape(images.shape)
