"""Warm-started paths over λ, for every fold and pooling of a search in step."""

from collections import deque
from collections.abc import Callable, Sequence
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
# With a large κ every instance contributes to the gradient, which points to rare witnesses.
_GUIDE = Spread(3.0)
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

    All start from the SVM on the centres (Eq. 18). A pooling other than the ellipsoid could lock on
    to the wrong instances, so it goes on from a wide ellipsoid's last end wherever that is lower.
    On large bags it starts each λ from the line along which the positive ones are widest.
    """

    def __init__(self, batch: EMILBatch, poolings: Sequence[Pooling]) -> None:
        self._batch, self._poolings = batch, [*poolings, _GUIDE]
        self._guide = [getattr(one, "kappa", None) for one in self._poolings].index(_GUIDE.kappa)
        self._points: dict[int, Array] = {}
        size = sum(part.offsets[-1] for part in batch.parts) / len(batch.y)
        narrow = len(batch.means) <= _MOST_FEATURES and not sparse.issparse(batch.parts[0].rows)
        self._widest = _widest_lines(batch) if narrow and size >= LARGE_BAG else None

    def advance(self, ridge: float, live: Sequence[int], steps: int) -> tuple[Array, Array]:
        """Descend at this `ridge`, for the poolings at the `live` positions.

        Return w and then b, and the bags' scores. Both begin with the axes (n_poolings, n_folds).
        """
        batch, points, poolings = self._batch, self._points, self._poolings
        sharp = [k for k in live if poolings[k].kind != "ellipsoid"]
        moving = sorted({*live, *([self._guide] if sharp and self._widest is None else [])})
        if not points:
            start = np.zeros((len(batch.means) + 1, batch.n_folds), dtype=PRECISION)
            start = self._descend(start, [Spread(0.0)], ridge, steps // 4)
            start[:-1] += _NUDGE * np.random.default_rng(0).normal(size=(len(batch.means), 1))
            points.update(dict.fromkeys(moving, start))
            self._move(ellipsoids := [k for k in moving if k not in sharp], ridge, steps)
            # −w has the same spread, so a descent may end at either.
            for k in ellipsoids:
                self._take_if_lower(k, np.vstack([-points[k][:-1], points[k][-1:]]), ridge)
            moving = sharp
        for k in sharp:
            if self._widest is None:
                self._take_if_lower(k, points[self._guide], ridge)
            else:
                points[k] = self._widest
        self._move(moving, ridge, steps)
        ends, shape = np.hstack([points[k] for k in live]), (len(live), batch.n_folds, -1)
        planes = np.vstack([ends[:-1], batch.intercepts(ends)]).T
        return planes.reshape(shape), batch.scores(ends, [poolings[k] for k in live]).reshape(shape)

    def starts_afresh(self, k: int) -> bool:
        """Tell whether a pooling's ends at one λ say nothing of those at the next."""
        return self._widest is not None and self._poolings[k].kind != "ellipsoid"

    def _take_if_lower(self, k: int, other: Array, ridge: float) -> None:
        both = self._points[k], other
        values = self._batch.smoothed(np.hstack(both), [self._poolings[k]] * 2, ridge)[0]
        self._points[k] = np.where(np.less_equal(*values.reshape(2, -1)), *both)

    def _move(self, which: Sequence[int], ridge: float, steps: int) -> None:
        if which:
            starts = np.hstack([self._points[k] for k in which])
            ends = self._descend(starts, [self._poolings[k] for k in which], ridge, steps)
            self._points.update(zip(which, np.hsplit(ends, len(which)), strict=True))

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
        moves = _inverse_hessian_times(gradients * -lengths, pairs, units, scales)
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


def _inverse_hessian_times(
    vectors: Array, pairs: Sequence[tuple[Array, Array, Array]], units: Array, scales: Array
) -> Array:
    """Apply the two-loop recursion, in place."""
    shares = []
    for moves, changes, inverses in reversed(pairs):
        shares.append(inverses * _dots(moves, vectors))
        vectors -= shares[-1] * changes
    vectors *= units
    vectors *= scales
    for (moves, changes, inverses), share in zip(pairs, reversed(shares), strict=True):
        vectors += (share - inverses * _dots(changes, vectors)) * moves
    return vectors


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
