"""Warm-started paths over λ, for every fold and pooling of a search in step."""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, sparse

from mil_socp.models.poolings import Pooling, SoftMax, Spread
from mil_socp.support.types import Array
from mil_socp.tuning.batch import PRECISION, EMILBatch

_MEMORY = 5
_SUFFICIENT_FALL = 1e-4
_SHRINK = 0.3
# The loss's curvature along a column, for each unit of that column's variance.
_CURVATURE = 0.3
# Enough to leave w = 0, which is stationary where the classes differ in spread alone.
_NUDGE = 1e-4
# Wider features cost too much to decompose.
_MOST_FEATURES = 2048
# This many of the widest lines are tried.
_LINES = 4
# In bags of this many instances, witnesses may be too rare to show in the means.
LARGE_BAG = 200
# Stands for λ, so that no line runs where the features hardly vary.
_FLOOR = 1e-5


class Path:
    """The points of a batch under several poolings, carried from one λ to the next.

    All start from the SVM on the centres (Eq. 18). On large bags, a pooling other than the
    ellipsoid starts each λ from the line along which the positive ones are widest.
    """

    def __init__(self, batch: EMILBatch, poolings: list[Pooling]) -> None:
        self._batch, self._poolings, self._points = batch, poolings, np.zeros(0)
        self._sharp = np.repeat([one.kind != "ellipsoid" for one in poolings], batch.n_folds)
        size = sum(part.offsets[-1] for part in batch.parts) / len(batch.y)
        narrow = len(batch.means) <= _MOST_FEATURES and not sparse.issparse(batch.parts[0].rows)
        self._widest = _widest_lines(batch) if narrow and size >= LARGE_BAG else None

    def advance(self, ridge: float, steps: int) -> tuple[Array, Array]:
        """Descend at this `ridge`.

        Return w and then b, and the bags' scores. Both begin with the axes (n_poolings, n_folds).
        """
        batch, points, poolings = self._batch, self._points, self._poolings
        if first := not points.size:
            start = np.zeros((len(batch.means) + 1, batch.n_folds), dtype=PRECISION)
            start = self._descend(start, [Spread(0.0)], ridge, steps // 4)
            start[:-1] += _NUDGE * np.random.default_rng(0).normal(size=(len(batch.means), 1))
            points = np.tile(start, len(poolings))
        if self._widest is not None:
            points = np.where(self._sharp, np.tile(self._widest, len(poolings)), points)
        points = self._descend(points, poolings, ridge, steps)
        if first:
            # −w has the same spread, so a descent may end at either.
            sides = points, np.vstack([-points[:-1], points[-1:]])
            own, mirrored = (batch.smoothed(side, poolings, ridge)[0] for side in sides)
            points = np.where(own <= mirrored, *sides)
        self._points, shape = points, (len(poolings), batch.n_folds, -1)
        planes = np.vstack([points[:-1], batch.intercepts(points)]).T
        return planes.reshape(shape), batch.scores(points, poolings).reshape(shape)

    def _descend(self, starts: Array, poolings: list[Pooling], ridge: float, steps: int) -> Array:
        units = 1 / np.append(ridge + _CURVATURE * self._batch.variances, _CURVATURE)
        objective = partial(self._batch.smoothed, poolings=poolings, ridge=float(ridge))
        return descend_together(objective, starts, units[:, None].astype(PRECISION), steps)


def _widest_lines(batch: EMILBatch) -> Array:
    """Of each fold's few widest lines, keep the one whose soft maximum best follows the labels."""
    floor = _FLOOR * np.eye(len(batch.means))
    found = [linalg.eigh(high - low, (high + low) / 2 + floor)[1] for high, low in _scatters(batch)]
    lines = np.stack(found, axis=-1)[:, -_LINES:]
    lines = np.concatenate([lines, -lines], axis=1).astype(PRECISION)
    points = np.vstack([lines.reshape(len(lines), -1), np.zeros(lines[0].size, PRECISION)])
    scores = batch.scores(points, [SoftMax(0.5)] * lines.shape[1]).reshape(*lines.shape[1:], -1)
    points[-1] = -(scores * batch.weights).sum(axis=2).ravel()
    scores += points[-1].reshape(-1, batch.n_folds, 1)
    spreads = np.sqrt((scores**2 * batch.weights).sum(axis=2))
    best = np.nan_to_num((scores * batch.y * batch.weights).sum(axis=2) / spreads).argmax(axis=0)
    return points[:, best * batch.n_folds + np.arange(batch.n_folds)]


def _scatters(batch: EMILBatch) -> Array:
    """Return each fold's mean covariance of the positive bags, and of the negative ones."""
    sides = np.stack([batch.weights * (batch.y > 0), batch.weights * (batch.y < 0)], axis=1)
    sides /= np.maximum(sides.sum(axis=2, keepdims=True), 1e-300)
    total = np.zeros((*sides.shape[:2], len(batch.means), len(batch.means)), PRECISION)
    for number, bag in enumerate(bag for part in batch.parts for bag in part):
        deviations, side = bag - bag.mean(axis=0), int(batch.y[number] < 0)
        shares = (sides[:, side, number] / len(bag)).astype(PRECISION)
        total[:, side] += shares[:, None, None] * (deviations.T @ deviations)
    return total.astype(float)


def descend_together(
    objective: Callable[[Array], tuple[Array, Array]], points: Array, units: Array, steps: int
) -> Array:
    """Run an independent L-BFGS in each column of `points`, with one evaluation a step.

    A column whose trial does not fall stays where it is, and tries a shorter one next time, so
    that no column waits for another's line search. `units` estimates the inverse curvatures.
    """
    values, gradients = objective(points)
    pairs: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    lengths, scales = np.ones_like(values), np.ones_like(values)
    for _ in range(steps):
        # The two-loop recursion.
        moves, shares = gradients * -lengths, []
        for earlier, changes, inverses in reversed(pairs):
            shares.append(inverses * _dots(earlier, moves))
            moves -= shares[-1] * changes
        moves *= units * scales
        for earlier, changes, inverses in pairs:
            moves += (shares.pop() - inverses * _dots(changes, moves)) * earlier
        trial_values, trial_gradients = objective(points + moves)
        accepted = trial_values < values + _SUFFICIENT_FALL * _dots(gradients, moves)
        changes = trial_gradients - gradients
        # A refused trial still tells the curvature along its move.
        curvatures, sizes = _dots(moves, changes), _dots(changes, units * changes)
        convex = (curvatures > 1e-20) & (sizes > 1e-20)
        pairs.append((moves, changes, convex / np.where(convex, curvatures, 1)))
        scales = np.where(convex, curvatures / np.where(convex, sizes, 1), scales)
        lengths = np.where(accepted, 1, lengths * _SHRINK)
        values = np.where(accepted, trial_values, values)
        points = points + moves * accepted
        gradients = np.where(accepted, trial_gradients, gradients)
    return points


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
